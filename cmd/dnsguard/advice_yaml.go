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
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// chartProfile is the part of a profile in the chart's values that advice adds to.
type chartProfile struct {
	Allow        []string       `json:"allow,omitempty"`
	AllowPrivate []chartPrivate `json:"allowPrivate,omitempty"`
	Services     []chartService `json:"services,omitempty"`
}

type chartPrivate struct {
	Name  string   `json:"name"`
	CIDRs []string `json:"cidrs"`
}

type chartService struct {
	Name       string             `json:"name"`
	Namespace  string             `json:"namespace"`
	Port       uint16             `json:"port"`
	TargetPort intstr.IntOrString `json:"targetPort,omitzero"`
	PodLabels  map[string]string  `json:"podLabels"`
}

// manifestFor puts the line that would allow a host as YAML: an EgressPolicy if the pod's namespace may
// allow it, and otherwise the chart's values, with why. The service is the one that the host names, or nil.
func manifestFor(e *explanation, pod *core.Pod, service *core.Service, advice []row) (manifest string, notes []row, err error) {
	at := slices.IndexFunc(advice, func(r row) bool { return r.label == toAllowLabel })
	if at < 0 {
		return "", nil, nil
	}
	words := strings.Fields(advice[at].text)
	var values chartProfile
	switch verdict.Directive(words[0]) {
	case verdict.RuleAllow:
		obstacle := gatewayObstacle(e)
		if obstacle == verdict.AmbiguousHost {
			return "", nil, nil // The rule would break the host that has the port.
		}
		rule, refused := delegatedRule(e)
		if len(refused) == 0 {
			text, err := yaml.Marshal(egressPolicyFor(pod, e.target, rule))
			return "# To allow it, apply this:\n" + string(text), nil, err
		}
		notes, values.Allow = []row{note("an EgressPolicy cannot allow it: " + refused[0].Text)}, words[1:]
		if obstacle == verdict.ConnectionBlocked {
			notes = append(notes, note("the chart puts the ports that its values name on the gateway line"))
		}
	case verdict.RuleAllowPrivate:
		values.AllowPrivate = []chartPrivate{{words[1], words[2:]}}
		notes = []row{note("the profile's egress must open the route to that address too")}
	case verdict.RuleAllowService:
		name, _ := e.settings.Policy.ServiceOf(e.target.Host)
		entry := chartServiceFor(name, service, cmp.Or(e.target.Port, verdict.HTTPPort))
		if len(entry.PodLabels) == 0 {
			entry.PodLabels = map[string]string{"app": name.Name}
			notes = []row{note("no Service of that name has a selector: in podLabels, put the labels of the pods behind it")}
		}
		values.Services = []chartService{entry}
	default:
		return "", []row{note("the chart has no value for that line: a rule in the profile's egress opens an address")}, nil
	}
	// It must not pass for a values file, since Helm would put it in place of all the profiles.
	text, err := yaml.Marshal(values)
	return fmt.Sprintf("# To allow it, add this to the profile %s in the chart's values:\n%s", e.profile.Name, text), notes, err
}

// delegatedRule returns an EgressPolicy's rule for the target, and what of it is refused. That is
// the bare name if all its ports are delegated, and otherwise the name with the one port that is needed.
func delegatedRule(e *explanation) (rule string, refused []policy.Refusal) {
	review := func(rule string) []policy.Refusal {
		return e.profile.Review(policy.Request{Allow: []string{rule}}, e.settings.Config.GatewayRules()).Refused
	}
	target := e.target
	if (target.Port == 0 || e.profile.Ports().Contains(target.Port)) && review(target.Name()) == nil {
		return target.Name(), nil
	}
	target.Port = cmp.Or(target.Port, verdict.HTTPSPort)
	return target.String(), review(target.String())
}

func chartServiceFor(name policy.Service, service *core.Service, port uint16) chartService {
	entry := chartService{Name: name.Name, Namespace: name.Namespace, Port: port}
	if service == nil {
		return entry
	}
	entry.PodLabels = service.Spec.Selector
	for _, p := range service.Spec.Ports {
		if p.Port == int32(port) {
			entry.TargetPort = p.TargetPort
		}
	}
	return entry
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
