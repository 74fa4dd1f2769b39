package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// profileOf makes a profile of lines such as "allow a.example:22" and "delegate any".
func profileOf(lines ...string) *Profile {
	profile := &ProfileSpec{Name: "p"}
	spec := &Spec{Profiles: []*ProfileSpec{profile}}
	for _, line := range lines {
		directive, word, _ := strings.Cut(line, " ")
		switch directive {
		case "allow":
			for _, pattern := range must(ParseAllow(word)) {
				profile.Allow.Add(pattern, nil, verdict.Origin{})
			}
		case "allow_private":
			profile.Allow.Add(must(ParsePattern(word)), []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, verdict.Origin{})
		case "allow_service":
			profile.AddService(must(ParseService(word)), verdict.Origin{})
		case "deny":
			profile.Deny.Add(must(ParseDenyPattern(word)), verdict.Origin{})
		case "deny_cidr":
			profile.AddDenyCIDR(must(ParseCIDR(word)), verdict.Origin{})
		case "delegate":
			must(0, profile.AddDelegate(word, verdict.Origin{}))
		case "ports":
			profile.Ports = must(verdict.ParsePorts(word))
		case "unlisted":
			profile.Unlisted = Unlisted(word)
		case "search":
			spec.Search = append(spec.Search, NewSuffix(must(ParseSuffix(word)), verdict.Origin{}))
		case "direct":
			profile.Direct = true
		default:
			panic(line)
		}
	}
	return only(spec)
}

func allows(p *Profile, host verdict.Host, port uint16) bool {
	var r Ruling
	p.JudgeName(host, port, &r)
	return r.Outcome != verdict.Deny
}

func TestReview(t *testing.T) {
	gateway := &Gateway{Ports: must(verdict.ParsePorts("22"))}
	for _, c := range []struct {
		profile, allow string
		gateway        *Gateway
		counts         string // the rules that come of it
		refused        string
	}{
		{"delegate any", "a.example **.b.example c.example:443", nil, "a.example **.b.example c.example:443", ""},
		{"delegate any", "a.example:22,443", nil, "a.example:443", "0:NotDelegated"},
		{"delegate any", "https://a.example/ *.com 10.0.0.1 @nothing ok.example", nil, "ok.example", "0:Invalid 1:Invalid 2:Invalid 3:Invalid"},
		{"delegate any", "db.b.svc.cluster.local **.cluster.local metadata.google.internal redis 1.0.0.10.in-addr.arpa", nil, "", "0:NotDelegated 1:NotDelegated 2:NotDelegated 3:NotDelegated 4:NotDelegated"},
		{"delegate any;search corp.example.com", "**.example.com a.corp.example.com *.example.com", nil, "*.example.com", "0:NotDelegated 1:NotDelegated"},
		{"delegate any;allow_private db.corp.example:5432", "db.corp.example *.corp.example www.corp.example", nil, "www.corp.example", "0:NotDelegated 1:NotDelegated"},
		{"allow a.example", "a.example", nil, "", "0:NotDelegated"},
		{"delegate *.a.example", "x.a.example *.a.example **.a.example *.x.a.example a.example", nil, "x.a.example *.a.example", "2:NotDelegated 3:NotDelegated 4:NotDelegated"},
		{"delegate **.a.example:22;delegate x.a.example:443", "x.a.example:22,80,443 *.x.a.example:22", nil, "x.a.example:22,443 *.x.a.example:22", "0:NotDelegated"},
		{"delegate @gitlab", "@gitlab", gateway, "gitlab.com:22 gitlab.com altssh.gitlab.com:443", ""},
		{"delegate any", "@gitlab", gateway, "gitlab.com altssh.gitlab.com:443", "0:NotDelegated"},
		{"delegate **.example:*", "a.example:443,5432", gateway, "a.example:443", "0:NotServedByGateway"},
		{"delegate **.example:*", "*.a.example:22 a.example:22 b.example:22,443", gateway, "a.example:22 b.example:443", "0:NotServedByGateway 2:NotServedByGateway"},
		{"delegate **.example:*;allow git.example:22", "a.example:22 git.example:22", gateway, "git.example:22", "0:NotServedByGateway"},
		{"delegate **.example:*;deny a.example", "x.a.example:22 *.a.example b.example:22", gateway, "b.example:22", "0:Denied 1:Denied"},
		{"delegate **.example:*;direct", "*.a.example:22,5432", gateway, "*.a.example:22,5432", ""},
	} {
		e := profileOf(strings.Split(c.profile, ";")...).Review(Request{Allow: strings.Fields(c.allow)}, c.gateway)
		var counts, refused []string
		for _, rule := range slices.Concat(settle([]*Extension{e}).rules, e.allow.rules) {
			counts = append(counts, rule.text)
		}
		for _, r := range e.Refused {
			refused = append(refused, fmt.Sprint(r.Index, ":", r.Reason))
		}
		if strings.Join(counts, " ") != c.counts || strings.Join(refused, " ") != c.refused {
			t.Errorf("%s, asked for %s: got %q and %+v", c.profile, c.allow, counts, e.Refused)
		}
	}
}

