// Package page renders a report as one HTML page that needs nothing beside it.
package page

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/auditlog/report"
)

const (
	// MaxBytes keeps a page small enough to mail, and quick to open.
	MaxBytes = 5_000_000
	// maxRows is what a browser sorts and filters with no wait.
	maxRows = 1000
	// maxAlerts is the rows of each kind that needs a look. They are not paged.
	maxAlerts = 10
)

var (
	//go:embed page.html
	layout string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// view is what the template shows.
type view struct {
	*report.Report
	Scope  string
	Policy string
	Style  template.CSS
	Script template.JS
	Chart  *chart

	Reached uint64

	Hosts     rows[*report.Host]
	Agents    rows[*report.Agent]
	Denials   rows[*report.Denial]
	Uploads   rows[report.Upload]
	Rebinds   rows[report.Rebind]
	Metadata  rows[report.Attempt]
	ManyNames rows[report.Spread]
	Unused    rows[report.Unused]
}

// rows is the start of a table.
type rows[T any] struct {
	Shown   []T
	LeftOut uint64
}

func first[T any](all []T, n int) rows[T] {
	n = min(n, len(all))
	return rows[T]{all[:n], uint64(len(all) - n)}
}

// Write writes the page of a report that was made with Options.Detailed. scope says what the report covers.
func Write(w io.Writer, r *report.Report, scope string) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"text": text, "target": target, "number": number, "size": size,
		"words": func(s report.Status) string { return strings.ReplaceAll(string(s), "_", " ") },
	}).Parse(layout)
	if err != nil {
		return err
	}
	v := view{
		Report: r, Scope: text(auditlog.Text(scope)), Chart: newChart(r), Style: template.CSS(style), Script: template.JS(script),
		// The template escapes every name. This makes a browser refuse any other script, and every request, as well.
		Policy:  fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; img-src data:; base-uri 'none'; form-action 'none'", source(style), source(script)),
		Uploads: first(r.Uploads, maxAlerts), Rebinds: first(r.Rebinds, maxAlerts),
		Metadata: first(r.Metadata, maxAlerts), ManyNames: first(r.ManyNames, maxAlerts),
	}
	for _, h := range r.Hosts {
		if h.Status == report.Reached {
			v.Reached++
		}
	}
	var out bytes.Buffer
	for n := maxRows; ; n /= 2 {
		v.Hosts, v.Agents, v.Denials, v.Unused = first(r.Hosts, n), first(r.Agents, n), first(r.Denials, n), first(r.NeverFired, n)
		out.Reset()
		if err := page.Execute(&out, v); err != nil {
			return err
		}
		if out.Len() <= MaxBytes || n == 0 {
			_, err := out.WriteTo(w)
			return err
		}
	}
}

// source names a script or a style sheet in a Content-Security-Policy.
func source(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// text returns a name of bounded length, with no character that is unseen or reorders others.
func text(t auditlog.Text) string {
	return string(auditlog.Keep(t.String()))
}

func target(d *report.Denial) string {
	switch {
	case d.Fix.Host == "":
		return "unknown"
	case d.Port == 0:
		return text(d.Fix.Host)
	default:
		return net.JoinHostPort(text(d.Fix.Host), strconv.Itoa(int(d.Port)))
	}
}

// size keeps a number and its unit on one line.
func size(bytes uint64) string { return strings.ReplaceAll(report.Size(bytes), " ", "\u00a0") }

func number(n uint64) string { return humanize.Comma(int64(min(n, math.MaxInt64))) }
