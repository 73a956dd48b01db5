package attach

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// staging is the folder of a target that has the unfinished copies, so that
	// what a kill leaves can be found without a walk of the whole tree.
	staging = ".millrace-tmp"
	// abandoned is how long another job's unfinished copy may lie untouched.
	abandoned = 24 * time.Hour
	// stretch is how much is copied between two looks at the context.
	stretch = 4 << 20
)

// Verdict is what a target makes of a file that it is offered.
type Verdict int

// The verdicts. With any but Wanted, the target keeps the file that it has.
const (
	Wanted Verdict = iota
	Unchanged
	Newer
)

// Policy says which of a target's files are replaced, beyond those that are older or of another size.
type Policy struct{ Unchanged, Newer bool }

// Target puts files under one folder. It is safe for concurrent use.
type Target struct {
	root *os.Root
	// prefix starts the names of its own unfinished copies.
	prefix string
	// placing makes one step of the last look at a file and its replacement.
	placing sync.Mutex
}

// OpenTarget opens a folder, creates it if need be, and removes the unfinished
// copies that earlier runs of the same owner have left in it.
func OpenTarget(folder, owner string) (*Target, error) {
	t := &Target{prefix: fmt.Sprintf("%.8x-", sha256.Sum256([]byte(owner)))}
	err := os.MkdirAll(folder, 0o777)
	if err == nil {
		t.root, err = os.OpenRoot(folder)
	}
	if err == nil {
		if err = t.sweep(); err != nil {
			err = errors.Join(err, t.root.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("files.to: %s: %w; name a folder that this machine can write to", folder, err)
	}
	return t, nil
}

func (t *Target) sweep() error {
	entries, err := fs.ReadDir(t.root.FS(), staging)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		stat, statErr := entry.Info()
		if strings.HasPrefix(entry.Name(), t.prefix) || statErr == nil && time.Since(stat.ModTime()) > abandoned {
			if failure := t.root.Remove(path.Join(staging, entry.Name())); !errors.Is(failure, fs.ErrNotExist) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

// Close lets go of the folder.
func (t *Target) Close() error {
	_ = t.root.Remove(staging) // it is absent, or another job has copies in it
	return t.root.Close()
}

// stat returns nil if there is no file at name, and a [Fault] if there cannot be one.
func (t *Target) stat(name string) (*Info, error) {
	if _, err := clean(name); err != nil {
		return nil, err
	}
	switch stat, err := t.root.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, blame(err, name, "target")
	case !stat.Mode().IsRegular():
		return nil, irregular(name, "target")
	default:
		return new(infoOf(stat)), nil
	}
}

// Judge says whether a file is worth sending.
func (t *Target) Judge(name string, info Info, replace Policy) (Verdict, error) {
	switch there, err := t.stat(name); {
	case there == nil:
		return Wanted, err
	case there.same(info) && !replace.Unchanged:
		return Unchanged, nil
	case there.Modified.After(info.Modified) && !replace.Newer:
		return Newer, nil
	default:
		return Wanted, nil
	}
}

// Put gives name all of content and info's time and mode, or leaves it as it is. It
// judges again at the last moment, since the file may have been written meanwhile.
// The name survives a crash of the machine only after [Target.Sync].
func (t *Target) Put(ctx context.Context, name string, info Info, replace Policy, content io.Reader) (verdict Verdict, err error) {
	temporary := path.Join(staging, t.prefix+rand.Text())
	defer func() {
		if err != nil || verdict != Wanted {
			_ = t.root.Remove(temporary) // or else the next run does
		}
		// Another run has swept the copy away, or removed the folder that it found empty.
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.Join(ErrAgain, err)
		}
	}()
	if err := t.stage(ctx, temporary, info, content); err != nil {
		return Wanted, err
	}
	t.placing.Lock()
	defer t.placing.Unlock()
	if verdict, err = t.Judge(name, info, replace); err != nil || verdict != Wanted {
		return verdict, err
	}
	if err = t.root.MkdirAll(path.Dir(name), 0o777); err == nil {
		err = t.root.Rename(temporary, name)
	}
	if errors.Is(err, syscall.EXDEV) {
		return Wanted, fmt.Errorf("%w; files.to must be one file system, with none mounted inside it", err)
	} else if err != nil {
		return Wanted, blame(err, name, "target")
	}
	return Wanted, nil
}

func (t *Target) stage(ctx context.Context, temporary string, info Info, content io.Reader) (err error) {
	if err := t.root.Mkdir(staging, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	file, err := t.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(file, content, stretch)
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if err := errors.Join(file.Chmod(info.Mode), t.root.Chtimes(temporary, time.Time{}, info.Modified)); err != nil {
		return err
	}
	return file.Sync()
}

// Remove deletes a file, and reports whether there was one.
func (t *Target) Remove(name string) (bool, error) {
	t.placing.Lock()
	defer t.placing.Unlock()
	if there, err := t.stat(name); there == nil {
		return false, err
	}
	err := t.root.Remove(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Sync makes the folders that lead to some files durable, each once.
func (t *Target) Sync(names []string) error {
	if runtime.GOOS == "windows" { // which cannot sync a folder
		return nil
	}
	done := map[string]bool{}
	for _, name := range names {
		for folder := path.Dir(name); !done[folder]; folder = path.Dir(folder) {
			done[folder] = true
			file, err := t.root.Open(folder)
			if err == nil {
				err = errors.Join(file.Sync(), file.Close())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
