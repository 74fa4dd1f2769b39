package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/flynn/go-shlex"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Line is one line of a guard block, with the block that it opens.
type Line struct {
	Word  string // in lower case
	Args  []string
	At    verdict.Origin
	Block []*Line // nil if it opens none
}

// ParseLine splits a line that was given alone, as in a flag. Quotes and comments work as in a shell.
func ParseLine(text string, at verdict.Origin) (*Line, error) {
	words, err := shlex.Split(text)
	switch {
	case err != nil:
		return nil, ErrorAt(at, "a quote is not closed")
	case len(words) == 0 || slices.Contains(words, ""):
		return nil, ErrorAt(at, "a value is empty: is an environment variable unset?")
	case strings.Contains(strings.TrimSpace(text), "\n") || slices.Contains(words, "{"):
		return nil, ErrorAt(at, "give one line at a time, and put profiles in a Corefile")
	}
	return &Line{Word: strings.ToLower(words[0]), Args: words[1:], At: at}, nil
}

// located is an error at a line.
type located struct {
	at  verdict.Origin
	err error
}

func (e *located) Error() string { return e.at.String() + ": " + e.err.Error() }
func (e *located) Unwrap() error { return e.err }

// ErrorAt returns an error that starts with the file and line.
func ErrorAt(at verdict.Origin, format string, args ...any) error {
	return &located{at, fmt.Errorf(format, args...)}
}

// directive is one word of the guard block, which changes a T.
type directive[T any] struct {
	usage    string // what follows the word
	min, max int    // arguments
	once     bool
	parse    func(*T, *Line) error
}

const many = 1 << 30

// apply checks the line's shape and parses it. seen has the earlier lines of the same block.
func (d directive[T]) apply(target *T, l *Line, seen map[string]verdict.Origin) error {
	first, repeated := seen[l.Word]
	seen[l.Word] = l.At
	switch {
	case len(l.Args) < d.min || len(l.Args) > d.max || l.Block != nil && l.Word != profileWord:
		return ErrorAt(l.At, "write this line as: %s", strings.TrimSpace(l.Word+" "+d.usage))
	case repeated && d.once:
		return ErrorAt(l.At, "%s is already set at %s: keep one of the two", l.Word, first)
	}
	err := d.parse(target, l)
	if _, isLocated := errors.AsType[*located](err); err != nil && !isLocated {
		return ErrorAt(l.At, "%s: %w", l.Word, err)
	}
	return err
}

// errUnknown is the error for a word that has no meaning where it stands.
func errUnknown(l *Line) error {
	if _, top := topDirectives[l.Word]; top || l.Word == profileWord {
		return ErrorAt(l.At, "%s cannot stand inside a profile: move it to the top level of the guard block", l.Word)
	}
	if _, ok := profileDirectives[l.Word]; ok {
		return ErrorAt(l.At, "%s belongs inside profile NAME { ... }", l.Word)
	}
	if meant := closest(l.Word, directiveWords); meant != "" {
		return ErrorAt(l.At, "unknown word %q: did you mean %s?", l.Word, meant)
	}
	return ErrorAt(l.At, "unknown word %q: a line of the guard block starts with one of %s", l.Word, strings.Join(directiveWords, ", "))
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
