package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// setUpMounts covers the host's Unix sockets, and mends what the namespaces would break.
func setUpMounts(s spec) error {
	// The host's later mounts still appear inside, and none of these appears outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return namespaceError("cannot change mounts", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return advise("cannot mount /proc", err, procAdvice)
	}
	workDir, err := unix.Getwd()
	if err != nil {
		return fmt.Errorf("cannot find the working directory: %w", err)
	}
	for _, path := range s.HostSockets {
		if err := coverSocket(path); err != nil {
			return fmt.Errorf("cannot cover the socket %q: %w", path, err)
		}
	}
	replaceResolvConf()
	addHostName()
	if s.UserNamespace {
		adoptSSHConfig(getenv(s.Env, "HOME"))
	}
	kept := openAll(neededPaths(s.Config, workDir))
	_, inCovered := below("/proc", workDir)
	for _, folder := range socketFolders(s.Env) {
		if _, ok := below(folder.path, workDir); ok {
			inCovered = true
		}
		if err := folder.cover(); err != nil {
			return fmt.Errorf("cannot cover %q: %w", folder.path, err)
		}
	}
	for _, file := range kept {
		if err := restore(file); err != nil {
			return fmt.Errorf("cannot keep %q: %w", file.Name(), err)
		}
	}
	if inCovered {
		return reenter(workDir)
	}
	return nil
}

// coverSocket mounts /dev/null on a socket, so that a connection to it is refused.
func coverSocket(path string) error {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return nil //nolint:nilerr // It is gone, or beyond the command's reach too.
	}
	if err := unix.Mount(os.DevNull, path, "", unix.MS_BIND, ""); err != unix.ENOENT {
		return err
	}
	return nil
}

// folder is a place where the host's services make sockets.
type folder struct {
	path string
	mode fs.FileMode
}

// socketFolders returns the folders to cover, each before those that may lie below it.
func socketFolders(env []string) []folder {
	const shared, private = fs.ModeSticky | 0o777, 0o700
	tmux := "tmux-" + strconv.Itoa(os.Getuid())
	paths := []string{
		"/run", "/var/run", provide("/tmp/.X11-unix", shared), provide("/tmp/.ICE-unix", shared),
		// A server that is started from another shell may not have the variable.
		provide(filepath.Join("/tmp", tmux), private), provide(filepath.Join(cmp.Or(getenv(env, "TMUX_TMPDIR"), "/tmp"), tmux), private),
	}
	// Some set XDG_RUNTIME_DIR to /tmp or their home, which the command needs.
	runtimeDir := provide(getenv(env, "XDG_RUNTIME_DIR"), private)
	if info, err := os.Stat(runtimeDir); err == nil && info.Mode().Perm() == private && filepath.Clean(runtimeDir) != filepath.Clean(getenv(env, "HOME")) {
		paths = append(paths, runtimeDir)
	}
	var folders []folder
	for _, path := range paths {
		path, _ = filepath.EvalSymlinks(path)
		info, err := os.Stat(path)
		if err == nil && info.IsDir() && !slices.ContainsFunc(folders, func(f folder) bool { return f.path == path }) {
			folders = append(folders, folder{path, info.Mode().Perm()})
		}
	}
	return folders
}

// provide makes a missing folder on the host as its server would, and returns path. Only a folder
// that exists can be covered, and a server that starts later takes the one that it finds.
func provide(path string, mode fs.FileMode) string {
	if _, covered := below("/run", path); !covered && filepath.IsAbs(path) && os.Mkdir(path, mode) == nil {
		_ = os.Chmod(path, mode) // The umask has had its say.
	}
	return path
}

// cover puts an empty folder in f's place. Symbolic links stay, such as NixOS's /run/current-system.
func (f folder) cover() error {
	entries, err := os.ReadDir(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		// It lies below one that is covered.
		return os.MkdirAll(f.path, f.mode)
	}
	links := map[string]string{}
	for _, entry := range entries {
		if path := filepath.Join(f.path, entry.Name()); entry.Type() == fs.ModeSymlink {
			links[path], _ = os.Readlink(path)
		}
	}
	if err := unix.Mount("tmpfs", f.path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=%o", f.mode)); err != nil {
		return err
	}
	for path, target := range links {
		_ = os.Symlink(target, path)
	}
	return nil
}

// neededPaths returns what must stay in sight although it may lie in a covered folder.
func neededPaths(config Config, workDir string) []string {
	paths := slices.Concat(
		[]string{workDir, getenv(config.Env, "HOME"), resolvConf, "/run/media", "/run/secrets", "/run/lock"},
		filepath.SplitList(getenv(config.Env, "PATH")),
		config.Sockets,
	)
	if tmp := getenv(config.Env, "TMPDIR"); tmp != getenv(config.Env, "XDG_RUNTIME_DIR") {
		paths = append(paths, tmp)
	}
	// A plain file that an argument or a variable names, such as KUBECONFIG, holds no socket.
	for _, word := range slices.Concat(config.Command, config.Env) {
		if _, value, ok := strings.Cut(word, "="); ok {
			word = value
		}
		if !filepath.IsAbs(word) {
			continue
		}
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() {
			paths = append(paths, word)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) })
}

// openAll returns handles on the paths that exist: first on where their links lead, then
// on the paths as they are written, and in both groups parents first.
func openAll(paths []string) []*os.File {
	var targets []string
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			targets = append(targets, target)
		}
	}
	var files []*os.File
	for _, path := range slices.Concat(unique(targets), unique(paths)) {
		if fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			files = append(files, os.NewFile(uintptr(fd), path))
		}
	}
	return files
}

// restore mounts a file from openAll at its old path, if a cover has hidden it, and closes it.
// The covers on sockets below it come along.
func restore(file *os.File) error {
	defer file.Close()
	path := file.Name()
	// A link that is still there cannot be mounted on. Its target has had its own turn.
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if os.MkdirAll(filepath.Dir(path), 0o755) != nil {
		return nil // So it is with a link further up the path.
	}
	if info.IsDir() {
		err = os.Mkdir(path, 0o755)
	} else {
		err = os.WriteFile(path, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return unix.Mount("/proc/self/fd/"+strconv.Itoa(int(file.Fd())), path, "", unix.MS_BIND|unix.MS_REC, "")
}

// reenter looks the working directory up again. From the old one, ".." would lead beneath the cover.
func reenter(workDir string) error {
	before, err := os.Stat(".")
	if err != nil {
		return err
	}
	if after, err := os.Stat(workDir); err != nil || !os.SameFile(before, after) {
		return fmt.Errorf("the working directory %q is covered, since the host's sockets live there; start from another", workDir)
	}
	return os.Chdir(workDir)
}
