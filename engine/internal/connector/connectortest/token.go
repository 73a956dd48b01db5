package connectortest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// runTokens tests what a cluster needs of a ledger.
func (d Database) runTokens(t *testing.T) {
	t.Run("generations", d.generations)
	t.Run("fencing by attempt", func(t *testing.T) { d.fencingOf(t, d.Attempt(1, lateAttempt), d.Attempt(1, lateAttempt+1)) })
	t.Run("a token that is not later disturbs nothing", d.undisturbed)
	if !d.Exclusive {
		t.Run("a later attempt gets past a frozen one", d.frozen)
	}
	if _, ok := d.Target(t, d.New(t), job.SQLWriter{}).(connector.Joinable); ok {
		t.Run("joiners of a native job", d.joinNative)
		t.Run("joiners of a DataX job", d.joinDataX)
	}
}

// lateAttempt does not fit 32 bits.
const lateAttempt = 1 << 40

// Attempt returns a database whose targets claim with a token.
func (d Database) Attempt(generation, attempt int64) Database {
	open := d.NewTarget
	d.NewTarget = func(w job.Writer, env connector.Env) (connector.Target, error) {
		env.Token = &connector.Token{Generation: generation, Attempt: attempt}
		return open(w, env)
	}
	return d
}

// tryClaim gives up on a claim that waits for what will not end before it does.
func (d Database) tryClaim(t *testing.T, e job.Endpoint, id string) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return As[connector.Ledger](t, d.Target(t, e, job.SQLWriter{})).Claim(ctx, id)
}

func isFenced(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, connector.ErrFenced) {
		t.Errorf("%s gave %v", what, err)
	}
}

// amid writes a row, and calls meanwhile before that commits.
func amid(t *testing.T, w connector.Writer, row Row, meanwhile func()) error {
	_, err := As[connector.Committer](t, w).WriteWith(t.Context(), 0, Batch(t, pair(), row), func(connector.Outcome) ([]connector.Entry, error) {
		meanwhile()
		return []connector.Entry{entry("at/"+row[0], row[1])}, nil
	})
	return err
}

func (d Database) generations(t *testing.T) {
	e, id := d.New(t), newJob()
	fence := As[connector.Fence](t, d.Target(t, e, job.SQLWriter{}))
	generation := func() int64 { return Must(fence.Generation(t.Context(), id)) }
	Equal(t, "before any run", generation(), 0)
	Equal(t, "objects", d.objects(t, e), nil)
	_, given := d.Attempt(7, lateAttempt).claim(t, e, id, job.SQLWriter{})
	Equal(t, "after a claim with a token", generation(), 7)
	Equal(t, "another job's", Must(fence.Generation(t.Context(), newJob())), 0)
	_, local := d.claim(t, e, id, job.SQLWriter{})
	Equal(t, "after a local run", generation(), 8)
	isFenced(t, "a commit after that", given.Commit(t.Context(), entry("a", "")))
	isFenced(t, "the same claim again", given.Claim(t.Context(), id))
	OK(t, d.Attempt(8, 1).tryClaim(t, e, id))
	isFenced(t, "the local run's commit", local.Commit(t.Context(), entry("a", "")))
}

func (d Database) undisturbed(t *testing.T) {
	e, id := d.New(t, "CREATE TABLE t"+pairColumns), newJob()
	holder, _ := d.Attempt(3, lateAttempt).claim(t, e, id, Into(job.RefuseRows, "t"))
	others := func() {
		isFenced(t, "an earlier attempt's claim", d.Attempt(3, lateAttempt-1).tryClaim(t, e, id))
		isFenced(t, "an earlier generation's claim", d.Attempt(2, lateAttempt+1).tryClaim(t, e, id))
		OK(t, d.Attempt(3, lateAttempt).tryClaim(t, e, id))
		Equal(t, "generation", Must(As[connector.Fence](t, d.Target(t, e, job.SQLWriter{})).Generation(t.Context(), id)), 3)
	}
	w := start(t, holder)
	if d.Exclusive {
		others()
		others = func() {}
	}
	OK(t, amid(t, w, Row{"1", "kept"}, others))
	Equal(t, "rows", d.rowsOf(t, e, "t"), []Row{{"1", "kept"}})
}

