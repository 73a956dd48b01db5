package link

import (
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

const (
	// frameBytes is about the size of a full frame, which is enough to compress well.
	frameBytes = 256 << 10
	// idleLook is how often a tail that has nothing wanted tells how far it has come.
	idleLook = 20 * time.Millisecond
)

// farTail runs the real tail, and sends what that gives.
type farTail struct {
	*visit
	log  *farLog
	tail connector.Tail
	picks
	window, sent, committed int64
	// failed is the first error of the link. The near end has hung up by then, or is made to.
	failed error

	frame encoder
	// told is the last status that was sent, and notes are for the next.
	told  status
	notes []connector.Note
	// slots number the tables that the near end has, and vacant are the numbers of those that are gone.
	slots  map[job.Name]slot
	vacant []uint64
	// changes are those of the DDL that the near end has in hand.
	changes []connector.TableChange

	batch         hostabi.Batch
	rows, stamped encoder
	stamp         *connector.Stamp
}

type slot struct {
	number uint64
	table  *connector.LogTable
}

func startTail(v *visit, l *farLog, q tailStart) (_ status, err error) {
	t := &farTail{visit: v, log: l, picks: q.picks, window: q.Window, slots: map[job.Name]slot{}}
	noted := func(n connector.Note) { t.notes = append(t.notes, n) }
	t.tail, err = l.Tail(v.ctx, q.From, connector.TailOptions{History: q.History, Until: q.Until, Tracks: t.tracks, Wants: t.wants, Noted: noted})
	if err != nil {
		return status{}, err
	}
	v.then = t.run
	return *t.status(), nil
}

func (t *farTail) run() {
	defer t.tail.Close()
	var err error
	t.add(passedRecord, t.status()) // so that the first look sends a frame, and at once
	for err == nil && t.failed == nil {
		err = t.step()
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	t.add(asidesRecord, new(t.asides(t.log)))
	t.add(stopRecord, t.status(), new(wire.Pack(err)))
	t.flush(false)
}

func (t *farTail) add(kind record, pointers ...any) {
	t.frame.uint(uint64(kind))
	for _, pointer := range pointers {
		t.frame.put(pointer)
	}
}

func (t *farTail) status() *status {
	t.told, t.notes = status{t.tail.Position(), t.tail.News(), t.notes}, nil
	return &t.told
}

// moved reports whether the status is another than was last sent.
func (t *farTail) moved() bool {
	return len(t.notes) > 0 || t.tail.News() != t.told.News || t.tail.Position() != t.told.Position
}

// step sends the next transaction, or what there is if it would have to wait for that.
func (t *farTail) step() error {
	for t.failed == nil && (t.pending() || t.sent-t.committed > t.window) {
		if !t.pending() {
			t.flush(false)
		}
		t.obey()
	}
	var wait time.Duration
	if len(t.frame.bytes) == 0 {
		wait = idleLook
	}
	transaction, err := t.tail.Next(t.ctx, wait)
	if err != nil {
		return err
	} else if transaction == nil {
		if t.moved() {
			t.add(passedRecord, t.status())
		}
		t.flush(false)
		return nil
	}
	t.add(transactionRecord, t.status(), transaction)
	// Only after DDL does a tail learn anything as it gives the parts.
	reshaped := false
	for t.failed == nil {
		if len(t.frame.bytes) >= frameBytes {
			t.flush(true)
		}
		switch part, err := t.tail.Part(t.ctx); {
		case err != nil:
			return err
		case part == nil && reshaped:
			t.add(commitRecord, new(t.status()))
			return nil
		case part == nil:
			t.add(commitRecord)
			t.frame.bool(false)
			return nil
		case part.DDL != nil:
			reshaped = true
			t.addDDL(part)
			t.awaitResume()
		default:
			t.addRows(part)
		}
	}
	return nil
}

func (t *farTail) flush(more bool) {
	if a := t.asides(nil); len(a.Lines) > 0 {
		t.add(asidesRecord, &a)
	}
	if len(t.frame.bytes) > 0 && t.failed == nil {
		t.frame.bool(more)
		t.sent += int64(len(t.frame.bytes))
		t.fail(t.send(&t.frame))
	}
}

func (t *farTail) fail(err error) {
	if err != nil && t.failed == nil {
		t.failed = err
		t.close()
	}
}

// obey waits for an order, and reports whether it was to resume.
func (t *farTail) obey() bool {
	var order tailOrder
	if t.fail(t.hear(&order)); t.failed != nil {
		return false
	}
	if t.committed = max(t.committed, order.Committed); order.Spell != nil {
		t.fail(t.say(t.spell(order.Spell)))
	} else if order.Resume != nil {
		maps.Copy(t.Tracks, order.Resume.Tracks)
		maps.Copy(t.Wants, order.Resume.Wants)
	}
	return order.Resume != nil
}

func (t *farTail) awaitResume() {
	for t.flush(false); t.failed == nil && !t.obey(); {
	}
}

func (t *farTail) tracks(database string) bool {
	if _, known := t.Tracks[database]; !known {
		t.add(doubtRecord, &job.Name{Database: database})
		t.awaitResume()
	}
	return t.Tracks[database]
}

func (t *farTail) wants(table job.Name) bool {
	if _, known := t.Wants[table]; !known && t.tracks(table.Database) {
		t.add(doubtRecord, &table)
		t.awaitResume()
	}
	return t.Wants[table]
}

// addTable adds a table's number, or 0 for nil, and the table itself unless the near end has it.
func (t *farTail) addTable(table *connector.LogTable) {
	if table == nil {
		t.frame.uint(0)
		return
	}
	s, known := t.slots[table.Name]
	if n := len(t.vacant); !known && n > 0 {
		s.number, t.vacant = t.vacant[n-1], t.vacant[:n-1]
	} else if !known {
		s.number = uint64(len(t.slots) + 1)
	}
	t.frame.uint(s.number)
	if t.frame.bool(s.table != table); s.table != table {
		t.frame.put(table)
		t.slots[table.Name] = slot{s.number, table}
	}
}

func (t *farTail) addStamp(stamp *connector.Stamp) {
	if stamp != t.stamp {
		if t.stamped.reset(); stamp != nil {
			t.stamped.put(stamp)
		}
		t.stamp = stamp
	}
	t.frame.text(t.stamped.bytes)
}

func (t *farTail) addRows(part *connector.Part) {
	t.batch.Reset(part.Table.Schema)
	faults, err := part.Rows(&t.batch)
	if t.rows.bytes = emptied(t.rows.bytes); err == nil {
		t.rows.rows(&t.batch, 0)
	}
	if len(t.rows.bytes) > keptBytes {
		t.batch = hostabi.Batch{}
	}
	t.add(rowsRecord)
	t.addTable(part.Table)
	t.addStamp(part.Stamp)
	t.frame.put(&rowsHead{part.Unchecked, faults, wire.Pack(err)})
	t.frame.text(t.rows.bytes)
}

func (t *farTail) addDDL(part *connector.Part) {
	ddl := *part.DDL
	t.changes, ddl.Changes = ddl.Changes, slices.Clone(ddl.Changes)
	for i := range ddl.Changes {
		c := &ddl.Changes[i]
		c.Before, c.After, c.SQL = nil, nil, nil
	}
	t.add(ddlRecord)
	t.addStamp(part.Stamp)
	t.frame.put(&ddl)
	for _, c := range t.changes {
		t.addTable(c.Before)
		if t.addTable(c.After); gone(c) {
			t.vacant = append(t.vacant, t.slots[c.Before.Name].number)
			delete(t.slots, c.Before.Name)
			delete(t.Wants, c.Before.Name)
		}
	}
}

// spell guesses that the target calls everything as the source does.
func (t *farTail) spell(q *spelling) *spelt {
	a := new(spelt)
	if q.Change < 0 || q.Change >= len(t.changes) {
		a.Error = wire.Pack(errMalformed)
		return a
	}
	table := q.Tables.callback(&a.Guessed.Tables, func(name job.Name) targetName { return targetName{name, true} })
	naming := connector.Naming{Table: func(source job.Name) (job.Name, bool) { return table(source).Name, table(source).There }}
	if q.Columns != nil {
		naming.Column = q.Columns.callback(&a.Guessed.Columns, func(name string) string { return name })
	}
	statements, err := t.changes[q.Change].SQL(naming)
	a.Statements, a.Error = statements, wire.Pack(err)
	return a
}
