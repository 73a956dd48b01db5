// Package replicate keeps targets up with their sources' logs. It knows no SQL dialect.
//
// A pipeline holds to one invariant: its checkpoint describes exactly the
// transactions that the target has, since each commits with their rows. All that
// is in memory can be dropped, so after a lost connection a pipeline does what a
// new process would: it reads the checkpoint and goes on from there.
package replicate

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

// Job is the pipelines of a Spec that follow, ready to run once.
type Job struct {
	spec *job.Spec
	opts bulk.Options
	log  *slog.Logger
	// own are the pipelines that this process runs. Of the others it knows what the board tells.
	pipelines, own []*pipeline
	// meetings counts the times that it has compared notes with other sites.
	meetings int
	throttle *channel.Throttle
	shards   shards
	sites    topology.Map
	// unbegun has, until the pipelines run, the tables of loops whose first copy has not begun.
	unbegun map[topology.Place]bool
	// needed is [echoNeeded], which the simulation also runs broken.
	needed func(written, unchanged bool) bool

	keeper bulk.Keeper
	// idle tells the pipelines to store their positions and end.
	idle atomic.Bool
	// snapshots lets one run at a time, since a target's first filling must be known.
	snapshots sync.Mutex
}

// New checks everything about spec's following pipelines that needs no connection.
func New(ctx context.Context, spec *job.Spec, opts bulk.Options) (*Job, error) {
	opts.Board = cmp.Or(opts.Board, crew.Alone())
	j := &Job{spec: spec, opts: opts, log: opts.Log, needed: echoNeeded, unbegun: map[topology.Place]bool{}, throttle: channel.NewThrottle(spec.Speed.RecordsPerSecond, spec.Speed.BytesPerSecond).Under(opts.Throttle).Under(opts.Pace)}
	for i, id := range journal.JobIDs(spec) {
		if spec.Copies[i].Follow == nil {
			continue
		}
		p, err := newPipeline(ctx, j, i, id)
		if err != nil {
			return nil, j.spec.Within(i, err)
		}
		j.pipelines, j.sites = append(j.pipelines, p), append(j.sites, p.link)
		if p.mine() {
			j.own = append(j.own, p)
		}
	}
	if err := j.sites.Check(); err != nil || spec.Home == "" {
		return j, err
	}
	return j, j.sites.CheckHome()
}

// Run follows until ctx ends or a pipeline fails or, if the job says so, until it is idle.
func (j *Job) Run(ctx context.Context, keeper bulk.Keeper) error {
	j.keeper = keeper
	for _, p := range j.pipelines {
		defer p.close(ctx)
	}
	if err := j.each(ctx, (*pipeline).identify); err != nil {
		return err
	} else if err := j.meetSites(); err != nil {
		return err
	}
	// Each must know which others share its targets before any of them writes.
	if err := j.each(ctx, (*pipeline).check, (*pipeline).open, (*pipeline).startReturning); err != nil {
		return err
	}
	j.unbegun = nil
	g, running := errgroup.WithContext(ctx)
	for _, p := range j.own {
		g.Go(func() error { return j.spec.Within(p.index, p.repeat(running, (*pipeline).attempt)) })
	}
	if len(j.own) > 0 && (j.spec.UntilIdle || j.spec.DryRun) {
		g.Go(func() error { return j.awaitIdle(running) })
	}
	if err := g.Wait(); ctx.Err() == nil {
		return err
	}
	return ctx.Err()
}

// each has all the pipelines take one step before any takes the next.
func (j *Job) each(ctx context.Context, steps ...func(*pipeline, context.Context) error) error {
	for _, step := range steps {
		for _, p := range j.own {
			if err := p.repeat(ctx, step); err != nil {
				return j.spec.Within(p.index, err)
			}
		}
		if err := j.exchange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// idlePoll is how often a pipeline that has nothing to do looks up from its log.
const idlePoll = 25 * time.Millisecond

// awaitIdle waits for a round in which every pipeline reaches the end of its log and
// none reads a change. What one has written is then in no other's log, unread.
func (j *Job) awaitIdle(ctx context.Context) error {
	for {
		// A round that began within a backlog would be in vain, and each costs a far source a round trip.
		before, err := j.activityAfter(ctx, (*pipeline).awaitRest)
		if err != nil {
			return err
		}
		now, err := j.activityAfter(ctx, (*pipeline).awaitEnd)
		if err != nil {
			return err
		} else if now == before || j.spec.DryRun {
			j.idle.Store(true)
			return nil
		}
	}
}

// Totals returns each pipeline's figures so far, which are none for those of other sites. It may be called during Run.
func (j *Job) Totals() (all []Totals) {
	for _, p := range j.pipelines {
		all = append(all, p.meter.totals())
	}
	return all
}

// Tables returns those of the snapshots that are running, or that ran last.
func (j *Job) Tables() (all []bulk.TableProgress) {
	for _, p := range j.pipelines {
		p.meter.set(func(m *meter) {
			if m.copying != nil {
				m.tables = m.copying.Tables()
			}
			all = append(all, m.tables...)
		})
	}
	return all
}

// Drain has Run end once all that has been read is committed, which is between two transactions of each source.
func (j *Job) Drain() { j.idle.Store(true) }

// Install gives each source its system tables.
func (j *Job) Install(ctx context.Context) error {
	for _, p := range j.pipelines {
		if err := errors.Join(p.source.Install(ctx), p.source.Close()); err != nil {
			return j.spec.Within(p.index, err)
		}
	}
	return nil
}

// InstallSQL returns, without connecting, each different script that Install would run.
func (j *Job) InstallSQL() (scripts [][]string) {
	for _, p := range j.pipelines {
		script := p.source.InstallSQL()
		if !slices.ContainsFunc(scripts, func(s []string) bool { return slices.Equal(s, script) }) {
			scripts = append(scripts, script)
		}
	}
	return scripts
}
