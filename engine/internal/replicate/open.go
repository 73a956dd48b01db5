package replicate

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// What is in this file happens once in a run, before any change is read.

func (p *pipeline) load(ctx context.Context) error {
	entries, err := p.ledger.Entries(ctx, p.followID(), "")
	if err == nil {
		p.state, err = checkpoint.Open(entries)
	}
	if err == nil {
		p.meter.set(func(m *meter) { m.now.Position, m.now.Buffered, m.oldest = p.state.Position, 0, 0 })
	}
	return err
}

// check finds what it can against the job while no other run has been disturbed.
func (p *pipeline) check(ctx context.Context) error {
	if err := attach.Check(ctx, p.spec, p.job.opts.Folders); err != nil {
		return err
	}
	p.marking = p.link.Marking(p.id)
	p.marking.Copied = p.copyStamp
	if err := cmp.Or(p.judge.Start(ctx), p.checkOtter(ctx)); err != nil {
		return err
	}
	if progress := p.job.spec.Progress; progress.Restart {
		err := p.load(ctx)
		if p.restarts = err != nil || p.state.Pipeline == nil || !progress.Continues(p.state.Pipeline.Occasion); transient(err) {
			return err
		}
	}
	found, err := p.survey(ctx)
	if err != nil {
		return err
	}
	return p.review(ctx, found.tables, found.first)
}

// findings are a pipeline's tables at its position, and the entries that must be stored about them.
type findings struct {
	tables  []*table
	entries []connector.Entry
	// first says that no run has stored anything.
	first bool
}

// survey loads the checkpoint, or makes a first one.
func (p *pipeline) survey(ctx context.Context) (f findings, err error) {
	if p.state, _ = checkpoint.Open(nil); !p.restarts {
		if err := p.load(ctx); err != nil {
			return f, err
		}
	}
	// Until a row is copied, a snapshot has nothing to lose by starting later, unless another pipeline brings its tables.
	f.first = p.state.Pipeline == nil
	if f.first || p.options.Start.Snapshot() && len(p.state.Tables) == 0 && p.state.Counts == (Counts{}) && !p.job.sites.Feeds(p.link) {
		if f.entries, err = p.begin(ctx); err != nil {
			return f, err
		}
	}
	if err := p.findOrigin(ctx); err != nil {
		return f, err
	}
	p.life = p.state.Pipeline.Life
	defined, err := p.source.Define(ctx, p.state.Position, p.state.History(), p.tracks)
	if err != nil {
		return f, err
	}
	p.state.Amend(defined)
	f.entries = append(f.entries, defined...)
	f.tables, err = p.tables(ctx)
	return f, err
}

// begin resolves the pipeline's start.
func (p *pipeline) begin(ctx context.Context) (entries []connector.Entry, err error) {
	start := p.options.Start
	start.Now = start.Now || start.Snapshot()
	at, err := p.source.Locate(ctx, start)
	if err != nil {
		return nil, err
	}
	for _, e := range p.state.History() {
		entries = append(entries, connector.Entry{Key: e.Key})
	}
	p.state.Amend(entries)
	p.state.Pipeline = &checkpoint.Pipeline{Origin: p.from.ID, Life: rand.Text()[:13], Start: at, Occasion: p.job.spec.Progress.Occasion}
	lane := checkpoint.Lane{Batch: p.state.Batch + 1, Lanes: 1, Origin: p.state.Pipeline.Origin, To: at, Saved: time.Now().UnixMicro()}
	p.state.Mark = checkpoint.Join([]checkpoint.Lane{lane})
	return append(entries, p.state.Pipeline.Entry(), lane.Entry(0)), nil
}

// review refuses a job that names what the source lacks, or that has changed what a table's rows become.
func (p *pipeline) review(ctx context.Context, tables []*table, first bool) error {
	for _, t := range tables {
		for _, r := range t.routes {
			if err := p.checkRoute(r); err != nil {
				return err
			}
			if changes := r.record.Settings.Changes(r.settings); len(changes) > 0 && r.record.Stage != checkpoint.Ready && r.Route != nil {
				return fmt.Errorf("the job has changed since its progress was stored: %s differs in its %s. Undo the change, or give --restart: "+
					"with `write: truncate` to copy everything again, or with `start:` at %s to keep the rows that are there", t.Name, strings.Join(changes, " and "), p.state.Position)
			}
		}
	}
	known := make([]*connector.LogTable, len(tables))
	for i, t := range tables {
		known[i] = t.LogTable
	}
	if p.checkNames(ctx, known, first) == nil {
		return nil
	}
	// What the job names may come later in the log.
	now, err := p.current(ctx)
	if err != nil {
		return err
	}
	return p.checkNames(ctx, append(known, now...), first)
}

// current returns the source's tables as they are now.
func (p *pipeline) current(ctx context.Context) ([]*connector.LogTable, error) {
	now, err := p.source.Locate(ctx, job.Start{Now: true})
	if err != nil {
		return nil, err
	}
	history, err := p.source.Define(ctx, now, nil, p.tracks)
	if err != nil {
		return nil, err
	}
	return p.source.Tables(history)
}

