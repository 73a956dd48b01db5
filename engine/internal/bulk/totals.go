package bulk

import (
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// Totals are a job's figures. After a run that succeeded, and whose plugins
// multiply no rows, Read is Written + Skipped + Filtered + Dirty.
type Totals struct {
	// Counts are of this run, and Earlier of the runs that it continues.
	journal.Counts
	Earlier journal.Counts
	// Found is Earlier without what earlier processes of this run's occasion have done.
	Found journal.Counts
	// Expected is an estimate of what Read will come to, or 0 if there is none.
	Expected int64
	// Transformed counts the rows that entered the first plugin.
	Transformed int64
	// The times are summed over the channels, and overlap.
	Reading, Writing, Throttled time.Duration
	// Plugins has each plugin of each copy so far. A channel adds its share when it ends.
	Plugins []plugin.Stats
	// Files are those that the rows refer to.
	Files attach.Counts

	// Tables counts the source's tables, queries and files.
	Tables    int
	NotCopied []connector.Object
	// Planned counts the copies whose stored progress it has taken in, and FinishedBefore those that earlier runs had finished.
	Planned, FinishedBefore int
	// Paused is why no rows are moving now, or "".
	Paused string
	// Retries counts the lost connections that the run has waited for.
	Retries int
	// Unaudited says that a target was among them, with no ledger to show that it kept every commit.
	Unaudited bool
	// Workers is the most that have shared a copy, and Moments says that they have each read a source as of their own.
	Workers int
	Moments bool
}

// With returns the totals of two processes that run different copies of a job.
func (t Totals) With(o Totals) Totals {
	t = t.spent(o)
	t.Counts, t.Earlier, t.Found, t.Expected = t.Plus(o.Counts), t.Earlier.Plus(o.Earlier), t.Found.Plus(o.Found), t.Expected+o.Expected
	t.Tables, t.Planned, t.FinishedBefore = t.Tables+o.Tables, t.Planned+o.Planned, t.FinishedBefore+o.FinishedBefore
	t.Plugins, t.NotCopied = slices.Concat(t.Plugins, o.Plugins), slices.Concat(t.NotCopied, o.NotCopied)
	if t.Paused == "" {
		t.Paused = o.Paused
	}
	return t
}

// After returns the totals of a run whose earlier processes came to before. The rows that those committed
// are counted by what the targets have stored, and the rest by what they last said.
func (t Totals) After(before Totals) Totals {
	if t.Planned < before.Planned {
		return before
	}
	t = t.spent(before)
	own := t.Earlier.Minus(t.Found)
	if t.Counts, t.Earlier = t.Plus(own), t.Found; t.Expected > 0 {
		t.Expected += own.Read
	}
	t.Plugins = slices.Clone(t.Plugins)
	for i, s := range before.Plugins[:min(len(before.Plugins), len(t.Plugins))] {
		if t.Plugins[i].Name == s.Name {
			mapping.AddStats(&t.Plugins[i], s)
		}
	}
	return t
}

// spent adds what another process has used up.
func (t Totals) spent(o Totals) Totals {
	t.Reading, t.Writing, t.Throttled = t.Reading+o.Reading, t.Writing+o.Writing, t.Throttled+o.Throttled
	t.Transformed, t.Files, t.Retries = t.Transformed+o.Transformed, t.Files.Plus(o.Files), t.Retries+o.Retries
	t.Workers, t.Moments, t.Unaudited = max(t.Workers, o.Workers), t.Moments || o.Moments, t.Unaudited || o.Unaudited
	return t
}
