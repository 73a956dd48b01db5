package plugin

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/plugin/builtin"
	"github.com/millrace-sync/millrace/engine/internal/suggest"
)

// source says where a plugin's module is, and which of its plugins is meant.
type source struct {
	builtin    bool
	path, pick string
	// copy, if set, is read in place of path.
	copy string
}

// ModulePath returns the file that a job's name for a plugin leads to, or false for a built-in.
func ModulePath(use string) (string, bool) {
	s := locate(use, nil)
	return s.path, !s.builtin
}

func locate(use string, copies map[string]string) source {
	if slices.Contains(builtin.Names(), use) {
		return source{builtin: true, pick: use}
	}
	if at := strings.LastIndexByte(use, '#'); at >= 0 && copies[use] == "" {
		if _, err := os.Stat(use); err != nil { // a file's own name may have a #
			return source{path: use[:at], pick: use[at+1:], copy: copies[use[:at]]}
		}
	}
	return source{path: use, copy: copies[use]}
}

// read returns the module and its digest, having checked its size and its pin.
func (s source) read(spec job.Plugin) (wasm []byte, digest string, err error) {
	limit := spec.Limits.ModuleBytes
	if s.builtin {
		wasm, digest = builtin.Module(), builtin.Digest()
	} else if err := confine.CheckFile(s.path); err != nil {
		return nil, "", configError{err}
	} else if wasm, err = readFile(cmp.Or(s.copy, s.path), limit+1); err != nil {
		return nil, "", err
	}
	if int64(len(wasm)) > limit {
		return nil, "", configErrorf("%w: it is larger than %s; strip it, or raise %s", ErrModuleLimit, size(limit), moduleKey)
	}
	if !s.builtin {
		sum := sha256.Sum256(wasm)
		digest = hex.EncodeToString(sum[:])
	}
	if pin := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(spec.SHA256)), "sha256:"); spec.SHA256 != "" && pin != digest {
		return nil, "", configErrorf("%w: the job pins SHA-256 %s, but the module has %s; restore the module, or review it and change the pin",
			ErrDigest, spec.SHA256, digest)
	}
	return wasm, digest, nil
}

func readFile(path string, most int64) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(path, `./\`):
		return nil, configErrorf("no built-in or file has this name%s; the built-ins are %s",
			suggest.Hint(path, builtin.Names()), strings.Join(builtin.Names(), ", "))
	case err != nil:
		return nil, configError{err}
	case info.IsDir():
		return nil, configErrorf("this is a folder; make a module of it with `engine plugin build %s -o FILE.wasm`", path)
	case !info.Mode().IsRegular(): // opening a pipe could block for ever
		return nil, configErrorf("%w: it is not a regular file", ErrNotWASM)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, configError{err}
	}
	defer f.Close()
	wasm := make([]byte, min(info.Size(), most))
	_, err = io.ReadFull(f, wasm)
	return wasm, err
}
