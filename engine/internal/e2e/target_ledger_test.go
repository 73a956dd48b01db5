package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// longestJob is an id of as many bytes as one may have.
var longestJob = strings.Repeat("桥'", 50)

// claimedTarget keeps its progress beside its tables, so that tests share nothing.
func claimedTarget(t *testing.T, w *job.SQLWriter, db *testdb.Database) *mysqlTarget {
	t.Helper()
	target := newMySQLTarget(t, w, db.Name)
	return target.must(target.Claim(t.Context(), longestJob))
}

func (m *mysqlTarget) holds(prefix string, want ...string) {
	m.t.Helper()
	var got []string
	for _, e := range ct.Must(m.Entries(m.t.Context(), longestJob, prefix)) {
		got = append(got, e.Key+"="+string(e.Value))
	}
	ct.Equal(m.t, "entries", got, want)
}

func entryOf(key, value string) connector.Entry {
	return connector.Entry{Key: key, Value: []byte(value)}
}

func settleWith(entries ...connector.Entry) func(connector.Outcome) ([]connector.Entry, error) {
	return func(connector.Outcome) ([]connector.Entry, error) { return entries, nil }
}

func failsWith(t *testing.T, what string, err, want error) {
	t.Helper()
	for _, kind := range []error{connector.ErrFenced, connector.ErrInterrupted, connector.ErrUnknownOutcome, want} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
	}
}

func TestProgressCommitsWithTheRows(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db, table, ctx := pair.Target.NewDatabase(t), tableOf("id int"), t.Context()
		w := writesOf(db.URL(), "t")
		newMySQLTarget(t, w, db.Name).ready(table).holds("")
		db.Expect("SHOW TABLES", "t")
		ct.Mentions(t, newMySQLTarget(t, w, db.Name).Claim(ctx, longestJob+"x"), "200 bytes")

		target := claimedTarget(t, w, db).ready(table)
		long := "p/" + strings.Repeat("\xff", 698)
		target.must(target.Commit(ctx, entryOf("p/a", "1"), entryOf("p/A", ""), entryOf("q", "\x00"), entryOf(long, "2")))
		writer, no := target.writer(), errors.New("no")
		_, err := writer.WriteWith(ctx, 0, ct.Batch(t, table.Schema, ct.Row{"1"}), func(o connector.Outcome) ([]connector.Entry, error) {
			ct.Equal(t, "outcome", o, connector.Outcome{Written: 1})
			return []connector.Entry{entryOf("p/lost", "")}, no
		})
		failsWith(t, "settle", err, no)
		ct.Must(writer.WriteWith(ctx, 0, ct.Batch(t, table.Schema, ct.Row{"2"}), settleWith(entryOf("p/b", "3"), connector.Entry{Key: "p/a"})))
		ct.Must(writer.WriteWith(ctx, 0, ct.Batch(t, table.Schema), settleWith(entryOf("p/c", "4"))))
		target.holds("p/", "p/A=", "p/b=3", "p/c=4", long+"=2")
		db.Expect("SELECT * FROM t", "2")

		var channels sync.WaitGroup
		for channel := range 6 {
			writer, b := target.writer(), ct.Batch(t, table.Schema, ct.Row{"3"})
			channels.Go(func() {
				for n := range 20 {
					_, err := writer.WriteWith(ctx, 0, b, settleWith(entryOf(fmt.Sprint("n/", n+1, "/", channel), ""), connector.Entry{Key: fmt.Sprint("n/", n, "/", channel)}))
					if _, reading := target.Entries(ctx, longestJob, "n/"); err != nil || reading != nil {
						t.Error(err, reading)
					}
				}
			})
		}
		channels.Wait()
		target.holds("n/", "n/20/0=", "n/20/1=", "n/20/2=", "n/20/3=", "n/20/4=", "n/20/5=")

		db.Run("UPDATE millrace_format SET version = 2")
		ct.Mentions(t, newMySQLTarget(t, w, db.Name).Claim(ctx, "job"), "format 2", "upgrade")
	})
}

