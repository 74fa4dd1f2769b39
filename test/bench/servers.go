//go:build linux

package main

import (
	"fmt"
	"strings"
)

// A setup is what a measurement needs of a server. Each server says it in its own words.
type setup struct {
	large      bool   // room for 100,000 hosts
	deny       bool   // deny deniedZone, and log each query
	list       string // the path of a deny list in the server's own form
	profiles   bool   // the profiles of byProfile; the peers get the same clients with no policy
	pods       bool   // the chart's plugins; profiles then know their clients as pods
	ahead      string // plugins that must see every query
	tls        bool
	prefetch   bool
	minTTL     int // seconds; 0 for the default
	prometheus bool
	pprof      bool
	auditPipe  bool // audit to standard output, which nobody reads
}

// A server is one of the programs that are compared.
type server struct {
	name, title string
	command     []string // an empty program is the lab's binary of this name
	source      string   // the package to build that from
	env         []string
	versionFlag string
	config      func(setup) string
	screens     bool   // it withholds private addresses
	listLine    string // the format of a name in a deny list
}

func (s *server) String() string { return s.name }

// Files in a server's working directory.
const (
	configFile = "config"
	outputFile = "output" // standard output and error
	logFile    = "log"    // the audit or query log
)

const (
	metricsAddr = "127.0.0.1:9153"
	pprofAddr   = "127.0.0.1:6053"
)

var (
	dnsguard = &server{
		name: "dnsguard", title: "dnsguard", source: "cmd/dnsguard", command: []string{"", "-conf", configFile},
		versionFlag: "-version", config: dnsguardConfig, screens: true, listLine: "%s\n",
	}
	baseline = &server{
		name: "baseline", title: "baseline", command: dnsguard.command, versionFlag: "-version", config: dnsguardConfig, screens: true,
	}
	unbound = &server{
		name: "unbound", title: "Unbound", command: []string{"unbound", "-d", "-c", configFile},
		versionFlag: "-V", config: unboundConfig, screens: true, listLine: "local-zone: %q always_nxdomain\n",
	}
	dnsmasq = &server{
		name: "dnsmasq", title: "dnsmasq", command: []string{"dnsmasq", "--keep-in-foreground", "--conf-file=" + configFile},
		versionFlag: "--version", config: dnsmasqConfig, screens: true, listLine: "local=/%s/\n",
	}
	kresd = &server{
		name: "kresd", title: "Knot Resolver", command: []string{"kresd", "--noninteractive", "--config", configFile},
		versionFlag: "--version", config: kresdConfig, screens: true,
	}
	coredns = &server{
		name: "coredns", title: "CoreDNS", source: "test/bench/stock", command: []string{"", configFile}, config: corednsConfig,
	}
	bare = &server{
		name: "bare", title: "bare loop", command: []string{"/proc/1/exe"}, env: []string{bareEnv + "=1"},
		config: func(setup) string { return "" },
	}

	onCoreDNS  = []*server{dnsguard, baseline, coredns}
	resolvers  = []*server{dnsguard, baseline, unbound, dnsmasq, kresd, coredns}
	allServers = []*server{dnsguard, baseline, unbound, dnsmasq, kresd, coredns, bare}
)

// when returns a formatted line if wanted.
func when(wanted bool, format string, args ...any) string {
	if !wanted {
		return ""
	}
	return fmt.Sprintf(format+"\n", args...)
}

func corefile(s setup, plugins string) string {
	keys := fmt.Sprintf(".:%d", serverAddr.Port())
	if s.tls {
		keys += fmt.Sprintf(" tls://.:%d", tlsAddr.Port())
	}
	return fmt.Sprintf("%s {\nbind %s\nforward . %s\n%s\n", keys, serverAddr.Addr(), upstreamAddr, s.ahead) +
		when(s.tls, "tls %s %s", certFile, keyFile) + when(s.pods, chartPlugins) +
		when(s.prometheus, "prometheus %s", metricsAddr) + when(s.pprof, "pprof %s", pprofAddr) + plugins + "}\n"
}

