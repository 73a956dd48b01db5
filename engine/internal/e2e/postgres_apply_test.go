package e2e_test

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
	"github.com/millrace-sync/millrace/hostabi"
)

func suiteOfKind(kind string) ct.Database {
	return ct.Database{Kind: kind, NewSource: kinds.NewSource, NewTarget: kinds.NewTarget}
}

func postgresFollower(t *testing.T, urls ...string) *ct.Follower {
	return suiteOfKind(job.KindPostgres).Follower(t, job.Endpoint{URLs: urls}, "")
}

func TestPostgresAppliesToUnusualTables(t *testing.T) {
	db := newPostgres(t, `CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text, kept text NOT NULL, loud text GENERATED ALWAYS AS (upper(v)) STORED);
		INSERT INTO orders (v, kept) VALUES ('a', 'kept');
		CREATE TABLE late (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text); CREATE UNIQUE INDEX ON late (lower(v));
		CREATE TABLE parts (id int, doc json, code char(4), at point) PARTITION BY LIST (id);
		CREATE TABLE one PARTITION OF parts FOR VALUES IN (1); CREATE TABLE two PARTITION OF parts FOR VALUES IN (2)`)
	f, pair := postgresFollower(t, db.URL()), ct.Schema("ID int", "v string")
	orders, late, parts := f.Table("Orders", pair), f.Table("late", pair), f.Table("parts", ct.Schema("id int", "doc string", "code string", "at string"))
	ct.Equal(t, "what is bound", []any{orders.Name, orders.Tangled, late.Tangled}, []any{job.Name{Database: "public", Table: "orders"}, false, true})
	spaced, tight, other := ct.Row{"1", `{"a": 1}`, "ab  ", "(1,2)"}, ct.Row{"1", `{"a":1}`, "ab  ", "(1,2)"}, ct.Row{"2", "null", ct.Null, ct.Null}
	f.Take(orders.Upsert(ct.Row{"1", "b"}), late.Upsert(ct.Row{"1", "a"}), late.Upsert(ct.Row{"1", "b"}, ct.Row{"2", "c"}), parts.Insert(spaced, tight, other, other), parts.Delete(tight, other))
	ct.Equal(t, "a deferred key is checked at once", f.Refused(late.Insert(ct.Row{"2", "d"})).Duplicate, true)
	f.Take()
	f.Holds("orders", ct.Row{"1", "b", "kept", "B"})
	f.Holds("late", ct.Row{"1", "b"}, ct.Row{"2", "c"})
	f.Holds("parts", spaced, other)

	f.Table("late", pair)
	_, err := f.Bind(t.Context(), job.Name{Table: "LATE"}, pair)
	ct.Equal(t, "a second table that is spelt alike is missing", errors.Is(err, connector.ErrNoTable), true)

	f.Take(f.Table("Orders", ct.Schema("id int", "kept string")).Insert(ct.Row{"70", "x"}))
	ct.OK(t, ct.As[connector.Target](t, f.Applier).Close())
	db.Expect("INSERT INTO orders (kept) VALUES ('') RETURNING id", "71")
}

func TestPostgresFindsWhatItRounded(t *testing.T) {
	db := newPostgres(t, "CREATE TABLE keyed (n numeric(5,1) PRIMARY KEY, v varchar(3)); CREATE TABLE loose (n numeric(5,1), v varchar(3))")
	schema := ct.Schema("n decimal", "v string")
	schema.Fields[0].Sized, schema.Fields[0].Size, schema.Fields[0].Scale = true, 5, 2
	_, err := postgresFollower(t, db.URL()).Bind(t.Context(), job.Name{Table: "keyed"}, schema)
	ct.Mentions(t, err, "would be rounded")
	f := suiteOfKind(job.KindPostgres).Follower(t, job.Endpoint{URLs: []string{db.URL()}}, "", func(w *job.SQLWriter, _ *job.Follow) { w.Exact = false })
	keyed, loose, row := f.Table("keyed", schema), f.Table("loose", schema), ct.Row{"1.26", "abc  "}
	ct.Equal(t, "rounded", ct.Must(f.Lane.Apply(t.Context(), []connector.Step{keyed.Insert(row), loose.Insert(row)})), 4)
	ct.Equal(t, "longer text is another value", f.Refused(loose.Delete(ct.Row{"1.26", "abcd"})).Missing, true)
	f.Take(keyed.Delete(row), loose.Delete(row))
	db.Expect("TABLE keyed UNION ALL TABLE loose")
}

