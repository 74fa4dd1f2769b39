package ship

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

// TestKubernetes installs the chart on a real API server, and runs a replica from what the server then holds.
func TestKubernetes(t *testing.T) {
	rig.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "setpriv")
	if !isolate(t) {
		return
	}
	rig.Must(t, "ip", "address", "add", "10.244.0.1/16", "dev", "lo")
	certificate := startCluster(t)
	createNamespace(t, "dnsguard", "restricted")
	for _, name := range []string{"research", "coding", "tools"} {
		createNamespace(t, name, "privileged")
	}

	notes := install(t, "dnsguard", "-f", "testdata/values.yaml")
	deployment := decode[apps.Deployment](t, kubectl(t, "get", "deployment", "-n", "dnsguard", "dnsguard", "-o", "json"))

	t.Run("two replicas are admitted as restricted, under the disruption budget", func(t *testing.T) {
		rig.Spawn(t, exec.Command("kube-controller-manager", "--kubeconfig="+os.Getenv("KUBECONFIG"), "--leader-elect=false", "--secure-port=0",
			"--controllers=deployment,replicaset,horizontalpodautoscaling,disruption", "--horizontal-pod-autoscaler-sync-period=1s"))
		rig.Eventually(t, "two pods", func() bool {
			return len(strings.Fields(kubectl(t, "get", "pods", "-n", "dnsguard", "-o", "name"))) == 2 &&
				kubectl(t, "get", "pdb", "-n", "dnsguard", "dnsguard", "-o", "jsonpath={.status.expectedPods}") == "2"
		})
	})
	t.Run("the notes can be pasted into a pod", func(t *testing.T) {
		_, rest, _ := strings.Cut(notes, "agent pod:\n\n")
		snippet, _, _ := strings.Cut(rest, "\n\n")
		create(t, "apiVersion: v1\nkind: Pod\nmetadata: {name: pasted}\nspec:\n  containers: [{name: a, image: a}]\n"+snippet, "-n", "tools")
		service := kubectl(t, "get", "service", "-n", "dnsguard", "dnsguard", "-o", "jsonpath={.spec.clusterIP}")
		wantText(t, kubectl(t, "get", "pod", "-n", "tools", "pasted", "-o", "jsonpath={.spec.dnsPolicy} {.spec.dnsConfig.nameservers}"),
			fmt.Sprintf("None [%q]", service))
	})
	t.Run("the defaults are accepted, and an upgrade to every option", func(t *testing.T) {
		install(t, "plain", "--set", "service.clusterIP=10.96.0.54")
		install(t, "plain", "-f", "testdata/every-option.yaml", "--set", "service.clusterIP=10.96.0.54")
	})
	t.Run("the account can read no secret and change nothing", func(t *testing.T) {
		for _, right := range []string{"list secrets", "list configmaps", "patch pods", "create pods", "update services"} {
			args := append([]string{"auth", "can-i", "--as=system:serviceaccount:dnsguard:dnsguard", "-A"}, strings.Fields(right)...)
			if answer := rig.Run(t, "", "kubectl", args...).Stdout; answer != "no\n" {
				t.Errorf("%s: %q", right, answer)
			}
		}
	})
	t.Run("the sidecar needs a privileged namespace", func(t *testing.T) {
		manifest := read(t, deploy("sidecar.yaml"))
		create(t, manifest, "-n", "tools")
		createNamespace(t, "baseline", "baseline")
		wantText(t, rig.Run(t, manifest, "kubectl", "create", "-n", "baseline", "-f-").Stderr, "Forbidden", "NET_ADMIN")
	})

	spec := deployment.Spec.Template.Spec
	replica := startReplica(t, spec, certificate)
	t.Run("identity", func(t *testing.T) { testIdentity(t, replica) })
	t.Run("explain works beside the server", func(t *testing.T) {
		explain := exec.Command(rig.Binary(t, "dnsguard"), "explain", "-profile", "research", "search.tools.svc.cluster.local:80")
		explain.Dir, explain.Env = replica.Cmd.Dir, replica.Cmd.Env
		out, err := explain.CombinedOutput()
		wantText(t, string(out), "allow_private", "10.96.7.1")
		check(t, err)
	})
	t.Run("metrics", func(t *testing.T) {
		exported, _ := get(fmt.Sprintf("http://127.0.0.1:%d/metrics", portNamed(t, spec.Containers[0], "metrics")))
		wantText(t, exported, `profile="research"`)
	})
	if code := replica.Stop(t); code != 0 || strings.Contains(replica.Output(), "forbidden") {
		t.Errorf("the replica lacked a right, or did not stop cleanly: exit %d", code)
	}
}

// install installs or upgrades a release of the chart, and returns its notes. A warning from the API server is a failure.
func install(t *testing.T, release string, args ...string) string {
	t.Helper()
	r := rig.Run(t, "", "helm", append([]string{"upgrade", "--install", release, chart, "-n", "dnsguard"}, args...)...)
	if r.Code != 0 || strings.Contains(r.Stderr, "Warning") {
		t.Fatalf("helm install %s: %s", release, r.Stderr)
	}
	return r.Stdout
}

// startReplica does a kubelet's work: it runs the binary with the pod's user, arguments,
// ConfigMap and service account, and waits for its probes.
func startReplica(t *testing.T, spec core.PodSpec, certificate string) *rig.Process {
	t.Helper()
	const account, volumes = "/var/run/secrets/kubernetes.io/serviceaccount", "/run/volumes"
	container := spec.Containers[0]
	mount := volumes + container.VolumeMounts[0].MountPath
	check(t, os.MkdirAll(account, 0o755))
	check(t, os.MkdirAll(mount, 0o755))
	rig.WriteFile(t, account, "ca.crt", read(t, certificate))
	rig.WriteFile(t, account, "token", strings.TrimSpace(kubectl(t, "create", "token", "-n", "dnsguard", spec.ServiceAccountName)))
	for name, content := range decode[core.ConfigMap](t, kubectl(t, "get", "configmap", "-n", "dnsguard", spec.Volumes[0].ConfigMap.Name, "-o", "json")).Data {
		rig.WriteFile(t, mount, name, content)
	}

	cmd := exec.Command("setpriv", fmt.Sprint("--reuid=", *spec.SecurityContext.RunAsUser), fmt.Sprint("--regid=", *spec.SecurityContext.RunAsGroup),
		"--clear-groups", "--no-new-privs", "--bounding-set=-all", rig.Binary(t, "dnsguard"))
	for _, arg := range container.Args {
		if filepath.IsAbs(arg) {
			arg = volumes + arg
		}
		cmd.Args = append(cmd.Args, arg)
	}
	cmd.Dir, cmd.Env = mount, []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443"}
	replica := rig.Spawn(t, cmd)
	replica.Await(t, rig.Ready)
	for _, probe := range []*core.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		awaitProbe(t, "127.0.0.1", container, probe)
	}
	return replica
}

func awaitProbe(t *testing.T, host string, container core.Container, probe *core.Probe) {
	t.Helper()
	port := probe.HTTPGet.Port.IntVal
	if port == 0 {
		port = portNamed(t, container, probe.HTTPGet.Port.StrVal)
	}
	url := fmt.Sprintf("http://%s:%d%s", host, port, probe.HTTPGet.Path)
	rig.Eventually(t, url, func() bool { _, ok := get(url); return ok })
}

func portNamed(t *testing.T, container core.Container, name string) int32 {
	t.Helper()
	for _, port := range container.Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	t.Fatalf("no port is named %q", name)
	return 0
}
