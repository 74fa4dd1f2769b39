package verdict

import (
	"slices"
	"strconv"
	"strings"
)

// StatusQuestion is the CH TXT name at which a guard describes itself.
// No target is spelled like it, since "status" is not a port.
const StatusQuestion = "dnsguard:status."

// Status is what a guard says about itself.
type Status struct {
	Fenced    bool   // a fence stands, and the asker is inside it
	ExemptUID uint32 // the user that the fence lets through, if Fenced
}

// Strings returns the strings of the status's TXT record.
func (s Status) Strings() []string {
	if !s.Fenced {
		return []string{"guard=dnsguard", "fence=off"}
	}
	return []string{"guard=dnsguard", "fence=on", "exempt_uid=" + strconv.FormatUint(uint64(s.ExemptUID), 10)}
}

// ParseStatus reads what Strings returns.
func ParseStatus(txt []string) (Status, error) {
	if len(txt) == 0 || txt[0] != "guard=dnsguard" {
		return Status{}, ErrNoVerdict
	}
	if !slices.Contains(txt, "fence=on") {
		return Status{}, nil
	}
	for _, field := range txt {
		if value, ok := strings.CutPrefix(field, "exempt_uid="); ok {
			if uid, err := strconv.ParseUint(value, 10, 32); err == nil {
				return Status{Fenced: true, ExemptUID: uint32(uid)}, nil
			}
		}
	}
	return Status{}, ErrNoVerdict
}
