// Package presets holds the built-in lists that @NAME stands for in an allow rule.
package presets

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// Prefix is what the name of a preset starts with in a rule.
const Prefix = "@"

//go:embed lists/*.txt
var files embed.FS

// Preset is one built-in list.
type Preset struct {
	Name    string   // without the Prefix
	Title   string   // what it is for
	Uploads string   // what a client can send there, and so out
	Rules   []string // each is NAME[:PORTS], with an exact name
	Text    string   // the list file, with its comments
}

// All returns every preset, sorted by name.
func All() []Preset {
	entries, _ := fs.ReadDir(files, "lists") // The folder is built in.
	all := make([]Preset, len(entries))
	for i, entry := range entries {
		all[i], _ = Get(strings.TrimSuffix(entry.Name(), ".txt"))
	}
	return all
}

// Get returns the preset of this name, which may have the Prefix and be in any letter case.
func Get(name string) (Preset, error) {
	p := Preset{Name: strings.ToLower(strings.TrimPrefix(name, Prefix))}
	text, err := files.ReadFile("lists/" + p.Name + ".txt")
	if err != nil {
		var names []string
		for _, other := range All() {
			names = append(names, Prefix+other.Name)
		}
		return Preset{}, fmt.Errorf("%.80q is not a preset: use %s, or write out the names", name, strings.Join(names, ", "))
	}
	p.Text = string(text)
	for line := range strings.Lines(p.Text) {
		rule, comment, _ := strings.Cut(line, "#")
		rule, comment = strings.TrimSpace(rule), strings.TrimSpace(comment)
		uploads, isUploads := strings.CutPrefix(comment, "Uploads: ")
		switch {
		case rule != "":
			p.Rules = append(p.Rules, rule)
		case isUploads:
			p.Uploads = uploads
		case p.Title == "":
			p.Title = comment
		}
	}
	return p, nil
}
