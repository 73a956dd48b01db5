package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/pause"
)

const (
	// lockWait is how long one try may keep writers waiting, besides lockWaitPerTable for opening tables.
	lockWait         = 500 * time.Millisecond
	lockWaitPerTable = time.Millisecond
	lockRounds       = 3
	// lockPause lets the writers that waited catch up.
	lockPause = 200 * time.Millisecond
)

// noLock says why sessions could not be given one moment.
type noLock string

func (e noLock) Error() string { return string(e) }

const oneChannelAdvice = ", or with one channel, which needs no lock"

var errBusy = errors.New("a long statement or transaction was in the way")

// lockKind is a way to stop commits for a moment.
type lockKind int

const (
	tableLocks lockKind = iota
	globalLock
)

// whileLocked calls work while nothing that the pools read can commit. It
// returns a noLock if their accounts may not, or if the server stays busy.
func whileLocked(ctx context.Context, pools []*pool, work func() error) error {
	lockers := make([]*locker, len(pools))
	for i, p := range pools {
		lockers[i] = newLocker(p)
	}
	for round := 1; ; round++ {
		err := lockAndRun(ctx, lockers, work)
		if !errors.Is(err, errBusy) {
			return err
		}
		if round == lockRounds {
			return noLock(fmt.Sprintf("%v of each of %d tries at a brief lock; run the job at a quieter time%s", err, lockRounds, oneChannelAdvice))
		}
		if err := pause.For(ctx, lockPause); err != nil {
			return err
		}
	}
}

func lockAndRun(ctx context.Context, lockers []*locker, work func() error) error {
	for _, l := range lockers {
		defer l.Close()
		if err := l.lock(ctx); err != nil {
			return err
		}
	}
	if err := work(); err != nil {
		return err
	}
	// That each session is still there to unlock proves that it held its lock throughout.
	for _, l := range lockers {
		if err := l.session.exec(ctx, "UNLOCK TABLES"); err != nil {
			return err
		}
	}
	return nil
}

// locker locks what one pool reads, on a session of its own. Closing it unlocks.
type locker struct {
	link
	pool *pool
	// tables are SQL. There are none if it is not known which tables are read.
	tables []string
	// kinds are those that the account has not been refused.
	kinds []lockKind
	// flushes says that the server's global lock waits for readers. allSeeing says
	// that the account sees the statements of others.
	flushes, allSeeing bool
	// id is the session's, for KILL.
	id string
}

var subquery = regexp.MustCompile(`(?i)\bselect\b`)

func newLocker(p *pool) *locker {
	l := &locker{pool: p, kinds: []lockKind{globalLock}}
	l.setUp = l.prepare
	for _, t := range p.tables {
		if t.place.Name.Table == "" || subquery.MatchString(t.clauses()) {
			l.tables = nil
			return l
		}
		l.tables = append(l.tables, sqlName(t.place.Name))
	}
	slices.Sort(l.tables)
	l.tables, l.kinds = slices.Compact(l.tables), []lockKind{tableLocks, globalLock}
	return l
}

// flushesGently matches the servers whose global lock does not wait for readers: MariaDB from 10.4.
var flushesGently = regexp.MustCompile(`^(10\.([4-9]|\d\d)|1[1-9]\.|[2-9]\d\.).*MariaDB`)

func (l *locker) prepare(ctx context.Context, c *session) error {
	// The timeouts free the server even if this process stops dead. Without
	// InnoDB's own lock, MariaDB lets open transactions commit under LOCK TABLES.
	err := c.exec(ctx, "SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1, wait_timeout = 10, innodb_table_locks = 1, autocommit = 0")
	if err != nil {
		return err
	}
	about, err := c.row(ctx, "SELECT CONNECTION_ID() AS id, VERSION() AS version")
	if l.id, l.flushes = about["id"], !flushesGently.MatchString(about["version"]); err != nil || !l.flushes {
		return err
	}
	_, err = c.row(ctx, "SELECT name FROM information_schema.innodb_metrics LIMIT 1") // it takes PROCESS
	if l.allSeeing = err == nil; declined(err) {
		return nil
	}
	return err
}

