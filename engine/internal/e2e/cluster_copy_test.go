package e2e_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/plugin/wasmtest"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

const spreadRows = 6000

// spreadCopy is a DataX job of a table with many splits. Its target has no key, so that a row which is written twice shows.
type spreadCopy struct {
	source, target *testdb.Database
	job            string
}

func newSpreadCopy(t *testing.T, to testdb.Flavor, targetTable string) *spreadCopy {
	s := &spreadCopy{
		source: servers.Get(t, testdb.MariaDB).Source.NewDatabase(t, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40)); INSERT INTO t"+counting(spreadRows, "#, 'secret row #'")),
		target: servers.Get(t, to).Target.NewDatabase(t, "CREATE TABLE t "+targetTable),
	}
	writer := into(s.target, "t")
	if to == testdb.Postgres {
		writer["name"] = "postgresqlwriter"
	}
	job := datax(from(s.source, "t", obj{"splitPk": "id"}), writer)
	job["job"].(obj)["setting"] = obj{"speed": obj{"channel": 4}}
	s.job = savedJob(t, "job.json", jsonOf(job))
	return s
}

const plainTarget = "(id INT, v VARCHAR(40))"

func (s *spreadCopy) same() {
	const query = "SELECT id, v FROM t ORDER BY id"
	s.target.Expect(query, s.source.Rows(query)...)
}

func workersIn(p *followProcess) int {
	var r struct{ Workers int }
	_ = json.Unmarshal([]byte(p.file("report.json")), &r)
	return r.Workers
}

func TestWorkersShareACopyAndItsLimits(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b", "c")
	for _, to := range append(testdb.Flavors(), testdb.Postgres) {
		s := newSpreadCopy(t, to, "(id INT, v VARCHAR(40), CHECK (id % 500 <> 0))")
		// Each worker meets no more than 11 of the 12.
		over := c.call("run", s.job, "--error-records", "11", "--records-per-second", "6000", "--summary", "datax").wait().exits(1).says("more dirty rows than the error limit of 11", "Progress is kept")
		ct.Equal(t, "DataX's code for the limit", strings.Contains(over.stdout, "Framework-14"), true)

		s.target.Run("DELETE FROM t")
		start, p := time.Now(), c.call("run", s.job, "--restart", "--error-records", "12", "--records-per-second", "4000")
		o := p.wait().wrote(spreadRows-12, 12).dirtied(12).says("Shared by 3 workers", "12 dirty rows NOT written")
		if took := time.Since(start); workersIn(p) != 3 || took < spreadRows*time.Second/4000 || o.dirty[0].Stage != "writer" {
			t.Errorf("%d workers took %v, and kept %+v", workersIn(p), took, o.dirty[0])
		}
		s.source.Run("DELETE FROM t WHERE id % 500 = 0")
		s.same()
		c.call("run", s.job, "--error-records", "12").wait().exits(0).says("Already done")
	}
}

// Hands join a target that their owner has made, and read from its marks.
func TestWorkersShareADatabase(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	for _, to := range []testdb.Flavor{testdb.MariaDB, testdb.Postgres} {
		source := servers.Get(t, testdb.MariaDB).Source.NewDatabase(t, keyedAndNot(400), "CREATE TABLE children (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES keyed (id)); INSERT INTO children SELECT id, id FROM keyed")
		target := servers.Get(t, to).Target.NewDatabase(t, "CREATE TABLE steps (name VARCHAR(9))")
		job := savedJob(t, "job.yaml", fmt.Sprintf("pipelines:\n  - from: %q\n    to: %q\n    pre_sql: [INSERT INTO steps VALUES ('pre')]\n    post_sql: [INSERT INTO steps VALUES ('post')]\n"+
			"    tables: [{from: keyed, incremental: {column: id}}, {from: children, incremental: {column: id}}, {from: loose, write: truncate}]", source.URL(), target.URL()))
		c.call("run", job, "--dry-run").wait().exits(0).says("nothing was changed")
		c.call("run", job, "--records-per-second", "1200").wait().wrote(1200, 0).says("Shared by 2 workers")
		source.Run("INSERT INTO keyed SELECT id + 400, v FROM keyed; INSERT INTO children SELECT id + 400, up + 400 FROM children")
		c.call("run", job, "--records-per-second", "1200").wait().wrote(401+401+400, 0).says("Shared by 2 workers")
		for _, table := range []string{"keyed", "children", "loose"} {
			query := "SELECT * FROM " + table + " ORDER BY id"
			target.Expect(query, source.Rows(query)...)
		}
		target.Expect("SELECT name FROM steps ORDER BY name", "post", "post", "pre", "pre")
	}
}

