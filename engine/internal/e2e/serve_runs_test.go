package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

func servedRows(rows int) string {
	return "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)); INSERT INTO t" + counting(rows, "#, 'abcdef'")
}

func someWritten(r model.Run) bool { return r.Progress.Written > 0 && r.State == model.Running }

func TestServeCopiesStopsResumesAndRepairs(t *testing.T) {
	eachStore(t, func(t *testing.T, h *host) {
		m := h.tenant("t", nil)
		f := servedRig(t, m, servedRows(2000)+"CREATE TABLE `a <b>.${x} c` (id INT PRIMARY KEY)")
		src := list[model.Datasource](m, "/datasources")[1]
		if probe := call[model.Page[model.Probe]](m, "POST /datasources/"+src.ID+"/test", nil).Items[0]; probe.Error != "" || probe.Tables != 2 || !probe.CanFollow {
			t.Errorf("the test finds %+v", probe)
		}
		for _, table := range list[model.Table](m, "/datasources/"+src.ID+"/tables") {
			if p := call[model.Preview](m, "POST /datasources/"+src.ID+"/preview", obj{"table": table.Pattern}); p.Before.Columns[0] != "id" {
				t.Errorf("the preview of %s is %+v", table.Name, p)
			}
		}
		p := call[model.Preview](m, "POST /datasources/"+src.ID+"/preview", obj{"table": "t", "plugins": []string{"mask?columns=v&keep=2"}})
		ct.Mentions(t, jsonOf(p.Before.Rows[0])+jsonOf(p.After.Rows[0]), `["1","abcdef"]`, `["1","ab****"]`)

		j := m.job("copy", servedCopy+"speed: {records_per_second: 40}")
		r := m.until(m.start(j), "writing", someWritten)
		m.refused(409, "POST /jobs/"+j.ID+"/runs", nil, r.ID)
		m.refused(409, "DELETE /jobs/"+j.ID, nil)
		m.refused(409, "DELETE /datasources/"+src.ID, nil, "copy")
		m.do("POST /runs/"+r.ID+"/stop", nil)
		stopped := m.reaches(r, model.Stopped)
		f.target.Expect("SELECT COUNT(*) FROM t", fmt.Sprint(stopped.Progress.Written))
		m.do("POST /runs/"+r.ID+"/resume", nil)
		m.until(r, "going on", func(r model.Run) bool { return r.Progress.Written > stopped.Progress.Written })
		m.do("PUT /runs/"+r.ID+"/throttle", model.Throttle{})
		if r = m.reaches(r, model.Done); r.Progress.Written != 2000 {
			t.Errorf("the run has %+v", r.Progress)
		}
		f.same()
		details := get[model.Details](m, "/runs/"+r.ID+"/details")
		ct.Mentions(t, jsonOf(details), `"written":2000`, "Done in", `"rows_per_second"`, `"status":"done"`)
		if u := get[model.Usage](m, "/usage"); u.Total.Rows < 2000 || u.StoredBytes == 0 || u.Runs != 0 {
			t.Errorf("the usage is %+v", u)
		}

		// Each run copies afresh, and so meets the rows of the last.
		ct.Mentions(t, m.reaches(m.start(j), model.Failed).Error, "has rows")
		m.refused(409, "POST /runs/"+r.ID+"/resume", nil)
		m.do("PUT /jobs/"+j.ID, obj{"name": "copy", "text": servedCopy, "revision": 1})
		m.refused(409, "PUT /jobs/"+j.ID, obj{"name": "copy", "text": servedFollow, "revision": 1}, "meanwhile")
		f.target.Run("UPDATE t SET v = 'wrong' WHERE id = 7; DELETE FROM t WHERE id = 9")
		ct.Mentions(t, m.reaches(call[model.Run](m, "POST /jobs/"+j.ID+"/verify", nil), model.Failed).Error, "differs")
		m.reaches(call[model.Run](m, "POST /jobs/"+j.ID+"/verify", obj{"repair": true}), model.Done)
		f.same()
		if restored := call[model.Job](m, "POST /jobs/"+j.ID+"/revisions/1/restore", nil); restored.Revision != 3 || restored.LastRun.State != model.Failed {
			t.Errorf("the job is %+v", restored)
		}
		ct.Mentions(t, list[model.Revision](m, "/jobs/"+j.ID+"/revisions")[0].Definition.Text, "records_per_second: 40")
	})
}

