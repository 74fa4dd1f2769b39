//go:build linux

package main

import (
	"bytes"
	"fmt"
)

// The chart's measures, in pixels.
const (
	columns     = 3
	margin      = 20
	headHeight  = 44
	panelWidth  = 310
	labelWidth  = 88
	barWidth    = 145
	barPitch    = 19
	panelHeader = 44
)

// chart draws a panel of bars for each row, each panel to its own scale.
func (r *results) chart() []byte {
	var body bytes.Buffer
	top, bottom, footnote := headHeight, headHeight, ""
	for i, row := range r.rows {
		if i%columns == 0 {
			top = bottom
		}
		x, y := margin+i%columns*panelWidth, top+panelHeader
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-size="13" font-weight="bold">%s</text>`+"\n", x, y-10, row.title)
		fastest := 1.0
		for _, s := range r.servers {
			fastest = max(fastest, r.rate(cell{row, s}))
		}
		for _, s := range r.servers {
			c := cell{row, s}
			if len(r.samples[c]) == 0 {
				continue
			}
			if r.mark(c) != "" {
				footnote = marks
			}
			colour := "#8c959f"
			switch s {
			case dnsguard:
				colour = "#0b6fc2"
			case bare:
				colour = "#d0d7de"
			}
			width := int(barWidth * r.rate(c) / fastest)
			fmt.Fprintf(&body, `<text x="%d" y="%d">%s</text>`, x, y+11, s.title)
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="14" fill="%s"/>`, x+labelWidth, y, width, colour)
			fmt.Fprintf(&body, `<text x="%d" y="%d">%s</text>`+"\n", x+labelWidth+width+5, y+11, whole(r.rate(c))+r.mark(c))
			y += barPitch
		}
		bottom = max(bottom, y)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
<text x="%[3]d" y="32" font-size="16" font-weight="bold">Right answers a second on one core (longer is better; each panel has its own scale)</text>
%[4]s<text x="%[3]d" y="%[5]d" fill="#59636e">%[6]s</text>
</svg>
`, 2*margin+columns*panelWidth, bottom+2*margin, margin, body.Bytes(), bottom+margin+4, footnote)
}
