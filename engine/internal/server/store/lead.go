package store

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"
)

// ErrLapsed says that a [Term] is over.
var ErrLapsed = errors.New("this server has been out of touch with the store for too long, and another may have taken its runs")

// Term is one server's time as the leader: the one that starts runs and sends alerts.
//
// What is written with its context commits before the next term begins, or not at all. The term also lapses by the server's own
// clock, before another can be elected, so that what the store cannot fence has ended by then. With SQLite it never lapses.
type Term struct {
	store  *Store
	number int64
	ctx    context.Context
	end    context.CancelCauseFunc
	until  atomic.Pointer[time.Time]
	timer  *time.Timer
}

const millisNow = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"

// Campaign begins a term if the last has expired, or was this holder's own. Otherwise it returns the leader's board, which may be empty.
// The term outlasts ctx, and the caller ends it with [Term.Resign].
func (s *Store) Campaign(ctx context.Context, holder string) (t *Term, board []byte, err error) {
	t = &Term{store: s}
	t.ctx, t.end = context.WithCancelCause(context.WithValue(context.WithoutCancel(ctx), termKey{}, t))
	if !s.shared {
		return t, nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.Patience())
	defer cancel()
	asked := time.Now()
	if err := s.evictStalled(ctx); err != nil {
		return nil, nil, err
	}
	err = s.leaseDB.QueryRowContext(ctx, "UPDATE millrace_lead SET term = term + 1, holder = $1, board = NULL, expires = $2 + "+millisNow+" WHERE holder = $1 OR expires < "+millisNow+" RETURNING term",
		holder, s.takeover.Milliseconds()).Scan(&t.number)
	if errors.Is(err, sql.ErrNoRows) {
		if _, err = s.leaseDB.ExecContext(ctx, "UPDATE millrace_lead SET watched = $1 + "+millisNow, s.takeover.Milliseconds()); err == nil {
			err = s.leaseDB.QueryRowContext(ctx, "SELECT board FROM millrace_lead").Scan(&board)
		}
		return nil, board, err
	} else if err != nil {
		return nil, nil, err
	}
	t.until.Store(new(asked.Add(s.Patience())))
	t.timer = time.AfterFunc(time.Until(*t.until.Load()), func() { t.end(ErrLapsed) })
	return t, nil, nil
}

// Patience is how long a term lasts without being renewed, or 0 if it never lapses.
func (s *Store) Patience() time.Duration { return s.takeover * 3 / 4 }

// evictStalled frees the locks of a server that is frozen or cut off in the middle of a statement or its reply.
// PostgreSQL's own timeout sees only to one that is between two.
func (s *Store) evictStalled(ctx context.Context) error {
	_, err := s.leaseDB.ExecContext(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND usename = current_user AND application_name = $1
		AND state = 'active' AND wait_event_type = 'Client' AND query_start < clock_timestamp() - make_interval(secs => $2)`, applicationName, s.takeover.Seconds())
	return err
}

// Context ends with the term.
func (t *Term) Context() context.Context { return t.ctx }

// Lapsed does not wait for a timer, which may be late in a process that has been frozen.
func (t *Term) Lapsed() bool {
	if until := t.until.Load(); until != nil && time.Now().After(*until) {
		t.end(ErrLapsed)
	}
	return t.ctx.Err() != nil
}

// Renew extends the term, and leaves a board for the other servers to read. It reports whether there are any.
func (t *Term) Renew(board []byte) (watched bool, err error) {
	s, asked := t.store, time.Now()
	if !s.shared {
		return false, nil
	} else if t.Lapsed() {
		return false, ErrLapsed
	}
	_ = s.evictStalled(t.ctx) // or the next time does
	err = s.leaseDB.QueryRowContext(t.ctx, "UPDATE millrace_lead SET board = $1, expires = $2 + "+millisNow+" WHERE term = $3 RETURNING watched > "+millisNow, board, s.takeover.Milliseconds(), t.number).Scan(&watched)
	if err = t.check(err); err != nil {
		return false, err
	}
	t.until.Store(new(asked.Add(s.Patience())))
	t.timer.Reset(time.Until(*t.until.Load()))
	return watched, nil
}

// fence keeps the next term from beginning until tx has ended.
func (t *Term) fence(ctx context.Context, tx *sql.Tx) error {
	return t.check(tx.QueryRowContext(ctx, "SELECT term FROM millrace_lead WHERE term = $1 FOR KEY SHARE", t.number).Scan(new(int64)))
}

func (t *Term) check(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		t.end(ErrLapsed)
	}
	if t.Lapsed() {
		return ErrLapsed
	}
	return err
}

// Resign lets another server lead at once. If the store does not answer, the term expires by itself.
func (t *Term) Resign() {
	if t.end(nil); !t.store.shared {
		return
	}
	t.timer.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, _ = t.store.leaseDB.ExecContext(ctx, "UPDATE millrace_lead SET expires = 0 WHERE term = $1", t.number)
}

// Confirm fails if ctx is of a term that is over. It goes before an act that the store cannot fence.
func (s *Store) Confirm(ctx context.Context) error {
	return s.Atomically(ctx, func(context.Context) error { return nil })
}
