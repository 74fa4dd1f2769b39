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

	"github.com/miekg/dns"
)

// A row is one kind of load, and the servers that can take it.
type row struct {
	name, title string
	traffic     traffic
	fill        int // the queries that make every host of the row cached
	setup       setup
	servers     []*server
}

func (r *row) String() string { return r.name }

var cachedTraffic = traffic{zone: cachedZone, pick: among(1000)}

var allRows = []*row{
	{"cached", "1,000 cached names", cachedTraffic, 1000, setup{}, allServers},
	{"new", "A and AAAA of new hosts", traffic{zone: newZone, pick: bothFamilies}, 0, setup{large: true}, resolvers},
	{"denied", "new denied names, each logged", traffic{zone: deniedZone, pick: distinct(oneClient)}, 0, setup{deny: true}, resolvers},
	{"tcp", "cached names over TCP", traffic{zone: cachedZone, pick: among(1000), tcp: true}, 1000, setup{}, resolvers},
	{"verdict", "verdict queries", traffic{zone: cachedZone, pick: among(1000), verdict: true}, 1000, setup{}, []*server{dnsguard, baseline}},
	{"mixed", "cached names in mixed case", traffic{zone: cachedZone, pick: among(1000), mixedCase: true}, 1000, setup{}, resolvers},
	{"clients", "1,000 clients over 100 profiles", traffic{zone: cachedZone, pick: byProfile}, 10_000, setup{profiles: true}, resolvers},
	{"large", "100,000 cached hosts", traffic{zone: cachedZone, pick: among(100_000)}, 100_000, setup{large: true}, resolvers},
	{"prometheus", "cached names, with prometheus", cachedTraffic, 1000, setup{prometheus: true}, onCoreDNS},
	{"https", "cached HTTPS records", ofType(cachedZone, dns.TypeHTTPS), 1000, setup{}, resolvers},
	{"txt", "cached TXT records", ofType(cachedZone, dns.TypeTXT), 1000, setup{}, resolvers},
	{"srv", "cached SRV records", ofType(cachedZone, dns.TypeSRV), 1000, setup{}, resolvers},
	{"nxdomain", "cached NXDOMAIN", ofType(missingZone, dns.TypeA), 1000, setup{}, resolvers},
	{"nodata", "cached empty answers", ofType(emptyZone, dns.TypeHTTPS), 1000, setup{}, resolvers},
	{"tls", "cached names over TLS", traffic{zone: cachedZone, pick: among(1000), tcp: true, tls: true}, 1000, setup{tls: true}, append([]*server{unbound, kresd}, onCoreDNS...)},
	{"log", "cached names, with log", cachedTraffic, 1000, setup{ahead: "log"}, onCoreDNS},
	{"acl", "cached names, with acl", cachedTraffic, 1000, setup{ahead: "acl {\nblock net 192.0.2.0/24\n}"}, onCoreDNS},
	{"chart", "the chart's Corefile, 1,000 pods", traffic{zone: cachedZone, pick: byProfile}, 10_000, setup{profiles: true, pods: true, prometheus: true}, []*server{dnsguard, coredns}},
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
var lightLoad = pace{window: 1, rate: 2000, limit: 500, timeout: time.Second, timed: true}

const warmUp = 150 * time.Millisecond

func speedMode(flags *flag.FlagSet) func(*lab) error {
	rows, servers := choose(flags, "rows", allRows), choose(flags, "servers", allServers)
	rounds, length := count(flags, "rounds", 3, "rounds"), flags.Duration("length", time.Second, "how long a round is at full load")
	chart := flags.String("svg", "", "write the chart to this `file`")
	profileDir := flags.String("profile", "", "save dnsguard's CPU profile of each row's last round as `dir`/ROW.pprof")
	return func(l *lab) error {
		if err := errors.Join(l.pin(), l.makeCertificate(), serveCluster()); err != nil {
			return err
		}
		if _, err := os.Stat(l.program(baseline)); err != nil {
			*servers = slices.DeleteFunc(slices.Clone(*servers), func(s *server) bool { return s == baseline })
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
		fmt.Printf("%s Medians of %d interleaved rounds of %s, each on a new process.\n", l.describe(r.servers), *rounds, *length)
		r.print()
		if *chart == "" {
			return nil
		}
		return os.WriteFile(*chart, r.chart(), 0o644)
	}
}

// measure starts the server afresh, so that no other's deferred work falls into its time.
func (l *lab) measure(c cell, length time.Duration, profileDir string) (sample, error) {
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

	saved := saveProfile(profileDir, c.row.name, int(max(1, length/time.Second)))
	s, err := l.fullLoad(p, length, load)
	l.drain(load)
	if err := errors.Join(err, saved()); err != nil {
		return sample{}, err
	}
	s.wrong, s.lost = load.wrong, load.lost

	load.setPace(lightLoad)
	l.drive(time.Second, noNap, load)
	l.drain(load)
	s.latencies = load.latencies

	if c.server == dnsguard || needs.deny && c.server != baseline {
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
