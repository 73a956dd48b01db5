package connector

import (
	"context"
	"encoding/json"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// What is in this file lets changes pass through several sites. A target whose own
// log can be followed writes markers there, and a [Tail] reads them back.

// Stop is a table that a change has been at.
type Stop struct {
	Site     string `json:"site"`
	Database string `json:"database"`
	// Table is "" for one of the same name as the table that the stamp is on.
	Table string `json:"table,omitempty"`
}

// Stamp says where rows or DDL that a pipeline has written come from. Logs store it. It never changes.
type Stamp struct {
	// Origin is the site where the change was first made.
	Origin string `json:"origin"`
	// Mark is that of the pipeline which wrote it.
	Mark string `json:"mark,omitempty"`
	Via  []Stop `json:"via"`
	// Seen is what the last site had of home's changes when it made this one.
	Seen []Round `json:"seen,omitempty"`
}

// Round is a point among the commits of a pipeline: all batches before Batch, and some lanes of that one.
type Round struct {
	// Life tells the pipeline from others, and from itself before a restart.
	Life  string `json:"life"`
	Batch int64  `json:"batch"`
	// Lanes has a bit for each.
	Lanes uint64 `json:"lanes"`
}

// Note is what one pipeline tells the opposite one, through the log between them.
type Note struct {
	// Commits is the lane whose transaction has the note.
	Commits *Round `json:"commits,omitempty"`
	// Past says that every change which is still to be sent has seen this much.
	Past []Round `json:"past,omitempty"`
}

// Marking says how a target signs its markers.
type Marking struct {
	// Job names the pipeline, and From is the site that it reads.
	Job, From string
	// OtterChannel, unless 0, is written to OtterTable as well.
	OtterChannel int64
	OtterTable   job.Name
	// Copied gives the stamp of what a [Target] does for a source table, but for an [Applier]'s own calls.
	Copied func(from, to job.Name) *Stamp
}

// Site is a server as one of those that changes pass through.
type Site struct {
	// ID is shared with its standbys if it is Stored. Otherwise it is Server, which is this server's alone.
	ID, Server string
	Stored     bool
	// Own is the connection's database, and Folds says that letter case does not count in names.
	Own   string
	Folds bool
	// Step and Offset say which numbers an auto-increment column takes.
	Step, Offset int
	// Hides, if set, says why markers do not reach its log. Unlogged says that nothing which this connection writes does.
	Hides    string
	Unlogged bool
	// Partial says that its log leaves columns out of rows.
	Partial bool
	// Feeders has, by the ID of their site, the jobs that have written another's changes to it.
	Feeders map[string]Feeders
	// Renaming is a statement that gives it a new ID.
	Renaming string
}

// Feeders are the names under which jobs have written one site's changes to another.
type Feeders struct {
	Jobs []string
	// Removal is a statement that makes the site forget each until it runs again.
	Removal string
}

// Waypoint is an [Applier] that writes markers. Its lanes are [Arbiter]s.
type Waypoint interface {
	Site(ctx context.Context) (Site, error)
	// Conflicts gives a job's latest, or all for 0, oldest first. It needs no Claim.
	Conflicts(ctx context.Context, job string, latest int, yield func(Conflict) error) error
}

// Arbiter is a [Lane] for tables that others write too. Its calls are part of the open transaction, or of a new one.
// Locks outlast a [Refusal]. Close gives them up, and the next call starts anew.
type Arbiter interface {
	Lane
	// Lock finds the row that has the values of each row of keys in the columns of match, which are
	// a unique key, and keeps others from changing it. It appends those rows to out, and returns
	// where in out each is, or -1. Both batches have the schema that table was bound to. A value
	// whose type is another in the table is absent.
	Lock(ctx context.Context, table *Bound, keys *hostabi.Batch, match []int, out *hostabi.Batch) ([]int, error)
	// Record writes a note, unless it is nil, and conflicts.
	Record(ctx context.Context, note *Note, conflicts []Conflict) error
}

// Conflict is a change that has met another at the site that records it.
type Conflict struct {
	Time  time.Time `json:"time"`
	Table string    `json:"table"`
	// Kind says what has met what, as in "update/delete", the arriving change first.
	Kind string          `json:"kind"`
	Key  json.RawMessage `json:"key"`
	// From made the arriving change, At had the row, and Winner is one of them or "both".
	From   string `json:"from"`
	At     string `json:"at"`
	Winner string `json:"winner"`
	// Before and After are the arriving change's images, and Found is the row that it met. Each may be null.
	Before json.RawMessage `json:"before"`
	After  json.RawMessage `json:"after"`
	Found  json.RawMessage `json:"found"`
	// Reason is the database's, if it has refused the change.
	Reason string `json:"reason,omitempty"`
}
