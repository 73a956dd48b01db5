package bulk

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// A cycle lasts from a copy's first run until it is done. An incremental copy
// starts another each time that it runs after that, and any copy does when
// tables are added.

// nextCycle returns the cycle that a run which finds state belongs to.
func nextCycle(state *journal.State) int {
	switch {
	case state.Copy == nil:
		return 1
	case state.Copy.Done:
		return state.Copy.Cycle + 1
	default:
		return state.Copy.Cycle
	}
}

// reopen starts a cycle. For an incremental copy, the target forgets that preSql and postSql have run.
func (c *copyRun) reopen(ctx context.Context, state *journal.State) error {
	entries := []connector.Entry{c.record.Entry()}
	if c.spec.Incremental() {
		entries = append(entries, state.Deletions(journal.TargetPrefix)...)
	}
	return c.commit(ctx, entries...)
}

// renewed returns the ids of the tables that an earlier cycle finished and this
// one copies again: the incremental ones, and others of an incremental copy
// whose write mode says what becomes of the rows that are there.
func (c *copyRun) renewed(state *journal.State) map[string]bool {
	renewed := map[string]bool{}
	if !c.spec.Incremental() || c.finished {
		return renewed
	}
	truncated := c.truncated()
	for _, t := range c.tables {
		if state.Done(t.id) && state.Tables[t.id].Cycle < nextCycle(state) {
			renewed[t.id] = c.mapped.Read(t.index).Incremental != nil || overwrites(c.mapped.Write(t.index).Mode) || truncated[t.record.Target]
		}
	}
	return renewed
}

// truncated returns the targets that each cycle may empty, as all that feed them are copied whole.
func (c *copyRun) truncated() map[string]bool {
	truncated := map[string]bool{}
	for _, t := range c.tables {
		others, seen := truncated[t.record.Target]
		whole := c.mapped.Write(t.index).Existing == job.TruncateRows && c.mapped.Read(t.index).Incremental == nil
		truncated[t.record.Target] = whole && (others || !seen)
	}
	return truncated
}

// sparing returns the writer, told to keep the rows that the job itself has
// written where the target cannot know them: in a later cycle, whose target has
// forgotten the first, and in a dry run or a finished copy, which claim nothing.
func (c *copyRun) sparing(state *journal.State) (w job.Writer, changed bool) {
	w = c.writer
	later := c.spec.Incremental() && nextCycle(state) > 1
	if !later && !c.dry && !c.finished {
		return w, false
	}
	ours, truncated := map[string]bool{}, c.truncated()
	for _, stored := range state.Tables {
		ours[stored.Target] = !later || !truncated[stored.Target]
	}
	w.SQL = new(*w.SQL)
	w.SQL.Writes = slices.Clone(w.SQL.Writes)
	for i := range w.SQL.Writes {
		if write := &w.SQL.Writes[i]; ours[write.Name.String()] && write.Existing != job.KeepRows {
			write.Existing, changed = job.KeepRows, true
		}
	}
	return w, changed
}

// narrow has the source read only what is new of an incremental table.
func (c *copyRun) narrow(ctx context.Context, t *table) error {
	marker, ok := c.mapped.Source.(connector.Marker)
	if !ok {
		return fmt.Errorf("%s: a %s source cannot be read incrementally", t.Name, c.mapped.Reader.Kind)
	}
	next, err := fetch(ctx, c.job, func() (string, error) { return marker.Since(ctx, t.index, string(t.record.Mark)) })
	// Rows that an interrupted cycle has passed may have changed since, so its mark stands.
	if t.uncut && !t.spoiled.Load() {
		t.record.NextMark = []byte(next)
	}
	return err
}

// checkDestination refuses a target table that cannot take up where earlier runs stopped.
func (c *copyRun) checkDestination(t *table) error {
	d, _ := c.destination(t)
	w := c.mapped.Writer.SQL
	if d.Missing {
		// The user's own statements may make or rename the table.
		copied := len(t.record.Mark) > 0 || !t.uncut && slices.ContainsFunc(t.parts, func(p *part) bool { return p.state.Commits > 0 })
		if copied && len(w.PreSQL)+len(w.PostSQL) == 0 {
			return fmt.Errorf("the target no longer has %s, which an earlier run wrote to: give --restart to copy everything again", t.record.Target)
		}
		return nil
	}
	if c.mapped.Read(t.index).Incremental != nil && !c.idempotent(t) {
		return fmt.Errorf("%s is copied incrementally, which sends some rows twice: %s needs a primary or unique key among the copied columns, "+
			"and the write mode upsert, replace or ignore", t.Name, t.record.Target)
	}
	if mode := c.mapped.Write(t.index).Mode; c.spec.Incremental() && overwrites(mode) && len(d.Key) == 0 {
		return fmt.Errorf("%s is copied again by each run, but %s has no key by which to %s its rows: give it one, or use the write mode truncate",
			t.Name, t.record.Target, mode)
	}
	return nil
}
