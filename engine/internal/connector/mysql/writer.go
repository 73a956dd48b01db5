package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/hostabi"
)

// maxAttempts bounds the tries at rows that meet deadlocks or lock timeouts.
const maxAttempts = 30

// writer stores one channel's batches. It tries LOAD DATA first, and falls
// back on strict INSERT statements, which can tell which row is at fault.
type writer struct {
	line
	target  *Target
	stamper stamper
	clock   clock
	// maxPacket is the longest statement that the server takes.
	maxPacket int
	loader    loader
	pace      pace
	// position numbers the rows sent to tables that cannot roll back, and never
	// repeats. firstPosition is that of the last statement's first row.
	position, firstPosition int

	// The batch in hand.
	route  *route
	fitted fitted
	buf    []byte
	settle func(connector.Outcome) ([]connector.Entry, error)
	// bulky says that the batch may have a huge row. staged has SQL, by slot, for
	// the values of such a row that are in session variables, which pieces counts.
	bulky  bool
	staged map[int]string
	pieces int
	// exposed says that rows were sent to a table that cannot roll back.
	exposed bool
}

func newWriter(t *Target) *writer {
	w := &writer{target: t, stamper: stamper{target: t}}
	w.setUp = w.makeStrict
	return w
}

// makeStrict sets the session up so that a value is stored as it is or refused,
// whatever the server's defaults and the job's session statements.
func (w *writer) makeStrict(ctx context.Context, c *session) error {
	r, err := c.row(ctx, "SELECT @@sql_mode AS modes, @@time_zone AS zone, @@max_allowed_packet AS packet, @@local_infile AS loads")
	if err != nil {
		return err
	}
	harmful := []string{"", "TRADITIONAL", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "NO_BACKSLASH_ESCAPES", "EMPTY_STRING_IS_NULL", "STRICT_TRANS_TABLES", "STRICT_ALL_TABLES"}
	modes := slices.DeleteFunc(strings.Split(r["modes"], ","), func(m string) bool { return slices.Contains(harmful, m) })
	if modes = append(modes, "NO_AUTO_VALUE_ON_ZERO", "ALLOW_INVALID_DATES"); !c.lenient {
		modes = append(modes, "STRICT_ALL_TABLES")
	}
	zone := "'" + string(appendEscaped(nil, []byte(r["zone"]))) + "'"
	w.clock.zone, w.clock.current, w.clock.pinned = zone, zone, false
	w.maxPacket = numberOr(r["packet"], 1<<20)
	if limit := c.config.MaxAllowedPacket; limit > 0 {
		w.maxPacket = min(w.maxPacket, limit)
	}
	w.loader.allowed = r["loads"] == "1" && !c.noLoad
	// Notes are about rounding, which the fits have counted already.
	settings := "SET SESSION sql_notes = 0, sql_mode = '" + strings.Join(modes, ",") + "'"
	if w.target.native() {
		settings += ", foreign_key_checks = 0"
	}
	autocommit := ", autocommit = 1"
	if w.target.ledger.claimed() {
		// The fence then starts each transaction, in the round trip that BEGIN would take.
		autocommit = ", autocommit = 0"
	}
	w.pace = pace{}
	return w.pace.time(func() error { return c.exec(ctx, settings+autocommit) })
}

// Write implements [connector.Writer].
func (w *writer) Write(ctx context.Context, table int, b *hostabi.Batch) (connector.Outcome, error) {
	return w.WriteWith(ctx, table, b, nil)
}

// WriteWith implements [connector.Committer].
func (w *writer) WriteWith(ctx context.Context, table int, b *hostabi.Batch, settle func(connector.Outcome) ([]connector.Entry, error)) (connector.Outcome, error) {
	w.route, w.settle = w.target.routes[table], settle
	defer w.release()
	var out connector.Outcome
	if err := w.write(ctx, b, &out); err != nil {
		return out, w.fail(ctx, "write to", err)
	}
	return w.account(out), nil
}

// Close implements [connector.Writer].
func (w *writer) Close() error {
	w.stamper.release()
	return w.line.Close()
}