func TestPostgresLanesGoOnAfterAFailure(t *testing.T) {
	db, ctx := newPostgres(t, "CREATE TABLE t (id int PRIMARY KEY)"), t.Context()
	f := postgresFollower(t, db.URL()+"?options="+url.PathEscape("-c lock_timeout=200"))
	s, other := f.Table("t", ct.Schema("id int")), f.OpenLane()
	defer other.Close()
	first := []connector.Step{s.Insert(ct.Row{"1"})}
	ct.Must(f.Lane.Apply(ctx, first))
	_, err := other.Apply(ctx, []connector.Step{s.Insert(ct.Row{"2"}), first[0]})
	ct.Equal(t, fmt.Sprint(err, " is contention"), errors.Is(err, connector.ErrContended), true)
	ct.OK(t, other.Commit(ctx))

	db.Expect("SELECT pg_terminate_backend(pid, 60000)::text FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'", "true")
	_, err = f.Lane.Apply(ctx, []connector.Step{s.Insert(ct.Row{"3"})})
	ct.Equal(t, fmt.Sprint(err, " may pass"), errors.Is(err, connector.ErrInterrupted), true)
	f.Take(s.Insert(ct.Row{"4"}))
	f.Holds("t", ct.Row{"4"})
}

func TestPostgresKeepsKeysInForceForAPlainAccount(t *testing.T) {
	db := newPostgres(t, "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent); CREATE TABLE closed (id int)")
	db.Run(fmt.Sprintf("CREATE ROLE %s_user LOGIN PASSWORD 'pw'; GRANT CREATE ON DATABASE %[1]s TO %[1]s_user; GRANT ALL ON child TO %[1]s_user; GRANT INSERT ON closed TO %[1]s_user", db.Name))
	f := suiteOfKind(job.KindPostgres).Follower(t, job.Endpoint{URLs: []string{db.URL()}, User: db.Name + "_user", Password: "pw"}, "")
	orphan := f.Table("child", ct.Schema("id int")).Insert(ct.Row{"1"})
	orphan.Unchecked = true
	ct.Mentions(t, f.Refused(orphan), "foreign key")
	_, err := f.Bind(t.Context(), job.Name{Table: "closed"}, ct.Schema("id int"))
	ct.Mentions(t, err, "GRANT SELECT, INSERT, UPDATE, DELETE")
}

func TestPostgresAltersAsMySQLDoesOrRefuses(t *testing.T) {
	db := newPostgres(t, `CREATE TABLE t (a int, b int, c int, d int, e int, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 2, 3, 4, 5);
		CREATE VIEW v AS SELECT c FROM t; CREATE UNIQUE INDEX partial ON t (d, e) WHERE e > 0`)
	f := postgresFollower(t, db.URL())
	alter := func(id string, changes ...connector.ColumnChange) error {
		return f.Alter(t.Context(), id, []connector.Alteration{{Kind: connector.AlterTable, Table: job.Name{Table: "T"}, Columns: changes}})
	}
	born := &connector.ColumnDefinition{Field: hostabi.Field{Name: "born", Type: hostabi.Date, NotNull: true}}
	for cause, change := range map[string]connector.ColumnChange{
		"view v": {Old: "c"}, "index partial": {Old: "d"}, "not on the calendar": {New: "born", Added: born, Fill: new("0000-00-00")},
	} {
		refusal, _ := errors.AsType[*connector.Refusal](alter(cause, connector.ColumnChange{Old: "b"}, change))
		ct.Mentions(t, refusal, cause)
	}
	ct.OK(t, alter("last", connector.ColumnChange{Old: "B"}))
	f.Holds("t", ct.Row{"1", "3", "4", "5"})
	ct.Equal(t, "key", f.Table("t", ct.Schema("a int")).Key, []int{0})
}

func TestACopyFromMySQLGivesAnAddedChildItsCascades(t *testing.T) {
	source := servers.Get(t, testdb.MariaDB).Source.NewDatabase(t, `CREATE TABLE Parent (ID int PRIMARY KEY);
		CREATE TABLE child (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES Parent (ID) ON DELETE SET NULL ON UPDATE CASCADE)`)
	for kind, urls := range map[string][]string{
		job.KindPostgres: {newPostgres(t).URL(), newPostgres(t, "CREATE TABLE parent (id int PRIMARY KEY)").URL()},
		job.KindSQLite:   {"sqlite:" + filepath.Join(t.TempDir(), "t.db")},
	} {
		for _, to := range urls {
			d, e := suiteOfKind(kind), job.Endpoint{URLs: []string{to}}
			for _, table := range []string{"Parent", "child"} {
				from := suiteOfKind(job.KindMySQL).Source(t, job.Endpoint{URLs: []string{source.URL()}}, table)
				ct.Must(ct.Copy(t.Context(), from, d.Target(t, e, ct.Into(job.RefuseRows, table)), 1))
			}
			f := d.Follower(t, e, "")
			keys := f.Table("child", ct.Schema()).ForeignKeys
			ct.Equal(t, "keys in "+kind, len(keys), 1)
			ct.Equal(t, "key in "+kind, []any{keys[0].Table, keys[0].OnDelete, keys[0].OnUpdate}, []any{f.Table("Parent", ct.Schema()).Name, "SET NULL", "CASCADE"})
		}
	}
}

