package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// taken returns how many runs and channels a tenant has at work, and how many runs all have.
func (l *leader) taken(tenant string) (runs, channels, all int) {
	l.each(func(r *live) {
		if all++; r.run.Tenant == tenant {
			runs, channels = runs+1, channels+r.channels
		}
	})
	return runs, channels, all
}

// admit starts queued runs. Each tenant's go in order. Of the tenants, the one with the
// fewest at work goes first, and then the one that has waited longest for a turn.
func (l *leader) admit(ctx context.Context) error {
	queued, err := l.store.Runs.Everyones(ctx, string(model.Queued))
	if err != nil {
		return err
	}
	waiting, queues := map[string]string{}, map[string][]model.Run{}
	var tenants []string
	for _, r := range queued {
		if r.Retry != nil && r.Retry.After(time.Now()) {
			waiting[r.ID] = "its next try"
		} else if queues[r.Tenant] = append(queues[r.Tenant], r); len(queues[r.Tenant]) == 1 {
			tenants = append(tenants, r.Tenant)
		}
	}
	for len(tenants) > 0 {
		tenant := slices.MinFunc(tenants, func(a, b string) int {
			runsOfA, _, _ := l.taken(a)
			runsOfB, _, _ := l.taken(b)
			return cmp.Or(cmp.Compare(runsOfA, runsOfB), l.served[a].Compare(l.served[b]))
		})
		lacking, failure := l.start(ctx, &queues[tenant][0])
		if failure != nil {
			lacking, err = "the server", errors.Join(err, fmt.Errorf("run %s: %w", queues[tenant][0].ID, failure))
		}
		if lacking == "" {
			queues[tenant] = queues[tenant][1:]
		}
		if lacking != "" || len(queues[tenant]) == 0 {
			tenants = slices.DeleteFunc(tenants, func(t string) bool { return t == tenant })
			for _, r := range queues[tenant] {
				waiting[r.ID] = lacking
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = waiting
	return err
}

// errChanged says that a run is no longer as it was read.
var errChanged = errors.New("the run has changed")

// start returns what the run lacks, if it cannot start.
func (l *leader) start(ctx context.Context, run *model.Run) (lacking string, err error) {
	t, err := l.store.Tenants.Get(ctx, store.Root, run.Tenant)
	if err != nil {
		return "", err
	}
	runs, channels, all := l.taken(t.ID)
	if _, ending := l.sight(run.ID); ending {
		return "its last process to end", nil
	} else if runs >= t.Quota.Runs {
		return fmt.Sprintf("one of the tenant's %d runs to end", t.Quota.Runs), nil
	} else if all >= l.maxRuns {
		return "its turn on the server", nil
	}
	revision, err := l.store.Revisions.Named(ctx, t.ID, store.Numbered(run.Job, run.Revision))
	if err != nil {
		return "", err
	}
	wanted := min(revision.Shape.Channels, t.Quota.Channels)
	if channels+wanted > t.Quota.Channels {
		return fmt.Sprintf("%d of the tenant's %d channels to be free", wanted, t.Quota.Channels), nil
	}
	r := &live{leader: l, shape: revision.Shape, channels: wanted}
	err = l.store.InOrder(ctx, func(ctx context.Context) error { return r.claim(ctx, run) })
	if errors.Is(err, errChanged) || errors.Is(err, store.ErrNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	l.served[t.ID] = time.Now()
	l.add(r)
	return "", nil
}

// claim marks a queued run as running.
func (l *live) claim(ctx context.Context, run *model.Run) error {
	job, err := l.store.Jobs.Update(ctx, run.Tenant, run.Job, nil, func(j *model.Job) error {
		if run.Kind == model.KindRun && !run.Options.DryRun {
			j.Begun = run.ID
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = l.store.Runs.Update(ctx, run.Tenant, run.ID, nil, func(r *model.Run) error {
		if r.State != model.Queued || r.Revision != run.Revision {
			return errChanged
		} else if r.Started == nil {
			r.NoResume = job.Policy.NoResume
		}
		r.State, r.Retry, r.Started = model.Running, nil, cmp.Or(r.Started, now())
		l.run = *r
		return nil
	})
	if err != nil || l.cluster == nil {
		return err
	}
	l.remote, l.untried = true, true
	l.launch = &model.Launch{Run: run.ID, Cluster: l.cluster.id, Revision: run.Revision, Shape: l.shape, Channels: l.channels}
	return l.store.Launches.Insert(ctx, store.Root, l.launch, nil)
}

func (l *leader) add(r *live) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.live[r.run.ID], r.progress = r, r.run.Progress
	r.obey(&r.run)
	l.working.Go(func() { r.work(l.term.Context()) })
}

// share divides each tenant's rates among its runs.
func (l *leader) share(ctx context.Context) error {
	if _, _, all := l.taken(""); all == 0 {
		return nil
	}
	tenants, err := l.store.Tenants.List(ctx, store.Root, store.Query{})
	l.mu.Lock()
	defer l.mu.Unlock()
	runs := map[string][]*live{}
	for _, r := range l.live {
		runs[r.run.Tenant] = append(runs[r.run.Tenant], r)
	}
	for _, t := range tenants {
		for _, r := range runs[t.ID] {
			r.allot(t.Quota, len(runs[t.ID]))
		}
	}
	return err
}

// allot gives a run its share of a quota. The caller holds the lock.
func (l *live) allot(q model.Quota, runs int) {
	own := cmp.Or(l.throttle, l.speed, &model.Throttle{})
	rates := task.Rates{Rows: own.RecordsPerSecond, Bytes: q.BytesPerSecond / float64(runs), PluginCores: q.PluginCores / float64(runs)}
	if own.BytesPerSecond > 0 && (rates.Bytes == 0 || own.BytesPerSecond < rates.Bytes) {
		rates.Bytes = own.BytesPerSecond
	}
	if l.process != nil && (l.rates == nil || rates != *l.rates) {
		l.process.Tell(task.Control{Rates: &rates})
	}
	l.rates = &rates
}
