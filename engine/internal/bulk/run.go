package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
)

const (
	// These bound a batch for a target with no wishes. It then stays in the processor's cache.
	defaultBatchRows  = 4096
	defaultBatchBytes = 512 << 10
	// pluginBatchBytes keeps a batch well inside a plugin's memory limit.
	pluginBatchBytes = 4 << 20
	// mostPasses ends a run whose tables keep having to start again.
	mostPasses = 6
)

func (c *copyRun) run(ctx context.Context) (err error) {
	if err := c.openFolders(ctx); err != nil {
		return err
	}
	if c.handover != nil {
		if err := c.handover.Checked(ctx); err != nil {
			return err
		}
	}
	if err := c.prepare(ctx); err != nil {
		return err
	}
	t := &c.job.tally
	t.begin(c.mapped.PluginNames())
	defer func() { t.end(err != nil && c.writing.WholeOrNothing) }()
	for passes := 0; ; passes++ {
		if err := c.arrange(ctx); err != nil {
			return err
		}
		c.job.reach(Planned)
		t.survey(c.tables)
		work := c.work()
		if len(work) == 0 {
			break
		}
		if passes == mostPasses {
			return fmt.Errorf("%s is still unfinished after %d tries, as connections keep failing", work[0].table.Name, passes)
		}
		t.expect(work)
		if err := c.protect(ctx, func(ctx context.Context) error { return c.pass(ctx, work, passes == 0) }); err != nil {
			return err
		}
		if err := c.audit(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(t.checkLimit(ctx), t.checkFraction()); err != nil {
		return err
	}
	return c.finish(ctx)
}

func (c *copyRun) prepare(ctx context.Context) error {
	if err := c.commit(ctx, c.record.Entry()); err != nil {
		return err
	}
	c.job.reach(Checked)
	if err := c.job.retry(ctx, c.retriable, func() error { return c.target.Prepare(ctx) }); err != nil {
		return err
	}
	c.job.reach(Prepared)
	// Only now is a table that had to be created known.
	c.noteFillings()
	for _, t := range c.tables {
		if err := c.checkDestination(t); err != nil {
			return err
		}
		c.warnOfDerived(ctx, t)
	}
	return nil
}

// warnOfDerived names the generated columns through which a masked value may reach the target.
func (c *copyRun) warnOfDerived(ctx context.Context, t *table) {
	derived, err := fetch(ctx, c.job, func() ([]mapping.Derived, error) { return c.mapped.Derived(ctx, t.index) })
	if err != nil {
		// An account may be able to read a table's columns and not its definition.
		c.job.log.Warn(fmt.Sprintf("cannot tell whether a generated column of %s shows what its plugins change: %v", t.Name, err))
	}
	to, _ := c.destination(t)
	for _, d := range derived {
		if d.Input != "" && !slices.Contains(to.Generated, d.Column) {
			name := c.mapped.Outputs[t.index].Schema.Fields[d.Column].Name
			c.job.log.Warn(fmt.Sprintf("%s.%s is generated, and may show %s as it was before the plugin %s: add %[2]s to that plugin's columns, or leave it out of the table's",
				t.Name, name, d.Input, d.Plugin))
		}
	}
}

// retriable is for Prepare and Finish, which only with a ledger can tell what they have done.
func (c *copyRun) retriable(err error) bool {
	return interrupted(err) || c.ledger != nil && unsettled(err)
}

func (c *copyRun) finish(ctx context.Context) error {
	c.job.reach(BeforeFinish)
	if err := c.job.retry(ctx, c.retriable, func() error { return c.target.Finish(ctx) }); err != nil {
		return err
	}
	c.job.reach(AfterFinish)
	if err := c.audit(ctx); err != nil {
		return err
	}
	if work := c.work(); len(work) > 0 {
		return fmt.Errorf("the target lost rows of %s as the copy ended: run it again to continue", work[0].table.Name)
	}
	c.record.Done = true
	return c.commit(ctx, c.record.Entry())
}

// work returns the parts that are left, in the order to take them.
func (c *copyRun) work() (parts []*part) {
	for _, t := range c.tables {
		parts = append(parts, t.pending()...)
	}
	if c.mapping.Native() {
		// The small ones then fill the gaps, and the channels end together.
		slices.SortStableFunc(parts, func(a, b *part) int { return cmp.Compare(b.remainder().Rows, a.remainder().Rows) })
	}
	return parts
}

// pass takes each part to its end, or abandons it.
func (c *copyRun) pass(ctx context.Context, parts []*part, first bool) error {
	for _, t := range c.tables {
		t.unwritten.Store(int32(len(t.pending())))
	}
	return c.spread(ctx, parts, first, func(ctx context.Context, lanes int, take crew.Take) error {
		if err := c.snapshot(ctx, lanes, first); err != nil {
			return err
		}
		return c.move(ctx, lanes, min(c.job.spec.Speed.Channels, len(parts)), func(ctx context.Context, lane int) (*part, error) {
			if item, ok := take(ctx, lane); ok {
				return parts[item], nil
			}
			return nil, ctx.Err()
		})
	})
}

func (c *copyRun) snapshot(ctx context.Context, readers int, first bool) error {
	if c.handover != nil {
		return c.pin(ctx, readers, first)
	} else if source, ok := c.mapped.Source.(connector.Snapshotter); ok && first {
		return c.job.retry(ctx, transient, func() error { return source.Snapshot(ctx, readers) })
	} else if c.hasMoment() {
		c.job.log.Warn("the rows that are copied again are read as of now, which is later than the snapshot")
	}
	return nil
}

// hasMoment reports whether the source is read by a snapshot.
func (c *copyRun) hasMoment() bool {
	_, ok := c.mapped.Source.(connector.Snapshotter)
	return ok && !c.mapped.Reader.SQL.NoSnapshot
}

// move runs some of the copy's channels, each until next gives it no part.
func (c *copyRun) move(ctx context.Context, lanes, channels int, next func(ctx context.Context, lane int) (*part, error)) error {
	g, ctx := errgroup.WithContext(ctx)
	for lane := range lanes {
		queue := channel.NewQueue[parcel](c.job.spec.Speed.QueueBytes)
		in, out := &inlet{copyRun: c, queue: queue, channels: channels}, &outlet{copyRun: c}
		g.Go(func() error {
			return in.readAll(ctx, func(ctx context.Context) (*part, error) { return next(ctx, lane) })
		})
		g.Go(func() error { return out.writeAll(ctx, queue) })
	}
	return g.Wait()
}

func (c *copyRun) batchBounds(t *table, channels int) (rows, bytes int) {
	rows, bytes = cmp.Or(c.writing.BatchRows, defaultBatchRows), cmp.Or(c.writing.BatchBytes, defaultBatchBytes)
	if len(c.mapped.Plugins[t.index]) > 0 {
		bytes = min(bytes, pluginBatchBytes)
	}
	return c.job.gate.Batch(rows, bytes, channels)
}
