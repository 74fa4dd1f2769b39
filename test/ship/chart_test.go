package ship

import (
	"regexp"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

var chart = deploy("helm/dnsguard")

func template(t *testing.T, values string) rig.Result {
	t.Helper()
	rig.Need(t, "helm")
	return rig.Run(t, values, "helm", "template", "dnsguard", chart, "-n", "dnsguard", "-f-")
}

func render(t *testing.T, values string) string {
	t.Helper()
	r := template(t, values)
	if r.Code != 0 {
		t.Fatal(r.Stderr)
	}
	return r.Stdout
}

func TestDefaultsAreValid(t *testing.T) {
	rig.Need(t, "helm")
	rig.Must(t, "helm", "lint", "--strict", chart)
	validate(t, render(t, "{}"))
}

func TestEveryOptionReachesTheCorefile(t *testing.T) {
	corefile := validate(t, render(t, read(t, "testdata/every-option.yaml")))
	wantText(t, corefile, "allow *.cdn.example.com:8000-8999\n", "deny evil.example\n", "deny_cidr 93.184.217.0/24\n", "ports 443\n",
		"action strip\n", "min_ttl 10\n", "max_ttl 30m\n", "timeout 1.5s\n", "max_hosts 1000000\n", "refuse_with nxdomain\n",
		"nat64 64:ff9b:1::/96\n", "search ec2.internal\n", "search *.svc.corp.example ", "audit stdout denials\n", "unlisted log\n",
		"allow_private db.example.com:5432 10.20.0.0/24\n", "allow_private search.tools.svc.corp.example:80 ", "tls_servername dns.example.com\n")
}

func TestMistakesInValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		`policy: {denny: [evil.example]}`:                                         "denny",
		`profiles: [{name: a, podLabel: {a: b}}]`:                                 "podLabel",
		`profiles: [{name: a, podLabels: {a: ""}}]`:                               "podLabels",
		`profiles: [{name: a, unlisted: yes}]`:                                    "unlisted",
		`profiles: []`:                                                            "profiles",
		`policy: {allow: ["a.example\nunlisted allow"]}`:                          "allow",
		`policy: {deny: ["#a.example"]}`:                                          "deny",
		`policy: {deny: ["{$HOME}"]}`:                                             "deny",
		`policy: {denyCIDRs: [10.0.0.5]}`:                                         "denyCIDRs",
		`policy: {ports: "80, 443"}`:                                              "ports",
		`policy: {denyFiles: [deny.txt]}`:                                         "listsConfigMap",
		`profiles: [{name: a, unlisted: allow}, {name: b, podLabels: {role: c}}]`: "move it up",
		`profiles: [{name: a, namespaces: [one]}, {name: a, namespaces: [two]}]`:  "rename one",
		`{service: {clusterIP: 10.96.0.9}, upstream: {servers: [10.96.0.9]}}`:     "own Service",
		`service: {clusterIP: None}`:                                              "clusterIP",
		`profiles: [{name: a, services: [{name: s, namespace: ns}]}]`:             "podLabels",
	} {
		if r := template(t, values); r.Code == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: exit %d, want an error that names %s: %s", values, r.Code, want, r.Stderr)
		}
	}
}

func TestPolicyChangeRollsTheReplicas(t *testing.T) {
	checksum := func(values string) string {
		return objects[apps.Deployment](t, render(t, values), "Deployment")[0].Spec.Template.Annotations["checksum/corefile"]
	}
	if checksum("{}") == checksum("policy: {deny: [evil.example]}") {
		t.Error("the pod template is the same after a change of policy")
	}
}

// No Prometheus Operator runs here, so its two objects are only read.
func TestOperatorObjects(t *testing.T) {
	manifests := render(t, "serviceMonitor: {enabled: true, labels: {release: prometheus}}\nprometheusRule: {enabled: true}")
	monitor := objects[struct {
		Metadata meta.ObjectMeta
		Spec     struct {
			Selector  meta.LabelSelector
			Endpoints []struct{ Port string }
		}
	}](t, manifests, "ServiceMonitor")[0]
	service := objects[core.Service](t, manifests, "Service")[0]
	if !selects(t, &monitor.Spec.Selector, service.Labels) || monitor.Spec.Endpoints[0].Port != service.Spec.Ports[2].Name ||
		monitor.Metadata.Labels["release"] != "prometheus" {
		t.Errorf("%+v does not lead to the metrics of %+v", monitor, service)
	}
	if rule := objects[struct{ Spec ruleFile }](t, manifests, "PrometheusRule")[0]; len(rule.Spec.Groups[0].Rules) != len(alerts(t)) {
		t.Errorf("the PrometheusRule lacks alerts: %+v", rule)
	}
}

func TestManifestsNameTheChartsVersion(t *testing.T) {
	version := decode[struct{ AppVersion string }](t, read(t, chart+"/Chart.yaml")).AppVersion
	wantText(t, read(t, deploy("sidecar.yaml")), "image: dnsguard:"+version+" ")
	wantText(t, read(t, deploy("compose/compose.yaml")), "image: dnsguard:"+version+"\n")
	wantText(t, read(t, deploy("../CHANGELOG.md")), "## "+version+"\n")
}

func TestValuesInTheDocsRender(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n((?:image|profiles):.*?)```").FindAllStringSubmatch(read(t, deploy("../docs/kubernetes.md")), -1)
	if len(blocks) == 0 {
		t.Fatal("found no values")
	}
	for _, block := range blocks {
		validate(t, render(t, block[1]))
	}
}

// validate has dnsguard check the Corefile in the chart's manifests, and returns it.
func validate(t *testing.T, manifests string) string {
	t.Helper()
	corefile := objects[core.ConfigMap](t, manifests, "ConfigMap")[0].Data["Corefile"]
	dir := t.TempDir()
	rig.WriteFile(t, dir, "allow.txt", "listed.example\n")
	rig.WriteFile(t, dir, "deny.txt", "tracker.example\n")
	rig.WriteFile(t, dir, "key", strings.Repeat("0123456789abcdef", 4))
	// Outside a cluster the kubernetes plugin wants an endpoint, which validate never dials.
	local := strings.NewReplacer("/etc/dnsguard-lists", dir, "/etc/dnsguard-audit", dir, "/etc/resolv.conf", rig.FreeAddr(t),
		"pods verified", "pods verified\nendpoint http://"+rig.FreeAddr(t)).Replace(corefile)
	rig.Must(t, rig.Binary(t, "dnsguard"), "validate", "-conf", rig.WriteFile(t, dir, "Corefile", local))
	return corefile
}
