package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Series is a [prometheus.Collector] of the values of one scrape.
type Series []prometheus.Metric

// Describe is silent, since which series there are depends on the jobs.
func (Series) Describe(chan<- *prometheus.Desc) {}

// Collect gives what has been added.
func (s Series) Collect(out chan<- prometheus.Metric) {
	for _, m := range s {
		out <- m
	}
}

// Add puts millrace_ before a name, and takes one that ends in _total for a counter's.
func (s *Series) Add(name, help string, value float64, labels prometheus.Labels) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	*s = append(*s, prometheus.MustNewConstMetric(prometheus.NewDesc("millrace_"+name, help, nil, labels), kind, value))
}
