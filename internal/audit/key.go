package audit

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	minKeyLen  = 32 // the size of SHA-256, below which RFC 2104 discourages keys
	maxKeyFile = 4096
	makeKey    = "make one with: head -c 32 /dev/urandom | base64 > "
)

// ReadKey reads the key of a chain. A byte order mark, and white space at either end, are not part of it.
func ReadKey(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the audit key: %w; %s%s", err, makeKey, path)
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the audit key: %w", err)
	}
	if len(raw) > maxKeyFile {
		return nil, fmt.Errorf("%s has over %d bytes, too many for an audit key; %s%s", path, maxKeyFile, makeKey, path)
	}
	key, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, fmt.Errorf("cannot read the audit key in %s: %w", path, err)
	}
	// A key of 32 random bytes may well start or end with one that looks like white space.
	if len(raw) == minKeyLen && !utf8.Valid(raw) {
		return raw, nil
	}
	if key = bytes.Trim(key, " \t\r\n"); len(key) < minKeyLen {
		return nil, fmt.Errorf("the audit key in %s has %d bytes and needs %d; %s%s", path, len(key), minKeyLen, makeKey, path)
	}
	return key, nil
}
