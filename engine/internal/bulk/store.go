package bulk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
)

// verdict is what became of a write whose connection was lost.
type verdict int

const (
	writeAgain verdict = iota
	wasStored
	// abandon leaves the split for another pass.
	abandon
)

// store commits the batch once, through any number of lost connections.
func (d *delivery) store(ctx context.Context) error {
	if d.batch.Rows == 0 && d.ledger == nil {
		return d.committed(connector.Outcome{})
	}
	var waited outage
	for {
		outcome, err := d.write(ctx)
		if err == nil {
			return d.committed(outcome)
		}
		if !transient(err) || ctx.Err() != nil {
			d.count(written(outcome))
			return errors.Join(err, d.keepRefused(outcome))
		}
		found, err := d.judge(ctx, &waited, err)
		switch {
		case err != nil:
			return err
		case found == wasStored:
			return d.committed(d.offered)
		case found == abandon:
			d.count(journal.Counts{}.Minus(d.counts))
			return nil
		}
	}
}

func (d *delivery) write(ctx context.Context) (connector.Outcome, error) {
	d.job.reach(BeforeWrite)
	start := time.Now()
	defer d.job.tally.add(func(t *Totals) { t.Writing += time.Since(start) })
	if d.committer == nil {
		return d.writer.Write(ctx, d.part.table.index, d.batch)
	}
	return d.committer.WriteWith(ctx, d.part.table.index, d.batch, d.settle)
}

// settle has the last word before a commit. A batch that would pass the error
// limit is rolled back, so that the next run tries its rows again.
func (d *delivery) settle(outcome connector.Outcome) (entries []connector.Entry, err error) {
	if err := d.keepRefused(outcome); err != nil {
		return nil, err
	}
	if d.counts.Dirty > 0 {
		if err := errors.Join(d.job.overseer.sync(d.ctx), d.job.overseer.checkLimit(d.ctx)); err != nil {
			return nil, err
		}
	}
	d.offered = outcome
	if d.ledger != nil {
		entries = append(entries, d.next(outcome).Entry(d.part.key()))
	}
	d.job.reach(BeforeCommit)
	return entries, nil
}

// next returns the part's state once the batch has committed. A split is done
// in the same commit as its last rows.
func (d *delivery) next(outcome connector.Outcome) journal.Split {
	now := d.part.state
	return journal.Split{
		Commits: now.Commits + 1, After: []byte(d.after), Done: d.last, Loose: d.ledger != nil && !d.last && !d.atomic(d.part.table),
		Counts: now.Plus(d.counts).Plus(written(outcome)),
	}
}

func written(o connector.Outcome) journal.Counts {
	return journal.Counts{Written: int64(o.Written), Skipped: int64(o.Skipped), Rounded: int64(o.Rounded)}
}

func (d *delivery) committed(outcome connector.Outcome) error {
	err := d.keepRefused(outcome)
	next := d.next(outcome)
	d.count(written(outcome))
	if err := errors.Join(err, d.job.overseer.advance(d.ctx, d.part, next)); err != nil {
		return err
	}
	d.job.reach(AfterCommit)
	return d.job.overseer.checkLimit(d.ctx)
}

// judge waits for the target to come back, and finds out what a failed write did.
func (d *delivery) judge(ctx context.Context, waited *outage, cause error) (verdict, error) {
	t := d.part.table
	if d.ledger == nil && unsettled(cause) && !d.idempotent(t) {
		return 0, fmt.Errorf("%w\n%d rows of %s may or may not be in the target, and writing them again could store them twice. "+
			"A run with --resume can tell", cause, d.batch.Rows, t.Name)
	}
	if err := d.job.await(ctx, waited, cause); err != nil {
		return 0, err
	}
	if d.ledger == nil {
		d.job.tally.add(func(t *Totals) { t.Unaudited = true })
		return writeAgain, nil
	}
	state, err := d.stored(ctx, journal.TableKey(t.id))
	if err != nil {
		return 0, err
	} else if !t.recordedIn(state) && !d.job.helps() { // the owner's audit tells
		return 0, recordLost(t)
	}
	if state, err = d.stored(ctx, d.part.key()); err != nil {
		return 0, err
	}
	switch commits := state.Splits[d.part.key()].Commits; {
	case unsettled(cause) && commits == d.part.state.Commits+1:
		return wasStored, nil
	case commits != d.part.state.Commits && d.job.helps():
		return 0, fmt.Errorf("%w: %w", crew.ErrAgain, cause)
	case commits != d.part.state.Commits:
		d.part.lost.Store(true)
		return abandon, nil
	case interrupted(cause) || d.batch.Rows == 0 || d.atomic(t) || d.idempotent(t):
		return writeAgain, nil
	default:
		return abandon, d.spoil(t, cause)
	}
}
