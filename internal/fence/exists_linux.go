package fence

// Exists reports whether this network namespace has a fence, whoever made it.
// Without NET_ADMIN it cannot tell, and reports false.
func Exists() bool {
	if raiseNetAdmin() != nil {
		return false
	}
	k := new(nftKernel)
	defer k.conn.close()
	found, _ := k.exists()
	return found
}
