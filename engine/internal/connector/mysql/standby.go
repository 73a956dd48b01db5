package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

var errReadOnlyServer = errors.New("the server is read-only")

// writableServerSQL does not ask about super_read_only, which sets read_only too. A later MariaDB has words in place of numbers.
const writableServerSQL = "(CONCAT(@@global.read_only) IN ('0', 'OFF') AND NOT @@global.innodb_read_only)"

// targetFailover chooses among a target's primary and its standbys. A nil one, of a target with no standby, does nothing.
//
// A standby may lack the last commits. So after a move, nothing is written until the job's progress has been read there.
type targetFailover struct {
	site      *site
	ledger    *ledger
	log       *slog.Logger
	heartbeat job.Heartbeat
	// label and database are the site's.
	label, database string
	wires           wires

	// choosing is held while a choice is made.
	choosing sync.Mutex
	mu       sync.Mutex
	// job is the one whose progress decides between servers, and book is set once it is claimed.
	job  string
	book *book
	// began is when the claim was made, in microseconds since 1970.
	began int64
	// current is nil until the first choice. Each move makes a new one, so that lines connect anew.
	current *seat
	// doubted says that the next connection must choose again. failures counts those in a row that have failed.
	doubted  bool
	failures int
	// read says that the job's progress has been read from current.
	read      bool
	stopWatch func()
}

// seat is one of the candidates, as a site's two servers.
type seat struct {
	index        int
	server, bare *server
}

func (s *seat) has(at *server) bool { return s != nil && (at == s.server || at == s.bare) }

func newTargetFailover(s *site, l *ledger, heartbeat job.Heartbeat) (*targetFailover, error) {
	f := &targetFailover{site: s, ledger: l, log: s.server.log, heartbeat: heartbeat, doubted: true}
	var labels []string
	for _, a := range s.server.candidates {
		labels, f.database = append(labels, a.String()), cmp.Or(f.database, a.config.DBName)
		if a.config.DBName != "" && a.config.DBName != f.database {
			return nil, fmt.Errorf("the standby %s must name the same database as its primary, %s", a, f.database)
		}
	}
	for _, a := range slices.Concat(s.server.candidates, s.bare.candidates) {
		a.config.DialFunc = f.wires.keep(dialerOf(a))
	}
	f.label = strings.Join(labels, " or ")
	return f, nil
}

func (f *targetFailover) seat(index int) *seat {
	only := func(s *server) *server {
		return &server{log: s.log, statements: s.statements, candidates: s.candidates[index : index+1], chosen: s.candidates[index]}
	}
	return &seat{index, only(f.site.server), only(f.site.bare)}
}

// inUse returns the site's server, and the same with no database.
func (s *site) inUse(ctx context.Context) (server, bare *server, err error) {
	f := s.failover
	if f == nil {
		return s.server, s.bare, nil
	}
	f.choosing.Lock()
	defer f.choosing.Unlock()
	f.mu.Lock()
	current, doubted, id, b := f.current, f.doubted, f.job, f.book
	f.mu.Unlock()
	if doubted {
		if current, err = f.choose(ctx, current, id, b); err != nil {
			return nil, nil, err
		}
		f.mu.Lock()
		f.read = f.read && current == f.current
		f.current, f.doubted, f.failures = current, id != f.job, 0
		f.mu.Unlock()
	}
	return current.server, current.bare, nil
}

// locked runs change under the lock, unless f is nil.
func (f *targetFailover) locked(change func()) {
	if f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		change()
	}
}

// consider names the job to choose by, unless there is one.
func (f *targetFailover) consider(id string) {
	f.locked(func() {
		if f.job == "" {
			f.job, f.doubted = id, true
		}
	})
}

// reconsider names the job that is about to be claimed.
func (f *targetFailover) reconsider(id string) {
	f.locked(func() { f.job, f.book, f.began, f.doubted = id, nil, 0, f.doubted || f.job != id })
}

func (f *targetFailover) claimed(b *book, at *server) {
	f.locked(func() {
		f.book, f.read = b, f.current.has(at)
		f.startWatch()
	})
}

func (f *targetFailover) progressRead(id string, from *server) {
	f.locked(func() { f.read = f.read || id == f.job && f.current.has(from) })
}

// connected notes how a try at connecting has ended. A server that is full is still there.
func (f *targetFailover) connected(to *server, err error) {
	f.locked(func() {
		switch {
		case !f.current.has(to):
		case err == nil || is(err, errTooManyConnections):
			f.failures = 0
		case interrupted(err):
			f.failures++
			f.doubted = f.doubted || f.failures >= f.heartbeat.Failures && !f.heartbeat.NoSwitch
		}
	})
}

