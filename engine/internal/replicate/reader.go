package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
	"github.com/millrace-sync/millrace/hostabi"
)

const (
	// mostTransactions keeps a window within what a plugin can be told of.
	mostTransactions = hostabi.MaxListLength / 2
	// restingSave is how often a position is stored that has only passed what the job does not want.
	restingSave = 5 * time.Second
	// topUp is how often a window that waits for the applier takes in what has arrived.
	topUp = 2 * time.Millisecond
)

// reader fills windows from a tail, and passes them through lookups and plugins.
type reader struct {
	*pipeline
	tail connector.Tail
	// changed, if set, gathers the tables that DDL has touched.
	changed map[job.Name]bool
	known   map[job.Name]*table
	wanted  map[job.Name]bool
	// heirs and named are made when first needed, and again after DDL.
	heirs map[job.Name]heirs
	named *directory

	window *window
	// free has the empty windows, and full those for the applier.
	free, full        chan *window
	maxRows, maxBytes int
	// began is when the window got its first transaction, and saved when one was last sent.
	began, saved time.Time
	// read is the position after the last whole transaction, and sent that of the last window.
	read, sent connector.Position
	ahead      checkpoint.Set
	// taken counts the transactions that it has begun.
	taken int
	// news is the tail's as of the last window.
	news int64

	// marks are the current transaction's.
	marks    []string
	headings headings
	// seen is what its source has had from home so far, and seenText that as a position stores it.
	seen     []connector.Round
	seenText string
	// past is what every echo still to be read has seen.
	past connector.Round
}

// stuckError says that something in a batch has stopped the pipeline, and that smaller
// batches would commit more of what comes before it.
type stuckError struct {
	error
	// next is the size to try, and among counts the transactions of which it is one.
	next, among int
}

func (e *stuckError) Unwrap() error { return e.error }

// follow applies the log from the checkpoint: up to a position, or until the job is idle.
func (p *pipeline) follow(ctx context.Context, until *connector.Position, changed map[job.Name]bool) error {
	if until != nil && p.source.Covers(p.state.Position, *until) {
		return nil
	}
	r, err := p.newReader(ctx, until, changed)
	if err != nil {
		return err
	}
	defer r.tail.Close()
	a := newApplier(p)
	defer a.close()
	g, applying := errgroup.WithContext(ctx)
	g.Go(func() error { return a.run(applying, r.full, r.free) })
	readErr := r.run(applying, until == nil)
	close(r.full) // whatever stopped the reader, the windows that it has sent are good
	if err = cmp.Or(g.Wait(), readErr); err == nil {
		p.state.Mark, p.state.Touched = a.mark, a.memory.rounds
	}
	return r.narrow(ctx, err, a.committed)
}

func (p *pipeline) newReader(ctx context.Context, until *connector.Position, changed map[job.Name]bool) (r *reader, err error) {
	load := p.options.Load
	r = &reader{
		pipeline: p, changed: changed, known: map[job.Name]*table{}, wanted: map[job.Name]bool{},
		free: make(chan *window, load.InFlight), full: make(chan *window, load.InFlight),
		read: p.state.Position, sent: p.state.Position, ahead: maps.Clone(p.state.Ahead), saved: time.Now(),
		seen: seenAt(p.state.Position), seenText: p.state.Position.Seen,
	}
	r.resize()
	for range load.InFlight {
		r.free <- new(window)
	}
	r.tail, err = p.source.Tail(ctx, r.read, connector.TailOptions{
		History: p.state.History(), Tracks: p.tracks, Wants: r.wants, Until: until, Noted: r.noted, Holds: max(load.BufferBytes, 1),
	})
	return r, err
}

// resize fits the windows to the job's buffer, and to its rates as they are now.
func (r *reader) resize() {
	load := r.options.Load
	r.maxRows, r.maxBytes = load.BatchRows, load.BufferBytes/load.InFlight
	if load.BufferRows > 0 {
		r.maxRows = min(r.maxRows, load.BufferRows/load.InFlight)
	}
	r.maxRows, r.maxBytes = r.job.throttle.Batch(max(r.maxRows, 1), max(r.maxBytes, 1), 1)
}

