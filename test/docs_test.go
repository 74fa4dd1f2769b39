package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// pages returns the text of every Markdown file, by its path.
func pages(t *testing.T) map[string]string {
	t.Helper()
	found := map[string]string{}
	if err := filepath.WalkDir(rig.Root(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "node_modules" {
			return fs.SkipDir
		} else if strings.HasSuffix(path, ".md") {
			found[path] = readFile(t, path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return found
}

func TestEveryCorefileInTheDocsStarts(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	rig.Overlay(t, "/etc/resolv.conf", "nameserver 192.0.2.1\n") // No route leads there.
	started := 0
	for path, text := range pages(t) {
		for _, block := range regexp.MustCompile("(?s)```corefile\n(.*?)```").FindAllStringSubmatch(text, -1) {
			t.Run(filepath.Base(path), func(t *testing.T) {
				g := &rig.Guard{Dir: t.TempDir()}
				for _, file := range regexp.MustCompile(`(?:_file|audit_key) +([^/\s]\S*)`).FindAllStringSubmatch(block[1], -1) {
					replaceList(t, g.Dir, file[1], "a-name-that-is-long-enough-for-a-key.example\n")
				}
				g.Start(t, block[1])
				g.Stop(t)
				rig.Run(t, "", rig.Binary(t, "dnsguard"), "fence", "remove")
				started++
			})
		}
	}
	if started < 5 {
		t.Errorf("started only %d Corefiles", started)
	}
}

func TestReadmeShowsRealOutput(t *testing.T) {
	rig.Need(t, "dig")
	if !rig.InNamespace(t) {
		return
	}
	rig.Overlay(t, "/etc/resolv.conf", "nameserver 192.0.2.1\n")
	(&rig.Guard{Dir: t.TempDir()}).Start(t, readFile(t, filepath.Join(rig.Root(), "corefile.example")))
	examples := regexp.MustCompile("(?m)^\\$ dig (.*)\n([^$`]*)").FindAllStringSubmatch(readFile(t, filepath.Join(rig.Root(), "README.md")), -1)
	for _, example := range examples {
		if got := rig.Must(t, "dig", strings.Fields(example[1])...); got != example[2] {
			t.Errorf("dig %s printed %q, but the README shows %q", example[1], got, example[2])
		}
	}
	if len(examples) < 2 {
		t.Errorf("found %d dig lines", len(examples))
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	for path, text := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#[^)]*)?\)`).FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
