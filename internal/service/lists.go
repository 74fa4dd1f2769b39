package service

import (
	"context"
	"errors"

	"github.com/dustin/go-humanize/english"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/lists"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// readLists adds the list files that a policy names to into. Its error names each bad one.
func (s *Service) readLists(spec *policy.Spec, into, known *lists.Lists) error {
	var errs []error
	failed := map[policy.ListFile]bool{}
	for _, group := range spec.Groups() {
		for _, use := range group.Lists {
			if failed[use.ListFile] {
				continue
			}
			list, err := into.Add(use.ListFile, known)
			if err != nil {
				failed[use.ListFile] = true
				errs = append(errs, config.ErrorAt(use.At, "%w", err))
			}
			if list != nil {
				s.logList(use.ListFile, list)
			}
		}
	}
	return errors.Join(errs...)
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
	var skipped []string
	count := func(n int, noun, why string) {
		if n > 0 {
			skipped = append(skipped, english.Plural(n, noun, "")+why)
		}
	}
	count(list.Skipped.NoHost, "line", " with no host to block")
	count(list.Skipped.NotForDNS, "rule", " that DNS cannot apply")
	count(list.Skipped.Exceptions, "exception", "")
	count(list.Skipped.Bad, "bad line", "")
	text := english.Plural(list.Len(), "rule", "")
	if skipped != nil {
		text += "; skipped " + english.WordSeries(skipped, "and")
	}
	s.log.Infof("Loaded %s: %s", file.Path, text)
	s.logWarnings(list.Typos)
}
