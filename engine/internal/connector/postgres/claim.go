package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// beginExcluding starts a transaction that keeps other runs waiting, which the server ends if this process stops dead.
const beginExcluding = beginWriting + "SET LOCAL idle_in_transaction_session_timeout = '3s';"

// Claim implements [connector.Ledger].
func (t *Target) Claim(ctx context.Context, job string) (err error) {
	if t.ledger.job = ""; job == "" {
		return errors.New("a job needs a name to keep progress")
	}
	if err = t.Install(ctx); err == nil {
		err = t.control.use(ctx, t.sites[0].server, func(c *session) error {
			t.sites[0].standbys.readOn(c)
			if t.given == nil {
				return t.ledger.claimNext(ctx, c, job)
			}
			t.ledger.token = *t.given
			return t.ledger.claimGiven(ctx, c, job)
		})
	}
	if err != nil {
		return fmt.Errorf("claim the job: %w", err)
	}
	t.ledger.job = job
	return nil
}

// Joinable implements [connector.Joinable].
func (*Target) Joinable() {}

func (l *ledger) claimNext(ctx context.Context, c *session, job string) error {
	least := "1"
	if l.clocked {
		least = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
	}
	return c.within(ctx, beginExcluding+l.lock("xact_lock", lockCommit, job), func() error {
		r, err := c.row(ctx, "INSERT INTO "+l.table(jobsTable)+" AS j VALUES ($1, "+least+`, 0)
			ON CONFLICT (job) DO UPDATE SET generation = greatest(j.generation + 1, excluded.generation), attempt = 0 RETURNING generation, attempt`, job)
		if l.token = r.token(); err != nil {
			return err
		}
		return l.endEarlier(ctx, c, job)
	})
}

// claimGiven takes no lock unless it has an earlier token to replace.
func (l *ledger) claimGiven(ctx context.Context, c *session, job string) error {
	stored, err := l.storedToken(ctx, c, job)
	if err == nil && stored.Compare(l.token) < 0 {
		if err = l.raise(ctx, c, job); err == nil {
			stored, err = l.storedToken(ctx, c, job)
		}
	}
	if err == nil && stored != l.token {
		return connector.ErrFenced
	}
	return err
}

// raise stores the run's token in place of an earlier one. A later one stays, and fences the run.
func (l *ledger) raise(ctx context.Context, c *session, job string) error {
	return c.within(ctx, beginExcluding+l.lock("xact_lock", lockCommit, job), func() error {
		taken, err := c.row(ctx, "INSERT INTO "+l.table(jobsTable)+` AS j VALUES ($1, $2, $3) ON CONFLICT (job)
			DO UPDATE SET generation = excluded.generation, attempt = excluded.attempt
			WHERE (j.generation, j.attempt) < (excluded.generation, excluded.attempt) RETURNING job`,
			job, fmt.Sprint(l.token.Generation), fmt.Sprint(l.token.Attempt))
		if taken == nil {
			return err
		}
		return l.endEarlier(ctx, c, job)
	})
}

// endEarlier ends the open transactions of earlier runs, whose locks would hold this one up.
// Those of another account may not be ended, and are waited for.
func (l *ledger) endEarlier(ctx context.Context, c *session, job string) error {
	_, err := c.attempt(ctx, fmt.Sprintf(`SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (%d, %d, 2)
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, lockOpen, l.lockKey(job)))
	return err
}

// storedToken returns the job's, or zero. It waits for no lock.
func (l *ledger) storedToken(ctx context.Context, c *session, job string) (connector.Token, error) {
	if there, err := l.exists(ctx, c); !there {
		return connector.Token{}, err
	}
	r, err := c.row(ctx, "SELECT generation, attempt FROM "+l.table(jobsTable)+" WHERE job = $1", job)
	return r.token(), err
}

func (r record) token() (t connector.Token) {
	t.Generation, _ = strconv.ParseInt(r["generation"], 10, 64)
	t.Attempt, _ = strconv.ParseInt(r["attempt"], 10, 64)
	return t
}

// Generation implements [connector.Fence]. It asks every address, and needs an answer from one.
func (t *Target) Generation(ctx context.Context, job string) (int64, error) {
	s, err := t.book()
	if err != nil {
		return 0, err
	}
	generation, err := connector.HighestGeneration(s.candidates, func(a *address) (int64, error) {
		c, err := s.open(ctx, a)
		if is(err, errNoDatabase) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		defer c.close()
		token, err := t.ledger.storedToken(ctx, c, job)
		return token.Generation, err
	})
	if err == nil {
		return generation, nil
	}
	if s.chosen == nil {
		err = neverReached(err)
	}
	return 0, classify(fmt.Errorf("read the job's generation: %w", err))
}