func TestAnExtendedProfileNamesTheObject(t *testing.T) {
	p := profileOf("delegate any", "allow gist.example", "unlisted log")
	extended := p.Extend(p.Review(Request{Source: "EgressPolicy/a/b", Allow: []string{"x.example", "y.example:443"}, Deny: []string{"gist.example"}}, nil))
	for target, want := range map[string]string{
		"y.example:443":    "allow: allow y.example:443 (EgressPolicy/a/b:2)",
		"y.example:80":     "would_deny: unlisted log",
		"gist.example:443": "deny: deny gist.example (EgressPolicy/a/b:1)",
	} {
		var r Ruling
		asked := must(verdict.ParseTarget(target))
		extended.JudgeName(asked.Host, asked.Port, &r)
		if got := fmt.Sprint(r.Outcome, ": ", r.Rule); got != want {
			t.Errorf("%s: got %s, want %s", target, got, want)
		}
	}
	if !allows(p, "gist.example", 443) {
		t.Error("the extension changed the profile that other pods have")
	}
}

func TestTheOlderPolicyKeepsAPortOfTheGateway(t *testing.T) {
	p := profileOf("delegate **.example:*")
	review := func(source string, allow ...string) *Extension {
		return p.Review(Request{Source: source, Allow: allow}, &Gateway{Ports: must(verdict.ParsePorts("22,5432"))})
	}
	first, second, third := review("first", "a.example:22,443"), review("second", "x.example", "b.example:22,443,5432"), review("third", "a.example:22")
	extended := p.Extend(first, second, third)
	for port, want := range map[uint16]verdict.Host{22: "a.example", 5432: "b.example"} {
		if host, _ := extended.SoleHost(port); host != want {
			t.Errorf("port %d leads to %q, want %s", port, host, want)
		}
	}
	if allows(extended, "b.example", 22) || !allows(extended, "b.example", 443) || !allows(p.Extend(second), "b.example", 22) {
		t.Error("the newer rule should lose port 22 alone, and only beside the older")
	}
	var r Ruling
	if extended.JudgeName("a.example", 443, &r); r.Rule.String() != "allow a.example:22,443 (first:1)" {
		t.Errorf("the rule is shown as %s", r.Rule)
	}
	if lost := second.LostTo(first); len(lost) != 1 || lost[0].Index != 1 || !strings.Contains(lost[0].Text, "port 22 ") || !strings.Contains(lost[0].Text, "older first") {
		t.Errorf("the second lost %+v", lost)
	}
	if lost := third.LostTo(first, second); lost != nil {
		t.Errorf("the third names the host that has the port, but lost %+v", lost)
	}
}

