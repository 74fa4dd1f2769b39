//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// The cluster of the kubernetes mode. Each policy selects its own pods, and allows them its own few hosts.
const podsPerPolicy, policiesPerNamespace, hostsPerPolicy, policyHosts = 5, 10, 10, 1000

// A tenancy is a cluster with so many EgressPolicies.
type tenancy struct{ policies int }

func namespaceOf(policy int) string { return fmt.Sprint("team-", policy/policiesPerNamespace) }

// rangeOf returns the addresses of a policy's pods.
func rangeOf(policy int) netip.Prefix {
	n := 8 * policy
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{127, byte(1 + n>>16), byte(n >> 8), byte(n)}), 29)
}

func podAddr(policy, pod int) [4]byte {
	addr := rangeOf(policy).Addr().As4()
	addr[3] += byte(1 + pod)
	return addr
}

func hostOf(policy, n int) int { return (policy*hostsPerPolicy + n%hostsPerPolicy) % policyHosts }

func rulesOf(policy int) []string {
	rules := []string{"@anthropic"}
	for n := range hostsPerPolicy {
		rules = append(rules, cachedZone.host(hostOf(policy, n)))
	}
	return rules
}

// pick has each pod in turn ask for five of its hosts.
func (t tenancy) pick(seq int) question {
	const turn = 5
	pods := t.policies * podsPerPolicy
	pod, lap := seq/turn*stride%pods, seq/turn/pods
	policy := pod / podsPerPolicy
	return question{hostOf(policy, lap*turn+seq%turn), dns.TypeA, podAddr(policy, pod%podsPerPolicy)}
}

// server returns dnsguard with the tenancy's rules: from the cluster if it has a kubeconfig, and else as a profile for each policy.
func (t tenancy) server(kubeconfig string) *server {
	var guard strings.Builder
	fmt.Fprintf(&guard, "guard {\naudit %s\nprofile probe {\nfrom 127.0.0.1\nunlisted allow\n}\n", logFile)
	s := *dnsguard
	if kubeconfig != "" {
		s.title = "pods and EgressPolicies"
		fmt.Fprintf(&guard, "profile teams {\nfrom metadata kubernetes/client-namespace-label/guarded yes\ndelegate any\n}\n}\nkubernetes cluster.local {\nkubeconfig %s\n", kubeconfig)
	} else {
		s.title = "the same rules by address, no Kubernetes"
		for policy := range t.policies {
			fmt.Fprintf(&guard, "profile p%d {\nfrom %s\nallow %s\n}\n", policy, rangeOf(policy), strings.Join(rulesOf(policy), " "))
		}
	}
	s.config = func(needs setup) string { return corefile(needs, guard.String()+"}\n") }
	return &s
}

func kubernetesMode(flags *flag.FlagSet) func(*lab) error {
	policies := count(flags, "policies", 1000, "EgressPolicies, each with five pods; 4,000 at most")
	rounds, length := count(flags, "rounds", 3, "rounds"), flags.Duration("length", time.Second, "how long a round is at full load")
	edits := count(flags, "edits", 10, "edits in each round")
	return func(l *lab) error {
		t := tenancy{*policies}
		cluster, err := l.startAPIServer(t)
		if err != nil {
			return err
		}
		if err := l.pin(); err != nil {
			return err
		}
		trials := []*tenancyTrial{{server: t.server("")}, {server: t.server(cluster.kubeconfig), cluster: cluster, edits: *edits}}
		for round := range *rounds {
			for i := range trials {
				if err := trials[(i+round)%len(trials)].run(l, t, *length); err != nil {
					return err
				}
			}
		}
		fmt.Printf("%s %s pods, %s policies. Medians of %d interleaved rounds of %s.\n",
			l.describe([]*server{dnsguard}), whole(float64(t.policies*podsPerPolicy)), whole(float64(t.policies)), *rounds, *length)
		printHead("clients known by", "cached answers/s", "CPU a query, µs", "peak memory, MB", "answers pods after, s")
		for _, trial := range trials {
			printRow(trial.server.title, whole(quantile(trial.rates, 0.5)), fmt.Sprintf("%.2f", quantile(trial.cpu, 0.5)),
				whole(slices.Max(trial.peakMB)), fmt.Sprintf("%.2f", quantile(trial.startups, 0.5)))
		}
		bound := trials[1].editSeconds
		fmt.Printf("\nFrom sending an edit to its first answer: median %.0f ms, and %.0f ms for the slowest of %d.\n", 1000*quantile(bound, 0.5), 1000*slices.Max(bound), len(bound))
		return nil
	}
}

// A tenancyTrial is one way of knowing the clients, and what its rounds measured.
type tenancyTrial struct {
	server  *server
	cluster *apiServer
	edits   int

	rates, cpu, peakMB, startups, editSeconds []float64
}

func (trial *tenancyTrial) run(l *lab, t tenancy, length time.Duration) error {
	began := time.Now()
	p, err := l.start(trial.server, setup{prometheus: true})
	if err != nil {
		return err
	}
	defer p.discard()
	if err := l.awaitAnswer(t.pick(0)); err != nil {
		return errors.Join(err, p.failure("does not answer a pod"))
	}
	trial.startups = append(trial.startups, time.Since(began).Seconds())

	queries := traffic{zone: cachedZone, pick: t.pick}
	if err := l.fill(queries, t.policies*podsPerPolicy*hostsPerPolicy); err != nil {
		return err
	}
	load, err := newStream(queries, flatOut)
	if err != nil {
		return err
	}
	defer load.transport.close()
	l.drive(warmUp, shortNap, load)
	s, err := l.fullLoad(p, length, load)
	l.drain(load)
	if err != nil || load.wrong > 0 {
		return errors.Join(err, p.failure(fmt.Sprintf("gave %d wrong answers", load.wrong)))
	}
	for range trial.edits {
		if err := trial.edit(l, t); err != nil {
			return err
		}
	}
	used, err := p.footprint()
	log.Printf("%-42s %9s/s %5.2f µs %4.0f MB", trial.server.title, whole(s.rate), s.cpuPerQuery, used.peakMB)
	trial.rates, trial.cpu, trial.peakMB = append(trial.rates, s.rate), append(trial.cpu, s.cpuPerQuery), append(trial.peakMB, used.peakMB)
	return err
}

// edit allows one more host in one policy, and waits until one of its pods is answered.
func (trial *tenancyTrial) edit(l *lab, t tenancy) error {
	n := len(trial.editSeconds)
	policy, host := n*stride%t.policies, policyHosts+n
	began := time.Now()
	if err := trial.cluster.allow(policy, cachedZone.host(host)); err != nil {
		return err
	}
	err := l.awaitAnswer(question{host, dns.TypeA, podAddr(policy, 0)})
	trial.editSeconds = append(trial.editSeconds, time.Since(began).Seconds())
	return err
}

// awaitAnswer asks each millisecond until the answer is right.
func (l *lab) awaitAnswer(q question) error {
	probe, err := newStream(traffic{zone: cachedZone, pick: func(int) question { return q }}, pace{window: 1 << 16, rate: 1000, timeout: time.Second})
	if err != nil {
		return err
	}
	defer probe.transport.close()
	for deadline := time.Now().Add(30 * time.Second); probe.right == 0; l.drive(time.Millisecond, time.Millisecond/2, probe) {
		if time.Now().After(deadline) {
			return fmt.Errorf("no right answer for %s within 30 s", cachedZone.host(q.host))
		}
	}
	return nil
}
