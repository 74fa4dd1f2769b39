// Package cache resolves each host once, for both families, and holds the raw
// records. It judges nothing: every asker's policy sees the same records.
package cache

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// The limits of one upstream answer. Past them it counts as malformed.
const (
	MaxChain     = 16
	MaxAddresses = 512
)

// Status is how a query to upstream ended. The zero value is a failure.
type Status uint8

// The statuses.
const (
	Failed Status = iota
	TimedOut
	NoSuchName
	Answered // perhaps with no records
)

// IsFailure reports whether upstream said nothing usable.
func (s Status) IsFailure() bool { return s <= TimedOut }

// Answer is upstream's reply to one query, reduced to what may be passed on.
type Answer struct {
	Status  Status
	Chain   []string     // the CNAME targets in order, in lower case and without the final dot
	Records []dns.RR     // those of the asked type at the end of the chain, unless they are addresses
	Addrs   []netip.Addr // those at the end of the chain, and then every other in the answer section
	Served  int          // how many of Addrs are at the end of the chain
	TTL     time.Duration
}

const forever = time.Duration(math.MaxInt64)

// read reduces a reply to a query for name, which is in lower case with the final dot.
func read(reply *dns.Msg, name string, qtype uint16) Answer {
	if reply == nil {
		return Answer{}
	}
	a := Answer{TTL: forever}
	sound := !reply.Truncated && len(reply.Question) == 1 && reply.Question[0].Qtype == qtype &&
		strings.EqualFold(reply.Question[0].Name, name) && a.follow(reply.Answer, &name, qtype)
	var stray []netip.Addr
	for _, rr := range reply.Answer {
		addr, isAddr := addrOf(rr)
		h := rr.Header()
		wanted := reply.Rcode == dns.RcodeSuccess && h.Rrtype == qtype && h.Class == dns.ClassINET && strings.EqualFold(h.Name, name)
		switch {
		case isAddr && (!addr.IsValid() || len(a.Addrs)+len(stray) == MaxAddresses):
			sound = false
		case wanted && !isAddr:
			a.Records = append(a.Records, rr)
			a.shorten(h.Ttl)
		case wanted && !slices.Contains(a.Addrs, addr):
			a.Addrs = append(a.Addrs, addr)
			a.shorten(h.Ttl)
		case isAddr && !wanted:
			stray = append(stray, addr)
		}
	}
	a.Served, a.Addrs = len(a.Addrs), append(a.Addrs, stray...)
	switch {
	case sound && reply.Rcode == dns.RcodeSuccess:
		a.Status = Answered
	case sound && reply.Rcode == dns.RcodeNameError:
		a.Status = NoSuchName
		for _, rr := range reply.Ns {
			if soa, ok := rr.(*dns.SOA); ok {
				a.shorten(min(soa.Hdr.Ttl, soa.Minttl))
			}
		}
	default:
		a.Served, a.Records = 0, nil
	}
	return a
}

// follow moves name along its CNAME chain. It reports false for a chain that
// forks or is too long. After a loop, name is one that no record has.
func (a *Answer) follow(records []dns.RR, name *string, qtype uint16) bool {
	for asked := *name; qtype != dns.TypeCNAME; {
		target := ""
		for _, rr := range records {
			if alias, ok := rr.(*dns.CNAME); ok && alias.Hdr.Class == dns.ClassINET && strings.EqualFold(alias.Hdr.Name, *name) {
				if alias.Target == "" || target != "" && !strings.EqualFold(target, alias.Target) {
					return false
				}
				target = strings.ToLower(alias.Target)
				a.shorten(alias.Hdr.Ttl)
			}
		}
		bare := strings.TrimSuffix(target, ".")
		switch {
		case target == "":
			return true
		case target == asked || slices.Contains(a.Chain, bare):
			*name = ""
			return true
		case len(a.Chain) == MaxChain:
			return false
		}
		*name, a.Chain = target, append(a.Chain, bare)
	}
	return true
}

func (a *Answer) shorten(ttl uint32) {
	if ttl > math.MaxInt32 { // RFC 2181, section 8
		ttl = 0
	}
	a.TTL = min(a.TTL, time.Duration(ttl)*time.Second)
}

// addrOf returns the address of an A or AAAA record; an invalid one if the record has no data.
func addrOf(rr dns.RR) (addr netip.Addr, isAddr bool) {
	switch rr := rr.(type) {
	case *dns.A:
		addr, _ = netip.AddrFromSlice(rr.A.To4())
		return addr, true
	case *dns.AAAA:
		addr, _ = netip.AddrFromSlice(rr.AAAA.To16())
		return addr, true
	default:
		return addr, false
	}
}
