//go:build !linux

package fence

import (
	"errors"
	"runtime"
)

func openKernel(Observer) (kernel, error) {
	return nil, errors.New("the fence needs Linux and its nftables, and this is " + runtime.GOOS + ": run the guard in a Linux container")
}

// Confining reports false, since only Linux has a fence.
func Confining() (Exempt, bool) { return Exempt{}, false }

// Exists reports false, since only Linux has a fence.
func Exists() bool { return false }
