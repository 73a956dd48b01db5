// Package dispatch starts, watches and ends runs.
//
// The store has the state of each, and all that is asked of it, so any server can take a request. Of the servers
// that share a store, one leads: it makes the runs do as the store says. Only progress is newer in its memory.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

// Config is what a [Dispatcher] needs.
type Config struct {
	Loader *load.Loader
	Log    *slog.Logger
	// Holder is the same after a restart, and no other server has it.
	Holder  string
	MaxRuns int
	// Cluster is nil if runs are processes of the server's own.
	Cluster *Cluster
}

// Dispatcher is safe for concurrent use.
type Dispatcher struct {
	store   *store.Store
	loader  *load.Loader
	log     *slog.Logger
	holder  string
	maxRuns int
	cluster *Cluster
	wake    chan struct{}
	// rescheduled says that the schedules must be read again.
	rescheduled atomic.Bool
	// leader is nil while another server leads. heard is then the last of its board.
	leader atomic.Pointer[leader]
	heard  atomic.Pointer[board]
}

// Conflict is the error for what cannot be done in a run's present state.
type Conflict string

func (c Conflict) Error() string { return string(c) }

// New returns one that starts nothing until [Dispatcher.Run].
func New(c Config) *Dispatcher {
	d := &Dispatcher{store: c.Loader.Store, loader: c.Loader, log: c.Log, holder: c.Holder, maxRuns: c.MaxRuns, cluster: c.Cluster, wake: make(chan struct{}, 1)}
	d.heard.Store(&board{})
	return d
}

func (d *Dispatcher) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// Change is [store.Store.InOrder] for what bears on runs, such as their state or their tenant's quota.
func (d *Dispatcher) Change(ctx context.Context, do func(context.Context) error) error {
	defer d.nudge()
	return d.store.InOrder(ctx, do)
}

// changed is [Dispatcher.Change] with a result.
func changed[T any](ctx context.Context, d *Dispatcher, do func(context.Context) (*T, error)) (result *T, err error) {
	err = d.Change(ctx, func(ctx context.Context) error {
		result, err = do(ctx)
		return err
	})
	return result, err
}

// keptRuns is how many of a job's latest runs stay.
const keptRuns = 100

// Submit queues a run of a job's latest revision. No two of a job overlap, but for a verification beside a run that follows.
func (d *Dispatcher) Submit(ctx context.Context, job *model.Job, run model.Run, vars map[string]string) (*model.Run, error) {
	return &run, d.Change(ctx, func(ctx context.Context) error { return d.submit(ctx, job, &run, vars) })
}

func (d *Dispatcher) submit(ctx context.Context, job *model.Job, run *model.Run, vars map[string]string) error {
	// A move may have come between.
	job, err := d.store.Jobs.Get(ctx, job.Tenant, job.ID)
	if err != nil {
		return err
	}
	runs, err := d.store.Runs.List(ctx, job.Tenant, store.Query{Parent: job.ID})
	if err != nil {
		return err
	} else if err := overlap(job, run.Kind, runs); err != nil {
		return err
	}
	last := slices.IndexFunc(runs, func(r model.Run) bool { return r.Kind == model.KindRun })
	for i := keptRuns - 1; i < len(runs); i++ {
		if i == last || !runs[i].State.Ended() {
			continue
		} else if err := d.store.Runs.Delete(ctx, job.Tenant, runs[i].ID); err != nil {
			return err
		}
	}
	if err := d.store.Room(ctx, job.Tenant, 0); err != nil {
		return err
	}
	run.Job, run.JobName, run.Revision, run.State = job.ID, job.Name, job.Revision, model.Queued
	return d.store.Runs.Insert(ctx, job.Tenant, run, vars)
}

func overlap(job *model.Job, kind string, runs []model.Run) error {
	for _, other := range runs {
		if beside := job.Shape.Follows && (kind == model.KindRun) != (other.Kind == model.KindRun); !other.State.Ended() && !beside {
			return Conflict(fmt.Sprintf("the job's %s %s is %s: wait for it, or stop it", other.Kind, other.ID, other.State))
		}
	}
	return nil
}

