package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// Sums need no order, so hands can take splits of a first pass and send their chunks back. The second pass is
// the owner's alone, so every difference that is told, and every repair, is of one snapshot.

const (
	briefCall = wire.Method[briefing, wire.None]("verify.brief")
	// sumCall takes the hand's lanes and the side's channels, and ends with the hand's last split.
	sumCall = wire.Method[[2]int, []sums]("verify.sum")

	takeCall  = wire.Method[int, *assignment]("verify.take")
	readCall  = wire.Method[[3]int, wire.None]("verify.read")
	dirtyCall = wire.Method[dirtyRow, wire.None]("verify.dirty")
)

type briefing struct {
	// Feed is one of the side's, and Chunks has the number for each of the job's tables.
	Feed   int
	Chunks []int
	Seed   uint64
	Digest string
}

type assignment struct{ Split connector.Split }

type dirtyRow struct {
	Feed int
	What string
}

// sums are of one feed. Only the first of a table's has its Chunks.
type sums struct {
	Feed           int
	Rows, Filtered int64
	Chunks         [][2]uint64
}

// digest is the same for two processes that would spell every row alike.
func (c *comparison) digest() string {
	var feeds []any
	for _, f := range c.feeds {
		t := f.table
		forms := slices.Clone(t.forms)
		for i := range forms {
			forms[i].rules = nil
		}
		feeds = append(feeds, []any{f.name, f.place().Server, f.schema, f.at, t.id, t.key, t.rest, fmt.Sprint(forms)})
	}
	return journal.Digest(feeds)
}

// spread reads the splits of a side that a pass wants.
func (c *comparison) spread(ctx context.Context, s *side, p pass, throttle *channel.Throttle) error {
	splits := slices.DeleteFunc(slices.Clone(s.splits), func(split connector.Split) bool { return !p.wants(s.feeds[split.Table]) })
	if len(splits) == 0 {
		return nil
	}
	var finder crew.Finder
	if p.shared && !slices.ContainsFunc(c.spec.Copies, job.Copy.OnDisk) {
		finder = c.Crew
	}
	_, err := crew.Work{
		Items: len(splits), Channels: len(s.readers), Workers: c.Workers,
		// With no key, a row that changes may move from one split to another, so they need one snapshot.
		Group: func(item int) int {
			if table := splits[item].Table; !s.Inputs[table].Resumable {
				return table
			}
			return -1
		},
		Here: func(ctx context.Context, lanes int, take crew.Take) error {
			return s.scan(ctx, p, c.paced(throttle), lanes, len(s.readers), func(ctx context.Context, lane int) (*connector.Split, error) {
				if item, ok := take(ctx, lane); ok {
					return &splits[item], nil
				}
				return nil, ctx.Err()
			})
		},
		Brief: func(ctx context.Context, hand *wire.Session) error {
			b := briefing{Feed: s.feeds[splits[0].Table].id, Seed: p.seed, Digest: c.digest()}
			for _, t := range c.tables {
				b.Chunks = append(b.Chunks, len(t.chunks))
			}
			_, err := briefCall.Call(ctx, hand, b)
			return err
		},
		There: func(ctx context.Context, hand *wire.Session, lanes int, take crew.Take) error {
			crew.LendGate(hand, throttle)
			takeCall.Handle(hand, func(ctx context.Context, lane int) (*assignment, error) {
				if item, ok := take(ctx, lane); ok {
					return &assignment{splits[item]}, nil
				}
				return nil, ctx.Err()
			})
			return c.gather(ctx, hand, p, [2]int{lanes, len(s.readers)})
		},
	}.Do(ctx, finder, c.Log)
	return err
}

func (j *Job) paced(throttle channel.Gate) channel.Gate {
	return channel.NewThrottle(0, 0).Under(throttle).Under(j.Pace)
}

// gather takes in what a hand finds.
func (c *comparison) gather(ctx context.Context, hand *wire.Session, p pass, lanes [2]int) error {
	readCall.Handle(hand, func(_ context.Context, batch [3]int) (wire.None, error) {
		p.read(c.feeds[batch[0]], batch[1], batch[2])
		return false, nil
	})
	dirtyCall.Handle(hand, func(_ context.Context, d dirtyRow) (wire.None, error) { return false, p.dirty(c.feeds[d.Feed], d.What) })
	all, err := sumCall.Call(ctx, hand, lanes)
	for _, sum := range all {
		f := c.feeds[sum.Feed]
		f.rows.Add(sum.Rows)
		f.filtered.Add(sum.Filtered)
		f.table.summing.Lock()
		for i, words := range sum.Chunks {
			f.table.chunks[i].add(words[0], words[1])
		}
		f.table.summing.Unlock()
	}
	return err
}

// hand takes splits of one side from the run's owner.
type hand struct {
	*comparison
	owner *wire.Session
	side  *side
	seed  uint64
}

// Help has this process answer an owner that spreads a verification of spec. The caller serves the session.
func Help(owner *wire.Session, spec *job.Spec, opts Options) {
	h := &hand{owner: owner}
	briefCall.Handle(owner, func(ctx context.Context, b briefing) (wire.None, error) {
		j, err := New(ctx, spec, opts)
		if err != nil {
			return false, err
		}
		h.comparison = &comparison{Job: j, env: j.env}
		if err := h.resolve(ctx, func(*table) bool { return true }); err != nil {
			return false, err
		} else if h.digest() != b.Digest {
			return false, errors.New("it finds other tables than the run's owner has")
		}
		for i, t := range h.tables {
			t.chunks = make([]chunk, b.Chunks[i])
		}
		h.side, h.seed = h.feeds[b.Feed].side, b.Seed
		return false, nil
	})
	sumCall.Handle(owner, func(ctx context.Context, lanes [2]int) ([]sums, error) {
		err := h.sum(ctx, lanes[0], lanes[1])
		return h.sums(), errors.Join(err, h.close())
	})
}

func (h *hand) sum(ctx context.Context, lanes, channels int) error {
	s := h.side
	gate, err := crew.BorrowGate(ctx, h.owner)
	if s.channels = lanes; err == nil {
		err = s.snapshot(ctx)
	}
	if err == nil {
		err = s.open(ctx)
	}
	if err != nil {
		return err
	}
	p := h.firstPass(h.seed, nil)
	p.read = func(f *feed, rows, bytes int) { _, _ = readCall.Call(ctx, h.owner, [3]int{f.id, rows, bytes}) } // it is only shown
	p.dirty = func(f *feed, what string) error {
		_, err := dirtyCall.Call(ctx, h.owner, dirtyRow{f.id, what})
		return err
	}
	return s.scan(ctx, p, h.paced(gate), lanes, channels, func(ctx context.Context, lane int) (*connector.Split, error) {
		a, err := takeCall.Call(ctx, h.owner, lane)
		if a == nil {
			return nil, err
		}
		return &a.Split, nil
	})
}

func (h *hand) sums() (all []sums) {
	for _, f := range h.side.feeds {
		if f == nil {
			continue
		}
		sum := sums{Feed: f.id, Rows: f.rows.Load(), Filtered: f.filtered.Load()}
		for _, c := range f.table.chunks {
			sum.Chunks = append(sum.Chunks, [2]uint64{c.high, c.low})
		}
		all, f.table.chunks = append(all, sum), nil
	}
	return all
}
