package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// ledgerFormat is the version of the system tables, and of the target's own entries in them.
const ledgerFormat = 1

// The ends of the system tables' names, which start with the job's schema.
const (
	formatTable   = "_format"
	jobsTable     = "_jobs"
	progressTable = "_progress"
	// formatColumn tells our tables from a user's.
	formatColumn = "millrace_version"
)

const (
	ownPrefix = "target/"
	// finishingKey is set before postSql, which may rename or drop the tables.
	finishingKey = ownPrefix + "finishing"
	// What the ledger says of a statement that has run, and of a table that is prepared.
	done, wasEmpty, wasFilled = "done", "empty", "filled"
)

var errUnclaimed = errors.New("progress cannot be kept before the job is claimed")

// isSystemTable is true under any prefix, since a reader does not know which jobs wrote the file.
func (v *inventory) isSystemTable(name string) bool {
	return slices.ContainsFunc([]string{formatTable, jobsTable, progressTable}, func(end string) bool {
		prefix, ok := strings.CutSuffix(name, end)
		format := v.find(prefix + formatTable)
		return ok && format != nil && strings.Contains(format.sql, formatColumn)
	})
}

// ledger is a run's hold on its job.
type ledger struct {
	prefix string
	// Claim sets job and the fencing token.
	job   string
	token connector.Token
	// known has the target's own entries.
	known map[string]string
}

func (l *ledger) claimed() bool { return l.job != "" }

func (l *ledger) table(end string) string { return "main." + quoteName(l.prefix+end) }

// exists reports whether the system tables are there, in a format that we know.
func (l *ledger) exists(ctx context.Context, c *conn) (bool, error) {
	ours, err := c.texts(ctx, "SELECT 1 FROM pragma_table_info(?, 'main') WHERE name = ?", l.prefix+formatTable, formatColumn)
	if len(ours) == 0 {
		return false, err
	}
	var version int
	if err := c.QueryRowContext(ctx, "SELECT "+formatColumn+" FROM "+l.table(formatTable)).Scan(&version); err != nil {
		return false, fmt.Errorf("read %s: %w", l.prefix+formatTable, err)
	}
	if version > ledgerFormat {
		return false, fmt.Errorf("the tables %s_… have format %d, and this engine knows only up to %d: upgrade it", l.prefix, version, ledgerFormat)
	}
	return true, nil
}

func (l *ledger) establish(ctx context.Context, c *conn) error {
	if there, err := l.exists(ctx, c); there || err != nil {
		return err
	}
	if _, err := c.ExecContext(ctx, strings.Join(l.tablesSQL(), ";")); err != nil {
		return fmt.Errorf("create the system tables, to which `system_schema` in the job gives other names: %w", err)
	}
	return nil
}

func (l *ledger) tablesSQL() []string {
	const create = "CREATE TABLE "
	return []string{
		create + l.table(formatTable) + " (" + formatColumn + " INTEGER NOT NULL)",
		fmt.Sprintf("INSERT INTO %s VALUES (%d)", l.table(formatTable), ledgerFormat),
		create + l.table(jobsTable) + " (job TEXT PRIMARY KEY, generation INTEGER NOT NULL, attempt INTEGER NOT NULL) WITHOUT ROWID",
		create + l.table(progressTable) + " (job TEXT, entry TEXT, value BLOB NOT NULL, PRIMARY KEY (job, entry)) WITHOUT ROWID",
	}
}

// InstallSQL implements [connector.Installer].
func (t *Target) InstallSQL() []string { return t.ledger.tablesSQL() }

// Install implements [connector.Installer].
func (t *Target) Install(ctx context.Context) error {
	d, err := t.openBook(ctx)
	if err != nil {
		return err
	}
	return d.blame(t.transact(ctx, d, func(ctx context.Context) error { return t.ledger.establish(ctx, d.conn) }))
}

// fence fails once another run has claimed the job. Its caller holds the write lock.
func (l *ledger) fence(ctx context.Context, c *conn) error {
	if !l.claimed() {
		return nil
	}
	stored, err := l.storedToken(ctx, c, l.job)
	if err == nil && stored != l.token {
		return connector.ErrFenced
	}
	return err
}

