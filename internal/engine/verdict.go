package engine

import (
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Question is one query.
type Question struct {
	Client
	// Name is in lower case and without the final dot, with odd bytes escaped as in a zone file.
	Name        string
	Type, Class uint16
	Notify      bool // the opcode is not QUERY

	target verdict.Target // set by Judge, in place of Name, Type and Class
}

// Kind is what a question asks for.
type Kind uint8

// The kinds of question.
const (
	Blocked    Kind = iota
	ForAddress      // A or AAAA
	ForVerdict      // CH TXT
	ForRecords      // any other type
	ForTarget       // a host or address and a port that the guard itself is about to dial
)

// Kind returns what the question asks for.
func (q *Question) Kind() Kind {
	switch {
	case q.Name == "":
		return ForTarget
	case q.Notify:
		return Blocked
	case q.Class == dns.ClassCHAOS && q.Type == dns.TypeTXT:
		return ForVerdict
	case q.Class != dns.ClassINET:
		return Blocked
	case q.Type == dns.TypeA || q.Type == dns.TypeAAAA:
		return ForAddress
	case q.Type == dns.TypeNone || q.Type == dns.TypeOPT || q.Type >= dns.TypeNXNAME && q.Type <= dns.TypeANY:
		return Blocked // the meta types of RFC 6895, with ANY, AXFR and IXFR
	default:
		return ForRecords
	}
}

func (q *Question) family() cache.Family {
	switch q.Type {
	case dns.TypeA:
		return cache.IPv4
	case dns.TypeAAAA:
		return cache.IPv6
	default:
		return cache.Either
	}
}

func (q *Question) typeName() string {
	switch kind := q.Kind(); {
	case kind == ForTarget:
		return ""
	case kind == ForVerdict:
		return verdict.VerdictQtype
	case q.Type == dns.TypeA: // spares the map look-up for the usual type
		return "A"
	default:
		return dns.Type(q.Type).String()
	}
}

// CacheUse says whether a decision had to wait for upstream.
type CacheUse uint8

// The uses of the cache.
const (
	Unused CacheUse = iota // the name alone decided
	Hit
	Miss
)

// Verdict is the one result that replies, explain, audit lines and metrics all
// render. Its zero value denies. Deciding into a used Verdict reuses its memory.
type Verdict struct {
	verdict.Decision
	Kind Kind
	// Withheld is the reason for which addresses or records were left out, if any were.
	Withheld verdict.Reason

	// What the client is told. A denial has a Chain and an SOA only if it is upstream's NXDOMAIN.
	Chain   []string
	Addrs   []netip.Addr  // of the family asked; of both for a verdict query
	Records cache.Section // of another type, with their own CNAME chain
	Pointer verdict.Host  // the answer to a reverse lookup that the guard gives itself
	SOA     cache.Section // upstream's, for a negative answer
	Ports   verdict.Ports
	TTL     time.Duration // for a denial, how long it may be remembered
	// Gateway says that Addrs are the gateway's, and not the host's.
	Gateway bool

	Cache CacheUse
	// Entry is the records that were judged, if it came to that.
	Entry *cache.Entry

	// Rules is the profile that judged, or nil if the client has none.
	Rules *policy.Profile

	ruling  policy.Ruling
	other   policy.Ruling // for a second name
	clean   []netip.Addr  // the addresses of both families that passed
	kept    cache.Section // the memory of Records, if some are left out
	private bool          // allow_private let one of them pass
}

// Denied reports whether the client is told nothing but the reason.
func (v *Verdict) Denied() bool { return v.Outcome == verdict.Deny }

func (v *Verdict) reset(q *Question, ttl time.Duration) {
	v.Decision = verdict.Decision{Host: q.Name, Qtype: q.typeName(), Client: q.Addr}
	v.Kind, v.TTL, v.Entry, v.Rules, v.Cache = q.Kind(), ttl, nil, nil, Unused
	v.deny("", verdict.Rule{})
}

func (v *Verdict) deny(reason verdict.Reason, rule verdict.Rule) need {
	v.Outcome, v.Reason, v.Rule = verdict.Deny, reason, rule
	v.Withheld, v.Chain, v.Addrs, v.Records, v.Ports = "", nil, nil, nil, nil
	v.Pointer, v.SOA, v.Gateway = "", nil, false
	return nothing
}

func (v *Verdict) judgeName(profile *policy.Profile, host verdict.Host, port uint16) {
	profile.JudgeName(host, port, &v.ruling)
	v.adopt()
}

// adopt takes over what the rules said of the name.
func (v *Verdict) adopt() {
	v.Outcome, v.Reason, v.Rule = v.ruling.Outcome, v.ruling.Reason, v.ruling.Rule
	if !v.Denied() {
		v.Ports = v.ruling.Ports
	}
}

// strip notes that something was left out. A would_deny stays one, since that is what a roll-out looks for.
func (v *Verdict) strip(s *policy.Screening) {
	if v.Withheld = s.Reason; v.Outcome == verdict.Allow {
		v.Outcome, v.Reason, v.Rule = verdict.Strip, s.Reason, s.Rule
	}
}
