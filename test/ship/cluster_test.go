package ship

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/dnsguard/dnsguard/test/rig"
)

// cluster is etcd and an API server. It has no kubelet, so a test writes a pod's status itself.
type cluster struct {
	certificate string // the path of the API server's
	flags       []string
	server      *rig.Process
}

// startCluster also points kubectl and helm at the cluster.
func startCluster(t *testing.T) *cluster {
	t.Helper()
	dir := t.TempDir()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	keyFile := rig.WriteFile(t, dir, "tokens.key",
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	token := rand.Text()

	// The data goes on the namespace's own tmpfs, where etcd never waits for a disk.
	rig.Spawn(t, exec.Command("etcd", "--data-dir=/run/etcd"))
	c := &cluster{certificate: filepath.Join(dir, "apiserver.crt"), flags: []string{
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir=" + dir,
		"--bind-address=" + nodeAddr, "--advertise-address=" + nodeAddr, "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112", "--authorization-mode=RBAC",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
		"--token-auth-file=" + rig.WriteFile(t, dir, "users.csv", token+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
	}}
	t.Setenv("HOME", dir)
	t.Setenv("KUBECONFIG", rig.WriteFile(t, dir, "kubeconfig", fmt.Sprintf(`
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://%s:6443", certificate-authority: %q}}]
users: [{name: admin, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
`, nodeAddr, c.certificate, token)))
	c.startServer(t)
	return c
}

func (c *cluster) startServer(t *testing.T) {
	t.Helper()
	c.server = rig.Spawn(t, exec.Command("kube-apiserver", c.flags...))
	c.server.Await(t, "Serving securely")
	eventually(t, "the API server", func() bool {
		return clientset(t).RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil
	})
}

// eventually is rig.Eventually at a pace that leaves the API server some time of its own.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	rig.Eventually(t, what, func() bool {
		if done() {
			return true
		}
		time.Sleep(100 * time.Millisecond)
		return false
	})
}

// clientset is the cluster's admin, for what is done too often to start kubectl each time.
func clientset(t *testing.T) *kubernetes.Clientset {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	check(t, err)
	config.QPS = -1
	return kubernetes.NewForConfigOrDie(config)
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Must(t, "kubectl", args...)
}

// create sends manifests to the API server. A warning, such as for an unknown field, is a failure.
func create(t *testing.T, manifests string, args ...string) {
	t.Helper()
	if r := rig.Run(t, manifests, "kubectl", append([]string{"create", "-f-"}, args...)...); r.Code != 0 || r.Stderr != "" {
		t.Fatalf("kubectl create: %s\n%s", r.Stderr, manifests)
	}
}

// createNamespace makes a namespace that enforces a Pod Security level.
func createNamespace(t *testing.T, name, level string) {
	t.Helper()
	create(t, fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: %[1]s, labels: {pod-security.kubernetes.io/enforce: %[2]s, pod-security.kubernetes.io/warn: %[2]s}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: %[1]s}
`, name, level))
}

// pod is an agent's pod, with the address that its queries come from.
type pod struct {
	namespace, name, addr string
	labels                map[string]string
}

// manifest is a pod that meets the restricted level, and says nothing of DNS.
func (p pod) manifest() *core.Pod {
	return &core.Pod{
		TypeMeta:   meta.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: meta.ObjectMeta{Namespace: p.namespace, Name: p.name, Labels: p.labels},
		Spec: core.PodSpec{
			NodeName: "node",
			SecurityContext: &core.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)),
				SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []core.Container{{Name: "agent", Image: "agent", SecurityContext: &core.SecurityContext{
				AllowPrivilegeEscalation: new(false), Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}},
			}}},
		},
	}
}

// admit returns the pod as admission would store it, or why it would not.
func admit(t *testing.T, manifest *core.Pod) (*core.Pod, error) {
	t.Helper()
	return clientset(t).CoreV1().Pods(manifest.Namespace).Create(t.Context(), manifest, meta.CreateOptions{DryRun: []string{meta.DryRunAll}})
}

// schedule creates the pod on a node, as yet without an address. Like a ReplicaSet, it tries again while the namespace is not ready.
func (p pod) schedule(t *testing.T) {
	t.Helper()
	eventually(t, "the admission of "+p.name, func() bool {
		_, err := clientset(t).CoreV1().Pods(p.namespace).Create(t.Context(), p.manifest(), meta.CreateOptions{})
		if err != nil && !strings.Contains(err.Error(), notYet) {
			t.Fatal(err)
		}
		return err == nil
	})
}

const notYet = "has not closed this namespace yet"

// stored returns the pod as the API server has it.
func (p pod) stored(t *testing.T) *core.Pod {
	t.Helper()
	stored, err := clientset(t).CoreV1().Pods(p.namespace).Get(t.Context(), p.name, meta.GetOptions{})
	check(t, err)
	return stored
}

// report writes the pod's phase and address, as its kubelet would.
func (p pod) report(t *testing.T, phase core.PodPhase) {
	t.Helper()
	status := fmt.Appendf(nil, `{"status": {"phase": %q, "podIP": %[2]q, "podIPs": [{"ip": %[2]q}]}}`, phase, p.addr)
	_, err := clientset(t).CoreV1().Pods(p.namespace).Patch(t.Context(), p.name, types.MergePatchType, status, meta.PatchOptions{}, "status")
	check(t, err)
}

func (p pod) start(t *testing.T) pod {
	t.Helper()
	p.schedule(t)
	p.report(t, core.PodRunning)
	return p
}

// terminate asks for the pod's deletion. With no kubelet to finish the job, it stays terminating.
func (p pod) terminate(t *testing.T) {
	t.Helper()
	check(t, clientset(t).CoreV1().Pods(p.namespace).Delete(t.Context(), p.name, meta.DeleteOptions{}))
}

func (p pod) remove(t *testing.T) {
	t.Helper()
	check(t, clientset(t).CoreV1().Pods(p.namespace).Delete(t.Context(), p.name, *meta.NewDeleteOptions(0)))
}
