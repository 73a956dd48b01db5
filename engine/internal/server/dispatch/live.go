package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// intent is what is to become of a run whose process has been asked to end. A later one wins.
type intent int

const (
	// toMove and toQueue have it go on in a new process.
	toMove intent = iota + 1
	toQueue
	toStop
)

// intentOf returns what has been asked of a run that is at work, and why.
func intentOf(r *model.Run) (intent, string) {
	switch {
	case r.State == model.Stopping:
		return toStop, ""
	case r.Renewal == nil:
		return 0, ""
	case r.Renewal.Drain:
		return toMove, r.Renewal.Reason
	}
	return toQueue, r.Renewal.Reason
}

// grace is how long a process has to end by itself.
const grace = 20 * time.Second

const stoppedEarly = "it was stopped before it began"

// process is a run's, here or on a cluster. Neither method waits.
type process interface {
	Tell(task.Control)
	Kill()
}

// live is one process of a run, or one launch. The leader's lock guards what is below meter, which has its own.
type live struct {
	*leader
	run      model.Run
	channels int
	// A run that is remote has a launch, which its own goroutine has to itself. untried says that Temporal cannot have heard of that.
	remote, untried bool
	launch          *model.Launch
	meter

	shape   model.Shape
	process process
	// throttle has been set for the run, and speed is the job's own. rates are what the process was last told.
	throttle, speed *model.Throttle
	rates           *task.Rates
	intent          intent
	why             string
	killer          *time.Timer
}

// obey takes what is asked of a run from its record. The caller holds the lock.
func (l *live) obey(stored *model.Run) {
	l.throttle = stored.Throttle
	l.interrupt(intentOf(stored))
}

func (l *live) interrupt(to intent, why string) {
	if to > l.intent {
		l.intent, l.why = to, why
		l.signal()
	}
}

// signal tells the process of the intent, if there are both. The caller holds the lock.
func (l *live) signal() {
	if l.process == nil || l.intent == 0 {
		return
	}
	l.process.Tell(task.Control{Drain: l.intent == toMove, Stop: l.intent != toMove})
	if l.killer == nil {
		l.killer = time.AfterFunc(grace, l.process.Kill)
	}
}

func (l *live) asked() intent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.intent
}

// endless reports whether the run has no end of its own.
func (l *live) endless() bool { return l.shape.Follows && l.run.Kind == model.KindRun }

func (l *live) work(ctx context.Context) {
	k := &keeper{live: l}
	var end task.Ending
	var err error
	if l.remote {
		if end, err = l.attend(ctx); err != nil {
			return // the next term attaches to it
		}
	} else if end, err = l.execute(ctx, k); err != nil {
		end = endingOf(err)
	}
	l.finish(end)
	// Nothing else can move the run on, so this is tried until the store is back.
	for delay := time.Second; !l.term.Lapsed(); delay = min(2*delay, 5*time.Second) {
		if !l.remote { // that has been kept
			err = errors.Join(k.flush(ctx), l.save(ctx, true))
		}
		if !l.remote && err != nil {
			l.log.Error(fmt.Sprintf("keep the result of run %s: %v", l.run.ID, err))
		}
		if err = l.leave(ctx, end); err == nil {
			return
		}
		l.log.Error(fmt.Sprintf("end run %s: %v", l.run.ID, err))
		if l.leading.Err() != nil { // the next term finds it
			return
		}
		_ = pause.For(ctx, delay)
	}
}

func endingOf(err error) task.Ending {
	return task.Ending{Error: err.Error(), Faulty: errors.As(err, new(load.Problems))}
}

func (l *live) leave(ctx context.Context, end task.Ending) error {
	l.mu.Lock()
	if l.process = nil; l.killer != nil {
		l.killer.Stop()
	}
	o := outcome{intent: l.intent, message: l.why, endless: l.endless(), launch: l.launch, end: end}
	l.mu.Unlock()
	if l.remote && end.Stopped && o.intent == 0 && l.launch.Failure == "" { // by way of Temporal, and not of a server
		o.intent = toStop
	}
	if err := l.settle(ctx, &l.run, o); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.live, l.run.ID)
	l.nudge()
	return nil
}

// execute runs a process of the server's own.
func (l *live) execute(ctx context.Context, k *keeper) (end task.Ending, err error) {
	j := l.loader.NewJob(l.run.Tenant)
	defer j.Close()
	request, err := l.request(ctx, j, k)
	if err != nil {
		return end, err
	} else if err := l.recall(ctx); err != nil {
		return end, err
	}
	p, err := l.spawn(ctx, request)
	if p == nil {
		return task.Ending{Error: stoppedEarly}, err
	}
	ticker := time.NewTicker(task.Beat)
	defer ticker.Stop()
	for {
		var failure error
		select {
		case e := <-p.Events:
			if e.End != nil {
				return *e.End, cmp.Or(err, k.flush(ctx))
			} else if err != nil {
				continue
			} else if failure = l.take(ctx, k, e); failure == nil && e.Sync {
				p.Tell(task.Control{Synced: true})
			}
		case <-ticker.C:
			failure = l.keep(ctx, k)
		}
		if failure != nil && err == nil {
			err = failure
			p.Kill()
		}
	}
}

