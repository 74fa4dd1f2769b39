package markdown

import (
	"strings"

	"golang.org/x/net/html"
)

// isFormulaPart reports whether n is MathML whose meaning lies in where its children are placed.
func isFormulaPart(n *html.Node) bool {
	switch n.Data {
	case "mfrac", "msqrt", "mroot", "msub", "msup", "msubsup", "munder", "mover", "munderover", "mtable", "mtr":
		return n.Namespace == "math"
	}
	return false
}

// formulaPart writes a half as mfrac(1, 2), since "1 2" could as well be a power.
func (w *writer) formulaPart(n *html.Node) {
	w.text(n.Data + "(")
	separator := ""
	for child := range n.ChildNodes() {
		if child.Type == html.ElementNode {
			w.write(separator)
			if n.Data != "msqrt" { // Its children are one row.
				separator = ","
			}
		}
		w.node(child)
	}
	w.text(" )")
}

// isTeX reports whether n is a formula for MathJax 2, which keeps them in script elements.
func isTeX(n *html.Node) bool {
	return n.Data == "script" && strings.HasPrefix(attr(n, "type"), "math/")
}