func TestFencedRunChangesNothing(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db := pair.Target.NewDatabase(t, "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE isam (id INT) ENGINE = MyISAM; CREATE VIEW v AS SELECT * FROM t")
		table, ctx := tableOf("id int"), t.Context()
		w := writesOf(db.URL(), "t", "isam", "v")
		w.PostSQL = []string{"DROP TABLE t"}
		old := claimedTarget(t, w, db).ready(table, table, table)
		writer := old.writer()
		for i := range 3 {
			ct.Equal(t, "atomic", old.Destination(i).Atomic, i == 0)
			ct.Must(writer.WriteWith(ctx, i, ct.Batch(t, table.Schema, ct.Row{fmt.Sprint(i)}, ct.Row{fmt.Sprint(10 + i)}), settleWith(entryOf("at", fmt.Sprint(i)))))
		}
		// Each is fenced between its Check and its Prepare.
		truncates, creates, runs := writesOf(db.URL(), "millrace_format"), writesOf(db.URL(), "new"), writesOf(db.URL(), "t")
		truncates.Writes[0].Existing, truncates.Writes[0].Columns, runs.PreSQL = job.TruncateRows, []string{"*"}, []string{"DROP TABLE isam"}
		for _, w := range []*job.SQLWriter{truncates, creates, runs} {
			target := claimedTarget(t, w, db)
			target.must(target.check(table))
			claimedTarget(t, w, db)
			failsWith(t, "Prepare", target.Prepare(ctx), connector.ErrFenced)
		}
		for i := range 3 {
			_, err := writer.Write(ctx, i, ct.Batch(t, table.Schema, ct.Row{"9"}))
			failsWith(t, "Write", err, connector.ErrFenced)
		}
		_, err := writer.Delete(ctx, 0, ct.Batch(t, table.Schema, ct.Row{"0"}))
		for what, err := range map[string]error{"Delete": err, "Commit": old.Commit(ctx, entryOf("at", "")), "Empty": old.Empty(ctx, 0), "Finish": old.Finish(ctx)} {
			failsWith(t, what, err, connector.ErrFenced)
		}
		old.holds("at", "at=2")
		db.Expect("SELECT * FROM t UNION ALL SELECT * FROM isam UNION ALL SELECT * FROM millrace_format", "0", "2", "10", "12", "1", "11", "1")
		db.Expect("SHOW TABLES LIKE 'new'")
	})
}

func TestClaimEndsARunThatHangs(t *testing.T) {
	db := servers.Get(t, testdb.MariaDB).Target.NewDatabase(t)
	table, w := tableOf("id int"), writesOf(db.URL(), "t")
	_, err := claimedTarget(t, w, db).ready(table).writer().WriteWith(t.Context(), 0, ct.Batch(t, table.Schema, ct.Row{"1"}), func(connector.Outcome) ([]connector.Entry, error) {
		ct.Mentions(t, claimedTarget(t, w, db).log.String(), "ending it")
		return []connector.Entry{entryOf("late", "")}, nil
	})
	failsWith(t, "the earlier run", err, connector.ErrInterrupted)
	db.Expect("SELECT * FROM t")
}

func TestTablesArePreparedOnce(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db := pair.Target.NewDatabase(t, "CREATE TABLE cut AS SELECT 1 AS id; CREATE TABLE kept AS SELECT 1 AS id")
		table, w := tableOf("id int"), writesOf(db.URL(), "made", "cut", "kept")
		w.Writes[1].Existing, w.Writes[2].Existing = job.TruncateRows, job.KeepRows
		const counts = "SELECT (SELECT COUNT(*) FROM made), (SELECT COUNT(*) FROM cut), (SELECT COUNT(*) FROM kept)"
		claimedTarget(t, w, db).ready(table, table, table)
		db.Run("INSERT INTO made VALUES (2); INSERT INTO cut VALUES (2), (3); INSERT INTO kept VALUES (2)")
		target := claimedTarget(t, w, db).ready(table, table, table)
		db.Expect(counts, "1|2|2")
		target.must(target.Empty(t.Context(), 0)).must(target.Empty(t.Context(), 1))
		ct.Mentions(t, target.Empty(t.Context(), 2), "had rows before")
		db.Expect(counts, "0|0|2")
		db.Run("DROP TABLE made")
		ct.Mentions(t, claimedTarget(t, w, db).check(table, table, table), "it is gone", "--restart")
	})
}

