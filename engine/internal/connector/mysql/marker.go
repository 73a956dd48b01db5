package mysql

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// A marker is a change to a row of marksTable, and so is in the binlog at its place in
// the transaction. It stamps the rows that follow it, up to the next one.
//
// DDL commits by itself, and the server rewrites some of it. So a marker before it
// names the session and the tables, and one after it ends that. If a crash comes
// between them, the next claim does, which waits for the statement.

// markerFormat is the version of a marker's JSON.
const markerFormat = 1

// intentSlot is the row of a job's markers about DDL. Each session that writes rows has one from 0 up.
const intentSlot = -1

// syncMarker has all that a reader needs, since a binlog may leave out the other columns.
type syncMarker struct {
	Format int    `json:"format"`
	Job    string `json:"job"`
	From   string `json:"from"`
	// Salt makes it differ from the last, since a row that does not change is not logged.
	Salt   uint64           `json:"salt"`
	Stamp  *connector.Stamp `json:"stamp,omitempty"`
	Note   *connector.Note  `json:"note,omitempty"`
	Intent *intent          `json:"intent,omitempty"`
}

// intent says that a session's DDL of some tables has the marker's stamp. With no Thread, it ends the job's last.
type intent struct {
	Thread uint32     `json:"thread,omitempty"`
	Tables []job.Name `json:"tables,omitempty"`
}

// markerSQL is for a target with a [connector.Marking].
func (t *Target) markerSQL(slot int, m syncMarker) string {
	m.Format, m.Job, m.From, m.Salt = markerFormat, t.env.Marking.Job, t.env.Marking.From, rand.Uint64()
	text, _ := json.Marshal(m) // it has only plain values
	return fmt.Sprintf("INSERT INTO %s (job, slot, marker) VALUES (%s, %d, %s) ON DUPLICATE KEY UPDATE marker = VALUES(marker)",
		t.ledger.table(marksTable), bytesLiteral(m.Job), slot, bytesLiteral(text))
}

// slots hands out the rows for markers, lowest first, so that no two sessions wait for one and few are made.
type slots struct {
	mu    sync.Mutex
	taken []bool
	// first starts the process's own range.
	first int
}

// slotsPerProcess is the size of a range.
const slotsPerProcess = 1 << 16

// reserve takes the lowest range that no other joiner has, for as long as c lasts.
// Should two come to share one, they only wait for each other's commits.
func (s *slots) reserve(ctx context.Context, c *session, jobLock string) error {
	for n := 1; ; n++ {
		r, err := c.row(ctx, fmt.Sprintf("SELECT GET_LOCK('%s.slots.%d', 0) AS got", jobLock, n))
		if err != nil || r["got"] != "0" {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.first = n * slotsPerProcess
			return err
		}
	}
}

func (s *slots) take() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := slices.Index(s.taken, false)
	if slot < 0 {
		slot, s.taken = len(s.taken), append(s.taken, false)
	}
	s.taken[slot] = true
	return s.first + slot
}

func (s *slots) free(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken[slot%slotsPerProcess] = false
}

// stamper makes the markers of one session.
type stamper struct {
	target *Target
	// slot is nil until it has needed one. otterRow is its row of Otter's table while that is set, or 0.
	slot     *int
	otterRow int
}

// Otter keeps 1,000 rows in its table, and uses those up to 300.
const firstOtterRow, otterRows = 301, 699

// stampSQL returns the statements that put a stamp on the rows to come. A nil one needs none.
func (s *stamper) stampSQL(stamp *connector.Stamp) []string {
	marking := s.target.env.Marking
	if stamp == nil || marking == nil {
		return nil
	}
	statements := []string{s.noteSQL(syncMarker{Stamp: stamp})}
	if marking.OtterChannel == 0 {
		return statements
	}
	if s.otterRow == 0 {
		s.otterRow = firstOtterRow + rand.IntN(otterRows)
	}
	return append(statements, fmt.Sprintf("INSERT INTO %s (ID, CHANNEL_ID, CHANNEL_INFO) VALUES (%d, %d, NULLIF(%s, '')) ON DUPLICATE KEY UPDATE CHANNEL_ID = VALUES(CHANNEL_ID), CHANNEL_INFO = VALUES(CHANNEL_INFO)",
		sqlName(marking.OtterTable), s.otterRow, marking.OtterChannel, textLiteral(stamp.Mark)))
}

func (s *stamper) noteSQL(m syncMarker) string {
	if s.slot == nil {
		s.slot = new(s.target.slots.take())
	}
	return s.target.markerSQL(*s.slot, m)
}

// closingSQL returns what must come just before the commit: Otter expects its row to be cleared there.
func (s *stamper) closingSQL() []string {
	row := s.otterRow
	if s.otterRow = 0; row == 0 {
		return nil
	}
	return []string{fmt.Sprintf("UPDATE %s SET CHANNEL_ID = 0, CHANNEL_INFO = NULL WHERE ID = %d", sqlName(s.target.env.Marking.OtterTable), row)}
}

func (s *stamper) release() {
	if s.slot != nil {
		s.target.slots.free(*s.slot)
		s.slot = nil
	}
}

func (c *session) execAll(ctx context.Context, statements []string) error {
	for _, statement := range statements {
		if err := c.exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// copyStamp returns the stamp of a route's rows, or nil.
func (t *Target) copyStamp(r *route) *connector.Stamp {
	if m := t.env.Marking; m != nil && m.Copied != nil {
		return m.Copied(r.source.Place.Name, r.table.full)
	}
	return nil
}

// tableStamp returns that of the first route into a table.
func (t *Target) tableStamp(table *targetTable) *connector.Stamp {
	if t.env.Marking == nil {
		return nil
	}
	return t.routes[slices.IndexFunc(t.routes, func(r *route) bool { return r.table == table })].stamp
}

// intending runs work, which makes DDL on c, between the markers that stamp it. write commits a statement.
func (t *Target) intending(ctx context.Context, c *session, stamp *connector.Stamp, tables []job.Name, write func(string) error, work func() error) error {
	if stamp == nil || t.env.Marking == nil {
		return work()
	}
	r, err := c.row(ctx, "SELECT CONNECTION_ID() AS thread")
	if err == nil {
		err = write(t.markerSQL(intentSlot, syncMarker{Stamp: stamp, Intent: &intent{Thread: uint32(numberOr(r["thread"], 0)), Tables: tables}}))
	}
	if err != nil {
		return ofLedger(t.ledger.explain(err))
	}
	// Unless the server has answered, the statement may yet be logged.
	if err = work(); err != nil && !declined(err) {
		return err
	}
	if failure := write(t.endIntentSQL()); failure != nil {
		return ofLedger(failure)
	}
	return err
}

// beginMarking is for after a claim. It adds the tables of markers to system tables that were made without them.
func (t *Target) beginMarking(ctx context.Context, c *session) error {
	if t.ledger.joined() { // an intent may be that of a statement in progress
		return t.slots.reserve(ctx, c, t.ledger.jobLock)
	}
	err := c.exec(ctx, t.endIntentSQL())
	if is(err, errNoSuchTable) {
		err = c.execAll(ctx, append(t.ledger.tablesSQL(), t.endIntentSQL()))
	}
	return t.ledger.explain(err)
}

func (t *Target) endIntentSQL() string { return t.markerSQL(intentSlot, syncMarker{Intent: &intent{}}) }
