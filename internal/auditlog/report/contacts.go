package report

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// hostBytes holds some 30,000 hosts.
	hostBytes = 11 << 20
	// maxListed bounds the agents of a row, and each of its lists of ports.
	maxListed = 32
	// reachedWeight keeps the hosts that were reached in a table that lookups flood.
	reachedWeight = 1 << 16

	// manyNames is above what browsing or a build asks under one domain, and
	// far below what it takes to carry a file out in names.
	manyNames = 100
	// An upload is at least uploadBytes, and uploadRatio times what came back.
	// Requests, handshakes and acknowledgements stay far below both.
	uploadBytes = 1_000_000
	uploadRatio = 10
)

// Status is the furthest that any agent got with a host.
type Status string

// The statuses.
const (
	Reached  Status = "reached"   // the guard saw a connection go through
	LookedUp Status = "looked_up" // it saw a lookup, and no connection
	Blocked  Status = "blocked"   // it refused everything
)

// Activity is what a host or an agent took part in.
type Activity struct {
	Lookups     uint64    `json:"lookups"`     // that the policy let through, answered or not
	Connections uint64    `json:"connections"` // likewise
	Denied      uint64    `json:"denied"`      // lookups and connections that it refused
	Sent        uint64    `json:"sent"`
	Received    uint64    `json:"received"`
	First       time.Time `json:"first"`
	Last        time.Time `json:"last"`
}

// Host is a row of the main table.
type Host struct {
	Host   auditlog.Text `json:"host"`
	Status Status        `json:"status"`
	Agents
	Ports       []uint16 `json:"ports"`
	DeniedPorts []uint16 `json:"denied_ports"`
	MorePorts   bool     `json:"more_ports,omitempty"`
	Activity
}

// Agents lists the agents of a row.
type Agents struct {
	Names []auditlog.Text `json:"agents"`
	More  bool            `json:"more_agents,omitempty"`
}

// Agent is what one agent did.
type Agent struct {
	Agent auditlog.Text `json:"agent"`
	Hosts uint64        `json:"hosts"`
	Activity
}

// Upload is a host that was sent far more than it returned.
type Upload struct {
	Host     auditlog.Text `json:"host"`
	Agent    auditlog.Text `json:"agent"` // empty if it is so only for all agents together
	Sent     uint64        `json:"sent"`
	Received uint64        `json:"received"`
}

// contacts gathers who contacted what.
type contacts struct {
	hosts   tally[Host]
	agents  tally[Agent]
	flows   tally[Upload] // by host and agent, so that one agent's downloads hide no other's upload
	domains counts        // distinct names, by agent and domain
	pairs   bloomFilter   // of agent and host
	all     Activity
	keys    joiner

	sawConnection bool
}

// refused reports whether the policy withheld everything that a decision was asked for.
func refused(e *auditlog.Entry) bool {
	return e.IsDecision() && e.Outcome == verdict.Deny && e.ByPolicy()
}

// see takes a decision or a traffic line.
func (c *contacts) see(e *auditlog.Entry) {
	c.all.see(e)
	newPair := e.IsDecision() && e.Host != "" && c.pairs.isNew(maphash.String(seed, e.Host)+31*maphash.String(seed, e.Who()))
	if newPair {
		c.seeName(e)
	}
	weight := e.Count
	if e.Form == auditlog.Traffic || e.IsConnection() && e.Outcome != verdict.Deny {
		weight = reachedWeight + e.Sent + e.Received/uploadRatio
	}
	c.sawConnection = c.sawConnection || e.Form == auditlog.Traffic || e.Protocol != ""
	if it := c.agents.add(e.Who(), weight); it != nil {
		it.value.see(e)
		if newPair {
			it.value.Hosts++
		}
	}
	host := cmp.Or(e.Host, e.Address)
	if host == "" {
		return
	}
	if it := c.hosts.add(host, weight); it != nil {
		it.value.see(e)
		c.hosts.charge(it, it.value.addAgent(e.Who())+it.value.addPort(e))
	}
	if e.Form != auditlog.Traffic {
		return
	}
	if it := c.flows.add(c.keys.join(host, e.Who()), e.Sent+e.Received/uploadRatio+1); it != nil {
		it.value.Sent += e.Sent
		it.value.Received += e.Received
	}
}

func (c *contacts) seeName(e *auditlog.Entry) {
	if domain := string(policy.Owner(verdict.Host(e.Host))); domain != "" && domain != e.Host {
		c.domains.add(c.keys.join(e.Who(), domain), 1)
	}
}

func (a *Activity) see(e *auditlog.Entry) {
	switch {
	case e.Form == auditlog.Traffic:
		a.Sent += e.Sent
		a.Received += e.Received
	case refused(e):
		a.Denied += e.Count
	case e.IsConnection() && !e.Failed():
		a.Connections += e.Count
	default:
		a.Lookups += e.Count
	}
	if a.First.IsZero() || e.Time.Before(a.First) {
		a.First = e.Time.UTC()
	}
	if e.Time.After(a.Last) {
		a.Last = e.Time.UTC()
	}
}