func TestProgressSpansServers(t *testing.T) {
	pair := servers.Get(t, testdb.MariaDB)
	const definition = "CREATE TABLE t (id INT)"
	a, b, c := pair.Target.NewDatabase(t, definition), pair.Source.NewDatabase(t, definition), pair.Target.NewDatabase(t, definition)
	schema := a.Name + "_progress"
	t.Cleanup(func() { a.Run("DROP DATABASE " + schema); b.Run("DROP DATABASE " + schema) })
	table, ctx := tableOf("id int"), t.Context()
	target := newMySQLTarget(t, shardsOf(a.URL(), b.URL(), c.URL()), schema)
	target.must(target.Claim(ctx, longestJob)).ready(table, table, table).must(target.Commit(ctx, entryOf("p0", "old"), entryOf("p1", "old"), entryOf("p2", "old")))
	writer := target.writer()
	for i, e := range []connector.Entry{entryOf("p0", "new"), entryOf("p1", "new"), {Key: "p2"}} {
		ct.Equal(t, "connection", target.Destination(i).Connection, i)
		ct.Must(writer.WriteWith(ctx, i, ct.Batch(t, table.Schema, ct.Row{"1"}), settleWith(e)))
	}
	target.holds("p", "p0=new", "p1=new")
	stored := "SELECT value FROM " + schema + ".millrace_progress WHERE entry LIKE 'p_' ORDER BY entry"
	b.Expect(stored, "old", "new", "old")
	target.must(target.Commit(ctx, connector.Entry{Key: "p0"}, connector.Entry{Key: "p1"}, connector.Entry{Key: "p2"}))
	a.Expect(stored)
	b.Expect(stored)
}

func TestAMissingDatabaseHasNoGeneration(t *testing.T) {
	file := filepath.Join(t.TempDir(), "absent.db")
	postgres := postgresSuite(t).New(t).URLs[0]
	for kind, url := range map[string]string{
		job.KindMySQL:    servers.Get(t, testdb.MariaDB).Target.URL("absent"),
		job.KindPostgres: postgres[:strings.LastIndex(postgres, "/")] + "/absent",
		job.KindSQLite:   "sqlite:" + file,
	} {
		target := suiteOfKind(kind).Target(t, job.Endpoint{URLs: []string{url}}, ct.Into(job.RefuseRows, "t"))
		ct.Equal(t, kind, ct.Must(ct.As[connector.Fence](t, target).Generation(t.Context(), "no such job")), 0)
	}
	_, err := os.Stat(file)
	failsWith(t, "the file", err, os.ErrNotExist)
}

// holderOf claims with the same token as every other.
func holderOf(t *testing.T, w *job.SQLWriter, schema string, marking *connector.Marking) *mysqlTarget {
	env, log := ct.NewEnv(1)
	env.Progress.Schema, env.Token, env.Marking = schema, &connector.Token{Generation: 1, Attempt: 1}, marking
	target := &mysqlTarget{ct.Must(mysql.NewTarget(job.Writer{Kind: job.KindMySQL, SQL: w}, env)), t, log}
	t.Cleanup(func() { _ = target.Close() })
	return target.must(target.Claim(t.Context(), longestJob))
}

func TestJoinersOrderProgressAcrossServers(t *testing.T) {
	pair := servers.Get(t, testdb.MariaDB)
	a, b := pair.Target.NewDatabase(t, "CREATE TABLE t (id INT)"), pair.Source.NewDatabase(t, "CREATE TABLE t (id INT)")
	schema := a.Name + "_progress"
	t.Cleanup(func() { a.Run("DROP DATABASE " + schema); b.Run("DROP DATABASE " + schema) })
	table, w := tableOf("id int"), shardsOf(a.URL(), b.URL())
	first := holderOf(t, w, schema, nil).ready(table, table)
	joiner := holderOf(t, w, schema, nil).ready(table, table)
	for server := range 2 {
		for range 9 {
			first.must(first.Commit(t.Context(), entryOf("p", "old")))
		}
		ct.Must(joiner.writer().WriteWith(t.Context(), server, ct.Batch(t, table.Schema, ct.Row{"1"}), settleWith(entryOf("p", "new"))))
		first.holds("p", "p=new")
	}
}

