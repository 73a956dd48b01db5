package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// trickle adds to the tables of [workloadTables] until pause is called, and leaves the cores to the workers.
func trickle(db *testdb.Database) (pause func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var writing errgroup.Group
	writing.Go(func() (err error) {
		for n := 0; err == nil && ctx.Err() == nil; n++ {
			_, err = db.Exec(fmt.Sprintf("BEGIN; INSERT INTO journal VALUES ('tr', %d); UPDATE accounts SET balance = balance + 1 WHERE id = %d; UPDATE held SET balance = balance - 1 WHERE id = 1; COMMIT", n, 1+n%workloadKeys))
			time.Sleep(25 * time.Millisecond)
		}
		return err
	})
	return func() error { cancel(); return writing.Wait() }
}

// The source takes transactions throughout, from before the snapshot.
func TestAPipelineOutlastsItsWorkers(t *testing.T) {
	t.Parallel()
	followEach(t, workloadTables(), "tables: ['*']", func(t *testing.T, f *followRig) {
		c := newCluster(t, "a", "b", "c")
		pause := trickle(f.source)
		p := c.call("run", f.job())
		flows := func() { t.Helper(); p.awaitMore(f.target, "journal", 4*workloadKeys+1) }

		killed := c.owner(p)
		flows()
		c.workers[killed].kill()
		f.source.Run("ALTER TABLE shifting ADD note VARCHAR(9) DEFAULT 'new'; DELETE FROM parents WHERE id > 30")
		frozen := c.owner(p, killed)
		flows()
		c.workers[frozen].signalGroup(syscall.SIGSTOP)
		stopped := c.owner(p, killed, frozen)
		flows()
		c.workers[frozen].signalGroup(syscall.SIGCONT)
		c.workers[frozen].awaitText("stderr", "the run "+f.target.Name)
		c.workers[stopped].stop().exits(0)
		c.owner(p, killed, stopped)
		flows()

		succeeds(t, pause())
		p.awaitSame(f)
		p.stop().exits(0).dirtied(0)
		f.target.Expect(workloadSum, "0")
		// A machine by itself goes on from there.
		f.apply("INSERT INTO journal VALUES ('zz', 1)")
		f.same()
	})
}

// Only the fence can stop this one: its worker stays frozen, and so never tells it that it has been replaced.
func TestATaskThatWakesWritesNothing(t *testing.T) {
	t.Parallel()
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), "CREATE TABLE t (n INT)", "tables: [t]")
	c := newCluster(t, "a", "b")
	p := c.call("run", f.job())
	frozen := c.owner(p)
	f.source.Run("INSERT INTO t VALUES (1)")
	p.awaitSame(f)
	p.freeze(c.workers[frozen].cmd.Process.Pid)
	p.freeze(c.workers[frozen].task())
	f.source.Run("INSERT INTO t VALUES (2)")
	p.awaitSame(f)

	task := c.workers[frozen].task()
	succeeds(t, syscall.Kill(task, syscall.SIGCONT))
	p.awaitIn(stateOf(task), "zombie")
	f.source.Run("INSERT INTO t VALUES (3)")
	p.awaitSame(f)
	c.workers[frozen].signalGroup(syscall.SIGCONT)
	p.stop().exits(0)
	f.target.Expect("SELECT n FROM t ORDER BY n", "1", "2", "3")
}

func TestARunOutlastsItsTask(t *testing.T) {
	t.Parallel()
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), "CREATE TABLE t (n INT); INSERT INTO t VALUES (0)", "tables: [t]")
	c := newCluster(t, "a")
	p := c.call("run", f.job())
	p.awaitSame(f)
	succeeds(t, syscall.Kill(c.workers["a"].task(), syscall.SIGKILL))
	f.source.Run("INSERT INTO t VALUES (1)")
	p.awaitSame(f)
	p.freeze(c.workers["a"].task())
	f.source.Run("INSERT INTO t VALUES (1)")
	p.awaitSame(f)

	// A task whose worker is cut off from Temporal hears of no stop, and must be fenced.
	c.worker("b")
	task := c.workers["a"].task()
	p.freeze(c.workers["a"].cmd.Process.Pid)
	p.stop().says("Stopped after")
	f.source.Run("INSERT INTO t VALUES (2)")
	c.workers["b"].awaitIn(stateOf(task), "zombie")
	f.target.Expect("SELECT n FROM t ORDER BY n", "0", "1", "1")
}

