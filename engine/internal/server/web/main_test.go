package web_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/server"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/task"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// The tests share one server, in which each has a tenant.
var (
	pairs   testdb.Pairs
	service *server.Server
)

func TestMain(m *testing.M) {
	plugin.RunCompilerIfChild()
	task.RunIfChild()
	if err := serve(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(m *testing.M) error {
	// The tests mostly wait for a page's next poll, so more run at once than a small machine has cores. -parallel still wins.
	if err := flag.Set("test.parallel", "4"); err != nil {
		return err
	}
	data, err := os.MkdirTemp("", "console")
	if err != nil {
		return err
	}
	defer os.RemoveAll(data)
	defer pairs.Close()
	cache, err := plugin.CacheDir()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	service, err = server.Open(ctx, server.Config{Data: data, Listen: "127.0.0.1:0", Allow: []string{"127.0.0.1"}, MaxRuns: 16, CacheDir: cache, Log: log})
	if err != nil {
		return err
	}
	var serving sync.WaitGroup
	serving.Go(func() { err = service.Serve(ctx) })
	m.Run()
	closing := chromium.close()
	stop()
	serving.Wait()
	return errors.Join(err, closing)
}

// tenant calls the API, to prepare for the browser and to check on it.
type tenant struct {
	t           *testing.T
	name, token string
}

func operator(t *testing.T) tenant { return tenant{t, service.First.Tenant, service.First.Token} }

func newTenant(t *testing.T) tenant {
	var made struct{ Name, Token string }
	operator(t).call("POST", "/tenants", object{"name": "acme-" + rand.Text()[:4], "quota": object{"plugin_cores": 0}}, &made)
	return tenant{t, made.Name, made.Token}
}

type object = map[string]any

// try returns the reply's status and body.
func (c tenant) try(method, path string, in any) (int, []byte) {
	c.t.Helper()
	var body []byte
	if in != nil {
		body = must(json.Marshal(in))(c.t)
	}
	request := must(http.NewRequest(method, service.URL+"/api/v1"+path, bytes.NewReader(body)))(c.t)
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	reply := must(http.DefaultClient.Do(request))(c.t)
	defer reply.Body.Close()
	return reply.StatusCode, must(io.ReadAll(reply.Body))(c.t)
}

func (c tenant) call(method, path string, in, out any) {
	c.t.Helper()
	if status, body := c.try(method, path, in); status >= 300 {
		c.t.Fatalf("%s %s: %d %s", method, path, status, body)
	} else if out != nil {
		if err := json.Unmarshal(body, out); err != nil {
			c.t.Fatal(err)
		}
	}
}

// create returns the id of what it has made.
func (c tenant) create(path string, in any) string {
	c.t.Helper()
	var made model.Meta
	c.call("POST", path, in, &made)
	return made.ID
}

// source adds a new database as a data source.
func (c tenant) source(name string, s *testdb.Server, scripts ...string) *testdb.Database {
	c.t.Helper()
	d := s.NewDatabase(c.t, scripts...)
	c.create("/datasources", object{"name": name, "url": d.URL()})
	return d
}

// start adds a job and starts it. The run is stopped before the test's databases are dropped.
func (c tenant) start(name, text string) (job, run string) {
	c.t.Helper()
	job = c.create("/jobs", object{"name": name, "text": text})
	run = c.create("/jobs/"+job+"/runs", object{})
	c.t.Cleanup(func() { c.try("POST", "/runs/"+run+"/stop", nil) })
	return job, run
}

func items[T any](c tenant, path string) []T {
	c.t.Helper()
	var page model.Page[T]
	c.call("GET", path, nil, &page)
	return page.Items
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}
