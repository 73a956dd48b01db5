package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// What is in this file uses a job's targets alone, and disturbs no run.

// Status is what a target has stored of one copy.
type Status struct {
	// ID names the progress in the target. It is empty for a file or stream, which keeps none, and for a pipeline that follows.
	ID string
	// Cycle is 0 if nothing is stored.
	Cycle  int
	Done   bool
	Tables []TableStatus
}

// TableStatus is how far a table has come, in the latest cycle that copied it.
type TableStatus struct {
	Name, Target       string
	Splits, SplitsDone int
	journal.Counts
	// Mark is where an incremental table's next run starts to read, or "".
	Mark string
}

// Status reads the progress of each copy.
func (j *Job) Status(ctx context.Context) ([]Status, error) {
	all := make([]Status, len(j.copies))
	err := j.eachLedger(func(i int, ledger connector.Ledger) error {
		id := j.copies[i].id
		if j.copies[i].spec.Follow != nil {
			return nil
		}
		entries, err := ledger.Entries(ctx, id, "")
		if err != nil {
			return err
		}
		state, err := journal.Open(entries)
		if err == nil {
			all[i] = StatusOf(id, state)
		}
		return err
	})
	return all, err
}

// StatusOf sums up a copy's stored state.
func StatusOf(id string, state *journal.State) Status {
	s := Status{ID: id}
	if state.Copy != nil {
		s.Cycle, s.Done = state.Copy.Cycle, state.Copy.Done
	}
	for id, stored := range state.Tables {
		t := TableStatus{Name: stored.Name, Target: stored.Target, Splits: len(stored.Ranges), Mark: string(stored.Mark)}
		for n := range stored.Ranges {
			split := state.Splits[journal.SplitKey(id, n)]
			if t.Counts = t.Plus(split.Counts); split.Done {
				t.SplitsDone++
			}
		}
		if state.Done(id) && (s.Done || stored.Cycle < s.Cycle) {
			t.Mark = string(stored.NextMark)
		}
		s.Tables = append(s.Tables, t)
	}
	slices.SortFunc(s.Tables, func(a, b TableStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Target, b.Target))
	})
	return s
}

// Install creates the system tables in each target that lacks them.
func (j *Job) Install(ctx context.Context) error {
	return j.eachInstaller(func(target connector.Installer) error { return target.Install(ctx) })
}

// InstallSQL returns, without connecting, each different script that Install would run.
func (j *Job) InstallSQL() (scripts [][]string, err error) {
	err = j.eachInstaller(func(target connector.Installer) error {
		script := target.InstallSQL()
		if !slices.ContainsFunc(scripts, func(s []string) bool { return slices.Equal(s, script) }) {
			scripts = append(scripts, script)
		}
		return nil
	})
	return scripts, err
}

func (j *Job) eachInstaller(use func(connector.Installer) error) error {
	return j.eachLedger(func(i int, ledger connector.Ledger) error {
		if installer, ok := ledger.(connector.Installer); ok {
			return use(installer)
		}
		return fmt.Errorf("a %s target makes its system tables in the first run with --resume", j.copies[i].spec.Writer.Kind)
	})
}

// ErrNoLedger says that no target of a job has system tables.
var ErrNoLedger = errors.New("the job writes to no database that keeps progress, so it has no system tables")

// eachLedger passes over the copies whose targets keep no progress.
func (j *Job) eachLedger(use func(i int, ledger connector.Ledger) error) error {
	none := ErrNoLedger
	for i, c := range j.copies {
		if c.spec.Writer.SQL == nil {
			continue
		}
		target, err := NewLedger(c.spec, j.env)
		if err != nil {
			return j.spec.Within(i, err)
		}
		if ledger, ok := target.(connector.Ledger); ok {
			none, err = nil, use(i, ledger)
		}
		if j.hangUp(target); err != nil {
			return j.spec.Within(i, err)
		}
	}
	return none
}

// NewLedger returns a pipeline's target, whose writer must have SQL, for its system tables alone.
func NewLedger(c job.Copy, env connector.Env) (connector.Target, error) {
	w := c.Writer
	// A native job may create its database, which then need not exist yet.
	w.SQL = new(*w.SQL)
	for _, rule := range c.Tables {
		w.SQL.Writes = append(w.SQL.Writes, job.TableWrite{Create: rule.Write.Create})
	}
	return kinds.NewTarget(w, env)
}
