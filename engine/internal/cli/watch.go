package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/server/client"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

const (
	pollGap = 250 * time.Millisecond
	// serverPatience is how long a server may be away, as for a restart.
	serverPatience = 2 * time.Minute
)

// watch shows a run on a server as if it ran here.
type watch struct {
	client.Client
	*app
	spec *job.Spec
	// logged and printed are the last lines that have been shown.
	logged, printed int64

	mu  sync.Mutex
	run model.Run
}

func (w *watch) path() string { return "/runs/" + w.run.ID }

// toEnd stops the run when ctx ends.
func (w *watch) toEnd(ctx context.Context, flags *runFlags) error {
	var hide func()
	if w.spec.Follows() {
		hide = w.console.ShowFollowing(w.pipelines, w.spec.ReportInterval, w.spec.DryRun)
	} else {
		hide = w.console.ShowProgress(w.totals, w.spec.ReportInterval, w.spec.Prints())
	}
	err := w.await(ctx)
	hide()
	if ctx = context.WithoutCancel(ctx); err != nil {
		return fmt.Errorf("the run may still be going on: %w", err)
	}
	var details model.Details
	if err := w.Do(ctx, "GET "+w.path()+"/details", nil, &details); err != nil {
		return err
	}
	fmt.Fprint(w.stderr, details.Summary)
	if flags.report != "" {
		if len(details.Report) == 0 {
			w.log.Warn(flags.report + " is empty: a server keeps no report of more than 1 MiB, nor of a run whose process gave none")
		}
		err = os.WriteFile(flags.report, append(details.Report, '\n'), 0o600)
	}
	if flags.dirty != "" {
		err = errors.Join(err, w.keepDirty(ctx, flags.dirty))
	}
	switch r := w.run; {
	case err != nil || r.State == model.Done || r.State == model.Stopped && w.spec.Follows() && !r.Options.UntilIdle:
		return err
	case r.Faulty:
		return usageError(errReported)
	default:
		return errReported
	}
}

func (w *watch) totals() (t bulk.Totals) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.run.Progress
	t.Read, t.Bytes, t.Dirty, t.Expected, t.Paused = p.Read, p.Bytes, p.Dirty, p.Expected, p.Paused
	if w.run.Waiting != "" {
		t.Paused = "it waits for " + w.run.Waiting
	}
	return t
}

// pipelines has one for each that the job has, from the start.
func (w *watch) pipelines() (all []replicate.Totals) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.spec.Copies {
		if c.Follow != nil {
			all = append(all, replicate.Totals{Phase: replicate.Starting})
		}
	}
	for i, p := range w.run.Progress.Pipelines[:min(len(all), len(w.run.Progress.Pipelines))] {
		t := &all[i]
		t.ID, t.Phase, t.Lag = p.Name, replicate.Phase(p.Phase), time.Duration(p.LagSeconds*float64(time.Second))
		t.Read, t.Inserted, t.Dirty, t.Bytes, t.Copied.Read, t.Copied.Bytes = p.Read, p.Written, p.Dirty, p.Bytes, p.Read, p.Bytes
	}
	return all
}

func (w *watch) await(ctx context.Context) error {
	signalled, answered := ctx.Done(), time.Now()
	ctx = context.WithoutCancel(ctx)
	for stop := false; ; {
		var err error
		if stop {
			err = w.Do(ctx, "POST "+w.path()+"/stop", nil, nil)
		}
		refusal, refused := errors.AsType[*client.Error](err)
		if err == nil || refused && refusal.Status == http.StatusConflict {
			stop, err = false, w.poll(ctx)
			refusal, refused = errors.AsType[*client.Error](err)
		}
		switch {
		case err == nil && w.run.State.Ended():
			return nil
		case err == nil:
			answered = time.Now()
		case refused && refusal.Status < http.StatusTooManyRequests || time.Since(answered) > serverPatience:
			return err
		}
		select {
		case <-time.After(pollGap):
		case <-signalled:
			stop, signalled = true, nil
		}
	}
}

// poll reads the state first, so that the lines of a run which has ended are all there.
func (w *watch) poll(ctx context.Context) error {
	var run model.Run
	if err := w.Do(ctx, "GET "+w.path(), nil, &run); err != nil {
		return err
	}
	lines, err := client.All[model.LogLine](ctx, w.Client, w.path()+"/logs", fmt.Sprint(w.logged))
	for _, l := range lines {
		w.log.Log(ctx, map[string]slog.Level{"warn": slog.LevelWarn, "error": slog.LevelError}[l.Level], l.Message)
		w.logged = l.Seq
	}
	pieces, outputErr := client.All[model.Output](ctx, w.Client, w.path()+"/output", fmt.Sprint(w.printed))
	for _, piece := range pieces {
		if _, err := w.stdout.Write(piece.Data); err != nil {
			return err
		}
		w.printed = piece.Seq
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.run = run
	return cmp.Or(err, outputErr)
}

func (w *watch) keepDirty(ctx context.Context, path string) error {
	rows, err := client.All[model.DirtyRow](ctx, w.Client, w.path()+"/dirty", "")
	if err != nil {
		return err
	}
	kept, err := dirty.Open(path)
	if err != nil {
		return err
	} else if !w.spec.Follows() { // as here, the changes that a pipeline has kept are never read again
		err = kept.Clear()
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		err = kept.Keep(dirty.Row{Line: []byte(rows[i].Line + "\n")})
	}
	return errors.Join(err, kept.Close())
}
