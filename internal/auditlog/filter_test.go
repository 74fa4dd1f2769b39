package auditlog

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestFilter(t *testing.T) {
	e := new(Parser).Parse([]byte(server))
	agent, host, profile := (*Filter).AddAgent, (*Filter).AddHost, (*Filter).AddProfile
	for _, c := range []struct {
		add  func(*Filter, string) error
		in   []string
		out  []string
		name string
	}{
		{agent, []string{"ns/pod", "ns", "pod", "ns/*", "p*", "10.42.1.7"}, []string{"po", "other/pod", "10.42.1.70"}, "agent"},
		{host, []string{"a.example", "A.Example.", "example", "*.example"}, []string{"xample", "b.a.example", "93.184.216.34"}, "host"},
		{profile, []string{"p"}, []string{"", "q"}, "profile"},
	} {
		for _, value := range slices.Concat(c.in, c.out) {
			var f Filter
			if err := c.add(&f, value); err != nil || f.Match(e) != slices.Contains(c.in, value) {
				t.Errorf("-%s %q: match is %t, %v", c.name, value, f.Match(e), err)
			}
			if err := c.add(&f, c.in[0]); err != nil || !f.Match(e) {
				t.Errorf("%s does not match, %v", &f, err)
			}
		}
	}
	var f Filter
	if f.AddAgent("[") == nil || f.AddHost("a.example:22") == nil || f.AddHost("https://a.example/") == nil {
		t.Error("a bad value was taken")
	}
}

func TestTheKubectlPrefixNamesThePod(t *testing.T) {
	const prefix = "[pod/coder-7f/dnsguard] 2027-01-02T09:14:22Z "
	nameless := strings.Replace(server, `"agent_id":"ns/pod",`, "", 1)
	var got []Text
	in := Input{Stdin: strings.NewReader(prefix + server + "\n" + prefix + nameless + "\n[pod/ " + nameless), Warnings: io.Discard}
	_, err := in.Share(func(e *Entry) { got = append(got, Keep(e.Who())) })
	if want := []Text{"ns/pod", "coder-7f", "10.42.1.7"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEachVisitorSeesEveryLineInOrder(t *testing.T) {
	var log strings.Builder
	var want, first, second []Text
	for i := range 3 * batches * batchEntries {
		want = append(want, Text(strconv.Itoa(i)))
		log.WriteString(strings.Replace(server, "a.example", strconv.Itoa(i), 1) + "\n{another program's line}\n")
	}
	_, err := Input{Stdin: strings.NewReader(log.String()), Warnings: io.Discard}.Share(
		func(e *Entry) { first = append(first, Keep(e.Host)) },
		func(e *Entry) { second = append(second, Keep(e.Host)) })
	if err != nil || !slices.Equal(first, want) || !slices.Equal(second, want) {
		t.Errorf("got %d and %d lines of %d, %v", len(first), len(second), len(want), err)
	}
}