// addAgent lists an agent, and returns the bytes that this took.
func (a *Agents) addAgent(name string) (bytes int) {
	agent := auditlog.Text(name)
	if len(name) > auditlog.MaxTextLen {
		agent = auditlog.Keep(name)
	}
	i, known := slices.BinarySearch(a.Names, agent)
	if known || len(a.Names) == maxListed {
		a.More = a.More || !known
		return 0
	}
	a.Names = slices.Insert(a.Names, i, auditlog.Keep(name))
	return len(agent) + 32 // a string's header, in a slice that may be half empty
}

// AgentList returns the first agent, and how many more there are.
func (a Agents) AgentList() string {
	if len(a.Names) == 1 {
		return a.Names[0].String()
	}
	return a.Names[0].String() + " and " + a.Others()
}

// Others says how many agents follow the first.
func (a Agents) Others() string {
	if a.More {
		return "over " + strconv.Itoa(len(a.Names)-1) + " more"
	}
	return strconv.Itoa(len(a.Names)-1) + " more"
}

// addPort lists the port of a line, and returns the bytes that this took.
func (h *Host) addPort(e *auditlog.Entry) (bytes int) {
	list := &h.Ports
	if refused(e) {
		list = &h.DeniedPorts
	}
	i, known := slices.BinarySearch(*list, e.Port)
	if e.Port == 0 || known {
		return 0
	}
	if len(*list) == maxListed {
		h.MorePorts = true
		return 0
	}
	*list = slices.Insert(*list, i, e.Port)
	return 8
}

// PortList returns the ports as "443, denied 22", or "".
func (h Host) PortList() string {
	var parts []string
	if len(h.Ports) > 0 {
		parts = append(parts, portRanges(h.Ports))
	}
	if len(h.DeniedPorts) > 0 {
		parts = append(parts, "denied "+portRanges(h.DeniedPorts))
	}
	if h.MorePorts {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, ", ")
}

func portRanges(list []uint16) string {
	var ports verdict.Ports
	for _, port := range list {
		ports = ports.Add(verdict.Ports{{First: port, Last: port}})
	}
	return ports.String()
}

func isUpload(sent, received uint64) bool { return sent >= uploadBytes && sent/uploadRatio >= received }

func (c *contacts) fill(r *Report) {
	r.From, r.To, r.Sent, r.Received = c.all.First, c.all.Last, c.all.Sent, c.all.Received
	for _, it := range c.domains.sorted() {
		if it.weight >= manyNames {
			parts := split(it.key)
			r.ManyNames = append(r.ManyNames, Spread{parts[0], parts[1], it.weight})
		}
	}
	uploaded := map[auditlog.Text]bool{}
	for _, it := range c.flows.sorted() {
		if u := it.value; isUpload(u.Sent, u.Received) {
			parts := split(it.key)
			u.Host, u.Agent = parts[0], parts[1]
			r.Uploads, uploaded[u.Host] = append(r.Uploads, u), true
		}
	}
	r.Hosts = make([]*Host, 0, len(c.hosts.index))
	for _, it := range c.hosts.sorted() {
		h := &it.value
		h.Host, h.Status = auditlog.Text(it.key), h.status()
		h.Ports, h.DeniedPorts = append([]uint16{}, h.Ports...), append([]uint16{}, h.DeniedPorts...) // JSON shows nil as null.
		r.Hosts = append(r.Hosts, h)
		if isUpload(h.Sent, h.Received) && !uploaded[h.Host] {
			r.Uploads = append(r.Uploads, Upload{Host: h.Host, Sent: h.Sent, Received: h.Received})
		}
	}
	slices.SortStableFunc(r.Uploads, func(a, b Upload) int { return cmp.Compare(b.Sent, a.Sent) })
	order := []Status{Reached, LookedUp, Blocked}
	slices.SortStableFunc(r.Hosts, func(a, b *Host) int {
		return cmp.Or(slices.Index(order, a.Status)-slices.Index(order, b.Status), cmp.Compare(b.Sent+b.Received, a.Sent+a.Received))
	})
	r.Agents = make([]*Agent, 0, len(c.agents.index))
	for _, it := range c.agents.sorted() {
		it.value.Agent = auditlog.Text(it.key)
		r.Agents = append(r.Agents, &it.value)
	}
	if !c.sawConnection && len(r.Hosts) > 0 {
		r.Notes = append(r.Notes, "These lines have no proxied connection, so a host that was looked up may also have been reached.")
	}
}

func (a *Activity) status() Status {
	switch {
	case a.Connections > 0 || a.Sent > 0 || a.Received > 0:
		return Reached
	case a.Lookups > 0:
		return LookedUp
	default:
		return Blocked
	}
}
