package bulk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/hostabi"
)

// rejectBytes bounds the unreadable rows that travel with one batch.
const rejectBytes = 256 << 10

var errAbandoned = errors.New("the split is left for another pass")

// parcel is what travels with a batch, and commits with it.
type parcel struct {
	part *part
	// after is the cursor past the batch. The last of a split needs none.
	after   string
	last    bool
	rejects []dirty.Row
	// receipt is called once it is committed or given up.
	receipt func()
}

// inlet is the reading end of a channel.
type inlet struct {
	*copyRun
	queue    *channel.Queue[parcel]
	channels int
	reader   connector.Reader
	spare    *hostabi.Batch
}

func (in *inlet) readAll(ctx context.Context, next func(context.Context) (*part, error)) (err error) {
	if in.reader, err = fetch(ctx, in.job, func() (connector.Reader, error) { return in.mapped.Source.Open(ctx) }); err != nil {
		return err
	}
	defer in.job.hangUp(in.reader)
	in.spare = new(hostabi.Batch)
	for {
		p, err := next(ctx)
		if p != nil {
			err = in.read(ctx, p)
		}
		if err != nil {
			return err
		} else if p == nil {
			break
		}
	}
	// After an error the queue stays open, so that the writer cannot take it for the end.
	in.queue.Close()
	return nil
}

// read sends all of a part, through any number of lost connections.
func (in *inlet) read(ctx context.Context, p *part) error {
	split := p.remainder()
	var waited outage
	for !p.abandoned() {
		r := &reading{inlet: in, ctx: ctx, parcel: parcel{part: p}}
		err := r.run(split)
		if err == nil || errors.Is(err, errAbandoned) {
			return nil
		}
		if err = fmt.Errorf("read %s: %w", p.table.Name, err); errors.Is(err, connector.ErrStartAgain) {
			return in.spoil(p.table, err)
		} else if !interrupted(err) || ctx.Err() != nil {
			return err
		}
		if r.sent {
			if r.after == "" {
				return in.spoil(p.table, err)
			}
			split.After, waited = r.after, outage{}
		}
		if err := in.job.await(ctx, &waited, err); err != nil {
			return err
		}
	}
	return nil
}

// reading is the [connector.Sink] of one try at a split. What it has not sent
// when the try fails, rejects included, is read again by the next.
type reading struct {
	*inlet
	ctx context.Context
	out *connector.Output
	parcel
	rejected int
	sent     bool
	// since is when the reader last got control.
	since time.Time
}

func (r *reading) run(split connector.Split) error {
	t := r.part.table
	maxRows, maxBytes := r.batchBounds(t, r.channels)
	r.out, r.since = connector.NewOutput(r, r.spare, t.Schema, maxRows, maxBytes), time.Now()
	defer func() { r.spare = r.out.Spare() }()
	if err := r.reader.Read(r.ctx, split, r.out); err != nil {
		return err
	}
	r.last = true
	return r.flush()
}

// flush sends the parcel, even with no rows.
func (r *reading) flush() error {
	if r.out.Spare().Rows > 0 {
		return r.out.Flush()
	}
	empty := new(hostabi.Batch)
	empty.Reset(r.part.table.Schema)
	_, err := r.Send(empty)
	return err
}

func (r *reading) Send(b *hostabi.Batch) (*hostabi.Batch, error) {
	r.job.tally.add(func(t *Totals) { t.Reading += time.Since(r.since) })
	defer func() { r.since = time.Now() }()
	r.job.reach(AfterRead)
	if r.part.abandoned() {
		return nil, errAbandoned
	}
	if r.after = ""; r.part.table.Resumable && !r.last {
		r.after = r.out.Cursor()
	}
	r.out.Resize(r.batchBounds(r.part.table, r.channels))
	sending := r.parcel
	sending.receipt = r.out.TakeReceipt()
	r.rejects, r.rejected, r.sent = nil, 0, true
	return r.queue.Put(r.ctx, sending, b)
}

func (r *reading) Reject(cells [][]byte, reason string) error {
	t := r.part.table
	row := dirty.Row{Table: t.Name, Stage: "reader", Reason: reason, Values: dirty.Cells(cells)}
	if len(cells) == len(t.Schema.Fields) {
		row.Names = t.Schema.Names()
	}
	r.rejects, r.rejected = append(r.rejects, row), r.rejected+len(reason)
	for _, cell := range cells {
		r.rejected += len(cell) + 32 // with its name
	}
	if r.rejected < rejectBytes && !r.job.tally.wouldExceed(len(r.rejects)) {
		return nil
	}
	return r.flush()
}
