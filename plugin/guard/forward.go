package guard

import (
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
)

// maxShare leaves time to fail over: forward starts no further try after 5 s.
const maxShare = 4 * time.Second

// shareTimeout replaces forward's own 2 s for a reply, in each forward line that sets no read_timeout.
// A lone upstream gets all of timeout. One of several gets two thirds, and the next the rest.
func shareTimeout(first plugin.Handler, tokens []caddyfile.Token, timeout time.Duration) {
	own := setsReadTimeout(tokens)
	for f, ok := first.(*forward.Forward); ok && len(own) > 0; f, ok = f.Next.(*forward.Forward) {
		share := timeout
		if f.Len() > 1 {
			share = min(timeout*2/3, maxShare)
		}
		if !own[0] && f.Len() > 0 {
			for _, upstream := range f.List() {
				upstream.SetReadTimeout(share)
			}
		}
		own = own[1:]
	}
}

// setsReadTimeout reports for each forward line of a block whether it has that option.
func setsReadTimeout(tokens []caddyfile.Token) (sets []bool) {
	d := caddyfile.NewDispenserTokens("", tokens)
	for d.Next() {
		d.RemainingArgs()
		found := false
		for d.NextBlock() {
			found = found || d.Val() == "read_timeout"
		}
		sets = append(sets, found)
	}
	return sets
}
