package sandbox

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// The namespaces themselves are tested through the binary, in test/run.

func TestFilterCoversEveryCallingConvention(t *testing.T) {
	const allowed = 0
	for processor, conventions := range abis {
		vm, err := bpf.NewVM(newFilter(conventions))
		if err != nil {
			t.Fatal(err)
		}
		errnoOf := func(arch, call, arg0, arg1 uint32) unix.Errno {
			// The virtual machine loads words as a packet filter does.
			data := make([]byte, 64)
			for offset, word := range map[int]uint32{offsetArch: arch, offsetCall: call, offsetArg0: arg0, offsetArg1: arg1} {
				binary.BigEndian.PutUint32(data[offset:], word)
			}
			verdict, _ := vm.Run(data)
			if verdict != unix.SECCOMP_RET_ALLOW && verdict&^unix.SECCOMP_RET_DATA != unix.SECCOMP_RET_ERRNO {
				t.Fatalf("the verdict is %#x", verdict)
			}
			return unix.Errno(verdict & unix.SECCOMP_RET_DATA)
		}
		for _, a := range conventions {
			for _, c := range []struct {
				call, arg0, arg1 uint32
				want             unix.Errno
			}{
				{a.ioctl, 0, unix.TIOCSTI, unix.EPERM},
				{a.ioctl, 0, unix.TIOCLINUX, unix.EPERM},
				{a.ioctl, 0, unix.TIOCGWINSZ, allowed},
				{a.socket, unix.AF_INET6, 0, allowed},
				{a.socket, unix.AF_VSOCK, 0, unix.EAFNOSUPPORT},
				{a.socket, unix.AF_BLUETOOTH, 0, unix.EAFNOSUPPORT},
				{a.socket | x32Bit, unix.AF_VSOCK, 0, unix.ENOSYS},
				{a.socketcall, socketcallSocket, 0, unix.ENOSYS},
				{a.requestKey, 0, 0, unix.ENOSYS},
				{unix.SYS_IO_URING_SETUP, 0, 0, unix.ENOSYS},
				{1, unix.AF_VSOCK, unix.TIOCSTI, allowed},
			} {
				if got := errnoOf(a.arch, c.call, c.arg0, c.arg1); got != c.want {
					t.Errorf("%s, ABI %#x: %+v gives %v", processor, a.arch, c, got)
				}
			}
		}
		if errnoOf(unix.AUDIT_ARCH_S390X, 1, 0, 0) == allowed {
			t.Errorf("%s: an unknown ABI is allowed", processor)
		}
	}
}

func TestFilterHasThisProcessorsNumbers(t *testing.T) {
	for _, a := range abis[runtime.GOARCH][:min(1, len(abis[runtime.GOARCH]))] {
		if a.ioctl != unix.SYS_IOCTL || a.socket != unix.SYS_SOCKET || a.requestKey != unix.SYS_REQUEST_KEY {
			t.Errorf("%+v", a)
		}
	}
}

func FuzzBoundNames(f *testing.F) {
	for _, name := range []string{"run/a.sock", "two words ", "two\nlines", "ends\n", "\xff\r"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		name = "/" + name
		const row = "0000000000000000: 00000002 00000000 00010000 0001 01 %5d%s\n"
		table := "Num       RefCount Protocol Flags    Type St Inode Path\n" +
			fmt.Sprintf(row, 7, "") + fmt.Sprintf(row, 8, " @abstract") + fmt.Sprintf(row, 1234567, " "+name) + fmt.Sprintf(row, 9, " relative")
		got := boundNames(table)
		// A name that spells a row of its own is lost, but hides no other.
		if !slices.Contains(got, "relative") || !strings.Contains(name, ": ") && !slices.Equal(got, []string{name, "relative"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestAliases(t *testing.T) {
	mounts := []*mountinfo.Info{
		{Minor: 1, Root: "/", Mountpoint: "/"},
		{Minor: 2, Root: "/@home", Mountpoint: "/home"},
		{Minor: 2, Root: "/", Mountpoint: "/mnt/pool"},
		{Minor: 2, Root: "/@home/me/app", Mountpoint: "/srv/app"},
		{Minor: 2, Root: "/@home/me/ap", Mountpoint: "/srv/other"},
	}
	for path, want := range map[string][]string{
		"/home/me/app/s": {"/mnt/pool/@home/me/app/s", "/srv/app/s"},
		"/srv/app/s":     {"/home/me/app/s", "/mnt/pool/@home/me/app/s"},
		"/homely/s":      nil,
	} {
		if got := aliases(path, mounts); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestSSHIncludes(t *testing.T) {
	got := sshIncludes("# Include no\r\n\tinclude=a.d/*.conf\r\nHost x\n  Include \"/b\" ~/c\nIncludes d\n", "/etc/ssh", "/home/me")
	if want := []string{"/etc/ssh/a.d/*.conf", "/b", "/home/me/c"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestLastMessageOutlivesAnUnreadSignal(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	guard, _ := newLink(pair[0])
	first, _ := newLink(pair[1])
	defer guard.Close()
	_ = guard.send(message{kind: kindSignal})
	_ = first.send(message{kind: kindExited, value: 7})
	_ = first.Close()
	if m, err := guard.receive(); err != nil || m.kind != kindExited || m.value != 7 {
		t.Errorf("got %+v, %v", m, err)
	}
}