func TestPostgresTargetMovesToAPromotedStandby(t *testing.T) {
	primary, ctx := ct.Must(testdb.Start(testdb.Postgres, testdb.Options{Flags: []string{"--fsync=off"}})), t.Context()
	defer primary.Close()
	ct.OK(t, primary.Run("CREATE TABLE t (id int PRIMARY KEY)"))
	standby := ct.Must(primary.StartStandby())
	defer standby.Close()
	// The standby misses every claim and row.
	standby.Kill()
	d, both := suiteOfKind(job.KindPostgres), job.Endpoint{URLs: []string{primary.URL("postgres") + "?sslmode=disable", standby.URL("postgres")}}
	hosts := job.Endpoint{URLs: []string{fmt.Sprintf("postgres://%s:%s@%s,%s/postgres?sslmode=disable", testdb.User, testdb.Password, primary.Addr(), standby.Addr())}}
	f, overtaken := d.Follower(t, hosts, ""), d.Follower(t, both, "")
	pinned := d.Follower(t, both, "", func(_ *job.SQLWriter, follow *job.Follow) { follow.Heartbeat.NoSwitch = true })
	inUse := ct.As[interface{ Endpoint() job.Endpoint }](t, f.Applier).Endpoint
	ct.Equal(t, "the server in use", inUse().URLs, both.URLs[:1])
	s := f.Table("t", ct.Schema("id int"))
	ct.Must(f.Lane.Apply(ctx, []connector.Step{s.Insert(ct.Row{"1"})}))
	ct.OK(t, f.Lane.Commit(ctx, connector.Entry{Key: "at", Value: []byte("1")}))
	second := d.Attempt(4, 2).Follower(t, both, "")
	generation := func() int64 { return ct.Must(ct.As[connector.Fence](t, second.Ledger).Generation(ctx, second.Job)) }
	ct.Equal(t, "the primary's generation", generation(), 4)
	primary.Kill()
	ct.OK(t, standby.Launch())
	ct.Equal(t, "the standby's generation", generation(), 0)

	interrupted := func(f *ct.Follower) {
		t.Helper()
		for range 5 {
			err := f.Lane.Commit(ctx, connector.Entry{Key: "at", Value: []byte("2")})
			ct.Equal(t, fmt.Sprint(err, " may pass"), errors.Is(err, connector.ErrInterrupted), true)
		}
	}
	interrupted(f)
	ct.Equal(t, "the server in use while the other is read-only", inUse().URLs, both.URLs[:1])
	ct.OK(t, standby.Run("SELECT pg_promote()"))
	interrupted(pinned)
	interrupted(f) // until it has read its progress there
	ct.Equal(t, "the server in use", inUse().URLs, []string{standby.URL("postgres") + "?sslmode=disable"})
	ct.Equal(t, "progress", ct.Must(f.Entries(ctx, f.Job, "at")), nil)
	f.Take(s.Insert(ct.Row{"1"}))
	f.Holds("t", ct.Row{"1"})

	later := d.Follower(t, both, overtaken.Job)
	interrupted(overtaken)
	ct.Must(overtaken.Entries(ctx, overtaken.Job, "at"))
	ct.Equal(t, "the earlier run is fenced", errors.Is(overtaken.Lane.Commit(ctx), connector.ErrFenced), true)
	later.Take()

	stale := d.Attempt(4, 1).Follower(t, both, second.Job)
	interrupted(second)
	ct.Must(second.Entries(ctx, second.Job, "at"))
	second.Take()
	ct.Equal(t, "the earlier attempt is fenced", errors.Is(stale.Lane.Commit(ctx), connector.ErrFenced), true)

	// A server that turns read-only is left at once.
	ct.OK(t, primary.Launch())
	ct.OK(t, errors.Join(standby.Run("ALTER SYSTEM SET default_transaction_read_only = on"), standby.Run("SELECT pg_reload_conf()")))
	for f.Lane.Commit(ctx, connector.Entry{Key: "probe"}) == nil {
	}
	interrupted(f)
	ct.Equal(t, "the server in use", inUse().URLs, both.URLs[:1])
}
