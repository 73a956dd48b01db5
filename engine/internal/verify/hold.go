package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// This file is verify's side of a [checkpoint.Hold] on one pipeline.

var (
	// errMoved says that the two sides were not read as of one position, and that another try may do better.
	errMoved = errors.New("the pipeline's tables changed during the comparison")
	// errHoldLost wraps the fence that a pipeline, or another verify, has put up.
	errHoldLost = errors.New("the hold on the pipeline has lapsed, or another verify has taken it")
)

// hold is renewed by a goroutine of its own until it is released.
type hold struct {
	holds   *checkpoint.Holds
	token   string
	stop    chan struct{}
	renewer sync.WaitGroup

	// mu guards record, and storing it.
	mu     sync.Mutex
	record checkpoint.Hold
}

// renew fails once the hold is lost. until, if set, is where the pipeline is to go.
func (h *hold) renew(ctx context.Context, until *connector.Position) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.record.Renewed++; until != nil {
		h.record.Until = until
	}
	err := h.holds.Store(ctx, h.record)
	if errors.Is(err, connector.ErrFenced) {
		return errHoldLost
	}
	return err
}

func (h *hold) keepRenewing(ctx context.Context) {
	for {
		select {
		case <-h.stop:
			return
		case <-time.After(checkpoint.HoldLapse / 10):
			// Any other failure may pass, and whoever relies on the hold renews it first.
			if errors.Is(h.renew(ctx, nil), errHoldLost) {
				return
			}
		}
	}
}

// ask stores a hold, once any other verify has let go.
func (p *pipeline) ask(ctx context.Context) error {
	if err := p.awaitTurn(ctx); err != nil {
		return err
	}
	holds, err := checkpoint.SeizeHold(ctx, func() (connector.Target, error) { return kinds.NewTarget(p.writer(), p.env) }, p.id)
	if err != nil {
		return p.doWithoutHold(ctx, fmt.Errorf("the pipeline cannot be held: %w", err))
	}
	h := &hold{holds: holds, token: rand.Text(), stop: make(chan struct{})}
	if p.hold, h.record.Token = h, h.token; p.job.Repair && !p.job.repaired {
		for i := range p.job.ids {
			h.record.Fences = append(h.record.Fences, p.job.fence(i))
		}
	}
	h.renewer.Go(func() { h.keepRenewing(ctx) })
	return h.renew(ctx, nil)
}

func (p *pipeline) awaitTurn(ctx context.Context) error {
	var watch checkpoint.HoldWatch
	for told := false; ; told = true {
		other, err := checkpoint.ReadHold(ctx, p.ledger(), p.id)
		if other == nil || watch.Lapsed(other) {
			return err
		}
		if !told {
			p.job.Log.Info("waiting for another verify to let go of the pipeline")
		}
		if err := pause.For(ctx, slowPoll/5); err != nil {
			return err
		}
	}
}

// awaitStill returns once the pipeline applies nothing more.
func (p *pipeline) awaitStill(ctx context.Context) error {
	return p.await(ctx, answerTime, func() (bool, error) { return p.state.Presence.Hold == p.hold.token, nil })
}

// send tells a pipeline that stands still to go on to a position.
func (p *pipeline) send(ctx context.Context, to connector.Position) error {
	if !p.log.Covers(to, p.state.Position) {
		return p.refusal(fmt.Errorf("the source is at %s, which lacks some of what the pipeline has applied up to %s: see that both use the same server", to, p.state.Position))
	}
	return p.hold.renew(ctx, &to)
}

// awaitArrival returns once the target has exactly the transactions before the position that was sent.
func (p *pipeline) awaitArrival(ctx context.Context, at connector.Position) error {
	arrived := checkpoint.Presence{Hold: p.hold.token, Reached: true}
	err := p.await(ctx, reachTime, func() (bool, error) {
		if *p.state.Presence == arrived {
			return true, nil
		} else if p.state.Presence.Hold == "" { // it has started anew, or broken the hold
			return false, p.hold.renew(ctx, nil)
		}
		return false, nil
	})
	if err == nil && !p.running() {
		err = p.checkStoppedAt(ctx, at)
	}
	if err == nil && p.reshaped() {
		return errMoved
	}
	return err
}

// checkStill fails unless the target has stayed as it was when the pipeline arrived.
func (p *pipeline) checkStill(ctx context.Context) error {
	before := p.state.Counts
	if err := p.load(ctx); err != nil {
		return err
	}
	// One that starts meanwhile may store the position, with nothing to apply before it.
	if p.state.Counts != before {
		return errMoved
	}
	return p.hold.renew(ctx, nil)
}

// release lets the pipeline go on, if it is held.
func (p *pipeline) release(ctx context.Context) {
	h := p.hold
	if p.hold = nil; h == nil {
		return
	}
	close(h.stop)
	h.renewer.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkpoint.HoldLapse)
	defer cancel()
	if err := errors.Join(h.holds.Release(ctx), h.holds.Close()); err != nil && !errors.Is(err, connector.ErrFenced) {
		p.job.Log.Warn(fmt.Sprintf("the hold on the pipeline is left to lapse, which takes %v: %v", checkpoint.HoldLapse, err))
	}
}

// fence names the ledger under which a repair writes for one of the job's copies.
func (j *Job) fence(index int) string { return j.ids[index] + "/repair" }

// enterFence puts what a target writes under a claim that any of the held pipelines takes away before it goes on.
func (c *comparison) enterFence(ctx context.Context, target connector.Target, cp *copied) error {
	ledger, ok := target.(connector.Ledger)
	if !ok || !cp.fenced {
		return nil
	}
	// In this order, a pipeline that has gone on is either found here or claims later.
	if err := ledger.Claim(ctx, c.fence(cp.index)); err != nil {
		return err
	}
	for _, p := range c.pipelines {
		if p.hold != nil {
			if err := p.hold.renew(ctx, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
