package guard

import (
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/coredns/caddy"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// line is one line of a Corefile with the block that it opens. The dispenser's
// own NextBlock does not nest, and would let a profile swallow what follows it.
type line struct {
	word  string // in lower case
	args  []string
	at    verdict.Origin
	block []*line // nil if it opens none
}

// located is an error at a line of a Corefile.
type located struct {
	at  verdict.Origin
	err error
}

func (e *located) Error() string { return e.at.String() + ": " + e.err.Error() }
func (e *located) Unwrap() error { return e.err }

func errorAt(at verdict.Origin, format string, args ...any) error {
	return &located{at, fmt.Errorf(format, args...)}
}

// readLines reads up to the brace that closes the block, or to the end. CoreDNS has already checked that braces pair up.
func readLines(c *caddy.Controller) ([]*line, error) {
	lines := []*line{}
	var open *line // the line that a further word would belong to
	for c.Next() {
		at := verdict.Origin{File: c.File(), Line: c.Line()}
		switch word := c.Val(); {
		case word == "}":
			return lines, nil
		case word == "{" && open == nil:
			return nil, errorAt(at, "this { opens nothing: put it after guard or after profile NAME")
		case word == "{":
			var err error
			if open.block, err = readLines(c); err != nil {
				return nil, err
			}
			open = nil
		case word == "":
			return nil, errorAt(at, "a value is empty: is an environment variable unset?")
		case open != nil && open.at == at:
			open.args = append(open.args, word)
		default:
			open = &line{word: strings.ToLower(word), at: at}
			lines = append(lines, open)
		}
	}
	return lines, nil
}

// directive is one word of the guard block, which changes a T.
type directive[T any] struct {
	usage    string // what follows the word
	min, max int    // arguments
	once     bool
	parse    func(*T, *line) error
}

const many = 1 << 30

// apply checks the line's shape and parses it. seen has the earlier lines of the same block.
func (d directive[T]) apply(target *T, l *line, seen map[string]verdict.Origin) error {
	first, repeated := seen[l.word]
	seen[l.word] = l.at
	switch {
	case len(l.args) < d.min || len(l.args) > d.max || l.block != nil && l.word != "profile":
		return errorAt(l.at, "write this line as: %s", strings.TrimSpace(l.word+" "+d.usage))
	case repeated && d.once:
		return errorAt(l.at, "%s is already set at %s: keep one of the two", l.word, first)
	}
	err := d.parse(target, l)
	if _, isLocated := errors.AsType[*located](err); err != nil && !isLocated {
		return errorAt(l.at, "%s: %w", l.word, err)
	}
	return err
}

// errUnknown is the error for a word that has no meaning where it stands.
func errUnknown(l *line) error {
	if _, top := topDirectives[l.word]; top || l.word == "profile" {
		return errorAt(l.at, "%s cannot stand inside a profile: move it to the top level of the guard block", l.word)
	} else if l.word == "from" {
		return errorAt(l.at, "from belongs inside profile NAME { ... }")
	}
	if meant := closest(l.word, directiveWords); meant != "" {
		return errorAt(l.at, "unknown word %q: did you mean %s?", l.word, meant)
	}
	return errorAt(l.at, "unknown word %q: a line of the guard block starts with one of %s", l.word, strings.Join(directiveWords, ", "))
}

// closest returns the word that typed is most likely a slip for, or "".
func closest(typed string, words []string) (meant string) {
	best := min(3, len(typed)/2) + 1
	for _, word := range words {
		if distance := levenshtein.ComputeDistance(typed, word); distance < best {
			best, meant = distance, word
		}
	}
	return meant
}

// oneOf returns the choice that s spells, in any case.
func oneOf[T ~string](s string, choices ...T) (T, error) {
	words := make([]string, len(choices))
	for i, choice := range choices {
		if words[i] = string(choice); strings.EqualFold(s, words[i]) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is no choice here: write %s", s, strings.Join(words, " or "))
}
