// Package verify proves that a target holds what its job would write, and mends
// the rows that it does not. It knows no SQL dialect.
//
// Both sides are read once, the source through its plugins, and each row's hash
// is summed into a chunk that its key picks. That needs no order in common, so
// it holds across collations, masked keys and shards. Only if chunks differ are
// the sides read again, and those chunks' rows sorted by key and paired.
//
// A pipeline that follows a log is held for a moment, so that both sides are read
// as of one position: see [moment].
package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

// Options are what a verification needs from its caller.
type Options struct {
	Log *slog.Logger
	// Stdout takes a line for each row that differs.
	Stdout io.Writer
	// MaxRows bounds those lines for each table. 0 is no limit.
	MaxRows int64
	// Plugins must stay open until Run returns.
	Plugins *plugin.Host
	Repair  bool
	// Mending, if set, is called before a repair changes anything.
	Mending func()
	// Throttle, if set, holds it beside the job's own rates.
	Throttle channel.Gate
	// Cluster's Token and Board are of no use to it.
	bulk.Cluster
}

// Job is a Spec that is ready to be verified, once.
type Job struct {
	Options
	spec  *job.Spec
	env   connector.Env
	rules *rules
	// ids name each copy's progress, and pipelines are the copies that follow a log.
	ids       []string
	pipelines []*pipeline
	sites     topology.Map
	// repaired says that the repair has been made, and is being confirmed.
	repaired bool

	expected, read, bytes atomic.Int64
}

// New checks what it can without connecting.
func New(ctx context.Context, spec *job.Spec, opts Options) (*Job, error) {
	j := &Job{Options: opts, spec: spec, ids: journal.JobIDs(spec)}
	j.env = connector.Env{Log: opts.Log, Stdout: io.Discard, Channels: spec.Speed.Channels, Text: spec.Text, Progress: job.Progress{Schema: spec.Progress.Schema}, Sites: opts.Sites}
	for i, c := range spec.Copies {
		err := verifiable(c)
		if err == nil && opts.Repair && !c.Writer.Database() {
			err = errors.New("a file is only ever written whole: in place of --repair, copy it again with the write mode truncate")
		}
		if site := c.Writer.Site(); err == nil && c.Writer.OnDisk() && opts.Sites != nil && opts.Sites.Far(site) {
			err = fmt.Errorf("its target is a file at the site %s, and the job is verified at another: verify this pipeline in a job of its own", site)
		}
		if err == nil {
			_, err = mapping.Load(ctx, c, j.env, opts.Plugins)
		}
		if err != nil {
			return nil, j.spec.Within(i, err)
		}
		if c.Follow != nil {
			j.pipelines = append(j.pipelines, &pipeline{job: j, index: i, id: j.ids[i], spec: c, env: j.env})
		}
	}
	var err error
	j.rules, err = newRules(spec.Text)
	return j, err
}

func verifiable(c job.Copy) error {
	if c.Writer.SQL == nil || c.Writer.Kind == job.KindStdout {
		return fmt.Errorf("the target is a %s writer, which cannot be read back: verify needs a database or a file: URL as the target", c.Writer.Kind)
	}
	if r := c.Reader.Stream; r != nil && slices.ContainsFunc(r.Columns, func(c job.StreamColumn) bool { return c.Random != "" }) {
		return errors.New("the source makes up random values, so its rows cannot be verified")
	}
	plugins := slices.Clone(c.Plugins)
	for _, rule := range c.Tables {
		plugins = append(plugins, rule.Plugins...)
	}
	for _, p := range plugins {
		if p.Clock || p.Random {
			return fmt.Errorf("plugin %s is granted the clock or randomness, so it need not give the same rows twice, and its output cannot be verified", p.Use)
		}
	}
	return nil
}

// Progress returns the source's rows and bytes read so far, and an estimate of
// what the rows will come to. It may be called during Run.
func (j *Job) Progress() (rows, bytes, expected int64) {
	return j.read.Load(), j.bytes.Load(), j.expected.Load()
}

