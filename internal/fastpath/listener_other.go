//go:build !linux

package fastpath

import (
	"errors"
	"time"
)

// Supported reports whether this system has a fast path.
const Supported = false

// Listener exists only on Linux.
type Listener struct{}

// Open fails on this system.
func Open(string, int, Handler) (*Listener, *Binding, error) { return nil, nil, errors.ErrUnsupported }

// Use is never reached, since Open fails.
func (*Listener) Use(h Handler) *Binding { return &Binding{handler: h} }

// Yield is never reached, since Open fails.
func (*Listener) Yield() {}

// Close is never reached, since Open fails.
func (*Listener) Close(time.Duration) {}

// Unstick has nothing to do without a fast path.
func Unstick() {}