// storedToken returns the job's, or zero.
func (l *ledger) storedToken(ctx context.Context, c *conn, id string) (token connector.Token, err error) {
	err = c.QueryRowContext(ctx, "SELECT generation, attempt FROM "+l.table(jobsTable)+" WHERE job = ?", id).Scan(&token.Generation, &token.Attempt)
	if errors.Is(err, sql.ErrNoRows) {
		return token, nil
	}
	return token, err
}

// put writes entries in c's transaction.
func (l *ledger) put(ctx context.Context, c *conn, entries ...connector.Entry) (err error) {
	if len(entries) > 0 && !l.claimed() {
		return errUnclaimed
	}
	for _, e := range entries {
		if e.Value == nil {
			_, err = c.ExecContext(ctx, "DELETE FROM "+l.table(progressTable)+" WHERE job = ? AND entry = ?", l.job, e.Key)
		} else {
			_, err = c.ExecContext(ctx, "INSERT OR REPLACE INTO "+l.table(progressTable)+" VALUES (?, ?, ?)", l.job, e.Key, e.Value)
		}
		if err != nil {
			return fmt.Errorf("store progress: %w", err)
		}
	}
	return nil
}

// note records one of the target's own facts, if the run keeps progress.
func (l *ledger) note(ctx context.Context, c *conn, key, value string) error {
	if !l.claimed() {
		return nil
	}
	return l.put(ctx, c, connector.Entry{Key: key, Value: []byte(value)})
}

// book returns the file that has the system tables.
func (t *Target) book() (*targetDatabase, error) {
	if len(t.databases) > 1 {
		return nil, errors.New("progress cannot be kept across several SQLite files, since no transaction spans them: give each a job of its own")
	}
	return t.databases[0], nil
}

// openBook is book, connected, and created if the job may.
func (t *Target) openBook(ctx context.Context) (*targetDatabase, error) {
	d, err := t.book()
	if err != nil || d.conn != nil {
		return d, err
	}
	current, err := t.choose(ctx, d)
	if err := errors.Join(err, current.Close()); err != nil {
		return nil, err
	}
	d.conn, err = open(ctx, d.location, create, t.options.Session)
	return d, err
}

// Claim implements [connector.Ledger].
func (t *Target) Claim(ctx context.Context, id string) error {
	if id == "" {
		return errors.New("a job needs a name to keep progress")
	}
	d, err := t.openBook(ctx)
	if err != nil {
		return err
	}
	l := &t.ledger
	l.job = ""
	// A token that is not the later needs no write lock to tell.
	stored, err := t.peek(ctx, id)
	if err == nil {
		l.token, err = t.succeed(stored)
	}
	if err == nil && l.token != stored {
		err = t.transact(ctx, d, func(ctx context.Context) error { return t.advance(ctx, d.conn, id) })
	}
	if err != nil {
		return fmt.Errorf("claim the job in %s: %w", d.location.path, err)
	}
	l.job = id
	return nil
}

// advance settles the run's token under the write lock, and stores it.
func (t *Target) advance(ctx context.Context, c *conn, id string) error {
	l := &t.ledger
	if err := l.establish(ctx, c); err != nil {
		return err
	}
	stored, err := l.storedToken(ctx, c, id)
	if err == nil {
		l.token, err = t.succeed(stored)
	}
	if err == nil {
		_, err = c.ExecContext(ctx, "INSERT OR REPLACE INTO "+l.table(jobsTable)+" VALUES (?, ?, ?)", id, l.token.Generation, l.token.Attempt)
	}
	return err
}

