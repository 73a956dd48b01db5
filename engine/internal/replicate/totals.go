package replicate

import (
	"time"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// Phase is what a pipeline is doing.
type Phase string

// The phases.
const (
	Starting  Phase = "starting"
	Copying   Phase = "copying"
	Following Phase = "following"
	// Waiting is for a server that does not answer.
	Waiting Phase = "waiting"
	// Held is for `engine verify`.
	Held Phase = "held"
)

// Totals are one pipeline's figures in this run.
type Totals struct {
	// ID names its progress in the target.
	ID    string
	Phase Phase
	// Copied is of its snapshots.
	Copied bulk.Totals
	Counts
	// Found is what the target had of earlier runs' changes, once this one had claimed it.
	Found *Counts
	// Dropped counts the transactions of which the marker plugin has kept nothing.
	Dropped int64
	// Position is what the target has committed.
	Position connector.Position
	// Lag is the age of the oldest change that is read and not committed, or 0.
	Lag time.Duration
	// Buffered is the bytes of such changes.
	Buffered int64
	// Retries counts the lost connections that it has waited for.
	Retries int
	Times   Times
	// Files are those that its changes refer to.
	Files attach.Counts
}

// Counts account for changes.
type Counts = checkpoint.Counts

// Times are spent in each stage. They overlap, and Apply and Commit are summed over the lanes.
type Times struct {
	Read, Lookup, Plugins, Plan, Apply, Commit, DDL, Throttled time.Duration
}

// Status is what a target has stored of one pipeline.
type Status struct {
	ID string
	// Started is false if nothing is stored, and the rest is then not set.
	Started  bool
	Origin   string
	Position connector.Position
	// Saved is when the position was stored. Lag is how far behind the source it then was.
	Saved time.Time
	Lag   time.Duration
	// Counts are of all runs.
	Counts
	// Tables counts those that are followed, and Snapshot has those that are still being copied.
	Tables   int
	Snapshot []bulk.TableStatus
	// Latest are the last few conflicts.
	Latest []connector.Conflict
}
