package replicate

import (
	"fmt"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
	"github.com/millrace-sync/millrace/hostabi"
)

// window is the batch of a pipeline: some transactions in a row, of any tables.
// The reader fills it and the applier empties it, and then it is used again.
type window struct {
	transactions []transaction
	changes      []change
	parcels      []*parcel
	// rows and bytes are its size, with what lookups are likely to add.
	rows, bytes int
	// to is the position after it, and ahead what is applied already beyond that.
	to    connector.Position
	ahead checkpoint.Set
	// open says that its last transaction goes on in the next window, with which it commits.
	open bool
	// closed says that it takes no transaction after the current one.
	closed bool
	// careful says that it may hold what has stopped the pipeline, and so keeps the source's order.
	careful bool
	// early says that a snapshot is to come after it.
	early bool
	// entries commit with it, which then has one lane.
	entries []connector.Entry
	// touched are the tables that its DDL has written for home, and past is what all echoes after it have seen.
	touched []uint64
	past    connector.Round
	// crowded says that a parcel has as many transactions as a plugin can be told of.
	crowded bool
	// receipt tells the tail that it is committed.
	receipt func()

	byTable map[*table]*parcel
	spare   []*parcel
}

type transaction struct {
	connector.Transaction
	end connector.Position
	// ddl is its statement, if it has one that is to be printed.
	ddl []connector.Event
	// counts and dirty are what became of its changes before they were planned.
	counts Counts
	dirty  []dirty.Row
	// continued says that it began in an earlier window.
	continued bool
	// refused says that the target has refused one of its changes.
	refused bool
}

// change is one insert, update or delete. An update is its parcel's row and the next.
type change struct {
	parcel      *parcel
	heading     *heading
	row         int32
	transaction int32
	op          hostabi.Op
	marks
}

// marks are what is unusual about a change.
type marks struct {
	// unchecked says that foreign keys are not to be checked.
	unchecked bool
	// requested says that it answers a resend request, and has only a key so far.
	requested bool
	// fetched says that its new image has values that the source held later.
	fetched bool
	// late says that it is an echo which is looked up for its age.
	late bool
	// gone says that its row was not there to be looked up.
	gone bool
	// dropped says that it is accounted for, and goes no further.
	dropped bool
}

// newRow returns the row of the image that the change leaves.
func (c *change) newRow() int {
	if c.op == hostabi.Update {
		return int(c.row) + 1
	}
	return int(c.row)
}

// parcel is the changes of one table in a window.
type parcel struct {
	table *table
	// logged has the images as the log gave them, and whole points to it or to completed.
	logged, completed hostabi.Batch
	whole             *hostabi.Batch
	// changes indexes the window's, and results has an entry for each route.
	changes []int32
	results []result
	// last is the window's transaction of its latest row, and heading that row's.
	last    int32
	heading *heading
}

// result is a parcel after the plugins of one route.
type result struct {
	route *route
	// rows has the route's Output, and is view or own.
	rows      *hostabi.Batch
	view, own hostabi.Batch
	// spans has, for each row of the parcel, those of rows that it became. It is empty if they are the same.
	spans []span
	// faulty has a flag for each row of the parcel that a plugin marked dirty, or is empty.
	faulty []bool
	// listed has the paths of each row of the parcel, if the route has files.
	listed []listed
}

type span struct{ first, end int32 }

func (r *result) span(row int) span {
	if len(r.spans) == 0 {
		return span{int32(row), int32(row) + 1}
	}
	return r.spans[row]
}

// keptParcels and keptBytes bound the buffers that an empty window holds on to.
const keptParcels, keptBytes = 16, 32 << 20

func (w *window) reset() {
	kept := 0
	all := append(w.parcels, w.spare...)
	w.spare = nil
	for _, p := range all {
		for i := range p.logged.Columns {
			kept += cap(p.logged.Columns[i].Data)
		}
		if len(w.spare) < keptParcels && kept < keptBytes {
			w.spare = append(w.spare, p)
		}
	}
	clear(w.transactions)
	clear(w.changes)
	*w = window{transactions: w.transactions[:0], changes: w.changes[:0], byTable: map[*table]*parcel{}, spare: w.spare}
}

func (w *window) empty() bool { return len(w.transactions) == 0 }

// current returns the transaction that is being read.
func (w *window) current() *transaction { return &w.transactions[len(w.transactions)-1] }

// parcel returns where the current transaction's changes to t go.
func (w *window) parcel(t *table, h *heading) *parcel {
	p := w.byTable[t]
	if p == nil {
		if p = new(parcel); len(w.spare) > 0 {
			p, w.spare = w.spare[0], w.spare[1:]
		}
		p.table, p.whole, p.changes, p.last = t, &p.logged, p.changes[:0], -1
		p.logged.Reset(t.Schema)
		w.byTable[t], w.parcels = p, append(w.parcels, p)
	}
	if now := int32(len(w.transactions) - 1); p.last != now || p.heading != h {
		p.last, p.heading = now, h
		p.logged.Changes.Transactions = append(p.logged.Changes.Transactions, hostabi.Transaction{CommitTime: w.current().Time, Origin: h.origin, Marks: h.marks})
		w.crowded = w.crowded || len(p.logged.Changes.Transactions) >= hostabi.MaxListLength
	}
	return p
}

// adopt makes changes of the rows that p has from first on, and returns them.
func (w *window) adopt(p *parcel, first int, m marks) []change {
	from := len(w.changes)
	for row := first; row < p.logged.Rows; row++ {
		c := change{parcel: p, heading: p.heading, row: int32(row), transaction: p.last, op: p.logged.Changes.Ops[row], marks: m}
		if c.op == hostabi.UpdateBefore {
			c.op = hostabi.Update
			row++
		}
		p.changes, w.changes = append(p.changes, int32(len(w.changes))), append(w.changes, c)
	}
	w.rows += len(w.changes) - from
	w.current().counts.Read += int64(len(w.changes) - from)
	return w.changes[from:]
}

// reject accounts for a change as dirty.
func (w *window) reject(c *change, row dirty.Row) {
	t := &w.transactions[c.transaction]
	row.Op = c.op.String()
	t.dirty, t.counts.Dirty = append(t.dirty, row), t.counts.Dirty+1
}

func dirtyRow(table fmt.Stringer, stage, reason string, b *hostabi.Batch, row int) dirty.Row {
	d := dirty.Row{Table: table.String(), Stage: stage, Reason: reason}
	for i, value := range dirty.Values(b, row) {
		if !b.Columns[i].IsAbsent(row) {
			d.Names, d.Values = append(d.Names, b.Schema.Fields[i].Name), append(d.Values, value)
		}
	}
	return d
}

// partial reports whether some image in b lacks a column.
func partial(b *hostabi.Batch) bool {
	for i := range b.Columns {
		if len(b.Columns[i].Present) > 0 {
			return true
		}
	}
	return false
}
