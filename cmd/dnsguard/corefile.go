package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	serverType = "dns"
	// maxCorefile is far above any policy that is written by hand. Long lists go in list files.
	maxCorefile = 16 << 20
)

// bareCorefile is in force when there is no Corefile. CoreDNS's own default would serve every interface.
const bareCorefile = `.:%s {
    bind 127.0.0.1
    guard
    forward . /etc/resolv.conf
}
`

// bareReturn finds a line end that CoreDNS does not take for one, so that a comment would run on over the rules after it.
var bareReturn = regexp.MustCompile(`\r[^\r\n]`)

// readCorefile reads the Corefile at path, or standard input for "stdin" as CoreDNS does.
func readCorefile(path string) (caddy.Input, error) {
	file := os.Stdin
	if path != "stdin" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxCorefile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxCorefile {
		return nil, fmt.Errorf("%s is larger than %d MiB: move its names to allow_file and deny_file lists", path, maxCorefile>>20)
	}
	if at := bareReturn.FindIndex(text); at != nil {
		return nil, fmt.Errorf("%s:%d: lines end in a bare carriage return: save the file with LF or CRLF", path, 1+bytes.Count(text[:at[0]], []byte("\n")))
	}
	// CoreDNS would put its default in the place of an empty file. Other faults it reports itself.
	if blocks, err := caddyfile.Parse(path, bytes.NewReader(text), nil); err == nil && len(blocks) == 0 {
		return nil, fmt.Errorf("%s has no server block: start from corefile.example", path)
	}
	return caddy.CaddyfileInput{Contents: text, Filepath: path, ServerTypeName: serverType}, nil
}

// corefileLoader returns what reads the Corefile, at the start and at each
// reload. Which one it is does not change, so a file that goes missing never opens a bare guard.
func corefileLoader(path, barePort string) func() (caddy.Input, error) {
	if _, err := os.Lstat(caddy.DefaultConfigFile); path == "" && errors.Is(err, fs.ErrNotExist) {
		bare := caddy.CaddyfileInput{Contents: fmt.Appendf(nil, bareCorefile, barePort), Filepath: "(built in)", ServerTypeName: serverType}
		return func() (caddy.Input, error) { return bare, nil }
	} else if path == "" {
		path = caddy.DefaultConfigFile
	}
	return func() (caddy.Input, error) { return readCorefile(path) }
}
