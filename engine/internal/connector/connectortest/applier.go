package connectortest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// RunApplier tests a database that takes changes. Its account must be able to turn
// foreign keys off, unless d.KeepsParents says that none can.
func RunApplier(t *testing.T, d Database) {
	t.Run("bind", d.bind)
	t.Run("every action", d.actions)
	t.Run("many rows", d.manyRows)
	t.Run("upsert", d.upsert)
	t.Run("refusals", d.refusals)
	t.Run("no key", d.keyless)
	t.Run("values", d.appliedValues)
	t.Run("foreign keys", d.foreignKeys)
	t.Run("a copy creates foreign keys", d.copiedKeys)
	t.Run("transactions", d.transactions)
	t.Run("fencing", func(t *testing.T) { fencedLane(t, d, d) })
	t.Run("fencing by attempt", func(t *testing.T) { fencedLane(t, d.Attempt(1, lateAttempt), d.Attempt(1, lateAttempt+1)) })
	t.Run("alter", d.alter)
	t.Run("an added column is as a copy creates it", d.addedTypes)
	t.Run("drop an indexed column", d.dropIndexed)
}

// Follower is the target of a pipeline that follows, with one lane. The test's end closes both.
type Follower struct {
	connector.Applier
	connector.Ledger
	Lane connector.Lane
	Job  string

	t        *testing.T
	database Database
	endpoint job.Endpoint
}

// Follower claims the job of the given id, or a new one for "". edits may change its options.
func (d Database) Follower(t *testing.T, e job.Endpoint, id string, edits ...func(*job.SQLWriter, *job.Follow)) *Follower {
	t.Helper()
	if id == "" {
		id = newJob()
	}
	env := resuming()
	env.Follow = &job.Follow{Heartbeat: job.Heartbeat{Failures: 3}}
	w := &job.SQLWriter{Connections: []job.Connection{{Endpoint: e}}, Writes: []job.TableWrite{}, Mode: job.Insert, Exact: true}
	for _, edit := range edits {
		edit(w, env.Follow)
	}
	target := Must(d.NewTarget(job.Writer{Kind: d.Kind, SQL: w}, env))
	t.Cleanup(func() { _ = target.Close() })
	f := &Follower{Applier: As[connector.Applier](t, target), Ledger: As[connector.Ledger](t, target), Job: id, t: t, database: d, endpoint: e}
	OK(t, f.Claim(t.Context(), id))
	f.Lane = f.OpenLane()
	t.Cleanup(func() { _ = f.Lane.Close() })
	return f
}

// Steps makes the steps of one table. Each sets all the columns that can be written,
// and matches by the key or else by them all.
type Steps struct {
	*connector.Bound
	t      *testing.T
	schema *hostabi.Schema
}

// Table binds a table.
func (f *Follower) Table(name string, schema *hostabi.Schema) Steps {
	f.t.Helper()
	b, err := f.Bind(f.t.Context(), job.Name{Table: name}, schema)
	OK(f.t, err)
	return Steps{b, f.t, schema}
}

func (s Steps) step(action connector.Action, old, rows []Row) connector.Step {
	step := connector.Step{Table: s.Bound, Action: action}
	var all []int
	for i, c := range s.Columns {
		if c.Name != "" && !c.Generated {
			all = append(all, i)
		}
	}
	if rows != nil {
		step.Rows, step.Set = Batch(s.t, s.schema, rows...), all
	}
	if old != nil {
		if step.Old, step.Match = Batch(s.t, s.schema, old...), s.Key; len(s.Key) == 0 {
			step.Match = all
		}
	}
	return step
}

// Insert returns the step that inserts rows.
func (s Steps) Insert(rows ...Row) connector.Step { return s.step(connector.InsertRows, nil, rows) }

// Upsert returns the step that upserts rows.
func (s Steps) Upsert(rows ...Row) connector.Step { return s.step(connector.UpsertRows, nil, rows) }

// Delete returns the step that deletes rows.
func (s Steps) Delete(rows ...Row) connector.Step { return s.step(connector.DeleteRows, rows, nil) }

// Update returns the step that makes each of old the row in its place, by setting the given columns.
func (s Steps) Update(old, rows []Row, set ...int) connector.Step {
	return Only(s.step(connector.UpdateRows, old, rows), set...)
}

