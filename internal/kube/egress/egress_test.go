package egress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func object(name string, age int, allow ...string) api.EgressPolicy {
	return api.EgressPolicy{
		ObjectMeta: meta.ObjectMeta{Namespace: "team", Name: name, CreationTimestamp: meta.NewTime(time.Unix(int64(1e9-age), 0))},
		Spec:       api.EgressPolicySpec{Allow: allow},
	}
}

var team = &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: "team", Labels: map[string]string{"guarded": "yes"}}}

func profiles() *policy.Policy {
	profile := func(name, label, value string) *policy.ProfileSpec {
		return &policy.ProfileSpec{Name: name, Labels: []policy.LabelMatch{{Label: label, Values: []string{value}}}}
	}
	spec := &policy.Spec{Profiles: []*policy.ProfileSpec{
		profile("others", config.PodNamespace, "other"),
		profile("leads", config.PodLabel+"role", "lead"),
		profile("teams", config.PodNamespaceLabel+"guarded", "yes"),
		profile("never", config.PodNamespace, "team"),
	}}
	_ = spec.Profiles[2].AddDelegate("any", spec.Profiles[2].At)
	return policy.Compile(spec, nil)
}

func TestReviewFindsTheProfilesOfTheSelectedPods(t *testing.T) {
	for selector, want := range map[string]string{
		"": "leads teams", "app=x": "leads teams", "role=lead": "leads", "role=coder": "teams",
		"role in (lead,coder)": "leads teams", "role notin (lead)": "teams", "!role": "teams", "role": "leads teams",
	} {
		parsed, err := meta.ParseToLabelSelector(selector)
		if err != nil {
			t.Fatal(err)
		}
		p := object("p", 0, "a.example")
		p.Spec.PodSelector = *parsed
		report := Review(profiles(), nil, team, []api.EgressPolicy{p})["p"]
		if got := strings.Join(report.Profiles, " "); got != want {
			t.Errorf("%q: got %q, want %q", selector, got, want)
		}
		// Only teams delegates.
		if refused := len(report.Refused) == 1 && report.Refused[0].Profile == "leads"; refused != strings.Contains(want, "leads") {
			t.Errorf("%q: refused %+v", selector, report.Refused)
		}
	}
}

func TestAnObjectPastTheBudgetLeavesOlderAndSmallerOnesInForce(t *testing.T) {
	full := slices.Repeat([]string{"a.example"}, api.MaxRules)
	var ports []string
	for port := range MaxPortRanges + 1 {
		ports = append(ports, fmt.Sprint("a.example:", port+1))
	}
	bad := object("new", 1, "a.example")
	bad.Spec.PodSelector.MatchLabels = map[string]string{"not a key": "x"}
	older := func(n int, allow ...string) (objects []api.EgressPolicy) {
		for i := range n {
			objects = append(objects, object(fmt.Sprint("old-", i), 2, allow...))
		}
		return objects
	}
	for want, objects := range map[string][]api.EgressPolicy{
		"256 EgressPolicies": append(older(MaxObjects), object("new", 1)),
		"10000 allow rules":  append(older(MaxRules/api.MaxRules, full[1:]...), object("new", 1, full...), object("newer", 0, "a.example")),
		"64 different ports": append(older(100, "a.example:1"), object("new", 1, ports...), object("newer", 0, "a.example:2")),
		"podSelector":        append(older(1), bad),
	} {
		slices.Reverse(objects)
		reports := Review(profiles(), nil, team, objects)
		for _, o := range objects {
			if err := cmp.Or(reports[o.Name].Invalid, reports[o.Name].Err); (err != nil) != (o.Name == "new") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %s got %v", want, o.Name, err)
			}
		}
	}
}

func TestOnlyPoliciesThatCanSelectOnePodShareAPortOfTheGateway(t *testing.T) {
	spec := &policy.Spec{Profiles: []*policy.ProfileSpec{{Name: "all"}}}
	_ = spec.Profiles[0].AddDelegate("**.example:22", spec.Profiles[0].At)
	gateway := &policy.Gateway{Ports: verdict.Ports{{First: 22, Last: 22}}}
	for selectors, clash := range map[[2]string]bool{
		{"", "role=b"}: true, {"role=a", "app=b"}: true, {"role in (a,b)", "role in (b,c)"}: true, {"role", "role notin (a)"}: true, {"!role", "role notin (a)"}: true,
		{"role=a", "role=b"}: false, {"role=a,app=x", "role notin (a),app=x"}: false, {"role", "!role"}: false, {"role in (a,b)", "role notin (a,b)"}: false,
	} {
		objects := []api.EgressPolicy{object("old", 1, "a.example:22"), object("new", 0, "b.example:22")}
		for i, selector := range selectors {
			parsed, err := meta.ParseToLabelSelector(selector)
			if err != nil {
				t.Fatal(err)
			}
			objects[i].Spec.PodSelector = *parsed
		}
		reports := Review(policy.Compile(spec, nil), gateway, team, objects)
		if lost := reports["new"].Refused; reports["old"].Refused != nil || (len(lost) == 1 && strings.Contains(lost[0].Text, "team/old")) != clash {
			t.Errorf("%q: got %+v", selectors, reports)
		}
	}
}

func TestTheSchemaAndTheGuardHaveTheSameLimits(t *testing.T) {
	if api.MaxRules != policy.MaxRequestRules || api.MaxRuleLength != policy.MaxRuleLen {
		t.Error("the API server would accept an object that the guard cuts, or the other way round")
	}
}
