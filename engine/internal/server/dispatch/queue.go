package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// taken returns how many runs and channels a tenant has at work.
func (d *Dispatcher) taken(tenant string) (runs, channels int) {
	for _, l := range d.live {
		if l.run.Tenant == tenant {
			runs, channels = runs+1, channels+l.channels
		}
	}
	return runs, channels
}

// admit starts queued runs. Each tenant's go in order. Of the tenants, the one with the
// fewest at work goes first, and then the one that has waited longest for a turn.
func (d *Dispatcher) admit(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	queued, err := d.store.Runs.Everyones(ctx, string(model.Queued))
	if err != nil {
		return err
	}
	d.waiting = map[string]string{}
	queues := map[string][]model.Run{}
	var tenants []string
	for _, r := range queued {
		if r.Retry != nil && r.Retry.After(time.Now()) {
			d.waiting[r.ID] = "its next try"
		} else if queues[r.Tenant] = append(queues[r.Tenant], r); len(queues[r.Tenant]) == 1 {
			tenants = append(tenants, r.Tenant)
		}
	}
	for len(tenants) > 0 {
		tenant := slices.MinFunc(tenants, func(a, b string) int {
			runsOfA, _ := d.taken(a)
			runsOfB, _ := d.taken(b)
			return cmp.Or(cmp.Compare(runsOfA, runsOfB), d.served[a].Compare(d.served[b]))
		})
		lacking, err := d.start(ctx, &queues[tenant][0])
		if err != nil {
			d.log.Error(fmt.Sprintf("start run %s: %v", queues[tenant][0].ID, err))
			lacking = "the server"
		}
		if lacking == "" {
			queues[tenant] = queues[tenant][1:]
		}
		if lacking != "" || len(queues[tenant]) == 0 {
			tenants = slices.DeleteFunc(tenants, func(t string) bool { return t == tenant })
			for _, r := range queues[tenant] {
				d.waiting[r.ID] = lacking
			}
		}
	}
	return nil
}

// start returns what the run lacks, if it cannot start.
func (d *Dispatcher) start(ctx context.Context, run *model.Run) (lacking string, err error) {
	t, err := d.store.Tenants.Get(ctx, store.Root, run.Tenant)
	if err != nil {
		return "", err
	}
	runs, channels := d.taken(t.ID)
	if runs >= t.Quota.Runs {
		return fmt.Sprintf("one of the tenant's %d runs to end", t.Quota.Runs), nil
	} else if len(d.live) >= d.maxRuns {
		return "its turn on the server", nil
	}
	revision, err := d.store.Revisions.Named(ctx, t.ID, store.Numbered(run.Job, run.Revision))
	if err != nil {
		return "", err
	}
	wanted := min(revision.Shape.Channels, t.Quota.Channels)
	if channels+wanted > t.Quota.Channels {
		return fmt.Sprintf("%d of the tenant's %d channels to be free", wanted, t.Quota.Channels), nil
	}
	job, err := d.store.Jobs.Update(ctx, t.ID, run.Job, nil, func(j *model.Job) error {
		if run.Kind == model.KindRun && !run.Options.DryRun {
			j.Begun = run.ID
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	run, err = d.change(ctx, t.ID, run.ID, func(r *model.Run) error {
		if r.Started == nil {
			r.NoResume = job.Policy.NoResume
		}
		r.State, r.Retry, r.Started = model.Running, nil, cmp.Or(r.Started, now())
		return nil
	})
	if err != nil {
		return "", err
	}
	l := &live{Dispatcher: d, run: *run, shape: revision.Shape, channels: wanted, throttle: run.Throttle, meter: meter{progress: run.Progress}}
	d.live[run.ID], d.served[t.ID] = l, time.Now()
	d.working.Go(func() { l.work(context.WithoutCancel(ctx)) })
	return "", nil
}

// Share tells a tenant's runs of a new quota.
func (d *Dispatcher) Share(ctx context.Context, tenant string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.nudge()
	return d.share(ctx, tenant)
}

// share divides a tenant's rates among its runs.
func (d *Dispatcher) share(ctx context.Context, tenant string) error {
	t, err := d.store.Tenants.Get(ctx, store.Root, tenant)
	if err != nil {
		return err
	}
	runs, _ := d.taken(tenant)
	for _, l := range d.live {
		if l.run.Tenant != tenant {
			continue
		}
		own := cmp.Or(l.throttle, &model.Throttle{})
		l.rates = task.Rates{Rows: own.RecordsPerSecond, Bytes: t.Quota.BytesPerSecond / float64(runs), PluginCores: t.Quota.PluginCores / float64(runs)}
		if own.BytesPerSecond > 0 && (l.rates.Bytes == 0 || own.BytesPerSecond < l.rates.Bytes) {
			l.rates.Bytes = own.BytesPerSecond
		}
		if l.process != nil {
			l.process.Tell(task.Control{Rates: new(l.rates)})
		}
	}
	return nil
}
