package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/cidr"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

var (
	someHost = rapid.Custom(func(t *rapid.T) verdict.Host {
		return verdict.Host(strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab"}), 1, 4).Draw(t, "labels"), "."))
	})
	somePorts   = rapid.SampledFrom([]verdict.Ports{nil, must(verdict.ParsePorts("22")), must(verdict.ParsePorts("20-80")), must(verdict.ParsePorts("*"))})
	somePattern = rapid.Custom(func(t *rapid.T) Pattern {
		return Pattern{Reach: Reach(rapid.IntRange(0, 2).Draw(t, "reach")), Host: someHost.Draw(t, "host"), Ports: somePorts.Draw(t, "ports")}
	})
)

// extraLabels returns how many labels host has before those of parent, or -1.
func extraLabels(host, parent verdict.Host) int {
	h, p := strings.Split(string(host), "."), strings.Split(string(parent), ".")
	if extra := len(h) - len(p); extra >= 0 && slices.Equal(h[extra:], p) {
		return extra
	}
	return -1
}

// slowJudge is the rules on names as the manual states them.
func slowJudge(allows, denies []Pattern, unlisted Unlisted, host verdict.Host, port uint16) verdict.Reason {
	for _, deny := range denies {
		if extra := extraLabels(host, deny.Host); extra > 0 || extra == 0 && deny.Reach == Exact {
			return verdict.DomainDenied
		}
	}
	listed, open := false, port == 0
	for _, allow := range allows {
		if extra := extraLabels(host, allow.Host); allow.Reach == Exact && extra == 0 || allow.Reach == OneLabel && extra == 1 || allow.Reach == AnyDepth && extra >= 1 {
			listed, open = true, open || allow.Ports.Contains(port) || allow.Ports == nil && (port == 80 || port == 443)
		}
	}
	switch {
	case !listed && unlisted == UnlistedDeny:
		return verdict.DomainNotAllowed
	case open || !listed && (port == 80 || port == 443):
		return ""
	default:
		return verdict.PortNotAllowed
	}
}

// build spreads the rules over the top level, a profile and list files.
func build(allows, denies []Pattern, unlisted Unlisted) *Profile {
	spec := &Spec{Profiles: []*ProfileSpec{{Name: "p"}}}
	spec.Profiles[0].Unlisted = unlisted
	text := map[bool]string{}
	for deny, patterns := range map[bool][]Pattern{false: allows, true: denies} {
		for i, pattern := range patterns {
			if deny {
				pattern.Ports = nil
			}
			switch {
			case i%3 == 2 && pattern.Host.Parent() != "":
				if deny && pattern.Reach == OneLabel {
					pattern.Reach = AnyDepth // In a deny list, *. takes in the name itself.
				}
				text[deny] += pattern.String() + "\n"
			case deny:
				spec.Groups()[i%2].Deny.Add(pattern, verdict.Origin{})
			default:
				spec.Groups()[i%2].Allow.Add(pattern, nil, verdict.Origin{})
			}
		}
	}
	lists := map[ListFile]*List{}
	for deny, lines := range text {
		file := ListFile{"list", deny}
		lists[file] = must(file.Read(strings.NewReader(lines), 0))
		spec.Top.Lists = append(spec.Top.Lists, ListUse{ListFile: file})
	}
	return Compile(spec, lists).Profiles[0]
}

func TestNamesAgainstSlowJudge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		allows, denies := rapid.SliceOfN(somePattern, 0, 30).Draw(t, "allows"), rapid.SliceOfN(somePattern, 0, 6).Draw(t, "denies")
		unlisted := rapid.SampledFrom([]Unlisted{UnlistedAllow, UnlistedDeny}).Draw(t, "unlisted")
		p, stricter := build(allows, denies, unlisted), build(allows, append(slices.Clone(denies), somePattern.Draw(t, "one more deny")), unlisted)
		var r, r2 Ruling
		for range 40 {
			host, port := someHost.Draw(t, "asked"), rapid.SampledFrom([]uint16{0, 22, 80, 443, 9000}).Draw(t, "port")
			p.JudgeName(host, port, &r)
			if want := slowJudge(allows, denies, unlisted, host, port); r.Reason != want || (r.Outcome == verdict.Allow) != (want == "") {
				t.Fatalf("%s:%d: got %s %q, want %q", host, port, r.Outcome, r.Reason, want)
			}
			if stricter.JudgeName(host, port, &r2); r2.Outcome != verdict.Deny && (r.Outcome == verdict.Deny || !r.Ports.Covers(r2.Ports)) {
				t.Fatalf("%s:%d: one more deny allowed more", host, port)
			}
		}
	})
}

func TestMatcherAgainstScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var spec Spec
		lines := rapid.SliceOfN(rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(someRanges), 1, 3), 0, 2), 1, 5).Draw(t, "from lines")
		for _, from := range lines {
			profile := new(ProfileSpec)
			for _, line := range from {
				ranges := new(cidr.Set)
				for _, cidr := range line {
					ranges.Insert(must(ParseCIDR(cidr)))
				}
				profile.From = append(profile.From, ranges)
			}
			spec.Profiles = append(spec.Profiles, profile)
		}
		client := nearEdge(t)
		want := 1 + slices.IndexFunc(lines, func(from [][]string) bool {
			return !slices.ContainsFunc(from, func(line []string) bool {
				return !slices.ContainsFunc(line, func(cidr string) bool { return must(ParseCIDR(cidr)).Contains(client) })
			})
		})
		if got, settled := newMatcher(&spec).match(client, nil); int(got) != want || !settled {
			t.Fatalf("%s: got profile %d, want %d", client, got, want)
		}
	})
}

func TestUnknownPodDoesNotFallThrough(t *testing.T) {
	m := newMatcher(&Spec{Profiles: []*ProfileSpec{{Labels: []LabelMatch{{Label: "ns", Values: []string{"agents"}}}}, {}}})
	for _, c := range []struct {
		value string
		known bool
		want  profileID
	}{{"agents", true, 1}, {"web", true, 2}, {"", false, 0}} {
		if got, settled := m.match(netip.MustParseAddr("10.0.0.1"), func(string) (string, bool) { return c.value, c.known }); got != c.want || settled != c.known {
			t.Errorf("%+v: got %d, %v", c, got, settled)
		}
	}
}

func TestJudgingAllocatesNothing(t *testing.T) {
	p := build([]Pattern{must(ParsePattern("**.a.test:22")), must(ParsePattern("www.a.test")), must(ParsePattern("*.a.test:8443"))}, []Pattern{{Host: "b.test"}}, UnlistedDeny)
	var r Ruling
	var s Screening
	addr := netip.MustParseAddr("64:ff9b::a00:5")
	if n := testing.AllocsPerRun(100, func() {
		p.JudgeName("x.b.test", 0, &r)
		p.JudgeName("www.a.test", 22, &r)
		p.Screen("www.a.test", addr, &s)
	}); n != 0 || r.Ports.String() != "22,80,443,8443" {
		t.Errorf("%v allocations, ports %s", n, r.Ports)
	}
}

func TestProfilesShareRules(t *testing.T) {
	file := ListFile{"list", true}
	spec := &Spec{Profiles: []*ProfileSpec{{}, {}}}
	for _, g := range spec.Groups() {
		g.Lists = []ListUse{{ListFile: file}}
	}
	p := Compile(spec, map[ListFile]*List{file: must(file.Read(strings.NewReader("a.test\nb.test"), 2))})
	if a, b := p.Profiles[0].deny, p.Profiles[1].deny; len(a) != 1 || a[0] != b[0] || p.Len() != 2 {
		t.Errorf("the profiles hold %v and %v, %d rules in all", a, b, p.Len())
	}
}

// BenchmarkJudgeName asks for names of which one in eight is on a deny list.
// The working set of 1,000 names stays in the processor's cache; that of a million does not.
func BenchmarkJudgeName(b *testing.B) {
	for _, rules := range []int{10, 10_000_000} {
		var spec Spec
		for i := range rules {
			spec.Top.Deny.insert(denialOf(Pattern{Host: verdict.Host(fmt.Sprintf("site%d.example", i))}, i+1))
		}
		p := only(&spec)
		for _, names := range []int{1000, 1_000_000} {
			hosts := make([]verdict.Host, names)
			for i := range hosts {
				if hosts[i] = verdict.Host(fmt.Sprintf("www.other%d.example", i)); i%8 == 0 {
					hosts[i] = verdict.Host(fmt.Sprintf("www.site%d.example", i%rules))
				}
			}
			b.Run(fmt.Sprintf("rules=%d/names=%d", rules, names), func(b *testing.B) {
				b.ReportAllocs()
				var r Ruling
				for i := 0; b.Loop(); i++ {
					p.JudgeName(hosts[i%names], 0, &r)
				}
			})
		}
	}
}
