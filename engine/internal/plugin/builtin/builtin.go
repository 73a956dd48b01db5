// Package builtin embeds the module that is built from plugins-src/builtin.
// It is committed, so that building the engine takes one command.
package builtin

import (
	_ "embed"
	"regexp"
)

//go:generate go run ./gen

//go:embed builtin.wasm
var module []byte

// Module returns the module's bytes, which the caller must not change.
func Module() []byte { return module }

//go:embed builtin.stamp
var stamp string

var firstDigest = regexp.MustCompile(`[0-9a-f]{64}`)

// Digest returns the module's SHA-256 from its stamp, so that a run whose code is in the cache never reads the module into memory.
func Digest() string { return firstDigest.FindString(stamp) }

// Names returns the module's plugins, sorted, without the cost of compiling it.
func Names() []string {
	return []string{"convert", "dx_digest", "dx_filter", "dx_pad", "dx_replace", "dx_substr", "mask", "sync-mark"}
}
