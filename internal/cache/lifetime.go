package cache

import "time"

// Clamp brings a TTL within MinTTL and MaxTTL.
func (o *Options) Clamp(ttl time.Duration) time.Duration { return min(max(ttl, o.MinTTL), o.MaxTTL) }

// refreshWindow returns how long before its end a hit has an answer of this
// lifetime fetched again: a fifth, and if it can, time enough for upstream.
func (o *Options) refreshWindow(life time.Duration) time.Duration {
	return min(life/2, max(life/5, o.Timeout))
}

// setLifetime dates an entry whose answers came now, and which comes into force
// at from. Upstream's TTL counts from now, but MinTTL pins the entry from then.
// It expires no later than base, if it kept a family of that.
func (o *Options) setLifetime(e *Entry, answers *[2]answer, base *Entry, now, from time.Time) {
	lifeOf := func(ttl time.Duration) time.Duration { return o.Clamp(ttl - from.Sub(now)) }
	negative := &answers[e.Negative()]
	negativeLife := max(lifeOf(negative.ttl), failureTTL)
	switch {
	case e.hasData():
		ttl := forever
		for i := range answers {
			if answers[i].hasData() {
				ttl = min(ttl, answers[i].ttl)
			}
		}
		e.life = lifeOf(ttl)
	case negative.status == NoSuchName, e.Type != 0 && negative.status == Answered:
		e.life = negativeLife
	case negative.status == Overloaded: // That is one client's failure, not the host's.
		e.Expires = now
		return
	default:
		e.life, e.Expires = failureTTL, from.Add(failureTTL)
		return
	}
	e.refresh = o.refreshWindow(e.life)
	if base != nil && base.Expires.Sub(from) <= e.life {
		e.life, e.refresh = base.Expires.Sub(from), base.refresh
	}
	e.Expires = from.Add(e.life)

	switch {
	case e.Has(IPv4) == e.Has(IPv6):
	case negative.status == Pending:
		e.lapse = e.life
	case negative.status.IsFailure():
		e.lapse = max(0, e.Expires.Sub(now)-failureTTL)
		e.refreshPart = e.lapse
	case negativeLife < e.life:
		e.lapse = e.life - negativeLife
		e.refreshPart = e.lapse + o.refreshWindow(negativeLife)
	}
}

// shortened returns e, or a copy of it that lives no longer than life.
func (o *Options) shortened(e *Entry, life time.Duration) *Entry {
	cut := e.life - life
	if cut <= 0 {
		return e
	}
	short := &Entry{content: e.content}
	short.Seen = append(short.room[:0], e.Seen...)
	short.Expires, short.life, short.refresh = e.Expires.Add(-cut), life, o.refreshWindow(life)
	short.lapse, short.refreshPart = max(0, e.lapse-cut), max(0, e.refreshPart-cut)
	return short
}
