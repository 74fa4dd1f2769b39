package run

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// Each program is told where its server is and to trust the test's certificate, and nothing about the sandbox.
func TestProgramsWorkUnchanged(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	const run = "dnsguard run -fail-on-block -allow ok.example "
	serve := func(path, contentType string, body []byte) {
		h.Mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = w.Write(body)
		})
	}

	t.Run("git over HTTPS and SSH", func(t *testing.T) {
		repo, server := h.Git(t), h.SSH(t)
		h.sh(t, run+"-- git clone https://ok.example/repo.git web && cat web/README").want(0, sites.Readme)

		// As on Fedora and with systemd, root's file is a link, and includes another of root's.
		etc := sites.OpenDir(t)
		rig.Must(t, "install", "-o", fmt.Sprint(user), "-m", "600", server.Key, h.home+"/key")
		nested := rig.WriteFile(t, etc, "nested", "User root\nIdentityFile ~/key\nStrictHostKeyChecking no\nBatchMode yes\n")
		rig.Must(t, "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/etc/ssh")
		rig.WriteFile(t, "/etc/ssh", "ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
		rig.Must(t, "mkdir", "/etc/ssh/ssh_config.d")
		rig.WriteFile(t, "/etc/ssh/ssh_config.d", "10-plain.conf", "ConnectTimeout 50\n")
		rig.Must(t, "ln", "-s", rig.WriteFile(t, etc, "linked", "Include "+nested+"\n"), "/etc/ssh/ssh_config.d/20-linked.conf")
		for _, port := range []string{"22", "443"} {
			h.sh(t, run+fmt.Sprintf("-allow ssh.example:%s -- git clone ssh://ssh.example:%[1]s%s ssh%[1]s && cat ssh%[1]s/README", port, repo)).want(0, sites.Readme)
		}
	})

	t.Run("npm install", func(t *testing.T) {
		rig.Need(t, "npm", "tar")
		h.sh(t, `mkdir package app; echo '{"name":"tiny","version":"1.0.0"}' >package/package.json; echo 'console.log("installed")' >package/index.js; tar -czf tiny.tgz package`).want(0)
		serve("/npm/tiny.tgz", "application/gzip", []byte(read(t, h.home+"/tiny.tgz")))
		serve("/npm/tiny", "application/json", []byte(`{"name":"tiny","dist-tags":{"latest":"1.0.0"},
			"versions":{"1.0.0":{"name":"tiny","version":"1.0.0","dist":{"tarball":"https://ok.example/npm/tiny.tgz"}}}}`))
		h.sh(t, "cd app; echo {} >package.json; "+run+"-- npm install --globalconfig /dev/null --fetch-retries 0 --no-audit --no-update-notifier --registry https://ok.example/npm/ tiny && node node_modules/tiny").want(0, "installed")
	})

	t.Run("pip install", func(t *testing.T) {
		rig.Need(t, "pip")
		const wheel = "tiny-1.0-py3-none-any.whl"
		serve("/simple/tiny/{$}", "text/html", []byte(`<!DOCTYPE html><a href="/`+wheel+`">`+wheel+`</a>`))
		serve("/"+wheel, "application/zip", zipOf(t, map[string]string{
			"tiny.py":                     "installed",
			"tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
			"tiny-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"tiny-1.0.dist-info/RECORD":   "",
		}))
		h.sh(t, run+"-- pip install --disable-pip-version-check --target lib --index-url https://ok.example/simple tiny && cat lib/tiny.py", "PIP_CONFIG_FILE=/dev/null").want(0, "installed")
	})

	t.Run("go mod download", func(t *testing.T) {
		const module, base = "module ok.example/tiny\n", "/go/ok.example/tiny/@v/v1.0.0"
		serve(base+".info", "application/json", []byte(`{"Version":"v1.0.0"}`))
		serve(base+".mod", "text/plain", []byte(module))
		serve(base+".zip", "application/zip", zipOf(t, map[string]string{"ok.example/tiny@v1.0.0/go.mod": module}))
		h.sh(t, run+"-- go mod download ok.example/tiny@v1.0.0 && cat go/pkg/mod/ok.example/tiny@v1.0.0/go.mod", "GOPROXY=https://ok.example/go", "GOSUMDB=off", "GOFLAGS=-modcacherw").want(0, module)
	})

	t.Run("psql to PostgreSQL by name", func(t *testing.T) {
		servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
		if rig.Need(t, "psql"); len(servers) == 0 {
			rig.Skip(t, "Debian's postgresql")
		}
		bin := filepath.Dir(servers[0])
		h.sh(t, bin+"/initdb --no-sync --auth=trust data && echo 'host all all all trust' >>data/pg_hba.conf").want(0)
		server := h.Spawn(t, h.command("exec "+bin+"/postgres -D data -k '' -h "+sites.PrivateAddr))
		t.Cleanup(func() { server.Stop(t) })
		server.Await(t, "ready to accept")
		const query = ` -- psql -h db.corp.example -d postgres -Atc "select 'from ' || host(inet_server_addr())"`
		h.sh(t, run+"-rule 'allow_private db.corp.example:5432 10.9.0.0/24'"+query).want(0, "from "+sites.PrivateAddr)
		h.sh(t, run+query).want(2)
	})

	t.Run("static Go and musl programs", func(t *testing.T) {
		h.sh(t, run+"-- probe get https://ok.example/").want(0, "site ok.example")
		rig.Need(t, "musl-gcc")
		rig.Must(t, "musl-gcc", "-static", "-o", h.home+"/musl", rig.WriteFile(t, h.home, "musl.c", muslClient))
		h.sh(t, run+"-- ./musl ok.example").want(0, "site ok.example")
		h.sh(t, run+"-- ./musl other.example").want(2)
	})

	t.Run("headless Chromium, with its own sandbox", func(t *testing.T) {
		rig.Need(t, "chromium")
		certificate, err := x509.ParseCertificate(h.TLS.Certificates[0].Certificate[0])
		if err != nil {
			t.Fatal(err)
		}
		key := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
		serve("/page", "text/html", []byte(`<iframe src="https://other.example/"></iframe><script>document.write("ran" + "here")</script>`))
		h.sh(t, "dnsguard run -allow ok.example -- chromium --headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync"+
			" --user-data-dir=$PWD/chromium --ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(key[:])+" --dump-dom https://ok.example/page").want(0, "ranhere", "-allow other.example")
		if h.Reached(sites.Other) {
			t.Error("the frame was loaded")
		}
	})
}

func zipOf(t *testing.T, files map[string]string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range files {
		file, err := w.Create(name)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = file.Write([]byte(content))
	}
	_ = w.Close()
	return archive.Bytes()
}

const muslClient = `#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
	struct addrinfo *a, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG};
	if (getaddrinfo(argv[1], "80", &hints, &a)) return 2;
	int s = socket(a->ai_family, SOCK_STREAM, 0);
	if (connect(s, a->ai_addr, a->ai_addrlen)) return 3;
	dprintf(s, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]);
	char buffer[512];
	for (int n; (n = read(s, buffer, sizeof buffer)) > 0;) write(1, buffer, n);
	return 0;
}
`
