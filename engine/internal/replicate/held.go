package replicate

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// This file is a pipeline's side of a hold, by which `engine verify` has it
// stand at the position of a snapshot. All that passes between them is in the target.

// holdPoll is how often a pipeline looks for a hold, and heldPoll how often while it has one.
const holdPoll, heldPoll = 500 * time.Millisecond, 20 * time.Millisecond

// hold is what a pipeline has seen of holds.
type hold struct {
	polled time.Time
	checkpoint.HoldWatch
}

// currentHold returns the hold that is stored, or nil.
func (p *pipeline) currentHold(ctx context.Context) (*checkpoint.Hold, error) {
	if p.hold.polled = time.Now(); p.printer != nil {
		return nil, nil
	}
	return checkpoint.ReadHold(ctx, p.ledger, p.id)
}

// breakHold ends a hold that has lapsed, so that its owner can write no more.
func (p *pipeline) breakHold(ctx context.Context) error {
	connect := func() (connector.Target, error) { return kinds.NewTarget(p.writer(nil), p.env) }
	holds, err := checkpoint.SeizeHold(ctx, connect, p.id)
	if err != nil {
		return err
	}
	defer holds.Close()
	p.log.Warn("the `engine verify` that held this pipeline has gone silent; going on")
	return holds.Release(ctx)
}

// holdWanted looks for a hold now and then. It says yes to a lost connection too,
// so that an idle pipeline notices one.
func (p *pipeline) holdWanted(ctx context.Context) bool {
	if time.Since(p.hold.polled) < holdPoll {
		return false
	}
	h, err := p.currentHold(ctx)
	return h != nil || err != nil
}

// awaitRelease stands still for as long as there is a hold, unless that names a position to go to.
func (p *pipeline) awaitRelease(ctx context.Context) (*connector.Position, error) {
	for {
		h, err := p.currentHold(ctx)
		if h != nil && p.hold.Lapsed(h) {
			// Losing to another verify is no reason to end the run.
			if err = p.breakHold(ctx); err == nil || errors.Is(err, connector.ErrFenced) {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		var now checkpoint.Presence
		if h != nil {
			if h.Until != nil && !p.source.Covers(p.state.Position, *h.Until) {
				return h.Until, nil
			}
			now = checkpoint.Presence{Hold: h.Token, Reached: h.Until != nil}
			p.meter.enter(Held)
		}
		if p.state.Presence == nil || *p.state.Presence != now {
			if err := p.ledger.Commit(ctx, now.Entry()); err != nil {
				return nil, err
			}
			p.state.Presence = &now
		}
		if h == nil {
			return nil, nil
		}
		if err := pause.For(ctx, heldPoll); err != nil {
			return nil, err
		}
	}
}

// signOff records that the run is over, if it soon can.
func (p *pipeline) signOff(ctx context.Context) {
	if !p.claimed {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = p.ledger.Commit(ctx, connector.Entry{Key: checkpoint.PresenceKey}) // failing that, it looks as if it had been killed
}
