package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/task"
)

const (
	// outboxBytes is how much may wait for Temporal before the run does, and its log has a gap.
	outboxBytes = 64 << 20
	// mailGap gathers lines of the log into one piece.
	mailGap = 100 * time.Millisecond
	// syncPatience is how long a batch with dirty rows waits for Temporal, before the worker's disk stands in.
	syncPatience = time.Second
)

// outbox sends an attempt's mail, in order. It is safe for concurrent use.
type outbox struct {
	tape *tapeWriter
	// spool is the dirty file that has the rows which Temporal could not be given before their batch committed.
	spool string

	mu      sync.Mutex
	changed *sync.Cond
	pending []byte
	// added and sent count bytes.
	added, sent int64
	// unsafe has the dirty rows that are neither sent nor in the spool, and spooled is how far the spool is needed.
	unsafe  []addedRow
	spooled int64
	// hurried says that somebody waits, and failure why nothing more is sent.
	hurried chan struct{}
	failure error
}

type addedRow struct {
	line []byte
	end  int64
}

func newOutbox(tape *tapeWriter, spool string) *outbox {
	o := &outbox{tape: tape, spool: spool, hurried: make(chan struct{}, 1)}
	o.changed = sync.NewCond(&o.mu)
	return o
}

// run sends until ctx ends, or Temporal refuses.
func (o *outbox) run(ctx context.Context) (err error) {
	for err == nil {
		select {
		case <-time.After(mailGap):
		case <-o.hurried:
		case <-ctx.Done():
		}
		o.mu.Lock()
		data := o.pending
		o.pending = nil
		o.mu.Unlock()
		if err = ctx.Err(); err == nil {
			err = o.tape.write(ctx, data)
		}
		o.mu.Lock()
		if o.failure = err; err == nil {
			o.sent += int64(len(data))
			o.unsafe = slices.DeleteFunc(o.unsafe, func(r addedRow) bool { return r.end <= o.sent })
		}
		if o.spooled > 0 && o.sent >= o.spooled && os.Remove(o.spool) == nil {
			o.spooled = 0
		}
		o.changed.Broadcast()
		o.mu.Unlock()
	}
	return err
}

// add waits while the outbox is full, unless e is only a line of the log.
func (o *outbox) add(e task.Event) {
	line, _ := json.Marshal(e) // it has just come as JSON
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.added-o.sent > outboxBytes && o.failure == nil {
		if e.Log != nil {
			return
		}
		o.changed.Wait()
	}
	o.pending, o.added = append(append(o.pending, line...), '\n'), o.added+int64(len(line))+1
	if e.Dirty != nil {
		o.unsafe = append(o.unsafe, addedRow{e.Dirty, o.added})
	}
}

// stamp changes whenever more has been sent.
func (o *outbox) stamp() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return fmt.Sprint(o.tape.name, o.sent)
}

// flush waits until all so far is sent, or ctx ends.
func (o *outbox) flush(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { o.mu.Lock(); o.changed.Broadcast(); o.mu.Unlock() })()
	select {
	case o.hurried <- struct{}{}:
	default:
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for goal := o.added; o.sent < goal; o.changed.Wait() {
		if err := errors.Join(o.failure, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// sync returns once the dirty rows so far would outlast this process.
func (o *outbox) sync(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	if !o.stranded() && o.flush(limited) == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.unsafe) == 0 {
		return nil
	}
	f, err := os.OpenFile(o.spool, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	var lines []byte
	for _, r := range o.unsafe {
		lines, o.spooled = append(lines, r.line...), r.end
	}
	_, err = f.Write(lines)
	o.unsafe = nil
	return errors.Join(err, f.Sync(), f.Close())
}

// stranded reports whether the spool has rows that were never sent.
func (o *outbox) stranded() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.spooled > 0
}
