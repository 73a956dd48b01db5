package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
	"github.com/millrace-sync/millrace/engine/internal/replicate/marker"
	"github.com/millrace-sync/millrace/engine/internal/replicate/topology"
)

const (
	// pipelinePoll is the first gap between looks at a pipeline that is waited for, and slowPoll the longest.
	pipelinePoll, slowPoll = 10 * time.Millisecond, 500 * time.Millisecond
	// answerTime is how long a pipeline may store nothing before it is taken for killed,
	// and reachTime the same for one that has answered a hold.
	answerTime, reachTime = 5 * time.Second, time.Minute
)

// pipeline is a copy that follows a log, as its target's ledger shows it. It may be running in another process.
type pipeline struct {
	job   *Job
	index int
	id    string
	// spec leads to the very servers that the pipeline uses.
	spec    job.Copy
	env     connector.Env
	mapping *mapping.Copy
	log     connector.Log
	site    connector.Site
	target  connector.Target
	link    *topology.Link
	judge   *marker.Judge
	// watched says that its changes may be on their way to the source of a table that is compared.
	watched bool

	// state is as it was last read, and nil if the ledger is of no help.
	state *checkpoint.State
	// planned is the state from which the tables were taken.
	planned *checkpoint.State
	// silent says that it is recorded as running, but shows no sign of that.
	silent bool
	// loose says that it cannot be held, and doubt why a difference may be a change in flight.
	loose bool
	doubt string
	hold  *hold
}

// connect finds the pipeline's servers and its progress. The caller closes p, even after an error.
func (p *pipeline) connect(ctx context.Context) (err error) {
	p.env.Follow = p.spec.Follow
	if p.mapping, err = mapping.Load(ctx, p.spec, p.env, p.job.Plugins); err != nil {
		return err
	}
	if p.judge, err = marker.Load(ctx, p.job.Plugins, p.spec.Follow.Marker); err != nil {
		return err
	}
	if p.log, err = kinds.NewLog(p.spec.Reader, p.env); err != nil {
		return err
	}
	if err := p.findTarget(ctx); err != nil {
		return err
	}
	if p.state != nil {
		// Reading from a position is what takes a log to the standby that has it.
		tail, err := p.log.Tail(ctx, p.state.Position, p.tailOptions(nil))
		if err != nil {
			return err
		}
		_ = tail.Close() // nothing was read
	}
	if p.site, err = p.log.Identify(ctx); err != nil {
		return err
	}
	p.spec.Reader.SQL = new(*p.spec.Reader.SQL)
	p.spec.Reader.SQL.Connections, p.spec.Reader.SQL.Rereads = []job.Connection{{Endpoint: p.log.Endpoint()}}, true
	if p.spec.Follow.Lookup.Always {
		p.doubt = cmp.Or(p.doubt, "with `values: lookup` the pipeline writes rows that are newer than its position")
	}
	return nil
}

// findTarget chooses among the target and its standbys as the pipeline does, by where its progress is.
func (p *pipeline) findTarget(ctx context.Context) (err error) {
	if p.target, err = kinds.NewTarget(p.writer(), p.env); err != nil {
		return err
	}
	if _, ok := p.target.(connector.Applier); !ok {
		return fmt.Errorf("a %s target cannot take changes", p.spec.Writer.Kind)
	}
	unread := p.load(ctx)
	if t, ok := p.target.(interface{ Endpoint() job.Endpoint }); ok && unread == nil {
		p.spec.Writer.SQL = new(*p.spec.Writer.SQL)
		p.spec.Writer.SQL.Connections = []job.Connection{{Endpoint: t.Endpoint()}}
	}
	w := p.writer()
	w.SQL.ReadOnly, w.SQL.Exact = true, false
	reading, err := kinds.NewTarget(w, p.env)
	if err != nil {
		return err
	}
	_ = p.target.Close() // it has only read
	switch p.target = reading; {
	case errors.Is(unread, connector.ErrInterrupted):
		return unread
	case unread != nil:
		return p.doWithoutHold(ctx, fmt.Errorf("the pipeline's progress cannot be read: %w", unread))
	case p.state.Pipeline == nil:
		p.state = nil
		return p.doWithoutHold(ctx, errors.New("the target has no record of the pipeline: run the job first, and under this name"))
	default:
		return nil
	}
}

