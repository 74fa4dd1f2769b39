//go:build linux

package sites

import (
	"net"
	"os"
	"runtime"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Namespace is the network namespace at the far end of the test's default routes. It has every address.
type Namespace struct {
	calls chan func()
}

// NewNamespace joins the calling test's namespace, which must be from rig.InNamespace, to a new and empty one.
func NewNamespace(tb testing.TB) *Namespace {
	tb.Helper()
	if links, err := net.Interfaces(); err != nil || hasLinkUp(links) {
		tb.Fatalf("refusing to change the routes of a namespace that has links of its own (%v)", err)
	}
	n := &Namespace{calls: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		made <- unix.Unshare(unix.CLONE_NEWNET)
		for call := range n.calls {
			call()
		}
	}()
	if err := <-made; err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { close(n.calls) })
	n.link(tb)
	return n
}

func hasLinkUp(links []net.Interface) bool {
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			return true
		}
	}
	return false
}

func (n *Namespace) link(tb testing.TB) {
	var thread int
	n.Do(func() { thread = unix.Gettid() })
	ip(tb, `link add eth0 type veth peer name near netns `+strconv.Itoa(thread)+`
		address add `+Local4+`/24 dev eth0
		address add `+Local6+`/64 dev eth0 nodad
		link set eth0 up
		route add default via 10.244.0.1
		route add ::/0 via fd44::1`)
	n.Do(func() {
		ip(tb, `link set lo up
			address add 10.244.0.1/24 dev near
			address add fd44::1/64 dev near nodad
			link set near up
			route add local 0.0.0.0/0 dev lo table main
			route add local ::/0 dev lo table main`)
		for _, family := range []string{"ipv4", "ipv6"} {
			if err := os.WriteFile("/proc/sys/net/"+family+"/ip_nonlocal_bind", []byte("1"), 0); err != nil {
				tb.Error(err)
			}
		}
	})
}

func ip(tb testing.TB, commands string) {
	if r := rig.Run(tb, commands+"\n", "ip", "-batch", "-"); r.Code != 0 {
		tb.Errorf("ip: %s", r.Stderr)
	}
}

// Do runs call in the namespace: the sockets and processes that it makes belong there. It must not call Fatal.
func (n *Namespace) Do(call func()) {
	done := make(chan struct{})
	n.calls <- func() {
		defer close(done)
		call()
	}
	<-done
}
