package api

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-sync/millrace/engine/internal/metrics"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// Workers serve every tenant, so only an operator sees them.
func (a *API) workerRoutes() {
	route(a, operation{role: model.Operator, route: "GET /workers", id: "list-workers", summary: "List the cluster's workers, with their sites, health and load"},
		func(ctx context.Context, _ *caller, _ *struct{}) (model.Workers, error) {
			return a.dispatcher.Workers(ctx)
		})
}

func oneIf(holds bool) float64 { return map[bool]float64{true: 1}[holds] }

func (a *API) measureWorkers(ctx context.Context, s *metrics.Series) {
	all, err := a.dispatcher.Workers(ctx)
	s.Add("server_leads", "1 on the server that starts the store's runs.", oneIf(a.dispatcher.Leads()), nil)
	s.Add("cluster_configured", "1 if the server sends its runs to a cluster.", oneIf(all.Temporal != ""), nil)
	if all.Temporal != "" {
		s.Add("cluster_up", "1 while Temporal answers.", oneIf(err == nil), nil)
	}
	for _, w := range all.Items {
		of := prometheus.Labels{"worker": w.Name, "site": w.Site, "id": w.ID}
		s.Add("worker_healthy", "1 if it has been heard from in the last few seconds.", oneIf(w.Healthy), of)
		s.Add("worker_tasks", "Its processes.", float64(w.Tasks), of)
		s.Add("worker_max_tasks", "How many it takes.", float64(w.MaxTasks), of)
		s.Add("worker_rows_per_second", "What they put through.", w.RowsPerSecond, of)
		s.Add("worker_bytes_per_second", "The size of that.", w.BytesPerSecond, of)
		s.Add("worker_memory_bytes", "Their memory.", float64(w.MemoryBytes), of)
	}
}