// doWithoutHold lets a comparison go on with a warning, and refuses a repair.
func (p *pipeline) doWithoutHold(ctx context.Context, why error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	} else if p.job.Repair {
		return p.refusal(why)
	}
	p.loose, p.doubt = true, why.Error()
	p.job.Log.Warn(p.job.spec.Within(p.index, fmt.Errorf("differences may be changes in flight, because %w", why)).Error())
	return nil
}

func (p *pipeline) refusal(why error) error {
	if p.job.Repair && !p.job.repaired {
		return fmt.Errorf("nothing is repaired, because %w", why)
	}
	return fmt.Errorf("the tables cannot be compared, because %w", why)
}

// writer has no tables and none of the job's scripts, as a [connector.Applier] needs.
func (p *pipeline) writer() job.Writer {
	w := p.spec.Writer
	w.SQL = new(*w.SQL)
	w.SQL.Writes, w.SQL.PreSQL, w.SQL.PostSQL = []job.TableWrite{}, nil, nil
	return w
}

func (p *pipeline) ledger() connector.Ledger { return p.target.(connector.Ledger) }

func (p *pipeline) load(ctx context.Context) error {
	entries, err := p.ledger().Entries(ctx, checkpoint.ID(p.id), "")
	if err != nil {
		return err
	}
	state, err := checkpoint.Open(entries)
	if err != nil {
		return err
	}
	if p.state != nil && state.Pipeline == nil {
		return errors.New("the pipeline has been restarted meanwhile: verify it again")
	}
	p.silent = p.silent && state.Batch == p.state.Batch && state.Presence != nil
	p.state = state
	return nil
}

func (p *pipeline) close(ctx context.Context) {
	if p.release(ctx); p.judge != nil {
		p.judge.Close(ctx)
	}
	for _, c := range []io.Closer{p.log, p.target} {
		if c != nil {
			_ = c.Close() // it has only read
		}
	}
}

// running reports whether there is a process to wait for.
func (p *pipeline) running() bool { return p.state.Presence != nil && !p.silent }

// await reads the pipeline's state until that is done, or it is not running. If it
// stores no batch for as long as patience, it is silent.
func (p *pipeline) await(ctx context.Context, patience time.Duration, done func() (bool, error)) error {
	patience += p.spec.Follow.Load.Timeout
	began, moved, batch, told := time.Now(), time.Now(), p.state.Batch, false
	for {
		if err := p.load(ctx); err != nil || !p.running() {
			return err
		}
		if ok, err := done(); ok || err != nil {
			return err
		}
		if p.state.Batch != batch {
			moved, batch = time.Now(), p.state.Batch
		} else if p.silent = time.Since(moved) > patience; p.silent {
			return nil
		}
		if !told && time.Since(began) > 2*time.Second {
			told = true
			p.job.Log.Info(fmt.Sprintf("waiting for the pipeline, which is at %s", p.state.Position))
		}
		if err := pause.For(ctx, min(pipelinePoll+time.Since(began)/20, slowPoll)); err != nil {
			return err
		}
	}
}

// catchUp waits until the pipeline has applied all that is in the log now. Its
// target's tables then have the source's shape, and a hold has little to wait for.
func (p *pipeline) catchUp(ctx context.Context) error {
	if p.state == nil {
		return nil
	}
	now, err := p.log.Locate(ctx, job.Start{Now: true})
	if err != nil {
		return err
	}
	caughtUp, looked := false, int64(-1)
	if err := p.await(ctx, answerTime, func() (_ bool, err error) {
		if looked == p.state.Batch {
			return false, nil
		}
		if looked, err = p.state.Batch, p.checkCopied(); err == nil {
			caughtUp, err = p.hasApplied(ctx, now)
		}
		return caughtUp, err
	}); err != nil || caughtUp {
		return err
	}
	return p.checkStoppedAt(ctx, now)
}

