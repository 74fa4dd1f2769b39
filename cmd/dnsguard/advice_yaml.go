package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// chartProfile is the part of a profile in the chart's values that advice adds to.
type chartProfile struct {
	Name         string         `json:"name"`
	Allow        []string       `json:"allow,omitempty"`
	AllowPrivate []chartPrivate `json:"allowPrivate,omitempty"`
	Services     []chartService `json:"services,omitempty"`
}

type chartPrivate struct {
	Name  string   `json:"name"`
	CIDRs []string `json:"cidrs"`
}

type chartService struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Port      uint16 `json:"port"`
}

// manifestFor puts the line that would allow a host as YAML: an EgressPolicy if the
// pod's namespace may allow it, and otherwise the chart's values, with why.
func manifestFor(e *explanation, pod *core.Pod, advice []row) (manifest string, notes []row, err error) {
	at := slices.IndexFunc(advice, func(r row) bool { return r.label == toAllowLabel })
	if at < 0 {
		return "", nil, nil
	}
	words := strings.Fields(advice[at].text)
	values := chartProfile{Name: e.profile.Name}
	switch verdict.Directive(words[0]) {
	case verdict.RuleAllow:
		// An EgressPolicy only adds, so it needs no port but the one asked.
		rule := e.target.String()
		if e.profile.Ports().Contains(e.target.Port) {
			rule = e.target.Name()
		}
		refused := e.profile.Review(policy.Request{Allow: []string{rule}}, e.settings.Config.GatewayRules()).Refused
		if len(refused) == 0 {
			text, err := yaml.Marshal(egressPolicyFor(pod, e.target, rule))
			return "# To allow it, apply this:\n" + string(text), nil, err
		}
		notes, values.Allow = []row{note("an EgressPolicy cannot allow it: " + refused[0].Text)}, words[1:]
	case verdict.RuleAllowPrivate:
		values.AllowPrivate = []chartPrivate{{words[1], words[2:]}}
		notes = []row{note("the profile's egress must open the route to that address too")}
	case verdict.RuleAllowService:
		service, _ := e.settings.Policy.ServiceOf(e.target.Host)
		values.Services = []chartService{{service.Name, service.Namespace, cmp.Or(e.target.Port, verdict.HTTPPort)}}
	default:
		return "", nil, nil
	}
	text, err := yaml.Marshal(map[string][]chartProfile{"profiles": {values}})
	return "# To allow it, add this to the profile in the chart's values:\n" + string(text), notes, err
}

// ownLabels are those that a controller gives one pod or one revision, and the next one would lack.
var ownLabels = []string{
	"pod-template-hash", "controller-revision-hash", "pod-template-generation", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index",
	"controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index",
	"app.kubernetes.io/version", "helm.sh/chart", "topology.kubernetes.io/zone", "topology.kubernetes.io/region",
}

func egressPolicyFor(pod *core.Pod, target verdict.Target, rule string) *api.EgressPolicy {
	labels := maps.Clone(pod.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return slices.Contains(ownLabels, key) })
	// The name differs for each selector and rule, so that applying one never replaces another.
	sum := sha256.Sum256(fmt.Append(nil, labels, rule))
	name := fmt.Sprintf("allow-%.40s-%x", strings.NewReplacer(".", "-", "_", "-").Replace(target.Name()), sum[:3])
	return &api.EgressPolicy{
		TypeMeta:   meta.TypeMeta{APIVersion: api.GroupVersion.String(), Kind: api.Kind},
		ObjectMeta: meta.ObjectMeta{Name: name, Namespace: pod.Namespace},
		Spec:       api.EgressPolicySpec{PodSelector: meta.LabelSelector{MatchLabels: labels}, Allow: []string{rule}},
	}
}
