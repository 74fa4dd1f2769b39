//go:build linux

package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// saturated is the share of a core above which it counts as fully used.
const saturated = 0.9

var english = message.NewPrinter(language.English)

func whole(x float64) string { return english.Sprintf("%.0f", x) }

// quantile returns the value that a share q of values lies below, or zero if there are none.
func quantile[T cmp.Ordered](values []T, q float64) (value T) {
	if len(values) == 0 {
		return value
	}
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1))]
}

func median[T any](items []T, of func(T) float64) float64 {
	var values []float64
	for _, item := range items {
		values = append(values, of(item))
	}
	return quantile(values, 0.5)
}

func printRow(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

// printHead starts a Markdown table whose columns after the first hold numbers.
func printHead(cells ...string) {
	fmt.Println()
	printRow(cells...)
	fmt.Printf("| --- |%s\n", strings.Repeat(" ---: |", len(cells)-1))
}

// describe names the machine and the versions.
func (l *lab) describe(servers []*server) string {
	machine := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			machine = cmp.Or(cpus[0].ModelName, machine)
		}
	}
	var versions []string
	for _, s := range servers {
		if s.versionFlag != "" {
			versions = append(versions, s.title+" "+l.version(s))
		}
	}
	return fmt.Sprintf("%s. One core of %s for the server, another for load and upstream; logs and lists on tmpfs.", strings.Join(versions, ", "), machine)
}

// results are the samples of the speed mode.
type results struct {
	rows    []*row
	servers []*server
	samples map[cell][]sample
}

func (r *results) rate(c cell) float64 {
	return median(r.samples[c], func(s sample) float64 { return s.rate })
}

// mark flags a rate that may be below what the server can do.
func (r *results) mark(c cell) string {
	switch {
	case median(r.samples[c], func(s sample) float64 { return s.loadBusy }) > saturated:
		return " †"
	case median(r.samples[c], func(s sample) float64 { return s.serverBusy }) < saturated:
		return " ‡"
	default:
		return ""
	}
}

const marks = "† The load core was saturated. ‡ The server used under 90% of its core. Either way it may be able to do more."

func (r *results) print() {
	r.table("right answers a second", func(c cell) string { return whole(r.rate(c)) + r.mark(c) })
	fmt.Printf("\n%s\n", marks)
	r.printRatios()
	r.table("CPU a query, µs", func(c cell) string {
		return fmt.Sprintf("%.2f", median(r.samples[c], func(s sample) float64 { return s.cpuPerQuery }))
	})
	r.table(fmt.Sprintf("p50 / p99 at %s a second, µs", whole(float64(lightLoad.rate))), func(c cell) string {
		var all []time.Duration
		for _, s := range r.samples[c] {
			all = append(all, s.latencies...)
		}
		return fmt.Sprintf("%d / %d", quantile(all, 0.5).Microseconds(), quantile(all, 0.99).Microseconds())
	})
	r.table("peak memory, MB", func(c cell) string {
		return whole(median(r.samples[c], func(s sample) float64 { return s.peakMB }))
	})
	r.printFaults()
}

func (r *results) table(title string, text func(cell) string) {
	head := []string{title}
	for _, s := range r.servers {
		head = append(head, s.title)
	}
	printHead(head...)
	for _, row := range r.rows {
		line := []string{row.title}
		for _, s := range r.servers {
			if c := (cell{row, s}); len(r.samples[c]) > 0 {
				line = append(line, text(c))
			} else {
				line = append(line, "")
			}
		}
		printRow(line...)
	}
}

func (r *results) printRatios() {
	if !slices.Contains(r.servers, dnsguard) || len(r.servers) == 1 {
		return
	}
	printHead("dnsguard's rate against", "the best peer", "CoreDNS", "the baseline")
	for _, row := range r.rows {
		against := func(peers ...*server) string {
			best := 0.0
			for _, peer := range peers {
				best = max(best, r.rate(cell{row, peer}))
			}
			if best == 0 {
				return ""
			}
			return fmt.Sprintf("%.2f", r.rate(cell{row, dnsguard})/best)
		}
		printRow(row.title, against(unbound, dnsmasq, kresd, coredns), against(coredns), against(baseline))
	}
}

func (r *results) printFaults() {
	fmt.Println()
	for _, row := range r.rows {
		for _, server := range r.servers {
			samples := r.samples[cell{row, server}]
			wrong, lost, logFault := 0, 0, ""
			for _, s := range samples {
				wrong, lost, logFault = wrong+s.wrong, lost+s.lost, cmp.Or(logFault, s.logFault)
			}
			fmt.Print(
				when(wrong+lost > 0, "- %s: %s gave %d wrong replies and lost %d queries.", row.title, server.title, wrong, lost),
				when(logFault != "", "- %s: **%s %s.**", row.title, server.title, logFault),
				when(logFault == "" && len(samples) > 0 && row.setup.deny && server == dnsguard,
					"- %s: in every round dnsguard's audit counts added up to its denials, with no gap.", row.title),
			)
		}
	}
}
