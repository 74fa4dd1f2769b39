package engine

import (
	"net"
	"net/netip"
	"sync"
	"time"
)

// machineTTL is how long a new address of this machine may go unnoticed.
const machineTTL = time.Second

// machine knows the addresses of the machine that the guard runs on.
type machine struct {
	mu     sync.Mutex
	addrs  map[netip.Addr]bool // nil until they could be listed
	listed time.Time
}

// has reports whether addr is the machine's own. While that cannot be known, every address counts as one.
func (m *machine) has(addr netip.Addr) bool {
	if addr = addr.Unmap(); addr.IsLoopback() {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.addrs == nil || time.Since(m.listed) > machineTTL {
		m.list()
	}
	return m.addrs == nil || m.addrs[addr]
}

// list keeps the last addresses if it fails, as it does when the process has no file left.
func (m *machine) list() {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return
	}
	m.addrs, m.listed = make(map[netip.Addr]bool, len(all)), time.Now()
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			m.addrs[prefix.Addr().Unmap()] = true
		}
	}
}
