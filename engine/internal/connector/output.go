package connector

import "github.com/millrace-sync/millrace/hostabi"

// Sink takes what a reader puts in an [Output].
type Sink interface {
	// Send takes over a full batch and returns another, in any state, to fill
	// next. It blocks while the channel is full.
	Send(b *hostabi.Batch) (*hostabi.Batch, error)
	// Reject takes a row that could not be read, and must copy what it keeps.
	Reject(cells [][]byte, reason string) error
}

// Output gathers a reader's rows into batches. For each row, a reader appends
// one value to each of Columns and calls EndRow, or gives up and calls Reject.
type Output struct {
	sink              Sink
	batch             *hostabi.Batch
	maxRows, maxBytes int
	cursor            func() string
	receipt           func()
}

// NewOutput returns an Output that fills b with rows of s, and sends it on
// when it has maxRows rows or at least maxBytes bytes.
func NewOutput(sink Sink, b *hostabi.Batch, s *hostabi.Schema, maxRows, maxBytes int) *Output {
	b.Reset(s)
	return &Output{sink: sink, batch: b, maxRows: maxRows, maxBytes: maxBytes}
}

// Resize changes the bounds of the batches to come.
func (o *Output) Resize(maxRows, maxBytes int) { o.maxRows, o.maxBytes = maxRows, maxBytes }

// Bounds returns them.
func (o *Output) Bounds() (maxRows, maxBytes int) { return o.maxRows, o.maxBytes }

// Columns returns where the next row goes. It is good until that row ends.
func (o *Output) Columns() []hostabi.Column { return o.batch.Columns }

// EndRow ends a row that has a value in every column.
func (o *Output) EndRow() error {
	o.batch.Rows++
	if o.batch.Rows < o.maxRows && o.batch.Size() < o.maxBytes {
		return nil
	}
	return o.Flush()
}

// Reject drops what was appended of the current row and reports it dirty.
// cells is the whole row as the source gave it, with nil for NULL.
func (o *Output) Reject(cells [][]byte, reason string) error {
	for i := range o.batch.Columns {
		o.batch.Columns[i].Truncate(o.batch.Rows)
	}
	return o.sink.Reject(cells, reason)
}

// TrackCursor is how the reader of a Resumable table says where it is: cursor
// returns the [Split.After] of the row that it is ending or rejecting.
func (o *Output) TrackCursor(cursor func() string) { o.cursor = cursor }

// Cursor returns that position, or "" if there is none. It is for a [Sink] to
// call while a reader's EndRow or Reject is in it.
func (o *Output) Cursor() string {
	if o.cursor == nil {
		return ""
	}
	return o.cursor()
}

// AskReceipt is for a reader that limits what it has in flight. A [Sink] that holds on to the rows so far takes the function, and calls it once
// they are committed or given up. Otherwise Flush calls it.
func (o *Output) AskReceipt(receipt func()) { o.receipt = receipt }

// TakeReceipt is for a [Sink] to call from Send. It never returns nil.
func (o *Output) TakeReceipt() (receipt func()) {
	if receipt, o.receipt = o.receipt, nil; receipt == nil {
		return func() {}
	}
	return receipt
}

// Flush sends on the rows gathered so far.
func (o *Output) Flush() error {
	if o.batch.Rows == 0 {
		return nil
	}
	schema := o.batch.Schema
	next, err := o.sink.Send(o.batch)
	if o.TakeReceipt()(); err != nil {
		return err
	}
	o.batch = next
	next.Reset(schema)
	return nil
}

// Spare returns the batch that is being filled, which after a Flush is empty and can be reused.
// A reader whose rows come in batches may append them to it, and then calls Flush itself.
func (o *Output) Spare() *hostabi.Batch { return o.batch }
