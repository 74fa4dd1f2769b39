package ship

import (
	"fmt"
	"strings"
	"testing"

	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/test/rig"
)

const (
	guardAccount      = "system:serviceaccount:dnsguard:dnsguard"
	controllerAccount = guardAccount + "-controller"
	// owner has the built-in admin role in the namespaces that ownNamespace made.
	owner = "owner"
)

// ownNamespace makes a team's namespace, as yet without the label of any profile.
func ownNamespace(t *testing.T, name string) {
	t.Helper()
	createNamespace(t, name, "restricted")
	kubectl(t, "create", "rolebinding", owner, "-n", name, "--clusterrole=admin", "--user="+owner)
	eventually(t, "the owner's rights", func() bool { return may(t, owner, name, "create egresspolicies "+api.Group) })
}

// may asks about a right, written as "VERB RESOURCE[/SUBRESOURCE] GROUP".
func may(t *testing.T, user, namespace, right string) bool {
	t.Helper()
	words := append(strings.Fields(right), "")
	resource, subresource, _ := strings.Cut(words[1], "/")
	review, err := clientset(t).AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorization.SubjectAccessReview{
		Spec: authorization.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorization.ResourceAttributes{
			Namespace: namespace, Verb: words[0], Resource: resource, Subresource: subresource, Group: words[2],
		}},
	}, meta.CreateOptions{})
	check(t, err)
	return review.Status.Allowed
}

// wantRefused runs kubectl as a user, and wants it to fail with a message.
func wantRefused(t *testing.T, user, stdin, command, message string) {
	t.Helper()
	r := rig.Run(t, stdin, "kubectl", append(strings.Fields(command), "--as="+user)...)
	if r.Code == 0 || !strings.Contains(r.Stderr, message) {
		t.Errorf("kubectl %s as %s: exit %d, want a refusal with %q: %s", command, user, r.Code, message, r.Stderr)
	}
}

func networkPolicy(name, spec string) string {
	return fmt.Sprintf("apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: %s}\nspec: %s", name, spec)
}

const openToAll = "{podSelector: {}, policyTypes: [Egress], egress: [{}]}"

