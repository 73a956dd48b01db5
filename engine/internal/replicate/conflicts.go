package replicate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/hostabi"
)

// bothWin is the winner of a conflict in which nothing is overwritten.
const bothWin = "both"

// noteConflicts is for before home takes a spoke's op.
func (l *lane) noteConflicts(o *op, out *outcome) {
	from, to := l.board.rows(o)
	switch {
	case o.old == none || from.holds(o, o.old):
	case from.exists:
		c := l.conflict(o, o.old, "update", from.show(o))
		overwrites := func(i int) bool { return !o.to.Columns[i].Stamped && !from.has(o, o.old, i) }
		if o.new != none && o.to.route.pick.Rule.Follow.Columns && !slices.ContainsFunc(o.set.columns, overwrites) {
			c.Winner = bothWin
		}
		out.record(c)
	case o.new != none:
		out.record(l.conflict(o, o.old, "delete", from.show(o)))
	}
	if to != from && to.exists {
		out.record(l.conflict(o, o.new, "insert", to.show(o)))
	}
}

// noteClash records an op that a unique or foreign key keeps out, with the row that is in its way if it can be found.
func (l *lane) noteClash(ctx context.Context, o *op, refusal *connector.Refusal, out *outcome) error {
	met, holder := "foreign key", "null"
	if refusal.Duplicate {
		met = "unique key"
	}
	for i := 0; i < len(o.to.Unique) && refusal.Duplicate && o.new != none && holder == "null"; i++ {
		var columns []int
		for _, part := range o.to.Unique[i] {
			columns = append(columns, part.Column)
		}
		rows, err := lockRows(ctx, l.Lane.(connector.Arbiter), o, columns, []uint32{uint32(o.new)})
		if err != nil {
			return err
		}
		row := standing{exists: rows[0].batch != nil, whole: rows[0]}
		if row.exists && slices.ContainsFunc(o.to.Key, func(column int) bool { return !row.has(o, o.new, column) }) {
			holder = row.show(o)
		}
	}
	c := l.conflict(o, int32(o.shown()), met, holder)
	c.Winner, c.Reason = c.At, refusal.Reason
	out.record(c)
	l.warnOnce(fmt.Sprintf("a %s of %s has kept out a change from %s, so the sites differ there until one of the rows is changed: `engine status` shows it", met, c.Table, c.From))
	return nil
}

// conflict returns one that o wins, against the row with an image's key.
func (l *lane) conflict(o *op, image int32, met, row string) connector.Conflict {
	key := hostabi.Batch{Schema: &hostabi.Schema{}}
	for _, i := range o.to.Key {
		key.Schema.Fields, key.Columns = append(key.Schema.Fields, o.rows.Schema.Fields[i]), append(key.Columns, o.rows.Columns[i])
	}
	from := l.link.Source.Label
	if origin := o.leg.stamp.Origin; origin != l.origin {
		from = l.job.label(origin)
	}
	return connector.Conflict{
		Time: time.Now(), Table: o.to.route.hop.To.Name.String(), Kind: o.kind.String() + "/" + met, From: from, At: l.link.Target.Label, Winner: from,
		Key: json.RawMessage(showImage(&key, image)), Found: json.RawMessage(row),
		Before: json.RawMessage(showImage(o.rows, o.old)), After: json.RawMessage(showImage(o.rows, o.new)),
	}
}

func (out *outcome) record(c connector.Conflict) {
	out.conflicts, out.Conflicts = append(out.conflicts, c), out.Conflicts+1
}

// Conflicts gives the latest that each of the job's targets has recorded, or all for 0, with the id of each one's pipeline.
func (j *Job) Conflicts(ctx context.Context, latest int, yield func(id string, c connector.Conflict) error) (err error) {
	for _, p := range j.pipelines {
		if p.waypoint != nil && p.mine() {
			err = p.waypoint.Conflicts(ctx, p.id, latest, func(c connector.Conflict) error { return yield(p.id, c) })
		}
		if p.close(ctx); err != nil {
			return j.spec.Within(p.index, err)
		}
	}
	return nil
}
