package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// tick is the gap between two looks at the store.
const tick = 500 * time.Millisecond

// leader is the dispatcher during one term. All its work has the term's context, and so cannot outlast it.
type leader struct {
	*Dispatcher
	term *store.Term
	// leading ends with the term, or before it when the server shuts down.
	leading context.Context
	working sync.WaitGroup
	// watched says that other servers share the store.
	watched atomic.Bool

	// The goroutine of Run has these to itself. due is when the schedules are next read, skipping has the
	// jobs whose last time was passed over, and served is when each tenant last had a run started.
	due      time.Time
	skipping map[string]bool
	served   map[string]time.Time

	// mu guards the maps, and is never held while anything is waited for.
	mu   sync.Mutex
	live map[string]*live
	// waiting is why each queued run has not been started.
	waiting map[string]string
}

// Run works until ctx ends. It then stops its own processes, and leaves the runs of a cluster going. The next server goes on with both.
// Whenever this server comes to lead, it calls alongside, which returns once its own context has ended.
func (d *Dispatcher) Run(ctx context.Context, alongside func(context.Context)) {
	var trouble complaints
	for standing := false; ctx.Err() == nil; _ = pause.For(ctx, tick) {
		term, text, err := d.store.Campaign(ctx, d.holder)
		if term != nil {
			if standing {
				d.log.Info("this server now leads, and starts the store's runs")
			}
			d.lead(ctx, term, alongside)
			standing = false
			continue
		} else if err == nil && !standing {
			standing = true
			d.log.Info("another server leads: this one answers requests, and stands by")
		}
		if heard := new(board); err == nil && len(text) > 0 {
			err = json.Unmarshal(text, heard)
			d.heard.Store(heard)
		}
		trouble.tell(ctx, d.log, "ask the store who leads", err)
	}
}

func (d *Dispatcher) lead(ctx context.Context, term *store.Term, alongside func(context.Context)) {
	leading, stop := context.WithCancel(term.Context())
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	l := &leader{Dispatcher: d, term: term, leading: leading, skipping: map[string]bool{}, served: map[string]time.Time{}, live: map[string]*live{}}
	d.leader.Store(l)
	d.heard.Store(&board{})
	// The term is kept until the last process has ended.
	renewing, resign := context.WithCancel(term.Context())
	var renewer sync.WaitGroup
	renewer.Go(func() { l.renew(renewing) })
	l.working.Go(func() { l.collect(leading) })
	l.working.Go(func() { alongside(leading) })
	var trouble complaints
	for leading.Err() == nil {
		// A run that is at work counts against its quota before another is admitted.
		err := l.steer(leading)
		if err == nil {
			err = errors.Join(l.fire(leading), l.admit(leading))
		}
		trouble.tell(leading, d.log, "start runs", err)
		select {
		case <-time.After(tick):
		case <-d.wake:
		case <-leading.Done():
		}
	}
	l.each(func(r *live) {
		if !r.remote {
			r.interrupt(toQueue, "the server is shutting down")
		}
	})
	l.working.Wait()
	if term.Lapsed() {
		d.log.Warn(store.ErrLapsed.Error() + ": it has ended their processes here")
	}
	resign()
	renewer.Wait()
	term.Resign()
	d.leader.Store(nil)
}

// Leads reports whether this server does.
func (d *Dispatcher) Leads() bool { return d.leader.Load() != nil }

// each calls do under the lock.
func (l *leader) each(do func(*live)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.live {
		do(r)
	}
}

func (l *leader) renew(ctx context.Context) {
	var trouble complaints
	for ; l.store.Patience() > 0 && ctx.Err() == nil; _ = pause.For(ctx, tick) {
		var text []byte
		if l.watched.Load() {
			text, _ = json.Marshal(l.board(func(*model.Run) bool { return true })) // it has nothing that cannot be written
		}
		watched, err := l.term.Renew(text)
		if trouble.tell(ctx, l.log, "keep the lead", err); err != nil {
			continue
		}
		l.watched.Store(watched)
		// A process that hears nothing ends itself, and so does not outlast the term even if this server is frozen.
		l.each(func(r *live) {
			if r.process != nil && !r.remote {
				r.process.Tell(task.Control{})
			}
		})
	}
}

// steer passes on what has been asked of the runs that are at work, and sees to those that an earlier term has left.
func (l *leader) steer(ctx context.Context) error {
	for _, state := range []model.State{model.Running, model.Stopping} {
		runs, err := l.store.Runs.Everyones(ctx, string(state))
		if err != nil {
			return err
		}
		for _, run := range runs {
			l.mu.Lock()
			r := l.live[run.ID]
			if r != nil {
				r.obey(&run)
			}
			l.mu.Unlock()
			if r != nil {
				continue
			} else if err := l.inherit(ctx, &run); err != nil {
				return fmt.Errorf("take over run %s: %w", run.ID, err)
			}
		}
	}
	return l.share(ctx)
}

func (l *leader) inherit(ctx context.Context, run *model.Run) error {
	launches, err := l.store.Launches.Everyones(ctx, run.ID)
	if err != nil {
		return err
	} else if len(launches) == 0 {
		return l.settle(ctx, run, outcome{intent: toQueue, message: "the server has ended during the run", end: task.Ending{Error: "it has no process"}})
	}
	launch := &launches[0]
	// A process keeps the rules that it started with.
	if slices.ContainsFunc(launch.Allow, func(rule string) bool { return !slices.Contains(l.loader.Allow, rule) }) {
		run, err = l.update(ctx, run.Tenant, run.ID, func(r *model.Run) error {
			r.Renewal = &model.Renewal{Reason: "the operator has changed where tenants may connect"}
			return nil
		})
		if err != nil {
			return err
		}
	}
	run.Revision = launch.Revision
	l.add(&live{leader: l, run: *run, remote: true, launch: launch, shape: launch.Shape, channels: launch.Channels, speed: launch.Speed})
	return nil
}

// complaints keeps a trouble that lasts from filling the log.
type complaints struct{ last time.Time }

func (c *complaints) tell(ctx context.Context, log *slog.Logger, action string, err error) {
	if err != nil && ctx.Err() == nil && time.Since(c.last) > 10*time.Second {
		c.last = time.Now()
		log.Error(action + ": " + err.Error())
	}
}
