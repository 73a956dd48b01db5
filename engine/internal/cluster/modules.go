package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// A plugin's module goes to Temporal in pieces, so that a run outlives its caller, and each worker keeps it by its digest.

// findModules returns the digest for each path that a job names.
func findModules(spec *job.Spec) (map[string]string, error) {
	modules := map[string]string{}
	for _, p := range spec.AllPlugins() {
		path, isFile := plugin.ModulePath(p.Use)
		if !isFile || path == "" || modules[path] != "" {
			continue
		}
		digest, err := copyModule(io.Discard, path)
		if err != nil {
			return nil, fmt.Errorf("plugin %s: %w", p.Use, err)
		}
		modules[path] = digest
	}
	return modules, nil
}

func copyModule(to io.Writer, path string) (digest string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(to, sum), struct{ io.Reader }{f}, make([]byte, pieceBytes))
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (c *Client) moduleTape(shelf, digest string) string { return shelf + "/module-" + c.Tag(digest) }

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func (c *Client) sendModule(ctx context.Context, shelf, path, digest string) error {
	tape := c.writeTape(c.moduleTape(shelf, digest))
	sent, err := copyModule(writerFunc(func(p []byte) error { return tape.write(ctx, p) }), path)
	if err == nil && sent != digest {
		return fmt.Errorf("%s has changed while it was sent", path)
	}
	return err
}

var isDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// fetchModules puts those in dir that it lacks.
func (c *Client) fetchModules(ctx context.Context, dir, shelf string, modules map[string]string) error {
	for name, digest := range modules {
		path, now := filepath.Join(dir, digest), time.Now()
		if !isDigest.MatchString(digest) {
			return fmt.Errorf("the plugin %s has no digest", name)
		} else if have, err := copyModule(io.Discard, path); err == nil && have == digest {
			_ = os.Chtimes(path, now, now) // or it is fetched again some day
		} else if err := c.fetchModule(ctx, path, c.moduleTape(shelf, digest)); err != nil {
			return fmt.Errorf("fetch the plugin %s: %w", name, err)
		}
	}
	return nil
}

func (c *Client) fetchModule(ctx context.Context, path, tape string) error {
	f, err := os.CreateTemp(filepath.Dir(path), "part-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	sum := sha256.New()
	err = c.readTape(tape).pieces(ctx, func(p piece) error {
		_, err := io.MultiWriter(f, sum).Write(p.Data)
		return err
	})
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	} else if hex.EncodeToString(sum.Sum(nil)) != filepath.Base(path) {
		return errors.New("what Temporal has of it does not match its digest: start the run again")
	}
	return os.Rename(f.Name(), path)
}