func (d *Dispatcher) update(ctx context.Context, tenant, id string, change func(*model.Run) error) (*model.Run, error) {
	return changed(ctx, d, func(ctx context.Context) (*model.Run, error) {
		return d.store.Runs.Update(ctx, tenant, id, nil, change)
	})
}

// Stop ends a run, so that it can be resumed.
func (d *Dispatcher) Stop(ctx context.Context, tenant, id string) (*model.Run, error) {
	return d.update(ctx, tenant, id, func(r *model.Run) error {
		switch {
		case r.State.Ended():
			return Conflict("the run has already ended")
		case r.State == model.Queued:
			r.State, r.Retry, r.Ended = model.Stopped, nil, now()
		default:
			r.State = model.Stopping
		}
		return nil
	})
}

// Resume queues a run that has stopped or failed, with its job's latest revision.
func (d *Dispatcher) Resume(ctx context.Context, run *model.Run, skipLoadErrors, skipDDLErrors bool) (*model.Run, error) {
	return changed(ctx, d, func(ctx context.Context) (*model.Run, error) {
		return d.resume(ctx, run, skipLoadErrors, skipDDLErrors)
	})
}

func (d *Dispatcher) resume(ctx context.Context, run *model.Run, skipLoadErrors, skipDDLErrors bool) (*model.Run, error) {
	job, err := d.store.Jobs.Get(ctx, run.Tenant, run.Job)
	if err != nil {
		return nil, err
	}
	runs, err := d.store.Runs.List(ctx, job.Tenant, store.Query{Parent: job.ID})
	if err != nil {
		return nil, err
	}
	return d.store.Runs.Update(ctx, run.Tenant, run.ID, nil, func(r *model.Run) error {
		switch {
		case r.State != model.Stopped && r.State != model.Failed:
			return Conflict("only a run that has stopped or failed can be resumed, and this one is " + r.State)
		case r.Kind == model.KindRun && job.Begun > r.ID,
			slices.ContainsFunc(runs, func(later model.Run) bool { return later.Kind == r.Kind && later.ID > r.ID && !later.Options.DryRun }):
			return Conflict("the job has run since, and keeps the progress of its latest run alone")
		case hindrance(job, r) != "":
			return Conflict(hindrance(job, r) + ": start a new one")
		case r.Revision != job.Revision: // it is no longer the one that a move has brought
			r.Fallback = 0
		}
		r.State, r.Revision, r.Failures, r.Ended, r.Error, r.Faulty = model.Queued, job.Revision, 0, nil, "", false
		r.Options.SkipLoadErrors, r.Options.SkipDDLErrors = skipLoadErrors, skipDDLErrors
		return overlap(job, r.Kind, runs)
	})
}

func copies(s model.Shape) bool {
	return slices.ContainsFunc(s.Links, func(l model.Link) bool { return !l.Follow })
}

// hindrance says why a run cannot go on without writing or printing rows twice, or is "".
func hindrance(job *model.Job, r *model.Run) string {
	switch {
	case !copies(job.Shape) || r.Kind != model.KindRun || r.Options.DryRun || r.Started == nil:
		return ""
	case r.NoResume || job.Policy.NoResume:
		return "a run with no_resume keeps no progress, so it cannot go on"
	case job.Shape.Prints:
		return "a run that prints rows cannot go on without repeating them"
	}
	return ""
}

// Throttle sets the rates of a run, at once if it is running.
func (d *Dispatcher) Throttle(ctx context.Context, tenant, id string, t model.Throttle) (*model.Run, error) {
	return d.update(ctx, tenant, id, func(r *model.Run) error {
		if r.Throttle = &t; r.State == model.Done {
			return Conflict("the run is done")
		}
		return nil
	})
}

// Reconnect has the runs of a tenant start their processes anew: all of them, or those that follow and use a data source.
// It is called within [Dispatcher.Change], along with its cause.
func (d *Dispatcher) Reconnect(ctx context.Context, tenant, datasource, why string) error {
	runs, err := d.store.Runs.List(ctx, tenant, store.Query{State: string(model.Running)})
	if err != nil {
		return err
	}
	for _, r := range runs {
		revision, err := d.store.Revisions.Named(ctx, tenant, store.Numbered(r.Job, r.Revision))
		if err != nil {
			return err
		}
		// Its own variables may have picked others.
		seen, _ := d.sight(r.ID)
		if datasource != "" && (!revision.Shape.Follows || !slices.Contains(slices.Concat(revision.Shape.Datasources, seen.Datasources), datasource)) {
			continue
		}
		if _, err := d.store.Runs.Update(ctx, tenant, r.ID, nil, func(r *model.Run) error { r.Renewal = &model.Renewal{Reason: why}; return nil }); err != nil {
			return err
		}
	}
	return nil
}

