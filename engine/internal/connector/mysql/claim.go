package mysql

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// Claim implements [connector.Ledger].
func (t *Target) Claim(ctx context.Context, id string) error {
	if id == "" || len(id) > maxJobBytes {
		return fmt.Errorf("a job's name must have 1 to %d bytes to keep progress, not %d", maxJobBytes, len(id))
	}
	t.sites[0].failover.reconsider(id)
	servers, err := t.servers(ctx)
	if err != nil {
		return classify(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	l := &t.ledger
	l.job, l.token, l.books = "", connector.Token{}, nil
	l.jobLock, l.runLock = l.lockOf(id), "millrace."+rand.Text()
	if l.shared = t.env.Token != nil; l.shared {
		l.token = *t.env.Token
		l.runLock = l.lockOf(fmt.Sprint(id, "\x00", l.token.Generation, ".", l.token.Attempt))
	}
	for _, server := range servers {
		b := &book{ledger: l, site: server, log: t.env.Log}
		l.books = append(l.books, b)
		for _, s := range t.sites {
			if s.identity == server.identity {
				s.book = b
			}
		}
	}
	err = l.claim(ctx, id)
	if err == nil && t.env.Marking != nil {
		err = t.beginMarking(ctx, servers[0].own.session)
	}
	if err != nil {
		for _, s := range servers {
			s.own.drop()
		}
		if t.sites[0].failover != nil {
			return t.classify(err)
		}
		return classify(err)
	}
	l.job = id
	t.sites[0].failover.claimed(t.sites[0].book, t.sites[0].own.server)
	return nil
}

// Joinable implements [connector.Joinable].
func (*Target) Joinable() {}

func (l *ledger) lockOf(id string) string {
	digest := sha256.Sum256([]byte(strings.ToLower(l.schema) + "\x00" + id))
	return "millrace." + hex.EncodeToString(digest[:16])
}

// joined reports whether another has stored the run's token.
func (l *ledger) joined() bool { return l.shared && l.stored != l.runLock }

// claim holds the guard on every server at once, so that of two runs one wins on all of them.
func (l *ledger) claim(ctx context.Context, id string) error {
	found := map[*book]connector.Token{}
	// A token that has lost on one server must disturb none.
	look := func(b *book, c *session) (err error) {
		if l.shared {
			found[b], err = b.admitted(ctx, c, id)
		}
		return err
	}
	var highest int64
	seize := func(b *book, c *session) (err error) {
		if !l.holds(found[b]) {
			found[b], err = b.seize(ctx, c, id)
		}
		if highest = max(highest, found[b].Generation); err != nil {
			return err
		}
		return b.learnEngines(ctx, c)
	}
	store := func(b *book, c *session) error {
		if l.holds(found[b]) {
			return b.join(ctx, c, id)
		}
		if !l.shared {
			l.token = connector.Token{Generation: highest + 1}
		}
		l.stored = l.runLock
		return b.advance(ctx, c, id)
	}
	for _, step := range []func(*book, *session) error{look, seize, store} {
		for _, b := range l.books {
			c, err := b.site.own.reach(ctx, b.site)
			if err == nil {
				err = step(b, c)
			}
			if err != nil {
				return fmt.Errorf("claim the job on %s: %w", b.site.label, err)
			}
		}
	}
	return nil
}

// holds reports whether a stored token is the one that the run was given.
func (l *ledger) holds(stored connector.Token) bool { return l.shared && stored == l.token }

// storedToken returns the job's, or zero. It waits for no lock.
func (l *ledger) storedToken(ctx context.Context, c *session, id string) (connector.Token, error) {
	if there, err := l.exists(ctx, c); !there {
		return connector.Token{}, err
	}
	r, err := c.row(ctx, "SELECT generation, attempt FROM "+l.table(jobsTable)+" WHERE job = "+bytesLiteral(id))
	return r.token(), l.explain(err)
}

func (r record) token() connector.Token {
	return connector.Token{Generation: wide(r["generation"]), Attempt: wide(r["attempt"])}
}

// wide reads a BIGINT, and NULL as 0.
func wide(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// admitted is [ledger.storedToken], but fails if the run has a token already, and that is the earlier.
func (l *ledger) admitted(ctx context.Context, c *session, id string) (connector.Token, error) {
	stored, err := l.storedToken(ctx, c, id)
	if err == nil && l.token != (connector.Token{}) && stored.Compare(l.token) > 0 {
		err = connector.ErrFenced
	}
	return stored, err
}

// seize takes the guard, makes the system tables, and returns the job's token.
func (b *book) seize(ctx context.Context, c *session, id string) (connector.Token, error) {
	err := b.guard(ctx, c, func() error {
		// A later run may have come meanwhile, and be the one that holds the guard.
		if _, err := b.admitted(ctx, c, id); err != nil {
			return err
		}
		return b.evictIdleGuard(ctx, c, b.jobLock)
	})
	if err == nil {
		err = b.establish(ctx, c)
	}
	if err != nil {
		return connector.Token{}, err
	}
	return b.admitted(ctx, c, id)
}

func (b *book) learnEngines(ctx context.Context, c *session) error {
	found, err := c.listing(ctx, b.schema, []string{jobsTable, progressTable})
	b.transactional = found.find(jobsTable).facts["transactional"] == "YES" && found.find(progressTable).facts["transactional"] == "YES"
	return err
}

// join stands in for [book.advance] where the token is stored already. It gives up the guard, if seize has taken that.
func (b *book) join(ctx context.Context, c *session, id string) error {
	if err := b.site.failover.adopt(ctx, c, b, id); err != nil {
		return err
	}
	return b.release(ctx, c)
}

// overtake puts the run's next write of entries after every earlier one, where that may have been
// another process's on another server.
func (t *Target) overtake(ctx context.Context, entries []connector.Entry) error {
	l := &t.ledger
	if !l.shared || len(l.books) == 1 {
		return nil
	}
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = bytesLiteral(e.Key)
	}
	for _, query := range listSQL(l.latestSQL(l.job)+" AND entry IN (", keys, ", ", ")") {
		for _, b := range l.books {
			if err := t.withOwn(ctx, b.site, func(c *session) error { return l.pass(ctx, c, query) }); err != nil {
				return fmt.Errorf("read progress on %s: %w", b.site.label, err)
			}
		}
	}
	return nil
}

// latestSQL selects the last write under the run's token.
func (l *ledger) latestSQL(id string) string {
	return fmt.Sprintf("SELECT MAX(sequence) AS latest FROM %s WHERE job = %s AND generation = %d AND attempt = %d",
		l.table(progressTable), bytesLiteral(id), l.token.Generation, l.token.Attempt)
}

// pass moves the sequence past what a query like [ledger.latestSQL] gives.
func (l *ledger) pass(ctx context.Context, c *session, query string) error {
	r, err := c.row(ctx, query)
	if behind := wide(r["latest"]) - l.sequence.Load(); behind > 0 {
		l.sequence.Add(behind)
	}
	return l.explain(err)
}

// Generation implements [connector.Fence]. It asks every address, and needs an answer from one of each connection.
func (t *Target) Generation(ctx context.Context, id string) (int64, error) {
	var highest int64
	for _, s := range t.sites {
		generation, err := connector.HighestGeneration(s.server.candidates, func(a *address) (int64, error) { return t.generationAt(ctx, a, id) })
		if err != nil {
			if !s.met.Load() {
				err = neverReached(err)
			}
			return 0, classify(fmt.Errorf("read the job's generation: %w", err))
		}
		highest = max(highest, generation)
	}
	return highest, nil
}

func (t *Target) generationAt(ctx context.Context, a *address, id string) (int64, error) {
	plain := &server{log: t.env.Log}
	c, err := plain.open(ctx, a)
	if is(err, errUnknownDatabase) {
		c, err = plain.open(ctx, a.withoutDatabase())
	}
	if err != nil {
		return 0, err
	}
	defer c.Close()
	token, err := t.ledger.storedToken(ctx, c, id)
	return token.Generation, err
}