// Only narrows a step to some columns, and empties those that it must not read.
func Only(s connector.Step, set ...int) connector.Step {
	s.Set = set
	for b, read := range map[*hostabi.Batch][]int{s.Rows: s.Set, s.Old: s.Match} {
		for i := 0; b != nil && i < len(b.Columns); i++ {
			if !slices.Contains(read, i) {
				b.Columns[i].Reset(b.Columns[i].Type)
			}
		}
	}
	return s
}

// Take applies steps that must be taken, and commits.
func (f *Follower) Take(steps ...connector.Step) {
	f.t.Helper()
	_, err := f.Lane.Apply(f.t.Context(), steps)
	OK(f.t, err)
	OK(f.t, f.Lane.Commit(f.t.Context()))
}

// Refused applies steps that must be refused, and leaves the transaction open.
func (f *Follower) Refused(steps ...connector.Step) connector.Refusal {
	f.t.Helper()
	_, err := f.Lane.Apply(f.t.Context(), steps)
	return f.refusal(err)
}

func (f *Follower) refusal(err error) connector.Refusal {
	f.t.Helper()
	refusal, ok := errors.AsType[*connector.Refusal](err)
	if !ok || refusal.Reason == "" {
		f.t.Fatalf("want a refusal with a reason, and got %v", err)
	}
	return *refusal
}

// Holds fails the test unless another connection finds exactly these rows in a table.
func (f *Follower) Holds(table string, rows ...Row) {
	f.t.Helper()
	Equal(f.t, "rows of "+table, f.database.rowsOf(f.t, f.endpoint, table), Sorted(rows))
}

const uniqueColumns = " (id INTEGER PRIMARY KEY, v VARCHAR(20), u INTEGER UNIQUE)"

func triple() *hostabi.Schema { return Schema("id int", "v string", "u int") }

func (d Database) bind(t *testing.T) {
	e := d.New(t, "CREATE TABLE t"+uniqueColumns, "CREATE TABLE n (a INTEGER NOT NULL, b INTEGER NOT NULL, c INTEGER, UNIQUE (c), UNIQUE (b, a))")
	f := d.Follower(t, e, "")
	_, err := f.Bind(t.Context(), job.Name{Table: "absent"}, pair())
	Equal(t, "a table that is not there", errors.Is(err, connector.ErrNoTable), true)

	b := f.Table("t", Schema("u int", "lacking int", "ID int", "v string"))
	Equal(t, "names", d.written(b.Name.Table, b.Columns[0].Name, b.Columns[1].Name, b.Columns[2].Name), []string{"t", "u", "", "id"})
	Equal(t, "key, and what else it has", []any{b.Key, b.Tangled, b.Atomic, len(b.Triggers), len(b.ForeignKeys)}, []any{[]int{2}, false, true, 0, 0})
	slices.SortFunc(b.Unique, func(x, y []connector.KeyPart) int { return x[0].Column - y[0].Column })
	Equal(t, "unique keys", b.Unique, [][]connector.KeyPart{{{Column: 0}}, {{Column: 2}}})
	Equal(t, "columns", []any{b.Columns[2].Equality, b.Columns[3].Type}, []any{connector.Exact, hostabi.String})
	Equal(t, "a unique key that the rows lack", f.Table("t", pair()).Tangled, true)
	Equal(t, "a key with no NULLs", f.Table("n", Schema("a int", "b int", "c int")).Key, []int{1, 0})
	Equal(t, "a key that may be NULL", f.Table("n", Schema("a int", "c int")).Key, nil)
	Equal(t, "no columns", f.Table("t", Schema()).Name, b.Name)

	unclaimed := As[connector.Applier](t, d.Target(t, e, job.SQLWriter{Writes: []job.TableWrite{}}))
	Equal(t, "with no claim", Must(unclaimed.Bind(t.Context(), job.Name{Table: "t"}, triple())).Key, []int{0})
}

