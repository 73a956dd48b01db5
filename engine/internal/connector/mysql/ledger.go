package mysql

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// ledgerFormat is the version of the system tables, and of the target's own entries in them.
const ledgerFormat = 1

// The system tables. Their names let them share a schema with the user's.
const (
	formatTable    = "millrace_format"
	jobsTable      = "millrace_jobs"
	progressTable  = "millrace_progress"
	siteTable      = "millrace_site"
	marksTable     = "millrace_marks"
	conflictsTable = "millrace_conflicts"
)

const (
	maxJobBytes = 200
	maxKeyBytes = 700
	ownPrefix   = "target/"
	// finishingKey is set before postSql, which may rename or drop the tables.
	finishingKey = ownPrefix + "finishing"
)

var errUnclaimed = errors.New("progress cannot be kept before the job is claimed")

// ledger is a run's hold on its job.
type ledger struct {
	schema string
	// Claim sets these. books has one entry for each server.
	job   string
	token connector.Token
	books []*book
	// shared says that the token was given, so that other processes may hold it too.
	shared bool
	// jobLock and runLock start the names of advisory locks.
	jobLock, runLock string
	// stored is the runLock of the last token that this value has tried to store.
	stored string
	// sequence orders the run's writes, so that the newest wins where servers differ.
	sequence atomic.Int64
	// known has the target's own entries.
	known map[string]string
}

func newLedger(p job.Progress) ledger { return ledger{schema: cmp.Or(p.Schema, "millrace")} }

func (l *ledger) claimed() bool { return l.job != "" }

func (l *ledger) prepared(t *targetTable) bool { return len(l.known) > 0 && l.known[t.entry()] != "" }

func (l *ledger) finishing() bool { return l.known[finishingKey] != "" }

func (l *ledger) table(name string) string { return sqlName(job.Name{Database: l.schema, Table: name}) }

func bytesLiteral[T string | []byte](v T) string { return "X'" + hex.EncodeToString([]byte(v)) + "'" }

// servers returns one site for each server, in an order that every run shares.
func (t *Target) servers(ctx context.Context) ([]*site, error) {
	if err := t.meet(ctx); err != nil {
		return nil, err
	}
	sites := slices.Clone(t.sites)
	slices.SortStableFunc(sites, func(a, b *site) int { return cmp.Compare(a.identity, b.identity) })
	return slices.CompactFunc(sites, func(a, b *site) bool { return a.identity == b.identity }), nil
}

// exists reports whether the system tables are there, in a format that we know.
func (l *ledger) exists(ctx context.Context, c *session) (bool, error) {
	r, err := c.row(ctx, "SELECT MAX(version) AS version FROM "+l.table(formatTable))
	if is(err, errNoSuchTable, errUnknownDatabase) {
		return false, nil
	}
	version := numberOr(r["version"], 0)
	if version > ledgerFormat {
		return false, fmt.Errorf("the system tables in %s have format %d, and this engine knows only up to %d: upgrade it", l.schema, version, ledgerFormat)
	}
	return version > 0, l.explain(err)
}

// establish makes the system tables unless they are there.
func (l *ledger) establish(ctx context.Context, c *session) error {
	if there, err := l.exists(ctx, c); there || err != nil {
		return err
	}
	for _, statement := range l.tablesSQL() {
		err := c.exec(ctx, statement)
		if is(err, errUnknownDatabase) {
			if err = c.exec(ctx, l.schemaSQL()); err == nil {
				err = c.exec(ctx, statement)
			}
		}
		if err != nil {
			return fmt.Errorf("create the system tables: %w", l.explain(err))
		}
	}
	return nil
}

func (l *ledger) schemaSQL() string { return "CREATE DATABASE IF NOT EXISTS " + quoteName(l.schema) }

// tablesSQL has the version go in last.
func (l *ledger) tablesSQL() []string {
	const create, options = "CREATE TABLE IF NOT EXISTS ", " ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
	return append(l.siteSQL(),
		fmt.Sprintf("%s%s (job VARBINARY(%d) NOT NULL PRIMARY KEY, generation BIGINT NOT NULL, attempt BIGINT NOT NULL)%s", create, l.table(jobsTable), maxJobBytes, options),
		fmt.Sprintf(`%s%s (job VARBINARY(%d) NOT NULL, entry VARBINARY(%d) NOT NULL, value LONGBLOB, `+
			`generation BIGINT NOT NULL, attempt BIGINT NOT NULL, sequence BIGINT NOT NULL, PRIMARY KEY (job, entry))%s`, create, l.table(progressTable), maxJobBytes, maxKeyBytes, options),
		fmt.Sprintf("%s%s (job VARBINARY(%d) NOT NULL, slot INT NOT NULL, marker MEDIUMBLOB NOT NULL, PRIMARY KEY (job, slot))%s", create, l.table(marksTable), maxJobBytes, options),
		l.conflictsSQL(),
		create+l.table(formatTable)+" (version INT NOT NULL PRIMARY KEY)"+options,
		fmt.Sprintf("INSERT IGNORE INTO %s (version) VALUES (%d)", l.table(formatTable), ledgerFormat),
	)
}

