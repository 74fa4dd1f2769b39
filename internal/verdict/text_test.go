package verdict

import (
	"errors"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"pgregory.net/rapid"
)

// onTheWire returns the strings that a DNS library reads from the answer's record.
func onTheWire(t rapid.TB, a Answer) []string {
	data := a.AppendTXT([]byte("before"))[len("before"):]
	rr, _, err := dns.UnpackRRWithHeader(dns.RR_Header{Rrtype: dns.TypeTXT, Rdlength: uint16(len(data))}, data, 0)
	if err != nil {
		t.Fatal(err)
	}
	return rr.(*dns.TXT).Txt
}

func TestAnswerText(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("93.184.216.34"), netip.MustParseAddr("2606:2800:220:1::1")}
	for want, answer := range map[string]Answer{
		"verdict=allow addr=93.184.216.34 addr=2606:2800:220:1::1 ports=80,443 ttl=30": {
			Allowed: true, Addrs: addrs, Ports: Ports{{80, 80}, {443, 443}}, TTL: 30,
		},
		"verdict=deny reason=private_ip_range": {Reason: PrivateIPRange, Addrs: addrs, TTL: 30},
	} {
		if got := strings.Join(onTheWire(t, answer), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestParseAnswerIgnoresWhatItDoesNotNeed(t *testing.T) {
	got, err := ParseAnswer([]string{"verdict=deny", "colour=red", "flag", "addr=10.0.0.5", "reason=a_new_reason"})
	if err != nil || !reflect.DeepEqual(got, Answer{Reason: "a_new_reason"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestParseAnswerRefuses(t *testing.T) {
	for _, text := range []string{
		"", "v=spf1", "verdict=maybe", "verdict=allow", "verdict=deny", "verdict=deny reason=", "verdict=deny reason=\x1b[2J",
		"addr=1.1.1.1 verdict=allow", "verdict=allow addr=1.1.1.1 verdict=deny", "verdict=allow addr=example.com",
		"verdict=allow addr=fe80::1%eth0", "verdict=allow addr=1.1.1.1 ports=0", "verdict=allow addr=1.1.1.1 ttl=4294967296",
	} {
		if got, err := ParseAnswer(strings.Fields(text)); !errors.Is(err, ErrNoVerdict) || got.Allowed {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}

func TestAnswerSurvivesTheWire(t *testing.T) {
	addr := rapid.Custom(func(t *rapid.T) netip.Addr {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bytes"))
		return addr
	})
	rapid.Check(t, func(t *rapid.T) {
		want := Answer{Allowed: true, Addrs: rapid.SliceOfN(addr, 1, 50).Draw(t, "addrs"), TTL: rapid.Uint32().Draw(t, "ttl")}
		// Ranges of five-digit ports make the longest strings.
		for i := range rapid.Uint16Range(1, 100).Draw(t, "ranges") {
			want.Ports = append(want.Ports, PortRange{10000 + 10*i, 10005 + 10*i})
		}
		if got, err := ParseAnswer(onTheWire(t, want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	})
}

func FuzzParseAnswer(f *testing.F) {
	f.Add("verdict=allow addr=93.184.216.34 addr=::1 ports=80,443 ports=8000-8999 ttl=30")
	f.Add("verdict=deny reason=private_ip_range")
	f.Fuzz(func(t *testing.T, text string) {
		txt := strings.Split(text, " ")
		got, err := ParseAnswer(txt)
		if got.Allowed != (err == nil && txt[0] == "verdict=allow") || got.Allowed != (len(got.Addrs) > 0) {
			t.Fatalf("%q gives %+v, %v", text, got, err)
		}
		if err != nil || len(text) > math.MaxUint16/2 {
			return
		}
		if again, err := ParseAnswer(onTheWire(t, got)); err != nil || !reflect.DeepEqual(again, got) {
			t.Fatalf("%q gives %+v, and that gives %+v, %v", text, got, again, err)
		}
	})
}

func TestStatus(t *testing.T) {
	for _, want := range []Status{{}, {Fenced: true}, {Fenced: true, ExemptUID: math.MaxUint32}} {
		if got, err := ParseStatus(slices.Concat(want.Strings(), []string{"new=key"})); err != nil || got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	for _, text := range []string{"", "verdict=deny", "guard=dnsguard fence=on", "guard=dnsguard fence=on exempt_uid=-1"} {
		if got, err := ParseStatus(strings.Fields(text)); !errors.Is(err, ErrNoVerdict) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}
