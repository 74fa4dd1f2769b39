package lists

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/policy"
)

// poll is how often files are looked at. Polling sees every kind of edit alike:
// in place, by rename, through a swapped link, and on a network file system.
const poll = 100 * time.Millisecond

// Lists is the list files of one Corefile, each read once however many lines name it.
type Lists struct {
	mu    sync.Mutex
	files map[policy.ListFile]loaded
	stale map[policy.ListFile]bool
}

// New returns an empty Lists.
func New() *Lists {
	return &Lists{files: map[policy.ListFile]loaded{}, stale: map[policy.ListFile]bool{}}
}

func (l *Lists) get(file policy.ListFile) loaded {
	if l == nil {
		return loaded{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files[file]
}

// Add reads a file, unless l has it already. On a reload, before is the old
// Corefile's Lists, from which an unchanged file is taken over. Add returns the list if it read one.
func (l *Lists) Add(file policy.ListFile, before *Lists) (*policy.List, error) {
	if l.get(file).list != nil {
		return nil, nil
	}
	old := before.get(file)
	now, err := load(file, old)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.files[file] = now
	if now.list == old.list {
		return nil, nil
	}
	return now.list, nil
}

// Current returns the last good content of every file.
func (l *Lists) Current() map[policy.ListFile]*policy.List {
	l.mu.Lock()
	defer l.mu.Unlock()
	current := make(map[policy.ListFile]*policy.List, len(l.files))
	for file, loaded := range l.files {
		current[file] = loaded.list
	}
	return current
}

// Stale returns how many files' last edit was refused.
func (l *Lists) Stale() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.stale)
}

// Edit is what came of one changed file: a new List, or an error and the old one kept.
type Edit struct {
	File policy.ListFile
	List *policy.List
	Err  error
}

// watched is a file's version as last seen.
type watched struct {
	version version
	since   time.Time // zero once this version has been read
	// retrying says that this version could not be opened or read. That may pass with no change to the file.
	retrying bool
}

// note records what came of reading the file, and reports whether that is news.
func (w *watched) note(err error) bool {
	if errors.Is(err, errChanged) {
		return false
	}
	var unreadable *fs.PathError
	wasRetrying := w.retrying
	w.since, w.retrying = time.Time{}, errors.As(err, &unreadable)
	if w.retrying {
		w.since = time.Now()
	}
	return !wasRetrying || !w.retrying
}

// Watch calls apply after files change, until ctx ends. Files that changed
// together, as in one ConfigMap, come in one call.
func (l *Lists) Watch(ctx context.Context, apply func([]Edit)) {
	files := map[policy.ListFile]*watched{}
	for file := range l.Current() {
		files[file] = &watched{version: l.get(file).version}
	}
	tick := time.NewTicker(poll)
	defer tick.Stop()
	for len(files) > 0 {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		var edits []Edit
		for _, file := range due(files) {
			w := files[file]
			if edit := l.reread(file, w.version); w.note(edit.Err) {
				edits = append(edits, edit)
			}
		}
		if edits != nil && ctx.Err() == nil {
			apply(edits)
		}
	}
}

// due returns the changed files that have stopped changing. They wait a little
// for others that have not, but a file that never settles holds up no other.
func due(files map[policy.ListFile]*watched) (ready []policy.ListFile) {
	unsettled, overdue := false, false
	for file, w := range files {
		if v := versionOf(file.Path); v != w.version {
			w.version, w.since, w.retrying = v, time.Now(), false
		}
		switch age := time.Since(w.since); {
		case w.since.IsZero() || w.retrying && age < debounce:
		case age < debounce:
			unsettled = true
		default:
			ready, overdue = append(ready, file), overdue || age > debounce+2*poll
		}
	}
	if unsettled && !overdue {
		return nil
	}
	return ready
}

func (l *Lists) reread(file policy.ListFile, v version) Edit {
	list, err := read(file, v, l.get(file).list)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.files[file] = loaded{list, v}
		delete(l.stale, file)
	} else if !errors.Is(err, errChanged) {
		l.stale[file] = true
	}
	return Edit{file, list, err}
}
