package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// signatureKey is the entry that a run with standbys writes on each server that it comes to. It is
// kept under the name of the job's lock, since it belongs to the claim and must outlast --restart.
const signatureKey = ownPrefix + "run"

// signature tells apart two runs that took the same generation on servers that had parted.
type signature struct {
	Format     int    `json:"format"`
	Run        string `json:"run"`
	Generation int64  `json:"generation"`
	Attempt    int64  `json:"attempt,omitempty"`
	// Began is when the run claimed the job and Came when it came to this server, in microseconds since 1970.
	Began int64 `json:"began"`
	Came  int64 `json:"came"`
}

// ownEntry reads one of the target's entries that is JSON with a format. It leaves value alone if there is none.
func (l *ledger) ownEntry(ctx context.Context, c *session, id, key string, value any) error {
	r, err := c.row(ctx, "SELECT value FROM "+l.table(progressTable)+" WHERE job = "+bytesLiteral(id)+" AND entry = "+bytesLiteral(key)+" LOCK IN SHARE MODE")
	if err != nil || r["value"] == "" {
		return l.explain(err)
	}
	var head struct{ Format int }
	if err = json.Unmarshal([]byte(r["value"]), &head); err == nil && head.Format > ledgerFormat {
		return fmt.Errorf("the entry %s in %s has format %d, and this engine knows only up to %d: upgrade it", key, l.schema, head.Format, ledgerFormat)
	}
	if err = json.Unmarshal([]byte(r["value"]), value); err != nil {
		return fmt.Errorf("the entry %s in %s is damaged: %w", key, l.schema, err)
	}
	return nil
}

// sign is called under the guard, before the run's token is stored.
func (f *targetFailover) sign(ctx context.Context, c *session, b *book) error {
	if f == nil {
		return nil
	}
	var before signature
	if err := b.ownEntry(ctx, c, b.jobLock, signatureKey, &before); err != nil {
		return err
	}
	// It comes after the one before, whatever the clock of that one's machine.
	s := signature{Format: ledgerFormat, Run: b.runLock, Generation: b.token.Generation, Attempt: b.token.Attempt, Came: max(time.Now().UnixMicro(), before.Came+1)}
	f.locked(func() {
		f.began = cmp.Or(f.began, s.Came)
		s.Began = f.began
	})
	value, err := json.Marshal(s)
	if err != nil {
		return err
	}
	statements, err := b.putSQL(b.jobLock, []connector.Entry{{Key: signatureKey, Value: value}}, false)
	if err != nil {
		return err
	}
	return b.explain(c.exec(ctx, statements[0]))
}

// adopt takes up the signature and the sequence of those who have stored the run's token.
func (f *targetFailover) adopt(ctx context.Context, c *session, b *book, id string) error {
	if f == nil {
		return nil
	}
	var s signature
	if err := b.ownEntry(ctx, c, b.jobLock, signatureKey, &s); err != nil {
		return err
	}
	if s.Run != b.runLock {
		s.Began = time.Now().UnixMicro()
	}
	f.locked(func() { f.began = s.Began })
	return b.pass(ctx, c, b.latestSQL(id))
}

// carryClaim makes the job this run's on another server, unless a later run has it there.
func (f *targetFailover) carryClaim(ctx context.Context, to *seat, b *book) error {
	c, err := to.bare.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := b.enlist(ctx, c); err != nil {
		return err
	}
	stored, err := b.seize(ctx, c, b.job)
	if err != nil {
		return err
	}
	var last signature
	if err := b.ownEntry(ctx, c, b.jobLock, signatureKey, &last); err != nil {
		return err
	}
	var began int64
	f.locked(func() { began = f.began })
	// A claim is signed before it is stored, so a token that the run took, with no signature of its own, is another's.
	twin := stored == b.token && !b.shared
	// An attempt on a cluster may begin after the one that replaces it, so only its token counts.
	newer := last.Attempt == 0 && last.Began > began
	if last.Run != b.runLock && (twin || newer) {
		return connector.ErrFenced
	}
	return b.advance(ctx, c, b.job)
}

var errStillApplying = errors.New("it has not applied all that it got from its primary: wait for that, or STOP REPLICA")

// examine returns why a server cannot be used, or else what orders it by the job's progress.
func (f *targetFailover) examine(ctx context.Context, s *seat, id string) (rank []int64, err error) {
	c, err := s.bare.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err = c.takesWrites(ctx); err == nil && id != "" {
		rank, err = f.ledger.rank(ctx, c, id)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.server.chosen, err)
	}
	return rank, nil
}

func (c *session) takesWrites(ctx context.Context) error {
	r, err := c.row(ctx, "SELECT "+writableServerSQL+" AS writable")
	if err != nil {
		return err
	} else if r["writable"] != "1" {
		return errReadOnlyServer
	}
	// What a replica has yet to apply from a lost primary would come after its progress was read. The account may have no right to ask.
	channels, err := c.rows(ctx, "SHOW REPLICA STATUS")
	if is(err, errSyntax) {
		channels, err = c.rows(ctx, "SHOW SLAVE STATUS")
	}
	for _, r := range channels {
		applies, gets := r["replica_sql_running"]+r["slave_sql_running"] == "Yes", r["replica_io_running"]+r["slave_io_running"] == "Yes"
		got := r["source_log_file"] + r["master_log_file"] + ":" + r["read_source_log_pos"] + r["read_master_log_pos"]
		applied := r["relay_source_log_file"] + r["relay_master_log_file"] + ":" + r["exec_source_log_pos"] + r["exec_master_log_pos"]
		if applies && !gets && got != applied {
			return errStillApplying
		}
	}
	if declined(err) {
		return nil
	}
	return err
}

// rank is the job's token, when a run last came to the server, and its last write. It waits for no lock.
func (l *ledger) rank(ctx context.Context, c *session, id string) ([]int64, error) {
	if there, err := l.exists(ctx, c); !there {
		return nil, err
	}
	r, err := c.row(ctx, fmt.Sprintf("SELECT generation, attempt, (SELECT value FROM %s WHERE job = %s AND entry = %s) AS signed, "+
		"(SELECT MAX(sequence) FROM %[1]s p WHERE p.job = j.job AND p.generation = j.generation AND p.attempt = j.attempt) AS latest FROM %[4]s j WHERE job = %[5]s",
		l.table(progressTable), bytesLiteral(l.lockOf(id)), bytesLiteral(signatureKey), l.table(jobsTable), bytesLiteral(id)))
	if r == nil {
		return nil, l.explain(err)
	}
	var s signature
	_ = json.Unmarshal([]byte(r["signed"]), &s) // a run with no standby leaves none
	return []int64{wide(r["generation"]), wide(r["attempt"]), s.Came, wide(r["latest"])}, nil
}
