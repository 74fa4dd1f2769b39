package fence

// Stands reports whether this network namespace has a fence, whoever put it up.
// Without NET_ADMIN it cannot tell, and reports false.
func Stands() bool {
	if raiseNetAdmin() != nil {
		return false
	}
	k := new(nftKernel)
	defer k.line.close()
	found, _ := k.exists()
	return found
}
