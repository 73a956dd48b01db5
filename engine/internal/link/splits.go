package link

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

const (
	askSplits = call[[]cutting, [][]connector.Split]("link.splits")
	// One answer has at most mostCuttings, and gets no more after cuttingTime, so that a cut loses little work.
	mostCuttings = 256
	cuttingTime  = time.Second
)

type cutting struct {
	Table, Channels int
	Spool           bool
}

// ExpectSplits implements [connector.Forecaster].
func (s *source) ExpectSplits(tables []int) {
	s.locked(func() { s.expected, s.cut = slices.Clone(tables), nil })
}

// Splits implements [connector.Source]. It has no table cut on a guess, since a snapshot counts on the splits being read.
func (s *source) Splits(ctx context.Context, table, channels int) (splits []connector.Split, err error) {
	var q []cutting
	s.locked(func() {
		q = []cutting{{table, channels, s.spooled[table]}}
		splits = s.cut[q[0]]
		if delete(s.cut, q[0]); splits != nil {
			return
		} else if at := slices.Index(s.expected, table); at >= 0 {
			for _, next := range s.expected[at+1 : min(at+mostCuttings, len(s.expected))] {
				q = append(q, cutting{next, channels, s.spooled[next]})
			}
		}
	})
	if splits != nil {
		return splits, nil
	}
	all, err := askSplits.ask(ctx, s.remote, q)
	if err != nil {
		return nil, err
	} else if len(all) == 0 || len(all) > len(q) {
		return nil, broken(ctx, s.site, errMalformed)
	}
	s.locked(func() {
		if at := slices.Index(s.expected, table); at >= 0 {
			s.expected, s.cut = s.expected[min(at+len(all), len(s.expected)):], map[cutting][]connector.Split{}
			for i := 1; i < len(all); i++ {
				s.cut[q[i]] = all[i]
			}
		}
	})
	return all[0], nil
}

// cutSome answers for the first table, and as many of the others as it soon can.
func cutSome(v *visit, s *farSource, q []cutting) (all [][]connector.Split, err error) {
	for start := time.Now(); len(all) < len(q) && (all == nil || time.Since(start) < cuttingTime); {
		c := q[len(all)]
		if _, ok := s.table(c.Table, c.Spool); !ok {
			return nil, errMalformed
		}
		splits, err := s.Splits(v.ctx, c.Table, c.Channels)
		if err != nil && all == nil {
			return nil, err
		} else if err != nil {
			break // it is for when that table is asked for
		}
		all = append(all, splits)
	}
	return all, nil
}
