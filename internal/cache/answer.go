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
	Overloaded // the answer is large, and the client is fetching too many of those
	Pending    // upstream has answered only for the other family so far
	NoSuchName
	Answered // perhaps with no records
)

// IsFailure reports whether upstream has said nothing usable.
func (s Status) IsFailure() bool { return s < NoSuchName }

// answer is upstream's reply to one query, reduced to what may be passed on.
type answer struct {
	status  Status
	chain   []string     // the CNAME targets in order, in lower case and without the final dot
	addrs   []netip.Addr // those at the end of the chain, and then every other in the answer section
	served  int          // how many of addrs are at the end of the chain
	records *records     // for a type other than A and AAAA; nil if there are none
	soa     Section      // of a negative answer
	ttl     time.Duration
}

const forever = time.Duration(math.MaxInt64)

func (a *answer) hasData() bool { return a.served > 0 || a.records != nil }

// read reduces upstream's reply to q. If alias is set, the result answers that CNAME target of q.Name.
func read(reply *dns.Msg, q Query, alias string) answer {
	if reply == nil {
		return answer{}
	}
	a := answer{ttl: forever}
	owner := q.Name
	sound := !reply.Truncated && len(reply.Question) == 1 && reply.Question[0].Qtype == q.Type &&
		strings.EqualFold(reply.Question[0].Name, q.Name) && a.follow(reply.Answer, &owner, q.Type)
	found, ok := a.collect(reply, owner, q.Type)
	sound = sound && ok && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError)
	switch {
	case !sound:
	case len(found) > 0:
		a.records, sound = packRecords(found, q, alias, a.chain)
	case a.served == 0:
		sound = a.readSOA(reply.Ns, owner)
	}
	switch {
	case !sound:
		a.served, a.records = 0, nil
	case reply.Rcode == dns.RcodeNameError:
		a.status = NoSuchName
	default:
		a.status = Answered
	}
	return a
}

// collect takes the addresses from the answer section, and returns owner's records of any other asked type.
func (a *answer) collect(reply *dns.Msg, owner string, qtype uint16) (found []dns.RR, sound bool) {
	var stray []netip.Addr
	sound = true
	for _, rr := range reply.Answer {
		addr, isAddr := addrOf(rr)
		h := rr.Header()
		wanted := reply.Rcode == dns.RcodeSuccess && h.Rrtype == qtype && h.Class == dns.ClassINET && strings.EqualFold(h.Name, owner)
		switch {
		case isAddr && (!addr.IsValid() || len(a.addrs)+len(stray) == MaxAddresses):
			sound = false
		case wanted && !isAddr:
			found = append(found, rr)
			a.shorten(h.Ttl)
		case wanted && !slices.Contains(a.addrs, addr):
			a.addrs = append(a.addrs, addr)
			a.shorten(h.Ttl)
		case isAddr && !wanted:
			stray = append(stray, addr)
		}
	}
	a.served = len(a.addrs)
	a.addrs = append(a.addrs, stray...)
	return found, sound
}

// follow moves name along its CNAME chain. It reports false for a chain that
// forks or is too long. After a loop, name is empty, which no record has.
func (a *answer) follow(section []dns.RR, name *string, qtype uint16) bool {
	for asked := *name; qtype != dns.TypeCNAME; {
		target := ""
		for _, rr := range section {
			if cname, ok := rr.(*dns.CNAME); ok && cname.Hdr.Class == dns.ClassINET && strings.EqualFold(cname.Hdr.Name, *name) {
				if cname.Target == "" || target != "" && !strings.EqualFold(target, cname.Target) {
					return false
				}
				target = strings.ToLower(cname.Target)
				a.shorten(cname.Hdr.Ttl)
			}
		}
		bare := strings.TrimSuffix(target, ".")
		switch {
		case target == "":
			return true
		case target == asked || slices.Contains(a.chain, bare):
			*name = ""
			return true
		case len(a.chain) == MaxChain:
			return false
		}
		*name, a.chain = target, append(a.chain, bare)
	}
	return true
}

// readSOA takes the SOA of owner's zone, which says how long a negative answer
// lasts (RFC 2308, section 5). It reports false for one that is malformed.
func (a *answer) readSOA(authority []dns.RR, owner string) bool {
	for _, rr := range authority {
		soa, ok := rr.(*dns.SOA)
		if !ok || soa.Hdr.Class != dns.ClassINET || !inZone(owner, soa.Hdr.Name) {
			continue
		}
		a.shorten(soa.Hdr.Ttl)
		a.shorten(soa.Minttl)
		a.soa = packSOA(*soa)
		return a.soa != nil
	}
	a.ttl = 0
	return true
}

// inZone is dns.IsSubDomain without its allocations.
func inZone(name, zone string) bool {
	cut := len(name) - len(zone)
	return zone == "." || cut >= 0 && strings.EqualFold(name[cut:], zone) && (cut == 0 || name[cut-1] == '.')
}

func (a *answer) shorten(ttl uint32) {
	if ttl > math.MaxInt32 { // RFC 2181, section 8
		ttl = 0
	}
	a.ttl = min(a.ttl, time.Duration(ttl)*time.Second)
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

// After returns the part of a CNAME chain that follows target; nothing if target is not in it.
func After(chain []string, target string) []string {
	if at := slices.Index(chain, target); at >= 0 {
		return chain[at+1:]
	}
	return nil
}
