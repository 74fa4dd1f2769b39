package rig

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// Listen binds one free loopback port for both UDP and TCP. The port lies below
// the range that the kernel gives to clients, so none of them takes it in the meantime.
func Listen(tb testing.TB) (net.PacketConn, net.Listener) {
	tb.Helper()
	for range 100 {
		addr := "127.0.0.1:" + strconv.Itoa(10000+rand.IntN(22000))
		packets, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		if streams, err := net.Listen("tcp", addr); err == nil {
			return packets, streams
		}
		_ = packets.Close()
	}
	tb.Fatal("found no free port")
	return nil, nil
}

// FreeAddr returns a loopback address and port that nothing listens on.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	packets, streams := Listen(tb)
	_, _ = packets.Close(), streams.Close()
	return streams.Addr().String()
}
