package e2e_test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/server/client"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

var updateOpenAPI = flag.Bool("update-openapi", false, "write docs/openapi.json")

func fetch(t *testing.T, c *http.Client, method, url string, body io.Reader, headers ...string) (int, string) {
	t.Helper()
	request := ct.Must(http.NewRequestWithContext(t.Context(), method, url, body))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := c.Do(request)
	succeeds(t, err)
	defer response.Body.Close()
	return response.StatusCode, string(ct.Must(io.ReadAll(response.Body)))
}

type documented struct {
	route, id string
	role      model.Role
}

func documentedRoutes(t *testing.T, h *host) (all []documented) {
	_, text := fetch(t, http.DefaultClient, "GET", h.URL+"/api/v1/openapi.json", nil)
	var indented bytes.Buffer
	succeeds(t, json.Indent(&indented, []byte(text+"\n"), "", " "))
	const published = "../../../docs/openapi.json"
	if *updateOpenAPI {
		succeeds(t, os.WriteFile(published, indented.Bytes(), 0o600))
	}
	if !bytes.Equal(ct.Must(os.ReadFile(published)), indented.Bytes()) {
		t.Error("docs/openapi.json is not what the server has: run this test with -update-openapi")
	}
	var document struct {
		Paths map[string]map[string]struct {
			ID   string     `json:"operationId"`
			Role model.Role `json:"x-role"`
		}
	}
	succeeds(t, json.Unmarshal([]byte(text), &document))
	for _, path := range slices.Sorted(maps.Keys(document.Paths)) {
		for method, o := range document.Paths[path] {
			all = append(all, documented{strings.ToUpper(method) + " " + strings.TrimPrefix(path, "/api/v1"), o.ID, o.Role})
		}
	}
	return all
}

// leastRole is stated apart from the routes' own declarations, so that a mistake there shows.
func leastRole(route string) model.Role {
	method, path, _ := strings.Cut(route, " ")
	switch first := strings.Split(path, "/")[1]; {
	case route == "POST /sessions":
		return model.Anyone
	case first == "tenants" || first == "workers":
		return model.Operator
	case first == "users" || first == "tokens" || first == "audit" || first == "webhooks" && method != "GET":
		return model.Admin
	case first == "me" || first == "sessions" || method == "GET" && !strings.HasSuffix(path, "/tables"):
		return model.Viewer
	}
	return model.Editor
}

