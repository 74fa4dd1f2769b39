package ship

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/test/rig"
)

func egressPolicy(name, spec string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: EgressPolicy\nmetadata: {name: %s}\nspec: %s", api.GroupVersion, name, spec)
}

// applyPolicy writes an EgressPolicy as its namespace's owner.
func applyPolicy(t *testing.T, namespace, name, spec string) {
	t.Helper()
	if r := rig.Run(t, egressPolicy(name, spec), "kubectl", "apply", "--server-side", "-f-", "-n", namespace, "--as="+owner); r.Code != 0 {
		t.Fatal(r.Stderr)
	}
}

// awaitStatus waits until the status is of the object's latest spec, and has this reason.
func awaitStatus(t *testing.T, namespace, name, reason string) api.EgressPolicyStatus {
	t.Helper()
	var object api.EgressPolicy
	eventually(t, fmt.Sprintf("the status %s of %s", reason, name), func() bool {
		object = decode[api.EgressPolicy](t, kubectl(t, "get", "egp", "-n", namespace, name, "-o", "json"))
		conditions := object.Status.Conditions
		return len(conditions) == 1 && conditions[0].ObservedGeneration == object.Generation && conditions[0].Reason == reason
	})
	return object.Status
}

// awaitEverywhere waits until both replicas give a pod this answer.
func (p pod) awaitEverywhere(t *testing.T, name, want string) {
	t.Helper()
	for _, replica := range []string{firstReplica, secondReplica} {
		rig.Eventually(t, fmt.Sprintf("%s from %s for %s", want, replica, name), func() bool {
			return receive(t, p.sendTo(t, replica, name, dns.TypeA)) == want
		})
	}
}

func manyRules(count int) string {
	var rules []string
	for i := range count {
		rules = append(rules, fmt.Sprintf("h%d.example.com", i))
	}
	return "[" + strings.Join(rules, ",") + "]"
}

