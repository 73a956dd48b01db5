package postgres

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// ledgerFormat is the version of the system tables, and of the target's own entries in them.
const ledgerFormat = 1

const formatTable, jobsTable, progressTable = "millrace_format", "millrace_jobs", "millrace_progress"

const (
	ownPrefix = "target/"
	// finishingKey is set before postSql, which may rename or drop the tables.
	finishingKey = ownPrefix + "finishing"
	// What the ledger says of a statement, and of a table that is prepared.
	started, done, wasEmpty, wasFilled = "started", "done", "empty", "filled"
)

// The first keys of our advisory locks, whose second is a job's hash. Runs of different releases must agree on them.
const (
	// lockOpen is shared by a job's transactions from their start, so that a later run can find them.
	lockOpen = 0x4d696c00 + iota
	// lockCommit is shared from the check of the fence to the commit. Those travel
	// in one message, so a process that is stopped never holds it.
	lockCommit
	// lockCreate is held while the system tables are made.
	lockCreate
)

const beginWriting = "BEGIN ISOLATION LEVEL READ COMMITTED;"

var errUnclaimed = errors.New("progress cannot be kept before the job is claimed")

// ledger is a run's hold on its job.
type ledger struct {
	schema string
	// Claim sets job and the fencing token.
	job   string
	token connector.Token
	// clocked says that a generation which the run takes itself is at least the time of its claim in milliseconds,
	// so that runs keep their order on a standby that has missed some of their claims.
	clocked bool
	// known has the target's own entries. Without a claim, it has what this run has done.
	known map[string]string
}

func (l *ledger) claimed() bool { return l.job != "" }

func (l *ledger) table(name string) string { return quoteName(l.schema) + "." + name }

func (l *ledger) lockKey(job string) uint32 {
	h := fnv.New32a()
	_, _ = h.Write([]byte(l.schema + "." + job))
	return h.Sum32() >> 1
}

func (l *ledger) lock(function string, class int, job string) string {
	return fmt.Sprintf("SELECT pg_advisory_%s(%d, %d);", function, class, l.lockKey(job))
}

// fence takes a lock, and divides by zero if another run has claimed the job.
func (l *ledger) fence(class int) string {
	if !l.claimed() {
		return ""
	}
	return l.lock("xact_lock_shared", class, l.job) + fmt.Sprintf("SELECT 1 / count(*) AS not_fenced FROM %s WHERE (job, generation, attempt) = (%s, %d, %d);",
		l.table(jobsTable), quoteText(l.job), l.token.Generation, l.token.Attempt)
}

func bytesLiteral(b []byte) string { return "decode('" + hex.EncodeToString(b) + "', 'hex')" }

// transact commits all that work does and the entries that it returns, or none of it, unless the run is fenced.
func (l *ledger) transact(ctx context.Context, c *session, start string, work func() ([]connector.Entry, error)) error {
	var failure error
	err := c.transact(ctx, beginWriting+l.fence(lockOpen)+start, func() (string, error) {
		var entries []connector.Entry
		if entries, failure = work(); failure != nil {
			return "", failure
		}
		if len(entries) > 0 && !l.claimed() {
			return "", errUnclaimed
		}
		return l.closing(entries), nil
	})
	if failure != nil {
		return err
	}
	return fenced(err)
}

// closing returns the statements that go with a COMMIT.
func (l *ledger) closing(entries []connector.Entry) string {
	var last strings.Builder
	last.WriteString(l.fence(lockCommit))
	for _, e := range entries {
		if key := quoteText(l.job) + ", " + bytesLiteral([]byte(e.Key)); e.Value == nil {
			fmt.Fprintf(&last, "DELETE FROM %s WHERE (job, entry) = (%s);", l.table(progressTable), key)
		} else {
			fmt.Fprintf(&last, "INSERT INTO %s VALUES (%s, %s) ON CONFLICT (job, entry) DO UPDATE SET value = excluded.value;", l.table(progressTable), key, bytesLiteral(e.Value))
		}
	}
	return last.String()
}

// fenced tells the failure of a fence among the errors of the statements that have one.
func fenced(err error) error {
	// A deferred trigger's error would say where it arose.
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == errDivision && e.Where == "" {
		return connector.ErrFenced
	}
	return err
}

// note returns the entry for one of the target's own facts, if the run keeps progress.
func (l *ledger) note(key, value string) []connector.Entry {
	if !l.claimed() {
		return nil
	}
	return []connector.Entry{{Key: key, Value: []byte(value)}}
}

// exists reports whether the system tables are there, in a format that we know.
func (l *ledger) exists(ctx context.Context, c *session) (bool, error) {
	there, err := c.row(ctx, "SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE (nspname, relname) = ($1, $2)", l.schema, formatTable)
	if there == nil {
		return false, err
	}
	r, err := c.row(ctx, "SELECT max(version) AS version FROM "+l.table(formatTable))
	if version := r.number("version"); version > ledgerFormat {
		err = fmt.Errorf("the system tables in %s have format %d, and this engine knows only up to %d: upgrade it", l.schema, version, ledgerFormat)
	}
	return err == nil, err
}

