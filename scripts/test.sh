#!/bin/sh
# Installs what the tests lack, then runs `go test` with the given arguments, or with none on everything.
# Outside CI, what cannot be installed is left out, aloud.
set -eu
cd "$(dirname "$0")/.."

scripts/tools.sh mariadb postgres
missing=
for tool in mysql temporal jdbc gcc rust zig chromium; do
	scripts/tools.sh $tool || missing="$missing $tool"
done
if [ -n "$missing" ] && [ -n "${CI:-}" ]; then
	echo "CI needs:$missing" >&2
	exit 1
fi

if [ $# = 0 ]; then
	# The end-to-end tests take longest, so they start first, in several processes. `make lint` vets.
	export MILLRACE_TEST_SHARDS="${MILLRACE_TEST_SHARDS:-3}"
	# The compiler is a fifth faster with a higher GOGC, which the tests must not see.
	export GOGC=400
	set -- -exec 'env -u GOGC' -vet=off -timeout 30m -p $(($(getconf _NPROCESSORS_ONLN) + 1)) ./engine/internal/e2e ./...
	# On a disk, the shared servers spend much of their time in the file system.
	if [ "$(df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 { print ($4 > 12e6) }')" = 1 ]; then
		MILLRACE_TEST_DATA=$(mktemp -d /dev/shm/millrace-XXXXXX)
		export MILLRACE_TEST_DATA
		trap 'rm -rf "$MILLRACE_TEST_DATA"' EXIT
		trap 'exit 1' HUP INT TERM
		chmod a+x "$MILLRACE_TEST_DATA" # for PostgreSQL, which does not run as root
	fi
fi

status=0
MILLRACE_TEST_WITHOUT=$missing go test "$@" || status=$?
[ -z "$missing" ] || echo "WARNING: NOT TESTED, because they could not be installed:$missing" >&2
exit $status
