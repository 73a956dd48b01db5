// Package checkpoint is what a pipeline that follows a log stores in its target's
// ledger. Every later release must open what this one writes: testdata holds a sample.
//
//	pipeline    a [Pipeline]
//	lane/N      a [Lane], which commits with that lane's rows
//	table/ID    a [Table]
//	running     a [Presence]
//	touched/…   a [Touched]
//	schema/…    the log's history, as of the position
package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
)

const (
	pipelineKey = "pipeline"
	// PresenceKey is the key of a [Presence].
	PresenceKey = "running"
	lanePrefix  = "lane/"
	tablePrefix = "table/"
)

// Pipeline is stored by the first run.
type Pipeline struct {
	// Origin is the id of the source's site.
	Origin string `json:"origin"`
	// Life is made up anew by each first run.
	Life string `json:"life,omitempty"`
	// Start is where the first run began.
	Start connector.Position `json:"start"`
	// Occasion is that run's [job.Progress.Occasion].
	Occasion string `json:"occasion,omitempty"`
}

// Entry returns p as it is stored.
func (p Pipeline) Entry() connector.Entry { return journal.Seal(pipelineKey, p) }

// Presence is stored while a run lasts, and stays if it is killed.
type Presence struct {
	// Hold is the token of the [Hold] that it is waiting for, if any.
	Hold string `json:"hold,omitempty"`
	// Reached says that it has got to that hold's position.
	Reached bool `json:"reached,omitempty"`
}

// Entry returns p as it is stored.
func (p Presence) Entry() connector.Entry { return journal.Seal(PresenceKey, p) }

// Lane is one lane's share of a batch. Lanes commit by themselves, and a batch
// starts only when all the lanes of the last one have.
type Lane struct {
	// Batch numbers the batches of all runs, and Lanes counts those that share this one.
	Batch int64 `json:"batch"`
	Lanes int   `json:"lanes"`
	// Origin is the id of the source's site. Markers have that of each change.
	Origin string `json:"origin"`
	// To is the position once all the lanes have committed. Ahead are the transactions
	// after it that are applied already.
	To    connector.Position `json:"to"`
	Ahead Set                `json:"ahead,omitempty"`
	// Until then the position is From, and Applied are the transactions after it that
	// this lane or an earlier batch has applied. A batch of one lane needs neither.
	From    *connector.Position `json:"from,omitempty"`
	Applied Set                 `json:"applied,omitempty"`
	// Earlier counts the batches before this one, and Own the lane's share.
	Earlier Counts `json:"earlier"`
	Own     Counts `json:"own"`
	// Saved is when it was written, and Lag how old its transactions then were, in microseconds.
	Saved int64 `json:"saved"`
	Lag   int64 `json:"lag,omitempty"`
}

// Entry returns l as it is stored for lane number n.
func (l Lane) Entry(n int) connector.Entry { return journal.Seal(fmt.Sprint(lanePrefix, n), l) }

// Stage is how far a table has come.
type Stage string

// The stages, in order. A table with no record has none yet.
const (
	// Ready has none of the source's rows. If its target exists, that has the columns of the position.
	Ready Stage = "ready"
	// Copying has some of the rows, each as of the position.
	Copying Stage = "copying"
	// Followed has them all.
	Followed Stage = "followed"
)

// Table is the record of a source table and one of its targets.
type Table struct {
	mapping.Pair
	Stage    Stage               `json:"stage"`
	Settings journal.Fingerprint `json:"settings,omitempty"`
	// Fed says that, while it is Copying, the log may have brought rows that the copy has yet to read.
	Fed bool `json:"fed,omitempty"`
	// Passed is the DDL that it has met while it shared its target.
	Passed []Passage `json:"passed,omitempty"`
}

// Passage is one ALTER of a table that shares its target.
type Passage struct {
	// Digest is the same for the same ALTER of another such table.
	Digest string `json:"digest"`
	// Transaction is the one that had it. Runs says that it is this table's that runs on the target, and Done that it has.
	Transaction string `json:"transaction"`
	Runs        bool   `json:"runs,omitempty"`
	Done        bool   `json:"done,omitempty"`
	// Columns are what it does to the target's.
	Columns []Column `json:"columns,omitempty"`
}

