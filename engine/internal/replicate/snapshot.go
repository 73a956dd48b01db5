package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// A pipeline has one position. Before a snapshot is read, the log is applied up to
// its moment: to the tables that are followed, and to the rows that earlier
// snapshots have copied. So the target always holds a part of one state of the source.

// snapshotRetryTime is short, since the pipeline's own retries come after it, and can move to a standby.
const snapshotRetryTime = 2 * time.Second

// spoiledError says that the next change cannot be made to tables that are partly copied.
type spoiledError struct {
	pairs []mapping.Pair
	cause string
}

func (e *spoiledError) Error() string { return e.cause }

// pending returns the routes that still need a snapshot.
func (p *pipeline) pending(ctx context.Context) (tables []*table, routes []*route, err error) {
	tables, err = p.tables(ctx)
	var all []*route
	for _, t := range tables {
		all = append(all, t.routes...)
	}
	p.job.shards.enlist(p, all)
	return tables, slices.DeleteFunc(all, func(r *route) bool { return r.record.Stage == checkpoint.Followed }), err
}

// copyPending takes a snapshot of the tables that have none.
func (p *pipeline) copyPending(ctx context.Context) error {
	tables, routes, err := p.pending(ctx)
	// In a loop, nothing goes back to a site until that has been copied from.
	looped := slices.ContainsFunc(tables, (*table).looped)
	if err == nil && (looped || len(routes) > 0) {
		err = p.awaitEarlier(ctx)
	}
	if err != nil || len(routes) == 0 {
		return err
	}
	p.job.snapshots.Lock()
	defer p.job.snapshots.Unlock()
	p.meter.enter(Copying)
	if err = p.reachNow(ctx); err == nil {
		err = p.snapshot(ctx)
	}
	if err != nil || p.job.spec.DryRun {
		return p.unspoil(ctx, err)
	}
	return errReplan // another table may have joined meanwhile
}

// reachNow applies the log up to now, once no row of an earlier snapshot can land.
func (p *pipeline) reachNow(ctx context.Context) error {
	if err := p.forgetSnapshot(ctx, func(string) bool { return false }); err != nil {
		return err
	}
	return p.catchUp(ctx, nil, nil)
}

// unspoil deals with a [spoiledError], and returns any other.
func (p *pipeline) unspoil(ctx context.Context, err error) error {
	if spoiled, ok := errors.AsType[*spoiledError](err); ok {
		return cmp.Or(p.startAgain(ctx, spoiled), errReplan)
	}
	return err
}

func (p *pipeline) awaitEarlier(ctx context.Context) error {
	for _, other := range p.job.pipelines {
		if !other.link.Precedes(p.link) {
			continue
		}
		if err := p.job.opts.Board.Await(ctx, other.copiedKey(), new(bool)); err != nil {
			return err
		}
	}
	return nil
}

// catchUp applies the log up to a position, or up to now. If DDL changes one of
// the watched tables on the way, the error is errReplan.
func (p *pipeline) catchUp(ctx context.Context, to *connector.Position, watched []*route) error {
	if to == nil {
		now, err := p.source.Locate(ctx, job.Start{Now: true})
		if err != nil {
			return err
		}
		to = &now
	}
	changed := map[job.Name]bool{}
	if err := p.follow(ctx, to, changed); err != nil {
		return err
	}
	defined, err := p.source.Define(ctx, p.state.Position, p.state.History(), p.tracks)
	if p.state.Amend(defined); err == nil {
		err = p.ledger.Commit(ctx, defined...)
	}
	if err == nil && slices.ContainsFunc(watched, func(r *route) bool { return changed[r.pick.From] || r.Route == nil && len(defined) > 0 }) {
		return errReplan
	}
	return err
}

