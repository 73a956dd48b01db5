#!/bin/sh
# Installs the programs that tests, lint and benchmarks need, unless they are there.
# usage: tools.sh NAME...
# Debian's come from apt. conda-forge's go under $MILLRACE_TOOLS, and need micromamba, mamba or conda. npm's go there too.
set -eu
tools=${MILLRACE_TOOLS:-$HOME/.cache/millrace}
PATH=$PATH:/usr/sbin

has() { command -v "$1" >/dev/null 2>&1; }

debian() {
	has apt-get || { echo "tools: install $* with this system's package manager" >&2; return 1; }
	as_root='env'
	[ "$(id -u)" = 0 ] || as_root="sudo env"
	$as_root apt-get update -qq
	$as_root DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# forge FOLDER PROGRAM PACKAGE...
forge() {
	prefix=$tools/$1
	[ -x "$prefix/bin/$2" ] && return
	shift 2
	for installer in micromamba mamba conda; do
		if has $installer; then
			echo "tools: installing $* in $prefix" >&2
			rm -rf "$prefix"
			$installer create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2
			return
		fi
	done
	echo "tools: $* must come from conda-forge: install micromamba, and try again" >&2
	return 1
}

# npm_packages FOLDER NAME@VERSION...
npm_packages() {
	prefix=$tools/$1
	shift
	PATH=$PATH:$tools/node/bin
	{ has node && has npm; } || forge node npm nodejs=22
	[ "$(cat "$prefix/installed" 2>/dev/null)" = "$*" ] && return
	echo "tools: installing $* in $prefix" >&2
	mkdir -p "$prefix"
	npm install --prefix "$prefix" --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error "$@" >&2
	echo "$*" >"$prefix/installed"
}

for name; do
	case $name in
	mariadb)
		# The core packages start no service of their own.
		{ has mariadbd && has mariadb-install-db; } || debian mariadb-server-core mariadb-client-core
		[ -e /usr/share/zoneinfo/Europe/Berlin ] || debian tzdata
		;;
	jdbc)
		# Running a source file takes the compiler too.
		{ has javac && [ -e /usr/share/java/derby.jar ] && [ -e /usr/share/java/h2.jar ]; } ||
			debian default-jdk-headless libderby-java libh2-java
		;;
	postgres)
		# Debian keeps the server out of PATH.
		has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || debian postgresql
		;;
	pgloader) has pgloader || debian pgloader ;;
	gcc) has cc || debian gcc libc6-dev ;;
	checkstyle) has checkstyle || debian checkstyle ;;
	mydumper) has mydumper || debian mydumper ;;
	mysql) forge mysql mysqld mysql-server=8.4 mysql-client=8.4 ;;
	rust) forge rust cargo rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 ;;
	zig) forge zig zig zig=0.15.2 ;;
	temporal) forge temporal temporal temporalio-cli=1.7.0 ;;
	golangci-lint) forge lint golangci-lint golangci-lint ;;
	cppcheck) forge cppcheck cppcheck cppcheck ;;
	chromium) has chromium || has chromium-browser || has google-chrome || debian chromium ;;
	console) npm_packages console typescript@5.9.3 eslint@9.39.1 @eslint/js@9.39.1 ;;
	shellcheck) has shellcheck || debian shellcheck ;;
	*) echo "tools: there is no recipe for $name" >&2; exit 2 ;;
	esac
done