func (in *installation) testPolicies(t *testing.T, coder *sandbox) {
	b := pod{namespace: "team-b", name: "b", addr: "10.245.10.1"}.start(t)
	b.awaitEverywhere(t, "b.example.com", serviceAddr)

	t.Run("kubectl get shows what is in force", func(t *testing.T) {
		awaitStatus(t, "team-a", "coders", api.ReasonAccepted)
		table := strings.Join(strings.Fields(kubectl(t, "get", "egresspolicies", "-n", "team-a", "--as="+owner)), " ")
		wantText(t, table, "NAME ACCEPTED POD-SELECTOR PROFILES RULES AGE", "coders True role=coder teams 1/1")
	})
	t.Run("a pod that the policy does not select gets nothing from it", func(t *testing.T) {
		pod{namespace: "team-a", name: "other", addr: "10.245.10.2"}.start(t).awaitEverywhere(t, git, "NXDOMAIN")
	})
	t.Run("an edit binds on every replica", func(t *testing.T) {
		applyPolicy(t, "team-b", "all", `{allow: ["*.example.com"], deny: [b.example.com]}`)
		start := time.Now()
		b.awaitEverywhere(t, "b.example.com", "NXDOMAIN")
		t.Logf("bound %v after kubectl ended", time.Since(start))
		b.awaitEverywhere(t, "c.example.com", serviceAddr)
	})
	t.Run("the status names each refused rule, and the rest are in force", func(t *testing.T) {
		applyPolicy(t, "team-b", "all", `{allow: [b.example.com, other.example, "bad name", "d.example.com:443,5432", "@nothing", "*.example.com:22",
			secret.tools.svc.cluster.local, "x.example.com\n}\nunlisted allow"], deny: [git.example.com, "//"]}`)
		status := awaitStatus(t, "team-b", "all", api.ReasonRulesRefused)
		var fields []string
		for _, refused := range status.Refused {
			fields = append(fields, refused.Field)
		}
		if got, want := strings.Join(fields, " "), "deny[1] allow[1] allow[2] allow[3] allow[4] allow[5] allow[6] allow[7]"; got != want || status.Rules != "2/10" {
			t.Errorf("%s in force, and refused %s; want 2/10 and %s", status.Rules, got, want)
		}
		wantText(t, fmt.Sprint(status.Refused), "no delegate line of the profile covers other.example", "port 5432")
		b.awaitEverywhere(t, "b.example.com", serviceAddr)
		b.want(t, "d.example.com", serviceAddr)
		b.want(t, "other.example", "NXDOMAIN")
		b.want(t, "secret.tools.svc.cluster.local", "NXDOMAIN")
	})
	t.Run("the schema refuses what is oversized or misspelt", func(t *testing.T) {
		for spec, message := range map[string]string{
			"{allow: " + manyRules(api.MaxRules+1) + "}":                                                 "at most 1000",
			"{deny: [" + strings.Repeat("a", api.MaxRuleLength+1) + "]}":                                 "512",
			"{podSelector: {matchExpressions: [{key: a, operator: Is}]}}":                                "operator is one of",
			"{podSelector: {matchExpressions: [{key: a, operator: In, values: " + manyRules(33) + "}]}}": "at most 32 values",
			"{alow: [a.example.com]}":                                                                    "unknown field",
		} {
			wantRefused(t, owner, egressPolicy("bad", spec), "create -n team-b -f-", message)
		}
	})
	t.Run("of two hosts on port 22 the older keeps it, and the newer is told", func(t *testing.T) {
		applyPolicy(t, "team-a", "second-forge", `{allow: ["forge.example.com:22"]}`)
		status := awaitStatus(t, "team-a", "second-forge", api.ReasonRulesRefused)
		wantText(t, status.Conditions[0].Message, "port 22", "EgressPolicy/team-a/coders")
		pod{addr: "10.245.10.2"}.awaitEverywhere(t, "forge.example.com", serviceAddr)
		if got := coder.must(t, agentScript); got != agentsDay {
			t.Errorf("got:\n%s\nwant:\n%s", got, agentsDay)
		}
		kubectl(t, "delete", "egresspolicy", "-n", "team-a", "second-forge")
	})
	t.Run("an object with a bad selector is not in force, and a full namespace takes no more rules", func(t *testing.T) {
		applyPolicy(t, "team-b", "selector", `{podSelector: {matchLabels: {"a b": c}}, allow: [e.example.com]}`)
		awaitStatus(t, "team-b", "selector", api.ReasonInvalid)
		var all []string
		for i := range 10 {
			all = append(all, egressPolicy(fmt.Sprint("many-", i), "{allow: "+manyRules(api.MaxRules)+"}"))
		}
		create(t, strings.Join(all, "\n---\n"), "-n", "team-b", "--as="+owner)
		awaitStatus(t, "team-b", "many-9", api.ReasonOverBudget)
		b.awaitEverywhere(t, "h999.example.com", serviceAddr)
		b.want(t, "e.example.com", "NXDOMAIN")

		addMore := func() rig.Result {
			return rig.Run(t, egressPolicy("more", "{}"), "kubectl", "create", "--dry-run=server", "-f-", "-n", "team-b", "--as="+owner)
		}
		eventually(t, "a refusal", func() bool { return strings.Contains(addMore().Stderr, "past the namespace's budget: many-9") })
		wantRefused(t, owner, "", `patch egp selector -n team-b --type=merge -p {"spec":{"allow":["a.example.com","b.example.com"]}}`, "no more rules")
		applyPolicy(t, "team-b", "urgent", `{deny: ["https://h998.example.com/"]}`)
		b.awaitEverywhere(t, "h998.example.com", "NXDOMAIN")
		kubectl(t, "patch", "egp", "many-9", "-n", "team-b", "--as="+owner, "--type=merge", "-p", `{"spec":{"allow":["e.example.com"]}}`)
		b.awaitEverywhere(t, "e.example.com", serviceAddr)
		eventually(t, "room", func() bool { return addMore().Code == 0 })
	})
	t.Run("a policy outside every profile says so, until its namespace is labelled", func(t *testing.T) {
		applyPolicy(t, "owned", "early", `{allow: [a.example.com]}`)
		awaitStatus(t, "owned", "early", api.ReasonNoProfile)
		kubectl(t, "label", "namespace", "owned", "dnsguard=agents")
		awaitStatus(t, "owned", "early", api.ReasonAccepted)
	})
	t.Run("none of that changed anything for the other team", func(t *testing.T) {
		if got := coder.must(t, agentScript); got != agentsDay {
			t.Errorf("got:\n%s\nwant:\n%s", got, agentsDay)
		}
		coder.wantFailure(t, "getent hosts h1.example.com", "")
		awaitStatus(t, "team-a", "coders", api.ReasonAccepted)
	})
	t.Run("explain tells of a pod, and its advice can be applied", func(t *testing.T) {
		out, _ := in.replicas[0].dnsguard(t, in.cluster, "explain", "-pod", "team-a/coder", "docs.example.com").Output()
		wantText(t, string(out), "teams", "coders", "domain_not_allowed", "points at the guard, "+serviceAddr)
		_, advice, _ := strings.Cut(string(out), "\n---\n")
		create(t, advice, "--as="+owner)
		coder.await(t, "curl -fsS https://docs.example.com/")

		for target, want := range map[string]string{
			"only443.example.org": "- only443.example.org:443\n", "only443.example.org:443": "kind: EgressPolicy",
			"other.example": "profile teams in the chart's values:\nallow:\n- other.example\n", "second.example.com:22": "",
		} {
			out, _ := in.replicas[0].dnsguard(t, in.cluster, "explain", "-pod", "team-a/coder", target).Output()
			if _, advice, _ := strings.Cut(string(out), "\n---\n"); !strings.Contains(advice, want) || want == "" && advice != "" {
				t.Errorf("%s: want the advice %q, got:\n%s", target, want, out)
			}
		}
	})
}

