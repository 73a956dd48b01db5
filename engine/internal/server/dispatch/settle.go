package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// outcome is how a run's process has ended.
type outcome struct {
	// intent is 0 unless it was asked to, for the reason in message.
	intent  intent
	message string
	// finished says that it has done all its work.
	finished bool
	end      task.Ending
}

const defaultRetryDelay = time.Minute

// settle decides what becomes of a run that has no process. The caller holds the lock, or is alone.
func (d *Dispatcher) settle(ctx context.Context, run *model.Run, o outcome) error {
	job, err := d.store.Jobs.Get(ctx, run.Tenant, run.Job)
	if err != nil {
		return err
	}
	if run, err = d.store.Runs.Get(ctx, run.Tenant, run.ID); err != nil {
		return err
	}
	level, note := "info", ""
	run.Error, run.Faulty = "", false
	switch failed := fmt.Sprintf("%.8000s", o.end.Error); {
	case o.finished:
		run.State = model.Done
	case o.intent == toStop:
		run.State, note = model.Stopped, "stopped"
	case o.intent != 0 && hindrance(job, run) == "":
		run.State, note = model.Queued, o.message+"; it goes on from what is committed"
	case o.intent != 0:
		run.State, run.Error = model.Failed, o.message+", and "+hindrance(job, run)
		level, note = "error", run.Error
	case run.Fallback != 0:
		level, note = "error", fmt.Sprintf("revision %d has failed, so the run goes back to revision %d: %s", run.Revision, run.Fallback, failed)
		if err := d.fallBack(ctx, job, run); err != nil {
			return err
		}
	default:
		run.State, run.Error, run.Faulty, run.Failures = model.Failed, failed, o.end.Faulty, run.Failures+1
		if level, note = "error", failed; !run.Faulty && run.Kind == model.KindRun && run.Failures <= job.Policy.Retries {
			delay := cmp.Or(time.Duration(job.Policy.RetryDelaySeconds*float64(time.Second)), defaultRetryDelay)
			run.State, run.Retry = model.Queued, new(now().Add(delay))
			note += fmt.Sprintf("\nretry %d of %d is in %v", run.Failures, job.Policy.Retries, delay)
		}
	}
	if run.State.Ended() {
		run.Ended = now()
	}
	run.Progress.RowsPerSecond, run.Progress.MemoryBytes = 0, 0
	if note != "" {
		err = d.store.Append(ctx, &run.Meta, logLine(model.LogLine{Time: *now(), Level: level, Message: note}))
	}
	// A copy that will be tried again has not failed yet, but a pipeline that waits is falling behind.
	if fails := run.Error != "" && (run.State == model.Failed || job.Shape.Follows); run.Kind == model.KindRun && !run.Options.DryRun && (fails || o.finished) {
		err = errors.Join(err, d.blame(ctx, run, run.Error))
	}
	return cmp.Or(err, d.store.Runs.Put(ctx, run))
}

func (d *Dispatcher) blame(ctx context.Context, run *model.Run, failure string) error {
	_, err := d.store.Jobs.Update(ctx, run.Tenant, run.Job, nil, func(j *model.Job) error {
		j.Failure = failure
		return nil
	})
	return err
}

// fallBack restores the job too, unless it has been edited since.
func (d *Dispatcher) fallBack(ctx context.Context, job *model.Job, run *model.Run) error {
	back := run.Fallback
	if job.Revision == run.Revision {
		old, err := d.loader.Revision(ctx, job.Tenant, job.ID, back)
		if err == nil {
			job, err = d.loader.Save(ctx, job, old, "server", fmt.Sprintf("back to revision %d, since revision %d has failed", back, run.Revision))
		}
		if err != nil {
			return err
		}
		back = job.Revision
	}
	run.State, run.Revision, run.Fallback = model.Queued, back, 0
	return nil
}

// recovered is for when a run's pipelines are seen to work.
func (l *live) recovered(ctx context.Context) error {
	d := l.Dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.intent != 0 || l.run.Options.DryRun {
		return nil
	}
	_, err := d.change(ctx, l.run.Tenant, l.run.ID, func(r *model.Run) error {
		r.Failures, r.Fallback, r.Error = 0, 0, ""
		return nil
	})
	return cmp.Or(err, d.blame(ctx, &l.run, ""))
}

const saveGap, detailsGap = 5 * time.Second, time.Minute

func (l *live) saveNowAndThen(ctx context.Context) {
	if time.Since(l.saved) < saveGap {
		return
	}
	if err := l.save(ctx, time.Since(l.detailsSaved) > detailsGap); err != nil {
		l.log.Error(fmt.Sprintf("keep the progress of run %s: %v", l.run.ID, err))
	}
}

// save stores the run's progress, and adds what it has used since the last time to its tenant's totals.
func (l *live) save(ctx context.Context, withDetails bool) error {
	now, tenant := l.reading(), l.run.Tenant
	l.saved = time.Now()
	if _, err := l.change(ctx, tenant, l.run.ID, func(r *model.Run) error { r.Progress = now.progress; return nil }); err != nil {
		return err
	}
	_, err := l.store.Tenants.Update(ctx, store.Root, tenant, nil, func(t *model.Tenant) error {
		t.Used.Rows += now.used.Rows - l.billed.Rows
		t.Used.Bytes += now.used.Bytes - l.billed.Bytes
		t.Used.RunSeconds += now.used.RunSeconds - l.billed.RunSeconds
		t.Used.PluginSeconds += now.used.PluginSeconds - l.billed.PluginSeconds
		return nil
	})
	if err != nil {
		return err
	}
	if l.billed = now.used; !withDetails || now.details.ID == "" {
		return nil
	}
	l.detailsSaved = l.saved
	return l.store.Details.Put(ctx, &now.details)
}

// recall goes on with the details of the run's earlier processes.
func (l *live) recall(ctx context.Context) error {
	details, err := l.store.Details.Named(ctx, l.run.Tenant, l.run.ID)
	if errors.Is(err, store.ErrNotFound) {
		details = &model.Details{Run: l.run.ID}
		err = l.store.Details.Insert(ctx, l.run.Tenant, details, nil)
	}
	if err == nil {
		l.begin(*details)
	}
	return err
}