func dnsguardConfig(s setup) string {
	var b strings.Builder
	b.WriteString(when(!s.auditPipe, "audit %s", logFile) + when(s.deny, "deny %s", deniedZone) + when(s.list != "", "deny_file %s", s.list))
	b.WriteString(when(s.minTTL > 0, "min_ttl %d", s.minTTL))
	if s.profiles {
		for p := range profiles {
			fmt.Fprintf(&b, "profile p%d {\n", p)
			b.WriteString(when(!s.pods, "from 127.1.%d.0/24", p))
			b.WriteString(when(s.pods, "from metadata kubernetes/client-namespace p%d\nfrom metadata kubernetes/client-label/role agent", p))
			for h := range hostsPerProfile {
				fmt.Fprintf(&b, "allow %s\n", cachedZone.host(p*hostsPerProfile+h))
			}
			b.WriteString("}\n")
		}
	}
	return corefile(s, "guard {\n"+when(s.profiles, "profile probes {\nfrom 127.0.0.1\nunlisted allow\n}")+b.String()+"}\n")
}

// The cache plugin splits its room into 256 shards, so it needs some to spare.
func corednsConfig(s setup) string {
	return corefile(s, "cache {\n"+when(s.large, "success 250000")+when(s.prefetch, "prefetch 1 1m 20%%")+"}\n"+when(s.deny, "log\nacl %s {\nblock\n}", deniedZone))
}

// No peer validates DNSSEC, since dnsguard does not.
func unboundConfig(s setup) string {
	return fmt.Sprintf(`forward-zone:
name: "."
forward-addr: %s@%d
server:
interface: %s@%d
username: ""
chroot: ""
directory: ""
pidfile: ""
logfile: %q
num-threads: 1
module-config: "iterator"
do-not-query-localhost: no
qname-minimisation: no
outgoing-range: 4096
num-queries-per-thread: 2048
incoming-num-tcp: 100
so-rcvbuf: 4m
msg-cache-size: 128m
rrset-cache-size: 256m
private-address: 10.0.0.0/8
private-address: 172.16.0.0/12
private-address: 192.168.0.0/16
private-address: 169.254.0.0/16
private-address: 127.0.0.0/8
private-address: fc00::/7
private-address: fe80::/10
private-address: ::ffff:0:0/96
`, upstreamAddr.Addr(), upstreamAddr.Port(), serverAddr.Addr(), serverAddr.Port(), logFile) +
		when(s.prefetch, "prefetch: yes") +
		when(s.tls, "interface: %s@%d\ntls-port: %[2]d\ntls-service-pem: %q\ntls-service-key: %q", tlsAddr.Addr(), tlsAddr.Port(), certFile, keyFile) +
		when(s.deny, "log-queries: yes\nlocal-zone: %q always_nxdomain", deniedZone) + when(s.list != "", "include: %q", s.list)
}

// dnsmasq allocates its whole cache at the start, so it gets a large one only where it needs it.
func dnsmasqConfig(s setup) string {
	return fmt.Sprintf(`server=%s#%d
listen-address=%s
port=%d
bind-interfaces
user=root
pid-file=
no-resolv
no-hosts
log-facility=-
dns-forward-max=2048
stop-dns-rebind
cache-rr=ANY
`, upstreamAddr.Addr(), upstreamAddr.Port(), serverAddr.Addr(), serverAddr.Port()) +
		when(s.large, "cache-size=250000") + when(!s.large, "cache-size=10000") +
		when(s.deny, "log-queries\nlocal=/%s/", deniedZone) + when(s.list != "", "conf-file=%s", s.list)
}

// Knot Resolver has no query log short of debug output, so a rule writes one.
func kresdConfig(s setup) string {
	return fmt.Sprintf(`net.listen('%s', %d, {kind = 'dns'})
cache.size = 256 * MB
trust_anchors.remove('.')
for _, name in ipairs({'priming', 'detect_time_skew', 'ta_signal_query', 'ta_sentinel'}) do modules.unload(name) end
modules.load('rebinding < iterate')
`, serverAddr.Addr(), serverAddr.Port()) + when(s.deny, `local queries = io.open('%s', 'w')
queries:setvbuf('line')
policy.add(policy.suffix(function(state, req)
  queries:write(os.time(), ' ', tostring(req.qsource.addr), ' ', kres.dname2str(req:current().sname), '\n')
  return policy.DENY(state, req)
end, {todname('%s')}))`, logFile, deniedZone) +
		when(s.tls, "net.tls('%s', '%s')\nnet.listen('%s', %d, {kind = 'tls'})", certFile, keyFile, tlsAddr.Addr(), tlsAddr.Port()) +
		fmt.Sprintf("policy.add(policy.all(policy.STUB('%s@%d')))\n", upstreamAddr.Addr(), upstreamAddr.Port())
}
