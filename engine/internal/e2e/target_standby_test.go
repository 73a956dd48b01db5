package e2e_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// standbyRun is a run whose target has a standby. Its checkpoint is the last id that it wrote.
type standbyRun struct {
	*ct.Follower
	t *testing.T
	s ct.Steps
}

func newStandbyRun(t *testing.T, id string, urls ...string) standbyRun {
	f := applierAt(t, id, urls...)
	return standbyRun{f, t, f.Table("t", ct.Schema("id int"))}
}

func (r standbyRun) write(id string) error {
	if _, err := r.Lane.Apply(r.t.Context(), []connector.Step{r.s.Insert(ct.Row{id})}); err != nil {
		return err
	}
	return r.Lane.Commit(r.t.Context(), entryOf("at", id))
}

// checkpoint tries as often as it takes to give a server up.
func (r standbyRun) checkpoint() (at string, err error) {
	for range 5 {
		var entries []connector.Entry
		if entries, err = r.Entries(r.t.Context(), r.Job, "at"); len(entries) > 0 {
			at = string(entries[0].Value)
		}
		if !errors.Is(err, connector.ErrInterrupted) {
			break
		}
	}
	return at, err
}

func (r standbyRun) uses(s *testdb.Server) {
	r.t.Helper()
	got := r.Applier.(interface{ Endpoint() job.Endpoint }).Endpoint()
	ct.Equal(r.t, "endpoint", got, job.Endpoint{URLs: []string{"mysql://" + s.Addr() + "/shop"}, User: testdb.User, Password: testdb.Password})
}

func TestMySQLTargetMovesToItsStandby(t *testing.T) {
	for _, flavor := range testdb.Flavors() {
		t.Run(string(flavor), func(t *testing.T) {
			primary := ct.Must(testdb.StartPrimary(flavor))
			t.Cleanup(func() { _ = primary.Close() })
			standby := ct.Must(primary.StartReplica())
			t.Cleanup(func() { _ = standby.Close() })
			ct.OK(t, primary.Run("CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY)"))
			urls := []string{primary.URL("shop"), standby.URL("shop")}

			run := newStandbyRun(t, "", urls[1], urls[0])
			run.uses(primary)
			ct.OK(t, run.write("1"))
			ct.OK(t, standby.CatchUp(primary))
			ct.OK(t, standby.Run("STOP REPLICA"))
			ct.OK(t, run.write("2"))
			// The standby has no claim of these two.
			unknown, overtaken := newStandbyRun(t, "", urls...), newStandbyRun(t, "", urls...)

			attempt := func(id string, n int64) standbyRun {
				f := mysqlDatabase(nil).Attempt(4, n).Follower(t, job.Endpoint{URLs: urls}, id)
				return standbyRun{Follower: f, t: t}
			}
			second := attempt("", 2)
			ct.Equal(t, "the highest generation", ct.Must(ct.As[connector.Fence](t, second.Ledger).Generation(t.Context(), second.Job)), 4)

			primary.Kill()
			failsWith(t, "a write to a lost primary", run.write("3"), connector.ErrInterrupted)
			_, err := run.checkpoint()
			failsWith(t, "a standby that is not promoted", err, connector.ErrInterrupted)
			ct.Mentions(t, err, standby.Addr(), "read-only", primary.Addr())

			ct.OK(t, standby.Promote())
			ct.Must(run.Entries(t.Context(), "another job", ""))
			run.uses(standby)
			failsWith(t, "a write before the checkpoint is read", run.write("3"), connector.ErrInterrupted)
			failsWith(t, "a commit before the checkpoint is read", run.Commit(t.Context(), entryOf("at", "3")), connector.ErrInterrupted)
			ct.Equal(t, "the standby's checkpoint", ct.Must(run.checkpoint()), "1")
			ct.OK(t, run.write("2"))

			ct.Equal(t, "a checkpoint that the standby lacks", ct.Must(unknown.checkpoint()), "")
			ct.OK(t, unknown.write("10"))
			later := newStandbyRun(t, overtaken.Job, urls...)
			_, err = overtaken.checkpoint()
			failsWith(t, "a run with the same generation as a later one", err, connector.ErrFenced)
			ct.OK(t, later.write("20"))

			// An attempt that begins late, where the next is not known, does not outrank it.
			stale := attempt(second.Job, 1)
			ct.Must(second.checkpoint())
			ct.OK(t, second.Commit(t.Context(), entryOf("at", "30")))
			if err = stale.Commit(t.Context()); errors.Is(err, connector.ErrInterrupted) {
				err = stale.Commit(t.Context())
			}
			failsWith(t, "the earlier attempt", err, connector.ErrFenced)

			// The old primary comes back writable.
			ct.OK(t, primary.Launch())
			ct.OK(t, primary.Run("SET GLOBAL read_only = OFF"))
			run = newStandbyRun(t, run.Job, urls...)
			run.uses(standby)
			ct.OK(t, run.write("3"))
			db := standby.Open("shop")
			defer db.Close()
			ct.Equal(t, "rows", ct.Must(testdb.Lines(db, "SELECT id FROM t ORDER BY id")), []string{"1", "2", "3", "10", "20"})

			// The account could write all the same.
			ct.OK(t, standby.Run("SET GLOBAL read_only = ON"))
			err = run.write("4")
			failsWith(t, "a server that turns read-only", err, connector.ErrInterrupted)
			ct.Mentions(t, err, "read-only")
			ct.Must(run.checkpoint())
			run.uses(primary)
			ct.OK(t, run.write("4"))

			// A stored signature says that a later run has been to the server.
			ct.Must(db.Exec("UPDATE millrace.millrace_progress SET value = ? WHERE entry = 'target/run'", ct.Must(os.ReadFile("testdata/mysql-run-1.json"))))
			ct.OK(t, standby.Run("SET GLOBAL read_only = OFF; UPDATE millrace.millrace_jobs SET generation = 1"))
			ct.OK(t, primary.Run("SET GLOBAL read_only = ON"))
			failsWith(t, "a commit on a read-only server", run.Commit(t.Context()), connector.ErrInterrupted)
			_, err = run.checkpoint()
			failsWith(t, "a later run with a lower generation", err, connector.ErrFenced)
		})
	}
}

func TestMySQLTargetGivesUpASilentServer(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		db := pair.Target.NewDatabase(t, "CREATE TABLE t (id INT PRIMARY KEY)")
		for _, stays := range []bool{false, true} {
			cut, d := newCutter(t, db), mysqlDatabase(nil)
			d.NewTarget = func(w job.Writer, env connector.Env) (connector.Target, error) {
				env.Follow.Heartbeat = job.Heartbeat{Interval: 50 * time.Millisecond, Failures: 1, NoSwitch: stays}
				return kinds.NewTarget(w, env)
			}
			// The second URL reaches the same server, by a way that stays open.
			f := d.Follower(t, job.Endpoint{URLs: []string{cut.url + "&connectTimeout=1500", db.URL()}}, "")
			run := standbyRun{f, t, f.Table("t", ct.Schema("id int"))}
			ct.Must(f.Lane.Apply(t.Context(), []connector.Step{run.s.Insert(ct.Row{"1"})}))
			if stays {
				cut.goDown()
				_, err := run.checkpoint()
				failsWith(t, "a target that may not switch", err, connector.ErrInterrupted)
				continue
			}
			cut.locked(func() { // which holds up every answer
				failsWith(t, "a write", run.write("2"), connector.ErrInterrupted)
				ct.Must(run.checkpoint())
				ct.OK(t, run.write("2"))
			})
			db.Expect("SELECT id FROM t", "2")
		}
	})
}
