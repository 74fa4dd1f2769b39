package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	networking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

// numbered returns a network whose profiles have these pod labels, and each a route to its own name.
func numbered(podLabels []map[string]string) *Network {
	route := func(name string) networking.NetworkPolicyEgressRule {
		return networking.NetworkPolicyEgressRule{To: []networking.NetworkPolicyPeer{{IPBlock: &networking.IPBlock{CIDR: name}}}}
	}
	n := &Network{DNS: route("dns")}
	for i, set := range podLabels {
		name := fmt.Sprint("p", i)
		n.Profiles = append(n.Profiles, NetworkProfile{
			Name: name, ID: name, PodLabels: set, Egress: []networking.NetworkPolicyEgressRule{route(name)}, namespaces: labels.Everything(),
		})
	}
	return n
}

// routes returns all that the policies open to a pod.
func routes(t rapid.TB, closures []Closure, pod labels.Set) (names []string) {
	for _, closure := range closures {
		for _, policy := range closure.Policies {
			selector, err := meta.LabelSelectorAsSelector(&policy.Spec.PodSelector)
			if err != nil {
				t.Fatal(err)
			}
			for _, rule := range policy.Spec.Egress {
				if selector.Matches(pod) {
					names = append(names, rule.To[0].IPBlock.CIDR)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestAPodHasExactlyTheRoutesOfItsFirstProfile(t *testing.T) {
	sets := rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.SampledFrom([]string{"x", "y", "z"}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		profiles := rapid.SliceOfN(sets, 1, 6).Draw(t, "profiles")
		closures := numbered(profiles).Close("guard.ns", "team", nil)
		for _, pod := range rapid.SliceOfN(sets, 20, 20).Draw(t, "pods") {
			var want []string
			if first := slices.IndexFunc(profiles, func(p map[string]string) bool { return labels.SelectorFromSet(p).Matches(labels.Set(pod)) }); first >= 0 {
				want = []string{"dns", fmt.Sprint("p", first)}
			}
			if got := routes(t, closures, pod); !slices.Equal(got, want) {
				t.Fatalf("%v has the routes %v, want %v", pod, got, want)
			}
		}
	})
}

func TestAProfileThatNeedsTooManyPoliciesIsClosed(t *testing.T) {
	var profiles []map[string]string
	for i := range 40 {
		profiles = append(profiles, map[string]string{fmt.Sprint("a", i): "x", fmt.Sprint("b", i): "x"})
	}
	closures := numbered(append(profiles, nil)).Close("guard.ns", "team", nil)
	if got := routes(t, closures, nil); !slices.Equal(got, []string{"dns"}) {
		t.Errorf("its pods have the routes %v", got)
	}
	ready, notes, _ := strings.Cut(describe(closures, nil, true).Message, ";")
	if !strings.HasSuffix(ready, ": p0 p1 p2 p3 p4 p5 p6") || !strings.Contains(notes, "p7 would need over 64") {
		t.Errorf("the condition says %s;%s", ready, notes)
	}
}

func TestAMisspeltRouteIsAnError(t *testing.T) {
	_, err := ParseNetwork([]byte(`profiles: [{name: a, egress: [{too: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}]`))
	if err == nil || !strings.Contains(err.Error(), "too") {
		t.Errorf("got %v", err)
	}
}
