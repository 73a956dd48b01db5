package link

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// farSource is the real source, with the tables that it has described.
type farSource struct {
	connector.Source
	mu     sync.Mutex
	tables []connector.Table
}

// able gives a handler the source as one of its optional interfaces.
func able[I, Q, A any](handler func(context.Context, I, Q) (A, error)) func(*visit, *farSource, Q) (A, error) {
	return func(v *visit, s *farSource, q Q) (a A, err error) {
		if source, ok := s.Source.(I); ok {
			return handler(v.ctx, source, q)
		}
		return a, errMalformed
	}
}

func serveSources(srv *server) {
	handle(srv, askObjects, able(func(ctx context.Context, s connector.Catalog, known quiz[ownDatabase, bool]) (a objects, err error) {
		wanted := known.callback(&a.Guessed, func(q ownDatabase) bool { return q.Own == q.Database })
		a.Own, a.Objects, err = s.Objects(ctx, func(own, database string) bool { return wanted(ownDatabase{own, database}) })
		return a, err
	}))
	handle(srv, askTables, func(v *visit, s *farSource, feeds *job.Writer) ([]table, error) { return s.describe(v.ctx, feeds) })
	handle(srv, askDefinitions, defineSpan)
	handle(srv, askSplits, cutSome)
	handle(srv, askSince, func(v *visit, s *farSource, q narrowing) (string, error) { return s.since(v.ctx, q) })
	handle(srv, askSnapshot, able(func(ctx context.Context, s connector.Snapshotter, readers int) (none, error) {
		return none{}, s.Snapshot(ctx, readers)
	}))
	handle(srv, askPin, able(func(ctx context.Context, s connector.Pinner, readers int) (connector.Position, error) {
		return s.Pin(ctx, readers)
	}))
	handle(srv, askSteady, able(func(_ context.Context, s connector.Steadier, _ none) (bool, error) { return s.Steady(), nil }))
	handle(srv, askPressure, able(func(ctx context.Context, s connector.Gauge, _ none) (string, error) { return s.Pressure(ctx) }))
	handle(srv, askReader, func(v *visit, s *farSource, w window) (none, error) {
		reader, err := s.Open(v.ctx)
		if err == nil {
			v.then = (&farReader{visit: v, source: s, reader: reader, window: w}).run
		}
		return none{}, err
	})
}

func (s *farSource) describe(ctx context.Context, feeds *job.Writer) ([]table, error) {
	if feeder, ok := s.Source.(connector.Feeder); ok && feeds != nil {
		feeder.Feeds(*feeds)
	}
	tables, err := s.Tables(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables = tables
	described := make([]table, len(tables))
	for i, t := range tables {
		described[i] = table{t, t.Definition != nil, t.Spool != nil}
		described[i].Definition, described[i].Spool = nil, nil
	}
	return described, nil
}

// table returns one that has been described, and has it spooled from now on if asked to.
func (s *farSource) table(index int, spool bool) (connector.Table, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if index < 0 || index >= len(s.tables) {
		return connector.Table{}, false
	}
	t := &s.tables[index]
	if spool && t.Spool != nil {
		t.Spool()
		t.Spool = nil
	}
	return *t, true
}

func (s *farSource) since(ctx context.Context, q narrowing) (string, error) {
	marker, able := s.Source.(connector.Marker)
	if _, known := s.table(q.Table, false); !known || !able {
		return "", errMalformed
	}
	return marker.Since(ctx, q.Table, q.Mark)
}

// restore brings a new source to where the last one was when the link was cut, but for its snapshot.
func (s *farSource) restore(ctx context.Context, p *plan) error {
	if p.Tables == nil {
		return nil
	}
	tables, err := s.describe(ctx, p.Feeds)
	if err != nil {
		return err
	}
	for i, was := range p.Tables {
		if len(tables) != len(p.Tables) || tables[i].Resumable != was.Resumable || !reflect.DeepEqual(tables[i].Schema, was.Schema) {
			return fmt.Errorf("%s has changed while the link to its site was down; run the job again", was.Name)
		}
	}
	for index, mark := range p.Marks {
		if _, err := s.since(ctx, narrowing{index, mark}); err != nil {
			return err
		}
	}
	return nil
}
