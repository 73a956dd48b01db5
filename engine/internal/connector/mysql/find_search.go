package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/hostabi"

	"github.com/millrace-sync/millrace/engine/internal/pause"
)

// One statement looks for at most so many keys, in about so many bytes.
const (
	searchKeys  = 100
	searchBytes = 128 << 10
)

const errLockedNoWait = 3572 // MySQL

// search is one call of [Log.Find].
type search struct {
	*seeker
	keys, out *hostabi.Batch
	// start counts the rows that out had before.
	start int
	found []int
	// decoded has the row that is being read.
	decoded hostabi.Batch
}

func (s *search) undo() {
	s.out.Rows = s.start
	for i := range s.out.Columns {
		s.out.Columns[i].Truncate(s.start)
	}
	for i := range s.found {
		s.found[i] = -1
	}
}

// awaitVisible reports whether all that was in the binlog when it was called can
// now be read. A transaction is logged a moment before it commits, or with
// semi-synchronous replication, long before.
func (c *seeker) awaitVisible(ctx context.Context) (bool, error) {
	if !c.facts.mariaDB {
		if !c.facts.gtids {
			return false, nil
		}
		return c.awaitCommits(ctx, c.facts)
	}
	end, err := c.logEnd(ctx, c.facts)
	if err != nil {
		return false, err
	}
	// XA COMMIT does not keep step with snapshots.
	if prepared, err := c.row(ctx, "XA RECOVER"); prepared != nil || err != nil {
		return false, err
	}
	for wait := time.Millisecond; wait < 200*time.Millisecond; wait *= 2 {
		if err := c.exec(ctx, "START TRANSACTION WITH CONSISTENT SNAPSHOT"); err != nil {
			return false, err
		}
		at, err := c.snapshotPoint(ctx)
		if err = errors.Join(err, c.exec(ctx, "COMMIT AND NO CHAIN NO RELEASE")); err != nil || !at.before(end) {
			return err == nil, err
		}
		if err := pause.For(ctx, wait); err != nil {
			return false, err
		}
	}
	return false, nil
}

// run looks for every key. Unless all that is logged is visible, it takes locks, which wait for that.
func (s *search) run(ctx context.Context, k *lookup, visible bool) error {
	for next := 0; next < s.keys.Rows; {
		var rows []int
		var conditions []string
		for bytes := 0; next < s.keys.Rows && len(rows) < searchKeys && bytes < searchBytes; next++ {
			if condition := k.condition(s.keys, next); condition != "" {
				rows, conditions, bytes = append(rows, next), append(conditions, condition), bytes+len(condition)
			}
		}
		var err error
		if len(rows) > 0 && visible {
			err = s.query(ctx, k, k.statement(conditions), rows)
		} else if len(rows) > 0 {
			err = s.queryLocking(ctx, k, conditions, rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// queryLocking never waits for one row while it has others locked, which could
// deadlock with a transaction of the source's and have that one rolled back.
func (s *search) queryLocking(ctx context.Context, k *lookup, conditions []string, rows []int) error {
	if len(rows) == 1 {
		for warned := false; ; {
			err := s.query(ctx, k, k.statement(conditions)+" LOCK IN SHARE MODE", rows)
			if !contention(err) {
				return err
			}
			if !warned && is(err, errLockTimeout) {
				warned = true
				s.log.Warn(k.table.name + ": a row that is being looked up waits for a transaction that has it locked in the source")
			}
		}
	}
	lock := " FOR SHARE NOWAIT"
	if s.facts.mariaDB {
		lock = " LOCK IN SHARE MODE NOWAIT"
	}
	err := s.query(ctx, k, k.statement(conditions)+lock, rows)
	if !contention(err) && !is(err, errLockedNoWait, errSyntax) {
		return err
	}
	half := len(rows) / 2
	if err := s.queryLocking(ctx, k, conditions[:half], rows[:half]); err != nil {
		return err
	}
	return s.queryLocking(ctx, k, conditions[half:], rows[half:])
}

// query runs a [lookup.statement] for the given rows of keys, as a reader would.
func (s *search) query(ctx context.Context, k *lookup, query string, rows []int) error {
	d := newDecoder(k.table, s.zeroDates, k.charset)
	return s.eachValues(ctx, query, func(values []driver.Value) { s.take(k, d, values, rows) })
}

// eachValues runs a query through the binary protocol, which keeps every value exact.
func (c *session) eachValues(ctx context.Context, query string, take func([]driver.Value)) error {
	return c.attend(ctx, func() error {
		return c.conn.Raw(func(conn any) error {
			statement, err := conn.(driver.ConnPrepareContext).PrepareContext(ctx, query)
			if err != nil {
				return err
			}
			defer statement.Close()
			result, err := statement.(driver.StmtQueryContext).QueryContext(ctx, nil)
			if err != nil {
				return err
			}
			defer result.Close()
			values := make([]driver.Value, len(result.Columns()))
			for err = result.Next(values); err == nil; err = result.Next(values) {
				take(values)
			}
			if err == io.EOF { //nolint:errorlint // the driver's contract is this very value
				return nil
			}
			return err
		})
	})
}

// take adds a row of the result for each key that it is the first to match.
func (s *search) take(k *lookup, d *decoder, values []driver.Value, rows []int) {
	matches, _ := values[len(values)-1].([]byte)
	inexact := d.lenientRow(&s.decoded, values, func(at int, err error) {
		if slices.Contains(k.from, at) {
			s.log.Warn(fmt.Sprintf("%s: a row that was looked up goes without its %v", k.table.name, err))
		}
	})
	for i, match := range matches {
		if match != '1' || s.found[rows[i]] >= 0 {
			continue
		}
		for field, at := range k.from {
			if at < 0 || slices.Contains(inexact, at) {
				s.out.Columns[field].AppendAbsent()
			} else {
				s.out.Columns[field].AppendFrom(&s.decoded.Columns[at], 0)
			}
		}
		s.found[rows[i]] = s.out.Rows
		s.out.Rows++
	}
}
