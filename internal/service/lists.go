package service

import (
	"context"

	"github.com/dustin/go-humanize/english"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/lists"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// readLists adds the list files that a policy names to into.
func (s *Service) readLists(spec *policy.Spec, into, known *lists.Lists) error {
	for _, group := range spec.Groups() {
		for _, use := range group.Lists {
			list, err := into.Add(use.ListFile, known)
			if err != nil {
				return config.ErrorAt(use.At, "%w", err)
			}
			if list != nil {
				s.logList(use.ListFile, list)
			}
		}
	}
	return nil
}

// watchLists puts edited lists in force, in one step for each guard, until st is replaced.
func (s *Service) watchLists(ctx context.Context, st *state) {
	st.lists.Watch(ctx, func(edits []lists.Edit) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.state.Load() != st {
			return // The next state reads and watches the files itself.
		}
		current := st.lists.Current()
		for _, g := range st.guards {
			settings := *g.engine.Settings()
			settings.Policy = policy.Compile(&settings.Config.Policy, current)
			g.engine.Configure(&settings)
		}
		s.reviewGrants()
		for _, edit := range edits {
			if edit.Err != nil {
				s.metrics.listFailures.Inc()
				s.log.Errorf("Keeping the last good list: %v", edit.Err)
			} else {
				s.logList(edit.File, edit.List)
			}
		}
	})
}

func (s *Service) logList(file policy.ListFile, list *policy.List) {
	text := english.Plural(list.Len(), "rule", "")
	if list.Skipped > 0 {
		text += "; skipped " + english.Plural(list.Skipped, "line", "") + " with no host to block"
	}
	s.log.Infof("Loaded %s: %s", file.Path, text)
}
