//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// checkLog says what the log of a stopped server lacks, or nothing if it is whole.
// If the load was denied names, each must be there: a lost query may or may not be.
func (p *process) checkLog(denied bool, load tally) (fault string, err error) {
	file := logFile
	if p.server == coredns || p.server == dnsmasq {
		file = outputFile
	}
	text, err := os.ReadFile(p.path(file))
	if err != nil {
		return "", err
	}
	if p.server != dnsguard {
		if logged := bytes.Count(text, []byte(deniedZone)); logged < load.right {
			return fmt.Sprintf("logged %d of %d denials", logged, load.right), nil
		}
		return "", nil
	}
	if gaps := bytes.Count(text, []byte(`"gap"`)); gaps > 0 {
		return fmt.Sprintf("has %d gaps in its audit log", gaps), nil
	}
	if !denied {
		return "", nil
	}
	audited := 0
	for line := range bytes.Lines(text) {
		var decision struct {
			Reason verdict.Reason
			Count  int
		}
		if err := json.Unmarshal(line, &decision); err != nil {
			return "", fmt.Errorf("the audit line %q: %w", line, err)
		}
		if decision.Reason == verdict.DomainDenied {
			audited += decision.Count
		}
	}
	if audited < load.right || audited > load.right+load.lost {
		return fmt.Sprintf("audited %d denials for %d made", audited, load.right), nil
	}
	return "", nil
}
