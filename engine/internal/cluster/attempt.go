package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// attempt is one try at a run, or at its survey, on this worker.
type attempt struct {
	*node
	order  order
	info   activity.Info
	outbox *outbox
	// ctx ends when the task is to, for one of the causes below.
	ctx  context.Context
	stop context.CancelCauseFunc

	// beating keeps heartbeats in order, and mu guards pulse.
	beating, mu sync.Mutex
	pulse       pulse
	// final says that Temporal has a pulse with Final.
	final bool
}

var (
	errStopped  = errors.New("the run has been stopped")
	errLeaving  = errors.New("its worker has been asked to stop")
	errReplaced = errors.New("Temporal has ended this attempt") //nolint:staticcheck // it is a name
)

const (
	// grace is how long a task has to end by itself.
	grace = 20 * time.Second
	// After so many setbacks in a row a run does without hands, and after so many, one that has an end gives up.
	aloneAfter, mostSetbacks = 4, 10
)

// own is the activity of a run's owner and, with no generation, that of a survey.
func (n *node) own(ctx context.Context, o order, generation int64) (outcome, error) {
	if n.full() {
		return outcome{}, temporal.NewApplicationErrorWithOptions("the worker is at its --max-tasks", "full", temporal.ApplicationErrorOptions{NextRetryDelay: time.Second})
	}
	a := &attempt{node: n, order: o, info: activity.GetInfo(ctx)}
	if activity.HasHeartbeatDetails(ctx) {
		if err := activity.GetHeartbeatDetails(ctx, &a.pulse); err != nil {
			return outcome{Error: fmt.Sprintf("%v (%v)", errLater, err), Failed: true}, nil
		}
	}
	a.outbox = newOutbox(n.writeTape(o.tape(mailTape)), filepath.Join(n.dirs.unsent, fmt.Sprintf("%s-%d.dirty.jsonl", path.Base(o.Shelf), a.info.Attempt)))
	// The SDK's context is not ours: it may end over an outage, which the run is to outlast.
	a.ctx, a.stop = context.WithCancelCause(context.Background())
	defer a.stop(nil)
	defer context.AfterFunc(n.leaving, func() { a.stop(errLeaving) })()
	var serving sync.WaitGroup
	defer serving.Wait()
	alive, end := context.WithCancel(n.lasting)
	defer end()
	serving.Go(func() { a.stop(a.outbox.run(alive)) })
	serving.Go(func() {
		for pause.For(alive, min(task.Beat, o.HeartbeatTimeout/4)) == nil {
			_ = a.beat(alive) // it has acted on what matters
		}
	})
	before, began := a.pulse, time.Now()
	a.change(func(p *pulse) { p.Worker = n.card.Name })
	ending, request := a.perform(alive, before, generation)
	if time.Since(began) > time.Minute {
		a.change(func(p *pulse) { p.Setbacks = 0 })
	}
	return a.conclude(alive, ending, request)
}

func (a *attempt) change(change func(*pulse)) pulse {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.pulse)
	return a.pulse
}

// beat is our own, since the SDK's would hold figures back for most of the timeout.
func (a *attempt) beat(ctx context.Context) error {
	a.beating.Lock()
	defer a.beating.Unlock()
	ctx, cancel := context.WithTimeout(ctx, min(callTime, a.order.HeartbeatTimeout))
	defer cancel()
	err := a.temporal.RecordActivityHeartbeat(ctx, a.info.TaskToken, a.change(func(p *pulse) { p.Mail = a.outbox.stamp() }))
	if temporal.IsCanceledError(err) {
		a.stop(errStopped)
		return nil
	} else if notFound(err) {
		a.stop(errReplaced)
	}
	return err
}

func (a *attempt) note(level, message string) {
	a.outbox.add(task.Event{Log: &model.LogLine{Time: time.Now().UTC(), Level: level, Message: message}})
}

// perform runs the task to its end. It has no request if it never came to start one.
func (a *attempt) perform(alive context.Context, before pulse, generation int64) (task.Ending, *task.Request) {
	failed := func(err error) (task.Ending, *task.Request) {
		return task.Ending{Error: err.Error(), Stopped: a.ctx.Err() != nil}, nil
	}
	// A worker that was frozen may get an attempt that is long over.
	if err := cmp.Or(persist(a.ctx, a.beat), a.ctx.Err()); err != nil {
		return failed(err)
	} else if before.Final {
		return failed(fmt.Errorf("the worker %s was lost after it had printed rows, written them without keeping progress, or begun to publish files, and another would repeat them: see what is there, and start the job again", before.Worker))
	}
	r, err := a.request(a.ctx, a.order)
	if err != nil {
		return failed(err)
	}
	r.Post = &task.Post{Shelf: a.order.Shelf, Patience: a.order.HeartbeatTimeout, Alone: before.Setbacks >= aloneAfter, Began: a.order.Began}
	if generation == 0 {
		r.Kind = task.Survey
	} else {
		// Two runs that take a generation at the same moment still differ in the low bits.
		attempt := int64(a.info.Attempt)<<16 | int64(crc32.ChecksumIEEE([]byte(a.order.Shelf))&0xffff)
		r.Post.Token, r.Post.Modules, r.Post.Before = &connector.Token{Generation: generation, Attempt: attempt}, a.order.Modules, before.Figures
		a.announce(before)
	}
	words := a.readTape(a.order.tape(wordsTape))
	var told []task.Control
	if err := a.hear(a.ctx, words, func(word task.Control) { r.Rates, told = *cmp.Or(word.Rates, &r.Rates), append(told, word) }); err != nil {
		return failed(err)
	}
	if r.Once && generation != 0 {
		if err := a.finalise(); err != nil {
			return failed(err)
		}
	}
	p, err := a.start(a.ctx, r)
	if err != nil {
		return failed(err)
	}
	defer a.forget(p)
	if slices.ContainsFunc(told, func(word task.Control) bool { return word.Drain }) {
		p.Tell(task.Control{Drain: true})
	}
	listening, done := context.WithCancel(alive)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer done()
	listener.Go(func() { a.steer(listening, p, r, words) })
	return a.relay(p, r), &r
}

