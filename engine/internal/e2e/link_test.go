package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/link"
	"github.com/millrace-sync/millrace/engine/internal/link/linktest"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/runner"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
	"github.com/millrace-sync/millrace/hostabi"
)

// farSite is a link to the site "far", within the test's process.
type farSite struct {
	*linktest.Network
	t     *testing.T
	sites *link.Sites
	env   connector.Env
	log   *ct.Capture
	hooks bulk.Hooks
	spy   tailSpy
}

// tailSpy watches the tails of jobs. part is told of each before its use, and receipt gives what to call with each receipt.
type tailSpy struct {
	part    func(*connector.Part)
	receipt func() func()
}

type (
	spiedSites struct {
		*link.Sites
		spy tailSpy
	}
	spiedLog struct {
		connector.Log
		spy tailSpy
	}
	spiedTail struct {
		connector.Tail
		spy tailSpy
	}
)

func (s spiedSites) Log(r job.Reader, env connector.Env) (connector.Log, error) {
	l, err := s.Sites.Log(r, env)
	return spiedLog{l, s.spy}, err
}

func (l spiedLog) Tail(ctx context.Context, from connector.Position, options connector.TailOptions) (connector.Tail, error) {
	tail, err := l.Log.Tail(ctx, from, options)
	return spiedTail{tail, l.spy}, err
}

func (t spiedTail) Part(ctx context.Context) (*connector.Part, error) {
	part, err := t.Tail.Part(ctx)
	if part != nil {
		t.spy.part(part)
	}
	return part, err
}

func (t spiedTail) Receipt() func() {
	spied, receipt := t.spy.receipt(), t.Tail.(connector.Prefetcher).Receipt()
	return func() { spied(); receipt() }
}

func newFarSite(t *testing.T, roundTrip time.Duration) *farSite {
	f := &farSite{Network: linktest.New(t, roundTrip), t: t, spy: tailSpy{func(*connector.Part) {}, func() func() { return func() {} }}}
	f.env, f.log = ct.NewEnv(1)
	f.sites = link.New("near", f.Reach, f.env.Log)
	f.env.Sites = f.sites
	t.Cleanup(func() { _ = f.sites.Close() })
	return f
}

// farReader returns a reader whose connections are at the far site.
func farReader(kind string, options job.SQLReader) job.Reader {
	connections := options.Connections
	options.Connections = nil
	for _, c := range connections {
		c.Site = "far"
		options.Connections = append(options.Connections, c)
	}
	return job.Reader{Kind: kind, SQL: &options}
}

func (f *farSite) openLog(db *testdb.Database) connector.Log {
	l := ct.Must(kinds.NewLog(farReader(job.KindMySQL, *readsOf(db.URL())), f.env))
	f.t.Cleanup(func() { _ = l.Close() })
	return l
}

type noDirtyRows struct{}

func (noDirtyRows) Clear() error             { return nil }
func (noDirtyRows) Sync() error              { return nil }
func (noDirtyRows) Keep(row dirty.Row) error { return fmt.Errorf("a dirty row: %+v", row) }

// run runs a job of one pipeline from the far site, until it is idle.
func (f *farSite) run(source, target *testdb.Database, keys string) {
	f.t.Helper()
	text := fmt.Sprintf("name: %s\nresume: true\ndatasources: {far: {url: %q, site: far}}\npipelines:\n- {from: far, to: %q, %s}", target.Name, source.URL(), target.URL(), keys)
	spec, _, err := job.Load("job.yaml", []byte(text), job.Options{Readers: kinds.Readers(), Writers: kinds.Writers()})
	ct.OK(f.t, err)
	spec.UntilIdle = spec.Follows()
	ctx, cancel := context.WithTimeout(f.t.Context(), followPatience)
	defer cancel()
	host := plugin.NewHost(plugin.Options{Log: slog.New(slog.DiscardHandler)})
	defer func() { _ = host.Close(ctx) }()
	cluster := bulk.Cluster{Sites: spiedSites{f.sites, f.spy}, Folders: f.sites}
	j := ct.Must(runner.New(ctx, spec, bulk.Options{Log: f.env.Log, Stdout: io.Discard, Plugins: host, Cluster: cluster, Hooks: f.hooks}))
	unwatched := func() func() { return func() {} }
	if err := j.Run(ctx, noDirtyRows{}, runner.Watcher{Copying: unwatched, Following: unwatched}, new(console.Result)); err != nil {
		f.t.Fatalf("%v\n%s", err, f.log)
	}
}

