package connector

import (
	"context"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// The interfaces in this file are for a [Source] that is a database.

// Catalog lists what a database server holds.
type Catalog interface {
	// Objects returns the connection's own database, or "", and the objects of
	// each database that wanted accepts. System databases, and our own system
	// tables, are never listed.
	Objects(ctx context.Context, wanted func(own, database string) bool) (own string, objects []Object, err error)
}

// Object is something in a database. A kind with no databases leaves that part of Name empty.
type Object struct {
	Name job.Name
	// Kind is "table", "view", "trigger", "procedure", "function", "event", "sequence" or [Partition].
	Kind string
}

// Partition is the kind of a table whose rows are also those of a listed parent. Only its exact name picks it.
const Partition = "partition"

// Place identifies a table however it was reached, so that a target can tell
// that it is also the source.
type Place struct {
	// Server is the same for every URL that leads to one server or file.
	Server string
	// Name is empty for a query. Query is its text, or a view's definition, with any subqueries of the job's.
	Name  job.Name
	Query string
}

// Definition is a table's structure.
type Definition struct {
	// Kind is the source's. A target of the same kind can use Statements, which
	// create the table and its indexes, and Database, the options of its database.
	// MySQL's are written for an empty sql_mode and a session in UTC.
	Kind       string
	Statements []string
	Database   string
	// Own is whatever else a target of the same kind can use.
	Own any

	Columns     []ColumnDefinition
	PrimaryKey  []string
	Indexes     []Index
	ForeignKeys []ForeignKey
	// Unportable names what else the table has, as in "the check positive", where the source tells it.
	Unportable []string
}

// ColumnDefinition is a column as its table declares it.
type ColumnDefinition struct {
	// Field is the column as a reader describes it. If a table's schema has the
	// very same Field after the plugins, the column's definition still holds.
	hostabi.Field
	// Default is the canonical text of a constant default.
	Default *string
	// DefaultNow says that the default is the current time instead.
	DefaultNow bool
	// CaseSensitive says that the source tells text apart byte for byte.
	CaseSensitive            bool
	Generated, AutoIncrement bool
	// Formula is a generated column's SQL, where the source tells it.
	Formula string
}

// Index is an index on whole columns.
type Index struct {
	Name    string
	Unique  bool
	Columns []string
}

// ForeignKey is a reference to a table, whose Database is empty if it is the same.
type ForeignKey struct {
	Name               string
	Columns            []string
	Table              job.Name
	References         []string
	OnDelete, OnUpdate string
}

// Feeder reads differently if its rows go back to where they came from.
type Feeder interface {
	// Feeds tells the source where its rows go. It is called before Tables.
	Feeds(w job.Writer)
}

// Snapshotter reads all of its tables as of one moment.
type Snapshotter interface {
	// Snapshot is called once, after Splits and the target's Prepare, and the next
	// readers Opens share its moment. If the account may not, it warns once and
	// returns nil. A reader that has to connect again leaves the snapshot, and warns.
	Snapshot(ctx context.Context, readers int) error
}

// Steadier is a [Snapshotter] whose snapshot holds up no writer.
type Steadier interface {
	// Steady reports whether the snapshot holds every table, and no read so far has left it.
	Steady() bool
}

// Positional cuts some tables by where their rows lie. Such splits hold each row once only if one snapshot has all of them.
type Positional interface {
	// ByPosition connects to nothing.
	ByPosition(Split) bool
}

// Forecaster is a [Source] that saves round trips if it knows what is to come.
type Forecaster interface {
	// ExpectSplits promises a call of Splits for each of tables, in order and for the same channels, and none of Since.
	ExpectSplits(tables []int)
}

// Marker reads a table incrementally.
type Marker interface {
	// Since is called before Splits for a table with [job.Incremental]. It narrows
	// the table to the rows from mark on, less the overlap; "" is every row. It
	// returns the mark for the next run, which loses no row that this one misses.
	// Marks are stored in targets.
	Since(ctx context.Context, table int, mark string) (next string, err error)
}

// ShowMark words a mark that is a version, a kind, a value and a column's name, joined by |.
// A timestamp's value may be seconds since 1970. Any other mark is shown as it is stored.
func ShowMark(mark string) string {
	parts := strings.SplitN(mark, "|", 4)
	if len(parts) < 4 {
		return mark
	}
	if since, err := time.ParseDuration(parts[2] + "s"); err == nil && parts[1] == "timestamp" {
		parts[2] = time.Unix(0, 0).Add(since).UTC().Format("2006-01-02 15:04:05.999999 MST")
	}
	return parts[3] + " = " + parts[2]
}

// Gauge watches a source's load.
type Gauge interface {
	// Pressure returns why reading should pause under [job.Protection], or "".
	// One goroutine calls it, while readers work.
	Pressure(ctx context.Context) (reason string, err error)
}
