#!/bin/sh
# Builds an archive of the static binary and its docs for each platform, in dist/.
set -eu
cd "$(dirname "$0")/.."
version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo devel)}

rm -rf dist
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64}; do
	os=${platform%/*} arch=${platform#*/}
	name=millrace-$version-$os-$arch
	mkdir -p "dist/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -o "dist/$name/" \
		-ldflags "-s -w -X github.com/millrace-sync/millrace/engine/internal/cli.release=$version" ./engine
	cp -R README.md docs deploy "dist/$name"
	if [ "$os" = windows ]; then
		go run ./engine/internal/zipdir "dist/$name"
	else
		tar -C dist -czf "dist/$name.tar.gz" "$name"
	fi
	rm -r "dist/$name"
done
ls dist/*
