package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// pulse is the heartbeat of a run's owner. Each attempt starts from the last of the one before.
type pulse struct {
	Worker string
	// Mail changes whenever there is more.
	Mail    string
	Figures *task.Figures
	// Final says that it has done what no later attempt could undo or know of.
	Final bool
	// Setbacks counts the attempts in a row that have ended for want of another worker or of a server.
	Setbacks int
}

// watcher follows one run.
type watcher struct {
	*Run
	yield func(task.Event) error
	// skip counts down the events that the caller has had.
	skip int64
	mail *tapeReader
	// endings and last are by writer.
	endings map[string]*task.Ending
	last    map[string]*task.Figures
	pulse   pulse
	// kept is the latest attempt that has sent a dirty row.
	kept int32
	// read is when it last looked for mail, and idle since when no worker has had the run.
	read, idle time.Time
	// why is what the run waits for, as of explained.
	why       string
	explained time.Time
}

// Watch gives the run's events up to its End, through any outage. Log, Dirty, Clear and Output events come from the run's start,
// in the same order each time, but for the first skip of them. Figures are of the whole run, and a Sync never comes.
func (r *Run) Watch(ctx context.Context, skip int64, yield func(task.Event) error) error {
	c := r.client
	w := &watcher{Run: r, yield: yield, skip: skip, mail: c.readTape(r.order.tape(mailTape)), endings: map[string]*task.Ending{}, last: map[string]*task.Figures{}, idle: time.Now()}
	ctx, stop := context.WithCancel(ctx)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer stop()
	ended := make(chan struct{}, 1)
	waiting.Go(func() { r.awaitEnding(ctx, ended) })
	for away := false; ; {
		limited, cancel := context.WithTimeout(ctx, callTime)
		d, err := c.describe(limited, c.runID(r.Name), r.execution)
		switch cancel(); {
		case ctx.Err() != nil:
			return ctx.Err()
		case notFound(err):
			return w.end(ctx, outcome{Error: "Temporal has lost the run, as one with no database does when it restarts. Its progress is in the target: start it again", Failed: true})
		case err != nil && !passing(err):
			return err
		case err != nil && !away:
			c.log.Warn(fmt.Sprintf("Temporal does not answer (%v); the run goes on without it, and this waits", err))
		case err == nil:
			if end, err := w.look(ctx, d); err != nil {
				return err
			} else if end != nil {
				return w.end(ctx, *end)
			}
		}
		away = err != nil
		select {
		case <-time.After(task.Beat):
		case <-ended:
		case <-ctx.Done():
		}
	}
}

// awaitEnding tells as soon as the workflow records one. It only saves time, so it gives up at any error.
func (r *Run) awaitEnding(ctx context.Context, ended chan<- struct{}) {
	for events := r.client.temporal.GetWorkflowHistory(ctx, r.client.runID(r.Name), r.execution, true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		if e, err := events.Next(); err != nil {
			return
		} else if e.GetEventType() == enums.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED {
			ended <- struct{}{}
			return
		}
	}
}

// look returns the run's outcome, if it has one.
func (w *watcher) look(ctx context.Context, d *workflowservice.DescribeWorkflowExecutionResponse) (*outcome, error) {
	info, before := d.GetWorkflowExecutionInfo(), w.pulse
	if ending := info.GetMemo().GetFields()[endingMemo]; ending != nil {
		end := new(outcome)
		return end, w.client.values.FromPayload(ending, end)
	} else if info.GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return &outcome{Error: "the run has been ended in Temporal", Failed: true}, nil
	}
	for _, a := range d.GetPendingActivities() {
		if a.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED {
			w.idle, w.why = time.Now(), ""
		}
		if a.GetHeartbeatDetails() != nil && a.GetActivityType().GetName() == ownActivity {
			w.pulse = pulse{}
			if err := w.client.values.FromPayloads(a.GetHeartbeatDetails(), &w.pulse); err != nil {
				return nil, err
			}
		}
	}
	if w.pulse.Mail != before.Mail || time.Since(w.read) > 5*time.Second {
		if err := w.readMail(ctx); err != nil {
			return nil, err
		}
	}
	if waited := time.Since(w.idle); waited > 2*time.Second && time.Since(w.explained) > 2*time.Second {
		if end := w.unrecorded(ctx); end != nil {
			return end, nil
		} else if w.explain(ctx, d); d.GetWorkflowExtendedInfo().GetCancelRequested() && w.why != "" {
			return &outcome{Error: "it was stopped while no worker had it", Stopped: true, Unfenced: true}, nil
		}
	}
	figures := *cmp.Or(w.pulse.Figures, &task.Figures{})
	figures.Untaken = w.why != ""
	if figures.Copies.Paused = cmp.Or(w.why, figures.Copies.Paused); w.pulse.Figures == nil && w.why == "" {
		return nil, nil
	}
	return nil, w.yield(task.Event{Figures: &figures})
}

