package replicate

import (
	"context"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// Status reads each pipeline's progress from its target, and disturbs no run.
func (j *Job) Status(ctx context.Context) (all []Status, err error) {
	for _, p := range j.pipelines {
		s, err := p.status(ctx)
		if p.close(ctx); err != nil {
			return nil, j.spec.Within(p.index, err)
		}
		all = append(all, s)
	}
	return all, nil
}

func (p *pipeline) status(ctx context.Context) (Status, error) {
	s := Status{ID: p.id}
	if err := p.load(ctx); err != nil || p.state.Pipeline == nil {
		return s, err
	}
	s.Started, s.Origin, s.Position, s.Counts = true, p.state.Pipeline.Origin, p.state.Position, p.state.Counts
	s.Saved, s.Lag = time.UnixMicro(p.state.Saved), time.Duration(p.state.Lag)*time.Microsecond
	for _, t := range p.state.Tables {
		if t.Stage == checkpoint.Followed {
			s.Tables++
		}
	}
	if p.waypoint != nil {
		const shown = 10
		if err := p.waypoint.Conflicts(ctx, p.id, shown, func(c connector.Conflict) error { s.Latest = append(s.Latest, c); return nil }); err != nil {
			return s, err
		}
	}
	entries, err := p.ledger.Entries(ctx, p.snapshotID(), "")
	if err != nil {
		return s, err
	}
	copied, err := journal.Open(entries)
	if err == nil {
		s.Snapshot = bulk.StatusOf(p.id, copied).Tables
	}
	return s, err
}
