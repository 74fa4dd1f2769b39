package lists

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/policy"
)

// timeout is only there to end a test that has failed.
const timeout = time.Minute

// longAgo spares a first read the debounce.
var longAgo = time.Unix(1e9, 0)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
	check(t, os.Chtimes(path, longAgo, longAgo))
}

func denyFile(t *testing.T, text string) policy.ListFile {
	t.Helper()
	file := policy.ListFile{Path: filepath.Join(t.TempDir(), "deny"), Deny: true}
	write(t, file.Path, text)
	return file
}

// watch loads a file, and returns a function that waits for its next edit.
func watch(t *testing.T, file policy.ListFile) (*Lists, func() Edit) {
	t.Helper()
	l := New()
	_, err := l.Add(file, nil)
	check(t, err)
	edits := make(chan Edit, 100)
	go l.Watch(t.Context(), func(all []Edit) { edits <- all[0] })
	return l, func() Edit {
		t.Helper()
		select {
		case edit := <-edits:
			return edit
		case <-time.After(timeout):
			t.Fatal("the edit was not seen")
			return Edit{}
		}
	}
}

func TestAnEditThatKeepsSizeAndTimeIsRead(t *testing.T) {
	t.Parallel()
	file := denyFile(t, "a.test\n#b.test\n")
	before := versionOf(file.Path)
	_, next := watch(t, file)
	// An inode's time moves in ticks of a few milliseconds.
	for ok := false; !ok; ok = versionOf(file.Path).changed != before.changed {
		write(t, file.Path, "a.test\nbb.test\n")
	}
	if edit := next(); edit.Err != nil || edit.List.Len() != 2 {
		t.Fatalf("got %+v", edit)
	}
}

func TestAChangeOfOwnerIsANewVersion(t *testing.T) {
	t.Parallel()
	file := denyFile(t, "a.test\n")
	before := versionOf(file.Path)
	for deadline := time.Now().Add(timeout); versionOf(file.Path) == before; {
		if time.Now().After(deadline) {
			t.Fatal("chown left the version as it was, so a list that it made readable would not be read")
		}
		check(t, os.Chown(file.Path, os.Getuid(), os.Getgid()))
	}
}

func TestABadEditKeepsTheLastGoodList(t *testing.T) {
	t.Parallel()
	for want, text := range map[string]string{
		"deny:2: ": "b.test\n*bad\n", "did its download fail": "Forbidden", "had rules and now names no host": "# nothing\n", "no such file": "",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			file := denyFile(t, "a.test\n")
			l, next := watch(t, file)
			good := l.Current()[file]
			if text == "" {
				check(t, os.Remove(file.Path))
			} else {
				write(t, file.Path+".new", text)
				check(t, os.Rename(file.Path+".new", file.Path))
			}
			if edit := next(); edit.Err == nil || !strings.Contains(edit.Err.Error(), want) || l.Current()[file] != good || l.Stale() != 1 {
				t.Fatalf("got %+v with %d stale", edit, l.Stale())
			}
			write(t, file.Path+".new", "a.test\nb.test\n")
			check(t, os.Rename(file.Path+".new", file.Path))
			if edit := next(); edit.Err != nil || l.Current()[file].Len() != 2 || l.Stale() != 0 {
				t.Fatalf("after the repair: got %+v with %d stale", edit, l.Stale())
			}
		})
	}
}

func TestAFileThatCannotBeReadIsTriedAgainButReportedOnce(t *testing.T) {
	w := &watched{since: time.Now()}
	_, unreadable := os.Open(filepath.Join(t.TempDir(), "missing"))
	if !w.note(unreadable) || w.note(unreadable) || w.since.IsZero() {
		t.Fatalf("while it fails: %+v", w)
	}
	if !w.note(nil) || !w.since.IsZero() {
		t.Fatalf("once it is read: %+v", w)
	}
}

func TestAStart(t *testing.T) {
	for text, loads := range map[string]bool{"": true, "# comments\n": true, "zip\n": true, "8.8.8.8\n": true, "Forbidden": false, "404: Not Found": false} {
		if _, err := New().Add(denyFile(t, text), nil); (err == nil) != loads {
			t.Errorf("%q: %v", text, err)
		}
	}
	if _, err := New().Add(policy.ListFile{Path: t.TempDir()}, nil); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a directory: %v", err)
	}
}

func TestAReloadReadsOnlyWhatChanged(t *testing.T) {
	same, edited := denyFile(t, "a.test\n"), denyFile(t, "a.test\n")
	before, after := New(), New()
	for _, file := range []policy.ListFile{same, edited} {
		_, err := before.Add(file, nil)
		check(t, err)
	}
	write(t, edited.Path, "a.test\nb.test\n")
	for file, wantRead := range map[policy.ListFile]bool{same: false, edited: true} {
		read, err := after.Add(file, before)
		if err != nil || (read != nil) != wantRead || (after.Current()[file] == before.Current()[file]) == wantRead {
			t.Errorf("%s: read %v, %v", file.Path, read, err)
		}
	}
}
