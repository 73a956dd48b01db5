export MILLRACE_TOOLS ?= $(HOME)/.cache/millrace
export CGO_ENABLED = 0
export PATH := $(MILLRACE_TOOLS)/rust/bin:$(MILLRACE_TOOLS)/zig/bin:$(PATH)

.PHONY: build db2 db2-test demo test lint lint-tools bench soak dist generate

build:
	go build -o bin/ ./engine

# The engine with IBM's driver, and its tests against a real DB2. See docs/db2.md.
db2:
	@scripts/db2.sh build

db2-test:
	@scripts/db2.sh test

demo: build
	@scripts/demo.sh

# MILLRACE_TEST_SHARDS=N runs the end-to-end tests in N processes, each with servers of its own. The default is 3.
test:
	scripts/test.sh

lint-tools:
	scripts/tools.sh golangci-lint rust zig cppcheck shellcheck jdbc checkstyle console

lint: lint-tools
	go vet ./... ./engine/_db2/guard
	! gofmt -l engine/_db2 | grep .
	GOOS=wasip1 GOARCH=wasm go vet ./sdk/go/internal/...
	$(MILLRACE_TOOLS)/lint/bin/golangci-lint run
	PATH="$$PATH:$(MILLRACE_TOOLS)/cppcheck/bin" scripts/lint-sdks.sh
	scripts/lint-java.sh
	scripts/lint-console.sh
	shellcheck scripts/*.sh .ci/run

# BENCH=read runs only the groups that match, and BENCH=plugins only those of plugins.
# SCALE=0.1 shrinks the groups that follow a binlog: drain, drain-keys, lag, huge, sites and link.
bench: build
	scripts/tools.sh mysql temporal mydumper postgres pgloader rust zig
	go run ./engine/internal/bench/copy -only '$(BENCH)' -scale $(or $(SCALE),1)
	$(if $(filter-out plugins,$(BENCH)),,go run ./engine/internal/bench/plugins)

soak:
	scripts/test.sh -timeout 3h -run 'TestSoak|TestFollowSoak|TestSitesSoak' ./engine/internal/e2e -soak 100 -follow-seeds 200 -site-seeds 100

dist:
	scripts/dist.sh

# Rebuilds the embedded built-in plugins, after a change to hostabi, sdk/go or plugins-src/builtin.
generate:
	go generate ./engine/internal/plugin/builtin
