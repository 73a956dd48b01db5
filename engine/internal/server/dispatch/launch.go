package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// This file has the runs that are on a cluster. Each is stored as a launch before Temporal hears of it, and outlasts any server.

func nameOf(launch *model.Launch) string { return "serve-" + launch.ID }

// ours reports whether this server can reach a launch.
func (d *Dispatcher) ours(launch *model.Launch) bool {
	return d.cluster != nil && launch.Cluster == d.cluster.id
}

// attend follows a launch to its end, through any outage of Temporal or the store. It fails only if the server gives up the lead.
func (l *live) attend(ctx context.Context) (task.Ending, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.leading, cancel)()
	var trouble complaints
	for ; ; _ = pause.For(ctx, time.Second) {
		end, err := l.attendOnce(ctx)
		if err == nil || ctx.Err() != nil {
			return end, err
		}
		trouble.tell(ctx, l.log, fmt.Sprintf("follow run %s on the cluster", l.run.ID), err)
	}
}

// attendOnce starts from what the store has, since a commit that has failed may still have taken effect.
func (l *live) attendOnce(ctx context.Context) (end task.Ending, err error) {
	stored, err := l.store.Launches.Get(ctx, store.Root, l.launch.ID)
	if err != nil {
		return end, err
	}
	l.launch, l.billed = stored, stored.Billed
	if err := l.recall(ctx); err != nil {
		return end, err
	}
	k := &keeper{live: l}
	run, end, err := l.find(ctx, k)
	if run != nil {
		end, err = l.watch(ctx, k, run)
	}
	if err != nil {
		return end, err
	}
	if l.launch.Failure != "" && (end.Error != "" || l.endless()) {
		end.Error = l.launch.Failure
	}
	l.finish(end)
	return end, cmp.Or(k.flush(ctx), l.save(ctx, true))
}

// find returns the launch's run on the cluster, or else how it has ended.
func (l *live) find(ctx context.Context, k *keeper) (run *cluster.Run, end task.Ending, err error) {
	if !l.ours(l.launch) {
		return nil, task.Ending{Error: "it was stopped"}, l.awaitStop(ctx, k)
	}
	// A launch that this server has just made needs no answer from Temporal to be stopped.
	if !l.untried {
		run, err = l.cluster.Attach(ctx, nameOf(l.launch))
	}
	if l.untried || errors.Is(err, cluster.ErrNoRun) && !l.launch.Started {
		if run, end, err = l.place(ctx, k); errors.Is(err, cluster.ErrRunning) {
			run, err = l.cluster.Attach(ctx, nameOf(l.launch))
		}
	}
	if errors.Is(err, cluster.ErrNoRun) {
		return nil, task.Ending{Error: "Temporal has lost the run, or it has been ended there"}, nil
	} else if run == nil || l.launch.Started {
		return run, end, err
	}
	if err := l.amend(ctx, func(launch *model.Launch) { launch.Started = true }); err != nil {
		return nil, end, err
	}
	return run, end, nil
}

// awaitStop leaves a run to the cluster that has it, and lets go of it only if it is stopped.
func (l *live) awaitStop(ctx context.Context, k *keeper) error {
	const why = "the server that leads has no --temporal, or another namespace or key than the run was started with"
	l.wait("it cannot be seen from here: " + why)
	for ctx.Err() == nil {
		if l.asked() == toStop {
			k.note("warn", "the run goes on at its worker until a server can tell its cluster: "+why)
			return nil
		}
		_ = pause.For(ctx, tick)
	}
	return ctx.Err()
}

// place gives the cluster a launch that it does not have, unless the run is interrupted first.
func (l *live) place(ctx context.Context, k *keeper) (run *cluster.Run, end task.Ending, err error) {
	j := l.loader.NewJob(l.run.Tenant)
	defer j.Close()
	r, err := l.request(ctx, j, k)
	if err = cmp.Or(err, l.overdrawn(ctx)); err != nil {
		return nil, endingOf(err), ctx.Err()
	}
	r.Once = l.run.NoResume && l.run.Kind == model.KindRun && !l.run.Options.DryRun && copies(l.shape)
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	l.mu.Lock()
	r.Rates, l.process = *l.rates, abort(cancel)
	shape, speed := l.shape, l.speed
	l.mu.Unlock()
	note := func(launch *model.Launch) { launch.Shape, launch.Speed, launch.Allow = shape, speed, l.loader.Allow }
	if err := cmp.Or(k.flush(ctx), l.amend(ctx, note)); err != nil {
		return nil, end, err
	}
	defer time.AfterFunc(2*time.Second, func() { l.wait("it waits for Temporal, which does not answer") }).Stop()
	var trouble complaints
	for l.untried = false; l.asked() == 0 && !l.term.Lapsed() && starting.Err() == nil; _ = pause.For(starting, time.Second) {
		if run, err = l.cluster.Start(starting, nameOf(l.launch), r); err == nil || errors.Is(err, cluster.ErrRunning) {
			l.wait("")
			return run, end, err
		}
		trouble.tell(starting, l.log, "give the cluster run "+l.run.ID, err)
	}
	// If a start has taken effect after all, the collector stops it.
	return nil, task.Ending{Error: stoppedEarly}, ctx.Err()
}