// Move saves a revision with save, and has the job's running pipelines go on with it, between two transactions.
// If they then fail before they follow, the revision that they had is restored.
func (d *Dispatcher) Move(ctx context.Context, job *model.Job, save func(context.Context) (*model.Job, error)) (*model.Job, error) {
	return changed(ctx, d, func(ctx context.Context) (*model.Job, error) {
		runs, err := d.Unfinished(ctx, job.Tenant)
		at := slices.IndexFunc(runs, func(r model.Run) bool { return r.Job == job.ID && r.Kind == model.KindRun })
		if err != nil {
			return nil, err
		} else if at < 0 {
			return save(ctx)
		} else if err := d.movable(job, &runs[at]); err != nil {
			return nil, err
		}
		moved, err := save(ctx)
		if err != nil {
			return nil, err
		}
		_, err = d.store.Runs.Update(ctx, job.Tenant, runs[at].ID, nil, func(r *model.Run) error {
			r.Revision, r.Fallback = moved.Revision, job.Revision
			r.Renewal = cmp.Or(r.Renewal, &model.Renewal{Reason: fmt.Sprintf("moving to revision %d", moved.Revision), Drain: true})
			return nil
		})
		return moved, err
	})
}

func (d *Dispatcher) movable(job *model.Job, r *model.Run) error {
	switch seen, _ := d.sight(r.ID); {
	case r.State == model.Queued: // it has no process to tell how far it is
		return Conflict("the job's run is queued, and would keep its version: wait until it follows, or stop it and resume it after the move")
	case r.Revision != job.Revision:
		return Conflict("the job has been edited since its run began: stop and resume that first")
	case !seen.Following || seen.Revision != r.Revision:
		return Conflict("the job is starting or copying, and one table would have rows of both versions: wait until it follows, or has ended")
	case hindrance(job, r) != "":
		return Conflict(hindrance(job, r) + " with another version: stop it first")
	}
	return nil
}

// Delete calls remove unless a run is unfinished: of a tenant, and of a job and with an id unless those are "".
func (d *Dispatcher) Delete(ctx context.Context, tenant, job, run string, remove func(context.Context) error) error {
	return d.store.InOrder(ctx, func(ctx context.Context) error {
		runs, err := d.Unfinished(ctx, tenant)
		for _, r := range runs {
			if (job == "" || r.Job == job) && (run == "" || r.ID == run) {
				return Conflict(fmt.Sprintf("a run of %s is %s: stop it first", r.JobName, r.State))
			}
		}
		if err != nil {
			return err
		}
		return remove(ctx)
	})
}

// Evict stops all of a tenant's runs, and calls remove once none is left. It gives up on one that takes longer than a process may.
func (d *Dispatcher) Evict(ctx context.Context, tenant string, remove func(context.Context) error) error {
	for began := time.Now(); time.Since(began) < grace+10*time.Second; time.Sleep(100 * time.Millisecond) {
		runs, err := d.Unfinished(ctx, tenant)
		for i := 0; i < len(runs) && err == nil; i++ {
			if _, err = d.Stop(ctx, tenant, runs[i].ID); errors.As(err, new(Conflict)) {
				err = nil
			}
		}
		if err == nil {
			err = d.Delete(ctx, tenant, "", "", remove)
		}
		if !errors.As(err, new(Conflict)) {
			return err
		}
	}
	return Conflict("the tenant's runs are still stopping: try again once they have")
}

// Unfinished returns a tenant's runs that have not ended.
func (d *Dispatcher) Unfinished(ctx context.Context, tenant string) (all []model.Run, err error) {
	for _, state := range []model.State{model.Queued, model.Running, model.Stopping} {
		some, err := d.store.Runs.List(ctx, tenant, store.Query{State: string(state)})
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

func now() *time.Time { return new(time.Now().UTC().Truncate(time.Millisecond)) }
