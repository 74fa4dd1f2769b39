package main

import (
	"fmt"
	"net/http"
	"strings"
)

// stride is the characters between two entries of a page's index.
const stride = 4096

// reminders keep a model that reads on from getting a part of another form of the page.
var reminders = [...]string{formFull: " Keep full set to true.", formRaw: " Keep raw set to true."}

// page is the result of a fetch. Once it is complete it is only read.
type page struct {
	url       string // after redirects
	status    int
	redirects []string // the origins that they led to
	changed   bool     // It replaced a different copy, which someone may have been reading.

	content
	length int   // in characters
	index  []int // the byte offset of every stride-th character, so that a late part costs no more than the first
}

func (p *page) setContent(c content) {
	p.content = c
	for offset := range c.Text {
		if p.length%stride == 0 {
			p.index = append(p.index, offset)
		}
		p.length++
	}
}

// offset returns where the nth character starts.
func (p *page) offset(n int) int {
	if n >= p.length {
		return len(p.Text)
	}
	from, left := p.index[n/stride], n%stride
	for i := range p.Text[from:] {
		if left == 0 {
			return from + i
		}
		left--
	}
	return len(p.Text)
}

// render returns one part of the page. It keeps the markers of the reference server, which prompts and agents look for.
func (p *page) render(args arguments, notes []string) string {
	start := args.StartIndex
	var out strings.Builder
	fmt.Fprintln(&out, "Status:", strings.TrimSpace(fmt.Sprint(p.status, " ", http.StatusText(p.status))))
	for _, note := range notes {
		fmt.Fprintln(&out, "Note:", note)
	}
	fmt.Fprintf(&out, "Contents of %s:\n", p.url)
	if start > 0 && start >= p.length {
		return out.String() + "<error>No more content available.</error>"
	}
	end := start + args.MaxLength
	out.WriteString(p.Text[p.offset(start):p.offset(end)])
	if end < p.length {
		fmt.Fprintf(&out, "\n\n<error>Content truncated. Call the fetch tool with a start_index of %d to get more content.%s</error>",
			end, reminders[args.form()])
	}
	return out.String()
}
