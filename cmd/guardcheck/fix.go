package main

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// fixFor returns advice for the denials whose reason suggests the wrong rule, and "" for the rest.
func fixFor(v client.Verdict) string {
	port := "PORT"
	if v.Port != 0 {
		port = strconv.Itoa(int(v.Port))
	}
	addr, _ := netip.ParseAddr(v.Host)
	switch {
	case v.Allowed() || v.Reason.Transient():
		return ""
	case v.Reason == client.SchemeBlocked && *anyScheme:
		return "guardcheck knows no port for this scheme: write one in the URL"
	case v.Reason == client.SchemeBlocked:
		return "to judge the host and port of a URL that is not http or https, pass -any-scheme"
	case strings.HasSuffix("."+v.Host, ".localhost"):
		return fmt.Sprintf("no rule allows localhost by name: write \"allow_literal 127.0.0.1 %s\" and \"allow_literal ::1 %[1]s\", and check 127.0.0.1:%[1]s", port)
	case v.Reason == client.IPLiteralBlocked && addr.IsValid():
		return fixForAddress(addr, port)
	default:
		return ""
	}
}

// fixForAddress cannot name the host of an address, since a verdict does not tell a client of other hosts.
func fixForAddress(addr netip.Addr, port string) string {
	rule := "allow NAME:" + port
	switch kind, form := policy.KindOf(addr); kind {
	case policy.Public:
	case policy.Private:
		rule = "allow_private NAME:" + port + " " + form.String()
	default:
		return "" // No name may resolve to it.
	}
	return fmt.Sprintf("if %s belongs to a host, check that name, and allow it with %q; \"dnsguard explain %[1]s\" looks for it among the allowed hosts; allow_literal is for an address that has no name", addr, rule)
}