func testRoles(t *testing.T) {
	ownNamespace(t, "owned")
	const policies = "egresspolicies " + api.Group
	for user, rights := range map[string][]string{
		guardAccount:      {"list secrets", "list configmaps", "patch pods", "create pods", "update services", "update " + policies, "create networkpolicies networking.k8s.io"},
		controllerAccount: {"list secrets", "list pods", "patch namespaces", "update " + policies, "update leases coordination.k8s.io"},
		owner:             {"update egresspolicies/status " + api.Group, "patch namespaces/status", "patch namespaces"},
	} {
		for _, right := range rights {
			if may(t, user, "owned", right) {
				t.Errorf("%s may %s", user, right)
			}
		}
	}
	if may(t, owner, "tools", "create "+policies) {
		t.Error("an owner may write another namespace's policies")
	}
	wantRefused(t, controllerAccount, networkPolicy("other", openToAll), "create -n tools -f-", "only its own")

	label := []byte(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}`)
	err := clientset(t).CoreV1().RESTClient().Patch("application/merge-patch+json").Resource("namespaces").Name("owned").SubResource("status").
		SetHeader("Impersonate-User", controllerAccount).Body(label).Do(t.Context()).Error()
	wantText(t, fmt.Sprint(err), "changes no label")
}

func testAdmission(t *testing.T) {
	ownNamespace(t, "guarded")
	create(t, networkPolicy("earlier", openToAll), "-n", "guarded", "--as="+owner)
	kubectl(t, "label", "namespace", "guarded", "dnsguard=agents")
	t.Run("a way out that was there before the label keeps pods out, but not one that an admin adds", func(t *testing.T) {
		manifest := pod{namespace: "guarded", name: "p"}.manifest()
		eventually(t, "a refusal that names the policy", func() bool {
			_, err := admit(t, manifest)
			return strings.HasSuffix(fmt.Sprint(err), "past the guard: earlier")
		})
		kubectl(t, "delete", "networkpolicy", "-n", "guarded", "earlier", "--as="+owner)
		awaitCondition(t, "guarded", "in place for: teams")
		create(t, networkPolicy("meant", openToAll), "-n", "guarded")
		awaitCondition(t, "guarded", "in place for: teams; these also allow egress: meant")
		_, err := admit(t, manifest)
		check(t, err)
	})

	t.Run("a pod gets the guard as its only resolver, and keeps its other settings", func(t *testing.T) {
		const searches = "guarded.svc.cluster.local svc.cluster.local cluster.local"
		for config, want := range map[string]string{
			`null`: "[10.96.0.53] [" + searches + "] ndots:5",
			`{nameservers: [192.0.2.1], searches: [corp.example, cluster.local], options: [{name: timeout, value: "1"}]}`: "[10.96.0.53] [" + searches + " corp.example] timeout:1 ndots:5",
			`{options: [{name: ndots, value: "1"}]}`: "[10.96.0.53] [" + searches + "] ndots:1",
		} {
			manifest := pod{namespace: "guarded", name: "p"}.manifest()
			manifest.Spec.DNSConfig = decode[*core.PodDNSConfig](t, config)
			admitted, err := admit(t, manifest)
			check(t, err)
			got := fmt.Sprint(admitted.Spec.DNSConfig.Nameservers, admitted.Spec.DNSConfig.Searches)
			for _, option := range admitted.Spec.DNSConfig.Options {
				got += " " + option.Name + ":" + *option.Value
			}
			if got != want || admitted.Spec.DNSPolicy != core.DNSNone {
				t.Errorf("%s: got %s %s, want %s", config, admitted.Spec.DNSPolicy, got, want)
			}
		}
		admitted, err := admit(t, pod{namespace: "tools", name: "p"}.manifest())
		check(t, err)
		if admitted.Spec.DNSPolicy != core.DNSClusterFirst {
			t.Errorf("a pod that no profile takes got dnsPolicy %s", admitted.Spec.DNSPolicy)
		}
	})

	t.Run("hostNetwork is refused", func(t *testing.T) {
		manifest := pod{namespace: "coding", name: "p"}.manifest()
		manifest.Spec.HostNetwork = true
		_, err := admit(t, manifest)
		wantText(t, fmt.Sprint(err), "cannot guard a pod with hostNetwork")
	})

	t.Run("with no mutation, the refusal holds the YAML to add", func(t *testing.T) {
		kubectl(t, "delete", "mutatingadmissionpolicybinding", "pods.leads.dnsguard.dnsguard", "pods.research.dnsguard.dnsguard")
		manifest := pod{namespace: "research", name: "p"}.manifest()
		var err error
		eventually(t, "a refusal", func() bool {
			_, err = admit(t, manifest)
			return err != nil
		})
		_, snippet, _ := strings.Cut(err.Error(), "Add to its spec: ")
		add := decode[core.PodSpec](t, snippet)
		manifest.Spec.DNSPolicy, manifest.Spec.DNSConfig = add.DNSPolicy, add.DNSConfig
		_, err = admit(t, manifest)
		check(t, err)

		// What the docs of 0.1.0 gave is still enough, but a second nameserver is a way round.
		manifest.Spec.DNSConfig = &core.PodDNSConfig{Nameservers: []string{serviceAddr}}
		_, err = admit(t, manifest)
		check(t, err)
		manifest.Spec.DNSConfig.Nameservers = []string{serviceAddr, nameserver}
		_, err = admit(t, manifest)
		wantText(t, fmt.Sprint(err), "only resolver")

		install(t, "dnsguard", "-f", "testdata/values.yaml")
		eventually(t, "mutation", func() bool {
			_, err = admit(t, manifest)
			return err == nil
		})
	})

	t.Run("an owner cannot open a way out", func(t *testing.T) {
		const ours = "networkpolicy teams.dnsguard.dnsguard -n guarded"
		wantRefused(t, owner, networkPolicy("open", openToAll), "create -n guarded -f-", "would lead past it")
		wantRefused(t, owner, "", "delete "+ours, "keeps this NetworkPolicy")
		wantRefused(t, owner, "", "delete --raw /apis/networking.k8s.io/v1/namespaces/guarded/networkpolicies", "keeps this NetworkPolicy")
		wantRefused(t, owner, "", "patch "+ours+` -p {"spec":{"podSelector":{"matchLabels":{"a":"b"}}}}`, "keeps this NetworkPolicy")
		create(t, networkPolicy("inbound", "{podSelector: {}, ingress: [{}]}"), "-n", "guarded", "--as="+owner)
		wantRefused(t, owner, "", `patch networkpolicy inbound -n guarded -p {"spec":{"policyTypes":["Egress"],"egress":[{}]}}`, "would lead past it")
	})

	t.Run("the controller puts back what an admin removes", func(t *testing.T) {
		kubectl(t, "delete", "networkpolicy", "-n", "guarded", "teams.dnsguard.dnsguard", "--wait=false")
		eventually(t, "the policy", func() bool { return strings.Contains(kubectl(t, "get", "networkpolicy", "-n", "guarded"), "teams.") })
	})

	t.Run("without its label a namespace is as it was", func(t *testing.T) {
		kubectl(t, "label", "namespace", "guarded", "dnsguard-")
		awaitCondition(t, "guarded", "")
		eventually(t, "no policy", func() bool { return !strings.Contains(kubectl(t, "get", "networkpolicy", "-n", "guarded"), "teams.") })
	})

	t.Run("a namespace that a profile names is closed once it exists", func(t *testing.T) {
		createNamespace(t, "not-there-yet", "restricted")
		awaitCondition(t, "not-there-yet", "in place for: coding")
	})
}
