package console

import (
	"encoding/json"
	"io"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
)

// report is the --report file. Members may be added; none changes its meaning.
type report struct {
	Version int `json:"version"`
	// Status is done, dry-run, failed or stopped.
	Status    string         `json:"status"`
	Error     string         `json:"error,omitempty"`
	Start     time.Time      `json:"start"`
	End       time.Time      `json:"end"`
	Read      int64          `json:"read"`
	Written   int64          `json:"written"`
	Filtered  int64          `json:"filtered"`
	Dirty     int64          `json:"dirty"`
	Skipped   int64          `json:"skipped"`
	Rounded   int64          `json:"rounded"`
	Bytes     int64          `json:"bytes"`
	DirtyFile string         `json:"dirty_file,omitempty"`
	Seconds   reportSeconds  `json:"seconds"`
	Plugins   []reportPlugin `json:"plugins"`
	Tables    int            `json:"tables"`
	NotCopied []reportObject `json:"not_copied"`
	// Retries counts lost connections.
	Retries int `json:"retries"`
	// Workers is the most that have shared a copy on a cluster, and is absent for one.
	Workers int `json:"workers,omitempty"`
	// AlreadyDone says that an earlier run had finished the job, and Resumed that this one continued it.
	AlreadyDone bool `json:"already_done"`
	Resumed     bool `json:"resumed"`
	// Earlier is of the runs that this one continues.
	Earlier reportRows `json:"earlier"`
	// Files is absent if no row listed any.
	Files attach.Counts `json:"files,omitzero"`
	// Pipelines are those that follow.
	Pipelines []reportPipeline `json:"pipelines,omitempty"`
}

type reportPipeline struct {
	ID       string          `json:"id"`
	Phase    replicate.Phase `json:"phase"`
	Snapshot reportRows      `json:"snapshot"`
	Changes  reportChanges   `json:"changes"`
	// Position is absent until the target has one.
	Position reportPosition     `json:"position,omitzero"`
	Lag      float64            `json:"lag_seconds"`
	Retries  int                `json:"retries"`
	Seconds  map[string]float64 `json:"seconds"`
}

type reportChanges struct {
	reportRows
	Inserted     int64 `json:"inserted"`
	Updated      int64 `json:"updated"`
	Deleted      int64 `json:"deleted"`
	DDL          int64 `json:"ddl"`
	Transactions int64 `json:"transactions"`
	Conflicts    int64 `json:"conflicts"`
	Dropped      int64 `json:"dropped_transactions"`
}

type reportPosition struct {
	File     string `json:"file"`
	Position uint64 `json:"position"`
	GTID     string `json:"gtid,omitempty"`
}

func pipelineReport(t replicate.Totals) reportPipeline {
	return reportPipeline{
		ID: t.ID, Phase: t.Phase, Lag: t.Lag.Seconds(), Retries: t.Retries + t.Copied.Retries, Seconds: StageSeconds(t.Times),
		Snapshot: reportRows{t.Copied.Read, t.Copied.Written, t.Copied.Filtered, t.Copied.Dirty, t.Copied.Skipped},
		Changes:  reportChanges{reportRows{t.Read, t.Written(), t.Filtered, t.Dirty, t.Skipped}, t.Inserted, t.Updated, t.Deleted, t.DDL, t.Transactions, t.Conflicts, t.Dropped},
		Position: reportPosition{t.Position.File, t.Position.Offset, t.Position.GTID},
	}
}

// StageSeconds gives each stage the name that it has in reports and metrics.
func StageSeconds(t replicate.Times) map[string]float64 {
	return map[string]float64{
		"read": t.Read.Seconds(), "lookup": t.Lookup.Seconds(), "plugins": t.Plugins.Seconds(), "plan": t.Plan.Seconds(),
		"apply": t.Apply.Seconds(), "commit": t.Commit.Seconds(), "ddl": t.DDL.Seconds(), "throttled": t.Throttled.Seconds(),
	}
}

type reportObject struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

type reportRows struct {
	Read     int64 `json:"read"`
	Written  int64 `json:"written"`
	Filtered int64 `json:"filtered"`
	Dirty    int64 `json:"dirty"`
	Skipped  int64 `json:"skipped"`
}

type reportSeconds struct {
	Elapsed   float64 `json:"elapsed"`
	Reading   float64 `json:"reading"`
	Writing   float64 `json:"writing"`
	Throttled float64 `json:"throttled"`
}

type reportPlugin struct {
	Name     string  `json:"name"`
	Rows     int64   `json:"rows"`
	Filtered int64   `json:"filtered"`
	Dirty    int64   `json:"dirty"`
	Seconds  float64 `json:"seconds"`
}

// WriteReport writes r as JSON.
func WriteReport(w io.Writer, r Result) error {
	t := r.all()
	out := report{
		Version: 1, Status: "done", Start: r.Start, End: r.End, DirtyFile: r.DirtyFile, Plugins: []reportPlugin{},
		Read: t.Read, Written: t.Written, Filtered: t.Filtered, Dirty: t.Dirty, Skipped: t.Skipped, Rounded: t.Rounded, Bytes: t.Bytes,
		Seconds: reportSeconds{r.End.Sub(r.Start).Seconds(), t.Reading.Seconds(), t.Writing.Seconds(), t.Throttled.Seconds()},
		Tables:  t.Tables, NotCopied: []reportObject{}, Retries: t.Retries, AlreadyDone: r.finishedBefore(), Resumed: r.resumed(),
		Earlier: reportRows{t.Earlier.Read, t.Earlier.Written, t.Earlier.Filtered, t.Earlier.Dirty, t.Earlier.Skipped},
	}
	if out.Files = t.Files; t.Workers > 1 {
		out.Workers = t.Workers
	}
	for _, o := range t.NotCopied {
		out.NotCopied = append(out.NotCopied, reportObject{o.Kind, o.Name.String()})
	}
	for _, p := range r.Pipelines {
		out.Pipelines = append(out.Pipelines, pipelineReport(p))
	}
	switch {
	case r.Stopped:
		out.Status = "stopped"
	case r.Err != nil:
		out.Status, out.Error = "failed", r.Err.Error()
	case r.DryRun:
		out.Status = "dry-run"
	}
	for _, p := range t.Plugins {
		out.Plugins = append(out.Plugins, reportPlugin{p.Name, p.Rows, p.Filtered, p.Dirty, p.Time.Seconds()})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(out)
}
