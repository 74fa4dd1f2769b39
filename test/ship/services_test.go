package ship

import (
	"strings"
	"testing"

	"github.com/miekg/dns"
)

const toolsServices = `---
{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: public}, spec: {cidrs: [34.118.224.0/20]}}
---
{apiVersion: v1, kind: Service, metadata: {name: search}, spec: {clusterIP: 10.96.7.1, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: secret}, spec: {clusterIP: 10.96.7.2, selector: {app: vault}, ports: [{port: 80, targetPort: 8200}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, ports: [{name: sql, port: 5432}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
endpoints: [{addresses: [10.244.50.1], hostname: db-0}]
ports: [{name: sql, port: 5432}]
`

func (in *installation) testServices(t *testing.T) {
	create(t, toolsServices, "-n", "tools")
	searcher := pod{namespace: "research", name: "searcher", addr: "10.244.1.1"}
	searcher.schedule(t)
	inside := searcher.attach(t)
	asker := pod{namespace: "research", name: "asker", addr: "10.245.9.1"}.start(t)
	programNetwork(t, in.replicas[0], in.replicas[1])
	create(t, "---\n{apiVersion: v1, kind: Service, metadata: {name: public}, spec: {clusterIP: 34.118.224.7, ports: [{port: 80}]}}", "-n", "tools")
	// A name that the replica has not heard of would be cached as missing.
	eventually(t, "the Services", func() bool {
		out, _ := in.replicas[0].dnsguard(t, in.cluster, "explain", "-profile", "research", "public.tools.svc.cluster.local:80").CombinedOutput()
		return strings.Contains(string(out), "34.118.224.7")
	})

	t.Run("a Service resolves for its profile only", func(t *testing.T) {
		asker.await(t, "search.tools.svc.cluster.local", "10.96.7.1")
		asker.want(t, "secret.tools.svc.cluster.local", "NXDOMAIN")
		pod{namespace: "coding", name: "asker", addr: "10.245.9.2"}.start(t).await(t, "search.tools.svc.cluster.local", "NXDOMAIN")
	})
	t.Run("also in a public range that is denied", func(t *testing.T) {
		asker.await(t, "public.tools.svc.cluster.local", "34.118.224.7")
	})
	t.Run("a headless Service's pods and SRV names resolve", func(t *testing.T) {
		asker.await(t, "db.tools.svc.cluster.local", "10.244.50.1")
		asker.want(t, "db-0.db.tools.svc.cluster.local", "10.244.50.1")
		if got := receive(t, asker.sendTo(t, firstReplica, "_sql._tcp.db.tools.svc.cluster.local", dns.TypeSRV)); got != "db-0.db.tools.svc.cluster.local." {
			t.Errorf("SRV: got %s", got)
		}
	})
	t.Run("a short name resolves with no denial", func(t *testing.T) {
		// The one asks for both families at once, and the other walks the search list for each in turn.
		wantText(t, inside.must(t, "getent ahosts search.tools"), "10.96.7.1")
		wantText(t, inside.must(t, "getent hosts search.tools"), "10.96.7.1")
		// A denial under a search suffix is written late, so wait for one that came after.
		asker.want(t, "probe.tools.svc.cluster.local", "NXDOMAIN")
		awaitAudit(t, in.guards[0], auditLine{"deny", "probe.tools.svc.cluster.local", "research/asker", "research"})
		for _, line := range auditLines(t, in.guards[0]) {
			if line.AgentID == "research/searcher" && line.Verdict == "deny" {
				t.Errorf("the search list left a denial: %+v", line)
			}
		}
	})
	t.Run("an unlisted Service's short name is audited, and explain advises the Service", func(t *testing.T) {
		inside.wantFailure(t, "getent hosts secret.tools", "")
		advice, _ := in.replicas[0].dnsguard(t, in.cluster, "explain", "-pod", "research/searcher", "secret.tools").CombinedOutput()
		wantText(t, string(advice), "allow_service secret.tools.svc.cluster.local:80", "app: vault", "targetPort: 8200")
		awaitAudit(t, in.guards[0], auditLine{"deny", "secret.tools.svc.cluster.local", "research/searcher", "research"})
	})
	t.Run("a direct profile reaches a public address, and no other resolver", func(t *testing.T) {
		inside.must(t, "curl -fsS https://"+papers+"/")
		inside.wantFailure(t, "dig +tries=1 @"+nameserver+" example.com", "")
	})
}
