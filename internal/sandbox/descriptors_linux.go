package sandbox

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// connectStreams gives cmd this process's standard streams. One that could be turned into a
// way out is copied through a pipe instead.
func connectStreams(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// Package exec makes a pipe for whatever is not an *os.File.
	if leadsOut(1) {
		cmd.Stdout = struct{ io.Writer }{os.Stdout}
	}
	if leadsOut(2) {
		cmd.Stderr = struct{ io.Writer }{os.Stderr}
	}
	if !leadsOut(0) {
		return nil
	}
	// Wait would wait for package exec's own copy, which ends only with the input.
	cmd.Stdin = nil
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(pipe, os.Stdin)
		_ = pipe.Close()
	}()
	return nil
}

// leadsOut reports whether fd is a folder, from which paths lead past the mounts, or a socket that
// can be pointed elsewhere in the host's network. Only a connected Unix stream cannot, which is
// what Node.js gives its children.
func leadsOut(fd int) bool {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return stat.Mode&unix.S_IFMT == unix.S_IFDIR
	}
	peer, _ := unix.Getpeername(fd)
	_, isUnix := peer.(*unix.SockaddrUnix)
	socketType, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return !isUnix || socketType != unix.SOCK_STREAM
}

// closeDescriptorsOnExec keeps from the command all inherited descriptors but the standard streams,
// pipes and plain files. Those serve a shell's <(...) and make's job server.
func closeDescriptorsOnExec() error {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 && !isPipeOrFile(fd) {
			unix.CloseOnExec(fd)
		}
	}
	return nil
}

func isPipeOrFile(fd int) bool {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return false
	}
	// Handles on namespaces and processes pass for plain files, but have no path.
	target, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	fileType := stat.Mode & unix.S_IFMT
	return fileType == unix.S_IFIFO || fileType == unix.S_IFREG && strings.HasPrefix(target, "/")
}