func (w *writer) release() {
	w.settle = nil
	if w.fitted.release(); cap(w.buf) > keptBytes {
		w.buf = nil
	}
}

// account adds to what the server made of a batch the rows that never reached it.
func (w *writer) account(out connector.Outcome) connector.Outcome {
	out.Dirty = slices.Concat(out.Dirty, w.fitted.dirty)
	slices.SortFunc(out.Dirty, func(a, b hostabi.RowError) int { return a.Row - b.Row })
	return out
}

// overruled is the error of a caller's settle.
type overruled struct{ error }

// fail ends the session, which rolls back what is open and frees its locks for
// the other channels, and says what became of the rows.
func (w *writer) fail(ctx context.Context, action string, err error) error {
	w.drop()
	if o, ok := errors.AsType[overruled](err); ok {
		return o.error
	}
	if w.exposed && !errors.Is(err, connector.ErrUnknownOutcome) && (interrupted(err) || ctx.Err() != nil && !fromServer(err)) {
		err = fmt.Errorf("%w: the table cannot roll back, so some rows of the last batch may be stored: %w", connector.ErrUnknownOutcome, err)
	}
	return fmt.Errorf("%s %s: %w", action, w.route.table.label, classify(errors.Join(err, ctx.Err())))
}

// fit connects, and makes b the batch in hand.
func (w *writer) fit(ctx context.Context, b *hostabi.Batch) error {
	w.exposed, w.bulky = false, b.Size() > hugeRowBytes
	if w.route.slots == nil && b.Rows > 0 {
		return errors.New("it is missing, or postSql has changed it")
	}
	c, err := w.reach(ctx, w.route.table.site)
	if err != nil {
		return err
	}
	if w.route.timestamps && b.Rows > 0 {
		if err := w.clock.read(ctx, c); err != nil {
			return err
		}
	}
	w.fitted.fill(w.route, b, w.clock.offset)
	return w.clock.set(ctx, c, w.fitted.instants)
}

func (w *writer) write(ctx context.Context, b *hostabi.Batch, out *connector.Outcome) error {
	if b.Rows == 0 {
		w.route = &route{table: w.route.table, notices: w.route.notices}
	}
	if err := w.fit(ctx, b); err != nil {
		return err
	}
	rows := w.fitted.rows
	if w.route.table.storage == transactional || len(rows) == 0 {
		return w.retry(ctx, func() error { return w.transact(ctx, out) })
	}
	// One row is stored whole or not at all by every engine. Under a view it may
	// be in a transaction, which a deadlock would undo with the rows before it.
	size, triggered := len(rows), len(w.route.triggers) > 0
	if w.route.table.storage == unknown || triggered {
		size = 1
	}
	for ; len(rows) > 0; rows = rows[size:] {
		var err error
		framed := w.book != nil || triggered
		if framed {
			err = w.begin(ctx)
		}
		if err == nil {
			err = w.insertInOrder(ctx, rows[:size], out)
		}
		if err == nil && framed {
			err = w.commit(ctx, *out, nil)
		}
		if err != nil {
			return err
		}
	}
	if w.settle == nil {
		return nil
	}
	if err := w.fenceAlone(ctx); err != nil {
		return err
	}
	return w.commit(ctx, *out, w.settle)
}

// fenceAlone keeps later runs out while a table that cannot roll back is written.
func (w *writer) fenceAlone(ctx context.Context) error {
	if w.book == nil {
		return nil
	}
	return w.book.fence(ctx, w.session)
}

// transact stores the batch in one transaction, and sets out only if that commits.
func (w *writer) transact(ctx context.Context, out *connector.Outcome) error {
	var tried connector.Outcome
	err := w.begin(ctx)
	if err == nil && len(w.fitted.rows) > 0 {
		var loaded bool
		if loaded, err = w.load(ctx, &tried); err == nil && !loaded {
			err = w.insertIsolating(ctx, w.fitted.rows, &tried)
		}
	}
	if err != nil {
		return w.abort(ctx, err)
	}
	if err := w.commit(ctx, tried, w.settle); err != nil {
		return err
	}
	*out = tried
	return nil
}

