package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

const (
	// framesAhead are decompressed before they are needed.
	framesAhead = 4
	// underWay is how long Next waits at least for a frame that the last has announced, so that a backlog fills whole batches.
	underWay = 100 * time.Millisecond
)

// tail stands in for a [connector.Tail].
type tail struct {
	conversation
	log     *nearLog
	options connector.TailOptions
	// picks are the answers that the far end has.
	picks

	// frames is closed once cut is set. spare has old ones.
	frames, spare chan []byte
	cut           error
	closed        chan struct{}
	pumping       sync.WaitGroup
	closing       sync.Once

	// in is the rest of frame, and more its flag. received counts the bytes of frames so far.
	frame     []byte
	in        decoder
	more      bool
	received  int64
	committed atomic.Int64
	// stopped is the error that every further call gets.
	stopped error

	status      status
	transaction connector.Transaction
	// within says that the transaction has parts to come, and ddl is set while the far end waits after one.
	within bool
	ddl    *connector.DDL
	tables []*connector.LogTable
	// stamp is the last, which stamped spells.
	stamp   *connector.Stamp
	stamped []byte
	part    connector.Part
	head    rowsHead
	rows    []byte
}

// Tail implements [connector.Log].
func (l *nearLog) Tail(ctx context.Context, from connector.Position, options connector.TailOptions) (connector.Tail, error) {
	defer l.remember(recent{})
	tables, err := l.Tables(options.History)
	if err != nil {
		return nil, err
	}
	t := &tail{log: l, options: options, frames: make(chan []byte, framesAhead), spare: make(chan []byte, framesAhead), closed: make(chan struct{})}
	t.picks, t.part.Rows = picks{l.tracked(options.Tracks, tables), quiz[job.Name, bool]{}}, t.appendRows
	for _, table := range tables {
		t.Wants[table.Name] = options.Wants(table.Name)
	}
	window := l.sites.window.Bytes + min(int64(options.Holds), math.MaxInt64/2)
	if t.status, t.conversation, err = askTail.begin(ctx, l.remote, tailStart{from, options.History, options.Until, t.picks, window}); err != nil {
		return nil, err
	}
	l.state.Lock()
	l.tails[t] = t.with
	l.state.Unlock()
	t.more = true // the real tail's first look is on its way
	t.pumping.Go(t.pump)
	return t, nil
}

func (t *tail) pump() {
	defer close(t.frames)
	for {
		var frame []byte
		select {
		case frame = <-t.spare:
		default:
		}
		if frame, t.cut = t.receive(frame); t.cut != nil {
			return
		}
		select {
		case t.frames <- frame:
		case <-t.closed:
			t.cut = errClosed
			return
		}
	}
}

