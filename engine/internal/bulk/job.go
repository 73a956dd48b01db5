// Package bulk runs copies: it plans the splits, and moves their rows through
// channels and plugins to the target. It knows no SQL dialect and no file format.
//
// A resumable copy holds to one invariant: a split's entry in the target's
// ledger describes exactly the rows of it that the target has. Where a table
// cannot be continued from such an entry, it starts again.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// Options are what a job needs from its caller.
type Options struct {
	Log *slog.Logger
	// Stdout takes the rows of a writer that prints.
	Stdout io.Writer
	// Plugins must stay open until the job has ended.
	Plugins *plugin.Host
	// Throttle, if set, holds the job beside its own rates, and may be changed while it runs.
	Throttle channel.Gate
	Cluster
	Hooks
}

// Cluster is what a job has on a worker. Its zero value is a machine by itself.
type Cluster struct {
	// Token and Sites are for [connector.Env], and Folders opens those of other sites.
	Token   *connector.Token
	Sites   connector.Sites
	Folders attach.FarFolders
	// Crew finds the workers that take splits, up to Workers in all unless that is 0.
	Crew    crew.Finder
	Workers int
	// Pace holds only the rows that pass through this process.
	Pace channel.Gate
	// Board says which pipelines are this process's.
	Board *crew.Board
}

// Env is for the connectors of a job.
func (o Options) Env(spec *job.Spec, follow *job.Follow) connector.Env {
	return connector.Env{Log: o.Log, Stdout: o.Stdout, Channels: spec.Speed.Channels, Text: spec.Text, Progress: spec.Progress, Follow: follow, Token: o.Token, Sites: o.Sites}
}

// Hooks are for tests that interrupt a run.
type Hooks struct {
	// AtStage may be called from several goroutines. The run waits for it.
	AtStage func(Stage)
	// RetryTime, unless 0, is how long a lost connection is tried again.
	RetryTime time.Duration
}

// Keeper keeps dirty rows. If it cannot, the run fails.
type Keeper interface {
	// Clear drops the rows of earlier runs. It comes first, unless the run continues one.
	Clear() error
	Keep(dirty.Row) error
	// Sync makes the rows so far survive a crash of the machine.
	Sync() error
}

// Job is a Spec that is ready to run, once.
type Job struct {
	spec      *job.Spec
	env       connector.Env
	cluster   Cluster
	log       *slog.Logger
	atStage   func(Stage)
	retryTime time.Duration
	copies    []*copyRun
	filled    fillings
	// throttle holds the whole job, and gate what this process moves.
	throttle, gate *channel.Throttle
	tally          tally
	overseer       overseer
}

// New checks everything about spec that needs no connection: the connectors'
// options, and the plugins with their config.
// Those of its pipelines that follow a log are only checked, and given system tables.
func New(ctx context.Context, spec *job.Spec, opts Options) (*Job, error) {
	return newJob(ctx, spec, opts, nil)
}

func newJob(ctx context.Context, spec *job.Spec, opts Options, follow *job.Follow) (*Job, error) {
	j := &Job{
		spec: spec, log: opts.Log, atStage: opts.AtStage, retryTime: cmp.Or(opts.RetryTime, defaultRetryTime),
		env:      opts.Env(spec, follow),
		cluster:  opts.Cluster,
		filled:   fillings{},
		throttle: channel.NewThrottle(spec.Speed.RecordsPerSecond, spec.Speed.BytesPerSecond).Under(opts.Throttle),
	}
	j.gate, j.overseer = channel.NewThrottle(0, 0).Under(j.throttle).Under(opts.Pace), &j.tally
	j.tally.limit, j.tally.log, j.cluster.Board = spec.ErrorLimit, opts.Log, cmp.Or(opts.Board, crew.Alone())
	j.env.Progress.Resume = spec.Progress.Resume || spec.Progress.Restart || slices.ContainsFunc(spec.Copies, job.Copy.Incremental)
	for i, id := range journal.JobIDs(spec) {
		c := &copyRun{job: j, index: i, id: id, spec: spec.Copies[i]}
		var err error
		if c.spec.Incremental() && !c.spec.Writer.Database() {
			err = errors.New("an incremental copy keeps its mark in the target, which must be a database")
		} else {
			c.mapping, err = mapping.Load(ctx, c.spec, j.env, opts.Plugins)
		}
		if err != nil {
			return nil, j.spec.Within(i, err)
		}
		j.copies = append(j.copies, c)
	}
	return j, nil
}

// Resumable reports whether the job keeps progress in any of its targets.
func (j *Job) Resumable() bool { return slices.ContainsFunc(j.copies, (*copyRun).resumable) }

// Run runs the copies in order, and stops at the first that fails. Each is
// planned only when its turn comes, since it may read what an earlier one wrote.
// Whatever the error, [Job.Totals] then says what was committed.
func (j *Job) Run(ctx context.Context, keeper Keeper) error {
	j.tally.keeper = keeper
	if !j.Resumable() && !slices.ContainsFunc(j.copies, (*copyRun).follows) {
		if err := keeper.Clear(); err != nil {
			return err
		}
	}
	for i, c := range j.copies {
		if c.spec.Follow != nil {
			continue
		}
		if err := c.inTurn(ctx, c.planAndRun); err != nil {
			return j.spec.Within(i, err)
		}
	}
	return nil
}

func (c *copyRun) planAndRun(ctx context.Context) error {
	err := c.plan(ctx)
	if err == nil && !c.finished {
		err = c.run(ctx)
	}
	return errors.Join(err, c.close())
}

// Totals returns the figures so far. It may be called during Run.
func (j *Job) Totals() Totals { return j.tally.snapshot() }
