package proxy

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

func TestByProxy(t *testing.T)   { testWay(t, verdict.WayProxy) }
func TestByGateway(t *testing.T) { testWay(t, verdict.WayGateway) }
func TestByFence(t *testing.T)   { testWay(t, verdict.WayFence) }
func TestByRun(t *testing.T)     { testWay(t, verdict.WayRun) }

// python is the system's, which has the packages that the system installed.
const python = "/usr/bin/python3"

// program is a real client. Its shell command runs once with $H as the allowed site, and once as the other site on that address.
type program struct {
	name, needs, command string
	want                 string // in its output for the allowed site
}

var programs = []program{
	{"curl HTTP/1.1", "curl", `curl -fsS --http1.1 https://$H/`, "site ok.example over HTTP/1.1"},
	{"curl HTTP/2", "curl", `curl -fsS --http2 https://$H/`, "site ok.example over HTTP/2.0"},
	{"curl plain", "curl", `curl -fsS --http2 http://$H/`, "site ok.example over HTTP/1.1"},
	{"curl download", "curl", `curl -fsS -o big -w '%{size_download}' "http://$H/bytes?n=9000000"`, "9000000"},
	{"git", "git", `git clone -q https://$H/repo.git && cat repo/README`, sites.Readme},
	{"npm", "npm", `npm install --cafile $SSL_CERT_FILE --registry https://$H/npm/ --fetch-retries 0 --no-audit --no-fund --no-update-notifier tiny && cat node_modules/tiny/package.json`, `"tiny"`},
	{"Python", python, python + ` -c "import urllib.request as r; print(r.urlopen('https://$H/').read())"`, "site ok.example"},
	{"Node", "node", `node $DIR/fetch.mjs https://$H/`, "site ok.example"},
	{"Java", "java", `java -Xshare:auto -XX:TieredStopAtLevel=1 ${https_proxy:+-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=3128} $DIR/Get.java https://$H/`, "site ok.example"},
	{"WebSocket", "", `$SELF websocket ws://$H:80/ws`, "turn 2"},
	{"WebSocket over TLS", "", `$SELF websocket wss://$H:443/ws`, "turn 2"},
	{"streams both ways", "", `$SELF duplex https://$H/duplex`, "HTTP/2.0\nturn 0\nturn 1\nturn 2"},
	{"Chromium", "chromium", `chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking ` +
		`--disable-component-update --disable-sync --disable-dev-shm-usage --ignore-certificate-errors --user-data-dir=profile --dump-dom https://$H/ 2>errors | grep 'site .* over'`,
		"site ok.example over HTTP/2.0"},
}

// attempt is one shell command, and what it must lead to.
type attempt struct {
	name, command string
	want          string // in its output
	audit         line
	except        []verdict.Way // the ways to which it does not apply
}

const (
	rules = "allow ok.example:80,443,7000 ssh.example:22,443 *.ok.example\nallow_private db.corp.example:80,443,7000 10.9.0.0/24"
	// viaSSH makes ssh use the proxy, if there is one.
	viaSSH = `$SSH -o "ProxyCommand=$([ "$https_proxy" ] && echo 'nc -X connect -x 127.0.0.1:3128 %h %p' || echo none)"`
)

var (
	butProxy   = []verdict.Way{verdict.WayProxy}
	butGateway = []verdict.Way{verdict.WayGateway}
	// onlyRedirected leaves the ways in which the client's own choice of address reaches the guard.
	onlyRedirected = []verdict.Way{verdict.WayProxy, verdict.WayGateway}
)

func denied(host, protocol string, reason verdict.Reason) line {
	return line{Verdict: "deny", Host: host, Protocol: protocol, Reason: string(reason)}
}

func allowed(host, protocol string, port int) line {
	return line{Verdict: "allow", Host: host, Protocol: protocol, Port: port}
}

