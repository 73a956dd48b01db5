package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/applier"
	"github.com/millrace-sync/millrace/hostabi"
)

// The most rows in a statement. An UPDATE looks each row up in its own lists,
// one entry after another, and MariaDB turns a list of 1,000 into a subquery.
const (
	insertRows       = 4096
	deleteRows       = 500
	updateRows       = 128
	updateRowsByCase = 32
)

// stepColumns is some columns of a step's rows, made ready for their table.
type stepColumns struct {
	route  route
	fitted fitted
	clock  *clock
	// staged has SQL, by slot, for the long values of the huge row in hand.
	staged map[int]string
}

// stepper takes one step.
type stepper struct {
	*lane
	*connector.Step
	own *boundTable
	// byKey says that the columns of match are the table's key.
	byKey bool
}

// take queues a step's statements, and returns how many of its values are rounded.
func (l *lane) take(ctx context.Context, step *connector.Step) (rounded int, err error) {
	s := stepper{lane: l, Step: step, own: step.Table.Own.(*boundTable)}
	if err := s.fitRows(ctx); err != nil {
		return 0, err
	}
	// A table that cannot roll back is logged apart from its transaction, and so from any marker.
	if step.Stamp != l.stamp && step.Table.Atomic {
		l.stamp = step.Stamp
		if err := l.queueAll(ctx, l.stamper.stampSQL(step.Stamp)); err != nil {
			return 0, err
		}
	}
	for _, n := range l.values.fitted.rounded {
		rounded += n
	}
	switch step.Action {
	case connector.InsertRows:
		err = s.insertAll(ctx, l.values.fitted.rows, false)
	case connector.UpsertRows:
		err = s.upsert(ctx)
	case connector.UpdateRows:
		err = s.updateAll(ctx, l.match.fitted.rows, s.updatable(), s.expect)
	case connector.DeleteRows:
		err = s.deleteAll(ctx)
	}
	return rounded, err
}

// fitRows sets the lane's values and match, and queues the settings that they need.
func (s *stepper) fitRows(ctx context.Context) error {
	rows, set, old, match := s.Rows, s.Set, s.Old, s.Match
	switch s.Action {
	case connector.InsertRows:
		old, match = nil, nil
	case connector.UpsertRows:
		old, match = rows, s.Table.Key
	case connector.DeleteRows:
		rows, set = nil, nil
	case connector.UpdateRows:
	}
	s.byKey = len(match) > 0 && len(match) == len(s.Table.Key) && applier.Covers(match, s.Table.Key)
	if err := cmp.Or(s.pick(&s.values, set), s.pick(&s.match, match)); err != nil {
		return err
	}
	// Zones change their offsets on the minute.
	if minute := time.Now().Truncate(time.Minute); (s.values.route.timestamps || s.match.route.timestamps) && !minute.Equal(s.clockRead) {
		if err := s.clock.read(ctx, s.session); err != nil {
			return err
		}
		s.clockRead = minute
	}
	s.values.fitted.fill(&s.values.route, cmp.Or(rows, &hostabi.Batch{}), s.clock.offset)
	s.match.fitted.fill(&s.match.route, cmp.Or(old, &hostabi.Batch{}), s.clock.offset)
	if dirty := s.values.fitted.dirty; len(dirty) > 0 {
		return &connector.Refusal{Reason: dirty[0].Reason}
	}
	if dirty := s.match.fitted.dirty; len(dirty) > 0 && !s.Lenient {
		return &connector.Refusal{Missing: true, Reason: s.own.label + " can have no such row: " + dirty[0].Reason}
	}
	if statement := s.clock.turn(s.values.fitted.instants || s.match.fitted.instants); statement != "" {
		if err := s.queueText(ctx, statement); err != nil {
			return err
		}
	}
	checks := "1"
	if s.Unchecked {
		checks = "0"
	}
	if checks == s.checks {
		return nil
	}
	s.checks = checks
	return s.queueText(ctx, "SET foreign_key_checks = "+checks)
}

// pick gives c the slots of some of the rows' columns.
func (s *stepper) pick(c *stepColumns, columns []int) error {
	c.route = route{table: s.own.targetTable, exact: s.target.options.Exact, notices: s.target.notices, slots: c.route.slots[:0]}
	c.clock = &s.clock
	for _, i := range columns {
		slot := s.own.slots[i]
		if slot.to == nil {
			return fmt.Errorf("%s lacks column %d of the rows", s.own.label, i+1)
		}
		if c == &s.match && slot.to.base == "enum" {
			slot.adapt = keepingEmpty(slot.adapt)
		}
		c.route.add(slot)
	}
	return nil
}

// keepingEmpty lets through the empty text that stands for an ENUM's invalid value, which a row may have though it cannot be given it.
func keepingEmpty(adapt func(*value) (bool, error)) func(*value) (bool, error) {
	return func(v *value) (bool, error) {
		if len(v.text()) > 0 {
			return adapt(v)
		}
		v.dst.AppendString("")
		return false, nil
	}
}

// expect refuses a statement that has not found all of its rows.
func (s *stepper) expect(rows []int) func(int) error {
	if s.Lenient {
		return nil
	}
	n, table, verb := len(rows), s.own.label, "update"
	if s.Action == connector.DeleteRows {
		verb = "delete"
	}
	return func(matched int) error {
		if matched >= n {
			return nil
		}
		return &connector.Refusal{Missing: true, Reason: table + " lacks the row to " + verb}
	}
}

// updatable returns how many rows can share an UPDATE.
func (s *stepper) updatable() int {
	switch {
	case !s.byKey || slices.ContainsFunc(s.Set, func(i int) bool { return slices.Contains(s.Table.Key, i) }):
		return 1
	case s.match.integer():
		return updateRows
	default:
		return updateRowsByCase
	}
}

