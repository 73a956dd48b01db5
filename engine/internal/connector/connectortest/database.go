package connectortest

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// Database is a SQL connector as [RunDatabase] sees it.
type Database struct {
	Kind      string
	NewSource func(job.Reader, connector.Env) (connector.Source, error)
	NewTarget func(job.Writer, connector.Env) (connector.Target, error)
	// New makes a database of the test's own, and runs the statements in it.
	New func(t *testing.T, statements ...string) job.Endpoint
	// Types gives the SQL type that holds the [Edges] of each type to be tried.
	// Int and String are required.
	Types map[hostabi.Type]string
	// Modes are the write modes that it has besides insert.
	Modes []job.WriteMode
	// Alien are the [Edges] that a table which it creates cannot hold, and so must be dirty.
	Alien map[hostabi.Type][]string
	Limits
	// Capitals says that a name without quotes is stored in upper case.
	Capitals bool
	// KeepsParents says that it does not delete a row that another refers to.
	KeepsParents bool
	// Exclusive says that an open transaction keeps out every other, even one that reads.
	Exclusive bool
}

// written returns stored names as the suite's SQL spells them.
func (d Database) written(names ...string) []string {
	if names = slices.Clone(names); d.Capitals {
		for i, name := range names {
			names[i] = strings.ToLower(name)
		}
	}
	return names
}

// store returns the table of the given name. edit may change the writer's options.
func (d Database) store(e job.Endpoint, table string, edit func(*job.SQLWriter)) Store {
	connections := []job.Connection{{Endpoint: e, Tables: strings.Split(table, ",")}}
	w := &job.SQLWriter{Connections: connections, Columns: []string{"*"}, Mode: job.Insert}
	if edit != nil {
		edit(w)
	}
	r := &job.SQLReader{Connections: connections, Columns: []string{"*"}, SplitKey: "id", SplitFactor: 3}
	return Store{
		Source: func(env connector.Env) (connector.Source, error) {
			return d.NewSource(job.Reader{Kind: d.Kind, SQL: r}, env)
		},
		Target: func(env connector.Env) (connector.Target, error) {
			return d.NewTarget(job.Writer{Kind: d.Kind, SQL: w}, env)
		},
	}
}

// RunDatabase is [Run], and then what only databases do.
func RunDatabase(t *testing.T, d Database) {
	Run(t, Fixture{
		Types: slices.Sorted(maps.Keys(d.Types)), Limits: d.Limits,
		New: func(t *testing.T, s *hostabi.Schema) Store {
			return d.store(d.New(t, "CREATE TABLE t (id "+d.Types[hostabi.Int]+" PRIMARY KEY, v "+d.Types[s.Fields[1].Type]+")"), "t", nil)
		},
	})
	for _, mode := range append([]job.WriteMode{job.Insert}, d.Modes...) {
		t.Run("key conflict in "+string(mode), func(t *testing.T) { d.conflict(t, mode) })
		t.Run("dirty rows in "+string(mode), func(t *testing.T) { d.isolation(t, mode) })
	}
	t.Run("preSql, rows, postSql", d.order)
	t.Run("preSql creates the table", d.created)
	t.Run("column count is checked before preSql", d.columnCount)
	t.Run("several tables", d.severalTables)
	t.Run("NULL and skewed split keys", d.nullKeys)
	d.runNative(t)
	d.runLedger(t)
}

const pairColumns = " (id INTEGER PRIMARY KEY, v VARCHAR(20))"

func (d Database) conflict(t *testing.T, mode job.WriteMode) {
	e := d.New(t, "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20), unlisted VARCHAR(20) DEFAULT 'default')",
		"INSERT INTO t VALUES (1, 'old', 'set')", "INSERT INTO t VALUES (3, 'same', 'default')")
	s := d.store(e, "t", func(w *job.SQLWriter) { w.Mode, w.Columns = mode, []string{"id", "v"} })
	result, _ := s.write(t, 1, pair(), Row{"1", "new"}, Row{"2", "added"}, Row{"3", "same"})
	want := map[job.WriteMode]struct {
		first  Row
		counts []int
	}{
		job.Insert:  {Row{"1", "old", "set"}, []int{1, 0, 2}},
		job.Ignore:  {Row{"1", "old", "set"}, []int{1, 2, 0}},
		job.Replace: {Row{"1", "new", "default"}, []int{3, 0, 0}},
		job.Update:  {Row{"1", "new", "set"}, []int{3, 0, 0}},
	}[mode]
	Equal(t, "written, skipped, dirty", []int{result.Written, result.Skipped, len(result.Dirty)}, want.counts)
	Equal(t, "rows", s.read(t, 1).Rows, []Row{want.first, {"2", "added", "default"}, {"3", "same", "default"}})
}