func TestJoinersHaveTheirOwnMarkersAndLeaveTheGuardAlone(t *testing.T) {
	db := servers.Get(t, testdb.MariaDB).Target.NewDatabase(t, "CREATE TABLE log (n INT)")
	table, w, ctx := tableOf("id int"), writesOf(db.URL(), "t"), t.Context()
	w.PreSQL, w.PostSQL = []string{"SET @n = 7"}, []string{"INSERT INTO log VALUES (@n)"}
	marking := &connector.Marking{Job: "job", From: "east", Copied: func(_, _ job.Name) *connector.Stamp { return &connector.Stamp{} }}
	first := holderOf(t, w, db.Name, marking).ready(table)
	db.Run("UPDATE millrace_marks SET marker = 'in progress' WHERE slot = -1")

	// A statement that is run once holds the guard, and here waits for a row.
	db.Run("INSERT INTO log VALUES (0)")
	blocker := ct.Must(db.BeginTx(ctx, nil))
	defer func() { _ = blocker.Rollback() }()
	ct.Must(blocker.ExecContext(ctx, "DELETE FROM log"))
	slow := *w
	slow.PreSQL = []string{"UPDATE log SET n = 1"}
	busy := holderOf(t, &slow, db.Name, nil)
	busy.must(busy.check(table))
	prepared := make(chan error, 1)
	go func() { prepared <- busy.Prepare(ctx) }()
	eventually(t, "the statement start", func() bool {
		return len(ct.Must(testdb.Lines(db.DB, "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND info = 'UPDATE log SET n = 1'"))) > 0
	})

	// Each writes within the transaction of the one before.
	holders := []*mysqlTarget{first, holderOf(t, w, db.Name, marking).ready(table), holderOf(t, w, db.Name, marking).ready(table)}
	var write func(int)
	write = func(i int) {
		ct.Must(holders[i].writer().WriteWith(ctx, 0, ct.Batch(t, table.Schema, ct.Row{fmt.Sprint(i)}), func(connector.Outcome) ([]connector.Entry, error) {
			if i+1 < len(holders) {
				write(i + 1)
			}
			return nil, nil
		}))
	}
	write(0)
	db.Expect("SELECT slot, marker = 'in progress' FROM millrace_marks ORDER BY slot", "-1|1", "0|0", "65536|0", "131072|0")

	// One that comes to finish after all has the session that preSql sets up.
	ct.OK(t, errors.Join(blocker.Commit(), <-prepared, holders[2].Finish(ctx)))
	db.Expect("SELECT n FROM log", "7")
}

func TestUserStatementsRunOnce(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db, table := pair.Target.NewDatabase(t, "CREATE TABLE t (id INT); CREATE TABLE log (n INT)"), tableOf("id int")
		w := shardsOf(db.URL() + "?allowMultiQueries=true")
		w.PreSQL = []string{"SET @n = 1", "INSERT INTO log VALUES (@n); INSERT INTO log VALUES (@n); ALTER TABLE log ADD KEY (n)", "BEGIN", "INSERT INTO log VALUES (2)", "INSERT INTO nowhere VALUES (3)", "COMMIT"}
		w.PostSQL = []string{"RENAME TABLE @table TO final", "INSERT INTO log VALUES (@n + 10)", "DROP TABLE last"}
		target := claimedTarget(t, w, db)
		ct.Mentions(t, target.must(target.check(table)).Prepare(t.Context()), "preSql 5", "nowhere")
		w.PreSQL[4] = "INSERT INTO log VALUES (3)"
		ct.Mentions(t, claimedTarget(t, w, db).ready(table).Finish(t.Context()), "postSql 3")
		db.Run("CREATE TABLE last (n INT)")
		for range 2 {
			target = claimedTarget(t, w, db).ready(table)
			target.must(target.Finish(t.Context()))
		}
		db.Expect("SELECT * FROM log ORDER BY n", "1", "1", "2", "3", "11")
		ct.Equal(t, "indexes", len(db.Rows("SHOW INDEX FROM log")), 1)

		w.PreSQL = []string{"LOCK TABLES log WRITE"}
		ct.Mentions(t, claimedTarget(t, w, db).check(table), "LOCK TABLES", "--resume")
	})
}

