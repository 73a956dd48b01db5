// Package journal is what a resumable copy stores in its target's ledger. Every
// later release must open what this one writes: testdata holds a sample.
//
//	copy              a [Copy]
//	table/ID          a [Table]
//	split/ID/NUMBER   a [Split], once it has committed anything
package journal

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

const formatVersion = 1

const (
	// CopyKey is the key of a [Copy].
	CopyKey     = "copy"
	tablePrefix = "table/"
	splitPrefix = "split/"
	// TargetPrefix starts the keys of a target's own entries.
	TargetPrefix = "target/"
)

// Copy is the record of one reader and writer of a job.
type Copy struct {
	// Cycle counts from 1, and grows when a finished copy is given more to do.
	Cycle int  `json:"cycle"`
	Done  bool `json:"done,omitempty"`
	// PreSQL is a [Digest].
	PreSQL string `json:"pre_sql"`
	// Source is a [SourceID]. A named job's copies are known by their order, and it shows when that has changed.
	Source string `json:"source,omitempty"`
	// Site is the source's. It is no part of the job's identity, so that a job which is given sites keeps its progress.
	Site string `json:"site,omitempty"`
	// Occasion is the [job.Progress.Occasion] of the run that stored it.
	Occasion string `json:"occasion,omitempty"`
	// Found is what other runs had done when that one began.
	Found Counts `json:"found,omitzero"`
}

// Table is the record of one source table.
type Table struct {
	Name   string `json:"name"`
	Target string `json:"target"`
	// Cycle is the one in which it was cut into Ranges.
	Cycle    int         `json:"cycle"`
	Settings Fingerprint `json:"settings"`
	// Shape is a [Digest] of its columns, which matters only until it is done.
	Shape     string  `json:"shape"`
	Resumable bool    `json:"resumable,omitempty"`
	Ranges    []Range `json:"ranges"`
	// Mark is where an incremental table's cycle starts. NextMark takes its place
	// only when that cycle has finished. Like cursors, both may hold any bytes.
	Mark     []byte `json:"mark,omitempty"`
	NextMark []byte `json:"next_mark,omitempty"`
}

// Range is a [connector.Split] as it was planned.
type Range struct {
	Condition []byte `json:"condition,omitempty"`
	Rows      int64  `json:"rows,omitempty"`
}

// Split is how far one of a table's Ranges has come. It commits with the rows.
type Split struct {
	// Commits tells whether a commit that got no answer took effect.
	Commits int64  `json:"commits"`
	After   []byte `json:"after,omitempty"`
	Done    bool   `json:"done,omitempty"`
	// Loose says that the target cannot roll back, and so may have rows beyond After.
	Loose bool `json:"loose,omitempty"`
	Counts
}

// Counts account for rows.
type Counts struct {
	Read int64 `json:"read,omitempty"`
	// Bytes is the size of the values read.
	Bytes int64 `json:"bytes,omitempty"`
	// Written rows are committed.
	Written  int64 `json:"written,omitempty"`
	Skipped  int64 `json:"skipped,omitempty"`
	Filtered int64 `json:"filtered,omitempty"`
	Dirty    int64 `json:"dirty,omitempty"`
	// Rounded counts values, not rows.
	Rounded int64 `json:"rounded,omitempty"`
}

// Plus returns the sum of c and d.
func (c Counts) Plus(d Counts) Counts { return c.add(d, 1) }

// Minus returns c without d.
func (c Counts) Minus(d Counts) Counts { return c.add(d, -1) }

func (c Counts) add(d Counts, sign int64) Counts {
	return Counts{
		Read: c.Read + sign*d.Read, Bytes: c.Bytes + sign*d.Bytes, Written: c.Written + sign*d.Written, Skipped: c.Skipped + sign*d.Skipped,
		Filtered: c.Filtered + sign*d.Filtered, Dirty: c.Dirty + sign*d.Dirty, Rounded: c.Rounded + sign*d.Rounded,
	}
}

type envelope struct {
	Version int             `json:"version"`
	Record  json.RawMessage `json:"record"`
}

// Seal returns a record as it is stored, with the format's version.
func Seal(key string, record any) connector.Entry {
	// Nothing in a record can fail to marshal.
	text, _ := json.Marshal(record)
	text, _ = json.Marshal(envelope{formatVersion, text})
	return connector.Entry{Key: key, Value: text}
}

// Entry returns c as it is stored.
func (c Copy) Entry() connector.Entry { return Seal(CopyKey, c) }

// Entry returns t as it is stored under a table id.
func (t Table) Entry(id string) connector.Entry { return Seal(TableKey(id), t) }

// TableKey is the key of a table's record.
func TableKey(id string) string { return tablePrefix + id }

// Entry returns s as it is stored under a [SplitKey].
func (s Split) Entry(key string) connector.Entry { return Seal(key, s) }

// SplitKey is the key of a table's split number n, from 0.
func SplitKey(id string, n int) string { return fmt.Sprintf("%s%s/%06d", splitPrefix, id, n) }

// State is all that is stored of a copy.
type State struct {
	// Copy is nil until a run has passed its checks.
	Copy *Copy
	// Tables are by table id, and Splits by [SplitKey].
	Tables map[string]*Table
	Splits map[string]Split
	// Keys has the key of every entry, the target's own too.
	Keys []string
}

// Open decodes a ledger's entries, and passes over those that are not a copy's.
func Open(entries []connector.Entry) (*State, error) {
	s := &State{Tables: map[string]*Table{}, Splits: map[string]Split{}}
	for _, e := range entries {
		var err error
		s.Keys = append(s.Keys, e.Key)
		if id, ok := strings.CutPrefix(e.Key, tablePrefix); ok {
			s.Tables[id] = new(Table)
			err = Unseal(e, s.Tables[id])
		} else if strings.HasPrefix(e.Key, splitPrefix) {
			var split Split
			err = Unseal(e, &split)
			s.Splits[e.Key] = split
		} else if e.Key == CopyKey {
			s.Copy = new(Copy)
			err = Unseal(e, s.Copy)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Unseal decodes what [Seal] has made.
func Unseal(e connector.Entry, record any) error {
	if err := decode(e.Value, record); err != nil {
		return fmt.Errorf("the stored progress %q %w, or give --restart to forget it", e.Key, err)
	}
	return nil
}

func decode(text []byte, record any) error {
	var e envelope
	err := json.Unmarshal(text, &e)
	if e.Version > formatVersion {
		return fmt.Errorf("has format %d, from a later release: use that release", e.Version)
	}
	if err == nil {
		err = json.Unmarshal(e.Record, record)
	}
	if err != nil {
		return fmt.Errorf("is damaged (%w): restore it", err)
	}
	return nil
}

// Done reports whether every row of a stored table has been copied.
func (s *State) Done(id string) bool {
	t := s.Tables[id]
	if t == nil {
		return false
	}
	for n := range t.Ranges {
		if !s.Splits[SplitKey(id, n)].Done {
			return false
		}
	}
	return true
}

// Orphaned reports whether a table has progress but no record of its ranges.
func (s *State) Orphaned() bool {
	for key := range s.Splits {
		if id, _, _ := strings.Cut(strings.TrimPrefix(key, splitPrefix), "/"); s.Tables[id] == nil {
			return true
		}
	}
	return false
}

// Deletions returns the entries that delete each key with the given prefix.
func (s *State) Deletions(prefix string) (entries []connector.Entry) {
	for _, key := range s.Keys {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, connector.Entry{Key: key})
		}
	}
	return entries
}
