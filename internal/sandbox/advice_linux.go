package sandbox

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

const (
	limitAdvice = `User namespaces are switched off here, or used up. As root:
  sysctl -w user.max_user_namespaces=15000 user.max_net_namespaces=15000`

	forbiddenAdvice = `User namespaces are forbidden here, or their capabilities are withheld. To mend that:
  Ubuntu 24.04 and later: install the .deb, whose AppArmor profile allows them to dnsguard alone,
    or as root: sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
  Docker: add --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
  Debian and Arch kernels that have the switch: as root, sysctl -w kernel.unprivileged_userns_clone=1
Where you can change none of these, use the guard's "proxy" line.`

	procAdvice = `Parts of /proc are masked here, and the kernel then mounts no new one. To mend that:
  Docker: add --security-opt systempaths=unconfined
  Podman: add --security-opt unmask=ALL`

	nftablesAdvice = `The kernel must have nftables with NAT. As root:
  modprobe -a nf_tables nft_chain_nat nft_redir`
)

// namespaceError adds the fix to an error that shows a ban on namespaces.
func namespaceError(what string, err error) error {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EUSERS):
		return advise(what, err, limitAdvice)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS):
		return advise(what, err, forbiddenAdvice)
	default:
		return fmt.Errorf("%s: %w", what, err)
	}
}

func advise(what string, err error, advice string) error {
	// The path is that of the program itself, and would only mislead.
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s (%w), so the command was not run.\n%s", what, err, advice)
}