// InstallSQL implements [connector.Installer].
func (t *Target) InstallSQL() []string {
	return append([]string{t.ledger.schemaSQL()}, t.ledger.tablesSQL()...)
}

// Install implements [connector.Installer].
func (t *Target) Install(ctx context.Context) error {
	servers, err := t.servers(ctx)
	for i := 0; i < len(servers) && err == nil; i++ {
		err = t.withOwn(ctx, servers[i], func(c *session) error { return t.ledger.establish(ctx, c) })
	}
	return classify(err)
}

// explain adds the remedy to a refusal of the system tables.
func (l *ledger) explain(err error) error {
	if !is(err, errTableDenied, errColumnDenied, errDatabaseDenied, errWrongDatabaseName) {
		return err
	}
	return fmt.Errorf("%w; progress is kept in the schema %s: GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON %s.* to the account, or name a schema that it may use with %s",
		err, l.schema, quoteName(l.schema), schemaSetting)
}

const schemaSetting = "`system_schema: NAME` in the job"

// Entries implements [connector.Ledger].
func (t *Target) Entries(ctx context.Context, id, prefix string) ([]connector.Entry, error) {
	t.sites[0].failover.consider(id)
	servers, err := t.servers(ctx)
	if err != nil {
		return nil, classify(err)
	}
	newest := map[string]storedEntry{}
	for _, s := range servers {
		if err := t.read(ctx, s, id, prefix, newest); err != nil {
			return nil, classify(fmt.Errorf("read progress on %s: %w", s.label, err))
		}
	}
	var entries []connector.Entry
	for _, key := range slices.Sorted(maps.Keys(newest)) {
		if value := newest[key].value; value != nil {
			entries = append(entries, connector.Entry{Key: key, Value: value})
		}
	}
	return entries, nil
}

// storedEntry is an entry on one server. A nil value is a deletion that other servers may not have.
type storedEntry struct {
	value []byte
	order [3]int64
}

// read uses a new session, unless a pipeline, which asks often, has one to spare.
func (t *Target) read(ctx context.Context, s *site, id, prefix string, newest map[string]storedEntry) error {
	l := &line{}
	if t.env.Follow != nil && s.polling.TryLock() {
		defer s.polling.Unlock()
		l = &s.poller
	} else {
		defer l.Close()
	}
	for {
		kept := l.session != nil
		c, err := l.reach(ctx, s)
		if err == nil {
			err = t.ledger.read(ctx, c, s, id, prefix, newest)
		}
		if err == nil {
			s.failover.progressRead(id, l.server)
			return nil
		}
		if l.drop(); !kept || c == nil || !interrupted(err) {
			return err
		}
	}
}

func (l *ledger) read(ctx context.Context, c *session, s *site, id, prefix string, newest map[string]storedEntry) (err error) {
	if there, err := l.exists(ctx, c); !there {
		return err
	}
	if s.book != nil {
		if err := s.book.reap(ctx, c); err != nil {
			return err
		}
	}
	// A locking read waits for commits in flight, and at this level locks no gap against writers.
	if err := c.exec(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"); err != nil {
		return err
	}
	if err := c.exec(ctx, fmt.Sprint("SET SESSION innodb_lock_wait_timeout = ", patienceSeconds)); err != nil {
		return err
	}
	lock := " LOCK IN SHARE MODE"
	query := fmt.Sprintf("SELECT entry, value, value IS NULL, generation, attempt, sequence FROM %s WHERE job = %s AND entry BETWEEN %s AND %s",
		l.table(progressTable), bytesLiteral(id), bytesLiteral(prefix), bytesLiteral(prefix+strings.Repeat("\xff", max(maxKeyBytes-len(prefix), 0))))
	for range maxAttempts {
		err = c.each(ctx, query+lock, func(_ []string, cells []sql.RawBytes) {
			var e storedEntry
			for i := range e.order {
				e.order[i] = wide(string(cells[3+i]))
			}
			if !bytes.Equal(cells[2], []byte("1")) {
				e.value = append([]byte{}, cells[1]...)
			}
			if old := newest[string(cells[0])]; slices.Compare(e.order[:], old.order[:]) >= 0 {
				newest[string(cells[0])] = e
			}
		})
		if !contention(err) {
			break
		}
		if is(err, errLockTimeout) && s.book == nil {
			lock = "" // a run that hangs before its commit is for a claim to end
		}
	}
	return l.explain(err)
}

