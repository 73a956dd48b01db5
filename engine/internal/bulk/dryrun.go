package bulk

import (
	"context"
	"errors"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// Plan is what a copy would do.
type Plan struct {
	// Finished says that an earlier run has left nothing to do.
	Finished bool
	Channels int
	Tables   []TablePlan
	Plugins  []string
	// Steps are the target's.
	Steps []string
}

// TablePlan is how one source table would be read.
type TablePlan struct {
	Name string
	// Splits leaves out those that an earlier run has finished.
	Splits []connector.Split
}

// DryRun connects, checks rights and plans each copy. It changes nothing, and fences no other run.
func (j *Job) DryRun(ctx context.Context) ([]Plan, error) {
	var plans []Plan
	for i, c := range j.copies {
		if c.dry = true; c.spec.Follow != nil || !c.mine() {
			continue
		}
		if err := errors.Join(c.rehearse(ctx), c.close()); err != nil {
			return plans, j.spec.Within(i, err)
		}
		plans = append(plans, c.describe())
	}
	return plans, nil
}

// rehearse is plan, with the warnings that a run gives once its tables exist.
func (c *copyRun) rehearse(ctx context.Context) error {
	if err := c.plan(ctx); err != nil || c.finished {
		return err
	}
	for _, t := range c.tables {
		// A table that is created in the source's own kind of database keeps its formulas where it can.
		if d, _ := c.destination(t); !d.Missing || c.spec.Reader.Kind != c.spec.Writer.Kind {
			c.warnOfDerived(ctx, t)
		}
	}
	return nil
}

func (c *copyRun) describe() Plan {
	p := Plan{Finished: c.finished, Steps: c.writing.Steps, Plugins: c.mapped.PluginNames()}
	for _, t := range c.tables {
		splits := t.splits
		if !t.uncut {
			splits = nil
			for _, part := range t.pending() {
				splits = append(splits, part.remainder())
			}
		}
		p.Tables = append(p.Tables, TablePlan{Name: t.Name, Splits: splits})
		p.Channels = min(p.Channels+len(splits), c.job.spec.Speed.Channels)
	}
	return p
}