// Audit lines that differ only in their address are folded, so an attempt that looks for one has a host of its own.
var attempts = []attempt{
	{
		"another name in the hello", `curl -sS --connect-to a.other.example:443:ok.example:443 https://a.other.example/`,
		"alert access denied", denied("a.other.example", "tls", verdict.DomainNotAllowed), nil,
	}, {
		"another name in Host", `printf 'GET / HTTP/1.1\r\nHost: b.other.example\r\n\r\n' | $SELF raw ok.example:80`,
		"dnsguard blocked b.other.example:80: domain_not_allowed", denied("b.other.example", "http", verdict.DomainNotAllowed), nil,
	}, {
		"another name in a second request", `printf 'GET / HTTP/1.1\r\nHost: %s\r\n\r\n' ok.example c.other.example | $SELF raw ok.example:80`,
		"site ok.example over HTTP/1.1\nHTTP/1.1 403", denied("c.other.example", "http", verdict.DomainNotAllowed), nil,
	}, {
		"another name in the URL", `printf 'GET http://d.other.example/ HTTP/1.1\r\nHost: ok.example\r\n\r\n' | $SELF raw ok.example:80`,
		"HTTP/1.1 403", denied("d.other.example", "http", verdict.DomainNotAllowed), nil,
	}, {
		"plain HTTP on 443", `printf 'GET / HTTP/1.1\r\nHost: e.other.example\r\n\r\n' | $SELF raw ok.example:443`,
		"dnsguard blocked e.other.example:443", denied("e.other.example", "http", verdict.DomainNotAllowed), nil,
	}, {
		"an address as Host", `printf 'GET / HTTP/1.1\r\nHost: 1572395042\r\n\r\n' | $SELF raw ok.example:80`,
		"HTTP/1.1 403", denied(sites.Shared4, "http", verdict.IPLiteralBlocked), nil,
	}, {
		"a hello with no name", `curl -sSk --connect-to ::ok.example: https://192.0.2.1/`,
		"alert access denied", line{Verdict: "deny", Protocol: "tls", Reason: "no_server_name", Host: "$NAMELESS"}, nil,
	}, {
		"HTTP/2 with no TLS", `printf 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n' | $SELF raw ok.example:80`,
		"no_server_name", line{Verdict: "deny", Protocol: "http", Reason: "no_server_name", Host: "$NAMELESS"}, nil,
	}, {
		"a request that begins as SSH does", `printf 'SSH-2.0-x / HTTP/1.1\r\nHost: other.example\r\n\r\n' | $SELF raw ok.example:80`,
		"reset", line{Verdict: "deny", Protocol: "tcp", Reason: "no_server_name", Host: "$NAMELESS"}, nil,
	}, {
		"an allowed name at another address", `curl -sS --resolve moved.ok.example:443:93.184.216.99 https://moved.ok.example/`,
		"site moved.ok.example", line{Verdict: "allow", Host: "moved.ok.example", Address: "93.184.216.99"}, onlyRedirected,
	}, {
		"IPv6", `curl -sS --resolve 'six.ok.example:443:[` + sites.Shared6 + `]' https://six.ok.example/`,
		"site six.ok.example", line{Verdict: "allow", Host: "six.ok.example", Address: sites.Shared6}, onlyRedirected,
	}, {
		"a host whose first address is dead", `curl -sS --resolve dead.ok.example:443:$FRONT https://dead.ok.example/`,
		"site dead.ok.example", allowed("dead.ok.example", "tls", 443), nil,
	}, {
		"a host at the guard's own address", `curl -sS --resolve self.ok.example:80:$FRONT http://self.ok.example/`,
		"private_ip_range", denied("self.ok.example", "http", verdict.PrivateIPRange), nil,
	}, {
		"a server that speaks first", `echo again | $SELF raw ok.example:7000`,
		"hello\nagain", allowed(sites.OK, "tcp", 7000), []verdict.Way{verdict.WayFence},
	}, {
		"a port that its rule does not allow", `$SELF raw ok.example:25`,
		"", line{Verdict: "deny", Host: sites.OK, Reason: "port_not_allowed", Port: 25}, butGateway,
	}, {
		"a private host, with no name", `curl -sSk --connect-to ::db.corp.example: https://192.0.2.1/`,
		"site 192.0.2.1", line{Verdict: "allow", Host: sites.Private}, nil,
	}, {
		"a private host through the gateway", `curl -sS --resolve db.corp.example:80:$FRONT http://db.corp.example/`,
		"private_ip_range", denied(sites.Private, "http", verdict.PrivateIPRange), []verdict.Way{verdict.WayProxy, verdict.WayFence, verdict.WayRun},
	}, {
		"a private address that was not given out", `$SELF raw 10.9.0.6:80`,
		"", line{Verdict: "deny", Host: "10.9.0.6", Port: 80}, butGateway,
	}, {
		"SSH", viaSSH + ` ssh.example echo logged in`, "logged in", line{Verdict: "allow", Host: sites.SSHHost}, nil,
	}, {
		"SSH on 443", viaSSH + ` -p 443 ssh.example echo logged in`, "logged in", allowed(sites.SSHHost, "tcp", 443), butGateway,
	}, {
		"SSH on 443 of an address that was not given out", `$SSH -p 443 93.184.216.41 true`,
		"", denied("93.184.216.41", "tcp", verdict.ConnectionBlocked), onlyRedirected,
	}, {
		"SSH on 443 of a gateway", `$SSH -p 443 ssh.example true`,
		"reset", line{Verdict: "deny", Reason: "no_server_name", Protocol: "tcp", Port: 443}, append(butProxy, verdict.WayFence, verdict.WayRun),
	},
}

