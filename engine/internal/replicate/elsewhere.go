package replicate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

// On a cluster, pipelines whose targets are at different sites run in different processes. These take the steps
// of a start together, and tell each other what one process would know of all its pipelines.

func (p *pipeline) mine() bool { return p.job.opts.Board.Mine(p.spec) }

func (p *pipeline) copiedKey() string { return fmt.Sprint("copied/", p.index) }

// meet posts something of each pipeline of this process, and returns once it has heard the same of all the others.
func meet[T any](ctx context.Context, j *Job, tell func(*pipeline) T, hear func(*pipeline, T)) error {
	if len(j.own) == len(j.pipelines) {
		return nil
	}
	j.meetings++
	key := func(p *pipeline) string { return fmt.Sprint("meeting/", j.meetings, "/", p.index) }
	for _, p := range j.own {
		if err := j.opts.Board.Post(ctx, key(p), tell(p)); err != nil {
			return err
		}
	}
	for _, p := range j.pipelines {
		var told T
		if p.mine() {
			continue
		} else if err := j.opts.Board.Await(ctx, key(p), &told); err != nil {
			return err
		}
		hear(p, told)
	}
	return nil
}

// facts are what others need of a pipeline while the job starts.
type facts struct {
	From, To connector.Site
	Life     string
	Unbegun  []topology.Place
}

func (j *Job) exchange(ctx context.Context) error {
	return meet(ctx, j, func(p *pipeline) facts {
		return facts{p.from, p.to, p.life, slices.Collect(maps.Keys(j.unbegun))}
	}, func(p *pipeline, f facts) {
		p.from, p.to, p.life = f.From, f.To, f.Life
		for _, place := range f.Unbegun {
			j.unbegun[place] = true
		}
	})
}

// activityAfter waits for something of each pipeline, and returns a number that grows whenever one, at any site, takes a change or copies a row.
func (j *Job) activityAfter(ctx context.Context, await func(*pipeline, context.Context) error) (n int64, err error) {
	for _, p := range j.own {
		if err := await(p, ctx); err != nil {
			return 0, err
		}
	}
	own := map[*pipeline]int64{}
	for _, p := range j.own {
		t := p.meter.totals()
		own[p] = t.Transactions + t.Copied.Read
		n += own[p]
	}
	err = meet(ctx, j, func(p *pipeline) int64 { return own[p] }, func(_ *pipeline, theirs int64) { n += theirs })
	return n, err
}