func (d Database) frozen(t *testing.T) {
	e, id, options := d.New(t, "CREATE TABLE t"+pairColumns), newJob(), Into(job.RefuseRows, "t")
	earlier, _ := d.Attempt(1, 1).claim(t, e, id, options)
	if amid(t, start(t, earlier), Row{"1", "earlier"}, func() { OK(t, d.Attempt(1, 2).tryClaim(t, e, id)) }) == nil {
		t.Error("the earlier attempt has committed")
	}
	later, ledger := d.Attempt(1, 2).claim(t, e, id, options)
	OK(t, amid(t, start(t, later), Row{"1", "later"}, func() {}))
	Equal(t, "rows", d.rowsOf(t, e, "t"), []Row{{"1", "later"}})
	Equal(t, "entries", Must(ledger.Entries(t.Context(), id, "at/")), []connector.Entry{entry("at/1", "later")})
}

func (d Database) joinNative(t *testing.T) {
	for existing, setUp := range map[job.Existing][]string{
		job.RefuseRows:   nil,
		job.TruncateRows: {"CREATE TABLE t" + pairColumns, "INSERT INTO t VALUES (9, 'old')"},
	} {
		e := d.New(t, append(setUp, "CREATE TABLE log (step VARCHAR(20))")...)
		d.join(t, e, Into(existing, "t"), []job.Connection{{Endpoint: e}})
	}
}

func (d Database) joinDataX(t *testing.T) {
	e := d.New(t, "CREATE TABLE log (step VARCHAR(20))")
	options := job.SQLWriter{Columns: []string{"*"}, PreSQL: []string{"DROP TABLE IF EXISTS @table", "CREATE TABLE @table" + pairColumns}}
	d.join(t, e, options, []job.Connection{{Endpoint: e, Tables: []string{"t"}}})
}

// join has two more processes come, write and go, all within one transaction of the first.
func (d Database) join(t *testing.T, e job.Endpoint, options job.SQLWriter, connections []job.Connection) {
	id, ctx, rows := newJob(), t.Context(), Numbered(5)
	options.Connections, options.Mode = connections, job.Insert
	options.PreSQL = append(options.PreSQL, "INSERT INTO log VALUES ('pre')")
	options.PostSQL = []string{"INSERT INTO log SELECT CONCAT('post ', COUNT(*)) FROM t"}
	process := func() (connector.Target, connector.Writer) {
		target := Must(d.Attempt(1, lateAttempt).NewTarget(job.Writer{Kind: d.Kind, SQL: &options}, resuming()))
		t.Cleanup(func() { _ = target.Close() })
		OK(t, As[connector.Ledger](t, target).Claim(ctx, id))
		return target, start(t, target)
	}
	first, w := process()
	OK(t, amid(t, w, rows[0], func() {}))
	OK(t, amid(t, w, rows[1], func() {
		var joiners sync.WaitGroup
		for _, row := range rows[2:4] {
			joiners.Go(func() {
				joiner, w := process()
				OK(t, errors.Join(amid(t, w, row, func() {}), w.Close(), joiner.Close()))
			})
		}
		joiners.Wait()
	}))
	OK(t, amid(t, w, rows[4], func() {}))
	OK(t, first.Finish(ctx))
	Equal(t, "rows", d.rowsOf(t, e, "t"), rows)
	Equal(t, "log", d.rowsOf(t, e, "log"), []Row{{"post 5"}, {"pre"}})
	Equal(t, "entries", len(Must(As[connector.Ledger](t, first).Entries(ctx, id, "at/"))), len(rows))
}