func (d Database) isolation(t *testing.T, mode job.WriteMode) {
	e := d.New(t, "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20) DEFAULT 'default' NOT NULL, CHECK (v <> 'bad'))")
	s := d.store(e, "t", func(w *job.SQLWriter) { w.Mode = mode })
	rows := Numbered(250)
	var good, bad, dirty []Row
	for i, row := range rows {
		if v, ok := map[int]string{0: Null, 1: "bad", 57: "bad", 99: Null, 249: "bad"}[i]; ok {
			row[1], bad = v, append(bad, row)
		} else {
			good = append(good, row)
		}
	}
	result, _ := s.write(t, 2, pair(), rows...)
	for _, row := range result.Dirty {
		dirty = append(dirty, row.Row)
	}
	Equal(t, "dirty rows", Sorted(dirty), Sorted(bad))
	Equal(t, "rows", s.read(t, 1).Rows, Sorted(good))
}

func (d Database) order(t *testing.T) {
	e := d.New(t, "CREATE TABLE t"+pairColumns, "CREATE TABLE log (id INTEGER PRIMARY KEY, n INTEGER)", "INSERT INTO t VALUES (1, 'old')")
	s := d.store(e, "t", func(w *job.SQLWriter) {
		w.PreSQL = []string{"INSERT INTO log SELECT 1, count(*) FROM @table", "DELETE FROM @table", "INSERT INTO log SELECT 2, count(*) FROM @table"}
		w.PostSQL = []string{"INSERT INTO log SELECT 3, count(*) FROM @table"}
	})
	_, plan, err := s.check(t, pair())
	if err != nil {
		t.Fatal(err)
	}
	Mentions(t, strings.Join(plan.Steps, "\n"), "DELETE FROM t", "SELECT 3")
	log := d.store(e, "log", nil)
	Equal(t, "log after Check", log.read(t, 1).Rows, nil)
	s.write(t, 3, pair(), Numbered(350)...)
	Equal(t, "log", log.read(t, 1).Rows, []Row{{"1", "1"}, {"2", "0"}, {"3", "350"}})
}

func (d Database) created(t *testing.T) {
	s := d.store(d.New(t), "t", func(w *job.SQLWriter) { w.PreSQL = []string{"CREATE TABLE @table" + pairColumns} })
	s.write(t, 2, pair(), Numbered(3)...)
	Equal(t, "rows", s.read(t, 1).Rows, Numbered(3))
}

func (d Database) columnCount(t *testing.T) {
	e := d.New(t, "CREATE TABLE t"+pairColumns, "INSERT INTO t VALUES (1, 'old')")
	for _, columns := range [][]string{{"*"}, {"id", "v"}} {
		s := d.store(e, "t", func(w *job.SQLWriter) { w.Columns, w.PreSQL = columns, []string{"DELETE FROM t"} })
		_, _, err := s.check(t, Schema("id int", "v string", "extra int"))
		Mentions(t, err, "3 columns", "takes 2")
		Equal(t, "rows", s.read(t, 1).Rows, []Row{{"1", "old"}})
	}
}

func (d Database) severalTables(t *testing.T) {
	from := d.New(t, "CREATE TABLE a"+pairColumns, "CREATE TABLE b"+pairColumns, "INSERT INTO a VALUES (1, 'a')", "INSERT INTO b VALUES (2, 'b')")
	to := d.New(t, "CREATE TABLE x"+pairColumns, "CREATE TABLE y"+pairColumns, "CREATE TABLE z"+pairColumns,
		"INSERT INTO x VALUES (9, 'old')", "INSERT INTO y VALUES (9, 'old')")
	copyTo := func(tables string) error {
		env, _ := NewEnv(2)
		target := d.store(to, tables, func(w *job.SQLWriter) { w.PreSQL = []string{"DELETE FROM @table"} })
		_, err := Copy(t.Context(), Must(d.store(from, "a,b", nil).Source(env)), Must(target.Target(env)), 2)
		return err
	}
	Mentions(t, copyTo("x,y,z"), "3 tables")
	for _, tables := range []string{"x,y", "z"} {
		if err := copyTo(tables); err != nil {
			t.Fatal(err)
		}
	}
	for table, want := range map[string][]Row{"x": {{"1", "a"}}, "y": {{"2", "b"}}, "z": {{"1", "a"}, {"2", "b"}}} {
		Equal(t, "table "+table, d.store(to, table, nil).read(t, 1).Rows, want)
	}
}

func (d Database) nullKeys(t *testing.T) {
	s, rows := d.store(d.New(t, "CREATE TABLE t (id INTEGER, v VARCHAR(20))"), "t", nil), Numbered(900)
	for i, row := range rows {
		row[0] = []string{Null, "7", row[0], "-" + row[0] + "000000"}[i%4]
	}
	s.write(t, 1, pair(), rows...)
	result := s.read(t, 4)
	Equal(t, "rows", result.Rows, Sorted(rows))
	if len(result.Splits) < 4 {
		t.Errorf("%d splits for 4 channels", len(result.Splits))
	}
}
