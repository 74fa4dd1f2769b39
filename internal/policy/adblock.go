package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// This file reads the rules of AdGuard's "DNS filtering rules syntax", and those
// of a browser's list that block a whole host.

// isAdblockRule reports whether a word is Adblock syntax, whatever list it stands in.
func isAdblockRule(word string) bool {
	return word != "" && (strings.ContainsAny(word[:1], "|@/") || strings.ContainsAny(word, "$^") || strings.HasPrefix(word, "://"))
}

func (d *denyReader) readAdblock(rule string, number int) error {
	skipped := &d.list.Skipped
	mask, list, _ := strings.Cut(rule, "$")
	options := readOptions(list)
	if strings.HasPrefix(rule, "@@") || options.badFilter {
		skipped.Exceptions++
		return nil
	}
	name, below, ok := hostOfMask(mask)
	if !ok || !options.wholeHost() {
		skipped.NotForDNS++
		return nil
	}
	if !below && d.addRange(name, number) {
		return nil
	}
	host, err := verdict.ParseHost(name)
	switch {
	case err == nil && host.Numeric() && !below:
		return tolerated{errMistyped(name)}
	case err != nil && onlyNameBytes.MatchString(name):
		return tolerated{err}
	case err != nil || host.Numeric():
		skipped.NotForDNS++
	case options.except != nil:
		d.addPartial(verdict.Host(strings.Clone(string(host))), partialDenial{number, below, options.except})
	case below:
		d.insert(Pattern{Reach: AnyDepth, Host: host}, number)
	default:
		d.insert(Pattern{Host: host}, number)
	}
	return nil
}

// onlyNameBytes tells a mistyped name from a glob or a piece of a URL.
var onlyNameBytes = regexp.MustCompile(`^[\w.-]+$`)

func (d *denyReader) addPartial(host verdict.Host, denial partialDenial) {
	set := d.list.Deny
	if set.partial == nil {
		set.partial = map[verdict.Host][]partialDenial{}
	}
	set.partial[host] = append(set.partial[host], denial)
	d.list.namesHosts = true
}

// hostStarts are the ways in which a mask says that a host's name starts here.
var hostStarts = []string{"||", "|https://", "|http://", "|*://", "https://", "http://", "*://", "://", "|"}

// hostOfMask returns the host that a mask matches as a whole, and whether it matches only the names below that.
func hostOfMask(mask string) (name string, below, ok bool) {
	name, anchored := mask, false
	for _, start := range hostStarts {
		if name, anchored = strings.CutPrefix(mask, start); anchored {
			break
		}
	}
	ended := strings.HasSuffix(name, "^") || strings.HasSuffix(name, "|")
	name = strings.TrimSuffix(strings.TrimSuffix(name, "|"), "^")
	if rest, wild := strings.CutPrefix(strings.TrimPrefix(name, "*"), "."); wild {
		// Without an end, ".ads.js" is a piece of a URL.
		return rest, true, ended || anchored && hasInnerDot(rest) && !strings.HasSuffix(rest, ".")
	}
	switch {
	case ended && anchored:
		return name, false, true
	case strings.HasSuffix(name, "."): // "||ads.example." is the start of a name.
		return "", false, false
	default: // "||ads" and "-ads.example^" are pieces of names too.
		return name, false, hasInnerDot(name) && name[0] != '-'
	}
}

// options is what the modifiers after a rule's $ come to.
type options struct {
	document  bool // it blocks a visit to the host
	someTypes bool // it names kinds of request, such as scripts
	narrowed  bool // it holds only for some clients, record types or pages, or does something else than block
	badFilter bool
	except    []verdict.Host
}

func (o *options) wholeHost() bool { return !o.narrowed && (o.document || !o.someTypes) }

var (
	requestTypes = []string{"popup", "subdocument", "frame", "script", "image", "stylesheet", "css", "font", "media", "object", "ping", "websocket", "xmlhttprequest", "xhr", "other"}
	// blockingRewrites are the values of dnsrewrite that leave a client no host to reach.
	blockingRewrites = []string{
		"REFUSED", "NXDOMAIN", "SERVFAIL", "NOERROR", "REFUSED;;", "NXDOMAIN;;", "SERVFAIL;;", "NOERROR;;",
		"0.0.0.0", "127.0.0.1", "::", "::1", "NOERROR;A;0.0.0.0", "NOERROR;A;127.0.0.1", "NOERROR;AAAA;::", "NOERROR;AAAA;::1",
	}
)

func readOptions(list string) (o options) {
	if list == "" {
		return o
	}
	for option := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(option, "=")
		switch name = strings.ToLower(name); name {
		case "important", "match-case", "reason":
		case "all", "document", "doc":
			o.document = true
		case "badfilter":
			o.badFilter = true
		case "dnsrewrite":
			o.narrowed = o.narrowed || !slices.Contains(blockingRewrites, value)
		case "denyallow":
			for word := range strings.SplitSeq(value, "|") {
				if host, err := verdict.ParseHost(strings.Clone(word)); err == nil {
					o.except = append(o.except, host)
				}
			}
		default:
			o.someTypes = true
			o.narrowed = o.narrowed || !slices.Contains(requestTypes, name)
		}
	}
	return o
}
