package engine

import (
	"net/url"
	"sync/atomic"

	"golang.org/x/net/http/httpproxy"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// viaExceptions keeps the parsed NO_PROXY of the via line that was last used.
type viaExceptions struct {
	last atomic.Pointer[parsedVia]
}

type parsedVia struct {
	via      *config.Via
	proxyFor func(*url.URL) (*url.URL, error)
}

// viaFor returns the proxy for a target, or nil if NO_PROXY covers it.
func (x *viaExceptions) viaFor(via *config.Via, target verdict.Target) *url.URL {
	parsed := x.last.Load()
	if parsed == nil || parsed.via != via {
		parsed = &parsedVia{via, (&httpproxy.Config{HTTPSProxy: via.String(), NoProxy: via.NoProxy}).ProxyFunc()}
		x.last.Store(parsed)
	}
	if proxy, err := parsed.proxyFor(&url.URL{Scheme: "https", Host: target.String()}); proxy == nil && err == nil {
		return nil
	}
	return via.URL
}
