#!/bin/sh
# Builds a .tar.gz for each target, a .deb for each Linux one, and SHA256SUMS.
#
#   deploy/package.sh [OS/ARCH...]
#
# The files go to OUT, by default dist/. See build.sh for VERSION and BUILD_FLAGS.
set -eu
umask 022

[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
for target; do
	case $target in
	darwin/amd64 | darwin/arm64) ;;
	linux/amd64 | linux/arm64)
		command -v dpkg-deb >/dev/null || { echo "$target needs dpkg-deb: install the package dpkg" >&2 && exit 2; }
		;;
	*) echo "unknown target '$target': want linux or darwin, and amd64 or arm64, as in linux/amd64" >&2 && exit 2 ;;
	esac
done

root=$(cd "$(dirname "$0")/.." && pwd)
version=$("$root/deploy/version.sh")
mkdir -p "${OUT:=$root/dist}"
out=$(cd "$OUT" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$root"

# docs DIR copies the manual, and the licences of the modules that the commands are built from.
docs() {
	mkdir -p "$1/plugin/guard"
	cp -R ./*.md corefile.example docs "$1"
	cp plugin/guard/README.md "$1/plugin/guard"
	go list -deps -f '{{with .Module}}{{.Path}} {{.Dir}}{{end}}' ./cmd/... >"$work/modules"
	sort -u "$work/modules" | while read -r module dir; do
		for file in "$dir"/LICEN[CS]E* "$dir"/NOTICE* "$dir"/COPYING*; do
			[ ! -f "$file" ] || { printf '\n==== %s\n\n' "$module" && cat "$file"; }
		done
	done >"$1/LICENSES.txt"
}

# deb DIR packs the commands in DIR.
deb() {
	tree=$work/deb-$GOARCH
	mkdir -p "$tree/DEBIAN" "$tree/usr/bin" "$tree/etc/dnsguard" "$tree/lib/systemd/system"
	install -m 755 "$1/dnsguard" "$1/guardcheck" "$1/guardfetch" "$tree/usr/bin"
	install -m 644 deploy/deb/Corefile "$tree/etc/dnsguard"
	install -m 644 deploy/deb/dnsguard.service "$tree/lib/systemd/system"
	install -D -m 644 deploy/deb/apparmor "$tree/usr/share/dnsguard/apparmor"
	install -m 755 deploy/deb/postinst deploy/deb/prerm deploy/deb/postrm "$tree/DEBIAN"
	docs "$tree/usr/share/doc/dnsguard"
	echo /etc/dnsguard/Corefile >"$tree/DEBIAN/conffiles"
	{
		cat deploy/deb/control
		# To dpkg, it is a tilde that puts 1.2.3-rc.1 before 1.2.3.
		echo "Version: $(echo "$version" | tr - '~')"
		echo "Architecture: $GOARCH"
		echo "Installed-Size: $(du -sk "$tree" | cut -f1)"
	} >"$tree/DEBIAN/control"
	chmod -R u+w,go=rX "$tree"
	dpkg-deb --root-owner-group -Zgzip --build "$tree" "$out/dnsguard_${version}_$GOARCH.deb" >/dev/null
}

for target; do
	echo "building dnsguard $version for $target" >&2
	export GOOS="${target%/*}" GOARCH="${target#*/}"
	name=dnsguard_${version}_${GOOS}_$GOARCH
	deploy/build.sh "$work/$name"
	[ "$GOOS" != linux ] || deb "$work/$name"
	docs "$work/$name"
	cp deploy/deb/Corefile "$work/$name"
	tar -C "$work" --owner=0 --group=0 -czf "$out/$name.tar.gz" "$name"
done

cd "$out"
if command -v sha256sum >/dev/null; then sum=sha256sum; else sum="shasum -a 256"; fi
$sum "dnsguard_${version}_"* >SHA256SUMS
cat SHA256SUMS
