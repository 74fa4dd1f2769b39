package ship

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

// installation is the chart on a real API server, with its pods running.
type installation struct {
	*cluster
	replicas    [2]*sandbox
	guards      [2]*rig.Process // the first gets the Service's queries, and the second its connections
	controllers [2]*sandbox
	leader      *rig.Process
}

// TestKubernetes is one story, since an API server takes long to start. Later parts build on earlier ones.
func TestKubernetes(t *testing.T) {
	rig.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "setpriv", "nft", "git", "curl", "ssh", "sshd")
	if !isolate(t) {
		return
	}
	startNode(t)
	in := &installation{cluster: startCluster(t)}
	rig.Spawn(t, exec.Command("kube-controller-manager", "--kubeconfig="+os.Getenv("KUBECONFIG"), "--leader-elect=false", "--secure-port=0",
		"--controllers=deployment,replicaset,horizontalpodautoscaling,disruption,clusterrole-aggregation", "--horizontal-pod-autoscaler-sync-period=1s"))
	createNamespace(t, "dnsguard", "restricted")
	for _, name := range []string{"research", "coding", "tools"} {
		createNamespace(t, name, "privileged")
	}
	in.upgradeFromFirstRelease(t)
	serveGit(t)

	t.Run("the disruption budget counts the two replicas", func(t *testing.T) {
		eventually(t, "the budget", func() bool {
			return kubectl(t, "get", "pdb", "-n", "dnsguard", "dnsguard", "-o", "jsonpath={.status.expectedPods}") == "2"
		})
	})
	t.Run("roles", testRoles)
	t.Run("admission", testAdmission)
	t.Run("the sidecar needs a privileged namespace", func(t *testing.T) {
		manifest := read(t, deploy("sidecar.yaml"))
		create(t, manifest, "-n", "tools")
		createNamespace(t, "baseline", "baseline")
		wantText(t, rig.Run(t, manifest, "kubectl", "create", "-n", "baseline", "-f-").Stderr, "Forbidden", "NET_ADMIN")
	})
	t.Run("identity", func(t *testing.T) { testIdentity(t, in.guards[0]) })
	t.Run("services", in.testServices)
	coder := in.startTeams(t)
	t.Run("gateway", func(t *testing.T) { in.testGateway(t, coder) })
	t.Run("policies", func(t *testing.T) { in.testPolicies(t, coder) })
	t.Run("metrics", func(t *testing.T) {
		exported, _ := get(fmt.Sprintf("http://%s:%d/metrics", firstReplica, portNamed(t, in.replicas[0].spec.Containers[0], "metrics")))
		wantText(t, exported, `profile="research"`)
	})
	in.testOutages(t, coder)
	t.Run("draining", func(t *testing.T) { in.testDraining(t, coder) })
	t.Run("upgrades", in.testUpgrades)
}

// upgradeFromFirstRelease installs chart 0.1.0, upgrades it, and starts the new pods.
func (in *installation) upgradeFromFirstRelease(t *testing.T) {
	const policy = "networkpolicy/coding.dnsguard.dnsguard"
	rig.Must(t, "helm", "install", "dnsguard", "testdata/chart-0.1.0", "-n", "dnsguard")
	old := podsOf(t, "dnsguard", 2)
	create(t, networkPolicy("database", "{podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 5432}]}]}"), "-n", "coding")
	uid := kubectl(t, "get", "-n", "coding", policy, "-o", "jsonpath={.metadata.uid}")
	corefile := kubectl(t, "get", "-n", "dnsguard", "configmap/dnsguard", "-o", "jsonpath={.data}")

	// One of its profiles names a namespace that does not exist.
	install(t, "dnsguard", "-f", "testdata/values.yaml")
	if now := kubectl(t, "get", "-n", "dnsguard", "configmap/dnsguard", "-o", "jsonpath={.data}"); now != corefile {
		t.Errorf("the upgrade changed the Corefile of the old replicas: %s", now)
	}
	wantText(t, kubectl(t, "get", "-n", "coding", policy, "-o", "yaml"), uid, "0.0.0.0/0")

	// No kubelet makes the new pods ready, so the test ends the rollout.
	kubectl(t, "delete", "replicaset", "-n", "dnsguard", old[0].OwnerReferences[0].Name)
	kubectl(t, "delete", "pod", "-n", "dnsguard", old[0].Name, old[1].Name)
	for i, stored := range podsOf(t, "dnsguard-controller", 2) {
		in.controllers[i] = pod{namespace: "dnsguard", name: stored.Name, addr: fmt.Sprint("10.244.101.", i+1)}.attach(t)
	}
	in.leader = in.controllers[0].run(t, in.cluster)
	for i, stored := range podsOf(t, "dnsguard", 2) {
		in.replicas[i] = pod{namespace: "dnsguard", name: stored.Name, addr: []string{firstReplica, secondReplica}[i]}.attach(t)
		in.guards[i] = in.replicas[i].run(t, in.cluster)
	}
	awaitCondition(t, "coding", "in place for: leads(example.com/role=lead) coding; these also allow egress: database")
	install(t, "dnsguard", "-f", "testdata/values.yaml")
	now := kubectl(t, "get", "-n", "coding", policy, "-o", "yaml")
	wantText(t, now, uid, "managed-by: dnsguard-controller")
	if strings.Contains(now, "ipBlock") {
		t.Errorf("public addresses are still open:\n%s", now)
	}
	wantText(t, rig.Run(t, "", "kubectl", "get", "-n", "dnsguard", "configmap/dnsguard").Stderr, "NotFound")
}