// checkStoppedAt refuses a pipeline that is not running, unless it has nothing to apply before a position.
func (p *pipeline) checkStoppedAt(ctx context.Context, at connector.Position) error {
	if err := p.checkCopied(); err != nil {
		return err
	}
	applied, err := p.hasApplied(ctx, at)
	switch {
	case err != nil:
		return err
	case !applied && p.silent:
		return p.refusal(fmt.Errorf("the pipeline is behind the source, and does not move from %s. If it was killed, run the job again; "+
			"if it is busy with a large transaction or DDL, or waits for a server, try later", p.state.Position))
	case !applied:
		return p.refusal(fmt.Errorf("the pipeline is not running, and is behind the source: it stopped at %s, and the source is at %s. "+
			"Run the job, and verify while it runs or after --until-idle", p.state.Position, at))
	case p.silent && p.job.Repair:
		// A process that is only frozen would apply what it has read before it looked for a hold.
		return p.refusal(errors.New("the pipeline does not answer, and did not end cleanly: run the job again, and repair while it runs or after --until-idle"))
	default:
		return nil
	}
}

// checkCopied refuses a pipeline that has a table still to copy.
func (p *pipeline) checkCopied() error {
	tables, err := p.log.Tables(p.state.History())
	for _, t := range tables {
		for _, pick := range p.picks(t.Name) {
			if p.state.Tables[pick.Pair].Stage != checkpoint.Followed {
				return p.refusal(fmt.Errorf("the pipeline has not finished its snapshot of %s: run the job until that is complete", t.Name))
			}
		}
	}
	return err
}

// hasApplied reports whether the log has nothing for the pipeline between its position and another.
// Comparing the two would not do, since most of what a server logs may be of other tables.
func (p *pipeline) hasApplied(ctx context.Context, at connector.Position) (bool, error) {
	tail, err := p.log.Tail(ctx, p.state.Position, p.tailOptions(&at))
	if err != nil {
		return false, err
	}
	defer tail.Close()
	for {
		t, err := tail.Next(ctx, time.Second)
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		for more := t != nil && !p.state.Ahead[t.ID]; more && err == nil; {
			var part *connector.Part
			part, err = tail.Part(ctx)
			pending := part != nil && part.DDL != nil && slices.ContainsFunc(part.DDL.Changes, p.concerns)
			if more = part != nil; more && part.DDL == nil {
				pending, err = p.passesOn(ctx, t, part)
			}
			if pending {
				return false, nil
			}
		}
		if err != nil {
			return false, err
		}
	}
}

func (p *pipeline) tailOptions(until *connector.Position) connector.TailOptions {
	return connector.TailOptions{History: p.state.History(), Tracks: p.tracks, Wants: p.wants, Until: until}
}

func (p *pipeline) concerns(c connector.TableChange) bool {
	return c.Before != nil && p.wants(c.Before.Name) || c.After != nil && p.wants(c.After.Name)
}

func (p *pipeline) wants(name job.Name) bool { return len(p.picks(name)) > 0 }

func (p *pipeline) tracks(database string) bool {
	return slices.ContainsFunc(p.spec.Tables, func(r job.TableRule) bool { return r.WantsDatabase(p.site.Own, database) })
}

func (p *pipeline) picks(name job.Name) []mapping.Pick {
	if name == p.spec.Follow.Requests {
		return nil
	}
	return p.mapping.Picks(p.site.Own, name)
}

// reshaped reports whether DDL has changed the pipeline's tables between the plan and its last state.
func (p *pipeline) reshaped() bool {
	return p.planned != nil && p.state.Counts.DDL != p.planned.Counts.DDL
}