func (p *pipeline) checkNames(ctx context.Context, tables []*connector.LogTable, first bool) error {
	names := map[job.Name]bool{}
	columns := map[mapping.Pick][]string{}
	for _, t := range tables {
		names[t.Name] = true
		for _, pick := range p.picks(t.Name) {
			if t.Schema == nil {
				continue
			}
			r, err := p.mapping.Route(ctx, p.pipe, pick, t.Schema)
			if err != nil {
				return err
			}
			columns[pick] = slices.Concat(columns[pick], t.Schema.Names(), r.Named, r.Listed())
		}
	}
	sorted := slices.SortedFunc(maps.Keys(names), func(a, b job.Name) int { return strings.Compare(a.String(), b.String()) })
	// DDL may have taken a table away, and may yet make one for a pattern.
	unmet := slices.ContainsFunc(p.spec.Tables, func(r job.TableRule) bool { return len(r.Missing(p.from.Own, sorted)) > 0 })
	switch err := p.mapping.CheckRules(p.from.Own, sorted); {
	case err == nil || first && p.job.sites.Feeds(p.link): // another pipeline may bring them
	case first && (unmet || len(columns) == 0):
		return err
	default:
		p.warnOnce(err.Error() + "; a table that is created later will be followed")
	}
	return p.mapping.CheckNames(columns)
}

// open claims the job, and stores what has changed about it.
func (p *pipeline) open(ctx context.Context) error {
	if err := p.claim(ctx); err != nil {
		return err
	}
	if err := p.fencePreparing(ctx); err != nil {
		return err
	}
	if err := p.openFolders(ctx); err != nil {
		return err
	}
	if p.restarts {
		if err := p.forget(ctx); err != nil {
			return err
		}
	}
	found, err := p.survey(ctx)
	if err != nil {
		return err
	}
	p.meter.set(func(m *meter) { m.now.Found = cmp.Or(m.now.Found, new(p.state.Counts)) })
	tables, entries, first := found.tables, found.entries, found.first
	gone := maps.Clone(p.state.Tables)
	var routes []*route
	for _, t := range tables {
		for _, r := range t.routes {
			delete(gone, r.record.Pair)
			if first && !p.options.Start.Snapshot() {
				entries = append(entries, p.advance(r, checkpoint.Followed))
			} else if r.record.Stage == "" && r.loop != nil && !r.returns {
				p.job.unbegun[r.hop.To] = true
			}
			routes = append(routes, r)
		}
	}
	for pair := range gone {
		p.log.Info(fmt.Sprintf("%s has left the job, and is not followed any more", pair.From))
		entries = append(entries, checkpoint.Forget(pair))
		delete(p.state.Tables, pair)
	}
	p.job.shards.enlist(p, routes)
	if first && !p.options.Start.Snapshot() {
		if err := p.create(ctx, routes); err != nil {
			return err
		}
		if err := p.bindAll(ctx, routes); err != nil {
			return err
		}
	}
	return p.ledger.Commit(ctx, append(entries, checkpoint.Presence{}.Entry())...)
}

// bindAll finds what would stop the first change of each route.
func (p *pipeline) bindAll(ctx context.Context, routes []*route) error {
	for _, r := range routes {
		if r.Route == nil || p.options.Convert {
			continue
		}
		if _, err := p.bind(ctx, r); err != nil {
			return err
		}
		if err := p.checkCascades(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// claim fences earlier runs. It is done once, so that a run which has been fenced stays so.
func (p *pipeline) claim(ctx context.Context) error {
	if p.claimed {
		return nil
	}
	if p.job.spec.DryRun {
		return p.rehearse(ctx)
	}
	if err := p.ledger.Claim(ctx, p.followID()); err != nil {
		return err
	}
	p.claimed = true
	return nil
}

// rehearse swaps the ledger for a copy in memory, and has changes printed.
func (p *pipeline) rehearse(ctx context.Context) error {
	entries, err := p.ledger.Entries(ctx, p.followID(), "")
	if err != nil {
		return err
	}
	lines := job.Writer{Kind: job.KindStdout, SQL: &job.SQLWriter{Connections: []job.Connection{{Endpoint: job.Endpoint{URLs: []string{"stdout:"}}}}}}
	target, err := kinds.NewTarget(lines, p.env)
	if err != nil {
		return err
	}
	p.ledger, p.printer, p.claimed = target.(connector.Ledger), target.(connector.Printer), true
	if err := p.ledger.Claim(ctx, p.followID()); err != nil {
		return err
	}
	return p.ledger.Commit(ctx, entries...)
}

// forget deletes all of the pipeline's progress.
func (p *pipeline) forget(ctx context.Context) error {
	if err := p.forgetSnapshot(ctx, func(string) bool { return true }); err != nil {
		return err
	}
	return erase(ctx, p.ledger, p.followID(), func(string) bool { return true })
}

func erase(ctx context.Context, ledger connector.Ledger, id string, doomed func(key string) bool) error {
	entries, err := ledger.Entries(ctx, id, "")
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e connector.Entry) bool { return !doomed(e.Key) })
	for i := range entries {
		entries[i].Value = nil
	}
	return ledger.Commit(ctx, entries...)
}