func (f *farSite) cutOften(seed uint64, cuts, most int) {
	random, budgets := rand.New(rand.NewPCG(seed, 0)), make([]int, cuts)
	for i := range budgets {
		budgets[i] = random.IntN(most)
	}
	f.CutAfter(budgets...)
}

func (f *farSite) expectCuts(least int) {
	f.t.Helper()
	if cuts := f.Dials() - 1; cuts < least {
		f.t.Errorf("the link was cut only %d times", cuts)
	}
}

func TestSourcesPassTheReadingSuiteThroughALink(t *testing.T) {
	t.Parallel()
	for kind, flavor := range map[string]testdb.Flavor{job.KindMySQL: testdb.MariaDB, job.KindPostgres: testdb.Postgres} {
		t.Run(kind, func(t *testing.T) {
			f, rows := newFarSite(t, 0), ct.Numbered(2500)
			options := readsOf(servers.Get(t, flavor).Target.NewDatabase(t, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20)); INSERT INTO t"+counting(len(rows), "#, 'row #'")).URL())
			options.Reads = []job.TableRead{{Name: job.Name{Table: "t"}, SplitKey: "id"}}
			open := func(env connector.Env) (connector.Source, error) {
				env.Sites, env.Progress.Resume = f.sites, true
				return kinds.NewSource(farReader(kind, *options), env)
			}
			ct.RunSource(t, open, func(int) []ct.Row { return rows })
			source := ct.Must(open(f.env))
			defer source.Close()
			ct.Equal(t, "rows", ct.Cursors(t, source, source), ct.Sorted(rows))
			ct.Equal(t, "connections", f.Dials(), 1)
		})
	}
}

func TestEveryMySQLValueIsCopiedThroughALink(t *testing.T) {
	t.Parallel()
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		source, target := pair.Source.NewDatabase(t, testdb.TypesSQL, "CREATE TABLE plain (id INT) ENGINE = MyISAM"), pair.Target.NewDatabase(t)
		f := newFarSite(t, 0)
		f.run(source, target, "tables: ['*']")
		target.ExpectSame(source, "types")
		ct.Equal(t, "the far end's warnings", strings.Count(f.log.String(), "WARN msg=\"a snapshot cannot hold"), 1)
	})
}

func TestALinkKeepsEveryLoggedValueAndLookup(t *testing.T) {
	eachShadow(t, func(t *testing.T, s *shadow) {
		s.Log = newFarSite(t, 0).openLog(s.db)
		s.throughAllChanges(testdb.TypesSQL)
		ct.Equal(t, "site", s.Endpoint().Site, "far")
	})
}

func TestPostgresIsCopiedThroughALinkThatIsCut(t *testing.T) {
	t.Parallel()
	f := newFarSite(t, 0)
	source, target := twoPostgres(t, testdb.PostgresTypesSQL+`CREATE TABLE keyed AS SELECT n AS id, md5(n::text) AS v FROM generate_series(1, 30000) n;
		ALTER TABLE keyed ADD PRIMARY KEY (id), ALTER v SET DEFAULT ''`, "")
	f.cutOften(1, 8, 100_000)
	f.run(source, target, "tables: ['*']")
	sameText(t, source, target, "types", "keyed")
	target.Expect("SELECT column_default FROM information_schema.columns WHERE table_name = 'keyed' AND column_name = 'v'", "''::text")
	f.expectCuts(4)
	f.CutAfter()

	// Rows that move between two snapshots would be in two splits by position, or in none.
	source.Run("CREATE TABLE loose AS SELECT * FROM keyed; ANALYZE loose")
	options := readsOf(source.URL())
	options.Reads, options.SplitFactor = []job.TableRead{{Name: job.Name{Table: "loose"}}}, 2
	loose := ct.Must(kinds.NewSource(farReader(job.KindPostgres, *options), f.env))
	defer loose.Close()
	out := connector.NewOutput(cellSink{}, new(hostabi.Batch), ct.Must(loose.Tables(t.Context()))[0].Schema, 4096, 1<<20)
	splits, reader := ct.Must(loose.Splits(t.Context(), 0, 2)), ct.Must(loose.Open(t.Context()))
	defer reader.Close()
	ct.OK(t, reader.Read(t.Context(), splits[0], out))
	f.Cut()
	err := connector.ErrInterrupted
	for errors.Is(err, connector.ErrInterrupted) {
		err = reader.Read(t.Context(), splits[1], out)
	}
	ct.Equal(t, fmt.Sprint("start again, after ", err), errors.Is(err, connector.ErrStartAgain), true)
}

