package bulk

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// Several copies of a job may fill one table, as shards on several servers do.
// Only the first may refuse or empty it: the others would find the job's own rows.

// filling is what the first copy that writes to a table does with it.
type filling struct {
	copy  int
	place connector.Place
	// fresh says that the table has only the job's rows, and cycled that each cycle empties it.
	fresh, cycled bool
}

// fillings are by the table part of a name, in lower case.
type fillings map[string][]filling

func (f fillings) of(p connector.Place) (filling, bool) {
	for _, found := range f[strings.ToLower(p.Name.Table)] {
		if found.place.Server == p.Server && found.place.Name == p.Name {
			return found, true
		}
	}
	return filling{}, false
}

// noteFillings tells later copies where this one's rows go, once its target has been checked.
func (c *copyRun) noteFillings() {
	j := c.job
	if !c.mapping.Native() || c == j.copies[len(j.copies)-1] {
		return
	}
	number, truncated := slices.Index(j.copies, c)+1, c.truncated()
	for _, t := range c.tables {
		d, ok := c.destination(t)
		if _, known := j.filled.of(d.Place); ok && !known {
			name := strings.ToLower(d.Place.Name.Table)
			j.filled[name] = append(j.filled[name], filling{
				copy: number, place: d.Place,
				fresh: c.mapped.Write(t.index).Existing != job.KeepRows, cycled: c.spec.Incremental() && truncated[t.record.Target],
			})
		}
	}
}

// sharing returns the copy's writer, told to accept the rows of earlier copies.
// It refuses a copy that would delete those rows, or lose its own to them.
func (c *copyRun) sharing(ctx context.Context) (job.Writer, error) {
	w := c.mapped.Writer
	if w.SQL == nil || !slices.ContainsFunc(w.SQL.Writes, func(t job.TableWrite) bool { return c.job.filled[strings.ToLower(t.Name.Table)] != nil }) {
		return w, nil
	}
	places, err := c.places(ctx)
	if err != nil {
		return w, err
	}
	w.SQL = new(*w.SQL)
	w.SQL.Writes = slices.Clone(w.SQL.Writes)
	for i, place := range places {
		first, shared := c.job.filled.of(place)
		switch write := &w.SQL.Writes[i]; {
		case !shared:
		case write.Existing == job.TruncateRows:
			return w, fmt.Errorf("truncating %s would delete the rows that pipeline %d writes to it: give `write: truncate` only to the first pipeline "+
				"that fills a table, and `write: append` to this one. To delete those rows on purpose, use pre_sql", place.Name, first.copy)
		case first.cycled && (!c.spec.Incremental() || c.mapped.Read(i).Incremental != nil || !overwrites(write.Mode)):
			return w, fmt.Errorf("pipeline %d empties %s in each run, and this one would not write its rows again: "+
				"give that table `write: upsert` in both", first.copy, place.Name)
		case first.fresh:
			write.Existing = job.KeepRows
		}
	}
	return w, nil
}

// places asks a target of its own where each table goes, whatever rows are there.
func (c *copyRun) places(ctx context.Context) (places []connector.Place, err error) {
	w, env := c.mapped.Writer, c.job.env
	w.SQL, env.Log = new(*w.SQL), slog.New(slog.DiscardHandler)
	w.SQL.Writes = slices.Clone(w.SQL.Writes)
	for i := range w.SQL.Writes {
		// Nothing is created unless a target is prepared, and postSql may have renamed the table.
		w.SQL.Writes[i].Existing, w.SQL.Writes[i].Create = job.KeepRows, true
	}
	target, err := kinds.NewTarget(w, env)
	if err != nil {
		return nil, fmt.Errorf("writer: %w", err)
	}
	defer c.job.hangUp(target)
	if _, err := fetch(ctx, c.job, func() (connector.Plan, error) { return target.Check(ctx, c.mapped.Outputs) }); err != nil {
		return nil, err
	}
	if describer, ok := target.(connector.Describer); ok {
		for i := range c.tables {
			places = append(places, describer.Destination(i).Place)
		}
	}
	return places, nil
}
