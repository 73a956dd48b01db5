package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
	"github.com/millrace-sync/millrace/engine/internal/replicate/marker"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

// pipeline is one source and one target. But for its meter, it belongs to the goroutine that runs it.
type pipeline struct {
	job   *Job
	index int
	// id starts the names of its progress in the target.
	id      string
	spec    job.Copy
	options *job.Follow
	env     connector.Env
	log     *slog.Logger
	warned  connector.Warnings
	meter   meter

	source  connector.Log
	mapping *mapping.Copy
	pipe    *mapping.Pipe
	target  connector.Target
	ledger  connector.Ledger
	// One of applier and printer is set. A dry run has both, and only prints.
	applier connector.Applier
	printer connector.Printer
	// carriers has none in a dry run.
	carriers attach.Carriers

	// link is its place in the job's map. from and to are its sites as the run found them, and
	// here, if set, is link with the source that it has now. None changes while another pipeline runs, but for here.
	link, here *topology.Link
	from, to   connector.Site
	// origin is the site of the source's own changes, and life is the checkpoint's.
	origin, life string
	judge        judge
	// waypoint is the target, if that writes markers.
	waypoint connector.Waypoint
	marking  connector.Marking

	// restarts says that the run forgets what is stored.
	claimed, restarts bool
	// state is the checkpoint, as of the last transaction that was read.
	state *checkpoint.State
	// copied says that its first snapshot has ended, or it is known to need none.
	copied bool
	// careful, unless 0, is the most transactions in a batch while the one that fails is sought.
	careful int
	// suspects is the count of committed transactions at which it has been passed.
	suspects int64
	// reconsidered is the batch after which a failure has had a second try.
	reconsidered int64
	hold         hold
	// unrepeatable has the source tables whose targets have no key and cannot roll back.
	unrepeatable sync.Map
}

// Claims are all the names that the pipeline with an id of [journal.JobIDs] writes under, its checkpoint's first.
func Claims(id string) []string {
	p := pipeline{id: id}
	return []string{p.followID(), p.snapshotID(), p.preparingID()}
}

func (p *pipeline) followID() string   { return checkpoint.ID(p.id) }
func (p *pipeline) snapshotID() string { return p.id + "/snapshot" }

func newPipeline(ctx context.Context, j *Job, index int, id string) (p *pipeline, err error) {
	spec := j.spec.Copies[index]
	p = &pipeline{job: j, index: index, id: id, spec: spec, options: spec.Follow, log: j.log, pipe: mapping.NewPipe()}
	p.meter.now = Totals{ID: id, Phase: Starting}
	p.env = j.opts.Env(j.spec, spec.Follow)
	p.env.Progress.Resume = true
	if p.mapping, err = mapping.Load(ctx, spec, p.env, j.opts.Plugins); err != nil {
		return nil, err
	}
	p.link, p.env.Marking = topology.NewLink(j.spec, index, p.mapping), &p.marking
	if p.judge, err = marker.Load(ctx, j.opts.Plugins, spec.Follow.Marker); err != nil {
		return nil, err
	}
	if p.source, err = kinds.NewLog(spec.Reader, p.env); err != nil {
		return nil, fmt.Errorf("reader: %w", err)
	}
	if p.target, err = kinds.NewTarget(p.writer(nil), p.env); err != nil {
		return nil, fmt.Errorf("writer: %w", err)
	}
	p.env.Token = nil // its snapshots and holds claim under names of their own
	p.ledger, _ = p.target.(connector.Ledger)
	p.applier, _ = p.target.(connector.Applier)
	p.waypoint, _ = p.target.(connector.Waypoint)
	if p.printer, _ = p.target.(connector.Printer); p.ledger == nil || p.applier == nil && p.printer == nil {
		return nil, fmt.Errorf("a %s target cannot take changes", spec.Writer.Kind)
	}
	return p, nil
}

// writer returns the pipeline's for some tables, with none of the user's scripts.
func (p *pipeline) writer(writes []job.TableWrite) job.Writer {
	w := p.inUse()
	w.SQL.Writes, w.SQL.PreSQL, w.SQL.PostSQL = append([]job.TableWrite{}, writes...), nil, nil
	return w
}

// inUse returns the pipeline's writer, led to the very server that has its checkpoint.
func (p *pipeline) inUse() job.Writer {
	w := p.spec.Writer
	w.SQL = new(*w.SQL)
	if t, ok := p.target.(interface{ Endpoint() job.Endpoint }); ok {
		w.SQL.Connections = []job.Connection{{Endpoint: t.Endpoint()}}
	}
	return w
}

func (p *pipeline) close(ctx context.Context) {
	p.signOff(ctx)
	p.carriers.Close()
	p.judge.Close(ctx)
	if err := errors.Join(p.source.Close(), p.target.Close(), p.pipe.Close(ctx)); err != nil {
		p.log.Debug("close: " + err.Error())
	}
}

func (p *pipeline) warnOnce(message string) { p.warned.Warn(p.log, message) }

// errReplan ends an attempt whose plan has been overtaken, and is no failure.
var errReplan = errors.New("the tables have changed")

