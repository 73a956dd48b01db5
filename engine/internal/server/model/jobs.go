package model

import (
	"encoding/json"
	"time"
)

// Datasource is a database that jobs can name. With standbys it is a group.
type Datasource struct {
	Meta
	Name        string   `json:"name"`
	Kind        string   `json:"kind" enum:"mysql,postgres,oracle"`
	URL         string   `json:"url" doc:"The primary. A password in it is shown as ***."`
	Standbys    []string `json:"standbys" nullable:"false"`
	Aside       *int     `json:"aside,omitempty" doc:"The place among the standbys, from 0, of the primary that a switch has replaced. No run uses it until the data source is saved again, or switched back."`
	Site        string   `json:"site,omitempty" doc:"That of the cluster's workers which are near it."`
	Username    string   `json:"username,omitempty"`
	HasPassword bool     `json:"has_password"`
	CA          string   `json:"ca,omitempty"`
}

// Plugin is one version of an uploaded module.
type Plugin struct {
	Meta
	Name    string     `json:"name"`
	Version int        `json:"version"`
	Digest  string     `json:"digest" doc:"SHA-256, in hex."`
	Size    int64      `json:"size"`
	Holds   []Manifest `json:"holds" nullable:"false"`
}

// Manifest is what a plugin says of itself.
type Manifest struct {
	Name string      `json:"name"`
	Help string      `json:"help"`
	Keys []ConfigKey `json:"keys" nullable:"false"`
}

// ConfigKey is one setting of a plugin.
type ConfigKey struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
	Secret   bool   `json:"secret"`
	Default  string `json:"default,omitempty"`
	Help     string `json:"help,omitempty"`
}

// Hidden stands for a secret in a reply. Sent back unchanged, it keeps that secret.
const Hidden = "***"

// Definition is a job file, and what the command line would add to it.
type Definition struct {
	Text        string            `json:"text" minLength:"1" doc:"A native, DataX or DataWorks job. Replies have *** for each secret; a line that is sent back unchanged keeps it."`
	Vars        map[string]string `json:"vars,omitempty" maxProperties:"1000" doc:"Variables. Those called env:NAME and file:PATH are the values of such references."`
	Datasources string            `json:"datasources,omitempty" doc:"The text of a datasources file."`
	Plugins     []string          `json:"plugins,omitempty" maxItems:"64" doc:"As --plugin takes them."`
	Modules     map[string]string `json:"modules,omitempty" doc:"The digest of the uploaded module for each path that the job names."`
	Settings    map[string]string `json:"settings,omitempty" doc:"channels, bytes_per_second, records_per_second, queue_bytes, error_records, error_fraction or resume, in place of the file's."`
}

// Policy says when and how often a job runs.
type Policy struct {
	Cron              string  `json:"cron,omitempty" maxLength:"200" doc:"Five fields, six with seconds first, or @hourly, @daily or @every 90s."`
	TimeZone          string  `json:"time_zone,omitempty" maxLength:"100" doc:"Of the schedule and of $bizdate. The default is UTC."`
	Retries           int     `json:"retries,omitempty" minimum:"0" maximum:"1000"`
	RetryDelaySeconds float64 `json:"retry_delay_seconds,omitempty" minimum:"1" maximum:"86400" doc:"The default is 60."`
	NoResume          bool    `json:"no_resume,omitempty" doc:"Keep no progress in a copy's target. An interrupted run then fails."`
}

// JobInput makes or changes a job.
type JobInput struct {
	Name string `json:"name" pattern:"^[^\\x00-\\x1f]+$" maxLength:"200"`
	Definition
	Policy Policy `json:"policy,omitzero"`
}

// Link is one pipeline of a job.
type Link struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Follow bool   `json:"follow"`
}

// Shape is what a job's text comes to.
type Shape struct {
	Links       []Link   `json:"links" nullable:"false" doc:"In the order of its pipelines."`
	Home        string   `json:"home,omitempty"`
	Follows     bool     `json:"follows"`
	Prints      bool     `json:"prints,omitempty" doc:"It prints rows, so a run that is interrupted cannot go on."`
	Channels    int      `json:"channels"`
	Datasources []string `json:"datasources" nullable:"false"`
	Pins        []Pin    `json:"pins" nullable:"false"`
}

// Pin is the uploaded module that a job means by a name.
type Pin struct {
	Use     string `json:"use"`
	Name    string `json:"name"`
	Version int    `json:"version"`
	Digest  string `json:"digest"`
}