func (l *ledger) tables() []string {
	const create = "CREATE TABLE IF NOT EXISTS "
	return []string{
		create + l.table(jobsTable) + " (job text PRIMARY KEY, generation bigint NOT NULL, attempt bigint NOT NULL)",
		create + l.table(progressTable) + " (job text, entry bytea, value bytea NOT NULL, PRIMARY KEY (job, entry))",
		create + l.table(formatTable) + " (version integer PRIMARY KEY)",
		fmt.Sprintf("INSERT INTO %s VALUES (%d) ON CONFLICT DO NOTHING", l.table(formatTable), ledgerFormat),
	}
}

func (l *ledger) establish(ctx context.Context, c *session) error {
	if there, err := l.exists(ctx, c); there || err != nil {
		return err
	}
	return c.within(ctx, beginExcluding+l.lock("xact_lock", lockCreate, ""), func() error {
		if there, err := l.exists(ctx, c); there || err != nil {
			return err
		}
		err := c.ensureSchema(ctx, l.schema)
		if err == nil {
			err = c.exec(ctx, strings.Join(l.tables(), "; "))
		}
		if err != nil {
			return fmt.Errorf("create the system tables in the schema %s, which `engine init` can do with another account, and `system_schema` in the job can move: %w", l.schema, err)
		}
		return nil
	})
}

func (l *ledger) read(ctx context.Context, c *session, job, prefix string) (entries []connector.Entry, err error) {
	if there, err := l.exists(ctx, c); !there {
		return nil, err
	}
	if err := c.exec(ctx, l.lock("xact_lock", lockCommit, job)); err != nil {
		return nil, err
	}
	const allBinary = 1
	result := c.ExecParams(ctx, "SELECT entry, value FROM "+l.table(progressTable)+" WHERE job = $1 AND entry >= $2 AND substr(entry, 1, length($2)) = $2 ORDER BY entry",
		[][]byte{[]byte(job), append([]byte{}, prefix...)}, []uint32{oidText, oidBytea}, []int16{allBinary}, []int16{allBinary})
	for result.NextRow() {
		entries = append(entries, connector.Entry{Key: string(result.Values()[0]), Value: append([]byte{}, result.Values()[1]...)})
	}
	_, err = result.Close()
	return entries, err
}

// book returns the site that has the system tables.
func (t *Target) book() (*site, error) {
	if len(t.sites) > 1 {
		return nil, errors.New("progress cannot be kept across several PostgreSQL connections, since no transaction spans them: give each a job of its own")
	}
	return t.sites[0], nil
}

// Install implements [connector.Installer].
func (t *Target) Install(ctx context.Context) error {
	s, err := t.book()
	if err == nil {
		err = t.ensureDatabase(ctx, s)
	}
	if err != nil {
		return err
	}
	return t.control.use(ctx, s.server, func(c *session) error { return t.ledger.establish(ctx, c) })
}

// InstallSQL implements [connector.Installer].
func (t *Target) InstallSQL() []string {
	return append([]string{"CREATE SCHEMA IF NOT EXISTS " + quoteName(t.ledger.schema)}, t.ledger.tables()...)
}

// Entries implements [connector.Ledger].
func (t *Target) Entries(ctx context.Context, job, prefix string) (entries []connector.Entry, err error) {
	s, err := t.book()
	if err != nil {
		return nil, err
	}
	err = t.control.use(ctx, s.server, func(c *session) (err error) {
		if entries, err = t.ledger.read(ctx, c, job, prefix); err == nil && job == t.ledger.job {
			s.standbys.readOn(c)
		}
		return err
	})
	if err != nil && !t.awaitsDatabase(s, err) {
		return nil, fmt.Errorf("read progress: %w", err)
	}
	return entries, nil
}

// recall loads the target's own entries, which the run may have cleared since the last time.
func (t *Target) recall(ctx context.Context) error {
	if !t.ledger.claimed() {
		return nil
	}
	entries, err := t.Entries(ctx, t.ledger.job, ownPrefix)
	clear(t.ledger.known)
	for _, e := range entries {
		t.ledger.known[e.Key] = string(e.Value)
	}
	return err
}

// Commit implements [connector.Ledger].
func (t *Target) Commit(ctx context.Context, entries ...connector.Entry) error {
	if !t.ledger.claimed() {
		return errUnclaimed
	}
	return t.control.use(ctx, t.sites[0].server, func(c *session) error {
		if err := t.sites[0].standbys.ready(c); err != nil {
			return err
		}
		return t.ledger.transact(ctx, c, "", func() ([]connector.Entry, error) { return entries, nil })
	})
}

// Empty implements [connector.Ledger].
func (t *Target) Empty(ctx context.Context, source int) error {
	table := t.routes[source].table
	switch {
	case !t.ledger.claimed():
		return errUnclaimed
	case t.ledger.known[table.entry()] != wasEmpty:
		return connector.EmptyRefusal(table.label)
	}
	return t.control.use(ctx, table.site.server, func(c *session) error {
		if err := t.refuseToEmpty(ctx, c, table); err != nil {
			return err
		}
		return t.empty(ctx, c, []*targetTable{table})
	})
}
