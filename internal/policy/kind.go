package policy

import "net/netip"

// KindOf returns the kind of baseline range that withholds addr, or Public, and the
// form that lies in it: addr itself, or the IPv4 address inside it. It knows no profile's rules.
func KindOf(addr netip.Addr) (Kind, netip.Addr) {
	forms := unwrap(addr, nil)
	for _, form := range forms.judged() {
		if r := withheldRange(form); r != nil {
			return r.Kind, form
		}
	}
	return Public, addr
}
