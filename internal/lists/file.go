// Package lists reads list files and watches them for edits.
package lists

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/dnsguard/dnsguard/internal/policy"
)

// still is how long a file must be unchanged before it is read, so that half a download is not taken for a list.
const still = 500 * time.Millisecond

// version identifies the content of a file, through symbolic links. It is nil for a missing file.
type version struct{ fs.FileInfo }

func versionOf(path string) version {
	info, _ := os.Stat(path) // Reading the file reports the error.
	return version{info}
}

func (v version) equal(other version) bool {
	if v.FileInfo == nil || other.FileInfo == nil {
		return v.FileInfo == other.FileInfo
	}
	return os.SameFile(v.FileInfo, other.FileInfo) && v.Size() == other.Size() && v.ModTime().Equal(other.ModTime()) && v.Mode() == other.Mode()
}

// loaded is the last good content of a file.
type loaded struct {
	list    *policy.List
	version version
}

var errChanged = errors.New("the file keeps changing: write the new list beside it, then rename it")

// read reads the given version of a file, to replace old if that is not nil.
func read(file policy.ListFile, v version, old *policy.List) (*policy.List, error) {
	if v.FileInfo != nil && !v.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", file.Path)
	} else if v.FileInfo != nil && v.Size() > policy.MaxListSize {
		return nil, fmt.Errorf("%s is larger than 2 GiB, the limit for a list", file.Path)
	}
	f, err := os.Open(file.Path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var lines lineCounter
	if _, err := io.Copy(&lines, io.NewSectionReader(f, 0, policy.MaxListSize)); err != nil {
		return nil, err
	}
	list, err := file.Read(io.NewSectionReader(f, 0, policy.MaxListSize), int(lines)+1)
	switch {
	case !v.equal(versionOf(file.Path)):
		return nil, fmt.Errorf("%s: %w", file.Path, errChanged)
	case err != nil:
		return nil, err
	case file.Deny && old != nil && (old.Len() > 0 && list.Len() == 0 || old.NamesHosts() && !list.NamesHosts()):
		return nil, fmt.Errorf("%s had rules and now names no host, as after a failed download: to deny nothing, remove its deny_file line", file.Path)
	}
	return list, nil
}

// lineCounter lets a set be made at its final size, which halves the peak memory.
type lineCounter int

func (c *lineCounter) Write(b []byte) (int, error) {
	*c += lineCounter(bytes.Count(b, []byte{'\n'}))
	return len(b), nil
}

// load reads a file as soon as it is still, or reuses old if that is current.
func load(file policy.ListFile, old loaded) (loaded, error) {
	const tries = 10
	for range tries {
		v := versionOf(file.Path)
		if old.list != nil && v.equal(old.version) {
			return old, nil
		}
		if v.FileInfo != nil {
			time.Sleep(still - time.Since(v.ModTime()).Abs())
		}
		if list, err := read(file, v, old.list); !errors.Is(err, errChanged) {
			return loaded{list, v}, err
		}
	}
	return loaded{}, fmt.Errorf("%s: %w", file.Path, errChanged)
}