// admit says why a session may not write.
func (f *targetFailover) admit(c *session) (err error) {
	f.locked(func() {
		if a := f.current.server.chosen; !f.read || c.config.Addr != a.config.Addr {
			err = fmt.Errorf("%w: the target has moved to %s, where its progress must be read again", connector.ErrInterrupted, a)
		}
	})
	return err
}

// writableSQL is a condition that the server is one to stay with.
func (f *targetFailover) writableSQL() string {
	if f == nil {
		return "TRUE"
	}
	return writableServerSQL
}

// readOnly reports whether err says that the server takes no writes.
func readOnly(err error) bool {
	const errForbiddenByOption, errReadOnlyMode = 1290, 1836
	return errors.Is(err, errReadOnlyServer) || is(err, errReadOnlyMode) || is(err, errForbiddenByOption) && strings.Contains(err.Error(), "--") && strings.Contains(err.Error(), "read")
}

// classify is the function of that name for a write. A pipeline outlasts a server that turns read-only.
func (t *Target) classify(err error) error {
	if t.env.Follow == nil || !readOnly(err) {
		return classify(err)
	}
	f := t.sites[0].failover
	f.locked(func() { f.doubted = true })
	return fmt.Errorf("%w: %w", connector.ErrInterrupted, err)
}

// Endpoint reaches the server in use and no other. Until one has answered, that is the first.
func (t *Target) Endpoint() job.Endpoint {
	s := t.sites[0]
	a := s.server.candidates[0]
	if s.met.Load() {
		a = s.server.chosen
	}
	s.failover.locked(func() {
		if s.failover.current != nil {
			a = s.failover.current.server.chosen
		}
	})
	database := a.config.DBName
	if s.failover != nil {
		database = s.failover.database
	}
	address := "mysql://" + a.config.Addr + "/" + strings.ReplaceAll(url.QueryEscape(database), "+", "%20")
	if a.parameters != "" {
		address += "?" + a.parameters
	}
	return job.Endpoint{URLs: []string{address}, User: a.config.User, Password: a.config.Passwd, Site: t.options.Connections[0].Site}
}

// choose returns the writable server whose progress is furthest: of equals, current or else the first.
// If the job is claimed, the claim moves with it.
func (f *targetFailover) choose(ctx context.Context, current *seat, id string, b *book) (*seat, error) {
	n := len(f.site.server.candidates)
	seats, ranks, reasons := make([]*seat, n), make([][]int64, n), make([]error, n)
	var all sync.WaitGroup
	for i := range seats {
		if seats[i] = f.seat(i); current != nil && current.index == i {
			seats[i] = current
		}
		all.Go(func() { ranks[i], reasons[i] = f.examine(ctx, seats[i], id) })
	}
	all.Wait()
	best := -1
	for i := range seats {
		if is(reasons[i], errAccessDenied, errAccessDeniedNoPass) && current == nil && best < 0 {
			return nil, reasons[i]
		}
		if reasons[i] == nil && (best < 0 || slices.Compare(ranks[i], ranks[best]) > 0 || seats[i] == current && slices.Equal(ranks[i], ranks[best])) {
			best = i
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case best < 0 && current == nil && !slices.ContainsFunc(reasons, func(err error) bool { return errors.Is(err, errReadOnlyServer) || errors.Is(err, errStillApplying) }):
		return nil, neverReached(errors.Join(reasons...))
	case best < 0:
		return nil, fmt.Errorf("%w: no server of the target is writable: %s", connector.ErrInterrupted, strings.ReplaceAll(errors.Join(reasons...).Error(), "\n", "; "))
	case seats[best] == current:
		return current, nil
	}
	to := seats[best].server.chosen
	if b != nil {
		if err := f.carryClaim(ctx, seats[best], b); readOnly(err) {
			return nil, fmt.Errorf("%w: %s: %w", connector.ErrInterrupted, to, err)
		} else if err != nil {
			return nil, fmt.Errorf("claim the job on %s: %w", to, err)
		}
	}
	left := 0
	if current != nil {
		left = current.index
	}
	if left != best {
		why := cmp.Or(reasons[left], fmt.Errorf("%s is behind it with this job", seats[left].server.chosen))
		f.log.Warn(fmt.Sprintf("the target is now %s: %v", to, why))
	}
	return seats[best], nil
}
