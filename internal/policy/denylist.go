package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// denyReader reads the forms in which deny lists are published: names, wildcards,
// addresses, hosts files and Adblock lists. A file may mix them.
type denyReader struct {
	list      *List
	adblock   bool // an Adblock header came, so odd lines are URL patterns and not typos
	pending   []denial
	firstWord string // of a list that has named no host so far
}

// insert gathers rules into batches, except at the limit, where each one's count matters.
func (d *denyReader) insert(p Pattern, number int) {
	const batchSize = 128
	if !d.list.namesHosts {
		d.list.namesHosts = p.Host.Parent() != "" || isTopLevel(p.Host)
		if d.firstWord == "" {
			d.firstWord = strings.Clone(string(p.Host))
		}
	}
	d.pending = append(d.pending, denialOf(p, number))
	if len(d.pending) == batchSize || d.list.Len()+len(d.pending) > MaxRules {
		d.flush()
	}
}

func (d *denyReader) flush() {
	d.list.Deny.insertAll(d.pending)
	d.pending = d.pending[:0]
}

func (d *denyReader) read(line string, number int) error {
	if verdict.IsHost(line) && !d.adblock && !verdict.Host(line).Numeric() {
		d.insert(Pattern{Host: verdict.Host(line)}, number)
		return nil
	}
	skipped := &d.list.Skipped
	switch {
	case line[0] == '!' || line[0] == '[' && line[len(line)-1] == ']' && !strings.Contains(line, "::"):
		d.adblock = true
		skipped.NoHost++
		return nil
	case line[0] == ';': // Lists of addresses have comments of this kind.
		skipped.NoHost++
		return nil
	case isCosmetic(line):
		skipped.NotForDNS++
		return nil
	}
	word, rest := cutWord(cutComment(line))
	if rest != "" && rest[0] != ';' {
		addr, notAddr := netip.ParseAddr(word)
		// Lists such as IPsum give each address a count.
		if isCount(rest) && !isSink(addr) && d.addRange(word, number) {
			return nil
		}
		if notAddr == nil {
			return d.readHosts(addr, rest, number)
		}
	}
	switch {
	case isAdblockRule(word):
		return d.readAdblock(word, number)
	case (rest == "" || rest[0] == ';') && d.addRange(word, number):
	case d.adblock && rest == "" && !strings.HasPrefix(word, "*.") && !strings.HasPrefix(word, "**."):
		return d.readAdblock(word, number)
	case d.adblock && verdict.Host(word).Numeric():
		return tolerated{errWords(line)}
	case d.adblock:
		if rest != "" || d.addName(word, number) != nil {
			skipped.NotForDNS++
		}
	default:
		return d.readName(line, word, rest, number)
	}
	return nil
}

func isCount(s string) bool { return strings.Trim(s, "0123456789") == "" }

// otherForms are the forms of a published list that are not read.
var otherForms = []struct {
	name string
	line *regexp.Regexp
}{
	{"Unbound's syntax", regexp.MustCompile(`^(server:$|local-(zone|data):)`)},
	{"a response policy zone (RPZ)", regexp.MustCompile(`(?i)(^|\s)(CNAME|SOA|NS)\s`)},
	{"dnsmasq's syntax", regexp.MustCompile(`^\S*=/`)},
	{"BIND's syntax", regexp.MustCompile(`^zone\s+"`)},
}

// readName reads the line of a plain list, and says what is wrong with it if it is no name.
func (d *denyReader) readName(line, word, rest string, number int) error {
	err := errMoreWords
	if rest == "" {
		err = d.addName(word, number)
	}
	if err == nil {
		return nil
	}
	for _, form := range otherForms {
		if form.line.MatchString(line) {
			return fmt.Errorf("%.80q is %s: download the list as names, as a hosts file or in Adblock form", line, form.name)
		}
	}
	if rest != "" {
		return errWords(line)
	}
	// Stored lists hold such addresses, and must go on loading.
	isAddress := errors.Is(err, errMistypedAddress)
	if addr, _, isRange := strings.Cut(word, "/"); isRange && verdict.Host(addr).Numeric() {
		_, err = ParseCIDR(word)
		isAddress = true
	}
	if isAddress {
		return tolerated{err}
	}
	return err
}

var (
	errMoreWords       = errors.New("more than one word")
	errMistypedAddress = errors.New("is neither a name nor an address")
)

func errMistyped(word string) error {
	return fmt.Errorf("%.80q %w: write 192.0.2.1 or 192.0.2.0/24, with numbers up to 255 and no leading zeros", word, errMistypedAddress)
}

func hasInnerDot(name string) bool { return strings.Contains(strings.Trim(name, "."), ".") }

// addName adds a name. Publishers write *.NAME, and Squid's lists .NAME, for the name with all below it.
func (d *denyReader) addName(name string, number int) error {
	if strings.HasPrefix(name, ".") && hasInnerDot(name) {
		name = name[1:]
	}
	pattern, err := ParseDenyPattern(name)
	if errors.Is(err, errAddress) {
		return errMistyped(name)
	}
	if err != nil {
		return err
	}
	if pattern.Reach == OneLabel {
		pattern.Reach = Exact
	}
	d.insert(pattern, number)
	return nil
}

// addRange adds a word that is an address or a CIDR, and reports whether it was one.
func (d *denyReader) addRange(word string, number int) bool {
	if word == "" || !strings.Contains(word, ":") && (word[0] < '0' || word[0] > '9') {
		return false
	}
	prefix, err := ParseCIDR(strings.Trim(word, "[]"))
	if err != nil {
		return false
	}
	if _, repeated := d.list.Deny.ranges.Get(prefix); !repeated {
		d.list.Deny.ranges.Insert(prefix, uint32(number))
	}
	d.list.namesHosts = true
	return true
}