// gentlestFirst orders the kinds. Locking one table disturbs least. Several are
// locked one by one, which can deadlock with a transaction that writes two of
// them, and the server may then roll that one back. The global lock fails
// nobody, unless it runs into a long query that the account cannot see.
func (l *locker) gentlestFirst() []lockKind {
	kinds := slices.Clone(l.kinds)
	if len(l.tables) > 1 && (!l.flushes || l.allSeeing) {
		slices.Reverse(kinds)
	}
	return kinds
}

// lock tries each kind once, and returns errBusy if one is worth trying again.
func (l *locker) lock(ctx context.Context) error {
	if _, err := l.to(ctx, l.pool.server); err != nil {
		return err
	}
	for _, kind := range l.gentlestFirst() {
		err := l.try(ctx, kind)
		if is(err, errDatabaseDenied, errAccessDenied, errTableDenied, errCommandDenied, errViewInvalid) {
			l.kinds = slices.DeleteFunc(l.kinds, func(k lockKind) bool { return k == kind })
		} else if !errors.Is(err, errBusy) {
			return err
		}
	}
	if len(l.kinds) > 0 {
		return errBusy
	}
	return l.missingGrant(ctx)
}

// grantee returns the session's account, as a GRANT names it.
func (c *session) grantee(ctx context.Context) (string, error) {
	r, err := c.row(ctx, "SELECT CURRENT_USER() AS account")
	at := max(strings.LastIndex(r["account"], "@"), 0)
	return quoteName(r["account"][:at]) + "@" + quoteName(strings.TrimPrefix(r["account"][at:], "@")), err
}

func (l *locker) missingGrant(ctx context.Context) error {
	account, err := l.pool.idle[0].grantee(ctx)
	if err != nil {
		return err
	}
	if l.tables == nil {
		return noLock("for queries read in parallel, the account needs: GRANT RELOAD ON *.* TO " + account)
	}
	var databases []string
	for _, t := range l.pool.tables {
		databases = append(databases, quoteName(t.place.Name.Database)+".*")
	}
	slices.Sort(databases)
	return noLock(fmt.Sprintf("the account needs: GRANT LOCK TABLES ON %s TO %s, or GRANT RELOAD ON *.* TO %[2]s", firstFew(slices.Compact(databases), ", "), account))
}

func (l *locker) try(ctx context.Context, kind lockKind) error {
	c, err := l.to(ctx, l.pool.server)
	if err != nil {
		return err
	}
	statement, wait := "LOCK TABLES "+strings.Join(l.tables, " READ, ")+" READ", lockWait+time.Duration(len(l.tables))*lockWaitPerTable
	if kind == globalLock {
		if statement = "FLUSH TABLES WITH READ LOCK"; l.flushes {
			if err := l.awaitLull(ctx); err != nil {
				return err
			}
		}
	}
	// The server's timeouts are whole seconds, and start again with each table.
	killed := make(chan struct{})
	timer := time.AfterFunc(wait, func() {
		defer close(killed)
		_ = l.pool.idle[0].exec(ctx, "KILL "+l.id) // failing that, the server's timeouts apply
	})
	err = c.exec(ctx, statement)
	if late := !timer.Stop(); late || contention(err) {
		if late {
			<-killed
		}
		_ = l.Close() // to let go of whatever it got
		return errBusy
	}
	return err
}

const lullInterval, lullWait = 10 * time.Millisecond, 200 * time.Millisecond

// awaitLull returns errBusy unless a moment comes at which nothing has been
// running for long. MySQL's global lock first flushes every table, and from then
// on a table that a long query has open is closed to all until that query ends.
// Giving up the lock does not undo that, so it must not be asked for.
func (l *locker) awaitLull(ctx context.Context) error {
	query := "SHOW OPEN TABLES WHERE In_use > 0"
	if l.allSeeing {
		query = "SELECT id, MD5(info) FROM information_schema.processlist WHERE info IS NOT NULL AND id <> CONNECTION_ID()"
	}
	var before map[string]bool
	for deadline := time.Now().Add(lullWait); time.Now().Before(deadline); {
		now, lasting := map[string]bool{}, false
		err := l.session.each(ctx, query, func(_ []string, cells []sql.RawBytes) {
			key := fmt.Sprintf("%s.%s", cells[0], cells[1])
			now[key], lasting = true, lasting || before == nil || before[key]
		})
		if err != nil || !lasting {
			return err
		}
		if err := pause.For(ctx, lullInterval); err != nil {
			return err
		}
		before = now
	}
	return errBusy
}
