// Package link reads a source, its log and its attached files by way of a process at the source's site.
//
// The near end has a stand-in for each, which the runners use as they would the real one. The far end makes
// the real one when it is first asked about it, and has nothing that the near end could not make it anew from.
// So a cut is an [connector.ErrInterrupted] like any other, and the same call can be made again.
//
// Rows stream ahead of their use, within a window that only the target's commits move on.
package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// Reach gives a session to a fresh process at a site, on which the other end has called [Serve]. An error that
// wraps [wire.ErrLost] may pass, and any other is final. Once it has returned a session, ctx outlasts that.
type Reach func(ctx context.Context, site string) (*wire.Session, error)

// Sites is the near end of a process's links, of which it has one for each site. It is safe for concurrent use.
type Sites struct {
	here   string
	reach  Reach
	log    *slog.Logger
	window window
	// ids numbers what the far ends hold.
	ids       atomic.Int64
	raw, wire atomic.Int64
	life      context.Context
	end       context.CancelFunc

	mu     sync.Mutex
	routes map[string]*route
}

// window bounds what a far reader has sent and the target has yet to commit. Bytes are before compression.
type window struct{ Batches, Bytes int64 }

// route is the way to one site.
type route struct {
	// turn lets one caller at a time at session.
	turn    chan struct{}
	session *wire.Session
}

// New connects to nothing. here is the site of this process.
func New(here string, reach Reach, log *slog.Logger) *Sites {
	// At 100 ms of round trip, this is 160 MiB or 1,280 commits a second for each channel.
	s := &Sites{here: here, reach: reach, log: log, window: window{Batches: 128, Bytes: 16 << 20}, routes: map[string]*route{}}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Far implements [connector.Sites].
func (s *Sites) Far(site string) bool { return site != "" && !strings.EqualFold(site, s.here) }

// Traffic returns the bytes that have arrived so far: as they are once decompressed, and as they travelled.
func (s *Sites) Traffic() (raw, wire int64) { return s.raw.Load(), s.wire.Load() }

// Close ends every link, and so all that the far ends have open.
func (s *Sites) Close() error {
	s.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.routes {
		if r.turn <- struct{}{}; r.session != nil {
			_ = r.session.Close() // it never fails
		}
		<-r.turn
	}
	return nil
}

// session returns the one to a site, which is new if the last is lost.
func (s *Sites) session(ctx context.Context, site string) (*wire.Session, error) {
	s.mu.Lock()
	r := s.routes[site]
	if r == nil {
		r = &route{turn: make(chan struct{}, 1)}
		s.routes[site] = r
	}
	s.mu.Unlock()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.life.Err() != nil {
		return nil, errors.New("the link is closed")
	} else if r.session != nil && r.session.Context().Err() == nil {
		return r.session, nil
	}
	// The session is shared, and must not end with the call that happened to need it first.
	dialling, cancel := context.WithCancel(s.life)
	stop := context.AfterFunc(ctx, cancel)
	session, err := s.reach(dialling, site)
	if stop(); err != nil {
		cancel()
		return nil, err
	}
	context.AfterFunc(session.Context(), cancel)
	if r.session != nil {
		_ = r.session.Close() // it has ended
		s.log.Info(fmt.Sprintf("the link to the site %s is back", site))
	}
	r.session = session
	return session, nil
}

// broken explains an error of the link itself.
func broken(ctx context.Context, site string, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, wire.ErrLost):
		return fmt.Errorf("%w: the link to the site %s: %w", connector.ErrInterrupted, site, err)
	default:
		return fmt.Errorf("the link to the site %s: %w", site, err)
	}
}