// Job is as of its latest revision.
type Job struct {
	Meta
	Name     string     `json:"name"`
	Revision int        `json:"revision"`
	Shape    Shape      `json:"shape"`
	Policy   Policy     `json:"policy"`
	NextRun  *time.Time `json:"next_run,omitempty"`
	Failure  string     `json:"failure,omitempty" doc:"Why a run failed, until a later one succeeds or follows."`
	Begun    string     `json:"begun,omitempty" doc:"The id of the run that began last, but for dry runs and verifications. No earlier one can be resumed."`
	LastRun  *Run       `json:"last_run,omitempty" doc:"The latest that is no verification."`
}

// Revision is a job as it was once saved.
type Revision struct {
	Meta
	Job        string     `json:"job"`
	Number     int        `json:"number"`
	Author     string     `json:"author"`
	Note       string     `json:"note,omitempty"`
	Definition Definition `json:"definition"`
	Shape      Shape      `json:"shape"`
}

// Problem is something that is wrong with a job.
type Problem struct {
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
}

// Verdict is the result of checking a job.
type Verdict struct {
	Problems []Problem `json:"problems" nullable:"false"`
	Warnings []string  `json:"warnings" nullable:"false"`
	Shape    *Shape    `json:"shape,omitempty"`
}

// State is how far a run is.
type State string

// The states.
const (
	Queued  State = "queued"
	Running State = "running"
	// Stopping is asked to stop, and Stopped can be resumed.
	Stopping State = "stopping"
	Stopped  State = "stopped"
	Done     State = "done"
	Failed   State = "failed"
)

// Ended reports whether nothing more will happen unless someone asks.
func (s State) Ended() bool { return s == Stopped || s == Done || s == Failed }

// RunOptions are the flags of one run.
type RunOptions struct {
	Restart        bool `json:"restart,omitempty" doc:"Forget the job's stored progress first."`
	DryRun         bool `json:"dry_run,omitempty"`
	UntilIdle      bool `json:"until_idle,omitempty"`
	SkipLoadErrors bool `json:"skip_load_errors,omitempty"`
	SkipDDLErrors  bool `json:"skip_ddl_errors,omitempty"`
}

// RunInput starts a run.
type RunInput struct {
	RunOptions
	Vars map[string]string `json:"vars,omitempty" doc:"In place of the job's own."`
	For  time.Time         `json:"for,omitzero" doc:"The moment that $bizdate and its like are of. The default is now."`
}

// Throttle holds a run to some rates. 0 is no limit.
type Throttle struct {
	BytesPerSecond   float64 `json:"bytes_per_second" minimum:"0" required:"false"`
	RecordsPerSecond float64 `json:"records_per_second" minimum:"0" required:"false"`
}

// The kinds of run.
const (
	KindRun    = "run"
	KindVerify = "verify"
	KindRepair = "repair"
)

// Run is one start of a job, through all its tries.
type Run struct {
	Meta
	Job      string     `json:"job"`
	JobName  string     `json:"job_name"`
	Revision int        `json:"revision"`
	Fallback int        `json:"fallback,omitempty" doc:"The revision that it goes back to, if it fails before it follows with this one."`
	Kind     string     `json:"kind" enum:"run,verify,repair"`
	Trigger  string     `json:"trigger" doc:"Who started it, or schedule."`
	For      time.Time  `json:"for" doc:"The moment that $bizdate and its like are of."`
	Options  RunOptions `json:"options"`
	NoResume bool       `json:"no_resume,omitempty" doc:"The job's policy when the run began, which holds for all its tries."`
	Throttle *Throttle  `json:"throttle,omitempty" doc:"One that has been set or, while it runs, the job's own."`

	State    State      `json:"state" enum:"queued,running,stopping,stopped,done,failed"`
	Waiting  string     `json:"waiting,omitempty" doc:"What a queued run waits for."`
	Renewal  *Renewal   `json:"renewal,omitempty" doc:"Set while a running run is ending its process, to go on in a new one."`
	Failures int        `json:"failures" doc:"The tries that have failed in a row."`
	Retry    *time.Time `json:"retry,omitempty" doc:"When the next begins."`
	Started  *time.Time `json:"started,omitempty"`
	Ended    *time.Time `json:"ended,omitempty"`
	Error    string     `json:"error,omitempty"`
	// Faulty tells what exit status 2 does.
	Faulty   bool     `json:"faulty,omitempty" doc:"The job itself is wrong, so it is not tried again."`
	Progress Progress `json:"progress"`
}

// Renewal is why a run needs a new process.
type Renewal struct {
	Reason string `json:"reason"`
	Drain  bool   `json:"drain,omitempty" doc:"The old one first commits what it has read."`
}