func TestWorkersShareAVerification(t *testing.T) {
	t.Parallel()
	c, s := newCluster(t, "a", "b"), newSpreadCopy(t, testdb.MariaDB, "(id INT PRIMARY KEY, v VARCHAR(40))")
	p := c.call("run", s.job, "--workers", "1")
	if p.wait().wrote(spreadRows, 0); workersIn(p) != 0 || strings.Contains(c.workers["a"].file("stderr")+c.workers["b"].file("stderr"), "as a hand") {
		t.Error("--workers 1 did not hold")
	}
	c.verify(s.job, "--records-per-second", "12000").exits(0).says("6,000 rows")
	if !strings.Contains(c.workers["a"].file("stderr")+c.workers["b"].file("stderr"), "as a hand") {
		t.Error("one worker did it all")
	}
	s.target.Run("DELETE FROM t WHERE id = 7; UPDATE t SET v = 'x' WHERE id = 5999")
	here := engine(t, "", "verify", s.job).exits(1)
	c.verify(s.job).exits(1).prints(strings.Split(strings.TrimSuffix(here.stdout, "\n"), "\n")...)
	c.verify(s.job, "--repair").exits(0)
	s.same()
}

// The owner is killed, then a hand, then one is frozen, and one is asked to stop.
func TestACopyOutlastsItsWorkers(t *testing.T) {
	t.Parallel()
	c, s := newCluster(t, "a", "b", "c", "d"), newSpreadCopy(t, testdb.MariaDB, plainTarget)
	p := c.call("run", s.job, "--records-per-second", "600")
	first := c.owner(p)
	p.awaitMore(s.target, "t", 300)
	c.workers[first].kill()
	second := c.owner(p, first)
	p.awaitMore(s.target, "t", 900)
	for name, w := range c.workers {
		if name != first && name != second {
			w.signalGroup(syscall.SIGSTOP)
			p.awaitText("stderr", "the worker "+name+" has been silent")
			p.awaitMore(s.target, "t", 0)
			w.signalGroup(syscall.SIGCONT)
			break
		}
	}
	c.workers[c.owner(p, first)].stop().exits(0)
	p.wait().wrote(spreadRows, 0)
	s.same()
	if strings.Contains(p.file("stderr"), "Resumed") {
		t.Error("the attempts of one run were taken for several runs")
	}
}

