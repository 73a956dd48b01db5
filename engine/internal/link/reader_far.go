package link

import (
	"errors"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

// fewestBatches may be in flight however large they are.
const fewestBatches = 3

var errStopped = errors.New("the split is given up")

// farReader is the [connector.Sink] of the real reader.
type farReader struct {
	*visit
	source *farSource
	reader connector.Reader
	window window

	out     *connector.Output
	batch   hostabi.Batch
	message encoder
	// delivered counts the rows of batch that have gone ahead with a reject.
	delivered int
	// flying has the size of each batch with rows that is not acknowledged, and bytes their sum.
	flying []flight
	bytes  int64
	sent   int64
}

type flight struct{ number, bytes int64 }

func (r *farReader) run() {
	defer r.reader.Close()
	for {
		order, err := r.next()
		if err != nil {
			return
		} else if order.Split == nil {
			continue
		}
		t, ok := r.source.table(order.Split.Table, order.Spool)
		if !ok {
			return
		}
		r.out, r.delivered = connector.NewOutput(r, &r.batch, t.Schema, order.Rows, order.Bytes), 0
		if err = r.makeRoom(); err == nil {
			err = r.reader.Read(r.ctx, *order.Split, r.out)
		}
		if err != nil {
			r.batch.Reset(t.Schema)
			r.delivered = 0
		}
		if r.deliver(delivery{Last: true, Error: wire.Pack(err)}) != nil {
			return
		}
	}
}

// next waits for an order, and takes its acknowledgement.
func (r *farReader) next() (order readOrder, err error) {
	err = r.hear(&order)
	for len(r.flying) > 0 && r.flying[0].number <= order.Committed {
		r.bytes, r.flying = r.bytes-r.flying[0].bytes, r.flying[1:]
	}
	return order, err
}

// makeRoom takes the orders that have arrived, and waits until another batch fits in the window.
func (r *farReader) makeRoom() error {
	for r.pending() || int64(len(r.flying)) >= r.window.Batches || r.bytes >= r.window.Bytes && len(r.flying) >= fewestBatches {
		switch order, err := r.next(); {
		case err != nil:
			return err
		case order.Stop:
			return errStopped
		case order.Rows+order.Bytes != 0:
			r.out.Resize(order.Rows, order.Bytes)
		}
	}
	return nil
}

func (r *farReader) deliver(d delivery) error {
	d.asides = r.asides(nil)
	r.message.put(&d)
	r.message.rows(&r.batch, r.delivered)
	if r.delivered = r.batch.Rows; d.Full || d.Last {
		r.sent, r.delivered = r.sent+1, 0
	}
	if size := int64(r.batch.Size()); (d.Full || d.Last) && r.batch.Rows > 0 {
		r.flying, r.bytes = append(r.flying, flight{r.sent, size}), r.bytes+size
	}
	return r.send(&r.message)
}

// Send implements [connector.Sink].
func (r *farReader) Send(b *hostabi.Batch) (*hostabi.Batch, error) {
	if err := r.deliver(delivery{Full: true, Cursor: r.out.Cursor()}); err != nil {
		return nil, err
	}
	return b, r.makeRoom()
}

// Reject implements [connector.Sink].
func (r *farReader) Reject(cells [][]byte, reason string) error {
	if err := r.deliver(delivery{Reject: cells, Reason: reason, Cursor: r.out.Cursor()}); err != nil {
		return err
	}
	return r.makeRoom()
}
