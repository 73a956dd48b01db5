package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// twins are two servers of one store. Each reaches it through a cutter of its own.
type twins struct {
	t       *testing.T
	store   *testdb.Database
	hosts   [2]*host
	cutters map[*host]*cutter
}

// serveTwice starts both at once, with neither a key nor tables.
func serveTwice(t *testing.T, flags ...string) *twins {
	w := &twins{t: t, store: servers.Get(t, testdb.Postgres).Target.NewDatabase(t), cutters: map[*host]*cutter{}}
	key := filepath.Join(t.TempDir(), "key")
	for i := range w.hosts {
		c := newCutter(t, w.store)
		h := newHost(t, append([]string{"--store", c.url, "--key-file", key}, flags...)...)
		h.spawn()
		w.hosts[i], w.cutters[h] = h, c
	}
	var first []*host
	for _, h := range w.hosts {
		if h.awaitListening(); strings.Contains(h.file("stdout"), "password") {
			first = append(first, h)
		}
	}
	if len(first) != 1 {
		t.Fatalf("%d servers have made a first administrator", len(first))
	}
	first[0].signIn()
	w.other(first[0]).member = first[0].via(w.other(first[0]))
	return w
}

func (w *twins) other(h *host) *host { return w.hosts[1-slices.Index(w.hosts[:], h)] }

func (w *twins) leads(h *host) bool {
	return strings.Contains(w.store.Rows("SELECT holder FROM millrace_lead")[0], ":"+h.data+":")
}

// roles waits until one leads.
func (w *twins) roles() (leader, standby *host) {
	w.t.Helper()
	eventually(w.t, "a leader", func() bool { return slices.ContainsFunc(w.hosts[:], w.leads) })
	leader = w.hosts[slices.IndexFunc(w.hosts[:], w.leads)]
	return leader, w.other(leader)
}

func TestServeAnswersAlikeOnAServerThatDoesNotLead(t *testing.T) {
	t.Parallel()
	w := serveTwice(t, "--takeover", "1m")
	leader, standby := w.roles()
	engine(t, "", newHost(t, "--store", w.store.URL()).flags...).exits(1).says("another key", "--key-file")
	var notices atomic.Int64
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { notices.Add(1) }))
	defer hook.Close()
	m := standby.tenant("t", obj{"quota": obj{"runs": 1}})
	m.do("POST /webhooks", obj{"name": "w", "url": hook.URL})
	f := servedRig(t, m, servedRows(400))
	m.reaches(m.start(m.job("fails", "pipelines: [{from: src, to: dst, tables: [missing]}]")), model.Failed)

	m.do("POST /plugins?name=stamp", stamping(t, "a"))
	const stamped = "pipelines: [{from: src, to: dst, batch_rows: 10, plugins: [stamp], %s}]\n"
	j := m.job("copy", fmt.Sprintf(stamped, "tables: [t]")+"speed: {records_per_second: 20}")
	r := m.until(m.start(j), "writing", someWritten)
	m.via(leader).refused(409, "POST /jobs/"+j.ID+"/runs", nil, r.ID)
	behind := m.until(m.via(leader).start(m.job("behind", endless(1))), "waiting", waitingFor("1 runs"))
	if u := get[model.Usage](m, "/usage"); u.Runs != 1 || u.Queued != 1 || u.Channels == 0 || u.MemoryBytes == 0 || r.Throttle.RecordsPerSecond != 20 {
		t.Errorf("the usage is %+v, and the throttle %+v", u, r.Throttle)
	}
	_, seen := fetch(t, http.DefaultClient, "GET", standby.URL+"/metrics", nil, "Authorization", "Bearer "+m.Token)
	ct.Mentions(t, seen, `millrace_job_running{name="copy",tenant="t"} 1`)
	m.do("POST /runs/"+behind.ID+"/stop", nil)
	m.do("POST /runs/"+r.ID+"/stop", nil)
	stopped := m.reaches(r, model.Stopped)
	m.do("POST /runs/"+r.ID+"/resume", nil)
	m.until(r, "going on", func(r model.Run) bool { return r.Progress.Written > stopped.Progress.Written })

	// A server that shuts down hands over at once, long before the takeover.
	leader.followProcess.stop().exits(0)
	eventually(t, "the other lead", func() bool { return w.leads(standby) })
	leader.launch()
	m = m.via(leader)
	m.do("PUT /runs/"+r.ID+"/throttle", model.Throttle{})
	m.reaches(r, model.Done)
	f.target.Expect("SELECT v, COUNT(*) FROM t GROUP BY v", "a|400")

	f.source.Run("CREATE TABLE u (id INT AUTO_INCREMENT PRIMARY KEY, v CHAR(1))")
	j = m.job("follow", fmt.Sprintf(stamped, "tables: [u], follow: true"))
	m.do("POST /plugins?name=stamp", stamping(t, "b"))
	r = m.follows(m.start(j))
	m.upgradeStamp(j, f)
	leader.do("PATCH /tenants/"+m.id, obj{"allow": []string{}})
	ct.Mentions(t, m.reaches(r, model.Failed).Error, "does not allow")
	if n := notices.Load(); n != 1 || !w.leads(standby) {
		t.Errorf("the webhook has been told %d times of one failure, and the standby leads: %t", n, w.leads(standby))
	}
}

// unkeptJob copies slowly and keeps no progress. Its target has no key, so a row that is written twice shows.
func (m *member) unkeptJob() (model.Job, *testdb.Database) {
	f := newFollowRig(m.t, servers.Get(m.t, testdb.MariaDB), servedRows(5000), "")
	f.target.Run("CREATE TABLE t (id INT, v VARCHAR(9))")
	text := fmt.Sprintf("pipelines: [{from: %q, to: %q, write: truncate, batch_rows: 5}]\nspeed: {records_per_second: 40}", f.from, f.to)
	return m.job("unkept", text, model.Policy{NoResume: true}), f.target
}

