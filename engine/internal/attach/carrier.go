package attach

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

const (
	// tries is how often a file is copied that changes meanwhile.
	tries = 4
	// warnings is how many files a carrier warns of. It names the rest at the debug level.
	warnings = 20
)

// Counts account for files. One that several batches list counts in each.
type Counts struct {
	Copied    int64 `json:"copied"`
	Bytes     int64 `json:"bytes"`
	Unchanged int64 `json:"unchanged"`
	// Newer are those that the target folder has in a later version.
	Newer int64 `json:"newer"`
	// Missing are those that the source folder lacks, and whose rows went on without them.
	Missing int64 `json:"missing"`
	Removed int64 `json:"removed"`
}

// Plus returns the sums.
func (c Counts) Plus(o Counts) Counts {
	return Counts{c.Copied + o.Copied, c.Bytes + o.Bytes, c.Unchanged + o.Unchanged, c.Newer + o.Newer, c.Missing + o.Missing, c.Removed + o.Removed}
}

// Carrier copies files from one folder to another. It is safe for concurrent
// use, and its threads are shared among its callers.
type Carrier struct {
	options job.FileTransfer
	// One of source and far is set.
	source  *Source
	far     FarFolder
	target  *Target
	threads *semaphore.Weighted
	log     *slog.Logger
	count   func(Counts)
	warned  atomic.Int64
}

// Faults are by path.
type Faults map[string]*Fault

// Of returns the fault of one of a row's paths, or nil. It is a missing file only if all of them are.
func (f Faults) Of(paths []string) (worst *Fault) {
	for _, name := range paths {
		if fault := f[name]; fault != nil && (worst == nil || worst.Missing && !fault.Missing) {
			worst = fault
		}
	}
	return worst
}

// Carry returns once each of paths, which are from [Paths], is durable in the target folder or has a fault.
func (c *Carrier) Carry(ctx context.Context, paths []string) (Faults, error) {
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	seen, err := c.survey(ctx, paths)
	if err != nil {
		return nil, fmt.Errorf("look for files in %s: %w", c.options.From, err)
	}
	var mu sync.Mutex
	faults := Faults{}
	g, running := errgroup.WithContext(ctx)
	for _, name := range paths {
		if c.threads.Acquire(running, 1) != nil {
			break
		}
		g.Go(func() error {
			defer c.threads.Release(1)
			err := c.carry(running, name, seen)
			if fault, ok := errors.AsType[*Fault](err); ok {
				mu.Lock()
				defer mu.Unlock()
				faults[name] = fault
			} else if err != nil {
				return fmt.Errorf("copy %q from %s to %s: %w", name, c.options.From, c.options.To, err)
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// An unchanged file too, since whoever put it there may not have got so far.
	if err := c.target.Sync(slices.DeleteFunc(paths, func(name string) bool { return faults[name] != nil })); err != nil {
		return nil, fmt.Errorf("sync the folders of %s: %w", c.options.To, err)
	}
	for name, fault := range faults {
		if fault.Missing && c.options.SkipMissing {
			delete(faults, name)
			c.Excuse(name, "files.missing is skip")
		} else if fault.Missing {
			fault.Reason += "; put it there, or set files.missing to skip"
		}
	}
	return faults, nil
}

// Excuse accounts for a missing file whose rows go on without it.
func (c *Carrier) Excuse(name, why string) {
	c.count(Counts{Missing: 1})
	c.warn(fmt.Sprintf("%s has no file %.200q; its row goes on without it, since %s", c.options.From, name, why))
}

func (c *Carrier) warn(message string) {
	switch n := c.warned.Add(1); {
	case n < warnings:
		c.log.Warn(message)
	case n == warnings:
		c.log.Warn(message + ". Further files are only counted")
	default:
		c.log.Debug(message)
	}
}

func (c *Carrier) carry(ctx context.Context, name string, seen map[string]Sighting) (err error) {
	for range tries {
		if err = c.try(ctx, name, seen); !errors.Is(err, ErrAgain) {
			return err
		}
		seen = nil
	}
	return &Fault{Path: name, Reason: fmt.Sprintf("changed during each of %d copies; finish a file before its row is written", tries)}
}

func (c *Carrier) try(ctx context.Context, name string, seen map[string]Sighting) error {
	info, err := c.stat(ctx, name, seen)
	if err != nil {
		return err
	}
	replace := Policy{Unchanged: c.options.CopyUnchanged, Newer: c.options.ReplaceNewer}
	verdict, err := c.target.Judge(name, info, replace)
	if err == nil && verdict == Wanted {
		verdict, err = c.send(ctx, name, info, replace)
	}
	switch {
	case err != nil:
	case verdict == Unchanged:
		c.count(Counts{Unchanged: 1})
	case verdict == Newer:
		c.count(Counts{Newer: 1})
		c.warn(fmt.Sprintf("%s has a newer %.200q than %s, and keeps it; to replace such files, set files.keep_newer to false", c.options.To, name, c.options.From))
	default:
		c.count(Counts{Copied: 1, Bytes: info.Size})
	}
	return err
}

func (c *Carrier) send(ctx context.Context, name string, info Info, replace Policy) (Verdict, error) {
	content, err := c.open(ctx, name, info)
	if err != nil {
		return Wanted, err
	}
	defer content.Close()
	return c.target.Put(ctx, name, info, replace, content)
}

// Release removes from the target folder, as far as the job's on_delete says, files that
// their rows no longer list. Those rows are committed, so a failure is only a warning.
func (c *Carrier) Release(ctx context.Context, paths []string) {
	var seen map[string]Sighting
	if c.options.OnDelete == job.MirrorFiles {
		var err error
		if seen, err = c.survey(ctx, paths); err != nil {
			c.warn(fmt.Sprintf("cannot tell whether %s still has %d files that rows have let go, so they stay in %s: %v", c.options.From, len(paths), c.options.To, err))
			return
		}
	}
	var removed []string
	for _, name := range paths {
		if !c.removes(ctx, name, seen) {
			continue
		}
		if was, err := c.target.Remove(name); err != nil {
			c.warn(fmt.Sprintf("cannot remove %.200q from %s: %v", name, c.options.To, err))
		} else if was {
			removed = append(removed, name)
		}
	}
	c.count(Counts{Removed: int64(len(removed))})
	if err := c.target.Sync(removed); err != nil {
		c.warn(fmt.Sprintf("cannot sync the folders of %s: %v", c.options.To, err))
	}
}

func (c *Carrier) removes(ctx context.Context, name string, seen map[string]Sighting) bool {
	if c.options.OnDelete != job.MirrorFiles {
		return c.options.OnDelete == job.RemoveFiles
	}
	_, err := c.stat(ctx, name, seen)
	fault, ok := errors.AsType[*Fault](err)
	return ok && fault.Missing
}
