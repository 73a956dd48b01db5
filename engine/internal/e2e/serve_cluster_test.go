package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/server/client"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// serveFlags need a worker to have made the key.
func (c *clusterRig) serveFlags() []string {
	return []string{"--temporal", c.temporal.Addr(), "--cluster-key", c.keyFile(), "--heartbeat-timeout", heartbeatTimeout}
}

func paused(why string) func(model.Run) bool {
	return func(r model.Run) bool { return strings.Contains(r.Progress.Paused, why) }
}

// dirtyIDs returns those of a run's dirty rows, in order, and each as often as it is kept.
func (m *member) dirtyIDs(r model.Run) (ids []int) {
	for _, row := range ct.Must(client.All[model.DirtyRow](m.t.Context(), m.Client, "/runs/"+r.ID+"/dirty", "")) {
		var dirty struct{ Row struct{ ID int } }
		succeeds(m.t, json.Unmarshal([]byte(row.Line), &dirty))
		ids = append(ids, dirty.Row.ID)
	}
	slices.Sort(ids)
	return ids
}

func everyTenth(rows int) (ids []int) {
	for id := 10; id <= rows; id += 10 {
		ids = append(ids, id)
	}
	return ids
}

const tenthIsDirty = "CREATE TABLE t (id INT PRIMARY KEY CHECK (id % 10 > 0), v VARCHAR(9))"

func TestServeLeavesAClustersRunGoing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "w")
	w := serveTwice(t, append(c.serveFlags(), "--takeover", "3s", "--allow", "127.0.0.1")...)
	leader, standby := w.roles()
	m := standby.tenant("t", obj{"allow": []string{}})
	f := servedRig(t, m, servedRows(1200))
	f.target.Run(tenthIsDirty)
	m.do("POST /plugins?name=stamp", stamping(t, "a"))
	j := m.job("j", "pipelines: [{from: src, to: dst, batch_rows: 10, plugins: [stamp]}]\nspeed: {records_per_second: 20}\nerror_limit: {records: unlimited}")
	r := m.start(j)
	keptMore := func() {
		t.Helper()
		had := len(m.dirtyIDs(r))
		eventually(t, "more dirty rows", func() bool { return len(m.dirtyIDs(r)) > had })
	}
	keptMore()
	eventually(t, "some rows billed", func() bool { return get[model.Usage](m, "/usage").Total.Rows > 0 })
	leader.kill()
	eventually(t, "the other lead", func() bool { return w.leads(standby) })
	keptMore()
	standby.followProcess.stop().exits(0)
	c.workers["w"].awaitMore(f.target, "t", len(f.target.Rows("SELECT id FROM t"))+10)

	leader.launch()
	m = m.via(leader)
	m.do("PUT /runs/"+r.ID+"/throttle", model.Throttle{})
	if r = m.reaches(r, model.Done); r.Progress.Written != 1080 || r.Progress.Dirty != 120 {
		t.Errorf("the run has %+v", r.Progress)
	}
	f.target.Expect("SELECT v, COUNT(*) FROM t GROUP BY v", "a|1080")
	if ids := m.dirtyIDs(r); !slices.Equal(ids, everyTenth(1200)) {
		t.Errorf("the dirty rows are %v", ids)
	}
	if log, u := m.log(r), get[model.Usage](m, "/usage"); strings.Count(log, "has the run") != 1 || u.Total.Rows != 1200 {
		t.Errorf("the tenant has used %+v, and the log is:\n%s", u.Total, log)
	}
	ct.Mentions(t, get[model.Details](m, "/runs/"+r.ID+"/details").Summary, "Done in")
	leader.awaitRows(w.store, "SELECT COUNT(*) FROM millrace_records WHERE kind = 'launch'", "0")
	if list := c.list(); strings.Contains(list, "serve-") {
		t.Errorf("the cluster still has:\n%s", list)
	}

	// A run outlasts its server, but not that server's --allow.
	r = m.until(m.start(m.job("again", "pipelines: [{from: src, to: dst, write: truncate, batch_rows: 5, where: id < 10}]\nspeed: {records_per_second: 0.01}")), "at work", func(r model.Run) bool { return r.Progress.MemoryBytes > 0 })
	leader.kill()
	leader.flags = leader.flags[:len(leader.flags)-2]
	leader.launch()
	ct.Mentions(t, m.reaches(r, model.Failed).Error, "does not allow")
}

