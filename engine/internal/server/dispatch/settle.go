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
	// intent is 0 unless the server has asked it to, for the reason in message. What users have asked is in the store.
	intent  intent
	message string
	// endless says that it has no end of its own, and so gives no error when it is asked to end.
	endless bool
	end     task.Ending
	// launch is nil unless it was on a cluster.
	launch *model.Launch
}

const defaultRetryDelay = time.Minute

// settle decides what becomes of a run that has no process, unless that has been done.
func (l *leader) settle(ctx context.Context, run *model.Run, o outcome) error {
	return l.store.InOrder(ctx, func(ctx context.Context) error {
		stored, err := l.store.Runs.Get(ctx, run.Tenant, run.ID)
		if errors.Is(err, store.ErrNotFound) || err == nil && stored.State != model.Running && stored.State != model.Stopping {
			return nil
		} else if err != nil {
			return err
		}
		if asked, why := intentOf(stored); asked > o.intent {
			o.intent, o.message = asked, why
		}
		if o.launch != nil {
			if _, err := l.store.Launches.Update(ctx, store.Root, o.launch.ID, nil, func(launch *model.Launch) error { launch.Ended = true; return nil }); err != nil {
				return err
			}
		}
		return l.decide(ctx, stored, o)
	})
}

func (d *Dispatcher) decide(ctx context.Context, run *model.Run, o outcome) error {
	job, err := d.store.Jobs.Get(ctx, run.Tenant, run.Job)
	if err != nil {
		return err
	}
	finished := o.end.Error == "" && (o.intent == 0 || !o.endless)
	level, note := "info", ""
	run.Error, run.Faulty, run.Renewal = "", false, nil
	switch failed := fmt.Sprintf("%.8000s", o.end.Error); {
	case finished:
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
	run.Progress.RowsPerSecond, run.Progress.MemoryBytes, run.Progress.Paused = 0, 0, ""
	if note != "" {
		err = d.store.Append(ctx, &run.Meta, logLine(model.LogLine{Time: *now(), Level: level, Message: note}))
	}
	// A copy that will be tried again has not failed yet, but a pipeline that waits is falling behind.
	if fails := run.Error != "" && (run.State == model.Failed || job.Shape.Follows); run.Kind == model.KindRun && !run.Options.DryRun && (fails || finished) {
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
	if l.run.Options.DryRun {
		return nil
	}
	return l.store.InOrder(ctx, func(ctx context.Context) error {
		r, err := l.store.Runs.Get(ctx, l.run.Tenant, l.run.ID)
		if err != nil {
			return err
		} else if asked, _ := intentOf(r); asked != 0 {
			return nil
		}
		r.Failures, r.Fallback, r.Error = 0, 0, ""
		return cmp.Or(l.store.Runs.Put(ctx, r), l.blame(ctx, r, ""))
	})
}

const saveGap, detailsGap = 5 * time.Second, time.Minute

func (l *live) saveNowAndThen(ctx context.Context) {
	if time.Since(l.saved) < saveGap {
		return
	}
	// Other servers have only the store's details.
	if err := l.save(ctx, l.watched.Load() || time.Since(l.detailsSaved) > detailsGap); err != nil && ctx.Err() == nil {
		l.log.Error(fmt.Sprintf("keep the progress of run %s: %v", l.run.ID, err))
	}
}

// save stores the run's progress, and adds what it has used since the last time to its tenant's totals.
func (l *live) save(ctx context.Context, withDetails bool) error {
	now, tenant := l.reading(), l.run.Tenant
	if l.saved = time.Now(); withDetails {
		l.detailsSaved = l.saved
	}
	billed := l.billed
	err := l.store.Atomically(ctx, func(ctx context.Context) error {
		if l.remote { // the last commit may have taken effect, though it failed
			stored, err := l.store.Launches.Get(ctx, store.Root, l.launch.ID)
			if err != nil {
				return err
			}
			billed = stored.Billed
		}
		// A worker that takes over starts from figures that are a moment old.
		before := billed
		billed = model.Used{Rows: max(before.Rows, now.used.Rows), Bytes: max(before.Bytes, now.used.Bytes), RunSeconds: max(before.RunSeconds, now.used.RunSeconds), PluginSeconds: max(before.PluginSeconds, now.used.PluginSeconds)}
		// The tenant goes before the run, as when its rules change, or the two could deadlock.
		_, err := l.store.Tenants.Update(ctx, store.Root, tenant, nil, func(t *model.Tenant) error {
			t.Used.Rows += billed.Rows - before.Rows
			t.Used.Bytes += billed.Bytes - before.Bytes
			t.Used.RunSeconds += billed.RunSeconds - before.RunSeconds
			t.Used.PluginSeconds += billed.PluginSeconds - before.PluginSeconds
			return nil
		})
		if err == nil && l.remote {
			err = l.amend(ctx, func(launch *model.Launch) { launch.Billed = billed })
		}
		if err == nil {
			_, err = l.store.Runs.Update(ctx, tenant, l.run.ID, nil, func(r *model.Run) error { r.Progress = now.progress; return nil })
		}
		if err != nil || !withDetails || now.details.ID == "" {
			return err
		}
		return l.store.Details.Put(ctx, &now.details)
	})
	if err == nil {
		l.billed = billed
	}
	return err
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
