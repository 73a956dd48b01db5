package dispatch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// board is what only the leader knows. The other servers read it from the store, where it lasts for a moment. Members may be added.
type board struct {
	// Runs are those at work, and Waiting says what each queued one waits for. Both are by id.
	Runs    map[string]Active
	Waiting map[string]string
}

// Active is a run that is at work.
type Active struct {
	ID, Tenant, Job, JobName, Kind string
	// Revision is that of its process, and Datasources those that it uses.
	Revision    int
	Datasources []string
	Progress    model.Progress
	// Speed is the job's own throttle.
	Speed *model.Throttle
	// Still is how long some part of it has had work and not got on.
	Still time.Duration
	// Moving says that this process has read rows to copy, or follows, and Following that every pipeline is past its snapshot.
	Moving, Following bool

	Channels                    int
	BytesPerSecond, PluginCores float64
	PluginMemoryBytes           int64
}

// active is called under the lock.
func (l *live) active() Active {
	now, r := l.reading(), &l.run
	a := Active{
		ID: r.ID, Tenant: r.Tenant, Job: r.Job, JobName: r.JobName, Kind: r.Kind, Revision: r.Revision, Datasources: l.shape.Datasources, Progress: now.progress, Speed: l.speed,
		Following: l.following(), Channels: l.channels, BytesPerSecond: now.bytesPerSecond, PluginCores: now.pluginCores, PluginMemoryBytes: now.pluginMemory,
	}
	if now.moved != nil {
		a.Still, a.Moving = time.Since(slices.MinFunc(now.moved, time.Time.Compare)), a.Following || !l.shape.Follows && now.used.Rows > 0
	}
	return a
}

func (l *leader) board(wanted func(*model.Run) bool) *board {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := &board{Runs: map[string]Active{}, Waiting: l.waiting}
	for id, r := range l.live {
		if wanted(&r.run) {
			b.Runs[id] = r.active()
		}
	}
	return b
}

// known has at least the runs that are wanted.
func (d *Dispatcher) known(wanted func(*model.Run) bool) *board {
	if l := d.leader.Load(); l != nil {
		return l.board(wanted)
	}
	return d.heard.Load()
}

func only(id string) func(*model.Run) bool { return func(r *model.Run) bool { return r.ID == id } }

func (d *Dispatcher) sight(id string) (a Active, atWork bool) {
	a, atWork = d.known(only(id)).Runs[id]
	return a, atWork
}

// Freshen gives a run from the store what is known of it now.
func (d *Dispatcher) Freshen(r *model.Run) {
	if r.State == model.Queued {
		r.Waiting = d.known(only(r.ID)).Waiting[r.ID]
	} else if a, atWork := d.sight(r.ID); atWork && !r.State.Ended() {
		r.Progress, r.Throttle = a.Progress, cmp.Or(r.Throttle, a.Speed)
	}
}

// Details returns those of a run that is at work, if they are newer here than in the store, or nil.
func (d *Dispatcher) Details(r *model.Run) *model.Details {
	l := d.leader.Load()
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := l.live[r.ID]; at != nil && at.reading().details.ID != "" {
		return new(at.reading().details)
	}
	return nil
}

// Active returns those of a tenant.
func (d *Dispatcher) Active(tenant string) (all []Active) {
	for _, a := range d.known(func(r *model.Run) bool { return r.Tenant == tenant }).Runs {
		if a.Tenant == tenant {
			all = append(all, a)
		}
	}
	return all
}

// Usage returns a tenant's.
func (d *Dispatcher) Usage(ctx context.Context, t *model.Tenant) (u model.Usage, err error) {
	u = model.Usage{Quota: t.Quota, Total: t.Used}
	if u.StoredBytes, err = d.store.Bytes(ctx, t.ID); err != nil {
		return u, err
	}
	unfinished, err := d.Unfinished(ctx, t.ID)
	for _, r := range unfinished {
		if r.State == model.Queued {
			u.Queued++
			continue
		}
		a, _ := d.sight(r.ID)
		u.Runs, u.Channels, u.BytesPerSecond, u.PluginCores = u.Runs+1, u.Channels+a.Channels, u.BytesPerSecond+a.BytesPerSecond, u.PluginCores+a.PluginCores
		u.PluginMemoryBytes, u.MemoryBytes = u.PluginMemoryBytes+a.PluginMemoryBytes, u.MemoryBytes+max(0, a.Progress.MemoryBytes-a.PluginMemoryBytes)
	}
	return u, err
}
