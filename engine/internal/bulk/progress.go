package bulk

import (
	"context"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
)

// TableProgress is how far a table has come, earlier runs included.
type TableProgress struct {
	Name string
	journal.Counts
	// Expected is an estimate of its rows, or 0.
	Expected           int64
	Splits, SplitsDone int
}

// Tables returns those of the copies that have begun. It may be called during Run.
func (j *Job) Tables() (all []TableProgress) {
	j.tally.add(func(*Totals) {
		for _, t := range j.tally.tables {
			all = append(all, t.progress)
		}
	})
	return all
}

// survey is for before each pass, while no channel runs.
func (t *tally) survey(tables []*table) {
	t.add(func(*Totals) {
		for _, table := range tables {
			if table.progress.Name == "" {
				t.tables = append(t.tables, table)
			}
			now := TableProgress{Name: table.Name, Splits: len(table.parts)}
			for _, p := range table.parts {
				if now.Counts, now.Expected = now.Plus(p.state.Counts), now.Expected+p.state.Read; p.state.Done {
					now.SplitsDone++
				} else if p.number < len(table.splits) {
					now.Expected += p.remainder().Rows
				}
			}
			table.progress = now
		}
	})
}

// advance gives a part the state that it has committed.
func (t *tally) advance(_ context.Context, p *part, to journal.Split) error {
	t.add(func(*Totals) {
		now := &p.table.progress
		if now.Counts = now.Minus(p.state.Counts).Plus(to.Counts); to.Done && !p.state.Done {
			now.SplitsDone++
		}
	})
	p.state = to
	return nil
}
