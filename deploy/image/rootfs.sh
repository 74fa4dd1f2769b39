#!/bin/sh
# Completes the image's file tree in DIR, whose usr/local/bin already holds the commands.
set -eu

root=${1:?usage: deploy/image/rootfs.sh DIR}
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$(dirname "$0")/Corefile" "$root/etc/dnsguard/Corefile"

# Kubernetes and Docker give a user other than root an added capability only if the file
# asks for it. "p" without "e" asks without insisting: the binary still starts where
# NET_ADMIN is withheld, and raises it by itself where it is not.
setcap cap_net_admin=p "$root/usr/local/bin/dnsguard"
