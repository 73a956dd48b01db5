package link_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/link"
	"github.com/millrace-sync/millrace/engine/internal/link/linktest"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

// rig is a link to the site "far", which has an SQLite file. The tests that need servers are in e2e.
type rig struct {
	*testing.T
	*linktest.Network
	sites *link.Sites
	env   connector.Env
	log   *ct.Capture
	db    *sql.DB
	path  string
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, path: filepath.Join(t.TempDir(), "far.db"), Network: linktest.New(t, 0)}
	r.env, r.log = ct.NewEnv(1)
	r.sites, r.db = link.New("near", r.Reach, r.env.Log), ct.Must(sql.Open("sqlite", r.path+"?_pragma=journal_mode(wal)&_pragma=synchronous(off)"))
	r.env.Sites, r.env.Progress.Resume = r.sites, true
	t.Cleanup(func() { _, _ = r.sites.Close(), r.db.Close() })
	return r
}

func readerAt(kind, url string, reads ...job.TableRead) job.Reader {
	return job.Reader{Kind: kind, SQL: &job.SQLReader{Connections: []job.Connection{{Endpoint: job.Endpoint{URLs: []string{url}, Site: "far"}}}, Reads: reads}}
}

// open makes the table t, whose v is an expression of id, and returns a source of it.
func (r *rig) open(rows int, v string, read job.TableRead) (connector.Source, connector.Table) {
	ct.Must(r.db.Exec(fmt.Sprintf(`CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT);
		WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < %d) INSERT INTO t SELECT id, %s FROM n`, rows, v)))
	read.Name.Table = "t"
	source := ct.Must(kinds.NewSource(readerAt(job.KindSQLite, "sqlite:"+r.path, read), r.env))
	r.Cleanup(func() { _ = source.Close() })
	return source, ct.Must(source.Tables(r.Context()))[0]
}

type sink struct {
	send   func(*hostabi.Batch) error
	reject func([][]byte) error
}

func (s sink) Send(b *hostabi.Batch) (*hostabi.Batch, error) { return b, s.send(b) }
func (s sink) Reject(cells [][]byte, _ string) error         { return s.reject(cells) }

func TestAStandInCanDoWhatItsKindCan(t *testing.T) {
	r := newRig(t)
	for kind, url := range map[string]string{
		job.KindMySQL: "mysql://u@127.0.0.1/d", job.KindPostgres: "postgres://u@127.0.0.1/d", job.KindOracle: "oracle://u:p@127.0.0.1/d",
		job.KindSQLite: "sqlite:a.db", job.KindDataFile: "file:a.csv",
	} {
		near, real := ct.Must(kinds.NewSource(readerAt(kind, url), r.env)), ct.Must(kinds.NewSource(readerAt(kind, url), connector.Env{Log: r.env.Log}))
		for _, able := range []reflect.Type{
			reflect.TypeFor[connector.Catalog](), reflect.TypeFor[connector.Snapshotter](), reflect.TypeFor[connector.Steadier](),
			reflect.TypeFor[connector.Marker](), reflect.TypeFor[connector.Gauge](), reflect.TypeFor[connector.Pinner](),
		} {
			ct.Equal(t, kind+" is a "+able.Name(), reflect.TypeOf(near).Implements(able), reflect.TypeOf(real).Implements(able))
		}
		ct.OK(t, near.Close())
	}
	_, err := kinds.NewSource(readerAt(job.KindMySQL, "mysql://u@127.0.0.1:port/d"), r.env)
	ct.Equal(t, "a wrong URL is refused, and connections", []any{err != nil, r.Dials()}, []any{true, 0})
}

func TestOnlyALostLinkIsWorthAnotherTry(t *testing.T) {
	for cause, passes := range map[error]bool{wire.ErrLost: true, errors.New("no certificate"): false} {
		env, _ := ct.NewEnv(1)
		env.Sites = link.New("near", func(context.Context, string) (*wire.Session, error) { return nil, cause }, env.Log)
		_, err := ct.Must(kinds.NewSource(readerAt(job.KindSQLite, "sqlite:a.db"), env)).Tables(t.Context())
		ct.Equal(t, "interrupted", errors.Is(err, connector.ErrInterrupted), passes)
		ct.Mentions(t, err, "site far", cause.Error())
	}
}