func TestADenyRuleWithPortsOrAURLStillDeniesItsHost(t *testing.T) {
	p := profileOf("delegate any")
	for _, word := range []string{"bad.a.example:443", "https://bad.a.example", "https://bad.a.example:8443/x", "bad.a.example/x", "*.a.example:22,443"} {
		e := p.Review(Request{Allow: []string{"*.a.example", "b.example"}, Deny: []string{word}}, nil)
		if extended := p.Extend(e); len(e.Refused) != 1 || allows(extended, "bad.a.example", 443) || !allows(extended, "b.example", 443) {
			t.Errorf("%s: refused %+v", word, e.Refused)
		}
	}
}

func TestAnOversizedRequest(t *testing.T) {
	p := profileOf("delegate any")
	many := slices.Repeat([]string{"a.example"}, MaxRequestRules+1)
	if e := p.Review(Request{Allow: append(many, "last.example")}, nil); len(e.Refused) != 1 || !allows(p.Extend(e), "a.example", 0) || allows(p.Extend(e), "last.example", 0) {
		t.Errorf("too many allow rules: %+v", e.Refused)
	}
	if e := p.Review(Request{Allow: []string{"b.example"}, Deny: append(many, "b.example")}, nil); allows(p.Extend(e), "b.example", 0) {
		t.Error("an allow rule counts although the deny rule on it was cut")
	}
	if e := p.Review(Request{Allow: []string{strings.Repeat("a", 1<<20)}}, nil); len(e.Refused) != 1 || len(e.Refused[0].Word)+len(e.Refused[0].Text) > 2*MaxRuleLen {
		t.Error("a long rule is not refused briefly")
	}
}

var (
	worldHosts = []verdict.Host{
		"a.example", "b.example", "x.a.example", "y.a.example", "z.x.a.example", "x.b.example", "z.z.x.a.example",
		"corp.example", "x.corp.example", "db.ns.svc.cluster.local", "x.db.ns.svc.cluster.local", "x.internal",
	}
	worldPorts = []uint16{22, 80, 443, 5432}
	someNames  = rapid.Custom(func(t *rapid.T) string {
		host := rapid.SampledFrom(append([]verdict.Host{"example", "cluster.local"}, worldHosts...)).Draw(t, "host")
		return rapid.SampledFrom([]string{"", "", "*.", "**."}).Draw(t, "wildcard") + string(host)
	})
	someRule = rapid.Custom(func(t *rapid.T) string {
		return someNames.Draw(t, "names") + rapid.SampledFrom([]string{"", "", ":22", ":443", ":22,5432", ":*"}).Draw(t, "ports")
	})
)

func prefixed(directive string, words []string) (lines []string) {
	for _, word := range words {
		lines = append(lines, directive+" "+word)
	}
	return lines
}

