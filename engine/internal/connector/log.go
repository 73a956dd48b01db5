package connector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// The interfaces in this file are for a source whose changes can be followed.

// Position is a point between two transactions of a log. Targets store it.
type Position struct {
	// Server says whose File and Offset they are. On any other server only GTID counts.
	Server string `json:"server,omitempty"`
	File   string `json:"file,omitempty"`
	Offset uint64 `json:"offset,omitempty"`
	// GTID is the set of all transactions before the point, or "" if the source has no GTIDs.
	GTID string `json:"gtid,omitempty"`
	// Time is when the last of them committed, in microseconds since 1970, or 0.
	Time int64 `json:"time,omitempty"`
	// Open is a tail's memory of the markers before the point, and Seen its reader's of the notes.
	Open string `json:"open,omitempty"`
	Seen string `json:"seen,omitempty"`
}

func (p Position) String() string {
	if p.GTID == "" {
		return fmt.Sprint(p.File, ":", p.Offset)
	}
	return fmt.Sprint(p.File, ":", p.Offset, " (GTID ", p.GTID, ")")
}

// HistoryPrefix starts the keys of a log's history: the definitions of the
// source's tables at one position. Targets store it with that position.
const HistoryPrefix = "schema/"

// Log is a source's changes. It is safe for concurrent use. After an
// [ErrInterrupted] the same call can be made again, and may reach a standby.
type Log interface {
	Locator
	Historian
	Finder
	// Installer makes the source's table of resend requests, and its site's id.
	Installer
	// Check names every wrong setting and missing grant, each with the statement that mends it.
	Check(ctx context.Context) error
	// Tail reads the transactions after a position.
	Tail(ctx context.Context, from Position, options TailOptions) (Tail, error)
	io.Closer
}

// Locator tells where a log is.
type Locator interface {
	// Locate resolves a start that is not a snapshot. Now is after every transaction that has committed.
	Locate(ctx context.Context, start job.Start) (Position, error)
	// Covers reports whether every transaction before b is also before a.
	Covers(a, b Position) bool
	// Endpoint reaches the server that is in use, and no other.
	Endpoint() job.Endpoint
	Identify(ctx context.Context) (Site, error)
}

// Historian knows the definitions of tables.
type Historian interface {
	// Define returns the entries that complete a history at a position: those of the
	// tables, in the databases that wanted accepts, which it lacks or has as Unknown.
	Define(ctx context.Context, at Position, history []Entry, wanted func(database string) bool) ([]Entry, error)
	// Tables lists a history's tables by name, without the working tables of online schema changes.
	Tables(history []Entry) ([]*LogTable, error)
}

// Finder reads rows as they are now.
type Finder interface {
	// Find appends to out, whose schema is t's, the row for each row of keys, and
	// returns where in out each is, or -1. keys has a column for each of t.Key, of
	// that column's type or of text as a user would write it in SQL. No row is older
	// than a transaction that a Tail has given. A column that the source has since
	// dropped or changed is absent, and a table that is gone has no rows.
	Find(ctx context.Context, t *LogTable, keys, out *hostabi.Batch) ([]int, error)
}

// Requester is a [Log] that can be asked to send rows again.
type Requester interface {
	// Request asks for the rows with some keys, whose values are as a user would write them, or with nil for all.
	Request(ctx context.Context, t *LogTable, keys [][]string) (requested int, err error)
}

// LogTable is a table between two changes of its definition. It never changes,
// and one Tail gives the same pointer for as long as it holds.
type LogTable struct {
	Name job.Name
	// Unknown, if set, says why its definition is not known. The rest is then not set.
	Unknown string
	// Schema is what a reader of the whole table gives.
	Schema *hostabi.Schema
	// Key is the primary key or else a unique one with no NULLs, in the order of the table's columns.
	Key []int
	// Definition's foreign keys name their tables in full.
	Definition *Definition
	// Irrevocable says that its changes cannot be rolled back, and so are not logged with their transaction.
	Irrevocable bool
}

// TailOptions say what a [Tail] reads.
type TailOptions struct {
	// History is as of the position.
	History []Entry
	// Tracks picks the databases whose definitions are kept, and Wants the tables
	// whose rows are given. Wants refuses every table of a database that Tracks refuses. They
	// are called only from within Tail, Next and Part, and their answers change only after a part with DDL.
	Tracks func(database string) bool
	Wants  func(table job.Name) bool
	// Until, if set, ends the tail exactly there.
	Until *Position
	// Noted, if set, gets each note once, from within the Next that reaches its transaction.
	Noted func(Note)
	// Holds, unless 0, says that the caller calls the receipts of a [Prefetcher], and may have about so many bytes uncommitted.
	Holds int
}

// Tail gives committed transactions, in order, each only once all of it has
// arrived. Its memory does not grow with their size. It is for one goroutine,
// and of no further use after an error.
type Tail interface {
	// Next passes over what is left of the last transaction, and returns the next one
	// with a [Part]. It returns nil if there is none yet after about wait, where 0 looks
	// only at what has arrived, and io.EOF at Until. The result is good until the next call.
	Next(ctx context.Context, wait time.Duration) (*Transaction, error)
	// Part returns the next part of that transaction, or nil. It is good until the next call.
	Part(ctx context.Context) (*Part, error)
	// Position is after the transaction that Next has just returned. If it returned
	// none, it is after all that has been passed over.
	Position() Position
	// News grows whenever it passes anything but the bookkeeping of pipelines.
	News() int64
	io.Closer
}

// Prefetcher is a [Tail] that reads ahead at another site. It starts no transaction while too much is uncommitted.
type Prefetcher interface {
	// Receipt returns what any goroutine may call once all that has been given so far is committed or passed over.
	// A caller that is left with nothing uncommitted must call one.
	Receipt() func()
}

// TransactionID is unique in a log, and with GTIDs the same on a standby.
type TransactionID struct {
	// Stream is a GTID's source, or a file's name, and Number counts within it.
	Stream string
	Number uint64
}

func (id TransactionID) String() string { return fmt.Sprint(id.Stream, ":", id.Number) }

// Transaction is one commit of the source.
type Transaction struct {
	ID TransactionID
	// Time is of the commit, in microseconds since 1970.
	Time int64
	// Bytes is about the size of its wanted rows.
	Bytes int64
	// Marks are those in Otter's tables: each text, and "otter:N" for the channel N.
	Marks []string
}

// Part is some changes to the rows of one table, or DDL. DDL comes first in its transaction.
type Part struct {
	DDL   *DDL
	Table *LogTable
	// Unchecked says that the source's session had foreign key checks off.
	Unchecked bool
	// Stamp is nil unless a pipeline has written it.
	Stamp *Stamp
	// Rows appends the changes to b, whose schema is Table's, with [hostabi.Changes.Append].
	// An update is its old image and then its new one. An insert has every column
	// whose default is a constant. A value that has no exact form in its column's
	// type is NULL, and its row is returned with the reason and the value.
	Rows func(b *hostabi.Batch) ([]hostabi.RowError, error)
}

// ErrSnapshotLost is wrapped by a reader of a pinned source that can no longer read as of its position.
var ErrSnapshotLost = errors.New("the snapshot is lost")

// Pinner is a [Snapshotter] that can tell where in its log the snapshot is.
type Pinner interface {
	// Pin takes the place of Snapshot, and fails where that would warn. Every row
	// that is read afterwards is as of the position, however long readers take to open.
	Pin(ctx context.Context, readers int) (Position, error)
}
