// Package audit_test drives the audit trail through the built binary.
package audit_test

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	key     = "0123456789abcdef0123456789abcdef"
	records = `
api.example. 60 A 93.184.216.34
new.example. 60 A 93.184.216.34
*.cdn.example. 60 A 93.184.216.35
rebind.example. 60 A 10.0.0.5`
)

// newGuard returns a guard that has not started, with a key file in its directory.
func newGuard(t *testing.T) *rig.Guard {
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, records).Addr}
	rig.WriteFile(t, g.Dir, "key", key+"\n")
	return g
}

func guardBlock(g *rig.Guard, lines ...string) string {
	return g.Block("guard {\n" + strings.Join(lines, "\n") + "\n}")
}

func ask(t *testing.T, g *rig.Guard, name string, rcode int) {
	t.Helper()
	if reply := g.Ask(t, name, dns.TypeA); reply.Rcode != rcode {
		t.Fatalf("%s: got %s, want %s", name, dns.RcodeToString[reply.Rcode], dns.RcodeToString[rcode])
	}
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runAudit runs "dnsguard audit" on a log, checks the exit code and returns its output, or else its errors.
func runAudit(t *testing.T, code int, log string, args ...string) string {
	t.Helper()
	r := rig.Run(t, log, rig.Binary(t, "dnsguard"), append([]string{"audit"}, args...)...)
	if r.Code != code {
		t.Fatalf("audit %q: exit %d, want %d\n%s%s", args, r.Code, code, r.Stdout, r.Stderr)
	}
	return cmp.Or(r.Stdout, r.Stderr)
}

func verify(t *testing.T, code int, g *rig.Guard, log string, files ...string) string {
	t.Helper()
	return runAudit(t, code, log, append([]string{"verify", "-key", filepath.Join(g.Dir, "key")}, files...)...)
}

type summary struct {
	Decisions, Dropped int
	Hosts              []struct {
		Host, Status   string
		Sent, Received int
	}
	NeverFired []struct{ Profile, Rule string } `json:"never_fired"`
}

func summarise(t *testing.T, log string, args ...string) (s summary) {
	t.Helper()
	must(t, json.Unmarshal([]byte(runAudit(t, 0, log, append([]string{"report", "-json"}, args...)...)), &s))
	return s
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
