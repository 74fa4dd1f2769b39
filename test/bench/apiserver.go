//go:build linux

package main

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	etcdURL      = "http://127.0.0.1:2379"
	apiServerURL = "https://127.0.0.1:6443"
	policyGroup  = "dnsguard.dnsguard.github.io"
	crdFile      = "deploy/helm/dnsguard/crd/" + policyGroup + "_egresspolicies.yaml"
)

// An apiServer is a real etcd and kube-apiserver, which end with the lab.
type apiServer struct {
	client            *http.Client
	token, kubeconfig string
}

func (l *lab) startAPIServer(t tenancy) (*apiServer, error) {
	crd, err := os.ReadFile(crdFile)
	if err != nil {
		return nil, fmt.Errorf("run this from the checkout: %w", err)
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	dir := func(name string) string { return filepath.Join(l.dir, name) }
	a := &apiServer{
		token: rand.Text(), kubeconfig: dir("kubeconfig"),
		client: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}, //nolint:gosec // Nothing else is in the lab.
	}
	if err := errors.Join(
		os.WriteFile(dir("tokens.key"), pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600),
		os.WriteFile(dir("users.csv"), []byte(a.token+",admin,admin,system:masters\n"), 0o600),
		os.WriteFile(a.kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: admin}}],
clusters: [{name: lab, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: admin, user: {token: %q}}]}`, apiServerURL, a.token), 0o600),
		exec.Command("etcd", "--data-dir="+dir("etcd")).Start(),
	); err != nil {
		return nil, err
	}
	if err := errors.Join(a.await(etcdURL+"/health"), a.store(t.objects())); err != nil {
		return nil, err
	}
	if err := exec.Command("kube-apiserver", "--etcd-servers="+etcdURL, "--cert-dir="+dir("certs"), "--token-auth-file="+dir("users.csv"),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=lab", "--service-account-key-file="+dir("tokens.key"), "--service-account-signing-key-file="+dir("tokens.key")).Start(); err != nil {
		return nil, err
	}
	if err := a.await(apiServerURL + "/readyz"); err != nil {
		return nil, err
	}
	if err := a.send(http.MethodPost, apiServerURL+"/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "application/yaml", crd); err != nil {
		return nil, err
	}
	return a, a.await(apiServerURL + "/apis/" + policyGroup + "/v1alpha1/egresspolicies")
}

func (a *apiServer) send(method, url, contentType string, body []byte) error {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", contentType)
	if strings.HasPrefix(url, apiServerURL) {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %.500s", method, url, response.Status, text)
	}
	return err
}

func (a *apiServer) await(url string) (err error) {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if err = a.send(http.MethodGet, url, "", nil); err == nil {
			break
		}
	}
	return err
}

// A record is an object as etcd's JSON gateway takes it.
type record struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// store writes objects straight to etcd. Through the API, each pod would take two requests, and the setup minutes.
func (a *apiServer) store(records []record) error {
	const maxOperations = 128 // etcd's default
	for batch := range slices.Chunk(records, maxOperations) {
		var puts []map[string]record
		for _, r := range batch {
			puts = append(puts, map[string]record{"requestPut": r})
		}
		body, err := json.Marshal(map[string][]map[string]record{"success": puts})
		if err := errors.Join(err, a.send(http.MethodPost, etcdURL+"/v3/kv/txn", "application/json", body)); err != nil {
			return err
		}
	}
	return nil
}

// objects returns the namespaces, policies and pods. A pod has about 5 KB, as a Deployment's usually does.
func (t tenancy) objects() (all []record) {
	add := func(path, version, kind, namespace, name, labels, rest string) {
		all = append(all, record{[]byte(filepath.Join("/registry", path, namespace, name)), fmt.Appendf(nil,
			`{"apiVersion":%q,"kind":%q,"metadata":{"namespace":%q,"name":%q,"uid":"uid-%d","generation":1,"creationTimestamp":"2026-01-01T00:00:00Z","labels":{%s}},%s}`,
			version, kind, namespace, name, len(all), labels, rest)})
	}
	var env []string
	for i := range 50 {
		env = append(env, fmt.Sprintf(`{"name":"SETTING_%d","value":%q}`, i, strings.Repeat("x", 60)))
	}
	for policy := range t.policies {
		namespace, app := namespaceOf(policy), fmt.Sprint("app-", policy)
		if policy%policiesPerNamespace == 0 {
			add("namespaces", "v1", "Namespace", "", namespace, `"guarded":"yes"`, `"status":{"phase":"Active"}`)
		}
		add(policyGroup+"/egresspolicies", policyGroup+"/v1alpha1", "EgressPolicy", namespace, app, "",
			fmt.Sprintf(`"spec":{"podSelector":{"matchLabels":{"app":%q}},"allow":["%s"]}`, app, strings.Join(rulesOf(policy), `","`)))
		for pod := range podsPerPolicy {
			add("pods", "v1", "Pod", namespace, fmt.Sprint(app, "-", pod), fmt.Sprintf(`"app":%q,"role":"agent","version":"1.2.3","pod-template-hash":"5d4c7f9b8"`, app),
				fmt.Sprintf(`"spec":{"nodeName":"node","containers":[{"name":"agent","image":"agent","env":[%s]}]},"status":{"phase":"Running","podIP":"%s","podIPs":[{"ip":"%[2]s"}]}`,
					strings.Join(env, ","), netip.AddrFrom4(podAddr(policy, pod))))
		}
	}
	return all
}

// allow adds a host to a policy, as a team would.
func (a *apiServer) allow(policy int, host string) error {
	url := fmt.Sprintf("%s/apis/%s/v1alpha1/namespaces/%s/egresspolicies/app-%d", apiServerURL, policyGroup, namespaceOf(policy), policy)
	return a.send(http.MethodPatch, url, "application/json-patch+json", fmt.Appendf(nil, `[{"op":"add","path":"/spec/allow/-","value":%q}]`, host))
}
