package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// findHostSockets returns the absolute paths of the sockets that stay open, and every path that it
// can find to another Unix socket of the host.
func findHostSockets(open, env []string) (absolute, covered []string, err error) {
	var openFiles []fs.FileInfo
	for _, path := range open {
		info, err := os.Stat(path)
		if err != nil || info.Mode().Type() != fs.ModeSocket {
			return nil, nil, fmt.Errorf("%q is not a Unix socket", path)
		}
		if path, err = filepath.Abs(path); err != nil {
			return nil, nil, err
		}
		absolute, openFiles = append(absolute, path), append(openFiles, info)
	}
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, nil, fmt.Errorf("cannot list the host's Unix sockets: %w", err)
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot list the host's mounts: %w", err)
	}
	for _, path := range slices.Concat(locate(boundNames(string(table))), foreignSockets(env, mounts)) {
		info, err := os.Stat(path)
		if err != nil || info.Mode().Type() != fs.ModeSocket {
			continue
		}
		if slices.ContainsFunc(openFiles, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		if path, err = filepath.EvalSymlinks(path); err == nil {
			covered = append(append(covered, path), aliases(path, mounts)...)
		}
	}
	return absolute, unique(covered), nil
}

func unique(paths []string) []string {
	slices.Sort(paths)
	return slices.Compact(paths)
}

// boundNames returns the file names in /proc/net/unix. The kernel prints them as they
// are, so a line that is no row continues the name before it.
func boundNames(table string) []string {
	row := regexp.MustCompile(`^[0-9a-f]+: (?:[0-9A-F]+ ){5} *[0-9]+ ?`)
	var names []string
	for line := range strings.Lines(table) {
		line = strings.TrimSuffix(line, "\n")
		if columns := row.FindString(line); columns != "" {
			names = append(names, line[len(columns):])
		} else if len(names) > 0 {
			names[len(names)-1] += "\n" + line
		}
	}
	// Abstract names end at the network namespace.
	return unique(slices.DeleteFunc(names, func(name string) bool { return name == "" || name[0] == '@' }))
}

// locate returns the paths at which sockets that were bound under these names may be now.
func locate(names []string) []string {
	var paths, workDirs, renamedIn []string
	for _, name := range names {
		if filepath.IsAbs(name) {
			paths = append(paths, name)
			// OpenSSH, for one, binds a temporary name and then moves the socket.
			if _, err := os.Lstat(name); err != nil {
				renamedIn = append(renamedIn, filepath.Dir(name))
			}
			continue
		}
		if workDirs == nil {
			workDirs = workingDirectories()
		}
		for _, dir := range workDirs {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	for _, dir := range unique(renamedIn) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() == fs.ModeSocket {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

// workingDirectories returns those of all processes that this user may look into.
func workingDirectories() []string {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	var dirs []string
	for _, link := range links {
		if dir, err := os.Readlink(link); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return unique(dirs)
}

// foreignSockets returns paths that may be sockets of another network namespace, which
// /proc/net/unix leaves out. In a container, those are mounted or named in the environment.
func foreignSockets(env []string, mounts []*mountinfo.Info) []string {
	paths := []string{"/run/docker.sock"}
	for _, entry := range env {
		_, value, _ := strings.Cut(entry, "=")
		value, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(value, "unix://"), "unix:path="), ",")
		if filepath.IsAbs(value) {
			paths = append(paths, value)
		}
	}
	for _, m := range mounts {
		if m.Root != "/" {
			paths = append(paths, m.Mountpoint)
		}
	}
	return paths
}

// aliases returns the paths at which other mounts of the same file system show the file at path.
func aliases(path string, mounts []*mountinfo.Info) []string {
	var home *mountinfo.Info
	var inFileSystem string
	for _, m := range mounts {
		if rest, ok := below(m.Mountpoint, path); ok && (home == nil || len(m.Mountpoint) >= len(home.Mountpoint)) {
			home, inFileSystem = m, filepath.Join(m.Root, rest)
		}
	}
	var paths []string
	for _, m := range mounts {
		if home == nil || m == home || m.Major != home.Major || m.Minor != home.Minor {
			continue
		}
		if rest, ok := below(m.Root, inFileSystem); ok {
			paths = append(paths, filepath.Join(m.Mountpoint, rest))
		}
	}
	return paths
}

// below reports whether path is dir or lies below it, and returns the rest of it.
func below(dir, path string) (string, bool) {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return rest, ok && (rest == "" || rest[0] == '/')
}
