package cache

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// records is an answer of a type other than A and AAAA, packed once so that serving it is a copy.
type records struct {
	all     Section
	tcpOnly Section        // the same without what would lead a client past the proxy
	addrs   [][]netip.Addr // those inside each record of the asked type, if any has some
	targets []string       // if the asked type is CNAME
}

func (r *records) size() int {
	const overhead, addrSize = 96, 24
	size := overhead + len(r.all)
	if len(r.tcpOnly) != len(r.all) {
		size += len(r.tcpOnly)
	}
	for _, addrs := range r.addrs {
		size += addrSize * (1 + len(addrs))
	}
	return size
}

// packRecords packs the answer to q, or to the same question for alias.
func packRecords(found []dns.RR, q Query, alias string, chain []string) (r *records, sound bool) {
	if cutShort(found) || q.Type == dns.TypeCNAME && len(found) > MaxChain {
		return nil, false
	}
	name := q.Name
	if alias != "" {
		name, chain = alias+".", After(chain, alias)
	}
	r = new(records)
	var all, tcpOnly []dns.RR
	for i, rr := range found {
		rr = dns.Copy(rr) // The plugin that answered may keep it.
		all = append(all, rr)
		if cname, ok := rr.(*dns.CNAME); ok {
			r.targets = append(r.targets, strings.ToLower(strings.TrimSuffix(cname.Target, ".")))
		}
		if addrs := addressesIn(rr); addrs != nil {
			if r.addrs == nil {
				r.addrs = make([][]netip.Addr, len(found))
			}
			r.addrs[i] = addrs
		}
		if service := serviceOf(rr); service != nil {
			// A client would dial a hint without asking for A or AAAA.
			removeKeys(service, dns.SVCB_IPV4HINT, dns.SVCB_IPV6HINT)
			if other := dns.Copy(rr); keepToTCP(serviceOf(other)) {
				tcpOnly = append(tcpOnly, other)
			}
		}
	}
	r.all = packAnswer(name, chain, all)
	if len(tcpOnly) > 0 {
		r.tcpOnly = packAnswer(name, chain, tcpOnly)
	}
	if serviceOf(all[0]) == nil || len(r.tcpOnly) == len(r.all) {
		r.tcpOnly = r.all
	}
	return r, r.all != nil
}

// addressesIn returns the addresses in the rare types that carry some.
func addressesIn(rr dns.RR) (addrs []netip.Addr) {
	add := func(ip net.IP) {
		if addr, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, addr.Unmap())
		}
	}
	switch rr := rr.(type) {
	case *dns.IPSECKEY:
		add(rr.GatewayAddr)
	case *dns.AMTRELAY:
		add(rr.GatewayAddr)
	case *dns.L32:
		add(rr.Locator32)
	case *dns.APL:
		for _, prefix := range rr.Prefixes {
			add(prefix.Network.IP)
		}
	}
	return addrs
}

func serviceOf(rr dns.RR) *dns.SVCB {
	switch rr := rr.(type) {
	case *dns.SVCB:
		return rr
	case *dns.HTTPS:
		return &rr.SVCB
	default:
		return nil
	}
}

// keepToTCP removes ECH, which hides the name that the proxy judges, and HTTP/3,
// which it does not carry. It reports whether the record still offers a protocol.
func keepToTCP(service *dns.SVCB) bool {
	removeKeys(service, dns.SVCB_ECHCONFIG)
	for _, value := range service.Value {
		if alpn, ok := value.(*dns.SVCBAlpn); ok {
			alpn.Alpn = slices.DeleteFunc(alpn.Alpn, func(id string) bool { return id == "h3" || strings.HasPrefix(id, "h3-") })
			if len(alpn.Alpn) == 0 {
				removeKeys(service, dns.SVCB_ALPN)
				return !slices.ContainsFunc(service.Value, func(v dns.SVCBKeyValue) bool { return v.Key() == dns.SVCB_NO_DEFAULT_ALPN })
			}
		}
	}
	return true
}

// removeKeys removes parameters, also from the list of mandatory ones.
func removeKeys(service *dns.SVCB, keys ...dns.SVCBKey) {
	removed := func(key dns.SVCBKey) bool { return slices.Contains(keys, key) }
	service.Value = slices.DeleteFunc(service.Value, func(value dns.SVCBKeyValue) bool {
		if mandatory, ok := value.(*dns.SVCBMandatory); ok {
			mandatory.Code = slices.DeleteFunc(mandatory.Code, removed)
			return len(mandatory.Code) == 0
		}
		return removed(value.Key())
	})
}