// recall loads the target's own entries.
func (t *Target) recall(ctx context.Context) error {
	if !t.ledger.claimed() {
		return nil
	}
	entries, err := t.Entries(ctx, t.ledger.job, ownPrefix)
	if err != nil {
		return err
	}
	t.ledger.known = make(map[string]string, len(entries))
	for _, e := range entries {
		t.ledger.known[e.Key] = string(e.Value)
	}
	return nil
}

// Commit implements [connector.Ledger]. It can be repeated, whatever became of it.
//
// With several servers, the first commit decides, since [Target.Entries] takes
// the newest of each key. A deletion is a NULL until every server has it.
func (t *Target) Commit(ctx context.Context, entries ...connector.Entry) error {
	l := &t.ledger
	if !l.claimed() {
		return errUnclaimed
	}
	several := len(l.books) > 1
	err := t.overtake(ctx, entries)
	if err == nil {
		err = t.commitEverywhere(ctx, entries, several)
	}
	deletions := slices.DeleteFunc(slices.Clone(entries), func(e connector.Entry) bool { return e.Value != nil })
	if err == nil && several && len(deletions) > 0 {
		last := lastValues(entries)
		err = t.commitEverywhere(ctx, slices.DeleteFunc(deletions, func(e connector.Entry) bool { return last[e.Key] != nil }), false)
	}
	return t.classify(err)
}

func (t *Target) commitEverywhere(ctx context.Context, entries []connector.Entry, markDeleted bool) error {
	for _, b := range t.ledger.books {
		err := t.withOwn(ctx, b.site, func(c *session) (err error) {
			for range maxAttempts {
				if err = b.commit(ctx, c, entries, markDeleted); !is(err, errDeadlock) {
					break
				}
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("store progress on %s: %w", b.site.label, err)
		}
	}
	return nil
}

func (b *book) commit(ctx context.Context, c *session, entries []connector.Entry, markDeleted bool) error {
	if err := b.begin(ctx, c); err != nil {
		return err
	}
	if err := b.put(ctx, c, entries, markDeleted); err != nil {
		return err
	}
	return c.exec(ctx, "COMMIT")
}

func lastValues(entries []connector.Entry) map[string][]byte {
	values := make(map[string][]byte, len(entries))
	for _, e := range entries {
		values[e.Key] = e.Value
	}
	return values
}

// put writes entries in the session's transaction.
func (l *ledger) put(ctx context.Context, c *session, entries []connector.Entry, markDeleted bool) error {
	statements, err := l.putSQL(l.job, entries, markDeleted)
	for i := 0; i < len(statements) && err == nil; i++ {
		err = c.exec(ctx, statements[i])
	}
	return l.explain(err)
}

// putSQL has keys in order, and deletions, which lock gaps, last, so that channels do not deadlock.
func (l *ledger) putSQL(name string, entries []connector.Entry, markDeleted bool) ([]string, error) {
	values, id, sequence := lastValues(entries), bytesLiteral(name), l.sequence.Add(1)
	var rows, deleted []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := "NULL"
		switch {
		case len(key) > maxKeyBytes:
			return nil, fmt.Errorf("the progress key %.60q has more than %d bytes", key, maxKeyBytes)
		case values[key] != nil:
			value = bytesLiteral(values[key])
		case !markDeleted:
			deleted = append(deleted, bytesLiteral(key))
			continue
		}
		rows = append(rows, fmt.Sprintf("(%s, %s, %s, %d, %d, %d)", id, bytesLiteral(key), value, l.token.Generation, l.token.Attempt, sequence))
	}
	return slices.Concat(
		listSQL("INSERT INTO "+l.table(progressTable)+" (job, entry, value, generation, attempt, sequence) VALUES ", rows, ", ",
			" ON DUPLICATE KEY UPDATE value = VALUES(value), generation = VALUES(generation), attempt = VALUES(attempt), sequence = VALUES(sequence)"),
		listSQL("DELETE FROM "+l.table(progressTable)+" WHERE job = "+id+" AND entry IN (", deleted, ", ", ")")), nil
}

// listBytes is where a list is cut.
const listBytes = 256 << 10

// listSQL returns as many statements as items need.
func listSQL(head string, items []string, separator, tail string) (statements []string) {
	for len(items) > 0 {
		n := 0
		for size := 0; n < min(len(items), 500) && size < listBytes; n++ {
			size += len(items[n])
		}
		statements, items = append(statements, head+strings.Join(items[:n], separator)+tail), items[n:]
	}
	return statements
}

// execList runs [listSQL], and adds the rows that it affects to count, if that is set.
func (c *session) execList(ctx context.Context, head string, items []string, separator, tail string, count *int) error {
	for _, statement := range listSQL(head, items, separator, tail) {
		affected, err := c.change(ctx, statement)
		if err != nil {
			return err
		}
		if count != nil {
			*count += affected
		}
	}
	return nil
}
