// Package cidr has tables of address ranges. They are bart's, behind an interface: the
// compiler builds that library's generic code again in every package from which one of its
// types can be reached, which takes seconds for each.
package cidr

import (
	"iter"
	"net/netip"

	"github.com/gaissmai/bart"
)

type trie interface {
	Insert(netip.Prefix, uint32)
	Get(netip.Prefix) (uint32, bool)
	Lookup(netip.Addr) (uint32, bool)
	LookupPrefixLPM(netip.Prefix) (netip.Prefix, uint32, bool)
	Supernets(netip.Prefix) iter.Seq2[netip.Prefix, uint32]
	AllSorted() iter.Seq2[netip.Prefix, uint32]
	OverlapsPrefix(netip.Prefix) bool
	Size() int
}

//go:noinline
func newTrie() trie { return new(bart.Table[uint32]) }

// empty stands in for a table that has had no Insert. It is only read.
var empty = newTrie()

// Table maps ranges to values. Its zero value is empty. It may be read by many at once.
type Table[V any] struct {
	places trie // in values
	values []V
}

func (t *Table[V]) index() trie {
	if t.places == nil {
		return empty
	}
	return t.places
}

func (t *Table[V]) at(place uint32, found bool) (value V, _ bool) {
	if found {
		value = t.values[place]
	}
	return value, found
}

func (t *Table[V]) each(places iter.Seq2[netip.Prefix, uint32]) iter.Seq2[netip.Prefix, V] {
	return func(yield func(netip.Prefix, V) bool) {
		places(func(prefix netip.Prefix, place uint32) bool { return yield(prefix, t.values[place]) })
	}
}

// Insert sets the value of a range.
func (t *Table[V]) Insert(prefix netip.Prefix, value V) {
	if t.places == nil {
		t.places = newTrie()
	}
	if place, found := t.places.Get(prefix); found {
		t.values[place] = value
		return
	}
	t.places.Insert(prefix, uint32(len(t.values)))
	t.values = append(t.values, value)
}

// Size returns the number of ranges.
func (t *Table[V]) Size() int { return len(t.values) }

// Get returns the value of exactly this range.
func (t *Table[V]) Get(prefix netip.Prefix) (V, bool) { return t.at(t.index().Get(prefix)) }

// Lookup returns the value of the narrowest range that holds addr.
func (t *Table[V]) Lookup(addr netip.Addr) (V, bool) { return t.at(t.index().Lookup(addr)) }

// LookupPrefix returns the narrowest range that holds all of prefix, and its value.
func (t *Table[V]) LookupPrefix(prefix netip.Prefix) (netip.Prefix, V, bool) {
	around, place, found := t.index().LookupPrefixLPM(prefix)
	value, _ := t.at(place, found)
	return around, value, found
}

// Supernets yields the ranges that hold all of prefix, the narrowest first.
func (t *Table[V]) Supernets(prefix netip.Prefix) iter.Seq2[netip.Prefix, V] {
	return t.each(t.index().Supernets(prefix))
}

// All yields the ranges in order.
func (t *Table[V]) All() iter.Seq2[netip.Prefix, V] { return t.each(t.index().AllSorted()) }

// Set is a set of ranges.
type Set struct{ table Table[struct{}] }

// Insert adds a range.
func (s *Set) Insert(prefix netip.Prefix) { s.table.Insert(prefix, struct{}{}) }

// Covers reports whether one range holds all of prefix.
func (s *Set) Covers(prefix netip.Prefix) bool {
	_, _, found := s.table.LookupPrefix(prefix)
	return found
}

// Overlaps reports whether any range shares an address with prefix.
func (s *Set) Overlaps(prefix netip.Prefix) bool { return s.table.index().OverlapsPrefix(prefix) }

// All yields the ranges in order.
func (s *Set) All() iter.Seq2[netip.Prefix, struct{}] { return s.table.All() }