// overdrawn fails if the run has had dirty rows and its tenant has no room. A worker does not wait for the store, so each retry would add more.
func (l *live) overdrawn(ctx context.Context) error {
	kept, _, err := l.store.Lines(ctx, &l.run.Meta, store.DirtyLines, 0, 1)
	if err != nil || len(kept) == 0 {
		return err
	} else if err := l.store.Room(ctx, l.run.Tenant, len(kept[0].Body)); err != nil {
		return unkept(err)
	}
	return nil
}

// amend changes the launch, in the transaction of ctx if it has one.
func (l *live) amend(ctx context.Context, change func(*model.Launch)) error {
	launch, err := l.store.Launches.Update(ctx, store.Root, l.launch.ID, nil, func(launch *model.Launch) error { change(launch); return nil })
	if err == nil {
		l.launch = launch
	}
	return err
}

func (l *live) watch(ctx context.Context, k *keeper, run *cluster.Run) (task.Ending, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer cancel(nil)
	events, words, skip := make(chan task.Event), &mailbox{filled: make(chan struct{}, 1)}, l.launch.Kept
	serving.Go(func() { cancel(words.deliver(ctx, run)) })
	serving.Go(func() {
		err := run.Watch(ctx, skip, func(e task.Event) error {
			select {
			case events <- e:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
		if err != nil {
			cancel(err)
		}
	})
	l.connect(words)
	ticker := time.NewTicker(task.Beat)
	defer ticker.Stop()
	for stopped := false; ; {
		if !stopped && l.launch.Failure != "" {
			stopped = true
			words.Kill()
		}
		var err error
		select {
		case e := <-events:
			if e.End != nil {
				return *e.End, k.flush(ctx)
			} else if f := e.Figures; f != nil && f.Untaken { // tenants read why
				f.Copies.Paused = strings.Replace(f.Copies.Paused, "--temporal "+l.cluster.address, "--temporal ADDRESS", 1)
			}
			err = l.take(ctx, k, e)
		case <-ticker.C:
			err = l.keep(ctx, k)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return task.Ending{}, err
		}
	}
}

// connect tells a run that is at work how things stand.
func (l *live) connect(p process) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The next tick gives it its rates.
	if l.process, l.rates = p, nil; l.killer != nil {
		l.killer.Stop()
	}
	l.killer = nil
	l.signal()
	l.nudge()
}

// abort is the process of a run that is being given to the cluster.
type abort func()

func (a abort) Kill() { a() }

func (a abort) Tell(c task.Control) {
	if c.Stop || c.Drain {
		a()
	}
}

// mailbox is the process of a run that the cluster has. Words that wait for Temporal merge into one of each sort.
type mailbox struct {
	mu     sync.Mutex
	unsent task.Control
	filled chan struct{}
}

// Kill leaves it to the worker to end a process that does not stop.
func (m *mailbox) Kill() { m.Tell(task.Control{Stop: true}) }

func (m *mailbox) Tell(c task.Control) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsent = task.Control{Rates: cmp.Or(c.Rates, m.unsent.Rates), Drain: c.Drain || m.unsent.Drain, Stop: c.Stop || m.unsent.Stop}
	select {
	case m.filled <- struct{}{}:
	default:
	}
}

func (m *mailbox) deliver(ctx context.Context, run *cluster.Run) (err error) {
	for err == nil {
		select {
		case <-m.filled:
		case <-ctx.Done():
			return ctx.Err()
		}
		m.mu.Lock()
		c := m.unsent
		m.unsent = task.Control{}
		m.mu.Unlock()
		if c.Rates != nil {
			err = run.Tell(ctx, task.Control{Rates: c.Rates})
		}
		if err == nil && (c.Stop || c.Drain) {
			err = run.Tell(ctx, task.Control{Stop: c.Stop, Drain: !c.Stop})
		}
	}
	return err
}

const (
	// A launch that never seemed to start is looked for during strayTime, and one of another cluster waits for foreignTime.
	strayTime, foreignTime = time.Hour, 30 * 24 * time.Hour
	collectors             = 8
)

// collect frees the cluster of the launches that have ended, and stops any that is still at work there.
func (l *leader) collect(ctx context.Context) {
	var trouble complaints
	for ; ctx.Err() == nil; _ = pause.For(ctx, 2*time.Second) {
		launches, err := l.store.Launches.Everyones(ctx, store.Ended)
		var g errgroup.Group
		g.SetLimit(collectors)
		for _, launch := range launches {
			g.Go(func() error { return l.collectOne(ctx, &launch) })
		}
		trouble.tell(ctx, l.log, "collect the cluster's runs", errors.Join(err, g.Wait()))
	}
}

func (l *leader) collectOne(ctx context.Context, launch *model.Launch) error {
	age := time.Since(launch.Created)
	if !l.ours(launch) && age < foreignTime {
		return nil
	} else if l.ours(launch) {
		run, err := l.cluster.Attach(ctx, nameOf(launch))
		if err == nil {
			err = release(ctx, run)
		}
		if missing := errors.Is(err, cluster.ErrNoRun); missing && !launch.Started && age < strayTime {
			return nil
		} else if err != nil && !missing {
			return err
		}
	}
	return l.store.Launches.Delete(ctx, store.Root, launch.ID)
}

func release(ctx context.Context, run *cluster.Run) error {
	if !run.Ended {
		if err := run.Tell(ctx, task.Control{Stop: true}); err != nil {
			return err
		}
	}
	return run.Collect(ctx)
}