func TestServeHoldsATenantOnWorkers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	h := serve(t, c.serveFlags()...)
	const rate = 4000
	m := h.tenant("t", obj{"quota": obj{"bytes_per_second": rate}})
	quota := func(q obj) { h.do("PATCH /tenants/"+m.id, obj{"quota": q}) }
	f := servedRig(t, m, servedRows(5000))
	const again = "pipelines: [{from: src, to: dst, write: truncate, batch_rows: 20%s}]\nerror_limit: {records: unlimited}\nspeed: {channels: 4}"
	j := m.job("plain", fmt.Sprintf(again, ", split_key: id"))
	r := m.start(j)
	eventually(t, "both workers at work", func() bool {
		return !slices.ContainsFunc(list[model.Worker](h.member, "/workers"), func(w model.Worker) bool { return w.Tasks == 0 || w.RowsPerSecond == 0 })
	})
	_, seen := fetch(t, http.DefaultClient, "GET", h.URL+"/metrics", nil, "Authorization", "Bearer "+h.Token)
	ct.Mentions(t, seen, "millrace_cluster_up 1", `site="",worker="b"} 1`)
	// Each of the channels may have read a batch ahead of the throttle.
	if r = get[model.Run](m, "/runs/"+r.ID); float64(r.Progress.Written)*float64(r.Progress.Bytes)/float64(r.Progress.Read) > rate*time.Since(*r.Started).Seconds() {
		t.Errorf("after %v, the run has %+v", time.Since(*r.Started), r.Progress)
	}
	m.do("POST /runs/"+r.ID+"/stop", nil)
	m.reaches(r, model.Stopped)
	quota(obj{"bytes_per_second": 0})
	m.do("POST /runs/"+r.ID+"/resume", nil)
	m.reaches(r, model.Done)
	f.same()
	f.target.Run("DELETE FROM t WHERE id = 9")
	ct.Mentions(t, m.reaches(call[model.Run](m, "POST /jobs/"+j.ID+"/verify", nil), model.Failed).Error, "differs")
	m.reaches(call[model.Run](m, "POST /jobs/"+j.ID+"/verify", obj{"repair": true}), model.Done)
	f.same()

	m.do("POST /plugins?name=greedy", cModule(t, "if (row == 0 && __builtin_wasm_memory_grow(0, 1000) == (unsigned long)-1) __builtin_trap()"))
	quota(obj{"plugin_memory_bytes": 64 << 20})
	ct.Mentions(t, m.reaches(m.start(m.job("greedy", fmt.Sprintf(again, ", plugins: [greedy]"))), model.Failed).Error, "memory", "quota")

	// Dirty rows that the tenant has no room for stop the run, and none is lost.
	f.target.Run("DROP TABLE t; " + tenthIsDirty)
	quota(obj{"bytes_per_second": 5 * rate, "stored_bytes": max(get[model.Usage](m, "/usage").StoredBytes+5000, 65536)})
	// Each batch waits until Temporal has its dirty rows, so they are few.
	fewer := strings.Replace(fmt.Sprintf(again, ", split_key: id"), "batch_rows: 20", "batch_rows: 100", 1)
	r = m.reaches(m.start(m.job("dirty", fewer, model.Policy{Retries: 1, RetryDelaySeconds: 1})), model.Failed)
	if ct.Mentions(t, r.Error, "stored bytes is used up"); r.Failures != 2 || strings.Count(m.log(r), "has the run") != 1 {
		t.Errorf("beyond the quota, the retry has gone to a worker, or there was none: %s", jsonOf(r))
	}
	quota(obj{"bytes_per_second": 0, "stored_bytes": 1 << 20})
	m.do("POST /runs/"+r.ID+"/resume", nil)
	if m.reaches(r, model.Done); !slices.Equal(slices.Compact(m.dirtyIDs(r)), everyTenth(5000)) {
		t.Errorf("the dirty rows are %v", m.dirtyIDs(r))
	}

	f.source.Run("CREATE TABLE u (id INT AUTO_INCREMENT PRIMARY KEY, v CHAR(1))")
	m.do("POST /plugins?name=stamp", stamping(t, "a"))
	j = m.job("follow", "pipelines: [{from: src, to: dst, tables: [u], follow: true, plugins: [stamp]}]")
	m.do("POST /plugins?name=stamp", stamping(t, "b"))
	r = m.follows(m.start(j))
	m.upgradeStamp(j, f)
	h.do("PATCH /tenants/"+m.id, obj{"allow": []string{}})
	ct.Mentions(t, m.reaches(r, model.Failed).Error, "does not allow")
}

