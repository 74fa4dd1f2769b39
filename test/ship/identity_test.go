package ship

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Each profile of testdata/values.yaml may resolve one of these.
const (
	papers = "papers.example.com"
	git    = "git.example.com"
	admin  = "admin.example.com"
)

func testIdentity(t *testing.T, replica *rig.Process) {
	t.Run("each namespace has its own profile and agent_id", func(t *testing.T) {
		reader := pod{namespace: "research", name: "reader", addr: "10.245.1.1"}.start(t)
		coder := pod{namespace: "coding", name: "coder", addr: "10.245.1.2"}.start(t)
		reader.await(t, papers, publicHost)
		coder.await(t, git, serviceAddr)
		for range 3 { // repeats take the fast path
			reader.want(t, papers, publicHost)
			coder.want(t, papers, "NXDOMAIN")
			reader.want(t, git, "NXDOMAIN")
		}
		awaitAudit(t, replica, auditLine{"allow", papers, "research/reader", "research"})
		awaitAudit(t, replica, auditLine{"deny", papers, "coding/coder", "coding"})
	})

	t.Run("a label picks a profile, in its namespaces only and for as long as it is there", func(t *testing.T) {
		lead := map[string]string{"example.com/role": "lead"}
		chosen := pod{"coding", "lead", "10.245.2.1", lead}.start(t)
		elsewhere := pod{"research", "lead", "10.245.2.2", lead}.start(t)
		chosen.await(t, admin, publicHost)
		elsewhere.await(t, admin, "NXDOMAIN")
		kubectl(t, "label", "pod", "-n", "coding", "lead", "example.com/role-")
		chosen.await(t, admin, "NXDOMAIN")
	})

	t.Run("an unknown address and a pod with no profile are refused", func(t *testing.T) {
		pod{addr: "10.245.3.1"}.want(t, papers, "REFUSED")
		pod{namespace: "tools", name: "stranger", addr: "10.245.3.2"}.start(t).want(t, papers, "REFUSED")
	})

	t.Run("a query that comes before the pod's address is published gets its answer", func(t *testing.T) {
		// On a busy machine the API server may take longer than the guard waits; another pod then tries.
		attempt := 0
		rig.Eventually(t, "an answer to an early query", func() bool {
			attempt++
			early := pod{namespace: "research", name: fmt.Sprint("early-", attempt), addr: fmt.Sprint("10.245.4.", attempt)}
			early.schedule(t)
			conn := early.send(t, papers)
			early.report(t, core.PodRunning)
			return receive(t, conn) == publicHost
		})
	})

	t.Run("a finished pod's address goes to another team's pod at once", func(t *testing.T) {
		first := pod{namespace: "research", name: "first", addr: "10.245.5.1"}.start(t)
		first.await(t, papers, publicHost)
		next := pod{namespace: "coding", name: "next", addr: first.addr}
		witness := pod{namespace: "coding", name: "witness", addr: "10.245.5.2"}
		next.schedule(t)
		witness.schedule(t)
		first.want(t, papers, publicHost)
		first.report(t, core.PodSucceeded)
		next.report(t, core.PodRunning)
		witness.report(t, core.PodRunning)
		witness.await(t, git, serviceAddr)
		next.want(t, papers, "NXDOMAIN")
		awaitAudit(t, replica, auditLine{"deny", papers, "coding/next", "coding"})
	})

	for i, ending := range []struct {
		name string
		end  func(pod, *testing.T)
	}{
		{"is deleted", pod.remove},
		{"succeeds", func(p pod, t *testing.T) { p.report(t, core.PodSucceeded) }},
		{"fails while terminating", func(p pod, t *testing.T) { p.terminate(t); p.report(t, core.PodFailed) }},
	} {
		t.Run("an address loses its rights when its pod "+ending.name, func(t *testing.T) {
			p := pod{namespace: "research", name: fmt.Sprint("ending-", i), addr: fmt.Sprint("10.245.6.", i+1)}.start(t)
			p.await(t, papers, publicHost)
			p.want(t, papers, publicHost)
			ending.end(p, t)
			// Pod events arrive in order: once a later pod is known, the guard has seen the end.
			pod{namespace: "coding", name: p.name, addr: fmt.Sprint("10.245.7.", i+1)}.start(t).await(t, git, serviceAddr)
			p.want(t, papers, "REFUSED")
		})
	}

	t.Run("an address that a stuck pod still claims gives its next pod none of those rights", func(t *testing.T) {
		stuck := pod{namespace: "research", name: "stuck", addr: "10.245.8.1"}.start(t)
		stuck.await(t, papers, publicHost)
		stuck.terminate(t)
		stuck.want(t, papers, publicHost) // a pod needs names while it shuts down

		heir := pod{namespace: "coding", name: "heir", addr: stuck.addr}.start(t)
		pod{namespace: "coding", name: "later", addr: "10.245.8.2"}.start(t).await(t, git, serviceAddr)
		var conns []*dns.Conn
		for range 3 {
			conns = append(conns, heir.send(t, papers))
		}
		for _, conn := range conns {
			if got := receive(t, conn); got != "REFUSED" {
				t.Fatalf("an address with two pods got %s", got)
			}
		}

		stuck.remove(t)
		heir.await(t, git, serviceAddr)
		heir.want(t, papers, "NXDOMAIN")
	})
}

// send asks the first replica for a name from the pod's address.
func (p pod) send(t *testing.T, name string) *dns.Conn {
	t.Helper()
	return p.sendTo(t, firstReplica, name, dns.TypeA)
}

func (p pod) sendTo(t *testing.T, replica, name string, qtype uint16) *dns.Conn {
	t.Helper()
	client := dns.Client{Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(p.addr)}}}
	conn, err := client.Dial(replica + ":1053")
	check(t, err)
	check(t, conn.WriteMsg(rig.Query(name, qtype)))
	return conn
}

// receive returns the last field of a reply's first record, or else its code.
func receive(t *testing.T, conn *dns.Conn) string {
	t.Helper()
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	reply, err := conn.ReadMsg()
	check(t, err)
	if len(reply.Answer) > 0 {
		return dns.Field(reply.Answer[0], dns.NumField(reply.Answer[0]))
	}
	return dns.RcodeToString[reply.Rcode]
}

func (p pod) want(t *testing.T, name, want string) {
	t.Helper()
	if got := receive(t, p.send(t, name)); got != want {
		t.Errorf("%s asks for %s: got %s, want %s", p.addr, name, got, want)
	}
}

func (p pod) await(t *testing.T, name, want string) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("%s to get %s for %s", p.addr, want, name), func() bool { return receive(t, p.send(t, name)) == want })
}

type auditLine struct {
	Verdict string `json:"verdict"`
	Host    string `json:"host"`
	AgentID string `json:"agent_id"`
	Profile string `json:"profile"`
}

func auditLines(t *testing.T, guard *rig.Process) (lines []auditLine) {
	t.Helper()
	for line := range strings.Lines(guard.Output()) {
		if strings.HasPrefix(line, "{") && strings.HasSuffix(line, "}\n") {
			var decoded auditLine
			check(t, json.Unmarshal([]byte(line), &decoded))
			lines = append(lines, decoded)
		}
	}
	return lines
}

func awaitAudit(t *testing.T, guard *rig.Process, want auditLine) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint("the audit line ", want), func() bool { return slices.Contains(auditLines(t, guard), want) })
}