// peek returns the job's token, or zero. Only in WAL mode can it read while another connection writes.
func (t *Target) peek(ctx context.Context, id string) (token connector.Token, err error) {
	err = t.lookAfter(ctx, "BEGIN", func(ctx context.Context, c *conn) error {
		there, err := t.ledger.exists(ctx, c)
		if there {
			token, err = t.ledger.storedToken(ctx, c, id)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return token, nil
	}
	return token, explain(err)
}

// Generation implements [connector.Fence].
func (t *Target) Generation(ctx context.Context, id string) (int64, error) {
	token, err := t.peek(ctx, id)
	if err != nil {
		return 0, fmt.Errorf("read the job's generation: %w", err)
	}
	return token.Generation, nil
}

// Entries implements [connector.Ledger].
func (t *Target) Entries(ctx context.Context, id, prefix string) (entries []connector.Entry, err error) {
	err = t.look(ctx, func(ctx context.Context, c *conn) (err error) {
		entries, err = t.ledger.read(ctx, c, id, prefix)
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read progress: %w", explain(err))
	}
	return entries, nil
}

// look runs work, which only reads, in a transaction on the file that has the
// system tables. If that does not exist, the error is [fs.ErrNotExist].
func (t *Target) look(ctx context.Context, work func(context.Context, *conn) error) error {
	// The write lock waits for commits in flight. A run that follows has waited for them in
	// Claim, and looks so often that it would hold up the file's other writers.
	if t.follows && t.ledger.claimed() {
		return t.lookAfter(ctx, "BEGIN", work)
	}
	return t.lookAfter(ctx, "BEGIN IMMEDIATE", work)
}

func (t *Target) lookAfter(ctx context.Context, begin string, work func(context.Context, *conn) error) (err error) {
	d, err := t.book()
	if err != nil {
		return err
	}
	at := slices.IndexFunc(d.alternatives, func(l location) bool { return !errors.Is(l.exists(), fs.ErrNotExist) })
	if at < 0 {
		return fs.ErrNotExist
	}
	// The turn keeps this run's own commits from starving the read.
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-d.lent:
		defer func() { d.lent <- struct{}{} }()
		// An interrupt could end the lane's transaction, so work must not be cancelled.
		return d.blame(work(context.WithoutCancel(ctx), d.conn))
	case <-ctx.Done():
		return ctx.Err()
	}
	c, file := d.conn, d.location
	if c == nil {
		file = d.alternatives[at]
		if c, err = open(ctx, file, existing, nil); err != nil {
			return err
		}
		defer c.Close()
	}
	defer c.rollBack(ctx)
	if _, err = c.ExecContext(ctx, begin); err == nil {
		err = work(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file.path, err)
	}
	return nil
}

func (l *ledger) read(ctx context.Context, c *conn, id, prefix string) (entries []connector.Entry, err error) {
	if there, err := l.exists(ctx, c); !there {
		return nil, err
	}
	beyond := errors.New("beyond the prefix")
	err = c.each(ctx, "SELECT entry, value FROM "+l.table(progressTable)+" WHERE job = ? AND entry >= ? ORDER BY entry", func(row []value) error {
		if !strings.HasPrefix(row[0].text(), prefix) {
			return beyond
		}
		stored, _ := row[1].v.([]byte)
		entries = append(entries, connector.Entry{Key: row[0].text(), Value: append([]byte{}, stored...)})
		return nil
	}, id, prefix)
	if errors.Is(err, beyond) {
		err = nil
	}
	return entries, err
}

// recall loads the target's own entries, which the run may have cleared since the last time.
func (t *Target) recall(ctx context.Context) error {
	if !t.ledger.claimed() {
		return nil
	}
	entries, err := t.Entries(ctx, t.ledger.job, ownPrefix)
	t.ledger.known = make(map[string]string, len(entries))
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
	d := t.databases[0]
	return d.blame(t.transact(ctx, d, func(ctx context.Context) error { return t.ledger.put(ctx, d.conn, entries...) }))
}

// Empty implements [connector.Ledger].
func (t *Target) Empty(ctx context.Context, source int) error {
	if !t.ledger.claimed() {
		return errUnclaimed
	}
	table := t.routes[source].table
	if t.ledger.known[table.entry()] != wasEmpty {
		return connector.EmptyRefusal(table.label)
	}
	d := table.database
	return d.blame(t.transactAlone(ctx, d, func(ctx context.Context) error {
		if reader := t.readerOf(ctx, d.conn, table); reader != "" {
			return fmt.Errorf("%s is not emptied, because this copy reads it as %s", table.label, reader)
		}
		return table.empty(ctx)
	}))
}
