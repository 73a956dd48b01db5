package oracle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// Oracle has no shared lock on a row. So a transaction locks the job's row last,
// just before it commits, and finds there whether the run is fenced. Channels
// take turns only for the commit, and whoever else locks the row knows that none is in flight.

// ledgerFormat is the version of the system tables, and of the target's own entries in them.
const ledgerFormat = 1

const formatTable, jobsTable, progressTable = "MILLRACE_FORMAT", "MILLRACE_JOBS", "MILLRACE_PROGRESS"

const (
	ownPrefix = "target/"
	// finishingKey is set before postSql, which may rename or drop the tables.
	finishingKey = ownPrefix + "finishing"
	// What the ledger says of a statement, and of a table that is prepared.
	started, done, wasEmpty, wasFilled = "started", "done", "empty", "filled"
)

var errUnclaimed = errors.New("progress cannot be kept before the job is claimed")

// ledger is a run's hold on its job.
type ledger struct {
	// mu guards own, the ledger's connection, and schema, which is set once that has been reached.
	mu     sync.Mutex
	own    line
	schema string
	// Claim sets job and the fencing token.
	job   string
	token connector.Token
	// known has the target's own entries, which a run that keeps no progress has only here.
	known map[string]string
}

func (g *ledger) claimed() bool { return g.job != "" }

func (g *ledger) table(name string) string { return sqlName(job.Name{Database: g.schema, Table: name}) }

// systemSchema holds the system tables. The server must have been reached.
func (t *Target) systemSchema() string {
	return cmp.Or(strings.ToUpper(t.env.Progress.Schema), t.sites[0].server.known().schema)
}

// withLedger runs work on the ledger's connection.
func (t *Target) withLedger(ctx context.Context, work func(*ledger) error) error {
	if len(t.sites) > 1 {
		return errors.New("progress cannot be kept across several Oracle connections, since no transaction spans them: give each a job of its own")
	}
	g := &t.ledger
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.own.reach(ctx); err != nil {
		return passing(err)
	}
	if g.schema == "" {
		g.schema = t.systemSchema()
	}
	return passing(work(g))
}

// exists reports whether the system tables are there, in a format that we know.
func (g *ledger) exists(ctx context.Context) (bool, error) {
	rows, err := g.own.Texts(ctx, "SELECT millrace_version FROM "+g.table(formatTable))
	switch {
	case is(err, errNoSuchTable):
		return false, nil
	case err == nil && len(rows) > 0 && number(rows[0][0]) > ledgerFormat:
		return false, fmt.Errorf("the system tables in %s have format %s, and this engine knows only up to %d: upgrade it", g.schema, rows[0][0], ledgerFormat)
	}
	return err == nil, err
}

// systemTables has the table of the format last, so that it shows that the others are there.
// Names and keys are RAW, which no character set alters.
func systemTables(schema string) []string {
	create := func(table string) string { return "CREATE TABLE " + sqlName(job.Name{Database: schema, Table: table}) }
	return []string{
		create(jobsTable) + " (job RAW(255) PRIMARY KEY, generation NUMBER(18) NOT NULL, attempt NUMBER(18) NOT NULL)",
		create(progressTable) + " (job RAW(255) NOT NULL, entry RAW(700) NOT NULL, content BLOB, PRIMARY KEY (job, entry))",
		create(formatTable) + fmt.Sprintf(" AS SELECT %d AS millrace_version FROM dual", ledgerFormat),
	}
}

// InstallSQL implements [connector.Installer].
func (t *Target) InstallSQL() []string { return systemTables(strings.ToUpper(t.env.Progress.Schema)) }

// Install implements [connector.Installer].
func (t *Target) Install(ctx context.Context) error {
	return t.withLedger(ctx, func(g *ledger) error { return g.establish(ctx) })
}

func (g *ledger) establish(ctx context.Context) error {
	if there, err := g.exists(ctx); there || err != nil {
		return err
	}
	for _, statement := range systemTables(g.schema) {
		if err := g.own.exec(ctx, statement); err != nil && !is(err, errNameTaken) {
			return fmt.Errorf("create the system tables in %s, or in the schema that `system_schema` in the job names: %w", g.schema, err)
		}
	}
	return nil
}

// storedToken returns the job's, or zero. With no suffix, it waits for no lock.
func (g *ledger) storedToken(ctx context.Context, id, suffix string) (token connector.Token, err error) {
	rows, err := g.own.Texts(ctx, "SELECT generation, attempt FROM "+g.table(jobsTable)+" WHERE job = :1"+suffix, []byte(id))
	if len(rows) > 0 {
		token.Generation, _ = strconv.ParseInt(rows[0][0], 10, 64)
		token.Attempt, _ = strconv.ParseInt(rows[0][1], 10, 64)
	}
	return token, err
}

