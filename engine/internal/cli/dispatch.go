package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/runner"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// This file sends a command's job to a cluster, or finds it there.

// errDetached ends a command whose run goes on without it.
var errDetached = errors.New("detached")

func (f *runFlags) runOnCluster(ctx context.Context, a *app, spec *job.Spec, name string, result *console.Result) error {
	spec.Progress.Resume = spec.Progress.Resume || slices.ContainsFunc(spec.Copies, func(c job.Copy) bool { return c.Writer.Database() })
	// A wrong job fails here, as it would by itself.
	if err := a.withJob(ctx, spec, func(runner.Job) error { return nil }); err != nil {
		return err
	}
	r := &remote{app: a, spec: spec}
	// So does a wrong file or address, before anything has started.
	return f.withOutputs(a, spec, name, r.metrics(), result, func(kept *dirty.File) error {
		return f.cluster.dispatch(ctx, r, task.Request{Kind: task.Run, Spec: spec, Caller: &task.Caller{}}, func() error { return r.showRun(ctx, kept, result) })
	})
}

func (f *verifyFlags) verifyOnCluster(ctx context.Context, a *app, spec *job.Spec) (end *task.Ending, err error) {
	request := task.Request{Kind: task.Verify, Spec: spec, Caller: &task.Caller{MaxRows: f.maxRows}}
	if f.repair {
		request.Kind = task.Repair
	}
	r := &remote{app: a, spec: spec}
	err = f.cluster.dispatch(ctx, r, request, func() (err error) {
		end, err = r.showVerifying(ctx)
		return err
	})
	return end, err
}

// dispatch gives r the run that does a request, and calls show.
func (f *callerFlags) dispatch(ctx context.Context, r *remote, request task.Request, show func() error) (err error) {
	a := r.app
	request.Caller.LogLevel, request.Caller.Workers = a.console.Level(), f.workers
	if request.Caller.Dir, err = os.Getwd(); err != nil {
		return err
	}
	c, err := f.dial(ctx, a)
	if err != nil {
		return err
	}
	defer c.Close()
	for name := runName(c, request); r.Run == nil; {
		if r.Run, err = c.Attach(ctx, name); errors.Is(err, cluster.ErrNoRun) {
			if r.Run, err = c.Start(ctx, name, request); err == nil {
				a.log.Info("the run is " + name + "; it goes on if this command dies, and the same command attaches to it again")
			}
		} else if err == nil {
			err = r.meet(ctx, request, f.detach || repeats(request))
		}
		if err != nil && !errors.Is(err, cluster.ErrRunning) {
			return err
		}
	}
	if f.detach {
		_, err := fmt.Fprintln(a.stdout, r.Name)
		return cmp.Or(err, errDetached)
	}
	return show()
}

var oddInName = regexp.MustCompile(`[^\pL\pN_.-]+`)

// runName is the same for two commands that would keep the same progress, and otherwise only for the very same job.
func runName(c *cluster.Client, r task.Request) string {
	spec := r.Spec
	label := fmt.Sprintf("%.40s-", oddInName.ReplaceAllString(cmp.Or(spec.Name, "job"), "_"))
	if r.Kind != task.Run {
		return label + string(r.Kind) + "-" + c.Tag(r.Work())
	} else if spec.DryRun || !spec.Copies[0].Writer.Database() {
		return label + c.Tag(r.Work())
	}
	target := spec.Copies[0].Writer
	place := journal.Address(target.SQL.Connections[0].URLs[0])
	if target.OnDisk() {
		place = r.Caller.Dir + " " + place
	}
	return label + c.Tag([]string{journal.JobIDs(spec)[0], place, spec.Progress.Schema, target.Site()})
}

// meet attaches to the run that has the job's name or, as a local run would, takes over from it, and leaves none.
// With anew, one that has ended will not do.
func (r *remote) meet(ctx context.Context, request task.Request, anew bool) error {
	began := r.Began().Local().Format(time.DateTime)
	if r.Does(request) && (!r.Ended || !anew) {
		r.log.Info(fmt.Sprintf("attached to the run %s, which began at %s", r.Name, began))
		if r.again = true; r.Ended {
			r.log.Warn("that run has ended with no caller: this shows its result, and starts no other")
		}
		return nil
	}
	if !r.Ended {
		r.log.Warn(fmt.Sprintf("the cluster has run this job with other settings since %s; stopping that run, and taking over", began))
		if err := r.Tell(ctx, task.Control{Stop: true}); err != nil {
			return err
		}
	}
	// Its dirty rows get a file of their own, which this run will not empty.
	kept, end := dirty.Default(r.Name, r.Began()), &task.Ending{}
	err := r.Watch(ctx, 0, func(e task.Event) error {
		if end = cmp.Or(e.End, end); e.Dirty != nil {
			return kept.Keep(dirty.Row{Line: e.Dirty})
		}
		return nil
	})
	if err := errors.Join(err, kept.Sync(), kept.Close()); err != nil {
		return err
	}
	if r.Ended {
		r.log.Info(fmt.Sprintf("the run of %s has ended with no caller: %s", began, cmp.Or(end.Error, "done")))
	}
	if kept.Path() != "" {
		r.log.Warn(fmt.Sprintf("the dirty rows of the run of %s are in %s", began, kept.Path()))
	}
	err = r.Collect(ctx)
	r.Run = nil
	return err
}

// repeats reports whether doing a request again would do more than say that it is done.
func repeats(r task.Request) bool {
	return r.Kind != task.Run || r.Spec.DryRun || r.Spec.Progress.Restart || slices.ContainsFunc(r.Spec.Copies, func(c job.Copy) bool {
		return c.Follow != nil || c.Incremental() || !c.Writer.Database()
	})
}

// showVerdict ends a verification on a cluster as one here would.
func showVerdict(a *app, e *task.Ending, report *os.File) error {
	_, _ = io.WriteString(a.stderr, e.Summary)
	if report != nil {
		var text bytes.Buffer
		err := json.Indent(&text, e.Report, "", "  ")
		_, written := fmt.Fprintln(report, text.String())
		if err := errors.Join(err, written, report.Close()); err != nil {
			return fmt.Errorf("write the report: %w", err)
		}
	}
	if e.Error == task.ErrDiffers.Error() || e.Stopped && e.Error != "" {
		return errReported
	}
	return e.Err()
}