// abort rolls back after err if the transaction is worth another try.
func (w *writer) abort(ctx context.Context, err error) error {
	if contention(err) {
		return cmp.Or(w.rollback(ctx), err)
	}
	return err
}

// commit ends the transaction that holds tried, with the entries of settle if that is set.
func (w *writer) commit(ctx context.Context, tried connector.Outcome, settle func(connector.Outcome) ([]connector.Entry, error)) error {
	late, stop := withGrace(ctx, rowsGrace)
	defer stop()
	var err error
	if settle != nil {
		entries, refusal := settle(w.account(tried))
		switch {
		case refusal != nil:
			_ = w.rollback(late) // so would closing, but later
			return overruled{refusal}
		case len(entries) > 0 && w.book == nil:
			return errUnclaimed
		case len(entries) > 0:
			if err = w.target.overtake(late, entries); err == nil {
				err = w.book.put(late, w.session, entries, len(w.book.books) > 1)
			}
		}
	}
	if err == nil {
		err = w.session.execAll(late, w.stamper.closingSQL())
	}
	if err == nil {
		if err = w.session.exec(late, "COMMIT"); err != nil && !contention(err) && !full(err) {
			return fmt.Errorf("%w: the commit failed, so %d rows may or may not be stored: %w", connector.ErrUnknownOutcome, tried.Written, err)
		}
	}
	if contention(err) && settle != nil && !w.exposed {
		// settle has had its word, so another try is the caller's to make.
		return fmt.Errorf("%w: %s", connector.ErrInterrupted, err.Error())
	}
	return err
}

// begin starts a transaction for the batch in hand, on a new session if need be.
func (w *writer) begin(ctx context.Context) error {
	c, err := w.reach(ctx, w.route.table.site)
	if err != nil {
		return err
	}
	if err := w.clock.set(ctx, c, w.fitted.instants); err != nil {
		return err
	}
	err = w.pace.time(func() error {
		if w.book != nil {
			return w.book.fence(ctx, c)
		}
		return c.exec(ctx, "BEGIN")
	})
	if err != nil || w.route.table.storage != transactional {
		return err
	}
	return w.target.ledger.explain(c.execAll(ctx, w.stamper.stampSQL(w.route.stamp)))
}

func (w *writer) rollback(ctx context.Context) error {
	if w.session == nil {
		return nil
	}
	return w.session.exec(ctx, "ROLLBACK")
}

const rowsGrace, scriptGrace = 10 * time.Second, time.Second

// withGrace returns a context that outlives ctx by grace, for a statement whose
// outcome we must learn to say what was stored.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return late, func() { stop(); cancel() }
}

// retry repeats try while other transactions are in its way.
func (w *writer) retry(ctx context.Context, try func() error) error {
	pause := 10 * time.Millisecond
	for attempt := 1; ; attempt++ {
		err := try()
		if !contention(err) {
			return err
		}
		if attempt == maxAttempts {
			return fmt.Errorf("other transactions held its rows through %d attempts: %w", maxAttempts, err)
		}
		if name := w.route.table.label; attempt > 2 || is(err, errLockTimeout) {
			w.route.notices.once("locks "+name, fmt.Sprintf("%s: trying again after: %v", name, err))
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
			pause = min(2*pause, 2*time.Second)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// stored counts rows that a statement took, of which skipped were already there.
func (w *writer) stored(rows []int, skipped int, out *connector.Outcome) {
	out.Written += len(rows) - skipped
	out.Skipped += skipped
	if skipped < len(rows) {
		for _, row := range rows {
			out.Rounded += w.fitted.rounded[row]
		}
	}
}

// warnings returns how many the last statement raised.
func (w *writer) warnings(ctx context.Context) (int, error) {
	r, err := w.session.row(ctx, "SELECT @@warning_count AS n")
	return numberOr(r["n"], 1), err
}
