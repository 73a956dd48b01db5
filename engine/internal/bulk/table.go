package bulk

import (
	"slices"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// table is one source table of a copy, and how far it has come.
type table struct {
	connector.Table
	index int
	// id and record are set if the copy keeps progress.
	id     string
	record journal.Table
	// splits are what the source can read. A table that an earlier run finished has none.
	splits []connector.Split
	// uncut says that parts are not made of splits yet: they are none, or an earlier run's.
	uncut bool
	parts []*part
	// spoiled says that the target has rows of it which no cursor accounts for.
	spoiled atomic.Bool
	// unwritten counts the parts that the current pass has yet to end.
	unwritten atomic.Int32
	// progress belongs to the tally.
	progress TableProgress
}

// part is one split at work. While channels run, only the goroutine that writes it uses state.
type part struct {
	table  *table
	number int
	// state is what the target has committed, and inherited is how much of that is from earlier runs.
	state, inherited journal.Split
	// lost says that the target's ledger no longer agrees with state.
	lost atomic.Bool
	// given is the split in a hand, whose tables have none.
	given *connector.Split
}

func (p *part) key() string { return journal.SplitKey(p.table.id, p.number) }

// abandoned reports whether the rest of the split must wait for another pass.
func (p *part) abandoned() bool { return p.lost.Load() || p.table.spoiled.Load() }

// remainder returns what is still to be read.
func (p *part) remainder() connector.Split {
	var s connector.Split
	if p.given != nil {
		s = *p.given
	} else {
		s = p.table.splits[p.number]
	}
	s.After, s.Rows = string(p.state.After), max(0, s.Rows-p.state.Read)
	return s
}

func (t *table) pending() (parts []*part) {
	for _, p := range t.parts {
		if !p.state.Done {
			parts = append(parts, p)
		}
	}
	return parts
}

// begun reports whether the target may have rows of a table that is not done.
func (t *table) begun() bool {
	for _, p := range t.parts {
		if p.state.Commits > 0 {
			return len(t.pending()) > 0
		}
	}
	return false
}

// continuable reports whether each part that has begun has a cursor to go on from.
func (t *table) continuable() bool {
	return t.Resumable && !slices.ContainsFunc(t.pending(), func(p *part) bool {
		return p.state.Loose || p.state.Read > 0 && len(p.state.After) == 0
	})
}

// recordedIn reports whether state has the record that this run works by.
func (t *table) recordedIn(state *journal.State) bool {
	stored := state.Tables[t.id]
	return stored != nil && stored.Cycle == t.record.Cycle && len(stored.Ranges) == len(t.parts)
}

// adopt makes the table's parts those of a stored record.
func (t *table) adopt(stored *journal.Table, state *journal.State) {
	for n := range stored.Ranges {
		p := &part{table: t, number: n}
		p.state = state.Splits[p.key()]
		p.inherited = p.state
		t.parts = append(t.parts, p)
	}
}

// reset makes new parts of the table's splits, and returns the entries that
// record it, which must commit together.
func (t *table) reset(cycle int) (entries []connector.Entry) {
	for _, p := range t.parts {
		entries = append(entries, connector.Entry{Key: p.key()})
	}
	t.parts, t.uncut, t.record.Ranges, t.record.Cycle = nil, false, nil, cycle
	t.spoiled.Store(false)
	for n, s := range t.splits {
		t.parts = append(t.parts, &part{table: t, number: n})
		planned := journal.Range{Rows: s.Rows}
		if t.Resumable {
			planned.Condition = []byte(s.Range)
		}
		t.record.Ranges = append(t.record.Ranges, planned)
	}
	t.record.Resumable = t.Resumable
	return append(entries, t.record.Entry(t.id))
}