func (l *live) take(ctx context.Context, k *keeper, e task.Event) error {
	if e.Figures == nil {
		return k.take(ctx, e)
	} else if !l.measure(*e.Figures, l.shape) {
		return nil
	}
	if err := l.recovered(ctx); err != nil {
		l.log.Error(fmt.Sprintf("note that run %s follows: %v", l.run.ID, err))
	}
	return nil
}

// keep is for each beat.
func (l *live) keep(ctx context.Context, k *keeper) error {
	if err := k.flush(ctx); err != nil {
		return err
	}
	l.saveNowAndThen(ctx)
	return nil
}

// spawn returns nil if the run has been interrupted meanwhile.
func (l *live) spawn(ctx context.Context, r task.Request) (p *task.Process, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.intent != 0 || l.term.Lapsed() {
		return nil, nil //nolint:nilnil // as said above
	}
	// It holds out a little longer than the term, so that a renewal at the last moment still reaches it.
	r.Rates, r.Patience = *l.rates, l.store.Patience()*9/8
	if p, err = task.Start(ctx, r, l.loader.Scratch); err == nil {
		l.process = p
	}
	return p, err
}

// pace moves the job's rates to the throttle that can be changed.
func (l *live) pace(ctx context.Context, spec *job.Spec) error {
	t, err := l.store.Tenants.Get(ctx, store.Root, l.run.Tenant)
	if err != nil {
		return err
	}
	speed := &spec.Speed
	runs, _, _ := l.taken(t.ID)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.speed = &model.Throttle{BytesPerSecond: speed.BytesPerSecond, RecordsPerSecond: speed.RecordsPerSecond}
	speed.BytesPerSecond, speed.RecordsPerSecond = 0, 0
	l.allot(t.Quota, runs)
	l.nudge() // the shares of the others have shrunk
	return nil
}

func (l *live) request(ctx context.Context, j *load.Job, k *keeper) (r task.Request, err error) {
	defer func() {
		for _, w := range j.Warnings {
			k.note("warn", w)
		}
	}()
	run := &l.run
	stored, err := l.store.Jobs.Get(ctx, run.Tenant, run.Job)
	if err != nil {
		return r, err
	}
	revision, err := l.loader.Revision(ctx, run.Tenant, run.Job, run.Revision)
	if err != nil {
		return r, err
	}
	zone, err := Zone(stored.Policy)
	if err != nil {
		return r, err
	}
	at := load.Occasion{Time: run.For.In(zone)}
	if err := l.store.Runs.Secret(ctx, run, &at.Vars); err != nil {
		return r, err
	} else if err := j.Load(ctx, revision.Whole, revision.Shape.Pins, at); err != nil {
		return r, err
	}
	if len(at.Vars) > 0 {
		if err := l.reshape(j.Shape); err != nil {
			return r, err
		}
	}
	Identify(j.Spec, stored)
	if run.Kind == model.KindRun {
		direct(j.Spec, run)
	}
	if r, err = j.Request(ctx, task.Kind(run.Kind)); err != nil {
		return r, err
	}
	return r, l.pace(ctx, r.Spec)
}

// reshape takes what a run's own variables make of its job. They may not change what it was admitted for, or how it ends.
func (l *live) reshape(to model.Shape) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	sameWay := func(a, b model.Link) bool { return a.Follow == b.Follow }
	if to.Channels > l.shape.Channels || to.Prints != l.shape.Prints || !slices.EqualFunc(to.Links, l.shape.Links, sameWay) {
		return load.Problems{{Message: "the run's variables may not add channels, or change what follows or prints: save them with the job instead"}}
	}
	l.shape = to
	return nil
}

// Identify names a job's stored progress, so that it outlasts a switch to a standby.
func Identify(spec *job.Spec, stored *model.Job) { spec.Name = cmp.Or(spec.Name, stored.ID) }

// direct has each run copy afresh, and each later process of a run go on. A job that asks for its progress to be kept has its way.
func direct(spec *job.Spec, run *model.Run) {
	o, p := run.Options, &spec.Progress
	spec.DryRun, spec.ReportInterval = spec.DryRun || o.DryRun, time.Hour
	spec.Override(o.UntilIdle, job.Skip{LoadErrors: o.SkipLoadErrors, DDLErrors: o.SkipDDLErrors})
	p.Occasion, p.Restart = run.ID, o.Restart
	keeps := p.Resume || slices.ContainsFunc(spec.Copies, func(c job.Copy) bool {
		return slices.ContainsFunc(c.Tables, func(r job.TableRule) bool { return r.Read.Incremental != nil })
	})
	can := !run.NoResume && slices.ContainsFunc(spec.Copies, func(c job.Copy) bool { return c.Writer.Database() })
	p.Resume, p.Afresh = p.Resume || p.Restart || can, can && !keeps && !spec.Follows()
}
