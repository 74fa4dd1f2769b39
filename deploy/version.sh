#!/bin/sh
# Prints the version to build: VERSION without a leading v, or else the chart's appVersion.
set -eu

version=${VERSION:-$(sed -n 's/^appVersion: //p' "$(dirname "$0")/helm/dnsguard/Chart.yaml")}
version=${version#v}
case $version in
[!0-9]* | *[!0-9A-Za-z.+-]* | "")
	echo "VERSION is '$version': want one such as 1.2.3 or 1.2.3-rc.1" >&2
	exit 2
	;;
esac
echo "$version"
