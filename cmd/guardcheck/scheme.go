package main

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// defaultPorts has the ports that these schemes' own clients dial if a URL names none.
var defaultPorts = map[string]string{
	"amqp": "5672", "amqps": "5671", "ftp": "21", "git": "9418", "git+ssh": "22", "imap": "143", "imaps": "993",
	"ldap": "389", "ldaps": "636", "mongodb": "27017", "mqtt": "1883", "mqtts": "8883", "mysql": "3306", "nats": "4222",
	"postgres": "5432", "postgresql": "5432", "redis": "6379", "rediss": "6379", "rsync": "873", "sftp": "22",
	"smtp": "25", "smtps": "465", "ssh": "22", "ws": "80", "wss": "443",
}

// redirectingParams are the parameters with which libpq and others dial elsewhere than the URL's host and port.
var redirectingParams = []string{"host", "hostaddr", "port", "service"}

// hostPortOf returns what a URL of any scheme leads to. Each scheme has parsers of
// its own, so a URL that two of them could read differently is refused.
func hostPortOf(rawURL string) (hostport string, refusal client.Reason) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return "", client.UnparseableURL
	}
	_, rest, _ := strings.Cut(rawURL, "://")
	authority, _, _ := strings.Cut(rest, "/")
	if at := strings.LastIndexByte(authority, '@'); at >= 0 && strings.ContainsAny(authority[:at], "@?#") {
		return "", client.UnparseableURL
	}
	_, query, _ := strings.Cut(rest, "?")
	params, err := url.ParseQuery(query)
	if err != nil || slices.ContainsFunc(redirectingParams, params.Has) {
		return "", client.UnparseableURL
	}
	port := cmp.Or(u.Port(), defaultPorts[u.Scheme])
	if port == "" {
		return "", client.SchemeBlocked
	}
	hostport = net.JoinHostPort(u.Hostname(), port)
	if _, err := verdict.ParseTarget(hostport); err != nil {
		return "", client.UnparseableURL
	}
	return hostport, ""
}

// hasOtherScheme reports whether target is a URL, but not an http or https one.
func hasOtherScheme(target string) bool {
	scheme, _, isURL := strings.Cut(strings.ToLower(strings.TrimSpace(target)), "://")
	return isURL && !strings.HasPrefix(scheme+":", "http:") && !strings.HasPrefix(scheme+":", "https:")
}
