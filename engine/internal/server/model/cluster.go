package model

import "time"

// Workers are those of a server's cluster.
type Workers struct {
	Temporal string   `json:"temporal,omitempty" doc:"Its address. Absent if the server has no cluster, and runs its jobs itself."`
	Items    []Worker `json:"items" nullable:"false" doc:"By site."`
}

// Worker is as it last was.
type Worker struct {
	ID             string    `json:"id" doc:"A worker that starts again has another."`
	Name           string    `json:"name"`
	Site           string    `json:"site,omitempty"`
	Version        string    `json:"version"`
	Healthy        bool      `json:"healthy" doc:"It has been heard from in the last few seconds."`
	Started        time.Time `json:"started"`
	Seen           time.Time `json:"seen"`
	Tasks          int       `json:"tasks" doc:"Its processes: of the runs that it owns, and of those that it helps."`
	MaxTasks       int       `json:"max_tasks"`
	RowsPerSecond  float64   `json:"rows_per_second"`
	BytesPerSecond float64   `json:"bytes_per_second"`
	MemoryBytes    int64     `json:"memory_bytes"`
}

// Launch is one start of a run on a cluster, with all that a server needs to attach to it. No route gives it.
type Launch struct {
	Meta
	Run string `json:"run"`
	// Cluster tells one key and namespace from another.
	Cluster string `json:"cluster"`
	// Started says that the cluster is known to have it, and Ended that its run has no more use for it.
	Started bool `json:"started,omitempty"`
	Ended   bool `json:"ended,omitempty"`

	Revision int       `json:"revision"`
	Shape    Shape     `json:"shape"`
	Channels int       `json:"channels"`
	Speed    *Throttle `json:"speed,omitempty"`
	// Allow is the --allow of the server that has given it to the cluster.
	Allow []string `json:"allow,omitempty"`

	// Kept counts the events that the run's lines have, and Billed is what its tenant's totals have. Each changes in the same transaction as those.
	Kept   int64 `json:"kept"`
	Billed Used  `json:"billed"`
	// Failure is why the server has stopped it.
	Failure string `json:"failure,omitempty"`
}
