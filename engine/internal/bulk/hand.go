package bulk

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// hand takes splits of one copy from the run's owner, and is its channels' [overseer].
type hand struct {
	*copyRun
	owner *wire.Session
	// kept says that it has a dirty row, so that the limit is worth asking about.
	kept   atomic.Bool
	splits atomic.Int64
}

// Help has this process answer an owner that spreads a copy of spec. The caller serves the session.
func Help(owner *wire.Session, spec *job.Spec, opts Options) {
	h := &hand{owner: owner}
	working, stop := context.WithCancel(owner.Context())
	briefCall.Handle(owner, func(ctx context.Context, b briefing) (wire.None, error) {
		j, err := New(ctx, spec, opts)
		if err != nil {
			return false, err
		}
		h.copyRun, j.overseer = j.copies[b.Copy], h
		return false, h.join(ctx, b)
	})
	moveCall.Handle(owner, func(_ context.Context, lanes [2]int) (ending, error) {
		err := errors.Join(h.work(working, lanes[0], lanes[1]), h.close())
		totals := h.job.Totals()
		opts.Log.Debug(fmt.Sprintf("has taken %d splits, and written %d rows", h.splits.Load(), totals.Written))
		return ending{totals, wire.Pack(err)}, nil
	})
	stopCall.Handle(owner, func(context.Context, wire.None) (wire.None, error) { stop(); return false, nil })
}

func (j *Job) helps() bool {
	_, is := j.overseer.(*hand)
	return is
}

// join takes up where the owner is, as a resumed run would.
func (h *hand) join(ctx context.Context, b briefing) error {
	if err := h.resolve(ctx); err != nil {
		return err
	} else if h.tablesDigest() != b.Tables {
		return errors.New("it finds other tables in the source than the run's owner has")
	} else if err := h.openTarget(b.Writer.Value); err != nil {
		return err
	}
	if h.ledger != nil {
		if err := h.joinLedger(ctx); err != nil {
			return err
		}
	}
	if err := h.check(ctx); err != nil {
		return err
	} else if err := h.target.Prepare(ctx); err != nil {
		return err
	}
	for i, t := range h.tables {
		if t.record.Mark = []byte(b.Marks[i]); h.mapped.Read(i).Incremental != nil {
			if err := h.narrow(ctx, t); err != nil {
				return err
			}
		}
	}
	h.job.tally.begin(h.mapped.PluginNames())
	return nil
}

func (h *hand) joinLedger(ctx context.Context) error {
	// An address such as localhost may lead this worker to another server, which must be left alone.
	if state, err := h.stored(ctx, journal.CopyKey); err != nil {
		return err
	} else if !h.ours(state) {
		return errors.New("the target's address leads it to another server than the run's owner has")
	}
	ids, _ := journal.Describe(h.mapped, h.job.spec.Text)
	for i, t := range h.tables {
		t.id = ids[i]
	}
	return h.ledger.Claim(ctx, h.id)
}

func (h *hand) work(ctx context.Context, lanes, channels int) error {
	gate, err := crew.BorrowGate(ctx, h.owner)
	if err != nil {
		return err
	}
	// The owner's gate has the job's own rates.
	h.job.throttle.SetRates(0, 0)
	h.job.throttle.Under(gate)
	if err := h.snapshot(ctx, lanes, true); err != nil {
		return err
	}
	return h.move(ctx, lanes, channels, func(ctx context.Context, lane int) (*part, error) {
		a, err := takeCall.Call(ctx, h.owner, lane)
		if a == nil {
			return nil, err
		}
		h.splits.Add(1)
		return &part{table: h.tables[a.Split.Table], number: a.Number, state: a.State, given: &a.Split}, nil
	})
}

func (h *hand) keep(ctx context.Context, row dirty.Row) error {
	h.kept.Store(true)
	row, err := dirty.Packed(row)
	if err == nil {
		_, err = keepCall.Call(ctx, h.owner, row)
	}
	return err
}

func (h *hand) sync(ctx context.Context) error {
	_, err := syncCall.Call(ctx, h.owner, false)
	return err
}

func (h *hand) checkLimit(ctx context.Context) (err error) {
	if h.kept.Load() {
		_, err = checkCall.Call(ctx, h.owner, false)
	}
	return err
}

// advance tells of a commit even if the hand has been stopped meanwhile.
func (h *hand) advance(_ context.Context, p *part, to journal.Split) error {
	p.state = to
	_, err := advanceCall.Call(h.owner.Context(), h.owner, advancement{p.table.index, p.number, to, h.job.Totals()})
	return err
}