// testOutages has no subtests, since what it starts must outlive it.
func (in *installation) testOutages(t *testing.T, coder *sandbox) {
	b := pod{addr: "10.245.10.1"}
	wantSameRights := func(when string) {
		t.Helper()
		if got := coder.must(t, agentScript); got != agentsDay {
			t.Errorf("%s, got:\n%s\nwant:\n%s", when, got, agentsDay)
		}
	}

	// Of two controllers one leads, and the other takes over.
	second := in.controllers[1].run(t, in.cluster)
	second.Await(t, "ttempting to acquire leader lease")
	if strings.Contains(second.Output(), "Starting workers") {
		t.Error("two controllers lead")
	}
	if code := in.leader.Stop(t); code != 0 {
		t.Errorf("the controller ended with %d", code)
	}
	second.Await(t, "Starting workers")
	second.Stop(t)
	for _, process := range []*rig.Process{in.leader, second, in.guards[0], in.guards[1]} {
		if strings.Contains(process.Output(), "forbidden") {
			t.Errorf("a role lacks a right:\n%s", process.Output())
		}
	}

	// With none, edits still bind, and a newly labelled namespace runs no pod.
	wantSameRights("with no controller")
	applyPolicy(t, "team-b", "late", `{deny: [b.example.com]}`)
	b.awaitEverywhere(t, "b.example.com", "NXDOMAIN")
	createNamespace(t, "team-c", "restricted")
	kubectl(t, "label", "namespace", "team-c", "dnsguard=agents")
	waiting := pod{namespace: "team-c", name: "waiting", addr: "10.245.11.1"}
	_, err := admit(t, waiting.manifest())
	wantText(t, fmt.Sprint(err), notYet)

	// A policy that only looks like one of chart 0.1.0 neither stops an upgrade nor excuses a way out.
	createNamespace(t, "team-d", "restricted")
	create(t, networkPolicy("earlier", openToAll)+"\n---\n"+networkPolicy("teams.dnsguard.dnsguard", "{podSelector: {}}"), "-n", "team-d")
	kubectl(t, "label", "-n", "team-d", "networkpolicy/teams.dnsguard.dnsguard", "app.kubernetes.io/managed-by=Helm")
	kubectl(t, "label", "namespace", "team-d", "dnsguard=agents")
	install(t, "dnsguard", "-f", "testdata/values.yaml")

	in.leader = in.controllers[0].run(t, in.cluster)
	awaitCondition(t, "team-d", "past the guard: earlier")
	waiting.start(t)
	kubectl(t, "get", "-n", "team-c", "networkpolicy/teams.dnsguard.dnsguard")
	awaitStatus(t, "team-b", "late", api.ReasonAccepted)

	// A pod that drains for an hour keeps its profile on a replica that starts meanwhile.
	kubectl(t, "delete", "pod", "-n", "team-a", "coder", "--grace-period=3600", "--wait=false")
	in.guards[0].Kill()
	in.guards[0] = in.replicas[0].run(t, in.cluster)
	coder.must(t, "curl -fsS https://git.example.com/")
	awaitAudit(t, in.guards[0], auditLine{"allow", git, "team-a/coder", "teams"})

	// With no API server, replicas go on as they were, and a new one is not ready.
	restart := in.replicas[1].dnsguard(t, in.cluster, in.replicas[1].spec.Containers[0].Args...)
	in.leader.Stop(t)
	in.server.Kill()
	wantSameRights("with no API server")
	b.awaitEverywhere(t, "b.example.com", "NXDOMAIN")
	in.guards[1].Kill()
	in.guards[1] = rig.Spawn(t, restart)
	container := in.replicas[1].spec.Containers[0]
	awaitProbe(t, secondReplica, container, container.LivenessProbe)
	if _, ready := get(fmt.Sprintf("http://%s:%d/ready", secondReplica, portNamed(t, container, "ready"))); ready {
		t.Error("a replica that knows no pod is ready")
	}
	if got := receive(t, b.sendTo(t, secondReplica, "h1.example.com", dns.TypeA)); got != "REFUSED" {
		t.Errorf("a replica that knows no pod answered %s", got)
	}

	in.startServer(t)
	awaitProbe(t, secondReplica, container, container.ReadinessProbe)
	kubectl(t, "delete", "egresspolicy", "-n", "team-b", "late")
	b.awaitEverywhere(t, "b.example.com", serviceAddr)
}
