package guard

import (
	"github.com/dustin/go-humanize/english"

	"github.com/dnsguard/dnsguard/internal/lists"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// addLists reads the list files that a guard block names.
func (d *deployment) addLists(spec *policy.Spec) error {
	var before *lists.Lists
	if d.before != nil {
		before = d.before.lists
	}
	for _, group := range spec.Groups() {
		for _, use := range group.Lists {
			list, err := d.lists.Add(use.ListFile, before)
			if err != nil {
				return errorAt(use.At, "%w", err)
			} else if list != nil {
				logList(use.ListFile, list)
			}
		}
	}
	return nil
}

// applyEdits puts edited lists in force, in one step for each guard.
func (d *deployment) applyEdits(edits []lists.Edit) {
	current := d.lists.Current()
	for _, g := range d.guards {
		g.engine.SetPolicy(policy.Compile(&g.conf.spec, current))
	}
	d.reviewFence()
	for _, edit := range edits {
		if edit.Err != nil {
			listFailures.Inc()
			log.Errorf("Keeping the last good list: %v", edit.Err)
		} else {
			logList(edit.File, edit.List)
		}
	}
}

func logList(file policy.ListFile, list *policy.List) {
	text := "Loaded " + file.Path + ": " + english.Plural(list.Len(), "rule", "")
	if list.Skipped > 0 {
		text += "; skipped " + english.Plural(list.Skipped, "line", "") + " with no host to block"
	}
	log.Info(text)
}
