// Package connector declares what a copy needs of the places that rows come
// from and go to. Each folder below it implements one kind.
//
// A constructor validates its options and connects to nothing, so that a job
// can be checked offline. Errors and log lines never hold a password.
package connector

import (
	"context"
	"io"
	"log/slog"
	"net"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// Env is what a connector gets from the job around it.
type Env struct {
	Log *slog.Logger
	// Stdout takes the rows of a writer that prints.
	Stdout   io.Writer
	Channels int
	Text     job.TextFormats
	// Progress says whether the run keeps any, and where.
	Progress job.Progress
	// Follow is set for the source and target of a pipeline that follows a log.
	Follow *job.Follow
	// Marking is set for a target that is to write markers, if it is a [Waypoint].
	Marking *Marking
	// Token, if set, is what a [Ledger] claims with, in place of the next generation.
	Token *Token
	// Sites is set on a cluster.
	Sites Sites
}

// Sites reads by way of workers at other sites. Like any constructor, its own connect to nothing.
type Sites interface {
	// Far reports whether a site is another than this process's. "" never is.
	Far(site string) bool
	Source(job.Reader, Env) (Source, error)
	Log(job.Reader, Env) (Log, error)
	// Tunnel connects from a worker there. It is for the few statements that a process has for another site's target.
	Tunnel(site string) Dial
}

// Dial connects to a server. It takes a host's name as it is, since the name may mean something else, or nothing, here.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Tunnel returns the way to an endpoint at another site, or nil for one that this process is to connect to itself.
func (e Env) Tunnel(to job.Endpoint) Dial {
	if e.Sites == nil || !e.Sites.Far(to.Site) {
		return nil
	}
	return e.Sites.Tunnel(to.Site)
}

// Table is one table, query or file of a source.
type Table struct {
	// Name identifies it in messages and in the dirty file.
	Name   string
	Schema *hostabi.Schema
	// Resumable says that its rows are read in the order of a unique key, so that
	// a reader gives cursors and can continue from one.
	Resumable bool
	// Measured says that the sizes in Schema are only for creating a table. One
	// that exists is not refused for them, and judges each value instead.
	Measured bool
	// Place, if the source is a database, is where the rows live.
	Place Place
	// Definition, if the source is a table, fetches what is needed to create its like.
	Definition func(context.Context) (*Definition, error)
	// Spool is set if reading it may lock writers out. A target that could then wait
	// for the copy's own reader calls it, and each split is read to its end first.
	Spool func()
}

// InstantText is the Native of a String column whose values all spell a Timestamp.
const InstantText = "TIMESTAMP TEXT"

// Split is a part of a table that one channel reads.
// The splits of a table hold each of its rows exactly once.
type Split struct {
	// Table is an index into the source's tables.
	Table int
	// Part is what the source will read, as --dry-run shows it: a query, a path.
	Part string
	// Range and After are all that a Resumable table's reader needs: the split's
	// condition, and the cursor of the last row not to read again, or "". Both are
	// stored in targets, so every later release must understand them.
	Range, After string
	// Rows is an estimate for showing progress, or 0 if there is none.
	Rows int64
}

// Source is where the rows of a copy come from. A run calls Tables, then
// Splits for each table, then Open for each channel.
type Source interface {
	// Tables connects and describes what there is to read.
	Tables(ctx context.Context) ([]Table, error)
	// Splits cuts a table into parts of similar size, enough to keep the given
	// number of channels busy if it can. It returns at least one.
	Splits(ctx context.Context, table, channels int) ([]Split, error)
	// Open may be called from several goroutines.
	Open(ctx context.Context) (Reader, error)
	io.Closer
}

// Reader serves one channel, one split at a time.
type Reader interface {
	// Read puts each row of s in out. It stops at out's first error, and soon
	// after ctx ends. The caller flushes out.
	Read(ctx context.Context, s Split, out *Output) error
	io.Closer
}

// Target is where the rows of a copy go. A run calls Check, then Prepare, then
// Open for each channel, and Finish once every writer has closed without error.
// Close always follows, and abandons whatever is unfinished.
type Target interface {
	// Check connects and finds what it can of the reasons why tables, whose
	// schemas are those after the plugins, could not be written. It changes nothing.
	Check(ctx context.Context, tables []Table) (Plan, error)
	// Prepare runs preSql and gets ready to write.
	Prepare(ctx context.Context) error
	// Open may be called from several goroutines.
	Open(ctx context.Context) (Writer, error)
	// Finish runs postSql, or makes files appear.
	Finish(ctx context.Context) error
	io.Closer
}

// TableEnder is a [Target] that can free what it holds for a table.
type TableEnder interface {
	// EndTable is called once a table's last Write has returned. Finish does not depend on it.
	EndTable(ctx context.Context, table int) error
}

// Plan is how a target means to write.
type Plan struct {
	// Steps are the statements or actions, in order, for --dry-run to show.
	Steps []string
	// BatchRows and BatchBytes bound what is read for one Write. 0 leaves it to the run.
	BatchRows, BatchBytes int
	// WholeOrNothing says that no row is kept unless Finish succeeds.
	WholeOrNothing bool
}

// Writer serves one channel.
type Writer interface {
	// Write stores b, whose rows come from the given table, in one transaction
	// where the target has them. A row that cannot be stored as it is goes in
	// the outcome; an error means that the run cannot go on, and the outcome
	// beside it counts what was stored all the same. Write does not change b,
	// whose buffers may be shared, and the caller reuses b once it returns.
	Write(ctx context.Context, table int, b *hostabi.Batch) (Outcome, error)
	io.Closer
}

// Outcome accounts for the rows of one Write: each is written, skipped or dirty.
type Outcome struct {
	Written int
	// Skipped rows had a key that the target held, in [job.Ignore] mode.
	Skipped int
	Dirty   []hostabi.RowError
	// Rounded counts the values in written rows that lost digits or padding to
	// a narrower column. The connector warns once for each such column.
	Rounded int
}
