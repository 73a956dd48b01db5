package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// withDeputies calls run, which fills result in, while deputies run the pipelines of other sites. It then makes result that of the whole run.
func (c *child) withDeputies(result *console.Result, run func() error) error {
	if c.Post == nil || c.Post.Role != Owner {
		return run()
	}
	if before := c.Post.Before; before != nil {
		_, _ = c.options.Board.CountFaulty(c.ctx, before.Faulty) // the owner's own never fails
	}
	var leading errgroup.Group
	for _, site := range c.Spec.Sites() {
		if site != c.Post.Identity.Site {
			leading.Go(func() error { return c.failing(c.lead(site)) })
		}
	}
	err := cmp.Or(c.failing(run()), leading.Wait())
	// The first failure is the cause of the others.
	if c.ctx.Err() != nil && !c.stopped() {
		err, result.Signalled = context.Cause(c.ctx), false
	}
	f := c.gather(Figures{Copies: result.Totals, Pipelines: result.Pipelines}, func(a *assistant) Figures {
		if a.ending == nil || a.ending.Result == nil {
			return *a.figures.Load()
		}
		result.Signalled = result.Signalled || err == nil && a.ending.Result.Signalled
		return Figures{Copies: a.ending.Result.Totals, Pipelines: a.ending.Result.Pipelines}
	})
	result.Totals, result.Pipelines = f.Copies, f.Pipelines
	return err
}

// failing ends the rest of the run if err is set, and returns it.
func (c *child) failing(err error) error {
	if err != nil {
		c.stop(err)
	}
	return err
}

// lead returns once a site's deputy has ended.
func (c *child) lead(site string) error {
	a, err := c.engageAt(c.ctx, site, Deputy)
	for told := ""; errors.Is(err, wire.ErrLost) && c.ctx.Err() == nil; a, err = c.engageAt(c.ctx, site, Deputy) {
		if err.Error() != told {
			told = err.Error()
			c.log.Warn(told + "; trying again")
		}
		time.Sleep(Beat)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	if c.deputies == nil {
		c.deputies = map[string]*assistant{}
	}
	c.deputies[site] = a
	c.mu.Unlock()
	crew.LendGate(a.session, c.options.Throttle)
	c.options.Board.Lend(a.session)
	a.session.Serve()
	for stop, drain := c.ctx.Done(), c.drain; ; {
		select {
		case <-stop:
			stop = nil
			a.tell(Control{Stop: true})
		case <-drain:
			drain = nil
			a.tell(Control{Drain: true})
		case <-a.done:
			if a.ending == nil {
				return fmt.Errorf("%s: %w", a.session.Peer, wire.ErrLost)
			}
			return a.ending.Err()
		}
	}
}

// whole turns this process's figures into those of the run so far.
func (c *child) whole(f Figures) Figures {
	if c.Post == nil || c.Post.Role != Owner {
		return f
	}
	f = c.gather(f, func(a *assistant) Figures { return *a.figures.Load() })
	f.Faulty, _ = c.options.Board.CountFaulty(c.ctx, 0)
	return f
}

// gather adds the figures of the deputies, and of earlier attempts.
func (c *child) gather(f Figures, of func(*assistant) Figures) Figures {
	following := slices.DeleteFunc(slices.Clone(c.Spec.Copies), func(p job.Copy) bool { return p.Follow == nil })
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, site := range slices.Sorted(maps.Keys(c.deputies)) {
		theirs := of(c.deputies[site])
		f.Copies, f.Tables = f.Copies.With(theirs.Copies), append(f.Tables, theirs.Tables...)
		for i := range min(len(f.Pipelines), len(theirs.Pipelines)) {
			if following[i].Site() == site {
				f.Pipelines[i] = theirs.Pipelines[i]
			}
		}
	}
	before := cmp.Or(c.Post.Before, &Figures{})
	f.Copies = f.Copies.After(before.Copies)
	for i := range min(len(f.Pipelines), len(before.Pipelines)) {
		f.Pipelines[i] = f.Pipelines[i].After(before.Pipelines[i])
	}
	return f
}
