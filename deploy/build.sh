#!/bin/sh
# Builds the static commands into DIR, for GOOS and GOARCH, with the version stamped in.
#
#   deploy/build.sh DIR
#
# VERSION defaults to the chart's appVersion, and BUILD_FLAGS to -trimpath.
set -eu

mkdir -p "${1:?usage: deploy/build.sh DIR}"
dir=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
version=$(deploy/version.sh)

# shellcheck disable=SC2086 # BUILD_FLAGS is a list
CGO_ENABLED=0 go build ${BUILD_FLAGS--trimpath} -o "$dir" \
	-ldflags "-s -w -X $(go list -m)/internal/version.Version=$version" \
	./cmd/dnsguard ./cmd/guardcheck ./cmd/guardfetch