// narrow turns a failure into a [stuckError] while whole transactions before it may be uncommitted.
func (r *reader) narrow(ctx context.Context, err error, committed int) error {
	if _, spoiled := errors.AsType[*spoiledError](err); err == nil || spoiled || transient(err) || ctx.Err() != nil ||
		errors.Is(err, errReplan) || errors.Is(err, connector.ErrFenced) {
		return err
	}
	if uncommitted := r.taken - committed; uncommitted > 1 && r.careful != 1 {
		return &stuckError{err, max(1, min(uncommitted, cmp.Or(r.careful, uncommitted))/16), uncommitted}
	}
	if fault, ok := errors.AsType[*rowError](err); ok {
		return errors.Join(err, r.keep(fault.rows))
	}
	return err
}

func (r *reader) wants(name job.Name) bool {
	wanted, known := r.wanted[name]
	if !known {
		wanted = name == r.options.Requests && !r.options.Skip.Requests
		for _, pick := range r.picks(name) {
			wanted = wanted || takesRows(r.state.Tables[pick.Pair].Stage)
		}
		r.wanted[name] = wanted
	}
	return wanted
}

// start takes the first window. A pipeline from home sends it empty, since the spoke's log must show that any snapshot is over.
func (r *reader) start(ctx context.Context, endless bool) error {
	if err := r.nextWindow(ctx); err != nil || !r.link.FromHome || !endless {
		return err
	}
	return r.send(ctx)
}

func (r *reader) run(ctx context.Context, endless bool) error {
	if err := r.start(ctx, endless); err != nil {
		return err
	}
	for {
		if endless && (r.job.idle.Load() || r.holdWanted(ctx)) {
			if err := r.flush(ctx); err != nil || r.job.idle.Load() {
				return err
			}
			return errReplan
		}
		t, err := r.tail.Next(ctx, r.patience())
		if t != nil {
			err = r.take(ctx, t)
		} else if err == nil {
			r.read = r.position()
			err = r.rest(ctx, endless)
		} else if errors.Is(err, io.EOF) {
			r.read = r.position()
			return r.flush(ctx)
		} else {
			return cmp.Or(r.flush(ctx), err)
		}
		if err != nil {
			return err
		}
	}
}

// patience returns how long to wait for the next transaction.
func (r *reader) patience() time.Duration {
	if r.window.empty() {
		return idlePoll
	}
	return min(idlePoll, max(0, r.options.Load.Timeout-time.Since(r.began)))
}

// busy reports whether the applier has a window.
func (r *reader) busy() bool { return len(r.free)+1 < cap(r.free) }

// rest is for when no transaction is at hand. A window goes at once if the
// applier is free, and otherwise grows until it is.
func (r *reader) rest(ctx context.Context, endless bool) error {
	switch {
	case r.window.empty() && r.busy():
		return nil
	case r.window.empty() && r.worthSaving():
		return r.send(ctx)
	case r.window.empty():
		if r.receipt()(); endless {
			r.meter.set(func(m *meter) { m.rested = new(r.read) })
		}
		return nil
	case r.patience() > 0:
		return nil
	case r.busy():
		return r.awaitApplier(ctx, topUp)
	default:
		return r.send(ctx)
	}
}

// receipt returns what to call once all that has been read so far is committed, or passed over.
func (r *reader) receipt() func() {
	if tail, ok := r.tail.(connector.Prefetcher); ok {
		return tail.Receipt()
	}
	return func() {}
}

// worthSaving reports whether it is time to store a position that has only passed what the job does not want. One that
// has only passed bookkeeping never is, or two opposite pipelines would keep each other writing.
func (r *reader) worthSaving() bool {
	return (r.tail.News() != r.news || r.read.File != r.sent.File) && r.read != r.sent && time.Since(r.saved) > restingSave
}

