package connector

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace-sync/millrace/hostabi"
)

// The interfaces in this file are for a [Target] that is a database.

var (
	// ErrInterrupted is wrapped by an error that may pass: a dropped connection,
	// a server that is restarting. Nothing of the failed Write is stored, and the
	// same call can be made again on the same value, which connects anew.
	ErrInterrupted = errors.New("connection lost")
	// ErrUnanswered is wrapped instead if the server has not answered this value once.
	// That is likelier a wrong address, unless the caller knows better.
	ErrUnanswered = errors.New("no answer")
	// ErrUnknownOutcome is wrapped instead if the rows may or may not be stored.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrStartAgain is wrapped by a reader whose splits of a table no longer hold each row once.
	ErrStartAgain = errors.New("the table must be read again")
	// ErrFenced says that a later run of the job has claimed the target.
	ErrFenced = errors.New("another run of this job has taken over")
)

// Entry is one fact about a job's progress. A nil Value deletes it.
type Entry struct {
	// Key has at most 700 bytes. Those that start with "target/" are the target's own.
	Key   string
	Value []byte
}

// Token orders the runs of a job, and on a cluster the attempts of one run. A local run's Attempt is 0.
type Token struct{ Generation, Attempt int64 }

// Compare is negative if t is the earlier.
func (t Token) Compare(other Token) int {
	return cmp.Or(cmp.Compare(t.Generation, other.Generation), cmp.Compare(t.Attempt, other.Attempt))
}

// Ledger keeps a job's progress in the target's system tables.
//
// After Claim, everything that the target and its writers change is fenced, and
// Check, Prepare and Finish take up where an earlier run stopped: no statement
// of preSql or postSql runs twice, and a table is created, refused or truncated
// only the first time.
type Ledger interface {
	// Claim creates the system tables if need be, and takes the job's next
	// generation, once every commit under an earlier one has ended.
	//
	// With [Env.Token] it takes that instead, and fails with [ErrFenced] if the job
	// has a later one. If the job has that very token, it joins those who hold it,
	// and neither waits for their transactions nor disturbs them.
	Claim(ctx context.Context, job string) error
	// Entries returns the job's entries whose keys start with prefix, once commits
	// in flight have ended. It needs no Claim, creates nothing, and is safe for
	// concurrent use.
	Entries(ctx context.Context, job, prefix string) ([]Entry, error)
	// Commit stores entries in one transaction.
	Commit(ctx context.Context, entries ...Entry) error
	// Empty deletes the rows of the table that takes a source table, so that its
	// copy can start again. It refuses unless the table had none when the job
	// first prepared it.
	Empty(ctx context.Context, table int) error
}

// Fence is a [Ledger] that outlasts its process.
type Fence interface {
	// Generation returns the job's, or 0. It needs no Claim, creates nothing, and waits for no other run.
	Generation(ctx context.Context, job string) (int64, error)
}

// Joinable is a [Target] that several processes can fill at once, under one [Token]. Once one has prepared it,
// each other calls Claim, Check, Prepare, Open and Close, which change nothing but by its writers. Only the first calls Finish.
type Joinable interface{ Joinable() }

// Installer is a [Ledger] whose system tables can be made ahead of any run.
type Installer interface {
	// Install creates them, unless they are there. It claims no job.
	Install(ctx context.Context) error
	// InstallSQL returns statements that do the same. It connects to nothing.
	InstallSQL() []string
}

// Committer is a [Writer] that lets its caller have the last word on a batch.
type Committer interface {
	// WriteWith is Write, but calls settle just before it commits, even if b has no
	// rows. The entries that settle returns commit with the rows. If settle fails,
	// the rows are rolled back where they can be, and its error is returned.
	WriteWith(ctx context.Context, table int, b *hostabi.Batch, settle func(Outcome) ([]Entry, error)) (Outcome, error)
}

// Destination is what a target knows of the table that takes a source table.
type Destination struct {
	// Place has its full name, by which a reader of the same kind can read it.
	Place Place
	// Connection indexes the writer's connections.
	Connection int
	// Missing says that the table does not exist, and the rest is not set.
	Missing bool
	// Columns are the table's, one for each column of the rows.
	Columns []string
	// Key is the primary key or else a unique one with no NULLs, as indexes into
	// Columns. It is empty if Columns covers neither.
	Key []int
	// Generated are the indexes into Columns of those that the target computes itself.
	Generated []int
	// DeletesWholeRows says that its [Deleter] works with no Key too. It is then given
	// all of Columns, and deletes for each row one that has exactly those values.
	DeletesWholeRows bool
	// Atomic says that a Write is stored whole or not at all.
	Atomic bool
	// EmptyIsNull says that empty text and empty bytes are stored as NULL.
	EmptyIsNull bool
}

// Describer tells where rows go. It answers after Check, and again after Prepare.
type Describer interface {
	Destination(table int) Destination
}

// Deleter is a [Writer] that can remove rows.
type Deleter interface {
	// Delete removes the rows whose [Destination.Key] values are those of keys,
	// in one transaction, and returns how many it found. It never cascades.
	// If its error is a [Kept], the other rows are deleted.
	Delete(ctx context.Context, table int, keys *hostabi.Batch) (int, error)
}

// Kept lists the rows that a [Deleter] has left because others refer to them, in a
// database that cannot leave foreign keys unchecked for one session.
type Kept []hostabi.RowError

func (k Kept) Error() string {
	return fmt.Sprintf("%d rows are kept, since others refer to them", len(k))
}