// TestNoRequestsAllowMoreThanDelegateDoes compares an extended profile with one in which the
// operator wrote each delegate line as an allow line. Neither side of that uses Review's logic.
func TestNoRequestsAllowMoreThanDelegateDoes(t *testing.T) {
	gained := 0
	rapid.Check(t, func(t *rapid.T) {
		some := func(g *rapid.Generator[string], most int, label string) []string {
			return rapid.SliceOfN(g, 0, most).Draw(t, label)
		}
		private, delegated, anyPublic := some(someRule, 1, "private"), some(someRule, 3, "delegated"), rapid.Bool().Draw(t, "any")
		ports := "ports " + rapid.SampledFrom([]string{"80,443", "443", "22,443"}).Draw(t, "ports")
		lines := slices.Concat(
			[]string{ports, "search corp.example", "unlisted " + rapid.SampledFrom([]string{"deny", "deny", "log", "allow"}).Draw(t, "unlisted")},
			prefixed("allow", some(someRule, 2, "allowed")), prefixed("deny", some(someNames, 1, "denied")),
			prefixed("allow_private", private), prefixed("delegate", delegated))
		if anyPublic {
			lines = append(lines, "delegate any")
		}
		gateway := rapid.SampledFrom([]*Gateway{nil, {Ports: verdict.Ports{{First: 22, Last: 22}}}}).Draw(t, "gateway")
		base := profileOf(lines...)
		var extensions []*Extension
		var denied []string
		for range rapid.IntRange(1, 3).Draw(t, "policies") {
			r := Request{Allow: some(rapid.OneOf(someRule, someRule, someRule, rapid.String()), 6, "allow"), Deny: some(someNames, 1, "deny")}
			extensions, denied = append(extensions, base.Review(r, gateway)), append(denied, r.Deny...)
		}
		extended := base.Extend(extensions...)

		if _, was := base.SoleHost(22); gateway != nil && !was {
			if _, is := extended.SoleHost(22); is {
				t.Fatal("the policies made port 22 ambiguous")
			}
		}
		named := profileOf(append(prefixed("allow", delegated), ports)...)
		internal := profileOf(append(prefixed("allow", private), "allow **.corp.example", "allow **.cluster.local", "allow **.internal")...)
		teamDenies := profileOf(prefixed("deny", denied)...)
		for _, host := range worldHosts {
			isDenied := teamDenies.Denies(host, new(verdict.Rule)) || base.Denies(host, new(verdict.Rule))
			for _, port := range worldPorts {
				was, is := allows(base, host, port), allows(extended, host, port)
				mayGain := allows(named, host, port) || anyPublic && base.ports.Contains(port) && !allows(internal, host, 0)
				switch {
				case is && isDenied:
					t.Fatalf("%s:%d is allowed in spite of a deny rule", host, port)
				case is && !was && !mayGain:
					t.Fatalf("%s:%d is allowed, but not delegated", host, port)
				case is && !was && gateway != nil && port == 5432:
					t.Fatalf("%s:%d is allowed, but the gateway does not listen there", host, port)
				case was && !is && !isDenied:
					t.Fatalf("%s:%d was taken away by no deny rule", host, port)
				case is && !was:
					gained++
				}
			}
			if addr := "10.0.0.1"; screen(extended, host, addr) != screen(base, host, addr) {
				t.Fatalf("%s is screened otherwise", host)
			}
		}
	})
	if gained < 10 {
		t.Errorf("only %d hosts and ports were gained, so the test showed little", gained)
	}
}

func TestSoleHost(t *testing.T) {
	for lines, want := range map[string]string{
		"allow a.example":                                       "",
		"allow a.example:22;allow a.example:20-30":              "a.example",
		"allow a.example:22;allow_private db.example:22":        "a.example",
		"allow a.example:22;allow b.example:22;deny b.example":  "a.example",
		"allow a.example:22;allow b.example:*":                  "ambiguous",
		"allow *.a.example:22":                                  "ambiguous",
		"allow a.example:22;ports 22,443;unlisted allow":        "ambiguous",
		"allow a.example:22;allow_service s.n.svc.cluster.x:22": "a.example",
	} {
		host, ambiguous := profileOf(strings.Split(lines, ";")...).SoleHost(22)
		if ambiguous {
			host += "ambiguous"
		}
		if string(host) != want {
			t.Errorf("%s: got %q, want %q", lines, host, want)
		}
	}
	p := profileOf("delegate a.example:22")
	before, _ := p.SoleHost(22)
	if after, _ := p.Extend(p.Review(Request{Allow: []string{"a.example:22"}}, nil)).SoleHost(22); before != "" || after != "a.example" {
		t.Errorf("got %q, and %q with an EgressPolicy", before, after)
	}
}

func TestPortSetsAgainstEachPort(t *testing.T) {
	someSet := rapid.Custom(func(t *rapid.T) (set verdict.Ports) {
		for _, r := range rapid.SliceOf(rapid.SampledFrom([]string{"1", "2-4", "3", "5-9", "7-65534", "65535", "*"})).Draw(t, "ranges") {
			set = set.Add(must(verdict.ParsePorts(r)))
		}
		return set
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := someSet.Draw(t, "a"), someSet.Draw(t, "b")
		for _, port := range []uint16{1, 2, 3, 4, 5, 6, 7, 9, 10, 65534, 65535} {
			if without(a, b).Contains(port) != (a.Contains(port) && !b.Contains(port)) || shared(a, b).Contains(port) != (a.Contains(port) && b.Contains(port)) {
				t.Fatalf("port %d", port)
			}
		}
	})
}
