// Package task does the work of a server or a worker in a process of its own.
//
// Whatever that process does to its memory, its drivers or its plugins, its parent and the other tasks go on.
// A tenant's has no environment, and is confined before it reads its job. Each ends with its parent.
// The two talk in JSON lines over its standard input and output. Being one program, they need no version.
package task

import (
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// Kind is what a task does. Each says what [Ending.Value] then has.
type Kind string

// The kinds.
const (
	Run    Kind = model.KindRun
	Verify Kind = model.KindVerify
	Repair Kind = model.KindRepair
	// Weigh fails if reading Source takes too much memory.
	Weigh Kind = "weigh"
	// Check connects to nothing.
	Check Kind = "check"
	// Inspect gives the [model.Manifest]s of Module, or of the built-ins for "".
	Inspect Kind = "inspect"
	// Probe gives a [Found] for the first source.
	Probe Kind = "probe"
	// Preview gives a [model.Preview] of the first table.
	Preview Kind = "preview"
	// Conflicts gives the Latest [model.Conflict]s: on a cluster, those of its site's targets.
	Conflicts Kind = "conflicts"
	// Resend gives how many rows it has asked for.
	Resend Kind = "resend"
	// Survey gives the highest generation that the job has in the targets of this site.
	Survey Kind = "survey"
	// Fence claims those targets with its token, and does nothing more.
	Fence Kind = "fence"
)

// Request is a task. A cluster stores it for as long as it runs, so its members, and those of a Spec, keep their names.
type Request struct {
	Kind   Kind
	Spec   *job.Spec
	Policy confine.Policy
	Limits Limits
	Rates  Rates
	// Patience, unless 0, ends the process once it has had no [Control] for so long, as when its parent is frozen. An empty one will do.
	Patience time.Duration
	// Once says that it keeps no progress, so that on a cluster no attempt may follow one that has begun.
	Once bool `json:",omitempty"`
	// CacheDir keeps compiled plugins.
	CacheDir string
	// Names are what the job calls each of the files of Policy.
	Names map[string]string
	// Files are written to its working folder, and it may read them.
	Files map[string][]byte
	// Caller is set for a job from the command line, which is not confined.
	Caller *Caller
	// Post is set by the worker that starts it.
	Post *Post `json:",omitempty"`

	Source Source
	Module string
	Latest int
	// Site, if set, is where a cluster does a short task, in place of the job's first.
	Site string `json:",omitempty"`
	// Pipeline, Table and Keys are as [replicate.Job.Resend] takes them.
	Pipeline int
	Table    string
	Keys     [][]string
}

// Work returns the request without what only bears on how it is shown.
func (r Request) Work() Request {
	if r.Caller != nil {
		r.Caller = new(*r.Caller)
		if r.Caller.LogLevel = 0; !slices.ContainsFunc(r.Spec.Copies, job.Copy.OnDisk) {
			r.Caller.Dir = ""
		}
	}
	return r
}

// Caller is what a command would have if it ran by itself.
type Caller struct {
	// Dir is its working folder.
	Dir      string
	LogLevel slog.Level
	// MaxRows is as [verify.Options] has it, and Workers as [bulk.Cluster].
	MaxRows int64
	Workers int
}

// Limits hold for as long as a task lasts, for all its processes together. 0 is no limit.
type Limits struct{ MemoryBytes, PluginMemoryBytes int64 }

// Rates may change. 0 is no limit.
type Rates struct{ Rows, Bytes, PluginCores float64 }

// Control is a word to a running task.
type Control struct {
	Rates *Rates `json:",omitempty"`
	// Stop ends it as a signal would, and Drain once what it has read is committed.
	Stop, Drain bool `json:",omitempty"`
	// Synced answers [Event.Sync].
	Synced bool `json:",omitempty"`
	// Surroundings replace those of its [Post].
	Surroundings *Surroundings `json:",omitempty"`
}

// Event is a word from a task. It has one member.
type Event struct {
	Log    *model.LogLine `json:",omitempty"`
	Dirty  []byte         `json:",omitempty"`
	Output []byte         `json:",omitempty"`
	// Clear says that the dirty rows of earlier runs, and of this one's earlier attempts, are void.
	Clear bool `json:",omitempty"`
	// Sync says that the task waits until its dirty rows so far are stored. With Final, it will
	// then do what no later attempt could undo or know of, such as making its files appear.
	Sync, Final bool `json:",omitempty"`
	// Load is for its worker.
	Load    *Load    `json:",omitempty"`
	Figures *Figures `json:",omitempty"`
	End     *Ending  `json:",omitempty"`
}

// Figures are those of a task so far.
type Figures struct {
	Copies    bulk.Totals
	Pipelines []replicate.Totals
	Tables    []bulk.TableProgress

	PluginTime                     time.Duration
	MemoryBytes, PluginMemoryBytes int64
	// Faulty is as [crew.Board.CountFaulty] has it.
	Faulty int64
	// Untaken says that no worker has the run, so that they are as the last one left them. Copies.Paused says why.
	Untaken bool `json:",omitempty"`
}

// Ending is a task's last word.
type Ending struct {
	Error string
	// Faulty says that the job itself is wrong.
	Faulty bool
	// Stopped says that it has ended because it was told to, and Crashed that its process gave no ending.
	Stopped, Crashed bool `json:",omitempty"`
	// These say what Error was about: a worker that was lost, a server that never answered, another run that has taken over, or the error limit.
	Lost, Unanswered, Fenced, Limited bool `json:",omitempty"`
	// Result is a run's, for a [Caller] to show. It has no Err.
	Result        *console.Result `json:",omitempty"`
	Summary       string
	Report, Value json.RawMessage `json:",omitempty"`
}

// Found is what a server has.
type Found struct {
	Tables []model.Table
	// CannotFollow is "" if it can.
	CannotFollow string
}