// unrecorded returns the outcome of a run whose last worker has left before the workflow could record it, or nil.
func (w *watcher) unrecorded(ctx context.Context) *outcome {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	for events := w.client.temporal.GetWorkflowHistory(ctx, w.client.runID(w.Name), w.execution, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		e, err := events.Next()
		if err != nil {
			break // it is tried again
		}
		var end outcome
		if result := e.GetActivityTaskCompletedEventAttributes().GetResult(); result != nil && w.client.values.FromPayloads(result, &end) == nil && end.Last {
			return &end
		}
	}
	return nil
}

// explain finds why no worker has taken the run.
func (w *watcher) explain(ctx context.Context, d *workflowservice.DescribeWorkflowExecutionResponse) {
	c, site := w.client, ""
	workers, strangers, err := c.roster(ctx)
	if w.explained = time.Now(); err != nil {
		return
	}
	for _, a := range d.GetPendingActivities() {
		site = strings.TrimPrefix(strings.TrimPrefix(a.GetActivityOptions().GetTaskQueue().GetName(), c.queue("")), "-")
	}
	// It is for the log alone, since a server's tenants see the rest.
	hint := ""
	if len(workers) == 0 && strangers > 0 {
		hint = fmt.Sprintf(". Those that are there have another key than %s: copy one file to every machine, and name it with --cluster-key", c.key.path)
	}
	workers = slices.DeleteFunc(workers, func(one Worker) bool { return !one.Healthy || site != "" && one.Site != site })
	why := "it waits for a worker: start one with `engine worker --temporal " + c.config.Address
	switch {
	case slices.ContainsFunc(workers, func(one Worker) bool { return one.Tasks < one.MaxTasks }):
		why = ""
	case len(workers) > 0:
		why = "it waits for a worker to have room: all are at their --max-tasks"
	case site != "":
		why += " --site " + site + "`"
	default:
		why += "`"
	}
	if why != w.why && why != "" {
		c.log.Warn(why + hint)
	}
	w.why = why
}

func (w *watcher) readMail(ctx context.Context) error {
	w.read = time.Now()
	return w.mail.lines(ctx, func(p piece, line []byte) error {
		var e task.Event
		writer := p.Writer
		switch err := json.Unmarshal(line, &e); {
		case err != nil:
			return fmt.Errorf("read the run's mail: %w", err)
		case e.Figures != nil:
			w.last[writer] = e.Figures
		case e.End != nil:
			w.endings[writer] = e.End
		case e.Clear && p.Rank < w.kept: // an attempt that was replaced has woken
		default:
			if e.Dirty != nil {
				w.kept = max(w.kept, p.Rank)
			}
			if w.skip--; w.skip < 0 {
				return w.yield(e)
			}
		}
		return nil
	})
}

// end takes the ending of the attempt that Temporal has accepted.
func (w *watcher) end(ctx context.Context, o outcome) error {
	if err := w.readMail(ctx); err != nil {
		return err
	}
	if o.Unfenced && w.pulse.Worker != "" {
		warning := "the worker " + w.pulse.Worker + " has not confirmed the stop. If it is only cut off, it may write until it reaches Temporal again, or until the job next runs"
		if err := w.yield(task.Event{Log: &model.LogLine{Time: time.Now().UTC(), Level: "warn", Message: warning}}); err != nil {
			return err
		}
	}
	if figures := cmp.Or(w.last[o.Writer], w.pulse.Figures); figures != nil {
		if err := w.yield(task.Event{Figures: figures}); err != nil {
			return err
		}
	}
	return w.yield(task.Event{End: cmp.Or(w.endings[o.Writer], &task.Ending{Error: cmp.Or(o.Error, "the run's result is gone from Temporal"), Stopped: o.Stopped})})
}