func TestARunOutlastsItsCaller(t *testing.T) {
	t.Parallel()
	c, s := newCluster(t), newSpreadCopy(t, testdb.MariaDB, "(id INT, v VARCHAR(40), CHECK (id % 100 <> 0))")
	c.worker("a", "--max-tasks", "1")
	dirty := filepath.Join(t.TempDir(), "dirty.jsonl")
	args := []string{"run", s.job, "--records-per-second", "2000", "--error-records", "60", "--report", "report.json", "--dirty", dirty}
	start := func() *followProcess { return startProcess(t, c.command(args...)) }
	startProcess(t, c.command("run", s.job, "--dirty", "absent/dirty.jsonl")).wait().exits(2)
	ct.Equal(t, "a wrong call has started a run", strings.Contains(c.list(), "job-"), false)
	p := start()
	p.awaitIn(func() string { text, _ := os.ReadFile(dirty); return string(text) }, "secret row")
	p.kill()
	c.workers["a"].awaitMore(s.target, "t", 0)
	p = start()
	p.awaitText("stderr", "attached to the run")
	p.kill()

	// It ends with nobody there, and keeps its result.
	c.workers["a"].awaitIn(c.list, "has ended")
	start().wait().wrote(spreadRows-60, 60)
	if text, _ := os.ReadFile(dirty); bytes.Count(text, []byte("\n")) != 60 {
		t.Errorf("the dirty file has %d rows", bytes.Count(text, []byte("\n")))
	}
	if list := c.list(); strings.Contains(list, "job-") {
		t.Errorf("a run is left:\n%s", list)
	}

	s.target.Run("DELETE FROM t")
	name := strings.TrimSpace(startProcess(t, c.command("run", s.job, "--restart", "--records-per-second", "100", "--error-records", "60", "--detach")).wait().exits(0).stdout)
	c.workers["a"].awaitMore(s.target, "t", 1)
	queued := c.call("run", helloJob(t))
	queued.awaitText("stderr", "--max-tasks")
	startProcess(t, c.command("attach", name, "--stop")).wait().exits(1).says("Stopped after")
	queued.wait().wrote(2, 0)
	startProcess(t, c.command("attach", name)).wait().exits(2).says("no such run")
}

// bigModule has bytes that do not compress, past Temporal's limit on a payload and a tape's on a volume.
func bigModule(t *testing.T) string {
	noise := make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	module := cModule(t, `__builtin_memcpy(mr_put_space(v, 10), "secret out", 10)`)
	return savedJob(t, "big.wasm", string(module)+"\x00"+wasmtest.Sized(wasmtest.Sized("noise")+string(noise)))
}

func TestTemporalSeesNoRowOrPasswordAndCarriesAnyPlugin(t *testing.T) {
	t.Parallel()
	server, err := testdb.StartTemporal()
	succeeds(t, err)
	t.Cleanup(func() { _ = server.Close() })
	c, s := clusterOn(t, server), newSpreadCopy(t, testdb.MariaDB, "(id INT, v VARCHAR(40), CHECK (id <> 7))")
	module := bigModule(t)
	p := c.call("run", s.job, "--plugin", module+"?salt=secret+salt", "--error-records", "1", "--records-per-second", "2000")
	p.awaitText("stderr", "it waits for a worker")
	succeeds(t, os.Remove(module))
	c.worker("a")
	c.worker("b")

	// The copy goes on with no Temporal.
	p.awaitMore(s.target, "t", 1)
	server.Kill()
	p.awaitMore(s.target, "t", 0)
	succeeds(t, server.Launch())
	if o := p.wait().wrote(spreadRows-1, 1); len(o.dirty) == 0 || o.dirty[0].Row["v"] != "secret out" {
		t.Errorf("kept %+v", o.dirty)
	}
	s.target.Expect("SELECT COUNT(*), COUNT(DISTINCT id) FROM t WHERE v = 'secret out'", "5999|5999")

	for _, secret := range []string{testdb.Password, "secret out", "secret salt", s.source.Name} {
		if server.Holds(secret) {
			t.Errorf("Temporal has %q in the clear", secret)
		}
	}
	if !server.Holds("millrace.run") {
		t.Error("the search finds nothing at all")
	}
}