func TestServeGoesOnAfterAKill(t *testing.T) {
	eachStore(t, func(t *testing.T, h *host) {
		copier, follower := h.tenant("copier", nil), h.tenant("follower", nil)
		// With no key, a row that is written twice shows.
		copied := servedRig(t, copier, servedRows(600)+"CREATE TABLE keyless AS SELECT * FROM t")
		followed := servedRig(t, follower, followItems+followTicks)
		copying, following := copier.start(copier.job("j", servedCopy+"speed: {records_per_second: 60}")), follower.start(follower.job("j", servedFollow))
		unkept := copier.start(copier.job("unkept", endless(1), model.Policy{NoResume: true}))
		follower.follows(following)
		copier.until(copying, "writing", someWritten)
		tick(followed.source, 50)
		h.kill()
		tick(followed.source, 50)
		h.launch()
		h.awaitSame(followed)
		ct.Mentions(t, copier.reaches(unkept, model.Failed).Error, "no_resume")
		copier.refused(409, "POST /runs/"+unkept.ID+"/resume", nil, "no_resume")

		h.followProcess.stop().exits(0)
		tick(followed.source, 50)
		h.launch()
		copier.do("PUT /runs/"+copying.ID+"/throttle", model.Throttle{})
		copier.reaches(copying, model.Done)
		copied.same()
		h.awaitSame(followed)
		ct.Mentions(t, follower.log(following), "the server has ended during the run", "the server is shutting down")
	})
}

func TestServeMovesAPipelineBetweenPluginVersions(t *testing.T) {
	t.Parallel()
	h := serve(t)
	m := h.tenant("t", nil)
	f := servedRig(t, m, "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, txn INT, v CHAR(1))")
	m.refused(422, "POST /plugins?name=stamp", []byte("not a module"), "WebAssembly")
	first := call[model.Plugin](m, "POST /plugins?name=stamp", stamping(t, "a"))
	j := m.job("j", "pipelines:\n  - from: src\n    to: dst\n    follow: true\n    plugins:\n      - use: stamp\n        config:\n          salt: "+testdb.Password+"\n")
	for i, module := range [][]byte{stamping(t, "b"), cModule(t, "__builtin_trap()"), cModule(t, "__builtin_trap()")} {
		if p := call[model.Plugin](m, "POST /plugins?name=stamp", module); p.Version != min(i+2, 3) {
			t.Errorf("upload %d is version %d", i, p.Version)
		}
	}
	// Saving it as it is shown keeps its secret and its version.
	shown := get[model.Revision](m, "/jobs/"+j.ID+"/revisions/1").Definition
	if saved := call[model.Job](m, "PUT /jobs/"+j.ID, model.JobInput{Name: "j", Definition: shown}); saved.Revision != 1 || saved.Shape.Pins[0].Digest != first.Digest {
		t.Errorf("the job is %+v", saved)
	}
	m.refused(409, "DELETE /plugins/"+first.ID, nil)
	r := m.follows(m.start(j))

	txn := 0
	writeUntil := func(letter string) {
		eventually(t, "rows of version "+letter, func() bool {
			txn++
			f.source.Run("BEGIN;" + strings.Repeat(fmt.Sprintf("INSERT INTO t (txn) VALUES (%d), (%[1]d);", txn), 5) + "COMMIT")
			return slices.Equal(f.target.Rows("SELECT v FROM t ORDER BY id DESC LIMIT 1"), []string{letter})
		})
	}
	writeUntil("a")
	for version, letter := range []string{"b", "a"} {
		m.follows(r)
		m.do("PUT /jobs/"+j.ID+"/plugins/stamp", obj{"version": 2 - version})
		writeUntil(letter)
	}
	m.follows(r)
	m.do("PUT /jobs/"+j.ID+"/plugins/stamp", obj{"version": 3})
	eventually(t, "the run go back", func() bool { writeUntil("a"); return strings.Contains(m.log(r), "goes back to revision 3") })
	h.awaitRows(f.target, "SELECT COUNT(*) FROM t", fmt.Sprint(10*txn))
	f.target.Expect("SELECT COUNT(*) FROM (SELECT 1 FROM t GROUP BY txn HAVING COUNT(DISTINCT v) <> 1 OR COUNT(*) <> 10) mixed", "0")
	if now := get[model.Job](m, "/jobs/"+j.ID); now.Shape.Pins[0].Version != 1 || now.LastRun.State != model.Running {
		t.Errorf("the job is %s", jsonOf(now))
	}
}

