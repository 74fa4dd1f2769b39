package interop

import (
	"encoding/json"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// A stub returns the addresses that one kind of client finds for a host, of both families.
type stub func(t *testing.T, host string) []string

var stubs = map[string]stub{
	"glibc": libc("gcc"),
	"musl":  libc("musl-gcc", "-static"),
	"Go": func(t *testing.T, host string) []string {
		addrs, _ := (&net.Resolver{PreferGo: true}).LookupHost(t.Context(), host)
		return addrs
	},
	"Node lookup":  node(`dns.lookup(host, {all: true}).then(all => all.forEach(a => console.log(a.address)), () => {})`),
	"Node resolve": node(`for (const type of ["A", "AAAA"]) dns.resolve(host, type).then(all => all.forEach(a => console.log(a)), () => {})`),
	"dig": func(t *testing.T, host string) []string {
		rig.Need(t, "dig")
		return strings.Fields(rig.Must(t, "dig", "-r", "+short", "+search", host, "A", host, "AAAA"))
	},
}

func libc(compiler string, flags ...string) stub {
	return func(t *testing.T, host string) []string {
		rig.Need(t, compiler)
		program := filepath.Join(t.TempDir(), "lookup")
		rig.Must(t, compiler, append([]string{"-o", program, "testdata/lookup.c"}, flags...)...)
		return strings.Fields(rig.Run(t, "", program, host).Stdout)
	}
}

func node(script string) stub {
	return func(t *testing.T, host string) []string {
		rig.Need(t, "node")
		return strings.Fields(rig.Must(t, "node", "-e", `const dns = require("dns/promises"), host = process.argv[1];`+script, host))
	}
}

func TestStubResolvers(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	// musl waits out its timeout after REFUSED.
	startPod(t, rig.NewUpstream(t, records), "guard", "options timeout:2")
	for name, lookUp := range stubs {
		t.Run(name, func(t *testing.T) {
			for host, want := range screened {
				if got := lookUp(t, host); !slices.Equal(got, want) {
					t.Errorf("%s: got %v, want %v", host, got, want)
				}
			}
		})
	}
}

const podSearch = "search agents.svc.cluster.local svc.cluster.local cluster.local"

func TestPodSearchList(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	// A stub that waits for a reply waits this long, which no busy machine imitates.
	const timeout, options = 30 * time.Second, "options ndots:5 timeout:30 attempts:1"
	for name, lookUp := range stubs {
		t.Run(name, func(t *testing.T) {
			upstream := rig.NewUpstream(t, records)
			g := startPod(t, upstream, "guard {\nallow v4.example\nunlisted deny\naudit audit.log\n}", podSearch, options)
			began := time.Now()
			if got := lookUp(t, "v4.example"); !slices.Equal(got, []string{publicV4}) {
				t.Errorf("got %v, want %s", got, publicV4)
			}
			if took := time.Since(began); took >= timeout {
				t.Errorf("it waited for %v", took)
			}
			// This is no expansion, so it has to show: the log is not merely silent.
			const probe = "vault.agents.svc.cluster.local"
			g.Ask(t, probe, dns.TypeA)
			g.Stop(t)
			if got := deniedHosts(t, g); !slices.Equal(got, []string{probe}) {
				t.Errorf("denials audited: %v, want only %s", got, probe)
			}
			checkUpstreamSawOnly(t, upstream, "v4.example.")
		})
	}
}

func TestLookupToolsFollowACNAME(t *testing.T) {
	rig.Need(t, "nslookup", "host")
	if !rig.InNamespace(t) {
		return
	}
	for _, tool := range []string{"nslookup", "host"} {
		t.Run(tool, func(t *testing.T) {
			upstream := rig.NewUpstream(t, "api.example. 60 CNAME edge.cdn.example.\nedge.cdn.example. 60 A "+publicV4)
			startPod(t, upstream, "guard {\nallow api.example\nunlisted deny\n}", podSearch, "options ndots:5")
			if r := rig.Run(t, "", tool, "edge.cdn.example"); r.Code == 0 {
				t.Errorf("the CDN's name resolved by itself:\n%s", r.Stdout)
			}
			if out := rig.Must(t, tool, "api.example"); !strings.Contains(out, publicV4) || strings.Contains(out, "NXDOMAIN") {
				t.Errorf("want %s and no error, got\n%s", publicV4, out)
			}
			checkUpstreamSawOnly(t, upstream, "api.example.")
		})
	}
}

func checkUpstreamSawOnly(t *testing.T, upstream *rig.Upstream, name string) {
	t.Helper()
	for _, query := range upstream.Queries() {
		if asked := query.Question[0].Name; asked != name {
			t.Errorf("upstream was asked for %s", asked)
		}
	}
}

// deniedHosts returns the host of each line in the audit log that is not an allow.
func deniedHosts(t *testing.T, g *rig.Guard) (hosts []string) {
	t.Helper()
	for line := range strings.Lines(readFile(t, filepath.Join(g.Dir, "audit.log"))) {
		var decision struct{ Verdict, Host string }
		if err := json.Unmarshal([]byte(line), &decision); err != nil {
			t.Fatal(err)
		}
		if decision.Verdict != "allow" {
			hosts = append(hosts, decision.Host)
		}
	}
	return hosts
}

func TestEmptyAnswerInASearchList(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	upstream := rig.NewUpstream(t, records+"\nv4.example.corp.test. 60 TXT nothing")
	for _, name := range []string{"glibc", "musl", "Go"} {
		for _, rule := range []string{"", "search corp.test"} {
			t.Run(name+" "+rule, func(t *testing.T) {
				startPod(t, upstream, "guard {\n"+rule+"\n}", "search corp.test", "options ndots:5 timeout:1")
				if found, want := len(stubs[name](t, "v4.example")) > 0, rule != "" || name != "musl"; found != want {
					t.Errorf("found: %v, want %v", found, want)
				}
			})
		}
	}
}
