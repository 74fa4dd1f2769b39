package verdict

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The CH TXT names at which a guard describes itself. No target is spelled like them, since neither ends in a port.
const (
	StatusQuestion = "dnsguard:status."
	// UpstreamQuestion has the guard try its upstream, so the answer may take a while.
	UpstreamQuestion = "dnsguard:upstream."
)

// Status is what a guard says about itself.
type Status struct {
	Fenced    bool           // a fence is active, and the client is inside it
	ExemptUID uint32         // the user that the fence lets through, if Fenced
	ExemptGID uint32         // if not 0, that user is let through only with this group
	Sandboxed bool           // the client runs under "dnsguard run"
	Proxy     netip.AddrPort // where the guard serves as an HTTP proxy, if it does
}

// Strings returns the strings of the status's TXT record.
func (s Status) Strings() []string {
	txt := []string{"guard=dnsguard", "fence=off"}
	if s.Fenced {
		txt = []string{"guard=dnsguard", "fence=on", "exempt_uid=" + strconv.FormatUint(uint64(s.ExemptUID), 10)}
	}
	if s.ExemptGID != 0 {
		txt = append(txt, "exempt_gid="+strconv.FormatUint(uint64(s.ExemptGID), 10))
	}
	if s.Sandboxed {
		txt = append(txt, "sandbox=on")
	}
	if s.Proxy.IsValid() {
		txt = append(txt, "proxy="+s.Proxy.String())
	}
	return txt
}

// ParseStatus reads what Strings returns.
func ParseStatus(txt []string) (Status, error) {
	if len(txt) == 0 || txt[0] != "guard=dnsguard" {
		return Status{}, ErrNoVerdict
	}
	s := Status{Sandboxed: slices.Contains(txt, "sandbox=on")}
	s.Proxy, _ = netip.ParseAddrPort(valueOf(txt, "proxy")) // without one, no proxy counts as the guard's
	if !slices.Contains(txt, "fence=on") {
		return s, nil
	}
	uid, badUID := strconv.ParseUint(valueOf(txt, "exempt_uid"), 10, 32)
	gid, badGID := strconv.ParseUint(cmp.Or(valueOf(txt, "exempt_gid"), "0"), 10, 32)
	if badUID != nil || badGID != nil {
		return Status{}, ErrNoVerdict
	}
	s.Fenced, s.ExemptUID, s.ExemptGID = true, uint32(uid), uint32(gid)
	return s, nil
}

// UpstreamStrings returns the answer to UpstreamQuestion. failure is empty if upstream works.
func UpstreamStrings(failure Reason) []string {
	return []string{"upstream=" + cmp.Or(string(failure), "ok")}
}

// ParseUpstream reads what UpstreamStrings returns.
func ParseUpstream(txt []string) (failure Reason, err error) {
	switch value := valueOf(txt, "upstream"); {
	case value == "ok":
		return "", nil
	case Reason(value).Transient() || Reason(value) == ClientNotAllowed:
		return Reason(value), nil
	default:
		return "", ErrNoVerdict
	}
}

func valueOf(txt []string, key string) string {
	for _, field := range txt {
		if value, ok := strings.CutPrefix(field, key+"="); ok {
			return value
		}
	}
	return ""
}