func TestAPipelineRunsOnWithoutTemporal(t *testing.T) {
	t.Parallel()
	server, err := testdb.StartTemporal()
	succeeds(t, err)
	t.Cleanup(func() { _ = server.Close() })
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), "CREATE TABLE t (id INT PRIMARY KEY)", "tables: [t]")
	f.target.Run("CREATE TABLE t (id INT PRIMARY KEY, CHECK (id > 0))")
	c := clusterOn(t, server, "a")
	p := c.call("run", f.job(), "--skip-load-errors")
	f.source.Run("INSERT INTO t VALUES (1)")
	p.awaitRows(f.target, "SELECT id FROM t", "1")
	p.awaitText("stderr", "following from")

	server.Kill()
	worker := c.workers["a"]
	worker.awaitText("stderr", "Temporal does not answer")
	f.source.Run("INSERT INTO t VALUES (-1); INSERT INTO t VALUES (2)")
	p.awaitRows(f.target, "SELECT id FROM t ORDER BY id", "1", "2")
	unsent := func() string {
		files, _ := filepath.Glob(filepath.Join(worker.cmd.Dir, "data", "unsent", "*"))
		return fmt.Sprint(len(files), " files")
	}
	worker.awaitIn(unsent, "1 files")

	succeeds(t, server.Launch())
	p.awaitText("dirty.jsonl", `"id":-1`)
	worker.awaitIn(unsent, "0 files")
	f.source.Run("INSERT INTO t VALUES (3)")
	p.awaitRows(f.target, "SELECT id FROM t ORDER BY id", "1", "2", "3")

	// The same job with other settings takes over, as it would on one machine.
	c.call("run", f.job(), "--until-idle").wait().exits(0).says("taking over")
	p.wait().exits(0).dirtied(1)
}

func atSites(f *followRig) {
	f.head = fmt.Sprintf("datasources:\n  here: {url: %q, site: east}\n  there: {url: %q, site: west}", f.from, f.to)
	f.from, f.to = "here", "there"
}

func TestALinkBetweenSitesResumesAfterACut(t *testing.T) {
	t.Parallel()
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), workloadTables()+attachedRows, "")
	atSites(f)
	from, to := newFolder(t, "a.txt", "x/b.txt", "x/y/c.txt"), t.TempDir()
	f.pipeline = fmt.Sprintf("files: {from: %q, to: %q}\ntables: [{from: docs, files: {columns: [path]}}, '*']", from, to)
	c, certificates := newCluster(t), makeCertificates(t, "east", "west")
	c.siteWorker("w", "west", certificates)
	pause := trickle(f.source)
	p := c.call("run", f.job())
	p.awaitText("stderr", "start one with --site east")
	link := c.siteWorker("e", "east", certificates)
	for range 2 {
		p.awaitMore(f.target, "journal", 4*workloadKeys+1)
		told := strings.Count(p.file("stderr"), "trying again")
		link.SetDown(true)
		p.awaitIn(func() string { return fmt.Sprint(strings.Count(p.file("stderr"), "trying again") > told) }, "true")
		link.SetDown(false)
	}
	addFiles(t, from, "d.txt")
	f.source.Run("ALTER TABLE docs ADD note VARCHAR(9) DEFAULT ''; INSERT INTO docs VALUES (4, 'd.txt', 0, 'new')")
	succeeds(t, pause())
	p.awaitSame(f)
	expectFiles(t, to, "a.txt", "d.txt", "x/b.txt", "x/y/c.txt")
	c.verify(f.job()).exits(0)
	if p.stop().exits(0).dirtied(0); c.owner(p) != "w" || link.Carried.Load() == 0 {
		t.Errorf("the owner is %s, and the link has carried %d bytes", c.owner(p), link.Carried.Load())
	}
	f.drain().says("only with --temporal")
}

func TestAPeerWithNoGoodCertificateIsRefused(t *testing.T) {
	t.Parallel()
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)", "tables: [t]")
	atSites(f)
	c, ours := newCluster(t), makeCertificates(t, "east", "west")
	c.siteWorker("e", "east", ours)
	for name, certificates := range map[string]string{"bare": "", "foreign": makeCertificates(t, "west")} {
		c.siteWorker(name, "west", certificates)
		c.call("run", f.job(), "--until-idle").wait().exits(1).says("engine certs")
		c.workers[name].stop()
	}
	f.target.Expect("SHOW TABLES")
	c.launch("astray", "--site", "west", "--certificate", filepath.Join(ours, "east.pem")).wait().exits(1).says(`no good for the site "west"`)
}