// The first cut falls in the snapshot, and the rest among rows, lookups and DDL.
func TestAPipelineIsExactThroughALinkThatIsCut(t *testing.T) {
	t.Parallel()
	f, rig := newFarSite(t, time.Millisecond), newFollowRig(t, servers.Get(t, testdb.MariaDB), workloadTables(), "")
	cut := sync.OnceFunc(f.Cut)
	f.hooks.AtStage = func(s bulk.Stage) {
		if s == bulk.AfterRead {
			cut()
		}
	}
	f.run(rig.source, rig.target, "follow: true")
	ct.Mentions(t, f.log.String(), "the snapshot is lost: the link to the site far was cut")

	w, conn := newWorkload(rig.source, 1, ""), ct.Must(rig.source.Conn(t.Context()))
	defer conn.Close()
	succeeds(t, playStatements(conn, []string{"SET binlog_row_image = MINIMAL"}))
	for range 80 {
		succeeds(t, playStatements(conn, w.next()), playStatements(conn, w.nextXA()))
	}
	rig.source.Run("CREATE TABLE made (id INT PRIMARY KEY); INSERT INTO made VALUES (1); ALTER TABLE made ADD v VARCHAR(3) NOT NULL DEFAULT '';" +
		"RENAME TABLE made TO kept; INSERT INTO kept VALUES (2, 'b')")
	f.cutOften(2, 6, 5000)
	f.run(rig.source, rig.target, "follow: true")
	rig.same()
	f.expectCuts(4)
}

func TestACutWhileDDLIsWordedIsNoRefusal(t *testing.T) {
	t.Parallel()
	f, rig := newFarSite(t, 0), newFollowRig(t, servers.Get(t, testdb.MariaDB), feedTable, "")
	const keys = "follow: true, skip: {ddl_errors: true}"
	f.run(rig.source, rig.target, keys)
	rig.source.Run("ALTER TABLE t ADD w INT")
	cut := sync.OnceFunc(f.Cut)
	f.spy.part = func(*connector.Part) { cut() }
	f.run(rig.source, rig.target, keys)
	rig.same()
	ct.Equal(t, "connections", f.Dials(), 2)
}

func TestAPipelineAcknowledgesOnlyWhatIsCommitted(t *testing.T) {
	t.Parallel()
	f, rig := newFarSite(t, 0), newFollowRig(t, servers.Get(t, testdb.MariaDB), feedTable, "")
	const keys, rows = "follow: true, load: {batch_rows: 2}", 12
	f.run(rig.source, rig.target, keys)
	for id := range rows {
		rig.source.Run(fmt.Sprintf("INSERT INTO t VALUES (%d, '')", id))
	}
	var given int
	var acknowledged sync.Map
	f.spy.part = func(*connector.Part) { given++ }
	f.spy.receipt = func() func() {
		want := given
		return func() {
			acknowledged.Store(want, true)
			if got, err := testdb.Lines(rig.target.DB, "SELECT id FROM t"); len(got) < want {
				t.Errorf("%d rows are acknowledged, and %d committed (%v)", want, len(got), err)
			}
		}
	}
	f.run(rig.source, rig.target, keys)
	if _, all := acknowledged.Load(rows); !all {
		t.Error("the last row was never acknowledged")
	}
}