// Run compares every table and, if asked, repairs those that differ and compares
// them again. After an error the result has the tables that were finished.
func (j *Job) Run(ctx context.Context) (result Result, err error) {
	for _, p := range j.pipelines {
		defer p.close(ctx)
		if err := p.connect(ctx); err != nil {
			return result, j.spec.Within(p.index, err)
		}
	}
	if err := j.meetSites(ctx); err != nil {
		return result, err
	}
	c := &comparison{Job: j, env: j.env}
	if j.Repair {
		c.mends = &sorter{limit: sorterBytes}
		defer c.mends.close()
	}
	defer func() {
		for _, t := range c.tables {
			if t.compared {
				result.Tables = append(result.Tables, t.Outcome)
			}
		}
	}()
	if err := c.run(ctx, func(*table) bool { return true }); err != nil || c.planned == 0 {
		return result, err
	}
	if j.Mending != nil {
		j.Mending()
	}
	if err := c.repair(ctx); errors.Is(err, connector.ErrFenced) || errors.Is(err, errHoldLost) {
		return result, fmt.Errorf("the repair has stopped, because %w: run it again", errHoldLost)
	} else if err != nil {
		return result, err
	}
	j.repaired = true
	j.releaseAll(ctx)
	return result, c.confirm(ctx)
}

func (j *Job) releaseAll(ctx context.Context) {
	for _, p := range j.pipelines {
		p.release(ctx)
	}
}

// tries bounds how often a comparison starts, while DDL keeps overtaking it.
const tries = 5

// run leaves held the pipelines whose tables it has planned to mend.
func (c *comparison) run(ctx context.Context, wanted func(*table) bool) error {
	for try := 1; ; try++ {
		for _, p := range c.pipelines {
			if err := p.catchUp(ctx); err != nil {
				return c.spec.Within(p.index, err)
			}
		}
		err := c.resolve(ctx, wanted)
		if err == nil {
			err = c.compare(ctx)
		}
		if err = errors.Join(err, c.close()); err == nil {
			return nil
		}
		if c.releaseAll(ctx); !c.overtaken(ctx, err) {
			return err
		} else if c.listed || try == tries {
			return fmt.Errorf("%w; verify again", err)
		}
		c.Log.Info("comparing again: " + err.Error())
		c.copies, c.tables, c.feeds = nil, nil, nil
	}
}

// overtaken reports whether a comparison may have failed only because a pipeline has moved on.
func (c *comparison) overtaken(ctx context.Context, err error) bool {
	lost := errors.Is(err, errMoved) || errors.Is(err, errHoldLost) || errors.Is(err, connector.ErrSnapshotLost)
	return ctx.Err() == nil && slices.ContainsFunc(c.pipelines, func(p *pipeline) bool {
		return lost || p.planned != nil && p.catchUp(ctx) == nil && p.reshaped()
	})
}

// confirm compares afresh the tables that a repair changed, and those that the job fills from them.
func (c *comparison) confirm(ctx context.Context) error {
	before, mended := map[address]*table{}, map[address]bool{}
	for _, t := range c.tables {
		before[addressOf(t.place)], mended[addressOf(t.place)] = t, t.Repair != nil
	}
	again := &comparison{Job: c.Job, prefix: "still ", env: c.env}
	again.env.Log = slog.New(slog.DiscardHandler) // it would only repeat the warnings
	if err := again.run(ctx, func(t *table) bool {
		return mended[addressOf(t.place)] || slices.ContainsFunc(t.sources, func(f *feed) bool { return mended[addressOf(f.place())] })
	}); err != nil {
		return fmt.Errorf("confirm the repair: %w", err)
	}
	for _, t := range again.tables {
		if old := before[addressOf(t.place)]; old != nil {
			if old.Repair == nil {
				old.Repair = &Repair{}
			}
			old.Repair.Left, old.Unlisted = &t.Counts, old.Unlisted+t.Unlisted
		}
	}
	return nil
}
