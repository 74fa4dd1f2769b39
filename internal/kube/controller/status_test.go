package controller

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func refusal(profile string, index int, word, text string) egress.Refusal {
	return egress.Refusal{Profile: profile, Refusal: policy.Refusal{Directive: verdict.RuleAllow, Index: index, Word: word, Text: text}}
}

func TestProfilesThatRefuseAlikeShareAnEntry(t *testing.T) {
	object := &api.EgressPolicy{Spec: api.EgressPolicySpec{Allow: []string{"a.example", "b.example"}}}
	status := statusOf("guard", object, egress.Report{
		Standing: egress.InForce,
		Profiles: []string{"one", "two"},
		Refused:  []egress.Refusal{refusal("one", 1, "b.example", "no"), refusal("two", 1, "b.example", "no"), refusal("two", 1, "b.example", "no"), refusal("two", 1, "b.example", "nor")},
	})
	want := []api.RefusedRule{
		{Field: "allow[1]", Rule: "b.example", Message: "no", Profiles: "one,two"},
		{Field: "allow[1]", Rule: "b.example", Message: "nor", Profiles: "two"},
	}
	if !slices.Equal(status.Refused, want) || status.Rules != "1/2" || status.PodSelector != "<all>" || status.Conditions[0].Reason != api.ReasonRulesRefused {
		t.Errorf("got %+v", status)
	}
}

func TestTheLargestSpecLeavesRoomForItsStatus(t *testing.T) {
	const etcdLimit = 1536 << 10
	word := strings.Repeat("<", api.MaxRuleLength) // JSON writes each as six bytes
	object := &api.EgressPolicy{Spec: api.EgressPolicySpec{Allow: slices.Repeat([]string{strings.Repeat("a", api.MaxRuleLength)}, api.MaxRules)}}
	object.Spec.Deny = object.Spec.Allow
	report := egress.Report{Standing: egress.InForce, Profiles: []string{"one"}}
	for i := range api.MaxRefused {
		report.Refused = append(report.Refused, refusal("one", i, word, strings.Repeat(word, 4)))
	}
	object.Status = statusOf("guard", object, report)
	stored, err := json.Marshal(object)
	if err != nil || len(stored) > etcdLimit {
		t.Errorf("the object takes %d bytes: %v", len(stored), err)
	}
	if message := object.Status.Conditions[0].Message; !strings.HasSuffix(message, "of 2000 refusals") {
		t.Errorf("the message does not say what is left out: %s", message)
	}
}
