//go:build !linux

package fastpath

import "errors"

// Supported reports whether this system has a fast path.
const Supported = false

// Open fails on this system.
func Open(Protocol, string, int, Handler) (Listener, *Binding, error) {
	return nil, nil, errors.ErrUnsupported
}

// Unstick has nothing to do without a fast path.
func Unstick() {}