// Each try goes on from the last cursor that its sink has had, as a copy does.
func TestNoCursorPassesARowOrARejectWhereverTheLinkIsCut(t *testing.T) {
	const rows = 3000
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	source, table := r.open(rows, "iif(id % 7 < 2, CAST(x'ff' AS TEXT), hex(randomblob(20)))", job.TableRead{})
	ct.OK(t, source.(connector.Snapshotter).Snapshot(t.Context(), 1))
	reader := ct.Must(source.Open(t.Context()))
	defer reader.Close()
	var budgets []int
	for range 20 {
		budgets = append(budgets, random.IntN(8000))
	}
	r.CutAfter(budgets...)
	var split connector.Split
	seen, rejected := map[string]int{}, 0
	for err := connector.ErrInterrupted; err != nil; {
		var out *connector.Output
		var rejects []string
		commit := func(b *hostabi.Batch) error {
			for _, row := range ct.Rows(b) {
				seen[row[0]]++
			}
			for _, id := range rejects {
				seen[id]++
			}
			split.After, rejected, rejects = out.Cursor(), rejected+len(rejects), nil
			return nil
		}
		out = connector.NewOutput(sink{commit, func(cells [][]byte) error {
			if rejects = append(rejects, string(cells[0])); random.IntN(9) == 0 {
				return out.Flush()
			}
			return nil
		}}, new(hostabi.Batch), table.Schema, 23, 1<<20)
		if err = reader.Read(t.Context(), split, out); err == nil {
			_ = commit(out.Spare())
		} else if !errors.Is(err, connector.ErrInterrupted) {
			t.Fatal(err)
		}
	}
	for id := 1; id <= rows; id++ {
		ct.Equal(t, fmt.Sprint("times that row ", id, " came"), seen[fmt.Sprint(id)], 1)
	}
	ct.Equal(t, "rejects, connections and warnings", []int{rejected, r.Dials(), strings.Count(r.log.String(), "later moment than the snapshot")}, []int{857, 21, 1})
}

func TestAReaderWaitsForCommits(t *testing.T) {
	for name, c := range map[string]struct {
		v            string
		rows, window int
	}{"batches": {"'a'", 200, 128}, "bytes": {"hex(zeroblob(1 << 19))", 20, 16}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			source, table := r.open(c.rows, c.v, job.TableRead{})
			reader := ct.Must(source.Open(t.Context()))
			defer reader.Close()
			receipts, done := make(chan func(), c.rows), make(chan error, 1)
			var out *connector.Output
			out = connector.NewOutput(sink{send: func(*hostabi.Batch) error { receipts <- out.TakeReceipt(); return nil }}, new(hostabi.Batch), table.Schema, 1, 1<<30)
			go func() { done <- reader.Read(t.Context(), connector.Split{}, out) }()
			expect := func(batches int) (first, last func()) {
				for i := range batches {
					if last = <-receipts; i == 0 {
						first = last
					}
				}
				select {
				case <-receipts:
					t.Fatalf("more than %d batches have come", batches)
				case <-time.After(50 * time.Millisecond):
				}
				return first, last
			}
			first, last := expect(c.window)
			first()
			expect(1)
			last()
			ct.OK(t, <-done)
			ct.Equal(t, "further batches", len(receipts), c.rows-c.window-1)
			if raw, wire := r.sites.Traffic(); name == "bytes" && (raw < 20<<20 || wire > raw/100) {
				t.Errorf("%d bytes have travelled as %d", raw, wire)
			}
		})
	}
}

func TestAReaderHeedsNewBoundsAndOutlastsASplitThatIsGivenUp(t *testing.T) {
	r := newRig(t)
	source, table := r.open(1000, "'a'", job.TableRead{})
	reader, enough := ct.Must(source.Open(t.Context())), errors.New("enough")
	defer reader.Close()
	for range 3 {
		var out *connector.Output
		out = connector.NewOutput(sink{send: func(b *hostabi.Batch) error {
			if out.Resize(5, 1<<20); b.Rows == 5 {
				return enough
			}
			return nil
		}}, new(hostabi.Batch), table.Schema, 1, 1<<20)
		ct.Equal(t, "stopped by the sink", errors.Is(reader.Read(t.Context(), connector.Split{}, out), enough), true)
	}
	out := connector.NewOutput(sink{send: func(*hostabi.Batch) error { return nil }}, new(hostabi.Batch), table.Schema, 300, 1<<20)
	ct.OK(t, reader.Read(t.Context(), connector.Split{}, out))
	ct.Equal(t, "rows left to flush, and connections", []int{out.Spare().Rows, r.Dials()}, []int{100, 1})
}