// lock takes the job's row until the transaction ends, and returns its token.
func (t *Target) lock(ctx context.Context, id string) (connector.Token, error) {
	g := &t.ledger
	for {
		if token, err := g.storedToken(ctx, id, " FOR UPDATE WAIT 5"); !contention(err) {
			return token, err
		}
		t.warnOnce("lock", "waiting for an earlier statement of this job to end; if its process is stopped or cut off, end the session that locks "+g.table(jobsTable))
	}
}

// Claim implements [connector.Ledger].
func (t *Target) Claim(ctx context.Context, id string) error {
	if id == "" {
		return errors.New("a job needs a name to keep progress")
	}
	return t.withLedger(ctx, func(g *ledger) error {
		if err := g.establish(ctx); err != nil {
			return err
		}
		g.job = ""
		// A token that is not the later needs no lock to tell.
		stored, err := g.storedToken(ctx, id, "")
		if err == nil {
			g.token, err = t.env.Succeed(stored)
		}
		if err == nil && g.token != stored {
			err = g.own.transact(ctx, func() error { return t.advance(ctx, id) })
		}
		if err != nil {
			return fmt.Errorf("claim the job in %s: %w", g.table(jobsTable), err)
		}
		g.job = id
		return nil
	})
}

// advance settles the run's token under the lock, and stores it.
func (t *Target) advance(ctx context.Context, id string) error {
	g := &t.ledger
	if err := g.own.exec(ctx, "INSERT INTO "+g.table(jobsTable)+" (job, generation, attempt) SELECT :1, 0, 0 FROM dual WHERE NOT EXISTS (SELECT 1 FROM "+
		g.table(jobsTable)+" WHERE job = :2)", []byte(id), []byte(id)); err != nil && !is(err, errDuplicateKey) {
		return err
	}
	stored, err := t.lock(ctx, id)
	if err == nil {
		g.token, err = t.env.Succeed(stored)
	}
	if err != nil {
		return err
	}
	return g.own.exec(ctx, "UPDATE "+g.table(jobsTable)+" SET generation = TO_NUMBER(:1), attempt = TO_NUMBER(:2) WHERE job = :3",
		fmt.Sprint(g.token.Generation), fmt.Sprint(g.token.Attempt), []byte(id))
}

