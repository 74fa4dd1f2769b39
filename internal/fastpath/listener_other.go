//go:build !linux

package fastpath

import "errors"

// Supported reports whether this system has a fast path.
const Supported = false

// Listener exists only on Linux.
type Listener struct{}

// Open fails on this system.
func Open(string, int) (*Listener, error) { return nil, errors.ErrUnsupported }

// Use is never reached, since Open fails.
func (*Listener) Use(h Handler) (*Binding, error) { return &Binding{handler: h}, errors.ErrUnsupported }

// Close is never reached, since Open fails.
func (*Listener) Close() {}

// Yield is never reached, since Open fails.
func (*Listener) Yield() {}