func TestServeKeepsEveryRouteToItsTenantAndRole(t *testing.T) {
	eachStore(t, func(t *testing.T, h *host) {
		owner, stranger := h.tenant("owner", nil), h.tenant("stranger", nil)
		f := servedRig(t, owner, "CREATE TABLE t (id INT PRIMARY KEY, v CHAR(1)); INSERT INTO t VALUES (1, '')")
		hook := httptest.NewServer(http.NotFoundHandler())
		defer hook.Close()
		ids := map[string]string{
			"tenants": owner.id, "datasources": owner.datasource("owners_db", f.from, f.from+"?useSSL=false").ID,
			"plugins":  call[model.Plugin](owner, "POST /plugins?name=owners_plugin", stamping(t, "a")).ID,
			"tokens":   call[model.NewToken](owner, "POST /tokens", obj{"name": "owners_token", "role": "admin"}).ID,
			"users":    call[model.User](owner, "POST /users", obj{"name": "owners_user", "role": "admin", "password": "0123456789"}).ID,
			"webhooks": call[model.Webhook](owner, "POST /webhooks", obj{"name": "owners_hook", "url": hook.URL}).ID,
		}
		const text = "pipelines: [{from: src, to: dst, follow: true, plugins: [owners_plugin]}]"
		j := owner.job("owners_job", text)
		ids["jobs"], ids["runs"] = j.ID, owner.follows(owner.start(j)).ID
		token := obj{"name": "n", "role": "viewer"}
		bodies := map[string]any{
			"change-datasource": obj{"name": "owners_db", "url": f.from, "standbys": []string{f.from + "?useSSL=false"}}, "preview-table": obj{"table": "t"},
			"change-job": obj{"name": "owners_job", "text": text}, "move-plugin": obj{"version": 1}, "resend-rows": obj{"table": "t", "all": true},
			"throttle-run": obj{}, "change-user": obj{"role": "viewer"}, "change-tenant": obj{}, "create-tenant-token": token,
		}
		members := map[model.Role]*member{model.Viewer: owner.as(model.Viewer), model.Editor: owner.as(model.Editor), model.Admin: owner}
		routes := documentedRoutes(t, h)
		filled := func(r documented) string {
			return strings.NewReplacer("{id}", ids[strings.Split(r.route, "/")[1]], "{number}", "1", "{name}", "owners_plugin").Replace(r.route)
		}
		for _, r := range routes {
			route, body := filled(r), bodies[r.id]
			if r.role != leastRole(r.route) {
				t.Errorf("%s takes the role %s, want %s", r.route, r.role, leastRole(r.route))
			} else if r.role == model.Anyone {
				continue
			}
			for _, token := range []string{"", "mr_WRONG", owner.Token + "x"} {
				(&member{Client: client.Client{URL: h.URL, Token: token}, t: t}).refused(401, route, body)
			}
			for role, m := range members {
				if !role.Includes(r.role) {
					m.refused(403, route, body)
				}
			}
			switch {
			case r.role == model.Operator:
				stranger.refused(403, route, body)
			case route != r.route:
				stranger.refused(404, route, body)
				h.refused(404, route, body)
			case strings.HasPrefix(route, "GET"):
				seen := jsonOf(call[any](stranger, route, nil))
				if strings.Contains(seen, "owner") || slices.ContainsFunc(slices.Collect(maps.Values(ids)), func(id string) bool { return r.id != "list-audit" && strings.Contains(seen, id) }) {
					t.Errorf("%s shows another tenant's: %s", route, seen)
				}
			}
		}
		if runs := list[model.Run](stranger, "/runs?job="+j.ID); len(runs) > 0 {
			t.Errorf("a stranger sees %v", runs)
		}
		stranger.refused(404, "POST /checks", obj{"text": text, "job": j.ID})
		stranger.refused(422, "POST /jobs", obj{"name": "j", "text": servedCopy}, `"src" is not in`)
		digest := get[model.Plugin](owner, "/plugins/"+ids["plugins"]).Digest
		for _, use := range []string{"owners_plugin", "sha256:" + digest, "x.wasm"} {
			stranger.refused(422, "POST /jobs", obj{"name": "j", "text": endless(1), "plugins": []string{use}, "modules": obj{"x.wasm": digest}}, "no such module")
		}
		if _, seen := fetch(t, http.DefaultClient, "GET", h.URL+"/metrics", nil, "Authorization", "Bearer "+stranger.Token); strings.Contains(seen, "owner") || !strings.Contains(seen, `tenant="stranger"`) {
			t.Errorf("a stranger's metrics:\n%s", seen)
		}
		_, seen := fetch(t, http.DefaultClient, "GET", h.URL+"/metrics", nil, "Authorization", "Bearer "+h.Token)
		ct.Mentions(t, seen, `millrace_job_running{name="owners_job",tenant="owner"} 1`, `millrace_tenant_runs{tenant="stranger"} 0`)
		ct.Mentions(t, string(ct.Must(os.ReadFile("../../../docs/server.md"))), regexp.MustCompile(`millrace_\w+`).FindAllString(seen, -1)...)

		// The same requests find their things for the owner, so it was not their form that kept the stranger out.
		slices.SortStableFunc(routes, func(a, b documented) int {
			rank := func(r documented) int {
				return slices.Index([]string{"delete-run", "delete-job", "delete-tenant"}, r.id) + 2*strings.Count(r.route, "DELETE")
			}
			return rank(a) - rank(b)
		})
		for _, r := range routes {
			m := map[bool]*member{true: h.member, false: members[r.role]}[r.role == model.Operator]
			if filled(r) == r.route {
				continue
			} else if err := m.Do(t.Context(), filled(r), bodies[r.id], nil); err != nil && err.(*client.Error).Status != http.StatusConflict { //nolint:errorlint // it is not wrapped
				t.Errorf("%s fails for its owner: %v", r.route, err)
			}
		}
		owner.refused(401, "GET /me", nil)
		owner.refused(401, "POST /nothing", nil)
		stranger.refused(404, "POST /nothing", nil, "no such route")
		for path, want := range map[string]int{"/healthz": 200, "/metrics": 401, "/api/v1/nothing": 401, "/": 200} {
			if status, _ := fetch(t, http.DefaultClient, "GET", h.URL+path, nil); status != want {
				t.Errorf("%s answers %d, want %d", path, status, want)
			}
		}
	})
}

