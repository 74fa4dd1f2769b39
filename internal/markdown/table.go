package markdown

import (
	"math"
	"slices"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

const (
	// maxColspan is the HTML Standard's.
	maxColspan = 1000
	// layoutCell is the text, in bytes, past which a cell of a table without headers is taken for a column of the page.
	layoutCell = 1000
)

// Markdown has no merged cells. These stand where a cell reaches, so that each value stays in its column.
const (
	sameAsLeft  = "←"
	sameAsAbove = "↑"
)

const unnamedIcon = "(icon)"

// A cell is a td or th at its place in the grid.
type cell struct {
	node         *html.Node
	column, span int
}

type row struct {
	cells []cell
	// fromAbove lists the columns that cells of earlier rows reach into, in order.
	fromAbove []int
}

func isCell(n *html.Node) bool { return n.DataAtom == atom.Td || n.DataAtom == atom.Th }

func (w *writer) table(n *html.Node) {
	rows, width := grid(n)
	if isForLayout(n, rows) {
		w.children(n)
		return
	}
	for child := range n.ChildNodes() {
		if child.DataAtom == atom.Caption {
			w.node(child)
		}
	}
	if w.oneLine.separator != "" {
		w.tableInLine(rows)
		return
	}
	rule := strings.Repeat("|---", width) + "|"
	if isHeader(rows[0]) {
		w.row(rows[0], width, true)
		rows = rows[1:]
	} else {
		w.row(row{}, width, true)
	}
	w.line(rule)
	for _, r := range rows {
		w.row(r, width, false)
	}
}

// grid places the cells of a table. The width counts up to the last column in which a cell starts.
func grid(table *html.Node) (rows []row, width int) {
	for group := range table.ChildNodes() {
		var rowsLeft []int // for each column, how many more rows its last cell covers
		for tr := range group.ChildNodes() {
			if tr.DataAtom != atom.Tr {
				continue
			}
			var r row
			for column, left := range rowsLeft {
				if left > 0 {
					r.fromAbove = append(r.fromAbove, column)
				}
			}
			column := 0
			for td := range tr.ChildNodes() {
				if !isCell(td) {
					continue
				}
				for column < len(rowsLeft) && rowsLeft[column] > 0 {
					column++
				}
				c := cell{td, column, min(max(intAttr(td, "colspan", 1), 1), maxColspan)}
				r.cells = append(r.cells, c)
				width = max(width, column+1)
				column += c.span
				rowsLeft = cover(rowsLeft, c)
			}
			for column := range rowsLeft {
				rowsLeft[column]--
			}
			if len(r.cells) > 0 {
				rows = append(rows, r)
			}
		}
	}
	return rows, width
}

// cover records the rows that a cell reaches down into.
func cover(rowsLeft []int, c cell) []int {
	height := intAttr(c.node, "rowspan", 1)
	if height == 0 { // to the end of its group of rows
		height = math.MaxInt
	}
	if height <= 1 {
		return rowsLeft
	}
	end := c.column + c.span
	rowsLeft = append(rowsLeft, make([]int, max(0, end-len(rowsLeft)))...)
	for column := c.column; column < end; column++ {
		rowsLeft[column] = height
	}
	return rowsLeft
}

func isHeader(r row) bool {
	first, last := r.cells[0].node, r.cells[len(r.cells)-1].node
	return first.Parent.Parent.DataAtom == atom.Thead || last.DataAtom == atom.Th
}

// isForLayout reports whether a table only arranges the page, so that its cells read better as paragraphs.
func isForLayout(table *html.Node, rows []row) bool {
	role := attr(table, "role")
	if len(rows) == 0 || len(rows) == 1 && len(rows[0].cells) == 1 || role == "presentation" || role == "none" {
		return true
	}
	if isHeader(rows[0]) || rows[0].cells[0].node.DataAtom == atom.Th {
		return false
	}
	return slices.ContainsFunc(rows, func(r row) bool {
		return slices.ContainsFunc(r.cells, func(c cell) bool { return textSize(c.node, layoutCell) >= layoutCell })
	})
}

// row writes one line of a table. Only the header must have a cell for each column.
func (w *writer) row(r row, width int, pad bool) {
	w.line("|")
	reach := 0 // of the last cell
	for column := 0; column < width && !w.full(); column++ {
		isCovered := len(r.fromAbove) > 0 && r.fromAbove[0] == column
		if isCovered {
			r.fromAbove = r.fromAbove[1:]
		}
		switch {
		case len(r.cells) > 0 && r.cells[0].column == column:
			w.write(" ")
			w.gap = gapNone
			w.cell(r.cells[0].node)
			w.write(" |")
			reach = column + r.cells[0].span
			r.cells = r.cells[1:]
		case column < reach:
			w.write(" " + sameAsLeft + " |")
		case isCovered:
			w.write(" " + sameAsAbove + " |")
		case pad || len(r.fromAbove) > 0:
			w.write(" |")
		default:
			column = width
		}
	}
	w.separate(gapLine)
}

// cell marks an icon that has no name, since an empty cell would read as "no".
func (w *writer) cell(n *html.Node) {
	before := len(w.out)
	w.onOneLine(n, cellBreak)
	for child := range n.Descendants() {
		if len(w.out) > before {
			return
		}
		if child.DataAtom == atom.Svg || child.DataAtom == atom.I && hasAttr(child, "class") {
			w.write(unnamedIcon)
		}
	}
}

// tableInLine writes a table that is inside a cell or a heading.
func (w *writer) tableInLine(rows []row) {
	for _, r := range rows {
		w.separate(gapLine)
		for i, c := range r.cells {
			if i > 0 {
				w.text(" | ")
			}
			w.children(c.node)
		}
	}
}
