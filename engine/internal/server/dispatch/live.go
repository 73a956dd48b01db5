package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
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

// live is one process of a run. The leader's lock guards what is below meter, which has its own.
type live struct {
	*leader
	run      model.Run
	channels int
	meter

	shape   model.Shape
	process *task.Process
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
	if to <= l.intent {
		return
	}
	if l.intent, l.why = to, why; l.process != nil {
		l.process.Tell(task.Control{Drain: to == toMove, Stop: to != toMove})
		if l.killer == nil {
			l.killer = time.AfterFunc(grace, l.process.Kill)
		}
	}
}

func (l *live) work(ctx context.Context) {
	k := &keeper{live: l}
	end, err := l.execute(ctx, k)
	if err != nil {
		_, faulty := errors.AsType[load.Problems](err)
		end = task.Ending{Error: err.Error(), Faulty: faulty}
	}
	l.finish(end)
	// Nothing else can move the run on, so this is tried until the store is back.
	for gap := time.Second; !l.term.Lapsed(); gap = min(2*gap, 5*time.Second) {
		if err = errors.Join(k.flush(ctx), l.save(ctx, true)); err != nil {
			l.log.Error(fmt.Sprintf("keep the result of run %s: %v", l.run.ID, err))
		}
		if err = l.leave(ctx, end); err == nil {
			return
		}
		l.log.Error(fmt.Sprintf("end run %s: %v", l.run.ID, err))
		if l.closing.Load() { // the next term finds it
			return
		}
		pause(ctx, gap)
	}
}

func (l *live) leave(ctx context.Context, end task.Ending) error {
	l.mu.Lock()
	if l.process = nil; l.killer != nil {
		l.killer.Stop()
	}
	o := outcome{intent: l.intent, message: l.why, endless: l.shape.Follows && l.run.Kind == model.KindRun, end: end}
	l.mu.Unlock()
	if err := l.settle(ctx, &l.run, o); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.live, l.run.ID)
	l.nudge()
	return nil
}

func (l *live) execute(ctx context.Context, k *keeper) (end task.Ending, err error) {
	j := l.loader.NewJob(l.run.Tenant)
	defer j.Close()
	request, err := l.request(ctx, j)
	for _, w := range j.Warnings {
		k.note("warn", w)
	}
	if err != nil {
		return end, err
	} else if err := l.recall(ctx); err != nil {
		return end, err
	}
	p, err := l.launch(ctx, request)
	if p == nil {
		return task.Ending{Error: "it was stopped before it began"}, err
	}
	ticker := time.NewTicker(task.Beat)
	defer ticker.Stop()
	for {
		var failure error
		select {
		case e := <-p.Events:
			if e.End != nil {
				return *e.End, cmp.Or(err, k.flush(ctx))
			} else if err == nil {
				failure = l.take(ctx, k, p, e)
			}
		case <-ticker.C:
			if failure = k.flush(ctx); failure == nil {
				l.saveNowAndThen(ctx)
			}
		}
		if failure != nil && err == nil {
			err = failure
			p.Kill()
		}
	}
}

func (l *live) take(ctx context.Context, k *keeper, p *task.Process, e task.Event) error {
	if e.Figures != nil && l.measure(*e.Figures, l.shape) {
		if err := l.recovered(ctx); err != nil {
			l.log.Error(fmt.Sprintf("note that run %s follows: %v", l.run.ID, err))
		}
	}
	if err := k.take(ctx, e); err != nil {
		return err
	} else if e.Sync {
		p.Tell(task.Control{Synced: true})
	}
	return nil
}

// launch returns nil if the run has been interrupted meanwhile.
func (l *live) launch(ctx context.Context, r task.Request) (p *task.Process, err error) {
	if err := l.pace(ctx, &r); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.intent == 0 && !l.term.Lapsed() {
		r.Rates, r.Patience = *l.rates, l.store.Patience()
		l.process, err = task.Start(ctx, r, l.loader.Scratch)
	}
	return l.process, err
}

// pace moves the job's rates to the throttle that can be changed.
func (l *live) pace(ctx context.Context, r *task.Request) error {
	t, err := l.store.Tenants.Get(ctx, store.Root, l.run.Tenant)
	if err != nil {
		return err
	}
	speed := &r.Spec.Speed
	runs, _, _ := l.taken(t.ID)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.speed = &model.Throttle{BytesPerSecond: speed.BytesPerSecond, RecordsPerSecond: speed.RecordsPerSecond}
	speed.BytesPerSecond, speed.RecordsPerSecond = 0, 0
	l.allot(t.Quota, runs)
	l.nudge() // the shares of the others have shrunk
	return nil
}

func (l *live) request(ctx context.Context, j *load.Job) (r task.Request, err error) {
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
	return j.Request(ctx, task.Kind(run.Kind))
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
