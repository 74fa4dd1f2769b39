package cache

import (
	"reflect"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// cutShort reports whether the data of one of these records, which have one
// type, ended early. The library takes such a record and leaves the missing
// fields empty, so passing it on would invent values or make a reply that no client can parse.
func cutShort(rrs []dns.RR) bool {
	switch rrs[0].(type) {
	case *dns.RFC3597, *dns.NULL, *dns.APL: // Their data may be empty.
		return false
	}
	var names [][]int
	for _, field := range reflect.VisibleFields(reflect.TypeOf(rrs[0]).Elem()) {
		if field.Type.Kind() == reflect.String && strings.HasSuffix(field.Tag.Get("dns"), "domain-name") {
			names = append(names, field.Index)
		}
	}
	return slices.ContainsFunc(rrs, func(rr dns.RR) bool {
		if reflect.TypeOf(rr) != reflect.TypeOf(rrs[0]) {
			return true
		}
		if soa, ok := rr.(*dns.SOA); ok {
			return soaCutShort(soa)
		}
		if names != nil {
			return slices.ContainsFunc(names, func(index []int) bool { return reflect.ValueOf(rr).Elem().FieldByIndex(index).Len() == 0 })
		}
		return dataCutShort(rr)
	})
}

// dataCutShort is for a record with no name in its data, which so takes as many bytes as it came in.
func dataCutShort(rr dns.RR) bool {
	packed, room := dns.Copy(rr), make([]byte, dns.Len(rr)+1)
	end, err := dns.PackRR(packed, room, 0, nil, false)
	if err != nil {
		return true
	}
	size := packed.Header().Rdlength
	if came := rr.Header().Rdlength; came != 0 {
		return size > came
	}
	// It came with no data, or a plugin made it.
	return !slices.ContainsFunc(room[end-int(size):end], func(b byte) bool { return b != 0 })
}

func soaCutShort(soa *dns.SOA) bool {
	const numbers = 20 // bytes
	if soa.Ns == "" || soa.Mbox == "" {
		return true
	}
	if soa.Minttl != 0 || soa.Hdr.Rdlength == 0 {
		return false
	}
	// The last field is 0 or missing. It is surely missing if no compression of the names explains the length.
	for _, server := range wireSizes(soa.Ns) {
		if slices.Contains(wireSizes(soa.Mbox), int(soa.Hdr.Rdlength)-numbers-server) {
			return false
		}
	}
	return true
}

// wireSizes returns the sizes that a name can have in a message: whole, or ending in a pointer after any label.
func wireSizes(name string) (sizes []int) {
	var wire [256]byte
	end, _ := dns.PackDomainName(name, wire[:], 0, nil, false) // A bad name fails later, when its record is packed.
	for at := 0; at < end; at += 1 + int(wire[at]) {
		sizes = append(sizes, at+2)
	}
	return append(sizes, end)
}