// Generation implements [connector.Fence].
func (t *Target) Generation(ctx context.Context, id string) (int64, error) {
	var token connector.Token
	err := t.withLedger(ctx, func(g *ledger) error {
		there, err := g.exists(ctx)
		if there {
			token, err = g.storedToken(ctx, id, "")
		}
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("read the job's generation: %w", err)
	}
	return token.Generation, nil
}

// Entries implements [connector.Ledger].
func (t *Target) Entries(ctx context.Context, id, prefix string) (entries []connector.Entry, err error) {
	err = t.withLedger(ctx, func(g *ledger) error {
		if there, err := g.exists(ctx); !there {
			return err
		}
		if err := g.own.transact(ctx, func() error {
			_, err := t.lock(ctx, id)
			return err
		}); err != nil {
			return err
		}
		rows, err := g.own.Texts(ctx, "SELECT entry, content FROM "+g.table(progressTable)+" WHERE job = :1 AND entry BETWEEN :2 AND :3",
			[]byte(id), []byte(cmp.Or(prefix, "\x00")), []byte(prefix+"\xff"))
		for _, row := range rows {
			entries = append(entries, connector.Entry{Key: row[0], Value: []byte(row[1])})
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read progress: %w", err)
	}
	slices.SortFunc(entries, func(a, b connector.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}

// Commit implements [connector.Ledger].
func (t *Target) Commit(ctx context.Context, entries ...connector.Entry) error {
	if !t.ledger.claimed() {
		return errUnclaimed
	}
	return t.withLedger(ctx, func(g *ledger) error {
		return patiently(ctx, func() error {
			return g.own.transact(ctx, func() error { return g.seal(ctx, &g.own, entries) })
		})
	})
}

// seal fails if the run is fenced, and otherwise adds entries to l's transaction.
func (g *ledger) seal(ctx context.Context, l *line, entries []connector.Entry) error {
	if !g.claimed() && len(entries) > 0 {
		return errUnclaimed
	} else if !g.claimed() {
		return nil
	}
	held, err := l.change(ctx, "UPDATE "+g.table(jobsTable)+" SET attempt = attempt WHERE job = :1 AND generation = TO_NUMBER(:2) AND attempt = TO_NUMBER(:3)",
		[]byte(g.job), fmt.Sprint(g.token.Generation), fmt.Sprint(g.token.Attempt))
	if err != nil {
		return fmt.Errorf("see whether the job is still this run's: %w", err)
	} else if held == 0 {
		return connector.ErrFenced
	}
	return g.put(ctx, l, g.job, entries)
}

func (g *ledger) put(ctx context.Context, l *line, id string, entries []connector.Entry) error {
	raw, blob := &column{base: "RAW"}, &column{base: "BLOB"}
	// The last of a key's entries decides, so stores and deletions can each go in arrays.
	last := map[string]int{}
	for i, e := range entries {
		last[e.Key] = i
	}
	stores := &fitted{slots: []slot{{to: raw}, {to: raw}, {to: blob}}, parameters: make([][]string, 3)}
	for i, e := range entries {
		for n, parameter := range []string{id, e.Key, string(e.Value)} {
			stores.parameters[n] = append(stores.parameters[n], parameter)
		}
		stores.long = append(stores.long, len(e.Value) > arrayLimit(blob))
		if last[e.Key] == i {
			stores.rows = append(stores.rows, i)
		}
	}
	deletions := &fitted{slots: stores.slots[:2], parameters: stores.parameters, long: stores.long}
	deletions.rows = slices.DeleteFunc(slices.Clone(stores.rows), func(i int) bool { return entries[i].Value != nil })
	stores.rows = slices.DeleteFunc(stores.rows, func(i int) bool { return entries[i].Value == nil })
	for f, statement := range map[*fitted]string{
		deletions: "DELETE FROM " + g.table(progressTable) + " WHERE job = :1 AND entry = :2",
		stores: "MERGE INTO " + g.table(progressTable) + " t USING (SELECT :1 AS job, :2 AS entry, :3 AS content FROM dual) s ON (t.job = s.job AND t.entry = s.entry)" +
			" WHEN MATCHED THEN UPDATE SET t.content = s.content WHEN NOT MATCHED THEN INSERT (job, entry, content) VALUES (s.job, s.entry, s.content)",
	} {
		for _, rows := range f.arrays() {
			if err := l.exec(ctx, statement, f.arguments(rows)...); err != nil {
				return fmt.Errorf("store progress: %w", err)
			}
		}
	}
	return nil
}

// recall loads the target's own entries, which the run may have cleared since the last time.
func (t *Target) recall(ctx context.Context) error {
	if !t.ledger.claimed() {
		return nil
	}
	entries, err := t.Entries(ctx, t.ledger.job, ownPrefix)
	if err != nil {
		return err
	}
	clear(t.ledger.known)
	for _, e := range entries {
		t.ledger.known[e.Key] = string(e.Value)
	}
	return nil
}

// note records one of the target's own facts. An empty value forgets it.
func (t *Target) note(ctx context.Context, key, value string) error {
	entry := connector.Entry{Key: key}
	if value != "" {
		entry.Value = []byte(value)
	}
	if t.ledger.claimed() {
		if err := t.Commit(ctx, entry); err != nil {
			return err
		}
	}
	t.ledger.known[key] = value
	return nil
}

// fenced runs work that commits by itself, as DDL does, unless the run is fenced.
// Another connection holds the job's row meanwhile, so no later run can begin.
func (t *Target) fenced(ctx context.Context, work func() error) error {
	if !t.ledger.claimed() {
		return work()
	}
	return t.withLedger(ctx, func(g *ledger) error {
		return g.own.transact(ctx, func() error {
			if err := g.seal(ctx, &g.own, nil); err != nil {
				return err
			}
			return work()
		})
	})
}

// define runs one statement of DDL.
func (t *Target) define(ctx context.Context, l *line, statement string) error {
	return t.fenced(ctx, func() error { return l.exec(ctx, statement) })
}

// Empty implements [connector.Ledger].
func (t *Target) Empty(ctx context.Context, source int) error {
	if !t.ledger.claimed() {
		return errUnclaimed
	}
	table := t.routes[source].table
	if t.ledger.known[table.entry("table")] != wasEmpty || table.shape == nil {
		return connector.EmptyRefusal(table.name.String())
	}
	l := &line{server: table.site.server}
	defer l.close()
	if err := t.refuseToEmpty(ctx, l, table); err != nil {
		return passing(err)
	}
	return passing(t.empty(ctx, l, table))
}
