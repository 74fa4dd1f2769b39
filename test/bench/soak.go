//go:build linux

package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// The soak goes in turns of this length. Each ends with a sample, then a list edit; every other with a reload.
const soakTurn = 5 * time.Second

const soakListNames = 10_000

// soakRows are the kinds of traffic that the soak mixes in equal parts. The others differ from one of these only in their Corefile.
var soakRows = slices.DeleteFunc(slices.Clone(allRows), func(r *row) bool {
	return slices.Contains([]string{"large", "prometheus", "log", "acl", "chart"}, r.name)
})

// A gauge is a metric that must stay flat: it may end a tenth, plus slack, above where it settled.
type gauge struct {
	title, metric string
	unit, slack   float64
	samples       []float64
}

type soak struct {
	*lab
	guard   *process
	list    string
	streams []*stream
	gauges  []*gauge
	edits   int
	reloads int
}

func soakMode(flags *flag.FlagSet) func(*lab) error {
	length := count(flags, "seconds", 900, "seconds to run")
	rate := count(flags, "rate", 1400, "queries a second, over all kinds")
	return func(l *lab) (err error) {
		l.upstream.ttl = 30 // Hosts expire all through the run.
		s := &soak{lab: l, list: filepath.Join(l.dir, "list"), gauges: []*gauge{
			{title: "resident memory, MB", metric: "process_resident_memory_bytes", unit: megabyte, slack: 5},
			{title: "heap goal, MB", metric: "go_memstats_next_gc_bytes", unit: megabyte, slack: 5},
			{title: "goroutines", metric: "go_goroutines", unit: 1, slack: 5},
			{title: "descriptors", metric: "process_open_fds", unit: 1, slack: 5},
		}}
		if err := errors.Join(writeList(s.list, dnsguard, soakListNames, 0), l.makeCertificate()); err != nil {
			return err
		}
		if s.guard, err = l.start(dnsguard, setup{deny: true, list: s.list, profiles: true, prometheus: true, tls: true}); err != nil {
			return err
		}
		defer s.guard.discard()
		for _, row := range soakRows {
			stream, err := newStream(row.traffic, pace{window: flatOut.window, rate: max(1, *rate/len(soakRows)), timeout: soakTurn})
			if err != nil {
				return err
			}
			s.streams = append(s.streams, stream)
		}
		for began := time.Now(); time.Since(began) < seconds(*length); {
			if err := s.turn(); err != nil {
				return err
			}
		}
		l.drive(soakTurn, longNap, s.streams...) // The last reload ends.
		l.drain(s.streams...)
		fmt.Printf("A soak of %d s at %d queries a second, with %d reloads and %d list edits.\n", *length, *rate, s.reloads, s.edits)
		faults := s.report()
		_, err = s.guard.stop()
		return errors.Join(faults, err)
	}
}

func (s *soak) turn() error {
	s.drive(soakTurn, longNap, s.streams...)
	if err := s.sample(); err != nil {
		return errors.Join(err, s.guard.failure("gave no metrics"))
	}
	if denied, err := s.answersRight(listedZone, s.edits); !denied {
		return errors.Join(err, s.guard.failure("did not take the last list edit"))
	}
	s.edits++
	// The audit file is emptied as logrotate's copytruncate does, since it lies in memory.
	err := errors.Join(writeList(s.list, dnsguard, soakListNames, s.edits), os.Truncate(s.guard.path(logFile), 0))
	if s.edits%2 == 0 {
		s.reloads++
		err = errors.Join(err, s.guard.cmd.Process.Signal(syscall.SIGUSR1))
	}
	return err
}

func (s *soak) sample() error {
	page, err := fetch(metricsAddr, "/metrics")
	if err != nil {
		return err
	}
	progress := fmt.Sprintf("%4.0f s", s.streams[0].now.Seconds())
	for _, g := range s.gauges {
		found := regexp.MustCompile(`(?m)^` + g.metric + ` (.+)$`).FindSubmatch(page)
		if found == nil {
			return fmt.Errorf("no metric %s", g.metric)
		}
		value, err := strconv.ParseFloat(string(found[1]), 64)
		if err != nil {
			return err
		}
		g.samples = append(g.samples, value/g.unit)
		progress += fmt.Sprintf("  %s: %.0f", g.title, value/g.unit)
	}
	log.Print(progress)
	return nil
}

// report prints the tables and returns what went wrong. The first quarter of the run is left for tables to fill.
func (s *soak) report() (faults error) {
	printHead("median in each quarter", "first", "second", "third", "fourth", "highest sample")
	for _, g := range s.gauges {
		var q [4]float64
		for i, n := 0, len(g.samples); i < len(q); i++ {
			q[i] = quantile(g.samples[i*n/4:max((i+1)*n/4, i*n/4+1)], 0.5)
		}
		printRow(g.title, whole(q[0]), whole(q[1]), whole(q[2]), whole(q[3]), whole(quantile(g.samples, 1)))
		if q[3] > 1.1*q[1]+g.slack {
			faults = errors.Join(faults, fmt.Errorf("%s: grew from %.0f to %.0f", g.title, q[1], q[3]))
		}
	}
	printHead("queries", "right", "wrong", "lost")
	for i, stream := range s.streams {
		printRow(soakRows[i].title, whole(float64(stream.right)), whole(float64(stream.wrong)), whole(float64(stream.lost)))
		if stream.right != stream.sent {
			faults = errors.Join(faults, fmt.Errorf("%s: %d queries had no right answer", soakRows[i].title, stream.sent-stream.right))
		}
	}
	output, err := os.ReadFile(s.guard.path(outputFile))
	if done := bytes.Count(output, []byte("Reloading complete")); done != s.reloads {
		err = errors.Join(err, s.guard.failure(fmt.Sprintf("completed %d of %d reloads", done, s.reloads)))
	}
	return errors.Join(faults, err)
}
