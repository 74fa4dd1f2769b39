package main

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxEncodings bounds the decompressors of one page. A server behind a proxy may apply two.
	maxEncodings = 3
	// zstdWindow is the most that RFC 9659 allows on the web.
	zstdWindow = 8 << 20
)

// readBody returns the decompressed body. A large one waits for its turn, which lasts until release is called.
func (f *fetcher) readBody(ctx context.Context, resp *http.Response) (body []byte, release func(), err error) {
	plain, err := decompress(resp)
	if err != nil {
		return nil, nil, err
	}
	limited := http.MaxBytesReader(nil, io.NopCloser(plain), f.maxBytes)
	var buffer bytes.Buffer
	_, err = io.CopyN(&buffer, limited, largePage+1)
	if errors.Is(err, io.EOF) {
		return buffer.Bytes(), func() {}, nil
	}
	if err != nil {
		return nil, nil, err
	}
	if err := f.large.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	release = func() { f.large.Release(1) }
	body, err = io.ReadAll(io.MultiReader(&buffer, limited))
	if err != nil {
		release()
	}
	return body, release, err
}

// decompress undoes each Content-Encoding. Servers also send those that were not asked for.
func decompress(resp *http.Response) (io.Reader, error) {
	list := strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ","))
	encodings := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(encodings) > maxEncodings {
		return nil, failure(fmt.Sprintf("the page has more than %d content encodings", maxEncodings))
	}
	var body io.Reader = resp.Body
	for _, encoding := range slices.Backward(encodings) {
		packed := bufio.NewReader(body)
		start, err := packed.Peek(2)
		if len(start) == 0 && errors.Is(err, io.EOF) {
			return packed, nil
		}
		switch encoding {
		case "identity":
			body, err = packed, nil
		case "gzip", "x-gzip":
			body, err = gzip.NewReader(packed)
		case "deflate":
			// The standard means zlib, but browsers also take the bare stream that some servers send.
			if isZlib(start) {
				body, err = zlib.NewReader(packed)
			} else {
				body = flate.NewReader(packed)
			}
		case "br":
			body, err = brotli.NewReader(packed), nil
		case "zstd": // With a concurrency of one it starts no goroutine, and needs no Close.
			body, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
		default:
			err = failure(fmt.Sprintf("the content encoding %.40q is not known", encoding))
		}
		if err != nil {
			return nil, err
		}
	}
	return body, nil
}

// isZlib checks the header of RFC 1950.
func isZlib(start []byte) bool {
	return len(start) == 2 && start[0]&0x0f == 8 && binary.BigEndian.Uint16(start)%31 == 0
}