func TestServeSignsInAndKeepsNoSecretInTheClear(t *testing.T) {
	eachStore(t, func(t *testing.T, h *host) {
		browser := &http.Client{Jar: ct.Must(cookiejar.New(nil))}
		ask := func(want int, method, path string, body any, headers ...string) {
			t.Helper()
			if status, text := fetch(t, browser, method, h.URL+"/api/v1"+path, strings.NewReader(jsonOf(body)), append(headers, "Content-Type", "application/json")...); status != want {
				t.Fatalf("%s %s answers %d, want %d: %s", method, path, status, want, text)
			}
		}
		ask(200, "POST", "/sessions", obj{"name": "admin", "password": h.password})
		ask(403, "POST", "/tokens", obj{"name": "forged", "role": "admin"}, "Origin", "http://other.example", "Sec-Fetch-Site", "cross-site")
		ask(403, "POST", "/tokens", obj{"name": "forged", "role": "admin"}, "Origin", "http://other.example")
		ask(204, "PUT", "/me/password", obj{"old": h.password, "new": "a new password"})
		ask(204, "DELETE", "/sessions/current", nil)
		ask(401, "GET", "/me", nil)

		short := call[model.NewToken](h.member, "POST /tokens", obj{"name": "short", "role": "viewer"})
		ask(200, "POST", "/sessions", obj{"token": short.Secret})
		ask(403, "GET", "/tokens", nil)
		h.do("DELETE /tokens/"+short.ID, nil)
		ask(401, "GET", "/me", nil)
		brief := &member{t: t, Client: client.Client{URL: h.URL, Token: call[model.NewToken](h.member, "POST /tokens", obj{"name": "brief", "role": "viewer", "expires": time.Now().Add(2 * time.Second)}).Secret}}
		for range 5 {
			ask(401, "POST", "/sessions", obj{"name": "admin", "password": h.password})
		}
		ask(429, "POST", "/sessions", obj{"name": "admin", "password": "a new password"})
		eventually(t, "the token expire", func() bool { return brief.Do(t.Context(), "GET /me", nil, nil) != nil })
		ct.Mentions(t, jsonOf(list[model.AuditEntry](h.member, "/audit")), `"actor":"user admin","action":"sign-in","subject":"/sessions","status":401`, `"action":"delete-token","subject":"/tokens/`+short.ID)

		const url = "mysql://sync:" + testdb.Password + "@127.0.0.1:1/shop"
		d := h.datasource("src", url)
		h.refused(422, "PUT /datasources/"+d.ID, obj{"name": "src", "url": strings.Replace(d.URL, ":1/", ":2/", 1)}, "password again")
		h.refused(422, "POST /datasources", obj{"name": "x", "url": url, "pasword": testdb.Password}, "pasword")
		h.do("POST /webhooks", obj{"name": "w", "url": "http://127.0.0.1:1/" + testdb.Password})
		j := h.job("j", "pipelines: [{from: '"+url+"', to: src}]")
		ct.Mentions(t, get[model.Revision](h.member, "/jobs/"+j.ID+"/revisions/1").Definition.Text, "sync:***@")

		h.followProcess.stop().exits(0)
		var stored string
		for _, path := range ct.Must(filepath.Glob(filepath.Join(h.data, "millrace.db*"))) {
			stored += string(ct.Must(os.ReadFile(path)))
		}
		if at := slices.Index(h.flags, "--store"); at >= 0 {
			db := servers.Get(t, testdb.Postgres).Target.Open(filepath.Base(strings.Split(h.flags[at+1], "?")[0]))
			stored = strings.Join(ct.Must(testdb.Lines(db, "SELECT name, body, encode(secret, 'escape') FROM millrace_records")), "\n")
			succeeds(t, db.Close())
		}
		ct.Mentions(t, stored, "sync:***@")
		for _, secret := range []string{testdb.Password, h.password, "a new password", h.Token} {
			if strings.Contains(stored, secret) {
				t.Errorf("the store has %q", secret)
			}
		}

		engine(t, "", append(h.flags, "--key-file", filepath.Join(t.TempDir(), "other.key"))...).exits(1).says("another key")
		h.launch()
		if strings.Contains(h.file("stdout"), "password") {
			t.Error("the credential is shown again")
		}
		engine(t, "", h.flags...).exits(1).says("another server")
		h.kill()
		h.launch("--reset-admin")
		ask(200, "POST", "/sessions", obj{"name": "admin", "password": h.printed(`password +(\S+)`)})
	})
}

