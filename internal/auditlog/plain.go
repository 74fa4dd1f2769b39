package auditlog

import (
	"math"
	"strconv"
	"strings"
)

// readPlain reads a line as the server and the client library write nearly all
// of theirs: known keys, no white space and no escapes. It reports false for any
// other line, which encoding/json then reads. With the fastest JSON library that we
// tried in its place, "audit report" takes over twice as long: see docs/performance.md.
func (f *Fields) readPlain(s string) bool {
	if !strings.HasPrefix(s, `{"`) || strings.IndexByte(s, '\\') >= 0 {
		return false
	}
	for s = s[1:]; ; s = s[1:] {
		var key string
		key, s = cutString(s)
		if len(s) < 2 || s[0] != ':' {
			return false
		}
		var n uint64
		switch s = s[1:]; key {
		case "time":
			f.Stamp, s = cutString(s)
		case "verdict":
			f.Verdict, s = cutString(s)
		case "reason":
			*(*string)(&f.Reason), s = cutString(s)
		case "host":
			f.Host, s = cutString(s)
		case "qtype":
			f.Qtype, s = cutString(s)
		case "protocol":
			*(*string)(&f.Protocol), s = cutString(s)
		case "event":
			*(*string)(&f.Event), s = cutString(s)
		case "address":
			f.Address, s = cutString(s)
		case "sent":
			f.Sent, s = cutNumber(s, math.MaxUint64)
		case "received":
			f.Received, s = cutNumber(s, math.MaxUint64)
		case "client":
			f.Client, s = cutString(s)
		case "agent_id":
			f.Agent, s = cutString(s)
		case "session_id":
			f.Session, s = cutString(s)
		case "profile":
			f.Profile, s = cutString(s)
		case "matched_rule":
			f.Rule, s = cutString(s)
		case "level":
			f.Level, s = cutString(s)
		case "scheme":
			f.Scheme, s = cutString(s)
		case "tool":
			f.Tool, s = cutString(s)
		case "chain", "prev", "mac", "msg":
			_, s = cutString(s)
		case "resolved_ips":
			f.Resolved, s = cutStrings(f.Resolved[:0], s)
		case "count":
			f.Count, s = cutNumber(s, math.MaxUint64)
		case "seq":
			_, s = cutNumber(s, math.MaxUint64)
		case "port":
			n, s = cutNumber(s, math.MaxUint16)
			f.Port = uint16(n)
		default:
			return false
		}
		if s == "" || s[0] != ',' {
			return s == "}"
		}
	}
}

// Each of these cuts a value from the start of s. The rest is empty if there is none.

func cutString(s string) (value, rest string) {
	if s == "" || s[0] != '"' {
		return "", ""
	}
	end := strings.IndexByte(s[1:], '"')
	if end < 0 {
		return "", ""
	}
	return s[1 : end+1], s[end+2:]
}

func cutStrings(values []string, s string) (_ []string, rest string) {
	for before := byte('['); s != "" && s[0] == before; before = ',' {
		var value string
		value, s = cutString(s[1:])
		values = append(values, value)
		if s != "" && s[0] == ']' {
			return values, s[1:]
		}
	}
	return values, ""
}

func cutNumber(s string, limit uint64) (value uint64, rest string) {
	end := 0
	for end < len(s) && '0' <= s[end] && s[end] <= '9' {
		end++
	}
	value, err := strconv.ParseUint(s[:end], 10, 64)
	if err != nil || value > limit || end > 1 && s[0] == '0' {
		return 0, ""
	}
	return value, s[end:]
}
