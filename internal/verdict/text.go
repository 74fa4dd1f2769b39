package verdict

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
)

// Answer is what a verdict query tells the asker. Its zero value denies.
type Answer struct {
	Allowed bool
	Reason  Reason       // only for a denial
	Addrs   []netip.Addr // the only addresses that the asker may dial
	Ports   Ports
	TTL     uint32 // seconds
}

// ErrNoVerdict is wrapped by every error about a TXT record that is not a guard's.
var ErrNoVerdict = errors.New("the reply is not a verdict")

// portsPerString keeps a "ports=" string within the 255 bytes that TXT allows.
// A longer list goes on in further "ports=" strings.
const portsPerString = 20

// AppendTXT appends the answer as the data of a TXT record: key=value strings,
// each behind its length byte.
func (a *Answer) AppendTXT(b []byte) []byte {
	var start int
	open := func(key string) []byte {
		start = len(b)
		return append(append(b, 0), key...)
	}
	shut := func(with []byte) {
		b = with
		b[start] = byte(len(b) - start - 1)
	}
	if !a.Allowed {
		shut(open("verdict=deny"))
		shut(append(open("reason="), a.Reason...))
		return b
	}
	shut(open("verdict=allow"))
	for _, addr := range a.Addrs {
		shut(addr.AppendTo(open("addr=")))
	}
	for i := 0; i < len(a.Ports); i += portsPerString {
		shut(a.Ports[i:min(i+portsPerString, len(a.Ports))].AppendTo(open("ports=")))
	}
	shut(strconv.AppendUint(open("ttl="), uint64(a.TTL), 10))
	return b
}

// ParseAnswer reads the strings of a verdict's TXT record. It ignores keys that it does not know.
func ParseAnswer(txt []string) (Answer, error) {
	if len(txt) == 0 || txt[0] != "verdict=allow" && txt[0] != "verdict=deny" {
		return Answer{}, ErrNoVerdict
	}
	a := Answer{Allowed: txt[0] == "verdict=allow"}
	for _, field := range txt[1:] {
		if key, value, _ := strings.Cut(field, "="); !a.set(key, value) {
			return Answer{}, fmt.Errorf("%w: bad field %q", ErrNoVerdict, field)
		}
	}
	switch {
	case a.Allowed && len(a.Addrs) > 0:
		a.Reason = ""
		return a, nil
	case !a.Allowed && a.Reason != "":
		return Answer{Reason: a.Reason}, nil
	default:
		return Answer{}, fmt.Errorf("%w: it has neither an address nor a reason", ErrNoVerdict)
	}
}

func (a *Answer) set(key, value string) (ok bool) {
	switch key {
	case "verdict":
		return false
	case "reason": // Readers print it, so it must be a plain word.
		a.Reason = Reason(value)
		return IsHost(value)
	case "addr":
		addr, err := netip.ParseAddr(value)
		a.Addrs = append(a.Addrs, addr)
		return err == nil && addr.Zone() == ""
	case "ports":
		ports, err := ParsePorts(value)
		a.Ports = a.Ports.Union(ports)
		return err == nil
	case "ttl":
		ttl, err := strconv.ParseUint(value, 10, 32)
		a.TTL = uint32(min(ttl, math.MaxUint32))
		return err == nil
	default:
		return true
	}
}