func TestServeSwitchesResendsAndListsConflicts(t *testing.T) {
	t.Parallel()
	h := serve(t)
	m := h.tenant("t", nil)
	f := newFollowRig(t, testdb.Pair{Source: ownPrimary(t, testdb.MariaDB), Target: servers.GTID(t, testdb.MariaDB).Target}, followItems+followTicks, "")
	standby := standbyOf(t, f.source)
	group := m.datasource("src", f.from, standby.URL())
	m.datasource("dst", f.to)
	j := m.job("j", servedFollow)
	r := m.follows(m.start(j))
	tick(f.source, 20)
	h.awaitSame(f)
	succeeds(t, standby.Server.CatchUp(f.source.Server), standby.Server.Promote())
	ct.Mentions(t, call[model.Datasource](m, "POST /datasources/"+group.ID+"/switch", nil).URL, standby.Server.Addr())
	f.source = standby
	tick(standby, 20)
	h.awaitSame(f)

	for _, rows := range []obj{{"keys": [][]string{{"1"}}}, {"all": true}} {
		f.target.Run("UPDATE items SET n = -1 WHERE id = 1")
		rows["table"] = "items"
		m.do("POST /jobs/"+j.ID+"/resend", rows)
		h.awaitSame(f)
	}
	m.refused(422, "POST /jobs/"+j.ID+"/resend", obj{"table": "none", "all": true}, "no table")
	m.reaches(call[model.Run](m, "POST /jobs/"+j.ID+"/verify", nil), model.Done)
	m.do("POST /runs/"+r.ID+"/stop", nil)
	m.reaches(r, model.Stopped)

	m = h.tenant("sites", nil)
	f = newFollowRig(t, servers.GTID(t, testdb.MariaDB), servedRows(3), "")
	m.datasource("a", f.from)
	m.datasource("b", f.to)
	j = m.conflictingJob(f)
	ct.Mentions(t, jsonOf(list[model.Conflict](m, "/jobs/"+j.ID+"/conflicts"))+jsonOf(j.Shape), "at a", "at b", `"home":"a"`)
}

func TestServeSchedulesAndRetries(t *testing.T) {
	t.Parallel()
	m := serve(t).tenant("t", nil)
	f := servedRig(t, m, "DO 0")
	const text = `pipelines: [{from: src, to: dst, write: append, tables: [{from: t, columns: ["'${bizdate} ${day}'"], to_columns: [v]}]}]`
	m.refused(422, "POST /jobs", obj{"name": "j", "text": servedCopy, "policy": obj{"cron": "61 * * * *"}}, "cron")
	m.refused(422, "POST /jobs", obj{"name": "j", "text": servedCopy, "policy": obj{"time_zone": "Mars/Olympus"}}, "time_zone")
	policy := model.Policy{Cron: "@every 1s", TimeZone: "Pacific/Kiritimati", Retries: 1000, RetryDelaySeconds: 1}
	in := model.JobInput{Name: "j", Policy: policy, Definition: model.Definition{Text: text, Vars: map[string]string{"day": "$[yyyy-mm-dd hh24]"}}}
	j := call[model.Job](m, "POST /jobs", in)
	eventually(t, "a time that is passed over", func() bool {
		return strings.Contains(jsonOf(list[model.AuditEntry](m, "/audit")), "skip-overlapping-run")
	})
	runs := list[model.Run](m, "/runs")
	if len(runs) != 1 {
		t.Fatalf("the runs overlap: %s", jsonOf(runs))
	}
	m.until(runs[0], "tried twice", func(r model.Run) bool { return r.Failures >= 2 })
	f.target.Run("CREATE TABLE t (v VARCHAR(99))")
	f.source.Run("CREATE TABLE made (id INT PRIMARY KEY); INSERT INTO made VALUES (1); RENAME TABLE made TO t")
	due := m.reaches(runs[0], model.Done).For.In(ct.Must(time.LoadLocation(policy.TimeZone)))
	f.target.Expect("SELECT MIN(v) FROM t", due.AddDate(0, 0, -1).Format("20060102 ")+due.Format("2006-01-02 15"))
	eventually(t, "a second run's row", func() bool { return f.target.Rows("SELECT COUNT(*) >= 2 FROM t")[0] == "1" })

	in.Policy = model.Policy{Retries: 1, RetryDelaySeconds: 1}
	in.Text = "pipelines: [{from: src, to: dst, tables: [missing]}]"
	if j = call[model.Job](m, "PUT /jobs/"+j.ID, in); j.NextRun != nil {
		t.Errorf("the job is still due at %v", j.NextRun)
	}
	eventually(t, "the last run end", func() bool { return get[model.Job](m, "/jobs/"+j.ID).LastRun.State.Ended() })
	if r := m.reaches(m.start(j), model.Failed); r.Failures != 2 {
		t.Errorf("the run has failed %d times", r.Failures)
	}
}

