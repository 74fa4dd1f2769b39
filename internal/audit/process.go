package audit

var process Outputs

// Open serves plugin/guard until it has a service.
func Open(c Config) (*Log, error) { return process.Open(c) }

// Dropped serves plugin/guard until it has a service.
func Dropped() uint64 { return process.Dropped() }
