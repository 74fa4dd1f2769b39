package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/dnsguard/dnsguard/internal/auditlog/suggest"
)

const (
	learnHeader = "# Commands under dnsguard run -learn chose these names: read each before you use -allow-file.\n"
	// maxSearched is how much of a list is searched for comments that it has already.
	maxSearched = 16 << 20
)

// appendRules adds to a list file the rules that the run needed and did not have, and returns them.
func (r *runRecord) appendRules(file *os.File) (rules []string, err error) {
	needed, err := r.suggestions(func(s suggest.Suggestion) bool { return s.Resolved })
	for _, s := range needed {
		if s.Ready {
			rules = append(rules, s.Args)
		}
	}
	if err != nil || len(needed) == 0 {
		return nil, err
	}
	var list strings.Builder
	if err := suggest.List.Print(&list, suggest.Result{Suggestions: needed}); err != nil {
		return nil, err
	}
	_, body, _ := strings.Cut(list.String(), "\n") // That header is for the owner of a Corefile.
	text := withoutRepeats(learnHeader+body, file)
	if text != "" && !endsLine(file) {
		text = "\n" + text
	}
	// One write, since several runs may learn into one file.
	if _, err := file.WriteString(text); err != nil {
		return nil, err
	}
	return rules, file.Close()
}

// withoutRepeats takes out of text the comment lines that file has already.
func withoutRepeats(text string, file *os.File) string {
	known := map[string]bool{}
	for lines := bufio.NewScanner(io.NewSectionReader(file, 0, maxSearched)); lines.Scan(); {
		if line := lines.Text(); strings.HasPrefix(line, "#") {
			known[line+"\n"] = true
		}
	}
	var fresh strings.Builder
	for line := range strings.Lines(text) {
		if !known[line] {
			fresh.WriteString(line)
		}
	}
	return fresh.String()
}

// endsLine reports whether a file is empty or ends in a newline.
func endsLine(file *os.File) bool {
	size, _ := file.Seek(0, io.SeekEnd)
	last := []byte{'\n'}
	_, _ = file.ReadAt(last, max(0, size-1))
	return last[0] == '\n'
}

func printLearned(w io.Writer, rules []string, path string) {
	if len(rules) == 0 {
		fmt.Fprintf(w, "dnsguard added no rule to %s\n", path)
		return
	}
	fmt.Fprintf(w, "dnsguard added %s to %s. The command chose them, so read them before you use -allow-file:\n", english.Plural(len(rules), "rule", ""), path)
	for _, rule := range rules[:min(len(rules), maxSummary)] {
		fmt.Fprintln(w, " ", rule)
	}
}