func TestServeGoesToADataSourcesSite(t *testing.T) {
	t.Parallel()
	c, certificates := newCluster(t), makeCertificates(t, "east", "west")
	c.siteWorker("e", "east", certificates)
	h := serve(t, c.serveFlags()...)
	m := h.tenant("t", nil)
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), followItems+followTicks, "")
	m.refused(422, "POST /datasources", obj{"name": "src", "url": f.from, "site": "far east"}, "site")
	src := call[model.Datasource](m, "POST /datasources", obj{"name": "src", "url": f.from, "site": "East"})
	dst := call[model.Datasource](m, "POST /datasources", obj{"name": "dst", "url": f.to, "site": "west"})
	probe := func(d model.Datasource) model.Probe {
		return call[model.Page[model.Probe]](m, "POST /datasources/"+d.ID+"/test", nil).Items[0]
	}
	j := m.job("j", servedFollow)
	r := m.start(j)
	if p := probe(src); src.Site != "east" || p.Error != "" || !p.CanFollow {
		t.Errorf("at %s, the test finds %+v", src.Site, p)
	}
	ct.Mentions(t, jsonOf(call[model.Preview](m, "POST /datasources/"+src.ID+"/preview", obj{"table": "items"})), `"columns":["id"`)
	file := call[model.Datasource](m, "POST /datasources", obj{"name": "file", "url": f.from + "?sslCa=" + savedJob(t, "ca.pem", hostSecret), "site": "east"})
	ct.Mentions(t, probe(file).Error, "cannot name the server's files")
	ct.Mentions(t, probe(dst).Error, "no worker of the site west")
	m.until(r, "waiting", paused("--temporal ADDRESS --site west"))
	c.siteWorker("w", "west", certificates)
	m.follows(r)
	tick(f.source, 20)
	h.awaitSame(f)
	f.target.Run("UPDATE items SET n = -1 WHERE id = 1")
	m.do("POST /jobs/"+j.ID+"/resend", obj{"table": "items", "all": true})
	h.awaitSame(f)
	if workers := list[model.Worker](h.member, "/workers"); len(workers) != 2 || workers[0].Site != "east" || workers[1].Name != "w" || !workers[1].Healthy {
		t.Errorf("the workers are %s", jsonOf(workers))
	}

	m.do("POST /runs/"+r.ID+"/stop", nil)

	// Conflicts are recorded at home, and the job's first site is the other.
	f = newFollowRig(t, servers.GTID(t, testdb.MariaDB), servedRows(3), "")
	m.do("POST /datasources", obj{"name": "a", "url": f.from, "site": "east"})
	m.do("POST /datasources", obj{"name": "b", "url": f.to, "site": "west"})
	j = m.conflictingJob(f)
	var at []string
	for _, c := range list[model.Conflict](m, "/jobs/"+j.ID+"/conflicts") {
		at = append(at, c.At)
	}
	if !slices.Equal(at, []string{"a"}) {
		t.Errorf("the conflicts are at %q", at)
	}
	m.do("POST /jobs/"+j.ID+"/resend", obj{"link": 1, "table": "t", "all": true})
	ct.Mentions(t, c.workers["e"].file("stderr"), "takes the run serve-resend")

	if slices.Contains(testdb.Flavors(), testdb.MySQL) { // only it makes itself a certificate
		server := servers.Get(t, testdb.MySQL).Source
		ca := string(ct.Must(os.ReadFile(filepath.Join(server.Dir, "data", "ca.pem"))))
		if p := probe(call[model.Datasource](m, "POST /datasources", obj{"name": "tls", "url": server.NewDatabase(t).URL(), "site": "east", "ca": ca})); p.Error != "" {
			t.Errorf("with its authority, the test finds %+v", p)
		}
	}
}

func TestServeWaitsOutTemporal(t *testing.T) {
	t.Parallel()
	own := ct.Must(testdb.StartTemporal())
	t.Cleanup(func() { _ = own.Close() })
	c := clusterOn(t, own, "w")
	h := serve(t, c.serveFlags()...)
	m := h.tenant("t", nil)
	f := servedRig(t, m, followItems+followTicks)
	following := m.follows(m.start(m.job("follow", servedFollow)))
	own.Kill()
	h.kill()
	h.launch()
	tick(f.source, 20)
	h.awaitSame(f)
	unkept, target := m.unkeptJob()
	waits, givesUp := m.start(unkept), m.start(m.job("given up", endless(1)))
	h.refused(503, "GET /workers", nil, "does not answer")
	m.until(givesUp, "waiting", paused("Temporal"))
	m.do("POST /runs/"+givesUp.ID+"/stop", nil)
	m.reaches(givesUp, model.Stopped)
	m.do("POST /runs/"+following.ID+"/stop", nil)

	succeeds(t, own.Launch())
	m.reaches(following, model.Stopped)
	m.until(waits, "writing", someWritten)
	m.do("POST /runs/"+givesUp.ID+"/resume", nil)
	m.until(givesUp, "writing", someWritten)
	c.launch("next")
	c.workers["w"].signalGroup(syscall.SIGKILL)
	ct.Mentions(t, m.reaches(waits, model.Failed).Error, "no other can take over")
	target.Expect("SELECT COUNT(*) - COUNT(DISTINCT id) FROM t", "0")
	eventually(t, "a takeover", func() bool { return strings.Contains(m.log(givesUp), "next takes over") })

	// A server with no cluster does not start the cluster's run again, and can let go of it.
	h.kill()
	h.flags = h.flags[:len(h.flags)-len(c.serveFlags())]
	h.launch()
	m.until(givesUp, "out of sight", paused("no --temporal"))
	m.do("POST /runs/"+givesUp.ID+"/stop", nil)
	m.reaches(givesUp, model.Stopped)
	h.kill()
	h.launch(c.serveFlags()...)
	eventually(t, "the cluster stop it", func() bool { return !strings.Contains(c.list(), "serve-") })
}
