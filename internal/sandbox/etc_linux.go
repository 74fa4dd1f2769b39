package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Nothing in this file confines the command, so a failure leaves the host's file in place.

const resolvConf = "/etc/resolv.conf"

// replaceResolvConf names loopback as the only server, and keeps the search list and options. Port 53 of every
// address leads to the guard, but a link-local server needs an interface that the sandbox lacks, and
// browsers take a well-known one as leave to use its DNS over HTTPS.
func replaceResolvConf() {
	old, err := os.ReadFile(resolvConf)
	if err != nil {
		return
	}
	content := []byte("nameserver 127.0.0.1\n")
	for line := range strings.Lines(string(old)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "nameserver") {
			content = append(content, line...)
		}
	}
	_ = replaceFile(resolvConf, content)
}

// addHostName puts the machine's name in /etc/hosts. Git and Java look it up, and where a daemon of the host
// would have answered, that would count as a blocked host.
func addHostName() {
	const hosts = "/etc/hosts"
	name, _ := os.Hostname()
	old, err := os.ReadFile(hosts)
	if err != nil {
		return
	}
	for line := range strings.Lines(string(old)) {
		if line, _, _ = strings.Cut(line, "#"); strings.Contains(line, name) && slices.Contains(strings.Fields(line), name) {
			return
		}
	}
	_ = replaceFile(hosts, append(old, "\n127.0.1.1 "+name+"\n"...))
}

// adoptSSHConfig replaces root's files among ssh's configuration with copies that the user owns. In a
// user namespace they appear as nobody's, and ssh stops at such a file with "Bad owner or permissions".
func adoptSSHConfig(home string) {
	seen := map[string]bool{}
	var adopt func(path, base string, checked bool)
	adopt = func(path, base string, checked bool) {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || seen[path] {
			return
		}
		seen[path] = true
		content, err := os.ReadFile(path)
		if err != nil {
			return
		}
		if checked && int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
			_ = replaceFile(path, content)
		}
		for _, pattern := range sshIncludes(string(content), base, home) {
			matches, _ := filepath.Glob(pattern)
			for _, match := range matches {
				adopt(match, base, true)
			}
		}
	}
	// The system's main file is the one whose owner ssh does not check.
	adopt("/etc/ssh/ssh_config", "/etc/ssh", false)
	adopt(filepath.Join(home, ".ssh/config"), filepath.Join(home, ".ssh"), true)
}

// sshIncludes returns the patterns of a file's Include lines, made absolute as ssh_config(5) says.
func sshIncludes(content, base, home string) []string {
	var patterns []string
	for line := range strings.Lines(content) {
		words := strings.Fields(strings.Replace(line, "=", " ", 1))
		if len(words) == 0 || !strings.EqualFold(words[0], "Include") {
			continue
		}
		for _, word := range words[1:] {
			word = strings.Trim(word, `"`)
			if rest, ok := strings.CutPrefix(word, "~/"); ok {
				word = filepath.Join(home, rest)
			} else if !filepath.IsAbs(word) {
				word = filepath.Join(base, word)
			}
			patterns = append(patterns, word)
		}
	}
	return patterns
}

// replaceFile mounts a read-only file with this content on path.
func replaceFile(path string, content []byte) error {
	// The new file needs a file system, which is mounted only until the file has a mount of its own.
	const scratch, name = "/etc", "/etc/file"
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, ""); err != nil {
		return err
	}
	mount := -1
	err := os.WriteFile(name, content, 0o444)
	if err == nil {
		mount, err = unix.OpenTree(unix.AT_FDCWD, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	}
	_ = unix.Unmount(scratch, unix.MNT_DETACH)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return unix.MoveMount(mount, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}