func (a *attempt) announce(before pulse) {
	a.log.Info(fmt.Sprintf("takes the run %s, attempt %d", a.name(), a.info.Attempt))
	if before.Worker == "" {
		a.note("info", "the worker "+a.card.Name+" has the run")
	} else {
		a.note("info", fmt.Sprintf("the worker %s takes over from %s, and goes on from what is committed", a.card.Name, before.Worker))
	}
}

func (a *attempt) name() string { return path.Base(a.info.WorkflowExecution.ID) }

func (a *attempt) hear(ctx context.Context, words *tapeReader, heard func(task.Control)) error {
	return words.lines(ctx, func(_ string, line []byte) error {
		var word task.Control
		err := json.Unmarshal(line, &word)
		heard(word)
		return err
	})
}

// steer passes on the caller's words, and the attempt's end.
func (a *attempt) steer(ctx context.Context, p *process, r task.Request, words *tapeReader) {
	// The command line has no word but to stop.
	for r.Caller == nil && pause.For(a.ctx, task.Beat) == nil && ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, time.Second)
		_ = a.hear(limited, words, p.Tell) // the next round goes on from there
		cancel()
	}
	select {
	case <-a.ctx.Done():
		if p.Tell(task.Control{Stop: true}); pause.For(ctx, grace) == nil {
			p.Kill()
		}
	case <-ctx.Done():
	}
}

// relay passes the task's events on, and returns its last.
func (a *attempt) relay(p *process, r task.Request) task.Ending {
	var failure error
	for e := range p.Events {
		switch {
		case e.End != nil && failure == nil:
			return *e.End
		case failure != nil:
		case e.Load != nil:
			a.weigh(p, *e.Load)
		case e.Figures != nil:
			a.change(func(p *pulse) { p.Figures = e.Figures })
		case e.Final || e.Output != nil && r.Kind == task.Run && !r.Spec.DryRun:
			if failure = a.finalise(); failure == nil && e.Output != nil {
				a.outbox.add(e)
			}
		case !e.Sync:
			a.outbox.add(e)
		}
		if e.Sync && failure == nil {
			if failure = a.outbox.sync(a.lasting); failure == nil {
				p.Tell(task.Control{Synced: true})
			}
		}
		if failure != nil {
			p.Kill()
		}
	}
	return task.Ending{Error: failure.Error(), Stopped: a.ctx.Err() != nil}
}

// finalise returns once any later attempt would know that it must not start.
func (a *attempt) finalise() error {
	if a.final {
		return nil
	}
	a.change(func(p *pulse) { p.Final = true })
	err := persist(a.ctx, a.beat)
	a.final = err == nil
	return err
}

// conclude ends the run, or has Temporal give it to another attempt.
func (a *attempt) conclude(alive context.Context, e task.Ending, r *task.Request) (outcome, error) {
	cause, now := context.Cause(a.ctx), a.change(func(*pulse) {})
	// A server that has never answered this process may only be down, if it has answered an earlier one.
	setback := e.Lost || e.Unanswered && r != nil && r.Post.Before != nil
	var again error
	switch {
	case e.Error == "" && (r.Kind != task.Run || !endless(r.Spec)): // it has finished, whatever it was told
	case e.Stopped && !errors.Is(cause, errStopped) && (!now.Final || errors.Is(cause, errReplaced)):
		again = temporal.NewApplicationError(cause.Error(), "handover")
	case e.Stopped && !errors.Is(cause, errStopped):
		e.Error, e.Stopped = fmt.Sprintf("%v, and another would repeat the rows that it has printed or kept no progress of, or the files that it has published", cause), false
	case setback && !e.Stopped && !now.Final && (endless(r.Spec) || now.Setbacks < mostSetbacks):
		a.change(func(p *pulse) { p.Setbacks++ })
		a.note("warn", e.Error+"; the run goes on from what is committed")
		again = temporal.NewApplicationErrorWithOptions("a worker or a server is lost", "setback", temporal.ApplicationErrorOptions{NextRetryDelay: min(10*time.Millisecond<<min(now.Setbacks, 10), 5*time.Second)})
	}
	end := outcome{Writer: a.outbox.tape.name, Failed: e.Error != "", Stopped: e.Stopped && e.Error != ""}
	if again == nil && r != nil && r.Kind == task.Survey && !end.Failed {
		return end, json.Unmarshal(e.Value, &end.Generation)
	} else if end.Last = again == nil; end.Last {
		if now.Figures != nil {
			a.outbox.add(task.Event{Figures: now.Figures})
		}
		a.outbox.add(task.Event{End: &e})
	}
	if err := a.outbox.flush(alive); err != nil && a.outbox.stranded() {
		a.log.Error(fmt.Sprintf("dirty rows of the run %s could not be sent to its caller, and are in %s", a.name(), a.outbox.spool))
	} else if err != nil && again == nil {
		again = err
	}
	if again != nil {
		_ = a.beat(alive) // the next attempt does with the one before
		a.log.Info(fmt.Sprintf("gives up the run %s: %s", a.name(), cmp.Or(errorText(cause), e.Error)))
		return outcome{}, again
	}
	a.log.Info(fmt.Sprintf("has ended the run %s", a.name()))
	return end, nil
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