func TestServeFiresEachTimeOnceWhateverBecomesOfAServer(t *testing.T) {
	t.Parallel()
	w := serveTwice(t, "--takeover", "3s")
	_, standby := w.roles()
	m := standby.tenant("t", nil)
	f := servedRig(t, m, servedRows(1))
	f.target.Run("CREATE TABLE t (v VARCHAR(99))")
	// With no key, a time that is copied twice shows.
	const text = `pipelines: [{from: src, to: dst, write: append, tables: [{from: t, columns: ["'${cyctime}'"], to_columns: [v]}]}]`
	j := m.job("j", text, model.Policy{Cron: "* * * * * *"})
	followed := newFollowRig(t, servers.Get(t, testdb.MariaDB), followItems+followTicks, "")
	following := m.start(m.job("follow", fmt.Sprintf("pipelines: [{from: %q, to: %q, follow: true}]", followed.from, followed.to)))
	goesOn := func(h *host) {
		t.Helper()
		since := time.Now().UTC().Format("20060102150405")
		tick(followed.source, 20)
		h.awaitRows(f.target, "SELECT MAX(v) > '"+since+"' FROM t", "1")
		h.awaitSame(followed)
	}
	goesOn(standby)
	unkept, unfenced := m.unkeptJob()
	for _, fate := range []struct{ strike, mend func(*host) }{
		{func(h *host) { h.kill() }, func(h *host) { h.launch() }},
		{func(h *host) { succeeds(t, h.cmd.Process.Signal(syscall.SIGSTOP)) }, func(h *host) { succeeds(t, h.cmd.Process.Signal(syscall.SIGCONT)) }},
		{func(h *host) { w.cutters[h].goDown() }, func(h *host) { c := w.cutters[h]; c.locked(func() { c.down = false }) }},
	} {
		leader, standby := w.roles()
		before := strings.Count(leader.file("stderr"), "stands by")
		r := m.until(m.start(unkept), "writing", someWritten)
		fate.strike(leader)
		// No target fences this one, so its process must have ended by itself.
		m.via(standby).reaches(r, model.Failed)
		written := unfenced.Rows("SELECT COUNT(*) FROM t")
		goesOn(standby)
		unfenced.Expect("SELECT COUNT(*) FROM t", written...)
		old := leader.followProcess
		fate.mend(leader)
		eventually(t, "the old leader stand by", func() bool {
			return strings.Count(leader.file("stderr"), "stands by") > before || leader.followProcess != old && strings.Contains(leader.file("stderr"), "stands by")
		})
	}
	m.do("PUT /jobs/"+j.ID, obj{"name": "j", "text": text})
	eventually(t, "the last run end", func() bool { return get[model.Job](m, "/jobs/"+j.ID).LastRun.State.Ended() })
	var times []string
	for _, r := range slices.Backward(list[model.Run](m, "/runs?job="+j.ID)) {
		if times = append(times, r.For.Format("20060102150405")); r.State != model.Done {
			t.Errorf("a run is %s:\n%s", r.State, m.log(r))
		}
	}
	f.target.Expect("SELECT v FROM t ORDER BY v", slices.Compact(times)...)
	if log := m.log(m.follows(following)); strings.Count(log, "the server has ended during the run") < 3 || strings.Contains(log, "error: ") {
		t.Errorf("the pipeline's log is:\n%s", log)
	}
}

func TestServeStoreFencesAnEarlierTerm(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), servers.Get(t, testdb.Postgres).Target.NewDatabase(t)
	open := func(takeover time.Duration) *store.Store {
		s := ct.Must(store.Open(ctx, db.URL(), bytes.Repeat([]byte{1}, store.KeyBytes), takeover))
		t.Cleanup(func() { succeeds(t, s.Close()) })
		return s
	}
	campaign := func(s *store.Store, holder string) *store.Term {
		term, _, err := s.Campaign(ctx, holder)
		if succeeds(t, err); term != nil {
			t.Cleanup(term.Resign)
		}
		return term
	}
	a, b := open(time.Hour), open(time.Hour)
	old := campaign(a, "a")
	if campaign(b, "b") != nil {
		t.Fatal("two servers lead")
	}
	// By its own clock the old term has most of an hour left, so only the store can refuse it.
	add := func(ctx context.Context, name string) error {
		return a.Tenants.Insert(ctx, store.Root, &model.Tenant{Name: name}, nil)
	}
	elected := make(chan *store.Term, 1)
	succeeds(t, a.Atomically(old.Context(), func(within context.Context) error {
		db.Run("UPDATE millrace_lead SET expires = 0")
		go func() { term, _, _ := b.Campaign(ctx, "b"); elected <- term }()
		eventually(t, "the election wait", func() bool {
			return len(db.Rows("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")) > 0
		})
		return add(within, "in time")
	}))
	defer (<-elected).Resign()
	if err := add(old.Context(), "late"); !errors.Is(err, store.ErrLapsed) {
		t.Errorf("a write of the old term gives %v", err)
	}

	// A server that falls silent within a transaction loses it, and holds up no other.
	if err := open(200*time.Millisecond).InOrder(ctx, func(within context.Context) error {
		succeeds(t, b.InOrder(ctx, func(context.Context) error { return nil }))
		return add(within, "silent")
	}); err == nil {
		t.Error("the silent server has committed")
	}
	db.Expect("SELECT name FROM millrace_records WHERE kind = 'tenant'", "in time")
}
