package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/server/api"
	"github.com/millrace-sync/millrace/engine/internal/server/client"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// hostSecret is in the environment of every server.
const hostSecret = "what-only-the-host-knows"

// host is `engine serve` in a process of its own. As a caller it is the operator.
type host struct {
	*member
	*followProcess
	t        *testing.T
	data     string
	flags    []string
	password string
}

// member calls a server with a token.
type member struct {
	client.Client
	t  *testing.T
	id string
}

func serve(t *testing.T, flags ...string) *host {
	t.Helper()
	h := newHost(t, flags...)
	h.launch()
	h.signIn()
	return h
}

func newHost(t *testing.T, flags ...string) *host {
	h := &host{t: t, data: t.TempDir(), member: &member{t: t}}
	h.flags = append([]string{"serve", "--data", h.data, "--listen", fmt.Sprint("127.0.0.1:", ct.Must(testdb.FreePort()))}, flags...)
	return h
}

func (h *host) signIn() {
	h.t.Helper()
	h.Token, h.password = h.printed(`token +(\S+)`), h.printed(`password +(\S+)`)
	h.id = get[model.Caller](h.member, "/me").TenantID
}

func (h *host) launch(flags ...string) {
	h.t.Helper()
	h.spawn(flags...)
	h.awaitListening()
}

func (h *host) spawn(flags ...string) {
	h.t.Helper()
	cmd := engineProcess(append(h.flags, flags...)...)
	cmd.Env = append(cmd.Env, "HOST_SECRET="+hostSecret, "PGPASSWORD="+testdb.Password, "MILLRACE_CACHE_DIR="+ct.Must(plugin.CacheDir()))
	h.followProcess = startProcess(h.t, cmd)
}

func (h *host) awaitListening() {
	h.t.Helper()
	h.awaitText("stdout", "Millrace is at ")
	h.URL = h.printed(`is at (\S+)`)
}

func (h *host) printed(pattern string) string {
	return regexp.MustCompile(pattern).FindStringSubmatch(h.file("stdout"))[1]
}

// eachStore runs test on a server with SQLite, and on one with PostgreSQL.
func eachStore(t *testing.T, test func(*testing.T, *host)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, serve(t)) })
	t.Run("postgres", func(t *testing.T) {
		test(t, serve(t, "--store", servers.Get(t, testdb.Postgres).Target.NewDatabase(t).URL()))
	})
}

// tenant returns the admin of a new one, which may connect to loopback unless more says otherwise.
func (h *host) tenant(name string, more obj) *member {
	h.t.Helper()
	body := obj{"name": name, "allow": []string{"127.0.0.1"}}
	for key, value := range more {
		body[key] = value
	}
	made := call[api.NewTenant](h.member, "POST /tenants", body)
	return &member{client.Client{URL: h.URL, Token: made.Token}, h.t, made.ID}
}

func (m *member) as(role model.Role) *member {
	m.t.Helper()
	return &member{client.Client{URL: m.URL, Token: call[model.NewToken](m, "POST /tokens", obj{"name": string(role), "role": role}).Secret}, m.t, m.id}
}

// via returns the member as a caller of another server.
func (m *member) via(h *host) *member {
	return &member{client.Client{URL: h.URL, Token: m.Token}, m.t, m.id}
}

func call[T any](m *member, route string, in any) (out T) {
	m.t.Helper()
	if err := m.Do(m.t.Context(), route, in, &out); err != nil {
		m.t.Fatalf("%s: %v", route, err)
	}
	if text := jsonOf(out); strings.Contains(text, testdb.Password) || strings.Contains(text, hostSecret) {
		m.t.Errorf("%s gives a secret away: %s", route, text)
	}
	return out
}

func get[T any](m *member, path string) T {
	m.t.Helper()
	return call[T](m, "GET "+path, nil)
}

func list[T any](m *member, path string) []T {
	m.t.Helper()
	return get[model.Page[T]](m, path).Items
}

func (m *member) do(route string, in any) {
	m.t.Helper()
	if err := m.Do(m.t.Context(), route, in, nil); err != nil {
		m.t.Fatalf("%s: %v", route, err)
	}
}

func (m *member) refused(status int, route string, in any, parts ...string) {
	m.t.Helper()
	err := m.Do(m.t.Context(), route, in, nil)
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Status != status {
		m.t.Fatalf("%s gives %#v, want status %d", route, err, status)
	} else if strings.Contains(err.Error(), testdb.Password) {
		m.t.Errorf("%s gives a secret away: %v", route, err)
	}
	ct.Mentions(m.t, err, parts...)
}

func (m *member) datasource(name string, urls ...string) model.Datasource {
	m.t.Helper()
	return call[model.Datasource](m, "POST /datasources", api.DatasourceInput{Name: name, URL: urls[0], Standbys: urls[1:]})
}

func (m *member) job(name, text string, policy ...model.Policy) model.Job {
	m.t.Helper()
	return call[model.Job](m, "POST /jobs", model.JobInput{Name: name, Definition: model.Definition{Text: text}, Policy: append(policy, model.Policy{})[0]})
}