// await returns the next message, or nil if deadline is set and passes first.
func (t *tail) await(ctx context.Context, deadline time.Time) ([]byte, error) {
	var late <-chan time.Time
	if len(t.frames) == 0 && !deadline.IsZero() {
		late = time.After(time.Until(deadline))
	}
	select {
	case frame, open := <-t.frames:
		if !open {
			return nil, t.cut
		} else if len(frame) == 0 {
			return nil, errMalformed
		}
		return frame, nil
	case <-late:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// nextFrame reports whether it has one.
func (t *tail) nextFrame(ctx context.Context, deadline time.Time) (bool, error) {
	if t.options.Holds == 0 {
		t.Receipt()()
	}
	if soon := time.Now().Add(underWay); t.more && !deadline.IsZero() && deadline.Before(soon) {
		deadline = soon
	}
	frame, err := t.await(ctx, deadline)
	if t.more = false; frame == nil {
		return false, err
	}
	select {
	case t.spare <- t.frame:
	default:
	}
	last := len(frame) - 1
	t.frame, t.in, t.more, t.received = frame, decoder{rest: frame[:last]}, frame[last] != 0, t.received+int64(len(frame))
	return true, nil
}

// advance takes in the next record. It returns noRecord if there is none by the deadline.
func (t *tail) advance(ctx context.Context, deadline time.Time) (record, error) {
	if t.stopped != nil {
		return noRecord, t.stopped
	} else if t.ddl != nil {
		t.reconsider()
	}
	if len(t.in.rest) == 0 {
		if arrived, err := t.nextFrame(ctx, deadline); !arrived {
			return noRecord, t.stop(ctx, err)
		}
	}
	kind := record(t.in.uint())
	if t.take(ctx, kind); t.in.err != nil {
		return noRecord, t.stop(ctx, t.in.err)
	}
	return kind, t.stopped
}

// stop is for an error of the link, or nil.
func (t *tail) stop(ctx context.Context, err error) error {
	if err != nil {
		t.stopped = broken(ctx, t.log.site, err)
	}
	return t.stopped
}

func (t *tail) take(ctx context.Context, kind record) {
	switch kind {
	case passedRecord:
		t.takeStatus()
	case transactionRecord:
		t.takeStatus()
		t.in.get(&t.transaction)
		t.within = true
	case rowsRecord:
		if t.part.Table, t.part.Stamp = t.takeTable(), t.takeStamp(); t.part.Table == nil {
			t.in.fail()
		}
		t.in.get(&t.head)
		t.part.Unchecked, t.rows = t.head.Unchecked, t.in.text()
	case ddlRecord:
		t.takeDDL(ctx)
	case commitRecord:
		if t.within = false; t.in.bool() {
			t.takeStatus()
		}
	case doubtRecord:
		var name job.Name
		t.in.get(&name)
		t.resolve(name)
	case asidesRecord:
		var a asides
		t.in.get(&a)
		t.log.note(t.with, a)
	case stopRecord:
		var cause *wire.Error
		t.takeStatus()
		t.in.get(&cause)
		t.stopped = cmp.Or(cause.Err(), io.EOF)
	default:
		t.in.fail()
	}
}

func (t *tail) takeStatus() {
	t.in.get(&t.status)
	for i := 0; i < len(t.status.Notes) && t.options.Noted != nil; i++ {
		t.options.Noted(t.status.Notes[i])
	}
}

func (t *tail) takeTable() *connector.LogTable {
	number := t.in.uint()
	if number == uint64(len(t.tables)+1) {
		t.tables = append(t.tables, nil)
	} else if number > uint64(len(t.tables)) {
		t.in.fail()
	}
	if number == 0 || t.in.err != nil {
		return nil
	}
	if t.in.bool() {
		t.tables[number-1] = new(connector.LogTable)
		t.in.get(t.tables[number-1])
	}
	return t.tables[number-1]
}

func (t *tail) takeStamp() *connector.Stamp {
	stamped := t.in.text()
	if len(stamped) == 0 {
		return nil
	} else if !bytes.Equal(stamped, t.stamped) {
		if t.stamp, t.stamped = new(connector.Stamp), append(t.stamped[:0], stamped...); decode(stamped, t.stamp) != nil {
			t.in.fail()
		}
	}
	return t.stamp
}

// Next implements [connector.Tail].
func (t *tail) Next(ctx context.Context, wait time.Duration) (*connector.Transaction, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(wait); ; {
		if kind, err := t.advance(ctx, deadline); err != nil || kind == noRecord {
			return nil, err
		} else if kind == transactionRecord {
			return &t.transaction, nil
		}
	}
}

// Part implements [connector.Tail].
func (t *tail) Part(ctx context.Context) (*connector.Part, error) {
	for t.within {
		switch kind, err := t.advance(ctx, time.Time{}); {
		case errors.Is(t.stopped, io.EOF): // the caller must not take half a transaction for the last
			return nil, t.stop(ctx, errMalformed)
		case err != nil:
			return nil, err
		case kind == rowsRecord:
			return &t.part, nil
		case kind == ddlRecord:
			return &connector.Part{DDL: t.ddl, Stamp: t.part.Stamp}, nil
		}
	}
	return nil, nil
}

func (t *tail) appendRows(b *hostabi.Batch) ([]hostabi.RowError, error) {
	if t.head.Error != nil {
		return nil, t.head.Error
	}
	first, in := b.Rows, decoder{rest: t.rows}
	in.rows(b)
	var faults []hostabi.RowError
	for _, fault := range t.head.Faults {
		if fault.Row < 0 || fault.Row >= b.Rows-first {
			in.fail()
		}
		faults = append(faults, hostabi.RowError{Row: first + fault.Row, Reason: fault.Reason})
	}
	if in.err != nil {
		return nil, t.stop(context.Background(), in.err)
	}
	return faults, nil
}

// Position implements [connector.Tail].
func (t *tail) Position() connector.Position { return t.status.Position }

// News implements [connector.Tail].
func (t *tail) News() int64 { return t.status.News }

// Receipt implements [connector.Prefetcher].
func (t *tail) Receipt() func() {
	given := t.received - int64(len(t.in.rest))
	return func() {
		if t.committed.Swap(given) != given {
			t.order(tailOrder{Committed: given})
		}
	}
}

// order leaves it to the pump to find that the link is cut.
func (t *tail) order(o tailOrder) { _ = t.say(&o) }

// Close implements [connector.Tail].
func (t *tail) Close() error {
	t.closing.Do(func() { close(t.closed) })
	t.close()
	t.pumping.Wait()
	t.log.state.Lock()
	defer t.log.state.Unlock()
	delete(t.log.tails, t)
	return nil
}