func (in *installation) testUpgrades(t *testing.T) {
	t.Run("after a bad rule the old replicas can restart, and no new pod starts", func(t *testing.T) {
		install(t, "dnsguard", "-f", "testdata/values.yaml", "--set", "policy.allow={*.com}")
		for app, addr := range map[string]string{"dnsguard": "10.244.102.1", "dnsguard-controller": "10.244.102.2"} {
			startFails(t, in.cluster, app, addr, "Corefile", "*.com", "public suffix")
		}
		in.guards[0].Kill()
		in.replicas[0].mount(t)
		in.guards[0] = in.replicas[0].run(t, in.cluster)
		pod{addr: "10.245.1.1"}.want(t, papers, publicHost)
	})
	t.Run("a second release takes every option, but no controller starts on a bad route", func(t *testing.T) {
		createNamespace(t, "second", "restricted")
		values := strings.NewReplacer("research, coding", "elsewhere", "allowFiles: [allow.txt]", "", "denyFiles: [deny.txt]", "",
			"cidr: 10.20.0.0/24", "cidr: 10.20.0.0/33").Replace(read(t, "testdata/every-option.yaml"))
		install(t, "plain", "--set", "service.clusterIP=10.96.0.55", "-n", "second")
		install(t, "plain", "-f", rig.WriteFile(t, "/run", "values.yaml", values), "-n", "second")
		startFails(t, in.cluster, "dnsguard-controller", "10.244.102.3", "network.yaml", "10.20.0.0/33", "profile trial")
	})
	t.Run("an uninstall leaves the pods closed, and the teams' policies", func(t *testing.T) {
		rig.Must(t, "helm", "uninstall", "dnsguard", "-n", "dnsguard")
		kubectl(t, "get", "-n", "team-a", "networkpolicy/teams.dnsguard.dnsguard", "egresspolicy/coders")
		kubectl(t, "get", "-n", "coding", "networkpolicy/coding.dnsguard.dnsguard")
	})
	t.Run("a way out that a team adds meanwhile keeps pods out after the next install", func(t *testing.T) {
		in.leader.Kill()
		eventually(t, "the end of admission", func() bool {
			return rig.Run(t, networkPolicy("meanwhile", openToAll), "kubectl", "create", "-n", "team-a", "-f-", "--as="+owner).Code == 0
		})
		kubectl(t, "delete", "lease", "-n", "dnsguard", "dnsguard-controller")
		install(t, "dnsguard", "-f", "testdata/values.yaml")
		in.controllers[0].run(t, in.cluster)
		awaitCondition(t, "team-a", "past the guard: meanwhile")
		awaitCondition(t, "team-b", "in place for: teams")
	})
}

// startFails runs the pod of an app whose file has a mistake, and wants it to end and name that.
func startFails(t *testing.T, c *cluster, app, addr, file, mistake, message string) {
	t.Helper()
	var found *sandbox
	eventually(t, "a pod with "+mistake, func() bool {
		for _, p := range listPods(t, app) {
			if p.Spec.Volumes[0].DownwardAPI != nil && strings.Contains(files(p.ObjectMeta, p.Spec)[file], mistake) {
				found = pod{namespace: p.Namespace, name: p.Name, addr: addr}.attach(t)
				return true
			}
		}
		return false
	})
	process := rig.Spawn(t, found.dnsguard(t, c, found.spec.Containers[0].Args...))
	rig.Eventually(t, "the end of "+found.name, process.Exited)
	wantText(t, process.Output(), mistake, message)
}

// install installs or upgrades a release of the chart. A warning from the API server is a failure.
func install(t *testing.T, release string, args ...string) {
	t.Helper()
	r := rig.Run(t, "", "helm", append([]string{"upgrade", "--install", release, chart, "-n", "dnsguard"}, args...)...)
	if r.Code != 0 || strings.Contains(r.Stderr, "Warning") {
		t.Fatalf("helm install %s: %s", release, r.Stderr)
	}
}

func listPods(t *testing.T, app string) []core.Pod {
	t.Helper()
	list, err := clientset(t).CoreV1().Pods("").List(t.Context(), meta.ListOptions{LabelSelector: "app.kubernetes.io/name=" + app})
	check(t, err)
	return list.Items
}

// podsOf waits until the real controllers have made an app's pods.
func podsOf(t *testing.T, app string, count int) (pods []core.Pod) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " pods of ", app), func() bool {
		pods = listPods(t, app)
		return len(pods) == count
	})
	return pods
}

// awaitCondition waits until the controller says this of a namespace, or with "" until it says nothing.
func awaitCondition(t *testing.T, namespace, text string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%q in the conditions of %s", text, namespace), func() bool {
		stored, err := clientset(t).CoreV1().Namespaces().Get(t.Context(), namespace, meta.GetOptions{})
		check(t, err)
		if conditions := stored.Status.Conditions; len(conditions) > 0 {
			return text != "" && strings.HasSuffix(conditions[0].Message, text)
		}
		return text == ""
	})
}
