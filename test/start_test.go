package test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestNoCorefileServesABareGuardOnLoopback(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	upstream := &rig.Guard{Dir: t.TempDir()}
	upstream.Start(t, ".:53 {\nbind 127.0.0.2\nhosts {\n93.184.216.34 public.test\n10.0.0.5 private.test\n}\n}")
	rig.Overlay(t, "/etc/resolv.conf", "nameserver 127.0.0.2\n")
	cmd := exec.Command(rig.Binary(t, "dnsguard"))
	cmd.Dir = t.TempDir()
	g := &rig.Guard{Process: rig.Spawn(t, cmd), Addr: "127.0.0.1:1053"}
	g.Await(t, rig.Ready+" on 127.0.0.1:1053 (")
	if public, private := g.Ask(t, "public.test", dns.TypeA), g.Ask(t, "private.test", dns.TypeA); len(public.Answer) != 1 || private.Rcode != dns.RcodeRefused {
		t.Fatalf("got\n%s\n%s", public, private)
	}
}

func TestLeftoverFenceIsNamed(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	const warning = "A fence is active here that this guard does not open"
	upstream := rig.NewUpstream(t, "")
	for i, plugins := range []string{"guard", "guard {\nfence\n}", "guard"} {
		g := rig.StartGuard(t, upstream, plugins)
		if g.Stop(t); strings.Contains(g.Output(), warning) != (i == 2) {
			t.Errorf("start %d: %s", i, g.Output())
		}
	}
}

func TestBinaryHasNoCloudOrTracingSDK(t *testing.T) {
	deps := rig.Must(t, "go", "list", "-C", rig.Root(), "-deps", "./cmd/dnsguard")
	if sdks := regexp.MustCompile(`(?im)^.*(aws-sdk|azure|cloud\.google|google\.golang\.org/api|datadog|zipkin|opentelemetry).*$`).FindAllString(deps, -1); sdks != nil {
		t.Errorf("it imports %v", sdks)
	}
}
