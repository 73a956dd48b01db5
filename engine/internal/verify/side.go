package verify

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/hostabi"
)

// These bound a batch, which then stays in the processor's cache.
const (
	batchRows  = 2048
	batchBytes = 256 << 10
)

// side is a source, or one connection of a target, as something to read.
type side struct {
	copy *copied
	// Tables of a target has no plugins. Its Writer is for that connection alone.
	*mapping.Tables
	// feeds has nil for a table that is not compared.
	feeds []*feed

	splits   []connector.Split
	channels int
	// readers serve both passes, so that they see one moment.
	readers []connector.Reader
}

// cut splits the side's tables, and decides how many readers they get.
func (s *side) cut(ctx context.Context, channels int) error {
	var tables []int
	for i, f := range s.feeds {
		if f != nil {
			tables = append(tables, i)
		}
	}
	if source, ok := s.Source.(connector.Forecaster); ok {
		source.ExpectSplits(tables)
	}
	for _, i := range tables {
		// Every table gets all channels, since one may hold most of the rows.
		splits, err := s.Source.Splits(ctx, i, channels)
		if err != nil {
			return err
		}
		s.splits = append(s.splits, splits...)
	}
	s.channels = min(channels, len(s.splits))
	return nil
}

func (s *side) snapshot(ctx context.Context) error {
	if snapshotter, ok := s.Source.(connector.Snapshotter); ok && s.channels > 0 {
		return snapshotter.Snapshot(ctx, s.channels)
	}
	return nil
}

// unsteady reports whether a write could change what the side reads.
func (s *side) unsteady() bool {
	steadier, ok := s.Source.(connector.Steadier)
	return !ok || !steadier.Steady()
}

func (s *side) open(ctx context.Context) error {
	for range s.channels {
		r, err := s.Source.Open(ctx)
		if err != nil {
			return err
		}
		s.readers = append(s.readers, r)
	}
	return nil
}

func (s *side) close() (err error) {
	for _, r := range s.readers {
		err = errors.Join(err, r.Close())
	}
	if s.Source != nil {
		err = errors.Join(err, s.Source.Close())
	}
	s.readers, s.Source = nil, nil
	return err
}

// pass is one reading of the feeds that it wants. Its functions are called from several goroutines.
type pass struct {
	seed uint64
	// shared says that other workers may take splits of it.
	shared bool
	wants  func(*feed) bool
	// read is told of each batch before the plugins, and rows gets it after them.
	read  func(f *feed, rows, bytes int)
	rows  func(h *hasher, f *feed, b *hostabi.Batch, filtered int) error
	dirty func(f *feed, what string) error
}

// scan has some of the side's readers take splits from next, until it gives none. channels are those of all workers.
func (s *side) scan(ctx context.Context, p pass, throttle channel.Gate, lanes, channels int, next func(ctx context.Context, lane int) (*connector.Split, error)) error {
	maxRows, maxBytes := throttle.Batch(batchRows, batchBytes, channels)
	g, ctx := errgroup.WithContext(ctx)
	for n, reader := range s.readers[:lanes] {
		g.Go(func() (err error) {
			l := &lane{ctx: ctx, pass: p, throttle: throttle, pipe: s.NewPipe(), hasher: hasher{seed: p.seed}}
			defer func() { err = errors.Join(err, l.pipe.Close(ctx)) }()
			batch := new(hostabi.Batch)
			for {
				split, err := next(ctx, n)
				if split == nil {
					return err
				}
				l.feed = s.feeds[split.Table]
				out := connector.NewOutput(l, batch, s.Inputs[split.Table].Schema, maxRows, maxBytes)
				if err = reader.Read(ctx, *split, out); err == nil {
					err = out.Flush()
				}
				if err != nil {
					return fmt.Errorf("read %s: %w", l.feed, err)
				}
			}
		})
	}
	return g.Wait()
}

func (f *feed) String() string {
	if f.role == roleSource {
		return "the source's " + f.name
	}
	return "the target's " + f.name
}

// lane is the [connector.Sink] of one reader.
type lane struct {
	ctx      context.Context
	pass     pass
	throttle channel.Gate
	pipe     *mapping.Pipe
	hasher   hasher
	feed     *feed
	narrowed hostabi.Batch
}

func (l *lane) Send(b *hostabi.Batch) (*hostabi.Batch, error) {
	if err := l.throttle.Wait(l.ctx, b.Rows, b.Size()); err != nil {
		return nil, err
	}
	l.pass.read(l.feed, b.Rows, b.Size())
	out, filtered, err := l.pipe.Process(l.ctx, l.feed.index, b, func(plugin string, b *hostabi.Batch, row int, reason string) error {
		return l.pass.dirty(l.feed, fmt.Sprintf("%s  in %s, at the plugin %s: %s", showBatchRow(b, row), l.feed, plugin, reason))
	})
	if whole := out; err == nil && l.feed.narrowing != nil {
		out = &l.narrowed
		err = l.feed.narrowing.apply(whole, out, func(row int, reason string) error {
			return l.pass.dirty(l.feed, fmt.Sprintf("%s  in %s: %s", showBatchRow(whole, row), l.feed, reason))
		})
	}
	if err != nil {
		return nil, err
	}
	return b, l.pass.rows(&l.hasher, l.feed, out, filtered)
}

func (l *lane) Reject(cells [][]byte, reason string) error {
	names := l.feed.side.Inputs[l.feed.index].Schema.Names()
	return l.pass.dirty(l.feed, fmt.Sprintf("%s  in %s: %s", showCells(names, cells), l.feed, reason))
}
