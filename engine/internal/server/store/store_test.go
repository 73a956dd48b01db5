package store

import (
	"bytes"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path, bytes.Repeat([]byte{1}, KeyBytes), 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestAStoreOfALaterVersionIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a ?#.db")
	if _, err := open(t, path).db.Exec("INSERT INTO millrace_migrations (version_id, is_applied) VALUES (9999, true)"); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), path, bytes.Repeat([]byte{1}, KeyBytes), 0); err == nil || !strings.Contains(err.Error(), "newer engine") {
		t.Errorf("it opens with %v", err)
	}
}

func TestAStoreOfTheFirstVersionOpens(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "db")
	old := open(t, path)
	_, err := old.db.Exec("DROP TABLE millrace_lead; DELETE FROM millrace_migrations WHERE version_id > 1")
	if err := errors.Join(err, old.Tenants.Insert(ctx, Root, &model.Tenant{Name: "t"}, nil)); err != nil {
		t.Fatal(err)
	}
	s := open(t, path)
	_, err = s.Tenants.Named(ctx, Root, "t")
	if err := errors.Join(err, s.db.QueryRow("SELECT term FROM millrace_lead").Scan(new(int))); err != nil {
		t.Error(err)
	}
}

func TestUpdatesAreNotLostAndDeletionFreesEveryByte(t *testing.T) {
	ctx, s := t.Context(), open(t, filepath.Join(t.TempDir(), "db"))
	tenant, job := &model.Tenant{Name: "t"}, &model.Job{Name: "j"}
	if err := errors.Join(s.Tenants.Insert(ctx, Root, tenant, nil), s.Jobs.Insert(ctx, tenant.ID, job, "secret")); err != nil {
		t.Fatal(err)
	}
	var updating sync.WaitGroup
	for range 20 {
		updating.Go(func() {
			if _, err := s.Jobs.Update(ctx, tenant.ID, job.ID, "another secret", func(j *model.Job) error { j.Revision++; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	updating.Wait()
	if got, err := s.Jobs.Get(ctx, tenant.ID, job.ID); err != nil || got.Revision != 20 {
		t.Errorf("20 updates leave %+v, %v", got, err)
	}

	run, lines := &model.Run{Job: job.ID}, make([]Line, keptLog+5)
	for i := range lines {
		lines[i] = Line{Kind: LogLines, Body: []byte("0123456789")}
	}
	if err := errors.Join(s.Runs.Insert(ctx, tenant.ID, run, nil), s.Append(ctx, &run.Meta, lines...)); err != nil {
		t.Fatal(err)
	}
	const held = "SELECT (SELECT COALESCE(SUM(LENGTH(body) + COALESCE(LENGTH(secret), 0)), 0) FROM millrace_records WHERE tenant = $1) + (SELECT COALESCE(SUM(LENGTH(body)), 0) FROM millrace_lines)"
	for _, step := range []func() error{func() error { return nil }, func() error { return s.Jobs.Delete(ctx, tenant.ID, job.ID) }} {
		var want int64
		err := errors.Join(step(), s.db.QueryRow(held, tenant.ID).Scan(&want))
		if got, failure := s.Bytes(ctx, tenant.ID); err != nil || failure != nil || got != want {
			t.Errorf("the tenant is charged %d bytes for %d: %v, %v", got, want, err, failure)
		}
	}
	if _, err := s.Runs.Get(ctx, tenant.ID, run.ID); !errors.Is(err, ErrNotFound) {
		t.Errorf("the job's run is still there: %v", err)
	}
}
