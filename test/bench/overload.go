//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"time"
)

var floodClient, politeClient = [4]byte{127, 2, 0, 1}, [4]byte{127, 2, 0, 2}

func overloadMode(flags *flag.FlagSet) func(*lab) error {
	names := count(flags, "names", 1_000_000, "distinct names in the flood")
	rate := count(flags, "rate", 50_000, "names a second in the flood")
	profileDir := flags.String("profile", "", "save dnsguard's CPU profile of the flood as `dir`/overload.pprof")
	return func(l *lab) error {
		if err := l.pin(); err != nil {
			return err
		}
		p, err := l.start(dnsguard, setup{auditPipe: true, pprof: *profileDir != ""})
		if err != nil {
			return err
		}
		defer p.discard()
		return l.overload(p, *names, *rate, *profileDir)
	}
}

func (l *lab) overload(p *process, names, rate int, profileDir string) error {
	// A query that a full socket dropped must not keep its place in the window for long.
	cached, err := newStream(cachedTraffic, pace{window: flatOut.window, timeout: 100 * time.Millisecond})
	if err := errors.Join(err, l.fill(cachedTraffic, 1000)); err != nil {
		return err
	}
	calm, err := l.fullLoad(p, 3*time.Second, cached)
	if err != nil {
		return err
	}

	// The flood waits for no reply.
	flood, floodErr := newStream(traffic{zone: silentZone, pick: distinct(floodClient)}, pace{window: names, rate: rate, limit: names, timeout: time.Minute})
	polite, politeErr := newStream(traffic{zone: newZone, pick: distinct(politeClient)}, pace{window: 100, rate: 100, timeout: time.Second, timed: true})
	if err := errors.Join(floodErr, politeErr); err != nil {
		return err
	}
	length := seconds(names) / time.Duration(rate)
	log.Printf("flooding for %v", length)
	saved := saveProfile(profileDir, "overload", max(1, int(length.Seconds())-1))
	flooded, err := l.fullLoad(p, length, cached, flood, polite)
	for flood.sent < names {
		l.drive(time.Millisecond, shortNap, cached, flood, polite)
	}
	l.drain(polite)
	used, usedErr := p.footprint()
	if err := errors.Join(err, usedErr, saved()); err != nil {
		return err
	}
	took, err := p.stop()
	if err != nil {
		return err
	}

	fmt.Printf("%s One client sent %s distinct names at %s a second; upstream was silent for them and nobody read the audit pipe.\n",
		l.describe([]*server{dnsguard}), whole(float64(names)), whole(float64(rate)))
	printHead("overload", "measured", "target")
	printRow("peak memory, MB", whole(used.peakMB), "under 256")
	printRow("cached answers a second, calm", whole(calm.rate), "")
	printRow("cached answers a second, flooded", whole(flooded.rate), "")
	printRow("flooded against calm", fmt.Sprintf("%.2f", flooded.rate/calm.rate), "0.50 or more")
	printRow("another client's new names resolved at the first try", fmt.Sprintf("%d of %d", polite.right, polite.sent), "all")
	printRow("their p99, ms", fmt.Sprintf("%.1f", quantile(polite.latencies, 0.99).Seconds()*1000), "")
	printRow("from SIGTERM to exit, s", fmt.Sprintf("%.2f", took.Seconds()), "under 5")
	fmt.Printf("\nOf the flood, %s queries had a reply by then. Held queries: %d wrong, %d lost. The other client's: %d wrong, %d lost.\n",
		whole(float64(flood.wrong)), cached.wrong, cached.lost, polite.wrong, polite.lost)
	fmt.Print(when(max(calm.loadBusy, flooded.loadBusy) > saturated, "The load core was saturated."),
		when(min(calm.serverBusy, flooded.serverBusy) < saturated,
			"The server used %.0f%% of its core when calm and %.0f%% when flooded.", 100*calm.serverBusy, 100*flooded.serverBusy))
	return nil
}
