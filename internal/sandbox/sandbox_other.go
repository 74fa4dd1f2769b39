//go:build !linux

package sandbox

import "errors"

var errUnsupported = errors.New(`run needs Linux; on this system, put a "proxy" line in the guard block and point HTTPS_PROXY at it (see docs/proxy.md)`)

// Sandbox exists only on Linux.
type Sandbox struct{}

// Start fails.
func Start(Config) (*Sandbox, error) { return nil, errUnsupported }

// Listeners fails.
func (*Sandbox) Listeners() (Listeners, error) { return Listeners{}, errUnsupported }

// Run fails.
func (*Sandbox) Run() (Exit, error) { return Exit{}, errUnsupported }

// Close does nothing.
func (*Sandbox) Close() {}

// Raise does nothing.
func (Exit) Raise() {}