// A trigger on the progress table stands for a crash between a statement and its record.
func TestStatementsInDoubt(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db := pair.Target.NewDatabase(t, `CREATE TABLE t (id INT); CREATE TABLE a (n INT); CREATE TABLE b LIKE a; CREATE TABLE isam (n INT) ENGINE = MyISAM; CREATE TABLE crash (n INT)`,
			"CREATE PROCEDURE p() INSERT INTO a VALUES (1)")
		table, w := tableOf("id int"), shardsOf(db.URL())
		claimedTarget(t, w, db)
		db.Run("CREATE TRIGGER crash BEFORE INSERT ON millrace_progress FOR EACH ROW IF NEW.value = 'done' AND EXISTS (SELECT 1 FROM crash) THEN SIGNAL SQLSTATE '45000'; END IF")
		for _, c := range []struct{ sql, undo, query, want, stops string }{
			{sql: "INSERT INTO a VALUES (1)", query: "SELECT COUNT(*) FROM a", want: "1"},
			{sql: "ALTER TABLE a ADD KEY (n)", query: "SELECT COUNT(*) FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = 'a'", want: "1"},
			{sql: "CREATE TABLE made AS SELECT 1 AS n", undo: "DROP TABLE made", query: "SELECT * FROM made", want: "1"},
			{sql: "RENAME TABLE made TO old", query: "SELECT * FROM old", want: "1"},
			{sql: "TRUNCATE a", undo: "INSERT INTO a VALUES (1)", query: "SELECT COUNT(*) FROM a", want: "0"},
			{sql: "CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1", query: "SELECT f()", want: "1"},
			{sql: "CALL p()", query: "SELECT COUNT(*) FROM a", want: "1", stops: "no telling"},
			{sql: "RENAME TABLE a TO x, b TO a, x TO b", query: "SELECT COUNT(*) FROM b", want: "1", stops: "no telling"},
			{sql: "INSERT INTO isam VALUES (1)", query: "SELECT COUNT(*) FROM isam", want: "1", stops: "no telling"},
		} {
			w.PreSQL = []string{c.sql}
			db.Run("INSERT INTO crash VALUES (1)")
			target := claimedTarget(t, w, db)
			ct.Mentions(t, target.must(target.check(table)).Prepare(t.Context()), "45000")
			db.Run("DELETE FROM crash;" + c.undo)
			if c.stops != "" {
				target = claimedTarget(t, w, db)
				err := target.must(target.check(table)).Prepare(t.Context())
				if ct.Mentions(t, err, c.stops); err == nil {
					t.FailNow()
				}
				db.Run(strings.Split(err.Error(), "\n")[1])
			}
			claimedTarget(t, w, db).ready(table)
			db.Expect(c.query, c.want)
		}
	})
}

func TestLostConnectionsAreToldApart(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db := pair.Target.NewDatabase(t, "CREATE TABLE isam (id INT) ENGINE = MyISAM")
		cut, table, ctx := newCutter(t, db), tableOf("id int"), t.Context()
		target := claimedTarget(t, writesOf(cut.url, "t", "isam"), db)
		writer, b := target.writer(), ct.Batch(t, table.Schema, ct.Row{"1"})
		write := func() error { _, err := writer.WriteWith(ctx, 0, b, settleWith(entryOf("at", "1"))); return err }
		target.must(target.check(table, table))
		for _, call := range []func() error{func() error { return target.check(table, table) }, func() error { return target.Prepare(ctx) }, func() error { return target.Commit(ctx) }} {
			cut.cutAll()
			failsWith(t, "a call after a cut", call(), connector.ErrInterrupted)
			// Another of the target's connections may find out only now.
			if err := call(); err != nil {
				failsWith(t, "the same call again", err, connector.ErrInterrupted)
				target.must(call())
			}
		}
		cut.atNextCommit(loseCommit)()
		failsWith(t, "a lost commit", write(), connector.ErrUnknownOutcome)
		target.holds("at")
		cut.atNextCommit(loseAnswer)()
		failsWith(t, "a lost answer", write(), connector.ErrUnknownOutcome)
		target.holds("at", "at=1")
		target.must(write())
		cut.cutAll()
		failsWith(t, "a write after a cut", write(), connector.ErrInterrupted)
		db.Expect("SELECT COUNT(*) FROM t", "2")
		_, err := writer.WriteWith(ctx, 1, b, func(connector.Outcome) ([]connector.Entry, error) {
			cut.cutAll()
			return []connector.Entry{entryOf("at", "2")}, nil
		})
		failsWith(t, "a table that cannot roll back", err, connector.ErrUnknownOutcome)
	})
}
