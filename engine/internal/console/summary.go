package console

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
)

// Result is how a command that runs a job ended.
type Result struct {
	Start, End time.Time
	Err        error `json:"-"`
	// Stopped says that a signal cut it short, and Signalled that one ended a run which has no other end.
	Stopped, Signalled bool
	DryRun             bool
	// Ran says that the job was started, and that the rest is set.
	Ran bool
	// Resumable, Copies and Totals are of the pipelines that do not follow: whether they keep progress, how many, and their figures.
	Resumable bool
	Copies    int
	Totals    bulk.Totals
	DirtyFile string
	// Pipelines are those that follow, once they have been started.
	Pipelines []replicate.Totals
}

// all counts copied rows and changes together.
func (r Result) all() bulk.Totals {
	t := r.Totals
	for _, p := range r.Pipelines {
		t.Counts = t.Plus(p.Copied.Counts).Plus(journal.Counts{
			Read: p.Read, Bytes: p.Bytes, Written: p.Written(), Skipped: p.Skipped, Filtered: p.Filtered, Dirty: p.Dirty, Rounded: p.Rounded,
		})
		t.Earlier = t.Earlier.Plus(p.Copied.Earlier)
		t.Reading += p.Copied.Reading + p.Times.Read + p.Times.Lookup
		t.Writing += p.Copied.Writing + p.Times.Apply + p.Times.Commit + p.Times.DDL
		t.Throttled += p.Copied.Throttled + p.Times.Throttled
		t.Tables += p.Copied.Tables
		t.Files = t.Files.Plus(p.Copied.Files).Plus(p.Files)
		t.Retries += p.Copied.Retries + p.Retries
		t.Transformed += p.Copied.Transformed
		t.Plugins, t.NotCopied = slices.Concat(t.Plugins, p.Copied.Plugins), slices.Concat(t.NotCopied, p.Copied.NotCopied)
	}
	return t
}

// Dirty counts the rows and changes that the run has kept.
func (r Result) Dirty() int64 { return r.all().Dirty }

func (r Result) finishedBefore() bool {
	return r.Ran && r.Err == nil && len(r.Pipelines) == 0 && r.Totals.FinishedBefore == r.Copies
}

// resumed reports whether the target has rows from more than one run.
func (r Result) resumed() bool { return r.Ran && r.Totals.Earlier.Read > 0 && !r.finishedBefore() }

// PrintSummary says what was committed and where the time went, and last, what went wrong.
func (c *Console) PrintSummary(r Result) {
	var b strings.Builder
	t, took := r.all(), r.End.Sub(r.Start)
	switch {
	case r.DryRun && r.Err == nil:
		fmt.Fprintf(&b, "%s: the job can run, and nothing was changed.\n", c.paint(green, "Dry run"))
	case len(r.Pipelines) > 0:
		c.printFollowSummary(&b, r)
	case r.finishedBefore():
		fmt.Fprintf(&b, "%s: an earlier run finished this copy, with %s written. Nothing was copied; --restart starts it anew.\n",
			c.paint(green, "Already done"), Count(t.Earlier.Written, "row"))
	case r.Stopped:
		fmt.Fprintf(&b, "%s after %s: %s committed. Rows that were on their way are not, and postSql has not finished.\n",
			c.paint(yellow, "Stopped"), seconds(took), Count(t.Written, "row"))
	case r.Err == nil:
		fmt.Fprintf(&b, "%s in %s: %s written (%s).\n", c.paint(green, "Done"), seconds(took), Count(t.Written, "row"), rates(t, took))
	case t.Read > 0:
		fmt.Fprintf(&b, "%s after %s: %s committed.\n", c.paint(red, "Failed"), seconds(took), Count(t.Written, "row"))
	}
	if r.Ran && (r.Err == nil || t.Read > 0) && !r.finishedBefore() && len(r.Pipelines) == 0 {
		fmt.Fprintf(&b, "  rows  %s\n  time  %s\n", rowCounts(t), times(t))
	}
	c.printFiles(&b, r, t.Files)
	for _, remark := range remarks(r) {
		fmt.Fprintln(&b, inert(remark))
	}
	if t.Rounded > 0 {
		fmt.Fprintf(&b, "%s %s rounded or padded to fit the columns named above.\n", c.paint(yellow, "WARNING:"), Count(t.Rounded, "value"))
	}
	if t.Dirty > 0 {
		fmt.Fprintf(&b, "%s %s NOT written; each is kept with its reason in %s\n", c.paint(red, "WARNING:"), Count(t.Dirty, "dirty row"), r.DirtyFile)
	}
	if t.Earlier.Dirty > 0 {
		fmt.Fprintf(&b, "%s %s NOT written by earlier runs, and kept in their dirty files\n", c.paint(red, "WARNING:"), Count(t.Earlier.Dirty, "dirty row"))
	}
	if r.Err != nil && !r.Stopped {
		fmt.Fprintln(&b, c.paint(red, "error:"), inert(r.Err.Error()))
	}
	_, _ = io.WriteString(c, b.String())
}

func rowCounts(t bulk.Totals) string {
	line := fmt.Sprintf("%s read, %s written, %s filtered, %s dirty",
		humanize.Comma(t.Read), humanize.Comma(t.Written), humanize.Comma(t.Filtered), humanize.Comma(t.Dirty))
	if t.Skipped > 0 {
		line += ", " + humanize.Comma(t.Skipped) + " skipped as already there"
	}
	if t.Tables > 1 {
		line += ", in " + Count(int64(t.Tables), "table")
	}
	return line
}

func times(t bulk.Totals) string {
	parts := []string{"reading " + seconds(t.Reading)}
	for _, p := range t.Plugins {
		parts = append(parts, inert(p.Name)+" "+seconds(p.Time))
	}
	parts = append(parts, "writing "+seconds(t.Writing), "throttled "+seconds(t.Throttled))
	return strings.Join(parts, ", ") + " (summed over channels)"
}

func seconds(d time.Duration) string {
	if d < 100*time.Second {
		return fmt.Sprintf("%.2fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// PrintPlans shows what a dry run found.
func PrintPlans(w io.Writer, plans []bulk.Plan) {
	for i, p := range plans {
		if p.Finished {
			fmt.Fprintf(w, "Copy %d was finished by an earlier run\n", i+1)
			continue
		}
		fmt.Fprintf(w, "Copy %d, on %s\n", i+1, Count(int64(p.Channels), "channel"))
		for _, table := range p.Tables {
			if len(table.Splits) == 0 {
				fmt.Fprintf(w, "  Leave %s, which an earlier run has copied\n", table.Name)
				continue
			}
			fmt.Fprintf(w, "  Read %s in %s:\n", table.Name, Count(int64(len(table.Splits)), "split"))
			for _, s := range table.Splits {
				estimate := ""
				if s.Rows > 0 {
					estimate = "  -- about " + Count(s.Rows, "row")
				}
				fmt.Fprintf(w, "    %s%s\n", cmp.Or(s.Part, "what earlier runs left of "+cmp.Or(s.Range, "the table")), estimate)
			}
		}
		if len(p.Plugins) > 0 {
			fmt.Fprintf(w, "  Pass through %s\n", inert(strings.Join(p.Plugins, ", ")))
		}
		fmt.Fprintf(w, "  Write:\n    %s\n", strings.Join(p.Steps, "\n    "))
	}
}
