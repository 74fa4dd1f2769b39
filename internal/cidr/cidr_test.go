package cidr

import (
	"fmt"
	"iter"
	"net/netip"
	"testing"
)

var prefix = netip.MustParsePrefix

func listed(ranges iter.Seq2[netip.Prefix, string]) (text string) {
	for p, value := range ranges {
		text += fmt.Sprint(p, "=", value, " ")
	}
	return text
}

func TestTheNarrowestRangeCounts(t *testing.T) {
	var table Table[string]
	table.Insert(prefix("10.1.0.0/16"), "replaced")
	table.Insert(prefix("10.0.0.0/8"), "wide")
	table.Insert(prefix("10.1.0.0/16"), "narrow")
	for addr, want := range map[string]string{"10.1.2.3": "narrow", "10.2.0.0": "wide", "11.0.0.0": "", "a01::": ""} {
		if got, found := table.Lookup(netip.MustParseAddr(addr)); got != want || found != (want != "") {
			t.Errorf("%s: got %q, %t; want %q", addr, got, found, want)
		}
	}
	if around, value, _ := table.LookupPrefix(prefix("10.0.0.0/15")); around != prefix("10.0.0.0/8") || value != "wide" {
		t.Errorf("around a /15: got %s, %q", around, value)
	}
	if _, found := table.Get(prefix("10.1.0.0/17")); found {
		t.Error("Get found a range that was not inserted")
	}
	if got := listed(table.Supernets(prefix("10.1.2.0/24"))); got != "10.1.0.0/16=narrow 10.0.0.0/8=wide " {
		t.Errorf("Supernets yields %s", got)
	}
	if got := listed(table.All()); got != "10.0.0.0/8=wide 10.1.0.0/16=narrow " || table.Size() != 2 {
		t.Errorf("All yields %s of %d", got, table.Size())
	}
}

func TestSetsShareNothing(t *testing.T) {
	var set, zero Set
	inside, around := prefix("10.1.0.0/16"), prefix("0.0.0.0/0")
	set.Insert(prefix("10.0.0.0/8"))
	if !set.Covers(inside) || set.Covers(around) || !set.Overlaps(around) || set.Overlaps(prefix("::/0")) {
		t.Error("the set is not 10.0.0.0/8")
	}
	if zero.Covers(inside) || zero.Overlaps(around) {
		t.Error("the zero value is not empty")
	}
}