// Progress is of a run's present or last process, with the rows that earlier ones have copied.
type Progress struct {
	Counts
	Expected      int64              `json:"expected" doc:"An estimate of the rows to copy, or 0."`
	RowsPerSecond float64            `json:"rows_per_second"`
	LagSeconds    float64            `json:"lag_seconds"`
	Paused        string             `json:"paused,omitempty"`
	MemoryBytes   int64              `json:"memory_bytes"`
	Stages        map[string]float64 `json:"stages,omitempty" doc:"Seconds in each, summed over channels."`
	Pipelines     []PipelineProgress `json:"pipelines,omitempty"`
}

// Counts are of rows and changes together.
type Counts struct {
	Read      int64 `json:"read"`
	Written   int64 `json:"written"`
	Filtered  int64 `json:"filtered"`
	Dirty     int64 `json:"dirty"`
	Bytes     int64 `json:"bytes"`
	Conflicts int64 `json:"conflicts"`
}

// PipelineProgress is of one that follows.
type PipelineProgress struct {
	Link int    `json:"link" doc:"Its place among the job's links, from 0."`
	Name string `json:"name"`
	Counts
	Phase      string  `json:"phase" enum:"starting,copying,following,waiting,held"`
	LagSeconds float64 `json:"lag_seconds"`
	Position   string  `json:"position,omitempty"`
}

// TableProgress is of one that is copied.
type TableProgress struct {
	Name string `json:"name"`
	Counts
	Expected   int64 `json:"expected"`
	Splits     int   `json:"splits"`
	SplitsDone int   `json:"splits_done"`
}

// Sample is a point of a run's charts.
type Sample struct {
	Time           time.Time `json:"time"`
	RowsPerSecond  float64   `json:"rows_per_second"`
	BytesPerSecond float64   `json:"bytes_per_second"`
	LagSeconds     float64   `json:"lag_seconds"`
}

// Details are what is too large for a list of runs.
type Details struct {
	Meta
	Run     string          `json:"run"`
	Tables  []TableProgress `json:"tables,omitempty" doc:"At most 500, the unfinished first."`
	Samples []Sample        `json:"samples,omitempty"`
	Summary string          `json:"summary,omitempty" doc:"As the command prints it."`
	Report  json.RawMessage `json:"report,omitempty" doc:"As --report writes it."`
}

// LogLine is one of a run's.
type LogLine struct {
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	Level   string    `json:"level" enum:"info,warn,error"`
	Message string    `json:"message"`
}

// DirtyRow is one that a run could not deliver.
type DirtyRow struct {
	Seq  int64  `json:"seq"`
	Line string `json:"line" doc:"A line of the dirty file. It is JSON, and is given as text so that no number is rounded."`
}

// Output is a piece of what a run has printed: a dry run's plan, or the rows that a verification found to differ.
type Output struct {
	Seq  int64  `json:"seq"`
	Data []byte `json:"data"`
}

// Conflict is as `engine status --conflicts` prints it, with each row as JSON text.
type Conflict struct {
	Time     time.Time `json:"time"`
	Pipeline string    `json:"pipeline"`
	Table    string    `json:"table"`
	Kind     string    `json:"kind"`
	Key      string    `json:"key"`
	From     string    `json:"from"`
	At       string    `json:"at"`
	Winner   string    `json:"winner"`
	Before   string    `json:"before"`
	After    string    `json:"after"`
	Found    string    `json:"found"`
	Reason   string    `json:"reason,omitempty"`
}

// Probe is what a test has found of one server.
type Probe struct {
	URL          string `json:"url"`
	Error        string `json:"error,omitempty"`
	Tables       int    `json:"tables"`
	CanFollow    bool   `json:"can_follow"`
	CannotFollow string `json:"cannot_follow,omitempty" doc:"Why not, and how to mend it."`
}

// Table is one of a data source.
type Table struct {
	Database string `json:"database"`
	Name     string `json:"name"`
	Pattern  string `json:"pattern" doc:"The entry of a job's tables that picks it."`
}

// Preview is some rows before and after plugins. Long values are cut.
type Preview struct {
	Before Grid `json:"before"`
	After  Grid `json:"after"`
}

// Grid is some rows.
type Grid struct {
	Columns []string  `json:"columns" nullable:"false"`
	Types   []string  `json:"types" nullable:"false"`
	Rows    []GridRow `json:"rows" nullable:"false"`
}

// GridRow is one of them.
type GridRow struct {
	Origin int       `json:"origin" doc:"The row before the plugins that it is, or comes from."`
	Cells  []*string `json:"cells" nullable:"false"`
	Dirty  string    `json:"dirty,omitempty" doc:"Why a plugin has refused it."`
}
