//go:build linux

package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

func listsMode(flags *flag.FlagSet) func(*lab) error {
	servers := choose(flags, "servers", []*server{dnsguard, dnsmasq, unbound})
	names := count(flags, "names", 1_000_000, "names in the list; dnsguard also gets ten times as many")
	rounds := count(flags, "rounds", 3, "rounds")
	return func(l *lab) error {
		if err := l.pin(); err != nil {
			return err
		}
		var trials []*listTrial
		for _, s := range *servers {
			trials = append(trials, &listTrial{server: s, names: *names})
		}
		if slices.Contains(*servers, dnsguard) {
			trials = append(trials, &listTrial{server: dnsguard, names: 10 * *names})
		}
		for range *rounds {
			for _, t := range trials {
				if err := t.run(l); err != nil {
					return err
				}
			}
		}
		fmt.Printf("%s Medians of %d interleaved rounds.\n", l.describe(*servers), *rounds)
		printHead("deny list", "names", "serving after, s", "peak memory, MB")
		for _, t := range trials {
			printRow(t.server.title, whole(float64(t.names)), fmt.Sprintf("%.2f", quantile(t.seconds, 0.5)), whole(quantile(t.peakMB, 0.5)))
		}
		return nil
	}
}

// A listTrial is one server with one length of list, and what its rounds measured.
type listTrial struct {
	server          *server
	names           int
	path            string
	seconds, peakMB []float64
}

func (t *listTrial) run(l *lab) error {
	if t.path == "" {
		t.path = filepath.Join(l.dir, fmt.Sprintf("%s-%d", t.server, t.names))
		if err := writeList(t.path, t.server, t.names, 0); err != nil {
			return err
		}
	}
	p, err := l.start(t.server, setup{list: t.path})
	if err != nil {
		return err
	}
	defer p.discard()
	if denied, err := l.answersRight(listedZone, 0); !denied {
		return errors.Join(err, p.failure("serves, but does not deny the last name of its list"))
	}
	used, err := p.footprint()
	log.Printf("%-8s %10d names %6.2f s %5.0f MB", t.server, t.names, p.startup.Seconds(), used.peakMB)
	t.seconds, t.peakMB = append(t.seconds, p.startup.Seconds()), append(t.peakMB, used.peakMB)
	return err
}

// writeList replaces path with the same unsorted, made-up names each time, of
// about 20 letters as in real blocklists. The last is host last of listedZone.
func writeList(path string, s *server, names, last int) error {
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	w, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	prefixes, suffixes := []string{"", "", "www.", "ads.", "cdn.track."}, []string{".com", ".com", ".net", ".org", ".info", ".co.uk"}
	for range names - 1 {
		name := append(make([]byte, 0, 40), prefixes[random.IntN(len(prefixes))]...)
		for range 8 + random.IntN(9) {
			name = append(name, 'a'+byte(random.IntN(26)))
		}
		fmt.Fprintf(w, s.listLine, append(name, suffixes[random.IntN(len(suffixes))]...))
	}
	fmt.Fprintf(w, s.listLine, listedZone.host(last))
	return errors.Join(w.Flush(), file.Close(), os.Rename(file.Name(), path))
}
