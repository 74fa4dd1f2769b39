//go:build linux

package main

import (
	"flag"
	"fmt"
	"slices"
	"time"
)

const (
	busyHosts    = 1000
	upstreamAway = 20 * time.Millisecond
)

// busyMode measures what clients wait while their hosts expire again and again.
func busyMode(flags *flag.FlagSet) func(*lab) error {
	servers := choose(flags, "servers", []*server{dnsguard, unbound, coredns})
	ttl, length := count(flags, "ttl", 30, "seconds of every TTL, and of min_ttl"), count(flags, "seconds", 60, "seconds of load")
	return func(l *lab) error {
		if err := l.pin(); err != nil {
			return err
		}
		l.upstream.ttl, l.upstream.delay = uint32(*ttl), upstreamAway
		fmt.Printf("%s %d hosts with a TTL of %d s, asked 2,000 times a second for %d s; upstream is %s away.\n", l.describe(*servers), busyHosts, *ttl, *length, upstreamAway)
		printHead("µs", "p50", "p99", "p99.9", "queries that waited for upstream", "wrong or lost")
		for _, s := range *servers {
			if err := l.measureBusy(s, *ttl, *length); err != nil {
				return err
			}
		}
		return nil
	}
}

func (l *lab) measureBusy(s *server, ttl, length int) error {
	p, err := l.start(s, setup{prefetch: true, minTTL: ttl})
	if err != nil {
		return err
	}
	defer p.discard()
	hosts := traffic{zone: cachedZone, pick: among(busyHosts)}
	if err := l.fill(hosts, busyHosts); err != nil {
		return err
	}
	load, err := newStream(hosts, pace{window: busyHosts, rate: 2000, timeout: time.Second, timed: true})
	if err != nil {
		return err
	}
	defer load.transport.close()
	l.drive(seconds(length), noNap, load)
	l.drain(load)
	at := func(q float64) string { return whole(float64(quantile(load.latencies, q).Microseconds())) }
	waited := slices.DeleteFunc(slices.Clone(load.latencies), func(d time.Duration) bool { return d < upstreamAway })
	printRow(s.title, at(0.5), at(0.99), at(0.999), fmt.Sprintf("%d of %d", len(waited), load.sent), fmt.Sprint(load.wrong+load.lost))
	return nil
}
