#!/bin/sh
# Installs what the tests lack, then runs `go test` with the given arguments.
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

status=0
MILLRACE_TEST_WITHOUT=$missing go test "$@" || status=$?
[ -z "$missing" ] || echo "WARNING: NOT TESTED, because they could not be installed:$missing" >&2
exit $status
