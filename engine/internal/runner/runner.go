// Package runner joins the two halves of a job, its copies and the pipelines that follow, for whoever runs one.
package runner

import (
	"context"
	"errors"
	"log/slog"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
)

// Job is ready to run. Each half passes over the other's pipelines.
type Job struct {
	Spec   *job.Spec
	Copies *bulk.Job
	// Followers is nil if no pipeline follows.
	Followers *replicate.Job
	opts      bulk.Options
}

// New checks all that needs no connection.
func New(ctx context.Context, spec *job.Spec, opts bulk.Options) (j Job, err error) {
	j = Job{Spec: spec, opts: opts}
	if j.Copies, err = bulk.New(ctx, spec, opts); err == nil && spec.Follows() {
		j.Followers, err = replicate.New(ctx, spec, opts)
	}
	return j, err
}

// Plain counts the pipelines that do not follow.
func (j Job) Plain() (n int) {
	for _, c := range j.Spec.Copies {
		if c.Follow == nil {
			n++
		}
	}
	return n
}

// Watcher shows each half while it runs. The function that it returns is called at that half's end.
type Watcher struct{ Copying, Following func() (stop func()) }

// Run takes the plain copies first, and fills result in. If the pipelines that follow have no end of their own, that of ctx is no error.
func (j Job) Run(ctx context.Context, keeper bulk.Keeper, watcher Watcher, result *console.Result) (err error) {
	if j.opts.Sites == nil {
		NoteIdleSites(j.opts.Log, j.Spec)
	}
	if result.Ran = !j.Spec.DryRun; j.Followers != nil {
		keeper = adding{keeper}
	}
	if j.Plain() > 0 {
		err = j.copy(ctx, keeper, watcher, result)
	}
	if err != nil || j.Followers == nil {
		return err
	}
	stop := watcher.Following()
	err = j.Followers.Run(ctx, keeper)
	stop()
	result.Pipelines = j.Followers.Totals()
	if stopped := ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))); stopped && !j.Spec.UntilIdle && !j.Spec.DryRun {
		result.Signalled = true
		return nil
	}
	return err
}

// NoteIdleSites is for a command that connects to a job's databases by itself.
func NoteIdleSites(log *slog.Logger, spec *job.Spec) {
	if len(spec.Sites()) > 0 {
		log.Info("a data source's site has an effect only with --temporal: here, every connection is made from this machine")
	}
}

func (j Job) copy(ctx context.Context, keeper bulk.Keeper, watcher Watcher, result *console.Result) error {
	if j.Spec.DryRun {
		plans, err := j.Copies.DryRun(ctx)
		console.PrintPlans(j.opts.Stdout, plans)
		result.Totals.Tables, result.Totals.NotCopied = j.Copies.Totals().Tables, j.Copies.Totals().NotCopied
		return err
	}
	stop := watcher.Copying()
	err := j.Copies.Run(ctx, keeper)
	stop()
	result.Totals, result.Resumable, result.Copies = j.Copies.Totals(), j.Copies.Resumable(), j.Plain()
	return err
}

// adding keeps the dirty rows of a job that follows. The changes that earlier runs
// kept are never read again, so no copy that starts anew may clear them.
type adding struct{ bulk.Keeper }

func (adding) Clear() error { return nil }