func (p *pipeline) snapshot(ctx context.Context) error {
	tables, routes, err := p.pending(ctx)
	if err != nil || len(routes) == 0 {
		return err
	}
	copying, err := p.newCopy(ctx, tables, routes)
	if err != nil {
		return err
	}
	if p.job.spec.DryRun {
		_, err := copying.DryRun(ctx)
		for _, r := range routes {
			p.log.Info(fmt.Sprintf("%s would be copied first, and then followed", r))
		}
		return err
	}
	p.meter.set(func(m *meter) { m.copying = copying })
	err = copying.Run(ctx, p.job.keeper)
	p.meter.set(func(m *meter) {
		m.now.Copied, m.tables, m.copying = continued(m.now.Copied, copying.Totals()), copying.Tables(), nil
	})
	if err != nil {
		return p.explain(ctx, err, routes)
	}
	if err := p.checkRenames(ctx, routes); err != nil {
		return err
	}
	if err := p.warnOfSkipped(ctx, routes, copying.Totals().Skipped); err != nil {
		return err
	}
	if p.printer != nil { // a reader of the lines learns where to go on from
		if err := p.printer.Print(connector.Event{End: p.state.Position}); err != nil {
			return err
		}
	}
	if err := p.commitStage(ctx, routes, checkpoint.Followed); err != nil {
		return err
	}
	p.log.Info(fmt.Sprintf("the snapshot is complete; following from %s", p.state.Position))
	// The copy's account of its targets would keep a later one from treating them as new.
	return p.forgetSnapshot(ctx, func(key string) bool { return !connector.IsScript(key) })
}

// explain tells a copy that has failed from one whose server went away, or whose tables changed under it.
func (p *pipeline) explain(ctx context.Context, cause error, routes []*route) error {
	_, spoiled := errors.AsType[*spoiledError](cause)
	_, stuck := errors.AsType[*stuckError](cause)
	if spoiled || stuck || transient(cause) || errors.Is(cause, errReplan) || errors.Is(cause, connector.ErrSnapshotLost) || ctx.Err() != nil {
		return cause
	}
	err := p.load(ctx)
	if err == nil {
		err = p.catchUp(ctx, nil, routes)
	}
	if _, spoiled := errors.AsType[*spoiledError](err); spoiled || transient(err) || errors.Is(err, errReplan) {
		return err
	}
	return cause
}

func (p *pipeline) newCopy(ctx context.Context, tables []*table, routes []*route) (*bulk.Job, error) {
	byPair := map[mapping.Pair]*route{}
	h := bulk.Handover{ID: p.snapshotID(), Claimed: p.stillOurs, Marking: p.markingAs(p.snapshotID())}
	for _, r := range routes {
		byPair[r.pick.Pair], h.Part.Picks = r, append(h.Part.Picks, r.pick)
		h.Tables = append(h.Tables, bulk.HandedTable{Begun: r.record.Stage == checkpoint.Copying, Fed: r.record.Fed, Shared: p.job.shards.beyond(p, r.pick.Pair)})
	}
	h.Part.Adapters = func(ctx context.Context, pair mapping.Pair) ([]job.Plugin, error) {
		return p.converters(ctx, byPair[pair])
	}
	h.Checked = func(ctx context.Context) error {
		if err := p.catchUp(ctx, nil, routes); err != nil {
			return err
		}
		return p.commitStage(ctx, slices.DeleteFunc(slices.Clone(routes), (*route).takesRows), checkpoint.Ready)
	}
	h.Pinned = func(ctx context.Context, at connector.Position) error {
		if err := p.catchUp(ctx, &at, routes); err != nil {
			return err
		}
		return p.commitStage(ctx, routes, checkpoint.Copying)
	}
	// A target that the copy creates may get its foreign keys only at the end.
	if err := p.inspect(ctx, slices.DeleteFunc(tables, func(t *table) bool {
		return slices.ContainsFunc(t.routes, func(r *route) bool { return r.record.Stage != "" })
	})); err != nil {
		return nil, err
	}
	spec, opts, pipeline := *p.job.spec, p.job.opts, p.spec
	pipeline.Reader.SQL, pipeline.Writer = new(*pipeline.Reader.SQL), p.inUse()
	pipeline.Reader.SQL.Connections = []job.Connection{{Endpoint: p.source.Endpoint()}}
	spec.Copies, opts.RetryTime = []job.Copy{pipeline}, snapshotRetryTime
	return bulk.NewSnapshot(ctx, spec, opts, h)
}

