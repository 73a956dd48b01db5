package api

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millrace-sync/millrace/engine/internal/metrics"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

func (a *API) health(w http.ResponseWriter, r *http.Request, version string) {
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
	defer cancel()
	status := "ok"
	if w.Header().Set("Content-Type", "application/json"); a.store.Ping(ctx) != nil {
		status = "the store does not answer"
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(map[string]string{"status": status, "version": version}) // the caller may have gone
}

// metrics are of the caller's tenant or, for an operator, of all.
func (a *API) metrics(w http.ResponseWriter, r *http.Request) {
	var all metrics.Series
	c, err := a.identify(r)
	if err == nil && !a.reads.of(c.TenantID).Allow() {
		err = huma.Error429TooManyRequests("too many requests: wait a moment")
	}
	var tenants []model.Tenant
	if err == nil {
		tenants, err = a.store.Tenants.List(r.Context(), store.Root, store.Query{})
	}
	for i := 0; i < len(tenants) && err == nil; i++ {
		if c.Role == model.Operator || tenants[i].ID == c.TenantID {
			err = a.measure(r.Context(), &tenants[i], &all)
		}
	}
	if err != nil {
		a.refuse(humago.NewContext(&huma.Operation{}, r, w), err)
		return
	}
	registry := prometheus.NewRegistry()
	if c.Role == model.Operator {
		a.measureWorkers(r.Context(), &all)
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	registry.MustRegister(all)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func (a *API) measure(ctx context.Context, t *model.Tenant, s *metrics.Series) error {
	u, err := a.dispatcher.Usage(ctx, t)
	if err != nil {
		return err
	}
	of := prometheus.Labels{"tenant": t.Name}
	s.Add("tenant_runs", "Runs at work.", float64(u.Runs), of)
	s.Add("tenant_queued_runs", "Runs that wait.", float64(u.Queued), of)
	s.Add("tenant_channels", "Channels of the runs at work.", float64(u.Channels), of)
	s.Add("tenant_memory_bytes", "Their memory, but for their plugins'.", float64(u.MemoryBytes), of)
	s.Add("tenant_plugin_memory_bytes", "Their plugins' memory.", float64(u.PluginMemoryBytes), of)
	s.Add("tenant_stored_bytes", "What counts against the quota.", float64(u.StoredBytes), of)
	s.Add("tenant_rows_total", "Rows and changes read.", float64(u.Total.Rows), of)
	s.Add("tenant_bytes_total", "Their size.", float64(u.Total.Bytes), of)
	s.Add("tenant_plugin_seconds_total", "Time in plugins.", u.Total.PluginSeconds, of)
	jobs, err := a.store.Jobs.List(ctx, t.ID, store.Query{})
	active := a.dispatcher.Active(t.ID)
	for _, j := range jobs {
		of, running := prometheus.Labels{"tenant": t.Name, "name": j.Name}, 0.0
		for _, r := range active {
			if r.Job == j.ID && r.Kind == model.KindRun {
				running = 1
				s.Add("job_lag_seconds", "The age of the oldest change that is read and not committed.", r.Progress.LagSeconds, of)
				s.Add("job_written_rows", "Rows and changes that the present run has committed.", float64(r.Progress.Written), of)
				s.Add("job_dirty_rows", "Those that it could not deliver.", float64(r.Progress.Dirty), of)
			}
		}
		s.Add("job_running", "1 while a run is at work.", running, of)
		s.Add("job_failed", "1 from a failure until the recovery.", oneIf(j.Failure != ""), of)
	}
	return err
}
