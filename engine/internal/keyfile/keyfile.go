// Package keyfile keeps a secret key in a file, as hexadecimal digits.
package keyfile

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Bytes is the size of a key.
const Bytes = 32

// Read returns the key that a file holds.
func Read(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(key) != Bytes {
		return nil, fmt.Errorf("%s must hold %d hexadecimal digits", path, 2*Bytes)
	}
	return key, nil
}

// ReadOrMake makes the file if there is none, and has it on disk before anything is encrypted with it. Processes that race get the same key.
func ReadOrMake(path string) ([]byte, error) {
	if key, err := Read(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".key")
	if err != nil {
		return nil, err
	}
	defer os.Remove(f.Name())
	key := make([]byte, Bytes)
	_, _ = rand.Read(key) // it never fails
	_, err = fmt.Fprintf(f, "%x\n", key)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return nil, err
	} else if err := os.Link(f.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return Read(path)
}
