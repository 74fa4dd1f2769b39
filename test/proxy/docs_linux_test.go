package proxy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

func TestTheExamplesInTheDocs(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs/proxy.md"))
	if err != nil {
		t.Fatal(err)
	}
	w := sites.New(t)
	w.Git(t)
	ssh := strings.Join(w.SSH(t).Command(), " ")
	l := newLab(t, w, verdict.WayProxy, "allow ok.example:22,443")
	l.env = append(l.env, "GOCACHE="+strings.TrimSpace(rig.Must(t, "go", "env", "GOCACHE")), "GOTELEMETRY=off", "GOTOOLCHAIN=local")
	runners := map[string]string{
		"sh":     "sh",
		"python": python,
		"js":     "cd " + filepath.Join(rig.Root(), "test/proxy") + " && node --input-type=module",
		"go":     "cat >main.go && go run main.go",
	}
	examples := regexp.MustCompile("(?s)### ([^\n]+)\n[^#]*?```(sh|python|js|go)\n(.*?)```\n\n```text\n(.*?)\n```").FindAllStringSubmatch(string(page), -1)
	for _, example := range examples {
		language, code, refusal := example[2], example[3], example[4]
		t.Run(example[1], func(t *testing.T) {
			rig.Need(t, "curl", "nc", "node", python)
			if language == "js" {
				needUndici(t)
			}
			if language == "python" && rig.Run(t, "", python, "-c", "import httpx, requests").Code != 0 {
				rig.Skip(t, "Python's httpx and requests")
			}
			run := func(host string) (string, bool) {
				filled := strings.NewReplacer("api.example.com", host, "git.example.com", host, "ssh -o", ssh+" -o").Replace(code)
				return l.run(t, filled, "sh", "-c", runners[language])
			}
			if out, ok := run(sites.OK); !ok || !regexp.MustCompile("site ok.example|hello|Cloning").MatchString(out) {
				t.Errorf("the allowed site: %s", out)
			}
			if out, ok := run(sites.Other); ok || !strings.Contains(out, refusal) {
				t.Errorf("the other site: %s", out)
			}
		})
	}
	if len(examples) != 7 {
		t.Errorf("found %d examples", len(examples))
	}
}