func TestAFarTailWaitsForCommitsBetweenTransactions(t *testing.T) {
	t.Parallel()
	pair := servers.Get(t, testdb.MariaDB)
	f, rig := newFarSite(t, 0), newFollowRig(t, pair, feedTable, "")
	from, to := newFolder(t, "a.txt"), t.TempDir()
	rig.source.Run(otterTables + testdb.Definition(attachedRows))
	keys := fmt.Sprintf("follow: true, load: {buffer_bytes: 1KiB}, tables: [t, {from: docs, files: {from: %q, to: %q, columns: [path]}}]", from, to)
	f.run(rig.source, rig.target, keys)
	feed := newFeed(t, rig.source)
	// Each is larger than the window, and the marker plugin drops the first.
	const large = "INSERT INTO t SELECT %d + seq, REPEAT('a', 1 << 20) FROM seq_1_to_18;"
	rig.source.Run(fmt.Sprintf("BEGIN; UPDATE retl_mark SET CHANNEL_INFO = '_SYNC';"+large+"COMMIT;"+large+"DELETE FROM t WHERE id = 1; INSERT INTO docs VALUES (1, 'a.txt', 0)", 100, 0))
	l := f.openLog(rig.source)
	history := ct.Must(l.Define(t.Context(), feed.at, nil, feed.tracks))
	tail := ct.Must(l.Tail(t.Context(), feed.at, connector.TailOptions{History: history, Tracks: feed.tracks, Wants: feed.wants, Holds: 1}))
	defer tail.Close()
	for range 2 {
		ct.Equal(t, "a transaction", ct.Must(tail.Next(t.Context(), followPatience)) != nil, true)
		for ct.Must(tail.Part(t.Context())) != nil {
		}
		ct.Equal(t, "a transaction before the last is committed", ct.Must(tail.Next(t.Context(), 100*time.Millisecond)), nil)
		tail.(connector.Prefetcher).Receipt()()
	}
	f.run(rig.source, rig.target, keys)
	rig.target.Expect("SELECT COUNT(*), MIN(id), MAX(id) FROM t WHERE v = REPEAT('a', 1 << 20)", "17|2|18")
	expectFiles(t, to, "a.txt")
}

func TestASourceThatIsAwayAfterACutIsWaitedFor(t *testing.T) {
	t.Parallel()
	f, db := newFarSite(t, 0), servers.Get(t, testdb.MariaDB).Source.NewDatabase(t, feedTable)
	relay := ct.Must(testdb.StartRelay(db.Server.Addr(), 0))
	defer relay.Close()
	options := readsOf(strings.Replace(db.URL(), db.Server.Addr(), relay.Addr(), 1))
	options.Reads = []job.TableRead{{Name: job.Name{Table: "t"}}}
	source := ct.Must(kinds.NewSource(farReader(job.KindMySQL, *options), f.env))
	defer source.Close()
	ct.Must(source.Tables(t.Context()))
	relay.SetDown(true)
	for f.Cut(); f.Dials() < 2; {
		if _, err := source.Splits(t.Context(), 0, 1); !errors.Is(err, connector.ErrInterrupted) {
			t.Fatal("the error is final: ", err)
		}
	}
	relay.SetDown(false)
	ct.Must(source.Splits(t.Context(), 0, 1))
}

// The far end after a cut may be at a standby that lacks what the tail has given.
func TestOnlyATailsOwnFarEndLooksRowsUp(t *testing.T) {
	t.Parallel()
	f, db := newFarSite(t, 0), servers.Get(t, testdb.MariaDB).Source.NewDatabase(t, feedTable+"; INSERT INTO t VALUES (1, 'a')")
	feed, l := newFeed(t, db), f.openLog(db)
	history := ct.Must(l.Define(t.Context(), feed.at, nil, feed.tracks))
	tail, table := ct.Must(l.Tail(t.Context(), feed.at, connector.TailOptions{History: history, Tracks: feed.tracks, Wants: feed.wants})), ct.Must(l.Tables(history))[0]
	var keys, out hostabi.Batch
	keys.Reset(&hostabi.Schema{Fields: table.Schema.Fields[:1]})
	out.Reset(table.Schema)
	keys.Rows = 1
	ct.OK(t, keys.Columns[0].AppendText([]byte("1")))
	for f.Cut(); f.Dials() < 2; {
		if _, err := l.Find(t.Context(), table, &keys, &out); !errors.Is(err, connector.ErrInterrupted) {
			t.Fatal("a lookup after the cut: ", err)
		}
	}
	ct.OK(t, tail.Close())
	ct.Equal(t, "places", ct.Must(l.Find(t.Context(), table, &keys, &out)), []int{0})
}