// awaitApplier waits until the applier has no window, or for at most limit unless that is 0.
func (r *reader) awaitApplier(ctx context.Context, limit time.Duration) error {
	var late <-chan time.Time
	if limit > 0 {
		late = time.After(limit)
	}
	var held []*window
	defer func() {
		for _, w := range held {
			r.free <- w
		}
	}()
	for len(held)+1 < cap(r.free) {
		select {
		case w := <-r.free:
			held = append(held, w)
		case <-late:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// flush returns once all that has been read is committed.
func (r *reader) flush(ctx context.Context) error {
	if !r.window.empty() || r.read != r.sent {
		if err := r.send(ctx); err != nil {
			return err
		}
	}
	return r.awaitApplier(ctx, 0)
}

func (r *reader) nextWindow(ctx context.Context) error {
	select {
	case r.window = <-r.free:
		r.window.reset()
		r.headings.reset()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// send finishes the window, and gives it to the applier.
func (r *reader) send(ctx context.Context) error {
	w := r.window
	if err := r.prepare(ctx, w); err != nil {
		return err
	}
	start := time.Now()
	if err := r.job.throttle.Wait(ctx, w.rows, w.bytes); err != nil {
		return err
	}
	if r.job.opts.Throttle != nil {
		r.resize()
	}
	w.to, w.ahead, w.careful, w.early = r.read, maps.Clone(r.ahead), r.careful > 0, r.changed != nil
	r.sent, r.saved, r.news, w.past = r.read, time.Now(), r.tail.News(), r.past
	w.receipt = r.receipt()
	r.meter.set(func(m *meter) {
		m.now.Times.Throttled, m.now.Buffered = m.now.Times.Throttled+time.Since(start), m.now.Buffered+int64(w.bytes)
	})
	if r.full <- w; r.careful > 0 && r.meter.totals().Transactions >= r.suspects {
		r.careful = 0
	}
	return r.nextWindow(ctx)
}

func (r *reader) prepare(ctx context.Context, w *window) error {
	for _, p := range w.parcels {
		if err := r.complete(ctx, w, p); err != nil {
			return fmt.Errorf("look up rows of %s: %w", p.table.Name, err)
		}
	}
	r.logRead(w)
	for _, p := range w.parcels {
		if err := r.transform(ctx, w, p); err != nil {
			return fmt.Errorf("%s: %w", p.table.Name, err)
		}
	}
	return nil
}

// take reads a transaction into the window or, if it is large, into several.
func (r *reader) take(ctx context.Context, t *connector.Transaction) error {
	if r.ahead[t.ID] {
		delete(r.ahead, t.ID)
		r.read = r.position()
		return nil
	}
	r.taken, r.marks = r.taken+1, t.Marks
	part, err := r.tail.Part(ctx)
	if err == nil && part != nil && part.DDL != nil {
		return r.takeDDL(ctx, t, part)
	} else if err == nil {
		part, _, _, err = r.nextKept(ctx, part)
	}
	if err == nil && part == nil {
		return r.passOver(ctx)
	}
	if r.begin(t, false); err == nil {
		err = r.takeParts(ctx, part)
	}
	if err != nil {
		return err
	}
	w := r.window
	if w.current().continued || w.closed || w.rows >= r.maxRows || w.bytes >= r.maxBytes || len(w.transactions) >= cmp.Or(r.careful, mostTransactions) {
		return r.send(ctx)
	}
	return nil
}

// passOver is for a transaction of which the marker plugin has kept nothing.
func (r *reader) passOver(ctx context.Context) error {
	r.taken, r.read = r.taken-1, r.position()
	if r.meter.set(func(m *meter) { m.now.Dropped++ }); r.window.empty() && r.worthSaving() || !r.window.empty() && !r.busy() && r.patience() == 0 && time.Since(r.began) > idlePoll {
		return r.send(ctx)
	}
	return nil
}

func (r *reader) begin(t *connector.Transaction, continued bool) {
	w := r.window
	if w.empty() {
		r.began = time.Now()
		r.meter.set(func(m *meter) { m.oldest, m.rested = cmp.Or(m.oldest, t.Time), nil })
	}
	w.transactions = append(w.transactions, transaction{Transaction: *t, end: r.position(), continued: continued})
	if !continued {
		w.current().counts.Transactions, w.current().counts.Bytes = 1, t.Bytes
	}
}

// takeParts reads the rest of the current transaction, from part on.
func (r *reader) takeParts(ctx context.Context, part *connector.Part) (err error) {
	start := time.Now()
	for err == nil {
		var t *table
		var h *heading
		if part, t, h, err = r.nextKept(ctx, part); err != nil || part == nil {
			break
		} else if t == nil {
			err = r.takeRequests(ctx, part)
		} else {
			err = r.takeRows(ctx, part, t, h)
		}
		if err == nil {
			err = r.spill(ctx)
		}
		if err == nil {
			part, err = r.tail.Part(ctx)
		}
	}
	if r.meter.spend(&r.meter.now.Times.Read, start); err == nil {
		r.read = r.window.current().end
	}
	return err
}

// spill sends a window on in the middle of a transaction, once it is well past its size.
func (r *reader) spill(ctx context.Context) error {
	w := r.window
	if w.rows < 2*r.maxRows && w.bytes < r.maxBytes+r.maxBytes/4 && !w.crowded {
		return nil
	}
	t := w.current().Transaction
	w.open = true
	if err := r.send(ctx); err != nil {
		return err
	}
	r.begin(&t, true)
	return nil
}

// table returns the routes of a table that take rows.
func (r *reader) table(ctx context.Context, source *connector.LogTable) (*table, error) {
	t := r.known[source.Name]
	if t != nil && t.LogTable == source {
		return t, nil
	}
	t, err := r.route(ctx, source)
	if err != nil {
		return nil, err
	}
	t.routes = slices.DeleteFunc(t.routes, func(to *route) bool { return !to.takesRows() })
	for _, to := range t.routes {
		if err := r.checkRoute(to); err != nil {
			return nil, err
		}
		if converters, err := r.converters(ctx, to); err != nil {
			return nil, err
		} else if len(converters) > 0 {
			if to.Route, err = r.mapping.Route(ctx, r.pipe, to.pick, source.Schema, converters...); err != nil {
				return nil, err
			}
		}
	}
	_, t.unrepeatable = r.unrepeatable.Load(source.Name)
	r.known[source.Name] = t
	return t, nil
}

func (r *reader) takeRows(ctx context.Context, part *connector.Part, t *table, h *heading) error {
	w := r.window
	w.closed = w.closed || t.unrepeatable
	p := w.parcel(t, h)
	first, size := p.logged.Rows, p.logged.Size()
	faults, err := part.Rows(&p.logged)
	if err != nil {
		return err
	}
	changes := w.adopt(p, first, marks{unchecked: part.Unchecked})
	w.bytes += p.logged.Size() - size + 4*len(p.logged.Columns)*(p.logged.Rows-first)
	if r.options.Lookup.Always || partial(&p.logged) {
		w.bytes += len(changes) * t.rowBytes
	}
	for _, fault := range faults {
		i, _ := slices.BinarySearchFunc(changes, fault.Row, func(c change, row int) int { return c.newRow() - row })
		// A row with a key is found by that, whatever else its old image has.
		if c := &changes[i]; !c.dropped && !keyIntact(t, c, fault.Row) {
			c.dropped = true
			w.reject(c, dirtyRow(t.Name, "reader", fault.Reason, &p.logged, c.newRow()))
		}
	}
	return r.checkCopying(ctx, t, changes)
}

// keyIntact reports whether a row is an old image that has all of its key.
func keyIntact(t *table, c *change, row int) bool {
	old := c.op == hostabi.Delete || row != c.newRow()
	return old && len(t.Key) > 0 && !slices.ContainsFunc(t.Key, func(i int) bool { return c.parcel.logged.Columns[i].IsNull(row) })
}
