package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

var errNotWritable = errors.New("it is read-only")

// writable passes over a standby, and a primary that has been told to take no writes.
func writable(ctx context.Context, c *session) error {
	r, err := c.row(ctx, "SHOW transaction_read_only")
	if err == nil && r["transaction_read_only"] == "on" {
		return errNotWritable
	}
	return err
}

// standbys moves a target that takes changes among its server's candidates. Other targets have none, and their nil does nothing.
type standbys struct {
	server    *server
	ledger    *ledger
	heartbeat job.Heartbeat
	// moved is the server in use, once that is not the first one chosen. read is where progress was last read or claimed.
	moved, read atomic.Pointer[address]

	// mu lets one connect at a time judge the server, and guards failures.
	mu       sync.Mutex
	failures int
}

func (s *standbys) current() *address {
	if a := s.moved.Load(); a != nil {
		return a
	}
	return s.server.chosen
}

// left reports whether c is to a server that is no longer in use.
func (s *standbys) left(c *session) bool { return s != nil && c.address != s.current() }

// readOn records that the run has learnt its progress from c's server.
func (s *standbys) readOn(c *session) {
	if s != nil {
		s.read.Store(c.address)
	}
}

// ready keeps writes off a new server until the run has read its progress there, since it may lack the latest commits.
func (s *standbys) ready(c *session) error {
	if s == nil || s.read.Load() == c.address {
		return nil
	}
	return fmt.Errorf("%w: the target has moved to %s", connector.ErrInterrupted, c.address)
}

// connect follows the first that has succeeded.
func (s *standbys) connect(ctx context.Context) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := s.current()
	c, err := s.try(ctx, from)
	readOnly := errors.Is(err, errNotWritable)
	switch {
	case err == nil:
		s.failures = 0
		return c, nil
	case ctx.Err() != nil || !readOnly && !interrupted(err):
		return nil, err
	case is(err, errTooManySessions): // it is there, and may be serving others
		s.failures = 0
		return nil, err
	}
	failures := []error{err}
	if s.failures++; readOnly || !s.heartbeat.NoSwitch && s.failures >= s.heartbeat.Failures {
		for _, a := range s.server.candidates {
			if a == from {
				continue
			}
			if c, err = s.try(ctx, a); err == nil {
				s.server.log.Warn(fmt.Sprintf("the target moves to %s: %v", a, failures[0]))
				s.failures = 0
				s.moved.Store(a)
				return c, nil
			}
			failures = append(failures, err)
		}
	}
	return nil, fmt.Errorf("%w: %w", connector.ErrInterrupted, errors.Join(failures...))
}

// try connects to a server that takes writes, and gives it the run's claim.
func (s *standbys) try(ctx context.Context, a *address) (*session, error) {
	c, err := s.server.open(ctx, a)
	if err != nil {
		return nil, err
	}
	if err = writable(ctx, c); err == nil && s.ledger.claimed() && s.ledger.clocked {
		err = s.ledger.reclaim(ctx, c)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("%s: %w", a, err)
	}
	return c, nil
}

// reclaim repeats the run's claim on a server that has only an earlier one.
func (l *ledger) reclaim(ctx context.Context, c *session) error {
	if err := l.establish(ctx, c); err != nil {
		return err
	}
	return l.raise(ctx, c, l.job)
}

// Endpoint returns one that reaches the server in use and no other. Until the target has connected, it is the job's own.
func (t *Target) Endpoint() job.Endpoint {
	s, e := t.sites[0], t.options.Connections[0].Endpoint
	a := s.chosen
	if s.standbys != nil {
		a = s.standbys.current()
	}
	if a != nil {
		e.URLs = []string{a.url}
	}
	return e
}
