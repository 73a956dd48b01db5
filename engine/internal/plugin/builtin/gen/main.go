// Gen builds builtin.wasm, and writes builtin.stamp beside it.
//
// The module's bytes change with the Go patch version, so a test cannot rebuild
// it and compare. The stamp instead ties the module to the sources it came from.
package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	source     = "github.com/millrace-sync/millrace/plugins-src/builtin"
	moduleFile = "builtin.wasm"
	stampFile  = "builtin.stamp"
	buildFlags = "-buildmode=c-shared|-trimpath|-buildvcs=false|-ldflags=-s -w -buildid="
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	args := slices.Concat([]string{"build"}, strings.Split(buildFlags, "|"), []string{"-o", moduleFile, source})
	if _, err := goWASM(args...); err != nil {
		return err
	}
	if err := os.Chmod(moduleFile, 0o644); err != nil {
		return err
	}
	text, err := stamp(moduleFile)
	if err != nil {
		return err
	}
	return os.WriteFile(stampFile, []byte(text), 0o644)
}

func goWASM(args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0", "GOWASM=", "GOEXPERIMENT=", "GOFLAGS=")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w", args[0], err)
	}
	return out, nil
}

// stamp lists the module's digest and everything but Go itself that goes into
// it: a digest for each package of ours, and the version of each other module.
func stamp(modulePath string) (string, error) {
	module, err := os.ReadFile(modulePath)
	if err != nil {
		return "", err
	}
	listing, err := goWASM("list", "-deps", "-json=ImportPath,Dir,Module,GoFiles,SFiles,EmbedFiles", source)
	if err != nil {
		return "", err
	}
	var inputs []string
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			return "", fmt.Errorf("read go list's output: %w", err)
		}
		switch {
		case p.Module == nil:
		case p.Module.Main:
			digest, err := p.digest()
			if err != nil {
				return "", err
			}
			inputs = append(inputs, fmt.Sprintf("%s %x\n", p.ImportPath, digest))
		default:
			inputs = append(inputs, p.Module.Path+" "+p.Module.Version+"\n")
		}
	}
	slices.Sort(inputs)
	head := fmt.Sprintf("stamp 1\n%s %x\nflags %s\n", moduleFile, sha256.Sum256(module), buildFlags)
	return head + strings.Join(slices.Compact(inputs), ""), nil
}

type goPackage struct {
	ImportPath, Dir string
	Module          *struct {
		Path, Version string
		Main          bool
	}
	GoFiles, SFiles, EmbedFiles []string
}

func (p *goPackage) digest() ([]byte, error) {
	sum := sha256.New()
	for _, name := range slices.Concat(p.GoFiles, p.SFiles, p.EmbedFiles) {
		text, err := os.ReadFile(filepath.Join(p.Dir, name))
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(sum, "%s %x\n", name, sha256.Sum256(unixLines(text)))
	}
	return sum.Sum(nil), nil
}

// unixLines undoes what Git may do to a checkout on Windows.
func unixLines(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) }