func (s *stepper) insertAll(ctx context.Context, rows []int, orUpdate bool) error {
	return s.write(ctx, rows, form{most: insertRows, values: true, sql: func(dst []byte, rows []int) []byte { return s.appendInsert(dst, rows, orUpdate) }})
}

func (s *stepper) updateAll(ctx context.Context, rows []int, most int, judge func([]int) func(int) error) error {
	if len(s.Set) == 0 && len(s.match.route.slots) == 0 {
		return nil
	}
	return s.write(ctx, rows, form{most: most, values: len(s.Set) > 0, matches: len(s.Set) + 1, sql: s.appendUpdate, judge: judge})
}

func (s *stepper) deleteAll(ctx context.Context) error {
	f := form{most: 1, matches: 1, sql: s.appendDelete, judge: s.expect}
	if s.byKey && s.own.deletesMany {
		f.most = deleteRows
	}
	return s.write(ctx, s.match.fitted.rows, f)
}

// upsert leaves the work to ON DUPLICATE KEY UPDATE only where that can meet no
// other row, misses no value, and fires no insert's trigger for an update.
func (s *stepper) upsert(ctx context.Context) error {
	rows := s.values.fitted.rows
	if !s.byKey {
		return s.insertAll(ctx, rows, false)
	}
	lacking := slices.ContainsFunc(s.own.columns, func(c column) bool {
		return c.required && !slices.ContainsFunc(s.values.route.slots, func(s slot) bool { return s.to.name == c.name })
	})
	if s.own.oneKey && !lacking && len(s.Table.Triggers) == 0 {
		return s.insertAll(ctx, rows, true)
	}
	most := updateRowsByCase
	if len(s.Table.Triggers) > 0 {
		most = 1 // so that no row is updated twice
	} else if s.match.integer() {
		most = updateRows
	}
	var absent []int
	for ; len(rows) > 0; most = 1 {
		var mixed []int
		err := s.updateAll(ctx, rows, most, func(rows []int) func(int) error {
			return func(matched int) error {
				if matched == 0 {
					absent = append(absent, rows...)
				} else if matched < len(rows) {
					mixed = append(mixed, rows...)
				}
				return nil
			}
		})
		if err == nil {
			err = s.flush(ctx)
		}
		if err != nil {
			return err
		}
		rows = mixed
	}
	return s.insertAll(ctx, absent, false)
}

// form is a kind of statement.
type form struct {
	// most is how many rows one takes. values says that it has their values, and matches how often it has what finds them.
	most, matches int
	values        bool
	sql           func(dst []byte, rows []int) []byte
	// judge, if set, returns [queuedStatement.judge].
	judge func(rows []int) func(matched int) error
}

// write queues as many statements as rows need.
func (s *stepper) write(ctx context.Context, rows []int, f form) error {
	for len(rows) > 0 {
		n := s.together(rows, f)
		var err error
		if n == 0 {
			n, err = 1, s.writeHuge(ctx, rows[:1], f)
		} else {
			err = s.writeOne(ctx, rows[:n], f)
		}
		if err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}

// together returns how many of the first rows go in one statement, or 0 if the very first is huge.
func (s *stepper) together(rows []int, f form) (n int) {
	// A statement may hold a value twice, at twice its length.
	enough, huge := s.statementBytes(), min(hugeRowBytes, s.maxPacket/8)
	for size := 0; n < min(len(rows), f.most) && size < enough; n++ {
		values, match := 0, 0
		if f.values {
			values = s.values.bytes(rows[n])
		}
		if f.matches > 0 {
			match = s.match.bytes(rows[n])
		}
		if size += values + match*f.matches; values+match > huge || n > 0 && size > 2*enough {
			break
		}
	}
	return n
}

// bytes is about what a row's values take as SQL.
func (c *stepColumns) bytes(row int) (size int) {
	for _, column := range c.fitted.columns {
		size += len(column.Raw(row)) + 4
	}
	return size
}

func (s *stepper) writeOne(ctx context.Context, rows []int, f form) error {
	if s.sql = f.sql(s.sql[:0], rows); len(s.sql) > s.maxPacket-64 {
		return &connector.Refusal{Reason: fmt.Sprintf("the row takes %d bytes as SQL, and max_allowed_packet is %d: raise it on the target", len(s.sql), s.maxPacket)}
	}
	statement := queuedStatement{table: s.own}
	if f.judge != nil {
		statement.judge = f.judge(rows)
	}
	if s.Table.Atomic {
		return s.queue(ctx, statement)
	}
	// What cannot be undone must not follow a statement that is yet to be refused.
	if slices.ContainsFunc(s.queued, func(q queuedStatement) bool { return q.judge != nil }) {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	return s.queue(ctx, statement)
}

// writeHuge sends the long values of one row ahead of its statement.
func (s *stepper) writeHuge(ctx context.Context, row []int, f form) (err error) {
	defer func() {
		s.values.staged, s.match.staged = nil, nil
		if dropped := s.unstage(ctx); dropped != nil && (err == nil || refusalOf(err) != nil) {
			err = dropped
		}
	}()
	for c, used := range map[*stepColumns]bool{&s.values: f.values, &s.match: f.matches > 0} {
		if !used {
			continue
		}
		if reason := s.oversized(&c.route, &c.fitted, row[0]); reason != "" {
			return &connector.Refusal{Reason: reason}
		}
		if c.staged, err = s.stage(ctx, &c.fitted, row[0]); err != nil {
			return err
		}
	}
	if err := s.writeOne(ctx, row, f); err != nil {
		return err
	}
	return s.flush(ctx)
}
