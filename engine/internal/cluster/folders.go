package cluster

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// folders are a worker's. Only scratch is its own: the others may be shared with workers on the same machine.
type folders struct {
	cache, modules, unsent, scratch string
	// lock tells others that scratch is in use.
	lock *flock.Flock
}

// keptModules is how long a worker keeps one that no run has asked for.
const keptModules = 30 * 24 * time.Hour

// openFolders also clears away what workers that were killed have left. data is "" for a folder in the user's cache.
func openFolders(data string, log *slog.Logger) (f folders, err error) {
	if f.cache, err = plugin.CacheDir(); data != "" {
		data, err = filepath.Abs(data)
		f.cache = cmp.Or(os.Getenv("MILLRACE_CACHE_DIR"), filepath.Join(data, "cache"))
	} else {
		data = filepath.Join(f.cache, "worker")
	}
	if err != nil {
		return f, err
	}
	scratches := filepath.Join(data, "scratch")
	f.modules, f.unsent = filepath.Join(data, "modules"), filepath.Join(data, "unsent")
	if err := errors.Join(
		sweep(f.modules, func(_ string, age time.Duration) bool { return age > keptModules }),
		sweep(f.unsent, func(path string, _ time.Duration) bool {
			log.Warn(path + " has dirty rows that may never have reached their run's caller, since Temporal was away: take them, and delete it")
			return false
		}),
		sweep(scratches, func(path string, age time.Duration) bool {
			if age < time.Minute { // its worker may be about to lock it
				return false
			}
			lock := flock.New(filepath.Join(path, "lock"))
			defer lock.Close()
			free, _ := lock.TryLock()
			return free
		}),
	); err != nil {
		return f, err
	}
	if f.scratch, err = os.MkdirTemp(scratches, ""); err != nil {
		return f, err
	}
	f.lock = flock.New(filepath.Join(f.scratch, "lock"))
	return f, f.lock.Lock()
}

// sweep makes a folder, and removes those of its entries that are stale.
func sweep(dir string, stale func(path string, age time.Duration) bool) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if info, err := e.Info(); err == nil && stale(filepath.Join(dir, e.Name()), time.Since(info.ModTime())) {
			_ = os.RemoveAll(filepath.Join(dir, e.Name())) // what stays only takes room
		}
	}
	return err
}

func (f folders) close() { _, _ = f.lock.Close(), os.RemoveAll(f.scratch) }
