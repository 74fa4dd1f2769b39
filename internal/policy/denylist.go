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
		if _, notAddr := netip.ParseAddr(word); notAddr == nil {
			d.readHosts(rest, number)
			return nil
		}
	}
	switch {
	case isAdblockRule(word):
		d.readAdblock(word, number)
	case (rest == "" || rest[0] == ';') && d.addRange(word, number):
	case d.adblock && rest == "" && !strings.HasPrefix(word, "*.") && !strings.HasPrefix(word, "**."):
		d.readAdblock(word, number)
	case d.adblock:
		if rest != "" || d.addName(word, number) != nil {
			skipped.NotForDNS++
		}
	default:
		return d.readName(line, word, rest, number)
	}
	return nil
}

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
	if errors.Is(err, errAddress) { // such as 127.1, which is neither a name nor a range
		d.list.Skipped.NoHost++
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
	if addr, _, isRange := strings.Cut(word, "/"); isRange && verdict.Host(addr).Numeric() {
		_, err = ParseCIDR(word)
	}
	return err
}

var errMoreWords = errors.New("more than one word")

// readHosts adds the names of a hosts-file line, except the machine's own:
// "127.0.0.1 local" must not deny cluster.local.
func (d *denyReader) readHosts(names string, number int) {
	added := false
	for names != "" {
		var name string
		name, names = cutWord(names)
		if hasInnerDot(name) && !strings.EqualFold(name, "localhost.localdomain") && d.addName(name, number) == nil {
			added = true
		}
	}
	if !added {
		d.list.Skipped.NoHost++
	}
}

func hasInnerDot(name string) bool { return strings.Contains(strings.Trim(name, "."), ".") }

// addName adds a name. Publishers write *.NAME, and Squid's lists .NAME, for the name with all below it.
func (d *denyReader) addName(name string, number int) error {
	if strings.HasPrefix(name, ".") && hasInnerDot(name) {
		name = name[1:]
	}
	pattern, err := ParseDenyPattern(name)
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
