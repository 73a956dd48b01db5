package bulk

import (
	"cmp"
	"context"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// The run's owner plans, prepares and finishes a copy, and keeps its throttle, its dirty rows and its figures. Hands read,
// transform and write the splits that it gives them, under its token. If one is lost, the whole attempt ends: only a later
// token can make sure that it writes no more.

// The calls of the owner.
const (
	briefCall = wire.Method[briefing, wire.None]("copy.brief")
	// moveCall takes the hand's lanes and the copy's channels, and ends with the hand's last split.
	moveCall = wire.Method[[2]int, ending]("copy.move")
	// stopCall ends a moveCall early, but with its figures.
	stopCall = wire.Method[wire.None, wire.None]("copy.stop")
)

// The calls of a hand.
const (
	takeCall    = wire.Method[int, *assignment]("copy.take")
	advanceCall = wire.Method[advancement, wire.None]("copy.advance")
	keepCall    = wire.Method[dirty.Row, wire.None]("copy.keep")
	syncCall    = wire.Method[wire.None, wire.None]("copy.sync")
	checkCall   = wire.Method[wire.None, wire.None]("copy.check")
)

// briefing is what a hand needs beside the job.
type briefing struct {
	Copy   int
	Writer wire.JSON[job.Writer]
	// Tables is a digest of those that the owner has found, and Marks has where each starts.
	Tables string
	Marks  []string
}

type assignment struct {
	Split connector.Split
	// Number is the split's among its table's.
	Number int
	State  journal.Split
}

type advancement struct {
	Table, Number int
	State         journal.Split
	Totals        Totals
}

type ending struct {
	Totals Totals
	Error  *wire.Error
}

// tablesDigest is the same for two processes that would do the same with a split.
func (c *copyRun) tablesDigest() string {
	var tables []any
	for i, t := range c.tables {
		tables = append(tables, []any{t.Name, t.Schema, t.Resumable, t.Place.Server, c.mapped.Outputs[i].Schema})
	}
	return journal.Digest(tables)
}

// spreads reports whether other machines can reach both ends, and write at once.
func (c *copyRun) spreads() bool {
	_, joinable := c.target.(connector.Joinable)
	return (joinable && c.ledger != nil || c.spec.Writer.Discards()) && !c.spec.Reader.OnDisk() && !c.spec.Carries()
}

// spread has this process move parts by here, and on a first pass any hands as well.
func (c *copyRun) spread(ctx context.Context, parts []*part, first bool, here func(context.Context, int, crew.Take) error) error {
	var finder crew.Finder
	if first && c.spreads() {
		finder = c.job.cluster.Crew
	}
	workers, err := crew.Work{
		Items: len(parts), Channels: c.job.spec.Speed.Channels, Workers: c.job.cluster.Workers, Here: here, Brief: c.brief,
		// With no key, a row that changes may move from one split to another, so they need one snapshot.
		Group: func(item int) int {
			if t := parts[item].table; !t.Resumable && c.hasMoment() {
				return t.index
			}
			return -1
		},
		There: func(ctx context.Context, hand *wire.Session, lanes int, take crew.Take) error {
			return (&foreman{copyRun: c, parts: parts}).oversee(ctx, hand, lanes, take)
		},
	}.Do(ctx, finder, c.job.log)
	c.job.tally.add(func(t *Totals) {
		t.Workers, t.Moments = max(t.Workers, workers), t.Moments || workers > 1 && c.hasMoment()
	})
	return err
}

func (c *copyRun) brief(ctx context.Context, hand *wire.Session) error {
	b := briefing{Copy: c.index, Writer: wire.JSON[job.Writer]{Value: c.opened}, Tables: c.tablesDigest()}
	for _, t := range c.tables {
		b.Marks = append(b.Marks, string(t.record.Mark))
	}
	_, err := briefCall.Call(ctx, hand, b)
	return err
}

// foreman answers one hand.
type foreman struct {
	*copyRun
	parts []*part

	mu sync.Mutex
	// counted is as much of the hand's totals as the run's have.
	counted Totals
}

func (f *foreman) oversee(ctx context.Context, hand *wire.Session, lanes int, take crew.Take) error {
	crew.LendGate(hand, f.job.throttle)
	takeCall.Handle(hand, func(ctx context.Context, lane int) (*assignment, error) {
		for {
			item, ok := take(ctx, lane)
			if !ok {
				return nil, ctx.Err()
			} else if p := f.parts[item]; !p.abandoned() {
				return &assignment{p.table.splits[p.number], p.number, p.state}, nil
			}
		}
	})
	advanceCall.Handle(hand, f.advance)
	keepCall.Handle(hand, func(ctx context.Context, row dirty.Row) (wire.None, error) { return false, f.job.tally.keep(ctx, row) })
	syncCall.Handle(hand, func(ctx context.Context, _ wire.None) (wire.None, error) { return false, f.job.tally.sync(ctx) })
	checkCall.Handle(hand, func(ctx context.Context, _ wire.None) (wire.None, error) { return false, f.job.tally.checkLimit(ctx) })

	// The session's own patience bounds both calls.
	defer context.AfterFunc(ctx, func() { _, _ = stopCall.Call(hand.Context(), hand, false) })()
	end, err := moveCall.Call(hand.Context(), hand, [2]int{lanes, min(f.job.spec.Speed.Channels, len(f.parts))})
	if err != nil {
		return err
	}
	f.count(end.Totals)
	f.job.tally.addPlugins(end.Totals.Plugins)
	if end.Error == nil {
		return nil
	}
	return cmp.Or(f.job.tally.checkLimit(ctx), end.Error.Err())
}

func (f *foreman) advance(ctx context.Context, a advancement) (wire.None, error) {
	f.count(a.Totals)
	t := f.tables[a.Table]
	if err := f.job.tally.advance(ctx, t.parts[a.Number], a.State); err != nil || !a.State.Done {
		return false, err
	}
	return false, f.endPart(ctx, t)
}

// count takes in a hand's totals, which may come out of order. Its dirty rows were counted as they were kept.
func (f *foreman) count(now Totals) {
	f.mu.Lock()
	defer f.mu.Unlock()
	was := f.counted
	if now.Dirty = 0; now.Read < was.Read || now.Written < was.Written || now.Filtered < was.Filtered || now.Skipped < was.Skipped {
		return
	}
	f.counted = now
	f.job.tally.add(func(t *Totals) {
		t.Counts, t.Retries = t.Plus(now.Minus(was.Counts)), t.Retries+now.Retries-was.Retries
		t.Reading, t.Writing, t.Throttled = t.Reading+now.Reading-was.Reading, t.Writing+now.Writing-was.Writing, t.Throttled+now.Throttled-was.Throttled
	})
}