// Column is a [connector.ColumnChange]. Only an added column that needs a value has a Type and a Fill.
type Column struct {
	Old  string `json:"old,omitempty"`
	New  string `json:"new,omitempty"`
	Type string `json:"type,omitempty"`
	Fill []byte `json:"fill,omitempty"`
}

func tableKey(p mapping.Pair) string {
	return tablePrefix + journal.TableIDs([]string{strings.Join([]string{p.From.Database, p.From.Table, p.To.Database, p.To.Table}, "\x00")})[0]
}

// Entry returns t as it is stored.
func (t Table) Entry() connector.Entry { return journal.Seal(tableKey(t.Pair), t) }

// ID is the name under which a ledger has a pipeline's checkpoint.
func ID(pipeline string) string { return pipeline + "/follow" }

// Forget returns the entry that deletes a table's record.
func Forget(p mapping.Pair) connector.Entry { return connector.Entry{Key: tableKey(p)} }

// State is all that is stored of a pipeline.
type State struct {
	// Pipeline is nil if nothing is.
	Pipeline *Pipeline
	// Presence is nil unless a run is going on, or was killed.
	Presence *Presence
	Mark
	Tables  map[mapping.Pair]Table
	Touched []Touched
	history map[string][]byte
}

// Mark is how far the lanes have come together.
type Mark struct {
	Batch int64
	// Every transaction before Position is applied, and of those after it, Ahead are.
	Position   connector.Position
	Ahead      Set
	Counts     Counts
	Saved, Lag int64
}

// Open decodes a ledger's entries.
func Open(entries []connector.Entry) (*State, error) {
	s := &State{Tables: map[mapping.Pair]Table{}, history: map[string][]byte{}}
	var lanes []Lane
	for _, e := range entries {
		var err error
		switch {
		case e.Key == pipelineKey:
			s.Pipeline = new(Pipeline)
			err = journal.Unseal(e, s.Pipeline)
		case e.Key == PresenceKey:
			s.Presence = new(Presence)
			err = journal.Unseal(e, s.Presence)
		case strings.HasPrefix(e.Key, lanePrefix):
			lanes = append(lanes, Lane{})
			err = journal.Unseal(e, &lanes[len(lanes)-1])
		case strings.HasPrefix(e.Key, tablePrefix):
			var t Table
			err = journal.Unseal(e, &t)
			s.Tables[t.Pair] = t
		case strings.HasPrefix(e.Key, touchedPrefix):
			s.Touched = append(s.Touched, Touched{})
			err = journal.Unseal(e, &s.Touched[len(s.Touched)-1])
		case strings.HasPrefix(e.Key, connector.HistoryPrefix):
			s.history[e.Key] = e.Value
		}
		if err != nil {
			return nil, err
		}
	}
	if s.Pipeline != nil && len(lanes) == 0 {
		return nil, fmt.Errorf("the stored progress has lost its position: restore it, or give --restart to forget it")
	}
	s.Mark = Join(lanes)
	return s, nil
}

// Join returns where the lanes of the latest batch among these leave a pipeline.
func Join(lanes []Lane) (m Mark) {
	for _, l := range lanes {
		m.Batch = max(m.Batch, l.Batch)
	}
	lanes = slices.DeleteFunc(slices.Clone(lanes), func(l Lane) bool { return l.Batch < m.Batch })
	if len(lanes) == 0 {
		return m
	}
	m.Position, m.Ahead, m.Counts = lanes[0].To, lanes[0].Ahead, lanes[0].Earlier
	partial := len(lanes) < lanes[0].Lanes && lanes[0].From != nil
	if partial {
		m.Position, m.Ahead = *lanes[0].From, Set{}
	}
	for _, l := range lanes {
		if m.Counts, m.Saved, m.Lag = m.Counts.Plus(l.Own), max(m.Saved, l.Saved), max(m.Lag, l.Lag); partial {
			maps.Copy(m.Ahead, l.Applied)
		}
	}
	return m
}

// History returns the log's history.
func (s *State) History() (entries []connector.Entry) {
	for _, key := range slices.Sorted(maps.Keys(s.history)) {
		entries = append(entries, connector.Entry{Key: key, Value: s.history[key]})
	}
	return entries
}

// Amend changes the history.
func (s *State) Amend(entries []connector.Entry) {
	for _, e := range entries {
		if s.history[e.Key] = e.Value; e.Value == nil {
			delete(s.history, e.Key)
		}
	}
}
