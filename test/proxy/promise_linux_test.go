package proxy

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// promiseHosts are the hosts of the property test, each with addresses of its own.
var promiseHosts = map[string][]string{
	"web.example":    {"93.184.217.1", "2606:2800:221::1"},
	"mail.example":   {"93.184.217.2"},
	"denied.example": {"93.184.217.3"},
	"mixed.example":  {"93.184.217.4", "10.9.1.4"},
	"inside.example": {"10.9.1.5"},
	"ranged.example": {"93.184.217.6"},
}

const promiseRules = "allow web.example mail.example:25 mixed.example ranged.example inside.example\ndeny_cidr 93.184.217.6\naction strip\n"

// mayBeDialled is every address and port that a verdict under promiseRules gives.
var mayBeDialled = []string{
	"93.184.217.1:80", "93.184.217.1:443", "[2606:2800:221::1]:80", "[2606:2800:221::1]:443", "93.184.217.2:25", "93.184.217.4:80", "93.184.217.4:443",
}

// TestTheProxyDialsOnlyWhatAVerdictGave sends all kinds of first bytes by the explicit proxy and through the fence.
func TestTheProxyDialsOnlyWhatAVerdictGave(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	w := sites.New(t)
	var mu sync.Mutex
	dialled := map[string]bool{}
	var records string
	var names, addrs []string
	ports := []string{"80", "443", "25"}
	for host, own := range promiseHosts {
		names, addrs = append(names, host, strings.ToUpper(host)+"."), append(addrs, own...)
		for _, addr := range own {
			records += fmt.Sprintf("%s. 60 %s %s\n", host, map[bool]string{true: "A", false: "AAAA"}[netip.MustParseAddr(addr).Is4()], addr)
			for _, port := range ports {
				w.Handle(t, net.JoinHostPort(addr, port), func(conn *net.TCPConn) {
					mu.Lock()
					dialled[conn.LocalAddr().String()] = true
					mu.Unlock()
					_ = conn.SetDeadline(time.Now().Add(20 * time.Millisecond))
					for _, err := conn.Read(make([]byte, 4096)); err == nil; _, err = conn.Read(make([]byte, 4096)) {
						_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
					}
				})
			}
		}
	}
	w.SetRecords(t, records)
	rig.StartGuard(t, w.Upstream, "guard {\n"+promiseRules+"fence\nproxy "+proxyAddr+"\naudit /dev/null\n}")
	names = slices.Concat(names, addrs, []string{"1572395267", "[::ffff:93.184.217.3]", "web.example@denied.example", "denied.example#web.example", ""})
	slices.Sort(names)
	slices.Sort(addrs)
	name, port := rapid.SampledFrom(names), rapid.SampledFrom(ports)
	likely := rapid.OneOf(name, rapid.SampledFrom([]string{"web.example", "mixed.example", "mail.example"}))

	piece := rapid.Custom(func(t *rapid.T) string {
		host, other, port := likely.Draw(t, "host"), name.Draw(t, "other"), port.Draw(t, "port")
		return rapid.SampledFrom([]string{
			"CONNECT " + host + ":" + port + " HTTP/1.1\r\nHost: " + other + "\r\n\r\n",
			"GET http://" + host + ":" + port + "/ HTTP/1.1\r\nHost: " + other + "\r\n\r\n",
			"GET / HTTP/1.1\r\nHost: " + host + ":" + port + "\r\n\r\n",
			string(clientHello(host)),
			"SSH-2.0-" + host + "\r\n",
		}).Draw(t, "form")
	})
	rapid.Check(t, func(t *rapid.T) {
		for range 5 {
			sent := []byte(strings.Join(rapid.SliceOfN(piece, 1, 3).Draw(t, "pieces"), ""))
			if len(sent) > 0 && rapid.IntRange(0, 3).Draw(t, "damaged") == 3 {
				sent[rapid.IntRange(0, len(sent)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
			}
			to := proxyAddr
			if rapid.Bool().Draw(t, "through the fence") {
				to = net.JoinHostPort(rapid.SampledFrom(addrs).Draw(t, "address"), port.Draw(t, "port"))
			}
			if conn, err := net.DialTimeout("tcp", to, rig.Patience); err == nil {
				_, _ = conn.Write(sent)
				_ = conn.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		}
		mu.Lock()
		defer mu.Unlock()
		for addr := range dialled {
			if !slices.Contains(mayBeDialled, addr) {
				delete(dialled, addr)
				t.Fatalf("%s was dialled", addr)
			}
		}
	})
	mu.Lock()
	defer mu.Unlock()
	if len(dialled) < 4 {
		t.Errorf("the test means little, since only %v were dialled", dialled)
	}
}
