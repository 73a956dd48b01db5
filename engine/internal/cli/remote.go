package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/metrics"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// remote shows a run on a cluster as if it ran here.
type remote struct {
	*app
	*cluster.Run
	spec *job.Spec
	// again says that another command may have shown some of it.
	again   bool
	figures atomic.Pointer[task.Figures]
}

func (r *remote) copies() bulk.Totals { return cmp.Or(r.figures.Load(), &task.Figures{}).Copies }

// pipelines has one for each that the job has, from the start.
func (r *remote) pipelines() []replicate.Totals {
	if f := r.figures.Load(); f != nil && len(f.Pipelines) > 0 {
		return f.Pipelines
	}
	return unstarted(r.spec)
}

func unstarted(spec *job.Spec) (all []replicate.Totals) {
	for _, c := range spec.Copies {
		if c.Follow != nil {
			all = append(all, replicate.Totals{Phase: replicate.Starting})
		}
	}
	return all
}

// toEnd shows the run's log and output, and gives take each event. It stops the run when ctx ends, or when it cannot keep what that says.
func (r *remote) toEnd(ctx context.Context, stdout io.Writer, take func(task.Event) error) (end *task.Ending, err error) {
	staying := context.WithoutCancel(ctx)
	defer surviveBrokenPipe()()
	defer context.AfterFunc(ctx, func() {
		r.log.Info("stopping the run; a second signal leaves it to end by itself")
		if err := r.Tell(staying, task.Control{Stop: true}); err != nil {
			r.log.Error("stop the run: " + err.Error())
		}
	})()
	var unkept error
	err = r.Watch(staying, 0, func(e task.Event) error {
		switch end = e.End; {
		case e.Figures != nil:
			r.figures.Store(e.Figures)
		case e.Log != nil:
			var level slog.Level
			_ = level.UnmarshalText([]byte(e.Log.Level)) // any other is info
			r.log.Log(ctx, level, e.Log.Message)
		case e.Output != nil:
			_, unkept = stdout.Write(e.Output)
		}
		unkept = cmp.Or(unkept, take(e))
		return unkept
	})
	if unkept != nil {
		return nil, errors.Join(fmt.Errorf("%w; the run is stopped, and `engine attach %s` gives all that it has said", err, r.Name), r.Tell(staying, task.Control{Stop: true}))
	} else if err != nil {
		return nil, fmt.Errorf("the run may still be going on: %w", err)
	}
	return end, r.Collect(staying)
}

func (r *remote) metrics() metrics.Figures {
	figures := metrics.Figures{Copies: r.copies}
	if r.spec.Follows() {
		figures.Pipelines = r.pipelines
	}
	return figures
}

func (r *remote) showRun(ctx context.Context, kept *dirty.File, result *console.Result) error {
	had, err := r.linesHad(kept.Path())
	if err != nil {
		return err
	}
	var rows int64
	following := !slices.ContainsFunc(r.spec.Copies, func(c job.Copy) bool { return c.Follow == nil })
	hide := r.showProgress(following)
	end, err := r.toEnd(ctx, r.stdout, func(e task.Event) error {
		switch {
		case e.Clear:
			clear(had)
			rows = 0
			return kept.Clear()
		case e.Dirty != nil:
			line := xxh3.Hash128(e.Dirty)
			if rows++; had[line] == 0 {
				return kept.Keep(dirty.Row{Line: e.Dirty})
			}
			had[line]--
		case e.End != nil:
			return kept.Sync()
		case !following && slices.ContainsFunc(r.pipelines(), func(p replicate.Totals) bool { return p.Phase != replicate.Starting }):
			hide()
			following, hide = true, r.showProgress(true)
		}
		return nil
	})
	if hide(); end == nil {
		return err
	} else if end.Result != nil {
		*result = *end.Result
	} else if last := r.figures.Load(); last != nil {
		result.Ran, result.Totals, result.Pipelines = true, last.Copies, last.Pipelines
	}
	if result.Stopped = end.Stopped; rows < result.Dirty() && !r.spec.DryRun {
		r.log.Warn(fmt.Sprintf("only %d of the %d dirty rows have come: the rest were found while Temporal was away, and are in `unsent` under their worker's --data", rows, result.Dirty()))
	}
	return cmp.Or(end.Err(), err)
}

func (r *remote) showProgress(following bool) (hide func()) {
	if following {
		return r.showFollowing(r.spec, r.pipelines)
	}
	return r.console.ShowProgress(r.copies, r.spec.ReportInterval, r.spec.Prints() || r.spec.DryRun)
}

// linesHad counts those of a dirty file that an earlier caller may have got from this run, which gives them all again.
func (r *remote) linesHad(path string) (map[xxh3.Uint128]int, error) {
	had := map[xxh3.Uint128]int{}
	if info, err := os.Stat(path); !r.again || err != nil || !info.Mode().IsRegular() {
		return had, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for in := bufio.NewReader(f); ; {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return had, nil
		} else if err != nil {
			return nil, err
		}
		had[xxh3.Hash128(line)]++
	}
}

// showVerifying fails unless the ending has a report.
func (r *remote) showVerifying(ctx context.Context) (*task.Ending, error) {
	out := &afterProgress{Writer: r.stdout, stop: r.console.ShowProgress(r.copies, r.spec.ReportInterval, false)}
	defer out.endProgress()
	end, err := r.toEnd(ctx, out, func(task.Event) error { return nil })
	if err == nil && end.Report == nil {
		err = end.Err()
	}
	return end, err
}