func (m *member) start(j model.Job) model.Run {
	m.t.Helper()
	r := call[model.Run](m, "POST /jobs/"+j.ID+"/runs", nil)
	m.t.Cleanup(func() {
		if m.t.Failed() {
			lines, err := client.All[model.LogLine](context.Background(), m.Client, "/runs/"+r.ID+"/logs", "")
			m.t.Logf("the log of %s (%v): %s", j.Name, err, jsonOf(lines))
		}
	})
	return r
}

func (m *member) until(r model.Run, what string, reached func(model.Run) bool) model.Run {
	m.t.Helper()
	eventually(m.t, "the run "+what, func() bool {
		if r = get[model.Run](m, "/runs/"+r.ID); !reached(r) && r.State.Ended() {
			m.t.Fatalf("the run has ended before it was %s: %s", what, jsonOf(r))
		}
		return reached(r)
	})
	return r
}

func (m *member) reaches(r model.Run, state model.State) model.Run {
	m.t.Helper()
	return m.until(r, string(state), func(r model.Run) bool { return r.State == state })
}

func (m *member) follows(r model.Run) model.Run {
	m.t.Helper()
	return m.until(r, "following", func(r model.Run) bool {
		return r.State == model.Running && r.Progress.MemoryBytes > 0 && len(r.Progress.Pipelines) > 0 && r.Progress.Pipelines[0].Phase == "following"
	})
}

func (m *member) log(r model.Run) (text string) {
	m.t.Helper()
	for _, line := range list[model.LogLine](m, "/runs/"+r.ID+"/logs") {
		text += line.Level + ": " + line.Message + "\n"
	}
	return text
}

// servedRig is two MariaDB databases, which a member knows as src and dst.
func servedRig(t *testing.T, m *member, script string) *followRig {
	f := newFollowRig(t, servers.Get(t, testdb.MariaDB), script, "")
	m.datasource("src", f.from)
	m.datasource("dst", f.to)
	return f
}

const (
	servedCopy   = "pipelines: [{from: src, to: dst, batch_rows: 10}]\n"
	servedFollow = "pipelines: [{from: src, to: dst, follow: true}]\n"
)

// endless is a job that makes rows, slowly, for days.
func endless(channels int) string {
	return fmt.Sprintf(`{"job": {"setting": {"speed": {"channel": %d, "record": 100}}, "content": [{
		"reader": {"name": "streamreader", "parameter": {"sliceRecordCount": 1e9, "column": [{"type": "string", "value": "0123456789"}]}},
		"writer": {"name": "streamwriter", "parameter": {"print": false}}}]}}`, channels)
}

var cModules sync.Map

// cModule builds a plugin that runs code for each row, in which v is the output column of that name.
func cModule(t *testing.T, code string) []byte {
	t.Helper()
	if strings.Contains(os.Getenv("MILLRACE_TEST_WITHOUT"), "zig") {
		t.Skip("NOT TESTED: there is no C compiler for WebAssembly")
	}
	if module, built := cModules.Load(code); built {
		return module.([]byte)
	}
	dir := filepath.Join(t.TempDir(), "stamp")
	engine(t, "", "plugin", "new", dir, "--lang", "c").exits(0)
	succeeds(t, os.WriteFile(ct.Must(filepath.Glob(filepath.Join(dir, "*.c")))[0], []byte(`#include "millrace.h"
static void each(void *state, uint32_t row) { mr_output *v = *(mr_output **)state; (void)row; (void)v; `+code+`; }
static void bind(mr_table *t) { *(mr_output **)mr_each_row(t, each, sizeof(mr_output *)) = mr_edit(t, "v"); }
MR_EXPORT({.name = "stamp", .bind = bind, .keys = MR_KEYS({.name = "salt", .type = MR_KEY_STRING, .secret = true})})
`), 0o600))
	engine(t, "", "plugin", "build", dir, "-o", dir+".wasm").exits(0)
	module := ct.Must(os.ReadFile(dir + ".wasm"))
	cModules.Store(code, module)
	return module
}

func stamping(t *testing.T, letter string) []byte {
	return cModule(t, "*mr_put_space(v, 1) = '"+letter+"'")
}

// conflictingJob syncs the data sources a and b both ways, through one conflict. They are the two ends of f.
func (m *member) conflictingJob(f *followRig) model.Job {
	m.t.Helper()
	j := m.job("both", "home: a\npipelines: [{from: a, to: b, follow: true}, {from: b, to: a, follow: true}]")
	drain := func() { m.reaches(call[model.Run](m, "POST /jobs/"+j.ID+"/runs", obj{"until_idle": true}), model.Done) }
	drain()
	f.source.Run("UPDATE t SET v = 'at a' WHERE id = 2")
	f.target.Run("UPDATE t SET v = 'at b' WHERE id = 2")
	drain()
	f.same()
	return j
}

// upgradeStamp moves a job that follows the table u to the second version of its plugin, which writes "b".
func (m *member) upgradeStamp(j model.Job, f *followRig) {
	m.t.Helper()
	m.do("PUT /jobs/"+j.ID+"/plugins/stamp", obj{"version": 2})
	eventually(m.t, "a row of the second version", func() bool {
		f.source.Run("INSERT INTO u (v) VALUES ('')")
		return len(f.target.Rows("SELECT 1 FROM u WHERE v = 'b'")) > 0
	})
}
