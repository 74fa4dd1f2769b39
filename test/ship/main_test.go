// Package ship tests what is under deploy/ and the Dockerfile: the chart on a
// real API server, the image under podman, the packages, the alerts and the dashboard.
package ship

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"sigs.k8s.io/yaml"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The test hosts. They exist only on the loopback device of a test's own namespace.
const (
	nameserver = "192.0.2.53"
	publicHost = "93.184.216.34"
	otherHost  = "93.184.216.35"
	innerHost  = "10.0.0.5"
)

const records = `
example.com.    60 A ` + publicHost + `
*.example.com.  60 A ` + publicHost + `
other.example.  60 A ` + otherHost + `
rebind.example. 60 A ` + innerHost

// isolate is rig.InNamespace with an empty /run, the test hosts' addresses,
// and a resolv.conf that leads to a scripted upstream.
func isolate(t *testing.T) bool {
	t.Helper()
	if !rig.InNamespace(t) {
		return false
	}
	rig.Overlay(t, "/etc/resolv.conf", "nameserver "+nameserver+"\n")
	rig.Must(t, "mount", "--no-mtab", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
	// Where resolv.conf is a link into /run, the mount has just hidden its target.
	if target, err := os.Readlink("/etc/resolv.conf"); err == nil && strings.Contains(target, "/run/") {
		target = filepath.Join("/", target)
		check(t, os.MkdirAll(filepath.Dir(target), 0o755))
		rig.WriteFile(t, "", target, "nameserver "+nameserver+"\n")
	}
	for _, addr := range []string{nameserver, publicHost, otherHost, innerHost} {
		rig.Must(t, "ip", "address", "add", addr, "dev", "lo")
	}
	conn, err := net.ListenPacket("udp", nameserver+":53")
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	upstream := rig.NewUpstream(t, records)
	go func() { _ = dns.ActivateAndServe(nil, conn, upstream) }()
	return true
}

// deploy returns the path of a file under deploy/.
func deploy(name string) string { return filepath.Join(rig.Root(), "deploy", name) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

// decode reads YAML or JSON.
func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	check(t, yaml.Unmarshal([]byte(text), &value))
	return value
}

// objects returns the Kubernetes objects of one kind in a stream of YAML documents.
func objects[T any](t *testing.T, stream, kind string) []T {
	t.Helper()
	var found []T
	for document := range strings.SplitSeq(stream, "\n---\n") {
		if decode[struct{ Kind string }](t, document).Kind == kind {
			found = append(found, decode[T](t, document))
		}
	}
	if len(found) == 0 {
		t.Fatalf("no %s in:\n%s", kind, stream)
	}
	return found
}

func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

// get returns the body of a page, and whether it came with status 200.
func get(url string) (body string, ok bool) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: rig.Patience}
	response, err := client.Get(url)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return string(content), err == nil && response.StatusCode == http.StatusOK
}

// wantBareGuard checks with dig that 127.0.0.1:1053 gives out a public address and withholds a private one.
func wantBareGuard(t *testing.T) {
	t.Helper()
	wantText(t, rig.Must(t, "dig", "@127.0.0.1", "-p", "1053", "example.com"), "status: NOERROR", publicHost)
	wantText(t, rig.Must(t, "dig", "@127.0.0.1", "-p", "1053", "rebind.example"), "status: REFUSED", "private_ip_range")
}
