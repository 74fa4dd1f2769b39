package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/dnsguard/dnsguard/internal/cidr"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const profileWord = "profile"

// maxProfiles bounds the metrics, of which each profile has its own.
const maxProfiles = 4096

// The metadata labels that describe a client's pod.
const (
	PodPrefix    = "kubernetes/client-"
	PodNamespace = PodPrefix + "namespace"
	PodName      = PodPrefix + "pod-name"
	PodLabel     = PodPrefix + "label/"
	// PodNamespaceLabel is followed by the key of a label on the pod's Namespace.
	PodNamespaceLabel = PodPrefix + "namespace-label/"
)

var (
	profileName      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	metadataLabel    = regexp.MustCompile(`^[^/]+/.+$`)
	profileDirective = directive[Config]{"NAME { ... }", 1, 1, false, parseProfile}
)

// profileDirectives stand only in a profile.
var profileDirectives = map[string]directive[policy.ProfileSpec]{
	"from":     {"CIDR... or: from metadata LABEL VALUE...", 1, many, false, parseFrom},
	"direct":   {"", 0, 0, true, parseDirect},
	"delegate": {"any|NAME[:PORTS]...", 1, many, false, parseDelegate},
}

func parseProfile(c *Config, l *Line) error {
	profile := &policy.ProfileSpec{Name: l.Args[0], At: l.At}
	switch {
	case l.Block == nil:
		return fmt.Errorf("its lines go between braces: write profile %s { ... }", profile.Name)
	case !profileName.MatchString(profile.Name):
		return fmt.Errorf("%q is not a name: use up to 63 letters, digits, '.', '-' and '_'", profile.Name)
	case len(c.Policy.Profiles) == maxProfiles:
		return fmt.Errorf("a guard has %d profiles at most", maxProfiles)
	}
	for _, other := range c.Policy.Profiles {
		if strings.EqualFold(other.Name, profile.Name) {
			return fmt.Errorf("%s is already defined at %s: merge the two, or rename one", profile.Name, other.At)
		}
	}
	c.Policy.Profiles = append(c.Policy.Profiles, profile)
	seen := map[string]verdict.Origin{}
	for _, inner := range l.Block {
		var err error
		if d, ok := groupDirectives[inner.Word]; ok {
			err = d.apply(&group{&profile.Group, c}, inner, seen)
		} else if d, ok := profileDirectives[inner.Word]; ok {
			err = d.apply(profile, inner, seen)
		} else {
			err = errUnknown(inner)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parseFrom(p *policy.ProfileSpec, l *Line) error {
	if !strings.EqualFold(l.Args[0], "metadata") {
		prefixes, err := parseEach(l.Args, policy.ParseCIDR)
		ranges := new(cidr.Set)
		for _, prefix := range prefixes {
			ranges.Insert(prefix)
		}
		p.From = append(p.From, ranges)
		return err
	}
	if len(l.Args) < 3 || !metadataLabel.MatchString(l.Args[1]) {
		return errors.New("write this line as: from metadata PLUGIN/LABEL VALUE..., such as from metadata kubernetes/client-namespace agents")
	}
	if err := checkPodLabel(l.Args[1]); err != nil {
		return err
	}
	p.Labels = append(p.Labels, policy.LabelMatch{Label: l.Args[1], Values: l.Args[2:], At: l.At})
	return nil
}

// checkPodLabel refuses a misspelt label, which would send its pods on to a later profile.
func checkPodLabel(label string) error {
	hasKey := func(prefix string) bool { return strings.HasPrefix(label, prefix) && label != prefix }
	if !strings.HasPrefix(label, "kubernetes/") || label == PodNamespace || label == PodName || hasKey(PodLabel) || hasKey(PodNamespaceLabel) {
		return nil
	}
	return fmt.Errorf("%q does not describe the client's pod: use %s, %s, %sKEY or %sKEY", label, PodNamespace, PodName, PodLabel, PodNamespaceLabel)
}

func parseDirect(p *policy.ProfileSpec, _ *Line) error {
	p.Direct = true
	return nil
}

func parseDelegate(p *policy.ProfileSpec, l *Line) error {
	_, err := parseNames(l, func(word string) (string, error) { return word, p.AddDelegate(word, l.At) })
	return err
}
