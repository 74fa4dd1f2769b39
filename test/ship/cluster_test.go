package ship

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

// startCluster runs etcd and an API server on loopback, points kubectl and helm
// at them, and returns the path of the server's certificate. There is no kubelet,
// so a test writes a pod's status itself.
func startCluster(t *testing.T) (certificate string) {
	t.Helper()
	dir := t.TempDir()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	keyFile := rig.WriteFile(t, dir, "tokens.key",
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	token := rand.Text()

	// The data goes on the namespace's own tmpfs, where etcd never waits for a disk.
	rig.Spawn(t, exec.Command("etcd", "--data-dir=/run/etcd"))
	server := rig.Spawn(t, exec.Command("kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16", "--authorization-mode=RBAC",
		"--token-auth-file="+rig.WriteFile(t, dir, "users.csv", token+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile))

	certificate = filepath.Join(dir, "apiserver.crt")
	t.Setenv("HOME", dir)
	t.Setenv("KUBECONFIG", rig.WriteFile(t, dir, "kubeconfig", fmt.Sprintf(`
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: %q}}]
users: [{name: admin, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
`, certificate, token)))
	server.Await(t, "Serving securely")
	rig.Eventually(t, "the API server", func() bool { return rig.Run(t, "", "kubectl", "get", "--raw=/readyz").Code == 0 })
	return certificate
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

// schedule creates the pod on a node, as yet without an address.
func (p pod) schedule(t *testing.T) {
	t.Helper()
	manifest, err := json.Marshal(core.Pod{
		TypeMeta:   meta.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: meta.ObjectMeta{Namespace: p.namespace, Name: p.name, Labels: p.labels},
		Spec:       core.PodSpec{NodeName: "node", Containers: []core.Container{{Name: "agent", Image: "agent"}}},
	})
	check(t, err)
	create(t, string(manifest))
}

// report writes the pod's phase and address, as its kubelet would.
func (p pod) report(t *testing.T, phase core.PodPhase) {
	t.Helper()
	kubectl(t, "patch", "pod", "-n", p.namespace, p.name, "--subresource=status", "--type=merge", "-p",
		fmt.Sprintf(`{"status": {"phase": %q, "podIP": %[2]q, "podIPs": [{"ip": %[2]q}]}}`, phase, p.addr))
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
	kubectl(t, "delete", "pod", "-n", p.namespace, p.name, "--wait=false")
}

func (p pod) remove(t *testing.T) {
	t.Helper()
	kubectl(t, "delete", "pod", "-n", p.namespace, p.name, "--force", "--grace-period=0")
}
