package mysql

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// Two locks keep an earlier run of a job out.
//
// Every transaction starts by reading the job's row with a shared lock, so
// channels never wait for each other, and a claim, which updates that row, waits
// for all of them. What no transaction can hold, such as DDL, is done under an
// advisory lock, the guard, which a claim takes too.

// patienceSeconds is how long a claim waits for an earlier run that shows no
// progress, before it ends that run's sessions.
const patienceSeconds = 3

// book is the ledger on one server.
type book struct {
	*ledger
	site *site
	log  *slog.Logger
	// transactional says that the system tables can roll back.
	transactional bool

	mu sync.Mutex
	// abandoned lists the run's sessions that it has lost, and the server may still have.
	abandoned []string
}

// enlist marks a session as the job's and the run's, with locks that are named
// after its thread. Unlike a thread's number, they cannot outlive it.
func (b *book) enlist(ctx context.Context, c *session) (thread string, err error) {
	r, err := c.row(ctx, fmt.Sprintf("SELECT CONNECTION_ID() AS id, GET_LOCK(%s, 0) + GET_LOCK(%s, 0) AS held",
		threadLock(b.jobLock, "CONNECTION_ID()"), threadLock(b.runLock, "CONNECTION_ID()")))
	if err != nil {
		return "", err
	}
	return r["id"], b.reap(ctx, c)
}

func threadLock(prefix, thread string) string { return "CONCAT('" + prefix + ".', " + thread + ")" }

func (b *book) abandon(thread string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abandoned = append(b.abandoned, thread)
}

// reap ends the abandoned sessions, whose locks would otherwise stay for days.
func (b *book) reap(ctx context.Context, c *session) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.abandoned) > 0 {
		// One that holds the guard is at a statement that must run to its end.
		condition := fmt.Sprintf("id = %s AND (command = 'Sleep' OR NOT id <=> IS_USED_LOCK('%s'))", b.abandoned[0], b.jobLock)
		if err := evict(ctx, c, b.runLock, condition); err != nil {
			return err
		}
		b.abandoned = slices.Delete(b.abandoned, 0, 1)
	}
	return nil
}

// evict ends the other sessions that are enlisted under prefix and meet condition, where the account may.
func evict(ctx context.Context, c *session, prefix, condition string) error {
	threads, err := c.rows(ctx, "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND "+condition+
		" AND IS_USED_LOCK("+threadLock(prefix, "id")+") = id")
	for _, thread := range threads {
		if err := c.exec(ctx, "KILL "+thread["id"]); err != nil && !declined(err) {
			return err
		}
	}
	if declined(err) {
		return nil
	}
	return err
}

// guard takes the advisory lock. waiting is called whenever it is slow to come.
func (b *book) guard(ctx context.Context, c *session, waiting func() error) error {
	for told := false; ; told = true {
		r, err := c.row(ctx, fmt.Sprintf("SELECT GET_LOCK('%s', %d) AS got", b.jobLock, patienceSeconds))
		if err != nil || r["got"] == "1" {
			return err
		}
		if !told {
			b.log.Info("waiting for an earlier statement of this job to end on " + b.site.label)
		}
		if err := waiting(); err != nil {
			return err
		}
	}
}

// evictIdleGuard ends a session that holds the guard and does nothing, as that of a stopped process does.
func (b *book) evictIdleGuard(ctx context.Context, c *session, prefix string) error {
	return evict(ctx, c, prefix, fmt.Sprintf("id = IS_USED_LOCK('%s') AND command = 'Sleep' AND time >= %d", b.jobLock, patienceSeconds))
}

func (b *book) release(ctx context.Context, c *session) error {
	return c.exec(ctx, "DO RELEASE_LOCK('"+b.jobLock+"')")
}

// advance stores the run's token, and gives up the guard that seize took.
func (b *book) advance(ctx context.Context, c *session, id string) error {
	if err := b.site.failover.sign(ctx, c, b); err != nil {
		return err
	}
	if err := c.exec(ctx, fmt.Sprint("SET SESSION innodb_lock_wait_timeout = ", patienceSeconds)); err != nil {
		return err
	}
	statement := fmt.Sprintf("INSERT INTO %s (job, generation, attempt) VALUES (%s, %d, %d) ON DUPLICATE KEY UPDATE generation = %[3]d, attempt = %[4]d",
		b.table(jobsTable), bytesLiteral(id), b.token.Generation, b.token.Attempt)
	err := c.exec(ctx, statement)
	for told := false; contention(err); told = true {
		if !told {
			b.log.Warn("an earlier run of this job still has a transaction open on " + b.site.label + ": ending it")
		}
		if err = evict(ctx, c, b.jobLock, "TRUE"); err == nil {
			err = c.exec(ctx, statement)
		}
	}
	if err != nil {
		return b.explain(err)
	}
	if err := c.exec(ctx, "SET SESSION innodb_lock_wait_timeout = DEFAULT"); err != nil {
		return err
	}
	return b.release(ctx, c)
}

// fence fails unless the job is still this run's, which it then stays until the session's transaction ends.
func (b *book) fence(ctx context.Context, c *session) error {
	if err := b.site.failover.admit(c); err != nil {
		return err
	}
	r, err := c.row(ctx, "SELECT generation, attempt, "+b.site.failover.writableSQL()+" AS writable FROM "+b.table(jobsTable)+" WHERE job = "+bytesLiteral(b.job)+" LOCK IN SHARE MODE")
	if err != nil {
		return err
	}
	switch order := r.token().Compare(b.token); {
	case order > 0:
		return connector.ErrFenced
	case order < 0:
		return fmt.Errorf("%s has lost this run's claim, as after a restore or a failover: run the job again", b.site.label)
	case r["writable"] == "0":
		return fmt.Errorf("%s: %w", c, errReadOnlyServer)
	default:
		return nil
	}
}

// fenceSQL is [book.fence] as a statement that others can follow in one packet. Where that
// would fail, it gives a switch the value 2, and so fails with errWrongSetting.
func (b *book) fenceSQL() string {
	return fmt.Sprintf("SET sql_safe_updates = IFNULL((SELECT 0 FROM %s WHERE job = %s AND generation = %d AND attempt = %d AND %s LOCK IN SHARE MODE), 2)",
		b.table(jobsTable), bytesLiteral(b.job), b.token.Generation, b.token.Attempt, b.site.failover.writableSQL())
}

// begin starts a fenced transaction.
func (b *book) begin(ctx context.Context, c *session) error {
	if err := c.exec(ctx, "BEGIN"); err != nil {
		return err
	}
	return b.fence(ctx, c)
}

// guarded runs work unless the run is fenced, and keeps later runs out meanwhile.
// A nil book just runs it. The caller drops the session after an error.
func (b *book) guarded(ctx context.Context, c *session, work func() error) error {
	if b == nil {
		return work()
	}
	if err := b.guard(ctx, c, func() error { return b.evictIdleGuard(ctx, c, b.runLock) }); err != nil {
		return err
	}
	if err := b.fence(ctx, c); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return b.release(ctx, c)
}
