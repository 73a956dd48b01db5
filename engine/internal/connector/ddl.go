package connector

import "github.com/millrace-sync/millrace/engine/internal/job"

// DDL is a statement of a log that changes tables of the tracked databases.
type DDL struct {
	// Text is the statement as the source logged it, in UTF-8.
	Text string
	// Changes are in the order in which they take effect. The working tables of an
	// online schema change have none, and its cut-over alters the real table.
	Changes []TableChange
	// History is what it changes of the log's history.
	History []Entry
}

// ChangeKind is what DDL does to a table.
type ChangeKind string

// The kinds. An ALTER that also renames is two changes, and dropping a database drops each table.
const (
	CreateTable   ChangeKind = "create"
	AlterTable    ChangeKind = "alter"
	RenameTable   ChangeKind = "rename"
	TruncateTable ChangeKind = "truncate"
	DropTable     ChangeKind = "drop"
)

// TableChange is what DDL does to one table.
type TableChange struct {
	Kind ChangeKind
	// Before is nil for a new table, and After for a dropped one. Outside the tracked databases either is Unknown.
	Before, After *LogTable
	// Columns are those that an ALTER adds, drops or renames, in an order in which they can be done one by one.
	Columns []ColumnChange
	// Other, if set, names something else that an ALTER does, as in "MODIFY price".
	// Hints such as ALGORITHM, and a column's position, are nothing.
	Other string
	// Removes says that an ALTER takes rows away, as dropping a partition does. Brings says
	// that it adds some that the log does not have, as exchanging one does.
	Removes, Brings bool
	// Session has the settings of the source's session that bear on the result, as SQL assignments.
	Session []string
	// SQL returns the statements that make this change alone, under other names.
	// There are none if all that it touches is left out. It is good until the tail's next call, and may fail as that can.
	SQL func(Naming) ([]string, error)
}

// Naming says what a target calls things.
type Naming struct {
	// Table is asked about every table that a statement names. An empty Database in
	// its answer is the target's own. It returns false for one that the target lacks.
	Table func(source job.Name) (job.Name, bool)
	// Column is asked about the changed table's columns, old and new, and returns "" for one that is left out.
	Column func(source string) string
}

// ColumnChange adds a column if Old is "", drops one if New is "", and otherwise renames one.
type ColumnChange struct {
	Old, New string
	// Added is the new column. Fill is the canonical text of the value that it has in
	// the rows that were there, or nil for NULL. If they have no one value, [TableChange.Other] is set.
	Added *ColumnDefinition
	Fill  *string
}

// Alteration is a [TableChange] in a target's names.
type Alteration struct {
	Kind ChangeKind
	// To is set for a new name.
	Table, To job.Name
	// Statements and Session are for a target of the source's kind, and Columns for any other.
	Statements, Session []string
	Columns             []ColumnChange
	// Stamp, if set, is for the markers of a [Waypoint].
	Stamp *Stamp
}