func TestFilesAndOutputOnACluster(t *testing.T) {
	t.Parallel()
	c, s := newCluster(t, "a", "b"), newSpreadCopy(t, testdb.MariaDB, plainTarget)
	c.call("run", helloJob(t)).wait().wrote(2, 0).prints("hi", "hi")
	c.call("copy", s.source.URL(), "sqlite:x.db", "--plugin", "nothing.wasm").wait().exits(2).says("nothing.wasm")
	c.call("copy", s.source.URL(), "sqlite:x.db", "--plugin", "mask?columns=absent").wait().exits(2).says("absent")

	// A file that has not appeared yet can be written again by another worker.
	p := c.call("copy", s.source.URL(), "file:t.csv", "--records-per-second", "4000")
	first := c.owner(p)
	c.workers[first].awaitText("stderr", "takes the run")
	c.workers[first].stop()
	p.wait().wrote(spreadRows, 0)
	if lines := strings.Count(p.file("t.csv"), "\n"); lines != 1+spreadRows {
		t.Errorf("the file has %d lines", lines)
	}

	// Printed rows cannot be taken back.
	printing := datax(from(s.source, "t"), printer())
	p = c.call("run", savedJob(t, "print.json", jsonOf(printing)), "--records-per-second", "100")
	p.awaitText("stdout", "secret row")
	c.workers[c.owner(p)].stop()
	p.wait().exits(1).says("no other can take over")
}

var keepHistories = flag.String("keep-histories", "", "add the histories of TestHistories to those that the cluster package replays, under this `prefix`")

// Each way in which a run can go leaves a short history, however many splits and attempts it has.
func TestHistories(t *testing.T) {
	t.Parallel()
	const kept = "../cluster/testdata"
	server, err := testdb.StartTemporal()
	succeeds(t, err)
	t.Cleanup(func() { _ = server.Close() })
	c, s := clusterOn(t, server), newSpreadCopy(t, testdb.MariaDB, plainTarget)
	succeeds(t, os.Mkdir(filepath.Dir(c.keyFile()), 0o700), os.WriteFile(c.keyFile(), ct.Must(os.ReadFile(kept+"/test.key")), 0o600))
	c.worker("a")
	c.worker("b")
	named := func(name, from, to string) string {
		return savedJob(t, "job.yaml", fmt.Sprintf("name: %s\npipelines:\n  - {from: %q, to: %q, tables: [t], write: truncate}", name, from, to))
	}

	// More splits than Temporal lets a workflow have activities at once.
	job := datax(from(s.source, "t", obj{"splitPk": "id", "splitFactor": 1100}), into(s.target, "t"))
	job["job"].(obj)["setting"] = obj{"speed": obj{"channel": 2}}
	p := c.call("run", savedJob(t, "job.json", jsonOf(job)))
	p.awaitMore(s.target, "t", 1)
	c.workers[c.owner(p)].stop()
	p.wait().wrote(spreadRows, 0)
	s.same()
	c.verify(named("verified", s.source.URL(), s.target.URL())).exits(0)
	c.call("run", named("unsurveyed", s.source.URL(), strings.Replace(s.target.URL(), "sync:", "nobody:", 1))).wait().exits(1).says("Access denied")
	p = c.call("run", named("stopped", s.source.URL(), s.target.URL()), "--records-per-second", "10")
	c.owner(p)
	p.stop().exits(1).says("Stopped after")
	p = c.call("run", named("fenced", s.source.URL(), s.target.URL()), "--records-per-second", "10")
	killed := c.owner(p)
	c.worker("c")
	c.workers[killed].kill()
	p.stop().exits(1).says("Stopped after")
	p = c.call("run", named("running", s.source.URL(), s.target.URL()), "--records-per-second", "10")
	c.owner(p)

	runs, workers := ct.Must(server.Histories(t.Context(), "millrace.run")), ct.Must(server.Histories(t.Context(), "millrace.worker"))
	if len(runs) != 6 {
		t.Errorf("there are %d runs", len(runs))
	}
	for _, h := range append(runs, workers...) {
		if h.Events < 5 || h.Events > 50 {
			t.Errorf("%s has %d events", h.ID, h.Events)
		}
		if name := regexp.MustCompile(`(run|worker)/([a-z]+)`).FindStringSubmatch(h.ID); *keepHistories != "" {
			var text bytes.Buffer
			succeeds(t, json.Compact(&text, h.JSON), os.WriteFile(fmt.Sprintf("%s/histories/%s-%s-%s.json", kept, *keepHistories, name[1], name[2]), append(text.Bytes(), '\n'), 0o644))
		}
	}
}
