package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// moment opens sides that share tables, so that each pipeline's target is read as of its source's snapshot:
//
//  1. Every pipeline stands still. Its position is then before any snapshot to come.
//  2. Each source is pinned, and its pipeline applies the log exactly that far.
//  3. The targets' snapshots are taken, and the pipelines go on.
//
// They stay held if a target has no snapshot to rely on, and for a repair.
type moment struct {
	*comparison
	sources, targets []*side
	// held are the sources whose pipelines are, or were, held.
	held []*side
}

func newMoment(c *comparison, sources, targets []*side) *moment {
	m := &moment{comparison: c, sources: sources, targets: targets}
	m.held = slices.DeleteFunc(slices.Clone(sources), func(s *side) bool { return s.copy.pipeline == nil || s.copy.pipeline.loose })
	// Two verifies that take their holds in one order cannot wait for each other.
	slices.SortFunc(m.held, func(a, b *side) int { return a.copy.index - b.copy.index })
	return m
}

func (m *moment) open(ctx context.Context) error {
	if err := m.each(ctx, func(ctx context.Context, s *side) error { return s.cut(ctx, m.spec.Speed.Channels) }); err != nil {
		return err
	}
	m.held = slices.DeleteFunc(m.held, func(s *side) bool { return s.channels == 0 })
	if err := m.align(ctx); err != nil {
		return err
	}
	for _, s := range m.sources {
		s.copy.fenced = len(m.held) > 0
	}
	if err := m.each(ctx, func(ctx context.Context, s *side) error {
		// Any other kind of snapshot may lock out the writes that renew and end a hold.
		_, harmless := s.Source.(connector.Steadier)
		if !slices.Contains(m.held, s) && (harmless || len(m.held) == 0 || !slices.Contains(m.targets, s)) {
			if err := s.snapshot(ctx); err != nil {
				return err
			}
		}
		return s.open(ctx)
	}); err != nil || len(m.held) == 0 || m.mends != nil {
		return err
	}
	if slices.ContainsFunc(m.targets, (*side).unsteady) {
		m.Log.Info("the target has no snapshot to compare, so the pipeline waits until the comparison is over")
		return nil
	}
	defer m.release(ctx)
	return m.step(func(p *pipeline, _ *side) error { return p.checkStill(ctx) })
}

func (m *moment) each(ctx context.Context, do func(context.Context, *side) error) error {
	return m.bothSides(ctx, m.sources, m.targets, func(ctx context.Context, s *side, _ *channel.Throttle) error { return do(ctx, s) })
}

// step does something for each pipeline, and forgets those that turn out not to be held.
func (m *moment) step(do func(*pipeline, *side) error) error {
	for _, s := range m.held {
		if err := do(s.copy.pipeline, s); err != nil {
			return m.spec.Within(s.copy.index, err)
		}
	}
	m.held = slices.DeleteFunc(m.held, func(s *side) bool { return s.copy.pipeline.loose })
	return nil
}

// align leaves each pipeline standing at its source's snapshot.
func (m *moment) align(ctx context.Context) error {
	pinned := map[*pipeline]connector.Position{}
	for _, do := range []func(*pipeline, *side) error{
		func(p *pipeline, _ *side) error { return p.ask(ctx) },
		func(p *pipeline, _ *side) error { return p.awaitStill(ctx) },
		func(p *pipeline, s *side) (err error) {
			if pinned[p], err = s.Source.(connector.Pinner).Pin(ctx, s.channels); err != nil {
				p.release(ctx)
				return p.doWithoutHold(ctx, fmt.Errorf("the source cannot be read as of a position: %w", err))
			}
			return p.send(ctx, pinned[p])
		},
		func(p *pipeline, _ *side) error { return p.awaitArrival(ctx, pinned[p]) },
	} {
		if err := m.step(do); err != nil {
			return err
		}
	}
	return nil
}

// check is for before a difference is told. It fails if a pipeline may have changed what was read.
func (m *moment) check(ctx context.Context) error {
	if err := m.checkQuiet(ctx); err != nil {
		return err
	}
	return m.step(func(p *pipeline, _ *side) error {
		if p.hold != nil {
			return p.checkStill(ctx)
		}
		// A snapshot keeps rows as they were, but not the names of tables and columns.
		if err := p.load(ctx); err != nil {
			return err
		} else if p.reshaped() || slices.ContainsFunc(m.targets, (*side).unsteady) {
			return errMoved
		}
		return nil
	})
}

func (m *moment) release(ctx context.Context) {
	for _, s := range m.held {
		s.copy.pipeline.release(ctx)
	}
}
