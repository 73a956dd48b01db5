package console

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
)

// namesShown is how many objects of one kind a summary names. The report has them all.
const namesShown = 10

// remarks returns what a reader of the summary must know beside the figures.
func remarks(r Result) (lines []string) {
	t := r.Totals
	if r.Err == nil && !r.finishedBefore() {
		lines = notCopied(r.all().NotCopied)
	}
	if r.resumed() && r.Err == nil {
		line := fmt.Sprintf("Resumed: earlier runs had written %s.", Count(t.Earlier.Written, "row"))
		if t.Read > 0 {
			line += " Each run read the source as it was at that run's start, so the copy is not one snapshot: if the source changed between runs," +
				" `engine verify` finds the rows that differ, and --repair mends them."
		}
		lines = append(lines, line)
	}
	if t.Moments && r.Err == nil {
		lines = append(lines, fmt.Sprintf("Shared by %d workers, each reading the source as of its own start, so the copy is not one snapshot: if the source"+
			" changed meanwhile, `engine verify` finds the rows that differ. With --workers 1 it is one.", t.Workers))
	}
	if t.Unaudited {
		lines = append(lines, "The connection to the target was lost on the way. If its server crashed and does not flush every commit, rows may be"+
			" missing: `engine verify` can tell, and a run with --resume notices by itself.")
	}
	if r.Resumable && len(r.Pipelines) == 0 && r.Err != nil && !errors.Is(r.Err, connector.ErrFenced) && (r.Stopped || t.Read > 0) {
		lines = append(lines, "Progress is kept in the target: run the job again with --resume to continue.")
	}
	for i, p := range r.Pipelines {
		if p.Phase == replicate.Copying && (r.Signalled || r.Stopped) {
			lines = append(lines, label(r.Pipelines, i)+"The snapshot is unfinished.")
		}
	}
	return lines
}

func notCopied(objects []connector.Object) (lines []string) {
	byKind := map[string][]string{}
	for _, o := range objects {
		byKind[o.Kind] = append(byKind[o.Kind], o.Name.String())
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		names := byKind[kind]
		line := fmt.Sprintf("Not copied: %s (%s", Count(int64(len(names)), kind), strings.Join(names[:min(len(names), namesShown)], ", "))
		if len(names) > namesShown {
			line += fmt.Sprintf(" and %d more, which --report lists", len(names)-namesShown)
		}
		lines = append(lines, line+")")
	}
	return lines
}
