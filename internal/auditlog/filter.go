package auditlog

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Filter selects lines. A line must pass each test that is set, by any one of its values.
// The zero value selects all.
type Filter struct {
	Since    time.Time
	agents   []string
	hosts    []verdict.Host
	profiles []string
}

// AddAgent selects the lines whose agent_id, pod, namespace, client or session_id matches a shell pattern.
func (f *Filter) AddAgent(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
		return fmt.Errorf("%q is not a pattern: write a name such as team-a/coder-1, team-a, coder-* or 10.42.1.7", pattern)
	}
	f.agents = append(f.agents, pattern)
	return nil
}

// AddHost selects the lines about an address, or about a name and all below it.
func (f *Filter) AddHost(name string) error {
	target, err := verdict.ParseTarget(strings.TrimLeft(name, "*."))
	if err != nil {
		return err
	}
	if target.Port != 0 {
		return fmt.Errorf("%q has a port: write %s", name, target.Name())
	}
	f.hosts = append(f.hosts, verdict.Host(target.Name()))
	return nil
}

// AddProfile selects the lines of a profile. "" stands for the lines that name none.
func (f *Filter) AddProfile(name string) error {
	f.profiles = append(f.profiles, name)
	return nil
}

// String returns the filter as the flags that make it.
func (f *Filter) String() string {
	var words []string
	if !f.Since.IsZero() {
		words = append(words, "-since", f.Since.UTC().Format(time.RFC3339))
	}
	for _, agent := range f.agents {
		words = append(words, "-agent", agent)
	}
	for _, host := range f.hosts {
		words = append(words, "-host", string(host))
	}
	for _, profile := range f.profiles {
		words = append(words, "-profile", profile)
	}
	return strings.Join(words, " ")
}

// Match reports whether the filter selects e. A line about the log itself is judged by its time alone.
func (f *Filter) Match(e *Entry) bool {
	switch {
	case e.Time.Before(f.Since):
		return false
	case e.Form == Event:
		return true
	default:
		return f.matchProfile(e) && f.matchHost(e) && f.matchAgent(e)
	}
}

func (f *Filter) matchProfile(e *Entry) bool {
	return f.profiles == nil || slices.ContainsFunc(f.profiles, func(name string) bool { return strings.EqualFold(name, e.Profile) })
}

func (f *Filter) matchHost(e *Entry) bool {
	host := verdict.Host(e.Host)
	return f.hosts == nil || slices.ContainsFunc(f.hosts, func(want verdict.Host) bool {
		return host == want || host.Under(want) || e.Address == string(want)
	})
}

func (f *Filter) matchAgent(e *Entry) bool {
	if f.agents == nil {
		return true
	}
	namespace, pod, _ := strings.Cut(e.Agent, "/")
	for _, name := range [...]string{e.Agent, namespace, pod, e.Client, e.Session} {
		for _, pattern := range f.agents {
			if ok, _ := path.Match(pattern, name); ok && name != "" {
				return true
			}
		}
	}
	return false
}
