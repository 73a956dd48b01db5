package link

import (
	"cmp"
	"context"
	"errors"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// A reader keeps one conversation for all its splits, and its window spans them. The far end cuts the
// batches, since only there can a cursor be had, and the near end sends on just those.

// readOrder is what a reader tells its far end.
type readOrder struct {
	// Split, if set, is the next to read. Stop gives up the one that is being read.
	Split       *connector.Split
	Spool, Stop bool
	// Rows and Bytes, unless 0, bound the batches to come.
	Rows, Bytes int
	// Committed counts the batches of the conversation that the target is done with.
	Committed int64
}

// delivery comes before some rows. One that is neither Full nor Last has a Reject, which follows them.
type delivery struct {
	asides
	// Full ends a batch. Last ends the split too, or gives the Error that has stopped it.
	Full, Last bool
	Error      *wire.Error
	Reject     [][]byte
	Reason     string
	// Cursor is past all that has been delivered, and nothing else.
	Cursor string
}

type reader struct {
	source *source
	// conversation has no talk after a cut.
	conversation
	// batches counts those of the conversation.
	batches int64
	message []byte
	closed  bool
}

// Open implements [connector.Source].
func (s *source) Open(ctx context.Context) (connector.Reader, error) {
	r := &reader{source: s}
	if err := r.connect(ctx); err != nil {
		return nil, err
	}
	s.locked(func() { s.readers++ })
	return r, nil
}

func (r *reader) connect(ctx context.Context) (err error) {
	if r.talk != nil && !r.with.lost() {
		return nil
	}
	if r.hangUp(); r.source.checkPinned(false) == nil {
		_, r.conversation, err = askReader.begin(ctx, r.source.remote, r.source.sites.window)
	}
	if err = cmp.Or(r.source.checkPinned(errors.Is(err, wire.ErrLost)), err); err != nil {
		r.hangUp() // a new far end may have answered, which has no snapshot
	}
	return err
}

func (r *reader) hangUp() {
	if r.talk != nil {
		r.close()
	}
	r.conversation, r.batches = conversation{}, 0
}

// Read implements [connector.Reader].
func (r *reader) Read(ctx context.Context, s connector.Split, out *connector.Output) error {
	if err := r.connect(ctx); err != nil {
		_ = r.source.checkMoment(nil, s) // it only notes that the table cannot be finished in one snapshot
		return err
	} else if err := r.source.checkMoment(r.with, s); err != nil {
		return err
	}
	stop := r.heed(ctx)
	outcome, err := r.read(ctx, s, out)
	if !stop() || err != nil {
		r.hangUp()
		err = broken(ctx, r.source.site, err)
		return cmp.Or(outcome, r.source.checkPinned(errors.Is(err, wire.ErrLost)), err)
	}
	return outcome
}

// read returns the error of out or of the real reader, and that of the link.
func (r *reader) read(ctx context.Context, s connector.Split, out *connector.Output) (outcome, err error) {
	order := readOrder{Split: &s, Spool: r.source.spools(s.Table)}
	order.Rows, order.Bytes = out.Bounds()
	var d delivery
	out.TrackCursor(func() string { return d.Cursor })
	defer out.TrackCursor(nil)
	for err = r.say(&order); err == nil && !d.Last; {
		if r.message, err = r.receive(r.message); err != nil || ctx.Err() != nil {
			return outcome, cmp.Or(err, ctx.Err())
		}
		in := decoder{rest: r.message}
		if in.get(&d); outcome == nil {
			in.rows(out.Spare())
		}
		if in.err != nil {
			return outcome, in.err
		}
		if r.source.note(r.with, d.asides); d.Full || d.Last {
			r.batches++
		}
		if outcome != nil {
			r.receipt()() // it was on its way when out failed
		} else if outcome = r.deliver(&d, out); outcome != nil && !d.Last {
			err = r.say(&readOrder{Stop: true})
		} else if rows, bytes := out.Bounds(); rows != order.Rows || bytes != order.Bytes {
			order = readOrder{Rows: rows, Bytes: bytes}
			err = r.say(&order)
		}
	}
	return outcome, err
}

func (r *reader) deliver(d *delivery, out *connector.Output) error {
	if !d.Full && !d.Last {
		return out.Reject(d.Reject, d.Reason)
	}
	if d.Error != nil {
		return d.Error
	}
	if out.AskReceipt(r.receipt()); d.Last {
		return nil
	}
	return out.Flush()
}

// receipt acknowledges every batch so far. If that cannot be sent, the next Read finds out why.
func (r *reader) receipt() func() {
	t, order := r.talk, readOrder{Committed: r.batches}
	return func() { _ = t.say(&order) }
}

// Close implements [connector.Reader].
func (r *reader) Close() error {
	if r.hangUp(); !r.closed {
		r.closed = true
		r.source.locked(func() {
			if r.source.readers--; r.source.readers == 0 {
				clear(r.source.placed)
			}
		})
	}
	return nil
}
