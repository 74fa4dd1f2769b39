package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// What confines the command is that its network has no interface but loopback. The routes and
// rules here only lead its connections to the guard's listeners.

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	loopback6 = netip.IPv6Loopback()
)

// loopbackIndex is the index of lo in every network namespace.
const loopbackIndex = 1

// setUpNetwork makes every address local, and sends the listeners to the guard.
func setUpNetwork(l link, hostPorts []uint16) error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex, Name: "lo"}}
	if err := handle.LinkSetUp(lo); err != nil {
		return namespaceError("cannot bring up loopback", err)
	}
	if err := routeAll(handle, lo, loopback4, "127.0.0.2/8"); err != nil {
		return fmt.Errorf("cannot add a route: %w", err)
	}
	loopbacks := []netip.Addr{loopback4}
	// A kernel may have no IPv6.
	if routeAll(handle, lo, loopback6, "fe80::1/64") == nil {
		loopbacks = append(loopbacks, loopback6)
	}
	if err := redirect(); err != nil {
		return advise("cannot redirect connections", err, nftablesAdvice)
	}
	if os.Geteuid() == 0 {
		// Root's servers expect the low ports, and the command has no capability for them.
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	}
	for _, addr := range loopbacks {
		// A service manager may forbid a family that the kernel has.
		if err := sendListeners(l, addr, hostPorts); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
			return err
		}
	}
	return nil
}

// routeAll makes all addresses of loopback's family local. It also gives lo a second address,
// without which glibc's AI_ADDRCONFIG takes the family for absent.
func routeAll(handle *netlink.Handle, lo netlink.Link, loopback netip.Addr, second string) error {
	addr, err := netlink.ParseAddr(second)
	if err != nil {
		return err
	}
	addr.Flags, addr.Scope = unix.IFA_F_NODAD, unix.RT_SCOPE_HOST
	if err := handle.AddrAdd(lo, addr); err != nil {
		return err
	}
	all := &net.IPNet{IP: make(net.IP, loopback.BitLen()/8), Mask: net.CIDRMask(0, loopback.BitLen())}
	return handle.RouteAdd(&netlink.Route{
		LinkIndex: loopbackIndex, Dst: all, Src: loopback.AsSlice(), Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
	})
}

type rule []expr.Any

// redirect installs the one chain. What it drops, such as UDP, makes the program's call fail at once.
func redirect() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "dnsguard_run"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "output", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest, Policy: new(nftables.ChainPolicyDrop),
	})
	tcp, udp := meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), meta(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP)
	toDNS := header(expr.PayloadBaseTransportHeader, 2, binaryutil.BigEndian.PutUint16(dnsPort))
	toLoopback4 := slices.Concat(meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4), header(expr.PayloadBaseNetworkHeader, 16, []byte{127}))
	toLoopback6 := slices.Concat(meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6), header(expr.PayloadBaseNetworkHeader, 24, loopback6.AsSlice()))
	accept := rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	for _, r := range []rule{
		slices.Concat(udp, toDNS, redirectTo(dnsPort)),
		slices.Concat(tcp, toDNS, redirectTo(dnsPort)),
		slices.Concat(toLoopback4, accept),
		slices.Concat(toLoopback6, accept),
		slices.Concat(tcp, redirectTo(redirectedPort)),
	} {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: r})
	}
	return conn.Flush()
}

func meta(key expr.MetaKey, value byte) rule {
	return rule{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{value}}}
}

func header(base expr.PayloadBase, offset uint32, value []byte) rule {
	return rule{&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: uint32(len(value))}, &expr.Cmp{Register: 1, Data: value}}
}

func redirectTo(port uint16) rule {
	return rule{&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(port)}, &expr.Redir{RegisterProtoMin: 1}}
}

func sendListeners(l link, addr netip.Addr, hostPorts []uint16) error {
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, dnsPort)))
	if err != nil {
		return err
	}
	defer packets.Close()
	file, err := packets.File()
	if err != nil {
		return err
	}
	if err := l.send(message{kind: kindDNSPackets, file: file}); err != nil {
		return err
	}
	type door struct {
		kind kind
		port uint16
	}
	doors := []door{{kindDNSStreams, dnsPort}, {kindRedirected, redirectedPort}, {kindProxy, ProxyPort}}
	for _, port := range hostPorts {
		doors = append(doors, door{kindHostPort, port})
	}
	for _, d := range doors {
		file, err := listenFile(addr, d.port)
		if err != nil {
			return fmt.Errorf("cannot use port %d in the sandbox: %w", d.port, err)
		}
		if err := l.send(message{kind: d.kind, file: file}); err != nil {
			return err
		}
	}
	return nil
}
