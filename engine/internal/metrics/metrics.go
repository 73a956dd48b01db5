// Package metrics serves a run's figures to Prometheus.
package metrics

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
)

// Figures are asked for at each scrape. Either may be nil.
type Figures struct {
	// Copies is of the pipelines that do not follow, all together.
	Copies    func() bulk.Totals
	Pipelines func() []replicate.Totals
}

// Server answers at /metrics.
type Server struct {
	// URL has the port that the system chose, if the address left that to it.
	URL     string
	http    http.Server
	serving sync.WaitGroup
}

// Serve listens at host:port until Close.
func Serve(address string, figures Figures) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics takes a free address, such as 127.0.0.1:9464: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(figures), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s := &Server{URL: "http://" + listener.Addr().String() + "/metrics"}
	s.http.Handler, s.http.ReadHeaderTimeout, s.http.IdleTimeout = routes, 10*time.Second, 10*time.Minute
	s.serving.Go(func() { _ = s.http.Serve(listener) })
	return s, nil
}

// Close ends scrapes that are under way.
func (s *Server) Close() error {
	defer s.serving.Wait()
	return s.http.Close()
}

type collector Figures

// Describe is silent, since which series there are depends on the run.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	var all Series
	if c.Copies != nil {
		copies := series{Series: &all}
		t := c.Copies()
		copies.copied(t)
		copies.one("retries_total", retriesHelp, float64(t.Retries))
	}
	if c.Pipelines != nil {
		for _, t := range c.Pipelines() {
			pipeline := series{&all, strings.ToValidUTF8(t.ID, "?")}
			pipeline.copied(t.Copied)
			pipeline.followed(t)
		}
	}
	all.Collect(out)
}

// series adds those of one pipeline.
type series struct {
	*Series
	pipeline string
}

const retriesHelp = "Lost connections that the run has waited for."

func (s series) copied(t bulk.Totals) {
	// A gauge, since a table that starts again takes its rows back.
	by(s, "copy_rows", "Rows of copies and snapshots.", "state", map[string]int64{
		"expected": t.Expected, "read": t.Read, "written": t.Written, "filtered": t.Filtered, "skipped": t.Skipped, "dirty": t.Dirty,
	})
	var plugins time.Duration
	for _, p := range t.Plugins {
		plugins += p.Time
	}
	by(s, "copy_stage_seconds_total", "Time in each stage of copies and snapshots, summed over the channels.", "stage", map[string]float64{
		"read": t.Reading.Seconds(), "plugins": plugins.Seconds(), "write": t.Writing.Seconds(), "throttled": t.Throttled.Seconds(),
	})
}

func (s series) followed(t replicate.Totals) {
	s.one("transactions_total", "Transactions of the source.", float64(t.Transactions))
	s.one("changes_read_total", "Changes read from the binlog.", float64(t.Read))
	s.one("changes_read_bytes_total", "The size of those changes.", float64(t.Bytes))
	by(s, "changes_applied_total", "Changes that the target has committed.", "op", map[string]int64{
		"insert": t.Inserted, "update": t.Updated, "delete": t.Deleted, "ddl": t.DDL,
	})
	s.one("transactions_dropped_total", "Transactions of which the marker plugin has kept nothing.", float64(t.Dropped))
	s.one("conflicts_total", "Conflicts that have been recorded in the target.", float64(t.Conflicts))
	by(s, "changes_unapplied_total", "Changes that do not reach the target.", "reason", map[string]int64{
		"filtered": t.Filtered, "skipped": t.Skipped, "dirty": t.Dirty,
	})
	s.one("lag_seconds", "The age of the oldest change that is read and not committed.", t.Lag.Seconds())
	s.one("buffered_bytes", "The size of the changes that are read and not committed.", float64(t.Buffered))
	s.one("retries_total", retriesHelp, float64(t.Retries+t.Copied.Retries))
	if t.Position.Time != 0 {
		s.one("position_timestamp_seconds", "When the source committed the last transaction that the target has.", float64(t.Position.Time)/1e6)
	}
	phases := map[string]int64{}
	for _, phase := range []replicate.Phase{replicate.Starting, replicate.Copying, replicate.Following, replicate.Waiting, replicate.Held} {
		if phases[string(phase)] = 0; phase == t.Phase {
			phases[string(phase)] = 1
		}
	}
	by(s, "phase", "1 for what the pipeline is doing.", "phase", phases)
	by(s, "stage_seconds_total", "Time in each stage of following. Stages overlap, and apply and commit are summed over the threads.", "stage", console.StageSeconds(t.Times))
}

func (s series) one(name, help string, value float64) {
	s.Add(name, help, value, prometheus.Labels{"pipeline": s.pipeline})
}

func by[T int64 | float64](s series, name, help, label string, values map[string]T) {
	for key, value := range values {
		s.Add(name, help, float64(value), prometheus.Labels{"pipeline": s.pipeline, label: key})
	}
}