func (d Database) actions(t *testing.T) {
	f := d.Follower(t, d.New(t, "CREATE TABLE t (id INTEGER, v VARCHAR(20), w VARCHAR(20) DEFAULT 'default', PRIMARY KEY (id))"), "")
	s := f.Table("t", Schema("id int", "v string", "w string"))
	f.Take(
		s.Insert(Row{"1", "a", "x"}, Row{"2", Null, "y"}, Row{"3", "c", Null}),
		Only(s.Insert(Row{"4", "d", "unread"}), 0, 1),
		s.Update([]Row{{"1", "", ""}, {"2", "", ""}}, []Row{{"1", Null, ""}, {"2", "it's", ""}}, 1),
		s.Update([]Row{{"3", "", ""}}, []Row{{"30", "moved", ""}}, 0, 1),
		s.Insert(Row{"3", "again", "z"}, Row{"5", "e", "z"}),
		Only(s.Delete(Row{"5", "", ""})),
	)
	want := []Row{{"1", Null, "x"}, {"2", "it's", "y"}, {"30", "moved", Null}, {"4", "d", "default"}, {"3", "again", "z"}}
	f.Holds("t", want...)
	f.Take(s.Update(want, want, 1, 2))
	f.Holds("t", want...)
}

func (d Database) manyRows(t *testing.T) {
	f := d.Follower(t, d.New(t, "CREATE TABLE t"+pairColumns), "")
	s, rows, changed := f.Table("t", pair()), Numbered(3000), Numbered(3000)
	for _, row := range changed {
		row[1] = "new " + row[0]
	}
	f.Take(s.Insert(rows[:2000]...), s.Upsert(slices.Concat(changed[1000:2000], rows[2000:])...), s.Update(rows[2000:], changed[2000:], 1), s.Delete(rows[:1000]...))
	f.Holds("t", changed[1000:]...)
}

func (d Database) upsert(t *testing.T) {
	f := d.Follower(t, d.New(t, "CREATE TABLE t"+uniqueColumns, "CREATE TABLE k (a INTEGER, b INTEGER, PRIMARY KEY (a, b))"), "")
	s, k := f.Table("t", triple()), f.Table("k", Schema("a int", "b int"))
	f.Take(s.Upsert(Row{"1", "a", "10"}, Row{"2", "b", "20"}), s.Upsert(Row{"2", "new", "21"}, Row{"3", "c", Null}), Only(s.Upsert(Row{"1", "part", "0"}, Row{"4", "d", "0"}), 0, 1))
	for _, thief := range []Row{{"5", "thief", "10"}, {"2", "thief", "10"}} {
		Equal(t, "taking another row's unique value is a duplicate", f.Refused(s.Upsert(thief)).Duplicate, true)
	}
	f.Take(k.Upsert(Row{"1", "2"}), k.Upsert(Row{"1", "2"}, Row{"2", "1"}))
	f.Holds("t", Row{"1", "part", "10"}, Row{"2", "new", "21"}, Row{"3", "c", Null}, Row{"4", "d", Null})
	f.Holds("k", Row{"1", "2"}, Row{"2", "1"})
}

func (d Database) refusals(t *testing.T) {
	f := d.Follower(t, d.New(t, "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20) NOT NULL, CHECK (v <> 'bad'))"), "")
	s, one, absent := f.Table("t", pair()), []Row{{"1", "kept"}}, []Row{{"1", "changed"}, {"9", "absent"}}
	Must(f.Lane.Apply(t.Context(), []connector.Step{s.Insert(one...)}))
	for name, c := range map[string]struct {
		step               connector.Step
		duplicate, missing bool
	}{
		"a duplicate":        {step: s.Insert(Row{"3", "c"}, Row{"1", "again"}), duplicate: true},
		"a move onto a key":  {step: s.Update([]Row{{"2", "b"}}, one, 0), duplicate: true},
		"NULL":               {step: s.Insert(Row{"3", Null})},
		"an update to NULL":  {step: s.Update(one, []Row{{"1", Null}}, 1)},
		"a check":            {step: s.Upsert(Row{"1", "bad"})},
		"a missing update":   {step: s.Update(absent, absent, 1), missing: true},
		"a missing deletion": {step: s.Delete(absent...), missing: true},
	} {
		r := f.Refused(s.Insert(Row{"2", "b"}), c.step, s.Insert(Row{"4", "d"}))
		Equal(t, "duplicate and missing, for "+name, []bool{r.Duplicate, r.Missing}, []bool{c.duplicate, c.missing})
	}
	f.Take()
	f.Holds("t", one...)
	update, deletion := s.Update(absent, absent, 1), s.Delete(Row{"8", ""}, Row{"2", ""})
	update.Lenient, deletion.Lenient = true, true
	f.Take(s.Insert(Row{"2", "b"}), update, deletion)
	f.Holds("t", absent[0])
}