// Each direction is written at its target's site, by one run.
func TestTwoSitesWriteToEachOther(t *testing.T) {
	t.Parallel()
	pair := servers.Get(t, testdb.MariaDB)
	a, b := pair.Source.NewDatabase(t, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)); INSERT INTO t VALUES (1, 'first'), (2, 'first')"), pair.Target.NewDatabase(t)
	job := savedJob(t, "job.yaml", fmt.Sprintf("name: %s\nhome: A\ndatasources:\n  A: {url: %q, site: east}\n  B: {url: %q, site: west}\npipelines:\n%s%s",
		a.Name, a.URL(), b.URL(), followPipeline("A", "B", "tables: [t]"), followPipeline("B", "A", "tables: [t]")))
	c, certificates := newCluster(t), makeCertificates(t, "east", "west")
	east := c.siteWorker("e", "east", certificates)
	c.siteWorker("w", "west", certificates)
	both := func(p *followProcess, want ...string) {
		t.Helper()
		p.awaitRows(a, "SELECT * FROM t ORDER BY id", want...)
		p.awaitRows(b, "SELECT * FROM t ORDER BY id", want...)
	}
	p := c.call("run", job)
	both(p, "1|first", "2|first")
	b.Run("INSERT INTO t VALUES (3, 'west')")
	both(p, "1|first", "2|first", "3|west")
	c.workers["e"].awaitText("stderr", "as a deputy")

	east.SetDown(true)
	p.awaitText("stderr", "trying again")
	a.Run("UPDATE t SET v = 'east' WHERE id = 1")
	b.Run("UPDATE t SET v = 'west' WHERE id <= 2")
	east.SetDown(false)
	p.await(func() string {
		if x, y := a.Rows("SELECT * FROM t ORDER BY id"), b.Rows("SELECT * FROM t ORDER BY id"); !slices.Equal(x, y) || x[1] != "2|west" {
			return fmt.Sprint(x, y)
		}
		return ""
	})
	c.verify(job).exits(0)
	if o := p.stop().exits(0); len(o.report.Pipelines) != 2 {
		t.Errorf("the report is %+v", o.report)
	}

	b.Run("INSERT INTO t VALUES (4, 'west')")
	a.Run("INSERT INTO t VALUES (5, 'east')")
	c.call("run", job, "--until-idle").wait().exits(0)
	b.ExpectSame(a, "t")
	a.Expect("SELECT COUNT(*) FROM t", "5")
}

func TestCopiesAtSeveralSitesRunInOrder(t *testing.T) {
	t.Parallel()
	pair := servers.Get(t, testdb.MariaDB)
	a, b, back := pair.Source.NewDatabase(t, keyedAndNot(500)), pair.Target.NewDatabase(t), pair.Source.NewDatabase(t)
	job := savedJob(t, "job.yaml", fmt.Sprintf("name: %s\ndatasources:\n  A: {url: %q, site: east}\n  B: {url: %q, site: west}\n  C: {url: %q, site: east}\npipelines:\n"+
		"  - {from: A, to: B, tables: ['*'], write: truncate}\n  - {from: B, to: C, tables: ['*'], write: truncate}\n", a.Name, a.URL(), b.URL(), back.URL()))
	c, certificates := newCluster(t), makeCertificates(t, "east", "west")
	c.siteWorker("e", "east", certificates)
	c.siteWorker("w", "west", certificates)
	c.call("run", job).wait().wrote(2000, 0)
	a.Run("DELETE FROM keyed WHERE id > 100")
	c.call("run", job).wait().exits(0).says("Already done")
	c.call("run", job, "--restart").wait().wrote(1200, 0)
	back.Run("DELETE FROM keyed WHERE id = 7")
	c.verify(job, "--repair").exits(0).says("1 missing")
	back.ExpectSame(a, "keyed")
	back.ExpectSame(a, "loose")

	filed := savedJob(t, "filed.yaml", strings.Replace(string(ct.Must(os.ReadFile(job))), back.URL(), "sqlite:"+filepath.Join(t.TempDir(), "c.db"), 1))
	c.verify(filed).exits(2).says("copy 2 of 2", "a job of its own")
}