func TestASourceIsMadeAnewAsItWas(t *testing.T) {
	r := newRig(t)
	source, table := r.open(10, "'a'", job.TableRead{Incremental: &job.Incremental{Column: "id"}})
	marker := source.(connector.Marker)
	mark := ct.Must(marker.Since(t.Context(), 0, ""))
	ct.Must(r.db.Exec("INSERT INTO t VALUES (11, 'b')"))
	ct.Must(marker.Since(t.Context(), 0, mark))
	afterCut := func(call func() error) (err error) {
		r.Cut()
		for err = connector.ErrInterrupted; errors.Is(err, connector.ErrInterrupted); {
			err = call()
		}
		return err
	}
	out := connector.NewOutput(nil, new(hostabi.Batch), table.Schema, 100, 1<<20)
	reader := ct.Must(source.Open(t.Context()))
	defer reader.Close()
	ct.OK(t, afterCut(func() error { return reader.Read(t.Context(), connector.Split{}, out) }))
	ct.Equal(t, "rows", ct.Rows(out.Spare()), []ct.Row{{"10", "a"}, {"11", "b"}})
	ct.Must(r.db.Exec("ALTER TABLE t ADD w INTEGER"))
	ct.Mentions(t, afterCut(func() error { _, err := table.Definition(t.Context()); return err }), "t has changed while the link")
}

func TestFilesGoOnAfterCutsAndStayInTheirFolder(t *testing.T) {
	r, outside, to := newRig(t), t.TempDir(), t.TempDir()
	from, large := filepath.Join(outside, "from"), make([]byte, 3<<20)
	ct.Must(rand.NewChaCha8([32]byte{}).Read(large))
	files := map[string][]byte{"large": large, "empty": {}, "small": []byte("small")}
	ct.OK(t, errors.Join(os.Mkdir(from, 0o755), os.WriteFile(filepath.Join(outside, "secret"), nil, 0o644), os.Symlink("../secret", filepath.Join(from, "link"))))
	for name, content := range files {
		ct.OK(t, os.WriteFile(filepath.Join(from, name), content, 0o640))
	}
	transfer := job.FileTransfer{From: from, To: to, Threads: 2, OnDelete: job.MirrorFiles}
	pipeline := job.Copy{Reader: readerAt(job.KindSQLite, ""), Tables: []job.TableRule{{Files: &job.Files{FileTransfer: transfer}}}}
	ct.OK(t, attach.Check(t.Context(), pipeline, r.sites))
	carriers := ct.Must(attach.Open(t.Context(), pipeline, r.sites, "test", slog.New(slog.DiscardHandler), func(attach.Counts) {}))
	defer carriers.Close()
	r.CutAfter(1<<20, 1<<20)
	faults := ct.Must(carriers[transfer].Carry(t.Context(), []string{"large", "empty", "small", "link", "../secret", "absent"}))
	ct.Equal(t, "faults and connections", []any{len(faults), faults["absent"].Missing, r.Dials()}, []any{3, true, 3})
	ct.Mentions(t, faults["link"], "leads outside the source folder")
	for name, content := range files {
		ct.Equal(t, name+" is the same", bytes.Equal(ct.Must(os.ReadFile(filepath.Join(to, name))), content), true)
	}
	if raw, _ := r.sites.Traffic(); raw > 3<<20+4096 {
		t.Errorf("%d bytes have come, so a cut has started the file again", raw)
	}

	folder := r.sites.Folder("far", from)
	defer folder.Close()
	info := ct.Must(folder.Stat(t.Context(), []string{"small"}))["small"].Info
	ct.OK(t, os.WriteFile(filepath.Join(from, "small"), []byte("another"), 0o640))
	for name, want := range map[string]string{"small": attach.ErrAgain.Error(), "../secret": "must stay", "link": "leads outside"} {
		_, err := io.ReadAll(folder.Open(t.Context(), name, info))
		ct.Mentions(t, err, want)
	}

	ct.OK(t, os.Remove(filepath.Join(from, "empty")))
	carriers[transfer].Release(t.Context(), []string{"empty", "small"})
	r.SetDown(true)
	carriers[transfer].Release(t.Context(), []string{"large"})
	ct.Equal(t, "files", ct.Must(filepath.Glob(filepath.Join(to, "[a-z]*"))), []string{filepath.Join(to, "large"), filepath.Join(to, "small")})
	r.SetDown(false)
	pipeline.Tables[0].Files.From = filepath.Join(from, "absent")
	err := attach.Check(t.Context(), pipeline, r.sites)
	for tries := 0; errors.Is(err, connector.ErrInterrupted) && tries < 100; tries++ { // it may only now find that it was cut
		err = attach.Check(t.Context(), pipeline, r.sites)
	}
	ct.Mentions(t, err, "files.from", "absent")
}

