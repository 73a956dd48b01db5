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

// attempt is one try at an activity of a run, on this worker.
type attempt struct {
	*node
	order  order
	info   activity.Info
	kind   string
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
	errNoMail   = errors.New("the run's log and dirty rows cannot be kept in Temporal")
	errReplaced = errors.New("Temporal has ended this attempt") //nolint:staticcheck // it is a name
)

const noTakeover = ", and no other can take over a run that has printed rows, written them without keeping progress, or begun to publish files or to repair: see what is there, and start it again"

const (
	// grace is how long a task has to end by itself.
	grace = 20 * time.Second
	// After so many setbacks in a row a run does without hands, and after so many, one that has an end gives up.
	aloneAfter, mostSetbacks = 4, 10
	mostDeclines             = 2
)

// attempt is the activity of a run's owner, and those of a survey and a fence.
func (n *node) attempt(ctx context.Context, o order, generation int64) (outcome, error) {
	kind := activity.GetInfo(ctx).ActivityType.Name
	// Temporal deals by turns, and knows nothing of load. A takeover does not wait for a better place.
	if kind == ownActivity && activity.GetInfo(ctx).Attempt <= mostDeclines && !activity.HasHeartbeatDetails(ctx) && n.busierThanOthers(o.Site) {
		return outcome{}, temporal.NewApplicationError("another worker has fewer tasks", "busy")
	} else if !n.takeSeat(kind == ownActivity) {
		return outcome{}, temporal.NewApplicationErrorWithOptions("the worker is at its --max-tasks", "full", temporal.ApplicationErrorOptions{NextRetryDelay: time.Second})
	}
	defer n.leaveSeat()
	a := &attempt{node: n, order: o, info: activity.GetInfo(ctx), kind: kind}
	if activity.HasHeartbeatDetails(ctx) {
		if err := activity.GetHeartbeatDetails(ctx, &a.pulse); err != nil {
			return outcome{Error: fmt.Sprintf("%v (%v)", errLater, err), Failed: true}, nil
		}
	}
	mail := n.writeTape(o.tape(mailTape))
	mail.rank = a.info.Attempt
	a.outbox = newOutbox(mail, filepath.Join(n.dirs.unsent, fmt.Sprintf("%s-%d.dirty.jsonl", path.Base(o.Shelf), a.info.Attempt)))
	// The SDK's context is not ours: it may end over an outage, which the run is to outlast.
	a.ctx, a.stop = context.WithCancelCause(context.Background())
	defer a.stop(nil)
	defer context.AfterFunc(n.leaving, func() { a.stop(errLeaving) })()
	var serving sync.WaitGroup
	defer serving.Wait()
	alive, end := context.WithCancel(n.lasting)
	defer end()
	serving.Go(func() { a.stop(fmt.Errorf("%w: %w", errNoMail, a.outbox.run(alive))) })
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
		return failed(fmt.Errorf("the worker %s was lost%s", before.Worker, noTakeover))
	}
	r, err := a.request(a.ctx, a.order)
	if err != nil {
		return failed(err)
	}
	r.Post = &task.Post{Shelf: a.order.Shelf, Patience: a.order.HeartbeatTimeout, Alone: before.Setbacks >= aloneAfter, Began: a.order.Began}
	switch a.kind {
	case surveyActivity:
		r.Kind, r.Once = task.Survey, false
	case fenceActivity: // later than every attempt of this run, and earlier than any other run
		r.Kind, r.Once, r.Post.Token = task.Fence, false, &connector.Token{Generation: generation, Attempt: 1 << 48}
	default:
		// Two runs that take a generation at the same moment still differ in the low bits.
		attempt := int64(a.info.Attempt)<<16 | int64(crc32.ChecksumIEEE([]byte(a.order.Shelf))&0xffff)
		r.Post.Token, r.Post.Modules, r.Post.Before = &connector.Token{Generation: generation, Attempt: attempt}, a.order.Modules, before.Figures
		a.announce(before, r)
	}
	words := a.readTape(a.order.tape(wordsTape))
	var told []task.Control
	if err := a.hear(a.ctx, words, func(word task.Control) { r.Rates, told = *cmp.Or(word.Rates, &r.Rates), append(told, word) }); err != nil {
		return failed(err)
	}
	if r.Once {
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

func (a *attempt) announce(before pulse, r task.Request) {
	a.log.Info(fmt.Sprintf("takes the run %s, attempt %d", a.name(), a.info.Attempt))
	if before.Worker == "" {
		a.note("info", "the worker "+a.card.Name+" has the run")
	} else if r.Kind != task.Run || r.Spec.DryRun {
		a.note("warn", fmt.Sprintf("the worker %s takes over from %s, and starts again, so lines of output may come twice", a.card.Name, before.Worker))
	} else {
		a.note("info", fmt.Sprintf("the worker %s takes over from %s, and goes on from what is committed", a.card.Name, before.Worker))
	}
}

func (a *attempt) name() string { return path.Base(a.info.WorkflowExecution.ID) }

// conclude ends the activity, or has Temporal give it to another attempt.
func (a *attempt) conclude(alive context.Context, e task.Ending, r *task.Request) (outcome, error) {
	again := a.judge(&e, r)
	end := outcome{Writer: a.outbox.tape.name, Failed: e.Error != "", Stopped: e.Stopped && e.Error != ""}
	if again == nil && a.kind == surveyActivity && !end.Failed {
		err := json.Unmarshal(e.Value, &end.Generation)
		return end, err
	} else if end.Last = again == nil && a.kind != fenceActivity; end.Last {
		if figures := a.change(func(*pulse) {}).Figures; figures != nil {
			a.outbox.add(task.Event{Figures: figures})
		}
		a.outbox.add(task.Event{End: &e})
	}
	err := a.outbox.flush(alive)
	if err != nil && a.outbox.stranded() {
		a.log.Error(fmt.Sprintf("dirty rows of the run %s could not be sent to its caller, and are in %s", a.name(), a.outbox.spool))
	}
	if err != nil && alive.Err() == nil { // another attempt would be refused too
		return outcome{Error: fmt.Sprintf("%v: %v", errNoMail, err), Failed: true, Last: a.kind != fenceActivity}, nil
	} else if again = cmp.Or(again, err); again != nil {
		_ = a.beat(alive) // the next attempt does with the one before
		a.log.Info(fmt.Sprintf("gives up the run %s: %v", a.name(), cmp.Or(context.Cause(a.ctx), errors.New(e.Error))))
		return outcome{}, again
	}
	a.log.Info(fmt.Sprintf("has ended the run %s", a.name()))
	return end, nil
}

// judge returns why another attempt is to follow, or nil.
func (a *attempt) judge(e *task.Ending, r *task.Request) error {
	cause, now := context.Cause(a.ctx), a.change(func(*pulse) {})
	// A server that has never answered this process may only be down, if it has answered an earlier one.
	waits := e.Lost || e.Unanswered && r.Post.Before != nil
	switch {
	case e.Error == "" && (r.Kind != task.Run || !endless(r.Spec)): // it has finished, whatever it was told
	case e.Stopped && errors.Is(cause, errStopped):
	case e.Stopped && (!now.Final || errors.Is(cause, errReplaced)):
		return temporal.NewApplicationError(cause.Error(), "handover")
	case e.Stopped:
		e.Error, e.Stopped = cause.Error()+noTakeover, false
	case !now.Final && (waits && endless(r.Spec) || (waits || e.Crashed) && now.Setbacks < mostSetbacks):
		a.change(func(p *pulse) { p.Setbacks++ })
		a.note("warn", e.Error+"; trying again")
		return temporal.NewApplicationErrorWithOptions("a process or a server is lost", "setback", temporal.ApplicationErrorOptions{NextRetryDelay: min(10*time.Millisecond<<min(now.Setbacks, 10), 5*time.Second)})
	}
	return nil
}
