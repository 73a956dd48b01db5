package bulk

import (
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
)

func TestAnAttemptCountsItsRunsRowsOnce(t *testing.T) {
	rows := func(n int64) journal.Counts { return journal.Counts{Read: n, Written: n} }
	// Another run had left 5 rows. The last that the first attempt said was 70, and it had committed 74.
	before := Totals{Counts: rows(70), Earlier: rows(5), Found: rows(5), Tables: 1, Planned: 1}
	for want, now := range map[int64]Totals{
		70: {Tables: 1},
		84: {Counts: rows(10), Earlier: rows(79), Found: rows(5), Tables: 1, Planned: 1},
	} {
		if got := now.After(before); got.Counts != rows(want) || got.Earlier != rows(5) {
			t.Errorf("%+v gives %+v, want %d", now, got, want)
		}
	}
}