func TestDefinitionsAreFetchedAhead(t *testing.T) {
	r := newRig(t)
	var reads []job.TableRead
	for i := range 10 {
		ct.Must(r.db.Exec(fmt.Sprintf("CREATE TABLE t%d (c%[1]d TEXT DEFAULT '')", i)))
		reads = append(reads, job.TableRead{Name: job.Name{Table: fmt.Sprint("t", i)}})
	}
	source, trips := ct.Must(kinds.NewSource(readerAt(job.KindSQLite, "sqlite:"+r.path, reads...), r.env)), 0
	defer source.Close()
	for i, table := range ct.Must(source.Tables(t.Context())) {
		before, _ := r.sites.Traffic()
		column := ct.Must(table.Definition(t.Context())).Columns[0]
		ct.Equal(t, "column", []any{column.Name, column.Default}, []any{fmt.Sprint("c", i), new("")})
		if after, _ := r.sites.Traffic(); after > before {
			trips++
		}
	}
	if trips > 5 {
		t.Errorf("10 definitions have taken %d round trips", trips)
	}
}

func TestAClosedSourceHoldsNoLock(t *testing.T) {
	r := newRig(t)
	source, _ := r.open(1, "'a'", job.TableRead{})
	ct.OK(t, source.(connector.Snapshotter).Snapshot(t.Context(), 1))
	ct.OK(t, errors.Join(ct.Must(source.Open(t.Context())).Close(), source.Close()))
	ct.Must(r.db.Exec("PRAGMA journal_mode = delete")) // which needs the file to itself
}

func TestAFarEndThatGivesUpIsALostLink(t *testing.T) {
	r := newRig(t)
	source, table := r.open(200, "'a'", job.TableRead{})
	for range 100 {
		var reader connector.Reader
		for err := connector.ErrInterrupted; err != nil; {
			reader, err = source.Open(t.Context())
		}
		var out *connector.Output
		batches := 0
		out = connector.NewOutput(sink{send: func(*hostabi.Batch) error {
			out.TakeReceipt()
			if batches++; batches == 128 { // it waits for a receipt
				r.GiveUp()
			}
			return nil
		}}, new(hostabi.Batch), table.Schema, 1, 1<<20)
		if err := reader.Read(t.Context(), connector.Split{}, out); !errors.Is(err, connector.ErrInterrupted) {
			t.Fatal(err)
		}
		ct.OK(t, reader.Close())
	}
}

func TestExpectedSplitsComeTogether(t *testing.T) {
	r := newRig(t)
	var reads []job.TableRead
	for i := range 6 {
		ct.Must(r.db.Exec(fmt.Sprintf("CREATE TABLE t%d (id INTEGER PRIMARY KEY)", i)))
		reads = append(reads, job.TableRead{Name: job.Name{Table: fmt.Sprint("t", i)}})
	}
	source := ct.Must(kinds.NewSource(readerAt(job.KindSQLite, "sqlite:"+r.path, reads...), r.env))
	defer source.Close()
	ct.Must(source.Tables(t.Context()))
	ct.Must(r.db.Exec("DROP TABLE t5"))
	source.(connector.Forecaster).ExpectSplits([]int{0, 2, 3, 5})
	var asked []int
	for i := range 5 {
		before, _ := r.sites.Traffic()
		splits := ct.Must(source.Splits(t.Context(), i, 1))
		ct.Equal(t, "table", splits[0].Table, i)
		if after, _ := r.sites.Traffic(); after > before {
			asked = append(asked, i)
		}
	}
	ct.Equal(t, "tables that cost a round trip", asked, []int{0, 1, 4})
	_, err := source.Splits(t.Context(), 5, 1)
	ct.Mentions(t, err, "t5")
}
