package connectortest

import (
	"crypto/rand"
	"errors"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// runLedger tests what --resume needs of a database.
func (d Database) runLedger(t *testing.T) {
	t.Run("entries", d.entries)
	t.Run("entries commit with rows", d.settled)
	t.Run("fencing", func(t *testing.T) { d.fencingOf(t, d, d) })
	t.Run("a later run repeats no step", d.once)
	t.Run("only a table that had no rows is emptied", d.emptied)
	t.Run("tokens", d.runTokens)
}

// newJob returns an id that no other test has, since tests may share system tables.
func newJob() string { return rand.Text() }

// claim returns a run of a job.
func (d Database) claim(t *testing.T, e job.Endpoint, id string, w job.SQLWriter) (connector.Target, connector.Ledger) {
	t.Helper()
	target := d.Target(t, e, w)
	ledger := As[connector.Ledger](t, target)
	OK(t, ledger.Claim(t.Context(), id))
	return target, ledger
}

func entry(key, value string) connector.Entry { return connector.Entry{Key: key, Value: []byte(value)} }

func storing(entries ...connector.Entry) func(connector.Outcome) ([]connector.Entry, error) {
	return func(connector.Outcome) ([]connector.Entry, error) { return entries, nil }
}

func (d Database) entries(t *testing.T) {
	e, id, ctx := d.New(t), newJob(), t.Context()
	bystander := As[connector.Ledger](t, d.Target(t, e, job.SQLWriter{}))
	Equal(t, "entries before any run", Must(bystander.Entries(ctx, id, "")), nil)
	Mentions(t, bystander.Commit(ctx, entry("a", "")), "claimed")

	_, ledger := d.claim(t, e, id, job.SQLWriter{})
	_, other := d.claim(t, e, newJob(), job.SQLWriter{})
	OK(t, other.Commit(ctx, entry("a/other", "job")))
	OK(t, ledger.Commit(ctx, entry("a/1", "old"), entry("a/2", "gone"), entry("A/3", "x"), entry("a_", "x"), entry("a/表'", "")))
	OK(t, ledger.Commit(ctx, entry("a/1", "\x00\xff'"), connector.Entry{Key: "a/2"}))
	got := Must(bystander.Entries(ctx, id, "a/"))
	Equal(t, "entries", got, []connector.Entry{entry("a/1", "\x00\xff'"), entry("a/表'", "")})
	Equal(t, "an empty value is not a deletion", got[1].Value != nil, true)
	Equal(t, "objects", d.objects(t, e), nil)
}

func (d Database) settled(t *testing.T) {
	e, id, ctx := d.New(t, "CREATE TABLE t"+pairColumns), newJob(), t.Context()
	target, ledger := d.claim(t, e, id, Into(job.RefuseRows, "t"))
	w, enough := As[connector.Committer](t, start(t, target)), errors.New("enough")
	rows := Batch(t, pair(), Row{"1", "a"}, Row{"1", "again"}, Row{"2", "b"})
	var seen []int
	outcome, err := w.WriteWith(ctx, 0, rows, func(o connector.Outcome) ([]connector.Entry, error) {
		seen = append(seen, o.Written, len(o.Dirty))
		return nil, enough
	})
	Equal(t, "what settle saw", seen, []int{2, 1})
	Equal(t, "its error, and the rows written", []any{errors.Is(err, enough), outcome.Written}, []any{true, 0})
	Equal(t, "rows after its error", d.rowsOf(t, e, "t"), nil)

	Equal(t, "written", Must(w.WriteWith(ctx, 0, rows, storing(entry("at/1", "2")))).Written, 2)
	Must(w.WriteWith(ctx, 0, Batch(t, pair()), storing(entry("at/2", "end"))))
	Equal(t, "rows", d.rowsOf(t, e, "t"), []Row{{"1", "a"}, {"2", "b"}})
	Equal(t, "entries", Must(ledger.Entries(ctx, id, "at/")), []connector.Entry{entry("at/1", "2"), entry("at/2", "end")})
}

// fencingOf makes a run of first, and then one of second.
func (d Database) fencingOf(t *testing.T, first, second Database) {
	e, id, ctx := d.New(t, "CREATE TABLE t"+pairColumns), newJob(), t.Context()
	options := Into(job.RefuseRows, "t")
	options.PostSQL = []string{"DELETE FROM t"}
	earlier, earlierLedger := first.claim(t, e, id, options)
	w := start(t, earlier)
	Must(w.Write(ctx, 0, Batch(t, pair(), Row{"1", "earlier"})))

	later, ledger := second.claim(t, e, id, options)
	_, writeErr := w.Write(ctx, 0, Batch(t, pair(), Row{"2", "fenced"}))
	_, withErr := As[connector.Committer](t, w).WriteWith(ctx, 0, Batch(t, pair(), Row{"3", "fenced"}), storing(entry("at", "3")))
	_, deleteErr := As[connector.Deleter](t, w).Delete(ctx, 0, Batch(t, Schema("id int"), Row{"1"}))
	for call, err := range map[string]error{
		"Write": writeErr, "WriteWith": withErr, "Delete": deleteErr,
		"Commit": earlierLedger.Commit(ctx, entry("at", "4")), "Empty": earlierLedger.Empty(ctx, 0), "Finish": earlier.Finish(ctx),
	} {
		isFenced(t, "the earlier run's "+call, err)
	}
	Must(start(t, later).Write(ctx, 0, Batch(t, pair(), Row{"5", "later"})))
	Equal(t, "rows", d.rowsOf(t, e, "t"), []Row{{"1", "earlier"}, {"5", "later"}})
	Equal(t, "entries", Must(ledger.Entries(ctx, id, "at")), nil)
}

func (d Database) once(t *testing.T) {
	e, id, ctx := d.New(t, "CREATE TABLE t"+pairColumns, "INSERT INTO t VALUES (9, 'old')", "CREATE TABLE log (step VARCHAR(20))"), newJob(), t.Context()
	options := Into(job.TruncateRows, "t")
	options.PreSQL = []string{"INSERT INTO log VALUES ('pre')", "INSERT INTO log VALUES ('pre')"}
	options.PostSQL = []string{"INSERT INTO log VALUES ('post')", "ALTER TABLE t RENAME TO renamed"}
	rows := Numbered(2)
	for run := range 3 {
		target, _ := d.claim(t, e, id, options)
		if w := start(t, target); run < len(rows) {
			Must(w.Write(ctx, 0, Batch(t, pair(), rows[run])))
		}
		if run > 0 {
			OK(t, target.Finish(ctx))
		}
		OK(t, target.Close())
	}
	Equal(t, "log", d.rowsOf(t, e, "log"), []Row{{"post"}, {"pre"}, {"pre"}})
	Equal(t, "rows", d.rowsOf(t, e, "renamed"), rows)
	Equal(t, "objects", d.objects(t, e), []string{"table log", "table renamed"})
}

func (d Database) emptied(t *testing.T) {
	e, ctx := d.New(t, "CREATE TABLE filled"+pairColumns, "INSERT INTO filled VALUES (9, 'old')"), t.Context()
	for table, want := range map[string][]Row{"filled": {{"1", "new"}, {"9", "old"}}, "created": nil} {
		id := newJob()
		first, _ := d.claim(t, e, id, Into(job.KeepRows, table))
		Must(start(t, first).Write(ctx, 0, Batch(t, pair(), Row{"1", "new"})))
		second, ledger := d.claim(t, e, id, Into(job.KeepRows, table))
		start(t, second)
		Equal(t, "refusal to empty "+table, ledger.Empty(ctx, 0) != nil, want != nil)
		Equal(t, "rows of "+table, d.rowsOf(t, e, table), want)
	}
}
