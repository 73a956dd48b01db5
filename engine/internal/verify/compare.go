package verify

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/hostabi"
)

// comparison compares a job's tables once.
type comparison struct {
	*Job
	// prefix starts each line that is listed.
	prefix string
	env    connector.Env
	copies []*copied
	tables []*table
	feeds  []*feed
	// mends, if set, takes the steps of a repair.
	mends   *sorter
	planned uint64
	// listed says that a difference has been told, so the comparison cannot start again.
	listed bool
	// toldOfEmpty says that the log has explained a target with no empty values.
	toldOfEmpty bool
}

// compare takes together only the copies that share a table, so that a job of
// many does not hold a snapshot for each at once.
func (c *comparison) compare(ctx context.Context) error {
	done := map[*copied]bool{}
	for _, first := range c.copies {
		var sources, targets []*side
		for queue := []*copied{first}; len(queue) > 0; queue = queue[1:] {
			cp := queue[0]
			if done[cp] {
				continue
			}
			done[cp], sources, targets = true, append(sources, cp.source), append(targets, cp.targets...)
			for _, f := range cp.source.feeds {
				if f != nil {
					queue = append(queue, f.table.sources[0].side.copy)
					if f == f.table.sources[0] {
						for _, other := range f.table.sources {
							queue = append(queue, other.side.copy)
						}
					}
				}
			}
		}
		err := c.compareSides(ctx, sources, targets)
		if err := errors.Join(err, closeSides(sources), closeSides(targets)); err != nil {
			return err
		}
	}
	return nil
}

func closeSides(sides []*side) (err error) {
	for _, s := range sides {
		err = errors.Join(err, s.close())
	}
	return err
}

func (c *comparison) close() (err error) {
	for _, cp := range c.copies {
		err = errors.Join(err, cp.source.close(), closeSides(cp.targets))
	}
	return err
}

// bothSides does something to the sources, in turn, while it does it to the targets.
func (c *comparison) bothSides(ctx context.Context, sources, targets []*side, do func(context.Context, *side, *channel.Throttle) error) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, sides := range [][]*side{sources, targets} {
		throttle := channel.NewThrottle(c.spec.Speed.RecordsPerSecond, c.spec.Speed.BytesPerSecond).Under(c.Throttle)
		g.Go(func() error {
			for _, s := range sides {
				if err := do(ctx, s, throttle); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

func (c *comparison) compareSides(ctx context.Context, sources, targets []*side) error {
	m := newMoment(c, sources, targets)
	if err := m.open(ctx); err != nil {
		return err
	}
	estimates := map[*table]int64{}
	for _, s := range sources {
		for _, split := range s.splits {
			estimates[s.feeds[split.Table].table] += split.Rows
		}
	}
	tables := slices.DeleteFunc(slices.Clone(c.tables), func(t *table) bool { _, ours := estimates[t]; return !ours })
	for _, t := range tables {
		t.chunks = make([]chunk, chunkCount(estimates[t], len(tables)))
		c.expected.Add(estimates[t])
	}
	suspects := &sorter{limit: sorterBytes}
	defer suspects.close()
	scan := func(p pass) error {
		return c.bothSides(ctx, sources, targets, func(ctx context.Context, s *side, throttle *channel.Throttle) error {
			return c.protect(ctx, s, throttle, func(ctx context.Context) error { return c.spread(ctx, s, p, throttle) })
		})
	}
	seed := rand.Uint64()
	if err := scan(c.firstPass(seed, suspects)); err != nil {
		return err
	}
	unequal := map[*table]bool{}
	for _, t := range tables {
		t.count()
		if !t.NoTable && t.differs() {
			unequal[t] = true
			c.expected.Add(t.SourceRows + t.Filtered)
		}
	}
	if err := scan(c.secondPass(seed, unequal, suspects)); err != nil {
		return err
	}
	if len(unequal) > 0 || slices.ContainsFunc(tables, func(t *table) bool { return t.NoTable }) {
		if err := m.check(ctx); err != nil {
			return err
		}
	}
	planned := c.planned
	if err := c.pair(ctx, suspects); err != nil {
		return err
	}
	if c.planned == planned {
		m.release(ctx)
	}
	for _, t := range tables {
		if err := c.conclude(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) advance(f *feed, rows, bytes int) {
	if f.role == roleSource {
		c.read.Add(int64(rows))
		c.bytes.Add(int64(bytes))
	}
}

func (c *comparison) firstPass(seed uint64, suspects *sorter) pass {
	return pass{
		seed: seed, read: c.advance,
		// Only this process can read as of a pipeline's position.
		shared: len(c.pipelines) == 0 && !c.repaired,
		wants:  func(f *feed) bool { return f.role != roleWhole },
		rows: func(h *hasher, f *feed, b *hostabi.Batch, filtered int) error {
			f.rows.Add(int64(b.Rows))
			f.filtered.Add(int64(filtered))
			if !f.table.NoTable {
				h.sum(f, b)
			}
			return nil
		},
		dirty: func(f *feed, what string) error {
			if f.role == roleSource {
				f.table.sourceDirty.Store(true)
			} else {
				f.table.targetDirty.Store(true)
			}
			return suspects.add(append(suspectKey(nil, f.table, classDirty), what...), nil)
		},
	}
}

func (c *comparison) secondPass(seed uint64, unequal map[*table]bool, suspects *sorter) pass {
	return pass{
		seed: seed, read: c.advance,
		wants: func(f *feed) bool { return unequal[f.table] },
		rows:  func(h *hasher, f *feed, b *hostabi.Batch, _ int) error { return h.keep(f, b, suspects) },
		dirty: func(*feed, string) error { return nil }, // the first pass has them
	}
}

// count takes in what the first pass found.
func (t *table) count() {
	for _, f := range t.sources {
		t.SourceRows, t.Filtered = t.SourceRows+f.rows.Load(), t.Filtered+f.filtered.Load()
	}
	if !t.NoTable {
		t.TargetRows = t.held.rows.Load()
	}
	if t.sourceDirty.Load() && t.UnknownScope == "" {
		t.UnknownScope = "they may be the copies of the source's dirty rows"
	}
}

// conclude finishes a table while its sides are open.
func (c *comparison) conclude(ctx context.Context, t *table) (err error) {
	t.chunks, t.compared = nil, true
	for _, f := range t.sources {
		if p := f.side.copy.pipeline; p != nil && !t.Equal() {
			t.InFlight = cmp.Or(t.InFlight, p.doubt)
		}
	}
	if t.NoTable {
		t.Missing = t.SourceRows
		return c.list(t, "absent", func() string { return "the target has no such table" })
	}
	if c.mends == nil {
		return nil
	}
	if define := t.held.side.Inputs[t.held.index].Definition; define != nil && (t.Changed > 1 || !t.keyed && t.Extra > 0) {
		t.definition, err = define(ctx)
	}
	t.Unmendable = t.unmendable()
	return err
}