func (d Database) keyless(t *testing.T) {
	f := d.Follower(t, d.New(t, "CREATE TABLE t (id INTEGER, v VARCHAR(20))"), "")
	s, twin, null := f.Table("t", pair()), Row{"1", "a"}, Row{Null, Null}
	f.Take(s.Insert(Row{"1", "A"}, Row{"1", "a "}, twin, twin, twin, twin, twin, null, null, null, Row{"1", Null}))
	f.Take(s.Delete(twin, null, twin), s.Update([]Row{twin, null, twin}, []Row{{"2", "x"}, {"3", Null}, {"2", "y"}}, 0, 1), s.Update([]Row{twin}, []Row{twin}, 1))
	Equal(t, "two rows for one", f.Refused(s.Delete(twin, twin)).Missing, true)
	Equal(t, "NULL is no value", f.Refused(s.Delete(Row{Null, "a"})).Missing, true)
	f.Take()
	f.Holds("t", Row{"1", "A"}, Row{"1", "a "}, twin, null, Row{"1", Null}, Row{"2", "x"}, Row{"2", "y"}, Row{"3", Null})
}

func (d Database) transactions(t *testing.T) {
	f, ctx := d.Follower(t, d.New(t, "CREATE TABLE t"+pairColumns), ""), t.Context()
	s := f.Table("t", pair())
	Must(f.Lane.Apply(ctx, []connector.Step{s.Insert(Row{"1", "a"})}))
	Must(f.Lane.Apply(ctx, []connector.Step{s.Insert(Row{"2", "b"})}))
	// None of these waits for the open transaction.
	Equal(t, "another job's entries", Must(f.Entries(ctx, newJob(), "")), nil)
	Equal(t, "key", f.Table("t", pair()).Key, []int{0})
	OK(t, f.Lane.Commit(ctx, entry("at", "2")))
	OK(t, f.Lane.Commit(ctx, entry("at/alone", "")))

	abandoned := f.OpenLane()
	Must(abandoned.Apply(ctx, []connector.Step{s.Delete(Row{"1", "a"})}))
	OK(t, abandoned.Close())

	Must(f.Lane.Apply(ctx, []connector.Step{s.Insert(Row{"3", "lost"})}))
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err := f.Lane.Apply(ended, []connector.Step{s.Insert(Row{"4", "lost"})})
	Equal(t, "a cancelled call fails", errors.Is(err, context.Canceled), true)
	f.Take(s.Insert(Row{"5", "e"}))
	f.Holds("t", Row{"1", "a"}, Row{"2", "b"}, Row{"5", "e"})
	Equal(t, "entries", Must(f.Entries(ctx, f.Job, "at")), []connector.Entry{entry("at", "2"), entry("at/alone", "")})
}

func fencedLane(t *testing.T, d, next Database) {
	e, ctx := d.New(t, "CREATE TABLE t"+pairColumns), t.Context()
	earlier := d.Follower(t, e, "")
	s := earlier.Table("t", pair())
	earlier.Take(s.Insert(Row{"1", "earlier"}))
	later := next.Follower(t, e, earlier.Job)
	_, applyErr := earlier.Lane.Apply(ctx, []connector.Step{s.Insert(Row{"2", "fenced"})})
	if applyErr == nil {
		applyErr = earlier.Lane.Commit(ctx)
	}
	for call, err := range map[string]error{
		"Apply": applyErr, "Commit": earlier.Lane.Commit(ctx, entry("at", "2")), "Alter": earlier.Alter(ctx, "1", []connector.Alteration{dropping("v")}),
	} {
		isFenced(t, "the earlier run's "+call, err)
	}
	later.Take(later.Table("t", pair()).Insert(Row{"3", "later"}))
	later.Holds("t", Row{"1", "earlier"}, Row{"3", "later"})
	Equal(t, "entries", Must(later.Entries(ctx, later.Job, "at")), nil)
}
