package presets_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/presets"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// sharedHosts lead to a server or bucket that anyone can have.
var sharedHosts = []verdict.Host{"amazonaws.com", "storage.googleapis.com", "www.googleapis.com", "windows.net", "cloudfront.net", "github.io", "gitlab.io", "hf.space"}

func TestEveryPresetIsADocumentedListOfExactNames(t *testing.T) {
	var names []string
	for _, preset := range presets.All() {
		names = append(names, preset.Name)
		if preset.Title == "" || preset.Uploads == "" || !strings.Contains(preset.Text, "# Source: ") {
			t.Errorf("@%s lacks a title, a word on uploads or a source", preset.Name)
		}
		for line := range strings.Lines(preset.Text) {
			if !strings.Contains(line, "# ") {
				t.Errorf("@%s does not say what %q is for", preset.Name, line)
			}
		}
		patterns, err := policy.ParseAllow(presets.Prefix + strings.ToUpper(preset.Name))
		if err != nil || len(patterns) == 0 {
			t.Fatalf("@%s: %v", preset.Name, err)
		}
		for _, p := range patterns {
			if p.Reach != policy.Exact || slices.ContainsFunc(sharedHosts, func(h verdict.Host) bool { return p.Host == h || p.Host.Under(h) }) {
				t.Errorf("@%s has %s, which strangers can use", preset.Name, p)
			}
		}
		// What "dnsguard presets NAME" prints, and a list that names the preset, hold the same rules.
		for _, text := range []string{preset.Text, presets.Prefix + preset.Name + " # all of it\r\n"} {
			if list, err := (policy.ListFile{Path: "list"}).Read(strings.NewReader(text), 0); err != nil || list.Len() != len(patterns) {
				t.Errorf("@%s as a list: %v", preset.Name, err)
			}
		}
	}
	if got := strings.Join(names, " "); got != "anthropic gemini github gitlab huggingface openai" {
		t.Errorf("got the presets %s", got)
	}
}

func TestAnUnknownNameListsThePresets(t *testing.T) {
	for _, name := range []string{"@", "@npm", "../presets", "github.txt"} {
		if _, err := presets.Get(name); err == nil || !strings.Contains(err.Error(), "@anthropic, @gemini") {
			t.Errorf("%q: %v", name, err)
		}
	}
}