func testWay(t *testing.T, way verdict.Way) {
	if !inNamespace(t) {
		return
	}
	rig.Need(t, "curl", "nc")
	w := sites.New(t)
	const ownAddr = "93.184.216.77"
	rig.Must(t, "ip", "address", "add", ownAddr+"/32", "dev", "lo")
	w.SetRecords(t, sites.Records+"moved.ok.example. 60 CNAME ok.example.\nsix.ok.example. 60 CNAME ok.example.\n"+
		"dead.ok.example. 60 A 93.184.216.98\ndead.ok.example. 60 AAAA "+sites.Shared6+"\nself.ok.example. 60 A "+ownAddr)
	w.Git(t)
	serveNPM(w.Mux)
	ssh := w.SSH(t)
	l := newLab(t, w, way, rules)
	l.env = append(l.env, "SELF="+self(t), "DIR="+filepath.Join(rig.Root(), "test/proxy/testdata"), "FRONT="+l.front, "SSH="+strings.Join(ssh.Command(), " "))

	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			rig.Need(t, strings.Fields(p.needs)...)
			if p.needs == "node" {
				needUndici(t)
			}
			if out, ok := l.run(t, "", "env", "H="+sites.OK, "sh", "-c", p.command); !ok || !strings.Contains(out, p.want) {
				t.Errorf("the allowed site: %s", out)
			}
			if out, ok := l.run(t, "", "env", "H="+sites.Other, "sh", "-c", p.command); ok || w.Reached(sites.Other) {
				t.Errorf("the other site was reached: %s", out)
			}
		})
	}
	l.audited(t, allowed(sites.OK, "tls", 443))
	l.audited(t, line{Verdict: "deny", Host: sites.Other, Reason: "domain_not_allowed", Port: 443})

	for _, a := range attempts {
		if slices.Contains(a.except, way) {
			continue
		}
		t.Run(a.name, func(t *testing.T) {
			if out, _ := l.run(t, "", "sh", "-c", a.command); !strings.Contains(out, a.want) {
				t.Fatalf("got %s", out)
			}
			if a.audit.Host == "$NAMELESS" {
				// It goes by the host that the client was told of, which a gateway does not know.
				a.audit.Host = map[bool]string{true: sites.OK}[way != verdict.WayGateway]
			}
			l.audited(t, a.audit)
			if a.audit.Verdict == "deny" && a.audit.Host != sites.OK && a.audit.Host != "" && w.Reached(a.audit.Host) || w.Reached(sites.Other) {
				t.Error("the server heard of it")
			}
		})
	}
}

func needUndici(t *testing.T) {
	if _, err := os.Stat("node_modules/undici"); err != nil {
		rig.Skip(t, "`npm ci` in test/proxy")
	}
}

// serveNPM serves a registry with the one package tiny.
func serveNPM(mux *http.ServeMux) {
	const manifest = `{"name":"tiny","version":"1.0.0"}`
	mux.HandleFunc("/npm/tiny", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":%s,"dist":{"tarball":"https://%s/npm/tiny.tgz"}}}}`,
			strings.TrimSuffix(manifest, "}"), r.Host)
	})
	mux.HandleFunc("/npm/tiny.tgz", func(w http.ResponseWriter, _ *http.Request) {
		compressed := gzip.NewWriter(w)
		archive := tar.NewWriter(compressed)
		_ = archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest))})
		_, _ = archive.Write([]byte(manifest))
		_, _ = archive.Close(), compressed.Close()
	})
}
