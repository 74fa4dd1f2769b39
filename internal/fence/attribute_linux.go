package fence

import (
	"iter"

	"github.com/mdlayher/netlink"
)

// nfHeaderLen is the size of the header that starts every netfilter message: family, version, resource.
const nfHeaderLen = 4

// attributes yields the type and value of each netlink attribute in b, and nothing if b is malformed.
func attributes(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		decoder, err := netlink.NewAttributeDecoder(b)
		for err == nil && decoder.Next() {
			if !yield(decoder.Type(), decoder.Bytes()) {
				return
			}
		}
	}
}

// attribute returns the value of the first attribute of a type, or nil.
func attribute(b []byte, want uint16) []byte {
	for kind, value := range attributes(b) {
		if kind == want {
			return value
		}
	}
	return nil
}
