package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

// site is one of a writer's connections.
type site struct {
	index  int
	server *server
	// bare, if set, is server with no database, for as long as the URL's does not exist.
	bare *server
	// own runs our own statements, in a session that the user's have not touched.
	own line
	// book is the ledger on its server, once the job is claimed.
	book *book
	// poller reads a pipeline's progress, for whoever holds polling.
	poller  line
	polling sync.Mutex
	// failover is set for a pipeline with standbys, and then gives the servers in place of the two above.
	failover *targetFailover

	// meet sets the rest, and then met.
	met             atomic.Bool
	identity, label string
	// database is the one that unqualified names are in, or "".
	database string
	// foldsCase says that the server ignores the case of table names.
	foldsCase, mariaDB, loads bool
}

func newSite(s *server, index int, native bool) *site {
	at := &site{index: index, server: s}
	at.own.setUp = func(ctx context.Context, c *session) error { return makeNeutral(ctx, c, native) }
	if native {
		at.bare = &server{log: s.log, statements: s.statements}
		for _, a := range s.candidates {
			at.bare.candidates = append(at.bare.candidates, a.withoutDatabase())
		}
	}
	return at
}

func (a *address) withoutDatabase() *address {
	bare := *a
	bare.config = a.config.Clone()
	bare.config.DBName = ""
	return &bare
}

// makeNeutral lets a session take a definition as another server printed it.
func makeNeutral(ctx context.Context, c *session, native bool) error {
	settings := "SET SESSION autocommit = 1, time_zone = '+00:00', sql_safe_updates = 0, sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'"
	if !native {
		return c.exec(ctx, settings)
	}
	if err := c.exec(ctx, settings+", foreign_key_checks = 0"); err != nil {
		return err
	}
	// Some servers lack these, or keep them for administrators. Each only lets
	// through a definition that the source has already accepted.
	for _, setting := range []string{"explicit_defaults_for_timestamp = 1", "innodb_strict_mode = 0", "restrict_fk_on_non_standard_key = 0"} {
		if err := c.exec(ctx, "SET SESSION "+setting); err != nil && !declined(err) {
			return err
		}
	}
	return nil
}

// meet connects to each site that it has not yet, and learns what the server is.
func (t *Target) meet(ctx context.Context) error {
	if t.sites[len(t.sites)-1].met.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.sites {
		if s.met.Load() {
			continue
		}
		if err := s.meet(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) meet(ctx context.Context) error {
	var l line
	defer l.Close()
	c, err := l.reach(ctx, s)
	if err != nil {
		return err
	}
	if s.failover != nil {
		s.server.chosen = s.server.candidates[0]
	} else if s.server.chosen == nil {
		s.server.chosen = s.server.candidates[slices.Index(s.bare.candidates, s.bare.chosen)]
	} else if s.bare != nil {
		s.bare.chosen = s.bare.candidates[slices.Index(s.server.candidates, s.server.chosen)]
	}
	r, err := c.row(ctx, "SELECT DATABASE() AS own, @@lower_case_table_names AS folds, VERSION() AS version, @@local_infile AS loads")
	if err != nil && !declined(err) {
		return err
	}
	s.label, s.database = s.server.chosen.String(), cmp.Or(r["own"], s.server.chosen.config.DBName)
	if s.failover != nil {
		s.label, s.database = s.failover.label, s.failover.database
	}
	s.foldsCase, s.mariaDB, s.loads = numberOr(r["folds"], 0) != 0, strings.Contains(r["version"], "MariaDB"), r["loads"] == "1" && !c.noLoad
	s.identity, err = c.identity(ctx)
	s.met.Store(err == nil)
	return err
}

// fold returns the same for any two names that the server takes for one.
func (s *site) fold(n job.Name) job.Name {
	if s.foldsCase {
		return job.Name{Database: strings.ToLower(n.Database), Table: strings.ToLower(n.Table)}
	}
	return n
}

// line is a link of a target. Once the job is claimed, its sessions are
// enlisted, so that one which hangs can be ended.
type line struct {
	link
	// book and thread are those of an enlisted session.
	book   *book
	thread string
}

func (l *line) reach(ctx context.Context, s *site) (*session, error) {
	server, bare, err := s.inUse(ctx)
	if err != nil {
		return nil, err
	}
	if l.session == nil || l.server != server && l.server != bare {
		l.book = nil
		_, err := l.to(ctx, server)
		if bare != nil && is(err, errUnknownDatabase) {
			_, err = l.to(ctx, bare)
		}
		if s.failover.connected(server, err); err != nil {
			return nil, err
		}
	}
	if s.book != nil && l.book != s.book {
		thread, err := s.book.enlist(ctx, l.session)
		if err != nil {
			_ = l.Close()
			return nil, fmt.Errorf("%s: %w", s.label, err)
		}
		l.book, l.thread = s.book, thread
	}
	return l.session, nil
}

// drop closes the session after a failure. The server may not hear of it.
func (l *line) drop() {
	if l.session != nil && l.book != nil {
		l.book.abandon(l.thread)
	}
	_ = l.Close()
}

// withOwn runs work on the site's own session, which it drops if work fails.
func (t *Target) withOwn(ctx context.Context, s *site, work func(*session) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, err := s.own.reach(ctx, s)
	if err == nil && s.book != nil {
		err = s.book.reap(ctx, c)
	}
	if err == nil {
		err = work(c)
	}
	if err != nil {
		s.own.drop()
	}
	return err
}