func TestServePagesListsAndRefusesTooMuch(t *testing.T) {
	eachStore(t, func(t *testing.T, h *host) {
		m := h.tenant("t", obj{"quota": obj{"stored_bytes": 65536}})
		var want, got []string
		for i := range 7 {
			want = slices.Insert(want, 0, m.datasource(fmt.Sprint("d", i), "mysql://127.0.0.1:1/d").Name)
		}
		for cursor, pages := "", 0; pages < 3; pages++ {
			p := get[model.Page[model.Datasource]](m, "/datasources?limit=3&cursor="+cursor)
			for _, d := range p.Items {
				got = append(got, d.Name)
			}
			if cursor = p.Next; (cursor == "") != (pages == 2) {
				t.Errorf("page %d has the cursor %q", pages, cursor)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the pages have %q, want %q", got, want)
		}
		m.refused(409, "POST /datasources", obj{"name": "d1", "url": "mysql://127.0.0.1:1/d"})
		m.refused(404, "GET /jobs/%00%ff", nil)
		m.refused(507, "POST /jobs", obj{"name": "j", "text": "#" + strings.Repeat("x", 70_000)}, "64 KiB")

		// The refusal comes although the body never does.
		for path, size := range map[string]int64{"/datasources": 1<<20 + 1, "/jobs": 4<<20 + 1, "/plugins?name=x": 32<<20 + 1, "/sessions": 1 << 20} {
			never, end := io.Pipe()
			request := ct.Must(http.NewRequestWithContext(t.Context(), "POST", h.URL+"/api/v1"+path, never))
			request.ContentLength, request.Header = size, http.Header{"Authorization": {"Bearer " + h.Token}}
			response := ct.Must(http.DefaultClient.Do(request))
			if succeeds(t, end.Close(), response.Body.Close()); response.StatusCode != http.StatusRequestEntityTooLarge {
				t.Errorf("%d bytes to %s get %s", size, path, response.Status)
			}
		}
		unsized := io.MultiReader(strings.NewReader(strings.Repeat(" ", 1<<20+100)))
		if status, _ := fetch(t, http.DefaultClient, "POST", h.URL+"/api/v1/datasources", unsized, "Authorization", "Bearer "+h.Token); status != http.StatusRequestEntityTooLarge {
			t.Errorf("a body of no stated size gets %d", status)
		}
	})
}

func TestServeWithTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	pair := donor.TLS.Certificates[0]
	certificate := savedJob(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	key := savedJob(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: ct.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})))
	h := &host{t: t, member: &member{t: t}, flags: []string{"serve", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--tls-cert", certificate}}
	engine(t, "", h.flags...).exits(1).says("--tls-key")
	h.launch("--tls-key", key)
	response := ct.Must(donor.Client().Post(h.URL+"/api/v1/sessions", "application/json", strings.NewReader(jsonOf(obj{"token": h.printed(`token +(\S+)`)}))))
	defer response.Body.Close()
	ct.Mentions(t, response.Header.Get("Set-Cookie"), "Secure", "HttpOnly", "SameSite=Strict")
}