// repeat takes a step until it succeeds, or fails for good.
func (p *pipeline) repeat(ctx context.Context, step func(*pipeline, context.Context) error) error {
	for {
		err := p.persist(ctx, func() error { return step(p, ctx) })
		stuck, narrower := errors.AsType[*stuckError](err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errReplan):
		case errors.Is(err, connector.ErrFenced) && p.claimed && p.stillOurs(ctx) == nil: // a run that was fenced has disturbed the snapshot's claim
			if err := pause.For(ctx, firstPause); err != nil {
				return err
			}
		case errors.Is(err, connector.ErrSnapshotLost):
			p.log.Warn(err.Error() + "; the copy goes on from a new snapshot")
			if err := pause.For(ctx, firstPause); err != nil {
				return err
			}
		case narrower:
			p.careful, p.suspects = stuck.next, p.meter.totals().Transactions+int64(stuck.among)
		default:
			return err
		}
	}
}

// attempt goes on from the checkpoint, until the job is idle.
func (p *pipeline) attempt(ctx context.Context) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	if err := p.findOrigin(ctx); err != nil {
		return err
	}
	until, err := p.awaitRelease(ctx)
	if err != nil {
		return err
	} else if until != nil {
		return cmp.Or(p.catchUp(ctx, until, nil), errReplan)
	}
	if err := p.copyPending(ctx); err != nil {
		return err
	}
	if !p.copied {
		tables, err := p.tables(ctx)
		if err == nil {
			err = p.inspect(ctx, tables)
		}
		if err == nil {
			err = p.job.opts.Board.Post(ctx, p.copiedKey(), true)
		}
		if err != nil {
			return err
		}
		p.copied = true
	}
	p.meter.enter(Following)
	return p.follow(ctx, nil, nil)
}

const (
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
	// patience is how long a run that has an end waits for a server. Any other waits for ever.
	patience = 5 * time.Minute
	// toldCauses is how many different ones an outage logs at once. After that it logs one a minute.
	toldCauses = 4
)

// transient includes a server that has not answered, since snapshots and DDL connect afresh to those that the pipeline has reached.
func transient(err error) bool { return lost(err) || errors.Is(err, connector.ErrUnanswered) }

func lost(err error) bool {
	return errors.Is(err, connector.ErrInterrupted) || errors.Is(err, connector.ErrUnknownOutcome) || errors.Is(err, connector.ErrContended)
}

// persist repeats step for as long as its errors may pass.
func (p *pipeline) persist(ctx context.Context, step func() error) error {
	var since, told time.Time
	// causes are those of this outage that it has told of.
	var causes []string
	gap := firstPause
	for {
		began, before := time.Now(), p.meter.totals()
		err := step()
		if !transient(err) || !p.claimed && !lost(err) || ctx.Err() != nil {
			return err
		}
		after := p.meter.totals()
		if since.IsZero() || after.Position != before.Position || after.Copied.Written > before.Copied.Written || after.Phase == Following && time.Since(began) > time.Minute {
			since, causes, gap = time.Now(), nil, firstPause
			p.meter.set(func(m *meter) { m.now.Retries++ })
		}
		limit := cmp.Or(p.job.opts.RetryTime, patience)
		if (p.job.spec.UntilIdle || p.job.spec.DryRun) && time.Since(since) > limit {
			return fmt.Errorf("gave up after %v: %w", limit, err)
		}
		p.meter.enter(Waiting)
		if cause := p.job.spec.Within(p.index, err).Error(); time.Since(told) > time.Minute || len(causes) < toldCauses && !slices.Contains(causes, cause) {
			p.log.Warn(cause + "; trying again")
			told, causes = time.Now(), append(causes[:min(len(causes), toldCauses)], cause)
		}
		if err := pause.For(ctx, gap); err != nil {
			return err
		}
		gap = min(2*gap, longestPause)
	}
}

// awaitRest waits until the pipeline has nothing in hand. It is for another goroutine.
func (p *pipeline) awaitRest(ctx context.Context) error {
	for {
		var rested bool
		if p.meter.set(func(m *meter) { rested = m.rested != nil }); rested {
			return nil
		} else if err := pause.For(ctx, idlePoll/4); err != nil {
			return err
		}
	}
}

// awaitEnd waits until the pipeline has rested at or after the present end of its log.
// It is for another goroutine, and leaves lost connections to the pipeline's own.
func (p *pipeline) awaitEnd(ctx context.Context) error {
	var end *connector.Position
	for {
		var rested *connector.Position
		if p.meter.set(func(m *meter) { rested = m.rested }); rested != nil && (end == nil || end.Server != rested.Server) {
			now, err := p.source.Locate(ctx, job.Start{Now: true})
			if err == nil {
				end = &now
			} else if !transient(err) {
				return p.job.spec.Within(p.index, err)
			}
		}
		if rested != nil && end != nil && p.source.Covers(*rested, *end) {
			return nil
		}
		if err := pause.For(ctx, idlePoll/4); err != nil {
			return err
		}
	}
}
