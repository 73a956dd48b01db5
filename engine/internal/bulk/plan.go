package bulk

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
)

// copyRun is one reader, its plugins and one writer.
type copyRun struct {
	job     *Job
	index   int
	spec    job.Copy
	mapping *mapping.Copy
	// id names its progress in the target.
	id  string
	dry bool
	// handover is set if the copy is the snapshot of a pipeline that follows a log.
	handover *Handover

	// The rest is set by plan.
	mapped *mapping.Tables
	// writer is mapped's, but for what earlier copies have written, and opened is the one that target has.
	writer, opened job.Writer
	tables         []*table
	target         connector.Target
	writing        connector.Plan
	// ledger is nil unless the copy keeps progress, and record is then its own entry.
	ledger connector.Ledger
	record journal.Copy
	// dropped has the targets of the tables that earlier runs copied and this one does not.
	dropped map[string]bool
	// carriers are set once the copy runs.
	carriers attach.Carriers
	// finished says that an earlier run has left nothing to do.
	finished bool
}

func (c *copyRun) resumable() bool {
	return c.job.env.Progress.Resume && c.spec.Writer.Database() && c.spec.Follow == nil
}

// plan finds every fault that it can while no row or table has been changed.
func (c *copyRun) plan(ctx context.Context) (err error) {
	if err := c.resolve(ctx); err != nil {
		return err
	}
	if err := c.tryGauge(ctx); err != nil {
		return err
	}
	c.job.tally.add(func(t *Totals) {
		t.Tables, t.NotCopied = t.Tables+len(c.tables), append(t.NotCopied, c.mapped.NotCopied...)
	})
	if c.writer, err = c.sharing(ctx); err != nil {
		return err
	}
	if c.handover != nil {
		c.writer = c.handover.writer(c.writer)
	}
	if err := c.openTarget(c.writer); err != nil {
		return err
	}
	if c.resumable() {
		if err := c.resume(ctx); err != nil {
			return err
		} else if c.finished {
			return c.checkStillThere(ctx)
		}
	} else if c.job.env.Progress.Resume {
		c.job.log.Info(fmt.Sprintf("--resume has no effect on a %s target: it keeps no progress, and its files appear whole or not at all", c.spec.Writer.Kind))
	}
	if err := c.check(ctx); err != nil {
		return err
	}
	c.forecast()
	for _, t := range c.tables {
		if err := c.planTable(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// forecast names the tables that planTable cuts as they are.
func (c *copyRun) forecast() {
	if source, ok := c.mapped.Source.(connector.Forecaster); ok {
		var tables []int
		for _, t := range c.tables {
			if t.uncut && c.mapped.Read(t.index).Incremental == nil {
				tables = append(tables, t.index)
			}
		}
		source.ExpectSplits(tables)
	}
}

// resolve finds the source's tables.
func (c *copyRun) resolve(ctx context.Context) (err error) {
	if err := c.job.retry(ctx, transient, func() error { return attach.Check(ctx, c.spec, c.job.cluster.Folders) }); err != nil {
		return err
	}
	if c.mapped, err = fetch(ctx, c.job, func() (*mapping.Tables, error) { return c.mapping.Resolve(ctx) }); err != nil {
		return err
	}
	for i, input := range c.mapped.Inputs {
		c.tables = append(c.tables, &table{Table: input, index: i, uncut: true})
	}
	return nil
}

// openTarget replaces the target with a new one.
func (c *copyRun) openTarget(w job.Writer) error {
	target, err := kinds.NewTarget(w, c.job.env)
	if err != nil {
		return fmt.Errorf("writer: %w", err)
	}
	if c.target != nil {
		c.job.hangUp(c.target)
	}
	c.target, c.opened = target, w
	if !c.resumable() {
		return nil
	}
	var ok bool
	if c.ledger, ok = target.(connector.Ledger); !ok {
		return fmt.Errorf("a %s target cannot keep progress: run without --resume", w.Kind)
	}
	return nil
}

func (c *copyRun) missing(table int) bool {
	d, _ := c.destination(c.tables[table])
	return d.Missing
}

// check asks again once it knows which tables are to be created from measured sizes.
func (c *copyRun) check(ctx context.Context) (err error) {
	for again := true; again && err == nil; {
		c.writing, err = fetch(ctx, c.job, func() (connector.Plan, error) { return c.target.Check(ctx, c.mapped.Outputs) })
		again = false
		for i := 0; i < len(c.tables) && err == nil; i++ {
			again = c.missing(i) && c.mapped.RestoreSizes(i) || again
		}
	}
	for i, t := range c.mapped.Outputs {
		if len(t.Schema.Fields) == 0 && (err != nil || c.missing(i)) {
			return errors.Join(err, fmt.Errorf("%s is empty and names no columns, so if its target is missing, create the table or leave it out with --exclude", t.Name))
		}
	}
	if err == nil {
		c.noteFillings()
	}
	return err
}

// checkStillThere keeps a finished copy's record from vouching for tables that have been dropped since.
func (c *copyRun) checkStillThere(ctx context.Context) error {
	if !c.mapping.Native() || c.check(ctx) != nil {
		return ctx.Err() // how the target has changed otherwise is its owner's affair
	}
	for _, t := range c.tables {
		if err := c.checkDestination(t); err != nil {
			return err
		}
	}
	return nil
}

func (c *copyRun) planTable(ctx context.Context, t *table) error {
	if err := c.checkDestination(t); err != nil {
		return err
	}
	if !t.uncut && len(t.pending()) == 0 {
		return nil
	}
	if c.mapped.Read(t.index).Incremental != nil {
		if err := c.narrow(ctx, t); err != nil {
			return err
		}
	}
	if t.uncut {
		return c.cut(ctx, t)
	}
	return nil
}

func (c *copyRun) cut(ctx context.Context, t *table) (err error) {
	channels := c.job.spec.Speed.Channels
	if r := c.mapped.Reader.SQL; r == nil || len(r.Reads) == 0 {
		channels = (channels + len(c.tables) - 1) / len(c.tables) // shards are of a size
	}
	t.splits, err = fetch(ctx, c.job, func() ([]connector.Split, error) { return c.mapped.Source.Splits(ctx, t.index, channels) })
	return err
}

// destination is what the target knows of where t goes. A file has none.
func (c *copyRun) destination(t *table) (d connector.Destination, ok bool) {
	if describer, ok := c.target.(connector.Describer); ok {
		return describer.Destination(t.index), true
	}
	return d, false
}

func (c *copyRun) close() error {
	c.carriers.Close()
	if c.mapped != nil {
		c.job.hangUp(c.mapped.Source)
	}
	if c.target != nil {
		return c.closeOutput(c.target)
	}
	return nil
}

// hangUp closes what has no rows left to lose. A connection that was cut while
// it sat idle fails to close, which is no reason to fail a run.
func (j *Job) hangUp(c io.Closer) {
	if err := c.Close(); err != nil {
		j.log.Debug("close: " + err.Error())
	}
}

// closeOutput closes a target or a writer. Only a file's has rows to flush.
func (c *copyRun) closeOutput(output io.Closer) error {
	if !c.spec.Writer.Database() {
		return output.Close()
	}
	c.job.hangUp(output)
	return nil
}