func TestRunOnAServer(t *testing.T) {
	t.Parallel()
	h := serve(t)
	m := h.tenant("t", nil)
	f := servedRig(t, m, servedRows(50))
	f.target.Run("CREATE TABLE t (id INT PRIMARY KEY CHECK (id <> 7), v VARCHAR(9))")
	flags := []string{"--server", h.URL, "--token-file", savedJob(t, "token", m.as(model.Editor).Token+"\n")}
	remote := func(job string, more ...string) *outcome {
		return recorded(t, "", slices.Concat([]string{"run", job}, flags, more)...)
	}

	path := savedJob(t, "job.yaml", fmt.Sprintf("pipelines: [{from: src, to: %q, write: truncate, plugins: [x.wasm], where: 'id <= ${most}'}]", strings.Replace(f.to, testdb.Password, "${file:pw}", 1)))
	beside := func(name string, content []byte) {
		succeeds(t, os.WriteFile(filepath.Join(filepath.Dir(path), name), content, 0o600))
	}
	beside("pw", []byte(testdb.Password))
	for _, letter := range []string{"a", "b"} {
		beside("x.wasm", stamping(t, letter))
		o := remote(path, "--var", "most=20", "--error-records", "1").exits(0).wrote(19, 1).says("Done in", "/#/runs/")
		ct.Mentions(t, jsonOf(o.dirty), `"id":7`)
		f.target.Expect("SELECT v, COUNT(*) FROM t GROUP BY v", letter+"|19")
	}
	remote(path, "--var", "most=30", "--dry-run").exits(0)
	if jobs := list[model.Job](m, "/jobs"); len(jobs) != 2 || jobs[1].Revision != 2 {
		t.Errorf("the jobs are %s", jsonOf(jobs))
	}
	remote(path, "--var", "most=20").exits(1).says("dirty")

	dataX := savedJob(t, "job.json", jsonOf(datax(query(f.source, "SELECT id, v FROM t WHERE id = 3"), printer())))
	remote(dataX, "--plugin", savedJob(t, "y.wasm", string(stamping(t, "a")))).exits(0).prints("3|a")
	dataWorks := savedJob(t, "works.json", `{"type": "job", "version": "2.0", "steps": [
		{"stepType": "mysql", "category": "reader", "name": "R", "parameter": {"datasource": "src", "table": "t", "column": ["id", "v"], "where": "id = 4"}},
		{"stepType": "stream", "category": "writer", "name": "W", "parameter": {"print": true, "fieldDelimiter": "|"}}]}`)
	remote(dataWorks).exits(0).prints("4|abcdef")
	engine(t, "", append([]string{"run", dataWorks, "--plugin", "mask?kep=1"}, flags...)...).exits(2).says("kep")
	engine(t, "", "run", dataWorks, "--server", h.URL, "--token-file", savedJob(t, "token", "wrong")).exits(2).says("valid token")

	f.target.Run("DROP TABLE t")
	p := startFollowing(t, append([]string{"run", savedJob(t, "follow.yaml", servedFollow+"report_interval: 100ms")}, flags...)...)
	p.awaitSame(f)
	p.awaitText("stderr", "following")
	p.stop().exits(0)
	if r := list[model.Run](m, "/runs")[0]; r.State != model.Stopped {
		t.Errorf("a signal leaves the run %s", r.State)
	}
}
