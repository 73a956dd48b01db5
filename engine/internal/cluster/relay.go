package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// This file stands between an attempt's task and Temporal, while that task runs.

func (a *attempt) hear(ctx context.Context, words *tapeReader, heard func(task.Control)) error {
	return words.lines(ctx, func(_ piece, line []byte) error {
		var word task.Control
		err := json.Unmarshal(line, &word)
		heard(word)
		return err
	})
}

// steer passes on the caller's words, and the attempt's end.
func (a *attempt) steer(ctx context.Context, p *process, r task.Request, words *tapeReader) {
	// The command line has no word but to stop.
	for r.Caller == nil && pause.For(a.ctx, task.Beat) == nil && ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, time.Second)
		_ = a.hear(limited, words, p.Tell) // the next round goes on from there
		cancel()
	}
	select {
	case <-a.ctx.Done():
		if p.Tell(task.Control{Stop: true}); pause.For(ctx, grace) == nil {
			p.Kill()
		}
	case <-ctx.Done():
	}
}

// relay passes the task's events on, and returns its last. It kills one that hangs, since the worker's heartbeat would vouch for it.
func (a *attempt) relay(p *process, r task.Request) task.Ending {
	// Ticks are dropped while this process is held up itself.
	ticks := time.NewTicker(task.Beat)
	defer ticks.Stop()
	var failure error
	for silent := time.Duration(0); ; {
		select {
		case <-ticks.C:
			if silent += task.Beat; silent > a.order.HeartbeatTimeout+2*task.Beat {
				p.Kill()
			}
		case e := <-p.Events:
			if silent = 0; e.End != nil && failure != nil {
				return task.Ending{Error: failure.Error(), Stopped: a.ctx.Err() != nil}
			} else if e.End != nil {
				e.End.Stopped = e.End.Stopped || e.End.Crashed && a.ctx.Err() != nil
				return *e.End
			} else if failure == nil {
				if failure = a.pass(p, r, e); failure != nil {
					p.Kill()
				}
			}
		}
	}
}

func (a *attempt) pass(p *process, r task.Request, e task.Event) error {
	if e.Final || e.Output != nil && r.Kind == task.Run && !r.Spec.DryRun {
		if err := a.finalise(); err != nil {
			return err
		}
	}
	switch {
	case e.Load != nil:
		a.weigh(p, *e.Load)
	case e.Figures != nil:
		a.change(func(p *pulse) { p.Figures = e.Figures })
	case e.Sync:
		if err := a.outbox.sync(a.lasting); err != nil {
			return fmt.Errorf("keep dirty rows while Temporal is away: %w", err)
		}
		p.Tell(task.Control{Synced: true})
	default:
		a.outbox.add(e)
	}
	return nil
}

// finalise returns once any later attempt would know that it must not start.
func (a *attempt) finalise() error {
	if a.final {
		return nil
	}
	a.change(func(p *pulse) { p.Final = true })
	err := persist(a.ctx, a.beat)
	a.final = err == nil
	return err
}
