//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"time"
)

// A row is one kind of load, and the servers that can take it.
type row struct {
	name, title string
	traffic     traffic
	fill        int // the queries that make every host of the row held
	setup       setup
	servers     []*server
}

func (r *row) String() string { return r.name }

var heldTraffic = traffic{zone: heldZone, pick: among(1000)}

var allRows = []*row{
	{"held", "1,000 held names", heldTraffic, 1000, setup{}, allServers},
	{"new", "A and AAAA of new hosts", traffic{zone: newZone, pick: bothFamilies}, 0, setup{large: true}, resolvers},
	{"denied", "new denied names, each logged", traffic{zone: deniedZone, pick: distinct(oneClient)}, 0, setup{deny: true}, resolvers},
	{"tcp", "held names over TCP", traffic{zone: heldZone, pick: among(1000), tcp: true}, 1000, setup{}, resolvers},
	{"verdict", "verdict queries", traffic{zone: heldZone, pick: among(1000), verdict: true}, 1000, setup{}, []*server{dnsguard}},
	{"mixed", "held names in mixed case", traffic{zone: heldZone, pick: among(1000), mixedCase: true}, 1000, setup{}, resolvers},
	{"clients", "1,000 clients over 100 profiles", traffic{zone: heldZone, pick: byProfile}, 10_000, setup{profiles: true}, resolvers},
	{"large", "100,000 held hosts", traffic{zone: heldZone, pick: among(100_000)}, 100_000, setup{large: true}, resolvers},
	{"prometheus", "held names, with prometheus", heldTraffic, 1000, setup{prometheus: true}, []*server{dnsguard, coredns}},
}

// A sample is one round of one server on one row.
type sample struct {
	wrong, lost          int     // queries at full load
	rate                 float64 // right answers a second
	cpuPerQuery          float64 // microseconds
	serverBusy, loadBusy float64 // shares of a core
	peakMB               float64
	latencies            []time.Duration // at light load
	logFault             string          // what is missing from its log
}

type cell struct {
	row    *row
	server *server
}

// lightLoad leaves a server idle between queries.
var lightLoad = pace{window: 1, rate: 2000, limit: 500, patience: time.Second, timed: true}

const warmUp = 150 * time.Millisecond

func speedMode(flags *flag.FlagSet) func(*lab) error {
	rows, servers := choose(flags, "rows", allRows), choose(flags, "servers", allServers)
	rounds, length := count(flags, "rounds", 3, "rounds"), count(flags, "seconds", 1, "seconds at full load in a round")
	chart := flags.String("svg", "", "write the chart to this `file`")
	profileDir := flags.String("profile", "", "save dnsguard's CPU profile of each row's last round as `dir`/ROW.pprof")
	return func(l *lab) error {
		if err := l.pin(); err != nil {
			return err
		}
		r := results{rows: *rows, servers: *servers, samples: map[cell][]sample{}}
		for _, row := range r.rows {
			for round := range *rounds {
				for i := range r.servers {
					c := cell{row, r.servers[(i+round)%len(r.servers)]}
					if !slices.Contains(row.servers, c.server) {
						continue
					}
					s, err := l.measure(c, *length, *profileDir)
					if err != nil {
						return fmt.Errorf("row %s: %w", row, err)
					}
					log.Printf("%-10s %-8s %9s/s %6.2f µs  server %3.0f%%  load %3.0f%%  wrong %d  lost %d  %s",
						row, c.server, whole(s.rate), s.cpuPerQuery, 100*s.serverBusy, 100*s.loadBusy, s.wrong, s.lost, s.logFault)
					r.samples[c] = append(r.samples[c], s)
				}
			}
		}
		fmt.Printf("%s Medians of %d interleaved rounds of %d s, each on a new process.\n", l.describe(r.servers), *rounds, *length)
		r.print()
		if *chart == "" {
			return nil
		}
		return os.WriteFile(*chart, r.chart(), 0o644)
	}
}

// measure starts the server afresh, so that no other's deferred work falls into its time.
func (l *lab) measure(c cell, length int, profileDir string) (sample, error) {
	if c.server != dnsguard {
		profileDir = ""
	}
	needs := c.row.setup
	needs.pprof = profileDir != ""
	p, err := l.start(c.server, needs)
	if err != nil {
		return sample{}, err
	}
	defer p.discard()
	if withheld, err := l.answersRight(privateZone, 0); err != nil || withheld != p.screens {
		return sample{}, errors.Join(err, p.failure("does not treat a private address as its setup says"))
	}
	if err := l.fill(c.row.traffic, c.row.fill); err != nil {
		return sample{}, err
	}
	load, err := newStream(c.row.traffic, flatOut)
	if err != nil {
		return sample{}, err
	}
	defer load.transport.close()
	l.drive(warmUp, shortNap, load)

	saved := saveProfile(profileDir, c.row.name, length)
	s, err := l.fullLoad(p, seconds(length), load)
	l.drain(load)
	if err := errors.Join(err, saved()); err != nil {
		return sample{}, err
	}
	s.wrong, s.lost = load.wrong, load.lost

	load.setPace(lightLoad)
	l.drive(time.Second, noNap, load)
	l.drain(load)
	s.latencies = load.latencies

	if c.server == dnsguard || needs.deny {
		if _, err := p.stop(); err != nil {
			return sample{}, err
		}
		s.logFault, err = p.checkLog(needs.deny, load.tally)
	}
	return s, err
}

// fill asks the first queries of t over UDP.
func (l *lab) fill(t traffic, queries int) error {
	if queries == 0 {
		return nil
	}
	once := flatOut
	once.limit = queries
	s, err := newStream(traffic{zone: t.zone, pick: t.pick}, once)
	if err != nil {
		return err
	}
	defer s.transport.close()
	l.drive(time.Minute, shortNap, s)
	return nil
}

// fullLoad drives the streams, and measures the first.
func (l *lab) fullLoad(p *process, length time.Duration, streams ...*stream) (sample, error) {
	server0, err0 := p.footprint()
	load0, err1 := footprintOf(os.Getpid())
	before, began := streams[0].right, time.Now()
	l.drive(length, shortNap, streams...)
	right, elapsed := float64(streams[0].right-before), time.Since(began).Seconds()
	server1, err2 := p.footprint()
	load1, err3 := footprintOf(os.Getpid())
	return sample{
		rate:        right / elapsed,
		cpuPerQuery: (server1.cpu - server0.cpu) * 1e6 / right,
		serverBusy:  (server1.cpu - server0.cpu) / elapsed,
		loadBusy:    (load1.cpu - load0.cpu) / elapsed,
		peakMB:      server1.peakMB,
	}, errors.Join(err0, err1, err2, err3)
}
