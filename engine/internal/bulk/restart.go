package bulk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// entriesPerCommit keeps the transactions that record thousands of tables small.
const entriesPerCommit = 500

const startAnew = "Remove the rows that the job wrote, and run it with --restart"

func overwrites(mode job.WriteMode) bool {
	return mode == job.Replace || mode == job.Update || mode == job.Ignore
}

// idempotent reports whether writing a batch of t twice leaves what writing it once does.
func (c *copyRun) idempotent(t *table) bool {
	d, _ := c.destination(t)
	return len(d.Key) > 0 && overwrites(c.mapped.Write(t.index).Mode)
}

// repeatable reports whether the same holds for copying all of t twice. A plugin
// with the clock or randomness might give a row another key the second time.
func (c *copyRun) repeatable(t *table) bool {
	return c.handover == nil && c.idempotent(t) && !slices.ContainsFunc(c.mapped.Plugins[t.index], func(p *plugin.Plugin) bool {
		spec, _ := p.Origin()
		return spec.Clock || spec.Random
	})
}

func (c *copyRun) atomic(t *table) bool {
	d, _ := c.destination(t)
	return d.Atomic
}

// feeders returns the tables that go where t does, t among them.
func (c *copyRun) feeders(t *table) []*table {
	d, _ := c.destination(t)
	return slices.DeleteFunc(slices.Clone(c.tables), func(other *table) bool {
		o, _ := c.destination(other)
		return o.Place != d.Place || o.Connection != d.Connection
	})
}

// checkRestart returns why t cannot start again, as far as that is known without trying.
func (c *copyRun) checkRestart(t *table) error {
	switch {
	case c.repeatable(t):
		return nil
	case !c.spec.Writer.Database():
		return errors.New("a file or stream cannot take rows back. Run the job again")
	case c.ledger == nil:
		return errors.New("only a run with --resume may empty its target. Remove the rows that it wrote, and run it again with --resume")
	case c.handover != nil && c.handover.Tables[t.index].Shared:
		return fmt.Errorf("%s also holds the rows of other tables, which are being followed. %s", t.record.Target, startAnew)
	case c.dropped[t.record.Target]:
		return fmt.Errorf("%s also holds the rows of a table that has left the job. %s", t.record.Target, startAnew)
	case slices.ContainsFunc(c.feeders(t), func(f *table) bool {
		return f.record.Cycle < c.record.Cycle && len(f.parts) > 0 || len(f.record.Mark) > 0
	}):
		return fmt.Errorf("%s also holds the rows of a copy that has finished. %s", t.record.Target, startAnew)
	default:
		return nil
	}
}

func (c *copyRun) cannotRestart(t *table, cause error) error {
	why := "it is not read in the order of a unique key"
	if t.Resumable {
		why = "its target cannot roll back"
	}
	return fmt.Errorf("%s is partly copied and cannot be continued, since %s; nor can it start again: %w", t.Name, why, cause)
}

// spoil gives up on t for this pass, if it can start again in the next.
func (c *copyRun) spoil(t *table, cause error) error {
	if c.job.helps() {
		return fmt.Errorf("%w: %w", crew.ErrAgain, cause)
	} else if err := c.checkRestart(t); err != nil {
		return errors.Join(cause, c.cannotRestart(t, err))
	}
	if !t.spoiled.Swap(true) {
		c.job.log.Warn(cause.Error())
	}
	return nil
}

// arrange restarts the tables that must, and records those that are new.
// Every part can then be read from its cursor.
func (c *copyRun) arrange(ctx context.Context) error {
	for _, t := range c.tables {
		// What was given up on may never have reached the target.
		if !t.uncut && c.atomic(t) && (!t.begun() || t.continuable()) {
			t.spoiled.Store(false)
		}
		if t.spoiled.Load() {
			if err := c.restart(ctx, t); err != nil {
				return err
			}
		}
	}
	var entries []connector.Entry
	for i, t := range c.tables {
		if t.uncut {
			entries = append(entries, c.reset(t)...)
		}
		if len(entries) >= entriesPerCommit || i == len(c.tables)-1 {
			if err := c.commit(ctx, entries...); err != nil {
				return err
			}
			entries = nil
		}
	}
	return nil
}

// restart deletes rows before progress, and a crash between the two finds t spoiled again.
func (c *copyRun) restart(ctx context.Context, t *table) error {
	if err := c.checkRestart(t); err != nil {
		return c.cannotRestart(t, err)
	}
	again, how := []*table{t}, "over the rows that are there"
	if !c.repeatable(t) {
		again, how = c.feeders(t), "into its emptied target"
	}
	for _, f := range again {
		if f.splits == nil {
			if err := c.cut(ctx, f); err != nil {
				return err
			}
		}
	}
	if !c.repeatable(t) {
		if err := c.empty(ctx, t); err != nil {
			return err
		}
	}
	var entries []connector.Entry
	for _, f := range again {
		c.job.log.Info(fmt.Sprintf("%s starts again, %s", f.Name, how))
		entries = append(entries, c.reset(f)...)
	}
	return c.commit(ctx, entries...)
}

// empty first makes sure that the ledger itself shows t as spoiled.
func (c *copyRun) empty(ctx context.Context, t *table) error {
	first := t.parts[0]
	doomed := journal.Split{Commits: first.state.Commits + 1, Loose: true}
	if err := c.commit(ctx, doomed.Entry(first.key())); err != nil {
		return err
	}
	err := c.job.retry(ctx, transient, func() error { return c.ledger.Empty(ctx, t.index) })
	if err == nil {
		c.job.reach(Emptied)
	} else if ctx.Err() == nil && !transient(err) && !errors.Is(err, connector.ErrFenced) {
		return c.cannotRestart(t, err)
	}
	return err
}

func (c *copyRun) reset(t *table) []connector.Entry {
	for _, p := range t.parts {
		c.job.tally.rewind(p, journal.Split{})
	}
	return t.reset(c.record.Cycle)
}
