package fence

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
)

// signFormat is the name of an abstract Unix socket that a running guard holds. Such names belong
// to a network namespace, and anyone in it can list them, where reading the table takes NET_ADMIN.
const signFormat = "@dnsguard/fence/%d/%d"

// putUpSign returns nil if it cannot, since nothing but a message depends on the sign.
func putUpSign(e Exempt) io.Closer {
	socket, err := net.ListenPacket("unixgram", fmt.Sprintf(signFormat, e.UID, e.GID))
	if err != nil {
		return nil
	}
	return socket
}

// Confining reports whether the fence of a running guard confines this process, and whom it exempts.
// Any program can put up such a sign, so the answer is for advice only.
func Confining() (e Exempt, confining bool) {
	sockets, _ := os.ReadFile("/proc/self/net/unix")
	for field := range strings.FieldsSeq(string(sockets)) {
		if !strings.HasPrefix(field, "@") {
			continue
		}
		if _, err := fmt.Sscanf(field, signFormat, &e.UID, &e.GID); err == nil {
			return e, uint32(os.Geteuid()) != e.UID || e.GID != 0 && uint32(os.Getegid()) != e.GID
		}
	}
	return Exempt{}, false
}
