package dispatch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// Cluster is where a server sends its runs.
type Cluster struct {
	*cluster.Client
	address, id string
	// complaining has an outage logged now and then, and not at each request.
	complaining rate.Sometimes
}

// Dial succeeds while Temporal is down. The caller closes the cluster.
func Dial(ctx context.Context, c cluster.Config, log *slog.Logger) (*Cluster, error) {
	c.Patient, c.NamesOnce = true, true
	client, err := cluster.Dial(ctx, c, log)
	if err != nil {
		return nil, err
	}
	return &Cluster{Client: client, address: c.Address, id: client.Tag(c.Namespace), complaining: rate.Sometimes{Interval: time.Minute}}, nil
}

// ErrNoTemporal is the error for a request that needs the cluster now.
var ErrNoTemporal = errors.New("the cluster's Temporal server does not answer; runs that are at work go on")

// answerTime is how long a request waits for Temporal.
const answerTime = 3 * time.Second

// Workers has none if the server has no cluster.
func (d *Dispatcher) Workers(ctx context.Context) (model.Workers, error) {
	all := model.Workers{Items: []model.Worker{}}
	if d.cluster == nil {
		return all, nil
	}
	limited, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	workers, err := d.cluster.Workers(limited)
	if all.Temporal = d.cluster.address; err != nil {
		d.cluster.complaining.Do(func() { d.log.Warn(err.Error()) })
		return all, ErrNoTemporal
	}
	for _, w := range workers {
		all.Items = append(all.Items, model.Worker{
			ID: w.ID, Name: w.Name, Site: w.Site, Version: w.Version, Healthy: w.Healthy, Started: w.Started.UTC(), Seen: w.Seen.UTC(),
			Tasks: w.Tasks, MaxTasks: w.MaxTasks, RowsPerSecond: w.RowsPerSecond, BytesPerSecond: w.BytesPerSecond, MemoryBytes: w.MemoryBytes,
		})
	}
	return all, nil
}

// Ask is [task.Ask]. A task that connects goes to a worker if its databases name a site, since the server may not reach them.
func (d *Dispatcher) Ask(ctx context.Context, r task.Request, v any) error {
	connects := slices.Contains([]task.Kind{task.Probe, task.Preview, task.Conflicts, task.Resend}, r.Kind)
	if d.cluster == nil || !connects || len(r.Spec.Sites()) == 0 {
		return task.Ask(ctx, r, d.loader.Scratch, v)
	}
	// What follows would wait out an outage.
	if _, err := d.Workers(ctx); err != nil {
		return err
	}
	sites := r.Spec.Sites()
	if r.Site = sites[0]; r.Kind == task.Resend && r.Pipeline < len(r.Spec.Copies) {
		r.Site = cmp.Or(r.Spec.Copies[r.Pipeline].Site(), r.Site)
	}
	if r.Kind != task.Conflicts {
		return d.askWorker(ctx, r, v)
	}
	var all []model.Conflict
	for _, r.Site = range sites {
		var some []model.Conflict
		if err := d.askWorker(ctx, r, &some); err != nil {
			return err
		}
		all = append(all, some...)
	}
	*v.(*[]model.Conflict) = task.Latest(all, r.Latest)
	return nil
}

func (d *Dispatcher) askWorker(ctx context.Context, r task.Request, v any) error {
	run, err := d.cluster.Start(ctx, "serve-"+string(r.Kind)+"-"+rand.Text(), r)
	if err != nil {
		return err
	}
	var end task.Ending
	err = run.Watch(ctx, 0, func(e task.Event) error {
		if e.End != nil {
			end, run.Ended = *e.End, true
		} else if e.Figures != nil && e.Figures.Untaken {
			return &task.Failure{Message: fmt.Sprintf("no worker of the site %s is free to connect", r.Site)}
		}
		return nil
	})
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*answerTime)
	defer cancel()
	if failure := release(limited, run); failure != nil { // Temporal forgets it in time
		d.log.Warn(fmt.Sprintf("collect %s: %v", run.Name, failure))
	}
	if err != nil {
		return err
	}
	return end.Answer(v)
}