// stillOurs fails if a later run has claimed the pipeline.
func (p *pipeline) stillOurs(ctx context.Context) error {
	return p.ledger.Commit(ctx, fenceProbe())
}

// fenceProbe is an entry that changes nothing, for a commit that only has to pass the fence.
func fenceProbe() connector.Entry { return connector.Entry{Key: "probe"} }

func (p *pipeline) commitStage(ctx context.Context, routes []*route, stage checkpoint.Stage) error {
	var entries []connector.Entry
	for _, r := range routes {
		entries = append(entries, p.advance(r, stage))
	}
	if stage == checkpoint.Followed {
		entries = append(entries, p.copiedEntries(routes)...)
	}
	return p.ledger.Commit(ctx, entries...)
}

// markingAs has a name of its own. A claim ends the stamp on that name's DDL, and only a claim of that name waits for the DDL.
func (p *pipeline) markingAs(id string) *connector.Marking {
	m := p.marking
	m.Job = id
	return &m
}

// claiming gives work a target for some tables, under a new claim of id.
func (p *pipeline) claiming(ctx context.Context, id string, writes []job.TableWrite, work func(connector.Target, connector.Ledger) error) error {
	env := p.env
	env.Marking = p.markingAs(id)
	target, err := kinds.NewTarget(p.writer(writes), env)
	if err != nil {
		return err
	}
	defer target.Close()
	ledger := target.(connector.Ledger) // as the pipeline's own is
	// A run that has been fenced takes nothing back, and one that is fenced meanwhile does nothing.
	for _, step := range []func(context.Context) error{p.stillOurs, func(ctx context.Context) error { return ledger.Claim(ctx, id) }, p.stillOurs} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return work(target, ledger)
}

// forgetSnapshot fences earlier snapshots, and deletes some of their entries.
func (p *pipeline) forgetSnapshot(ctx context.Context, doomed func(key string) bool) error {
	if p.job.spec.DryRun {
		return nil
	}
	return p.claiming(ctx, p.snapshotID(), nil, func(_ connector.Target, ledger connector.Ledger) error {
		return erase(ctx, ledger, p.snapshotID(), doomed)
	})
}

// startAgain empties the targets of spoiled tables, whose copies then begin anew.
func (p *pipeline) startAgain(ctx context.Context, spoiled *spoiledError) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	_, routes, err := p.pending(ctx)
	if err != nil {
		return err
	}
	heirs, err := p.copyingHeirs()
	if err != nil {
		return err
	}
	// The changes of a table that has started again are not read, and so neither are their cascades.
	for _, pair := range spoiled.pairs {
		spoiled.pairs = append(spoiled.pairs, heirs[pair.From].pairs...)
	}
	routes = slices.DeleteFunc(routes, func(r *route) bool {
		return !r.takesRows() || !slices.ContainsFunc(spoiled.pairs, func(pair mapping.Pair) bool { return pair.To == r.pick.To })
	})
	var names []string
	for _, r := range routes {
		if p.job.shards.beyond(p, r.pick.Pair) {
			return fmt.Errorf("%s is partly copied and must start again, since %s, but its target also holds other tables' rows: empty it, and run the job with --restart", r, spoiled.cause)
		}
		names = append(names, r.String())
	}
	p.log.Info(fmt.Sprintf("the copy of %s starts again, since %s", strings.Join(names, ", "), spoiled.cause))
	// A crash after the rows are gone must not find cursors that vouch for them.
	if err := p.forgetSnapshot(ctx, journal.KeysOf(pairsOf(routes))); err != nil {
		return err
	}
	sources, writes := describe(routes)
	if !p.job.spec.DryRun {
		err = p.claiming(ctx, p.snapshotID(), writes, func(target connector.Target, ledger connector.Ledger) error {
			_, err := target.Check(ctx, sources)
			for i := 0; i < len(routes) && err == nil; i++ {
				err = ledger.Empty(ctx, i)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return p.commitStage(ctx, routes, checkpoint.Ready)
}

func pairsOf(routes []*route) (pairs []mapping.Pair) {
	for _, r := range routes {
		pairs = append(pairs, r.pick.Pair)
	}
	return pairs
}
