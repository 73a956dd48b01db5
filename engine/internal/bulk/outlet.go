package bulk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/hostabi"
)

// overseer is what a channel answers to: the run's tally, or in a hand the run's owner.
type overseer interface {
	keep(context.Context, dirty.Row) error
	// checkLimit fails if the run is past its error limit, and sync makes the dirty rows so far last.
	checkLimit(context.Context) error
	sync(context.Context) error
	// advance gives a part the state that it has committed.
	advance(context.Context, *part, journal.Split) error
}

// outlet is the writing end of a channel: it throttles, transforms and writes.
type outlet struct {
	*copyRun
	pipe   *mapping.Pipe
	writer connector.Writer
	// committer is the writer, if a batch commits with entries or can be refused.
	committer connector.Committer
}

func (o *outlet) writeAll(ctx context.Context, queue *channel.Queue[parcel]) (err error) {
	o.pipe = o.mapped.NewPipe()
	defer func() {
		err = errors.Join(err, o.pipe.Close(ctx))
		o.job.tally.addPlugins(o.pipe.Stats())
	}()
	if o.writer, err = fetch(ctx, o.job, func() (connector.Writer, error) { return o.target.Open(ctx) }); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, o.closeOutput(o.writer)) }()
	if o.ledger != nil || o.mapping.Native() {
		o.committer, _ = o.writer.(connector.Committer)
	}
	if o.ledger != nil && o.committer == nil {
		return fmt.Errorf("a %s target cannot commit progress with its rows: run without --resume", o.spec.Writer.Kind)
	}
	return queue.Drain(ctx, func(p parcel, b *hostabi.Batch) error { return o.deliver(ctx, p, b) })
}

func (o *outlet) deliver(ctx context.Context, p parcel, b *hostabi.Batch) error {
	defer p.receipt()
	t := p.part.table
	if o.ledger != nil && !p.part.state.Loose && !p.part.abandoned() && !o.atomic(t) {
		// Rows will be stored ahead of their entry, so a crash must find that they may be there.
		opening := &delivery{outlet: o, ctx: ctx, parcel: parcel{part: p.part, after: string(p.part.state.After)}, batch: o.noRows(t)}
		if err := opening.store(ctx); err != nil {
			return err
		}
	}
	if p.part.abandoned() {
		return nil
	}
	d := &delivery{outlet: o, ctx: ctx, parcel: p}
	if err := d.admit(ctx, b); err != nil {
		return err
	}
	if err := d.transform(ctx, b); err != nil {
		return fmt.Errorf("%s: %w", t.Name, err)
	}
	if err := o.job.overseer.checkLimit(ctx); err != nil {
		return err
	}
	if err := d.store(ctx); err != nil {
		return err
	}
	if p.last && !o.job.helps() {
		return o.endPart(ctx, t)
	}
	return nil
}

// endPart is for when one of t's has been written.
func (c *copyRun) endPart(ctx context.Context, t *table) error {
	if ender, ok := c.target.(connector.TableEnder); ok && t.unwritten.Add(-1) == 0 {
		return ender.EndTable(ctx, t.index)
	}
	return nil
}

func (o *outlet) noRows(t *table) *hostabi.Batch {
	b := new(hostabi.Batch)
	b.Reset(o.mapped.Outputs[t.index].Schema)
	return b
}

// delivery is one batch on its way from the queue into the target.
type delivery struct {
	*outlet
	// ctx is for the calls that come back from a plugin or a writer.
	ctx context.Context
	parcel
	// batch is after the plugins.
	batch *hostabi.Batch
	// counts is what the batch has added to the job's totals so far.
	counts journal.Counts
	// kept has the rows of batch that are in the dirty file, since a write may be tried again.
	kept map[int]bool
	// offered is the outcome with which the last try went to commit.
	offered connector.Outcome
}

func (d *delivery) count(more journal.Counts) {
	d.counts = d.counts.Plus(more)
	d.job.tally.add(func(t *Totals) { t.Counts = t.Plus(more) })
}

func (d *delivery) admit(ctx context.Context, b *hostabi.Batch) error {
	size, start := b.Size(), time.Now()
	if err := d.job.gate.Wait(ctx, b.Rows, size); err != nil {
		return err
	}
	d.job.tally.add(func(t *Totals) { t.Throttled += time.Since(start) })
	d.count(journal.Counts{Read: int64(b.Rows + len(d.rejects)), Bytes: int64(size)})
	for _, row := range d.rejects {
		if err := d.keep(row); err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) transform(ctx context.Context, b *hostabi.Batch) (err error) {
	if b.Rows == 0 {
		d.batch = d.noRows(d.part.table)
		return nil
	}
	var filtered int
	d.batch, filtered, err = d.pipe.Transform(ctx, d.part.table.index, b, d.keepRow)
	d.count(journal.Counts{Filtered: int64(filtered)})
	if err != nil {
		return err
	}
	return d.carryFiles(ctx)
}

func (d *delivery) keep(row dirty.Row) error {
	err := d.job.overseer.keep(d.ctx, row)
	if err == nil {
		d.counts.Dirty++
	}
	return err
}

func (d *delivery) keepRow(stage string, b *hostabi.Batch, row int, reason string) error {
	return d.keep(dirty.Row{Table: d.part.table.Name, Stage: stage, Reason: reason, Names: b.Schema.Names(), Values: dirty.Values(b, row)})
}

// keepRefused keeps all that the writer refused, before the limit can stop the run.
func (d *delivery) keepRefused(outcome connector.Outcome) error {
	for _, bad := range outcome.Dirty {
		if d.kept[bad.Row] {
			continue
		}
		if err := d.keepRow("writer", d.batch, bad.Row, bad.Reason); err != nil {
			return err
		}
		if d.kept == nil {
			d.kept = map[int]bool{}
		}
		d.kept[bad.Row] = true
	}
	return nil
}
