// Package lists reads list files and watches them for edits.
package lists

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/internal/policy"
)

// debounce is how long a file must be unchanged before it is read, so that half a download is not taken for a list.
const debounce = 500 * time.Millisecond

// version identifies the content of a file, through symbolic links. It is the zero value for a missing file.
type version struct {
	exists, regular bool
	device, inode   uint64
	size            int64
	modified        time.Time
	// changed is the inode's time, which no program can set back. It also moves with the owner and the mode.
	changed time.Time
}

func versionOf(path string) version {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return version{} // Reading the file reports the error.
	}
	return version{
		exists: true, regular: stat.Mode&unix.S_IFMT == unix.S_IFREG,
		device: uint64(stat.Dev), inode: stat.Ino, size: stat.Size, //nolint:unconvert // Dev is narrower on macOS.
		modified: time.Unix(stat.Mtim.Unix()), changed: time.Unix(stat.Ctim.Unix()),
	}
}

// loaded is the last good content of a file.
type loaded struct {
	list    *policy.List
	version version
}

var errChanged = errors.New("the file keeps changing: write the new list beside it, then rename it")

// read reads the given version of a file, to replace old if that is not nil.
func read(file policy.ListFile, v version, old *policy.List) (*policy.List, error) {
	if v.exists && !v.regular {
		return nil, fmt.Errorf("%s is not a regular file", file.Path)
	}
	if v.size > policy.MaxListSize {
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
	case v != versionOf(file.Path):
		return nil, fmt.Errorf("%s: %w", file.Path, errChanged)
	case err != nil:
		return nil, err
	case file.Deny && old != nil && old.NamesHosts() && !list.NamesHosts():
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

// load reads a file as soon as it has stopped changing, or reuses old if that is current.
func load(file policy.ListFile, old loaded) (loaded, error) {
	const tries = 10
	for range tries {
		v := versionOf(file.Path)
		if old.list != nil && v == old.version {
			return old, nil
		}
		if v.exists {
			time.Sleep(debounce - time.Since(v.modified).Abs())
		}
		if list, err := read(file, v, old.list); !errors.Is(err, errChanged) {
			return loaded{list, v}, err
		}
	}
	return loaded{}, fmt.Errorf("%s: %w", file.Path, errChanged)
}
