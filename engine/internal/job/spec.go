// Package job loads job files of every format into one Spec.
//
// A Spec is plain data with its variables replaced, its datasource names
// resolved and its defaults applied. Nothing here connects to anything.
package job

import (
	"fmt"
	"slices"
	"time"
)

// Spec is a whole job.
type Spec struct {
	// Name is the job's identity. With none, its sources and targets are.
	Name     string
	Progress Progress
	// Copies run one after another.
	Copies     []Copy
	Speed      Speed
	ErrorLimit ErrorLimit
	Text       TextFormats
	// DryRun connects and plans, and changes nothing.
	DryRun bool
	// UntilIdle ends a job that follows once nothing is left to apply.
	UntilIdle bool
	// ReportInterval is the gap between plain progress lines.
	ReportInterval time.Duration
	// Home is the URL of the site whose commit order wins where several write the same rows, or "".
	Home string
	// HomeSite is its [Endpoint.Site].
	HomeSite string `json:",omitempty"`
	// LateEcho, unless 0, is the age beyond which a change that returns from home is looked up there.
	LateEcho time.Duration
}

// Prints reports whether the job writes rows to standard output.
func (s *Spec) Prints() bool {
	for _, c := range s.Copies {
		if w := c.Writer.Stream; w != nil && w.Print && w.Name == "" || c.Writer.Kind == KindStdout {
			return true
		}
	}
	return false
}

// Follows reports whether any pipeline follows a log.
func (s *Spec) Follows() bool {
	return slices.ContainsFunc(s.Copies, func(c Copy) bool { return c.Follow != nil })
}

// Within says which of Copies an error is from, if there are several.
func (s *Spec) Within(i int, err error) error {
	if err == nil || len(s.Copies) == 1 {
		return err
	}
	noun := "copy"
	if s.Copies[i].Follow != nil {
		noun = "pipeline"
	}
	return fmt.Errorf("%s %d of %d: %w", noun, i+1, len(s.Copies), err)
}

// Speed holds the limits on a whole job. A rate of 0 is no limit.
type Speed struct {
	Channels         int
	BytesPerSecond   float64
	RecordsPerSecond float64
	// QueueBytes bounds the rows that wait in one channel.
	QueueBytes int
}

// ErrorLimit says how many dirty rows a job tolerates. Nil is no limit, and
// at most one of the two is set.
type ErrorLimit struct {
	Records *int64
	// Fraction is of the rows read, from 0 to 1.
	Fraction *float64
}

// TextFormats is DataX's common.column: how dates and bytes meet text.
// Patterns are Java's. Empty means that the job sets none: a date is then
// written in full, and read in any unambiguous spelling.
type TextFormats struct {
	DateTime, Date, Time string
	// Extra are more patterns to try when reading.
	Extra []string
	// TimeZone is the zone in which a number of milliseconds becomes a date.
	TimeZone string
	// Encoding is the character set in which bytes become text and text bytes.
	Encoding string
}

// Copy moves the rows of one reader through plugins to one writer.
type Copy struct {
	Reader  Reader
	Plugins []Plugin
	Writer  Writer
	// Tables is set by a native job. A database's tables are then not in its
	// one Connection, but found by these rules when the copy starts.
	Tables []TableRule
	// Follow, if set, keeps the target up with the source's log.
	Follow *Follow
}

// The kinds of connector that a job file's names and URLs resolve to.
const (
	KindMySQL    = "mysql"
	KindSQLite   = "sqlite"
	KindPostgres = "postgres"
	KindDB2      = "db2"
	KindOracle   = "oracle"
	KindFile     = "txtfile"
	KindStream   = "stream"
	// KindDataFile is a file: URL. It has the options of a database, whose tables are files.
	KindDataFile = "file"
	// KindStdout prints changes as JSON lines. It has the options of a database.
	KindStdout = "stdout"
)

// Reader has the one group of options that its Kind uses.
type Reader struct {
	Kind   string
	SQL    *SQLReader
	File   *FileReader
	Stream *StreamReader
}

// Site returns that of its first connection, which the others share, or "".
func (r Reader) Site() string {
	if r.SQL == nil || len(r.SQL.Connections) == 0 {
		return ""
	}
	return r.SQL.Connections[0].Site
}

// OnDisk reports whether it reads files of the machine that it runs on.
func (r Reader) OnDisk() bool { return r.File != nil || r.Kind == KindSQLite || r.Kind == KindDataFile }

// Writer has the one group of options that its Kind uses.
type Writer struct {
	Kind   string
	SQL    *SQLWriter
	File   *FileWriter
	Stream *StreamWriter
}

// Database reports whether the target is one, and so has transactions and can keep progress.
func (w Writer) Database() bool { return w.SQL != nil && w.Kind != KindDataFile }

// Discards reports whether its rows go nowhere.
func (w Writer) Discards() bool { return w.Stream != nil && !w.Stream.Print && w.Stream.Name == "" }

// OnDisk is as [Reader.OnDisk].
func (w Writer) OnDisk() bool {
	return w.File != nil || w.Kind == KindSQLite || w.Kind == KindDataFile || w.Stream != nil && w.Stream.Name != ""
}

// Site is as [Reader.Site].
func (w Writer) Site() string {
	if w.SQL == nil || len(w.SQL.Connections) == 0 {
		return ""
	}
	return w.SQL.Connections[0].Site
}

// Endpoint says how to reach a database.
type Endpoint struct {
	// URLs are alternatives, tried in order. Each is a JDBC URL or one of ours,
	// as the user wrote it, and may hold a password.
	URLs []string
	// User and Password, unless empty, win over those in a URL.
	User, Password string
	// Site, if set, names the workers of a cluster that are near it.
	Site string `json:",omitempty"`
}

// Connection is one database of a reader or writer.
type Connection struct {
	Endpoint
	// Tables are SQL as the user wrote it, with ranges and commas expanded.
	Tables []string
	// Queries take the place of a reader's Tables. None ends in a semicolon.
	Queries []string
}

// SQLReader reads the tables or queries of its connections as shards of one table.
type SQLReader struct {
	Connections []Connection
	// Reads, if set, are the tables to read from the only connection, each with
	// options of its own in place of Columns, Where and SplitKey.
	Reads []TableRead
	// NoSnapshot reads each split by itself, and takes no lock.
	NoSnapshot bool
	Protection Protection
	// AsStored sets aside the URL's parameters that change values as they are read.
	AsStored bool
	// Rereads says that a split may be read more than once, so a snapshot's locks last until the source is closed.
	Rereads bool
	// Columns are SQL expressions, or "*" alone.
	Columns []string
	// Where has no trailing semicolon. Empty means every row.
	Where    string
	SplitKey string
	// SplitFactor is the splits to make for each channel.
	SplitFactor int
	// FetchSize is the rows to ask of DB2 or Oracle at a time. 0 lets the connector choose.
	FetchSize int
	// Session runs on every connection before it reads.
	Session []string
	// Probes pass over a URL unless each gives 0 or no row.
	Probes []string
	// CheckReplica passes over a replica that is stopped or a day behind.
	CheckReplica bool
	// Encoding, if set, is what the stored bytes of text columns really are.
	Encoding string
}

// WriteMode says what happens to a row whose key the target already has.
type WriteMode string

// The write modes.
const (
	Insert  WriteMode = "insert"  // the row is dirty
	Replace WriteMode = "replace" // the old row is deleted first
	Update  WriteMode = "update"  // the listed columns of the old row are set
	Ignore  WriteMode = "ignore"  // the row is skipped
)

// SQLWriter writes to one table, or source table i to table i.
type SQLWriter struct {
	Connections []Connection
	// Writes, if set, has an entry for each source table, in place of Columns and
	// Mode. Entries may name the same table of the only connection.
	Writes []TableWrite
	// Exact refuses at the start a column whose type would round values, and makes
	// a row dirty whose value would be rounded. `allow_rounding: true` clears it.
	Exact bool
	// Columns are names, perhaps quoted, or "*" alone. They pair with the rows'
	// columns by position.
	Columns []string
	Mode    WriteMode
	// Existing is what a DataX job does with a [KindDataFile] that is there.
	Existing Existing
	// PreSQL and PostSQL run once for each table, with @table replaced.
	PreSQL, PostSQL []string
	Session         []string
	// BatchRows and BatchBytes bound a transaction. 0 lets the connector choose.
	BatchRows, BatchBytes int
	// ReadOnly says that the target will only be checked and asked for its
	// destinations, so the account needs no right to write or create.
	ReadOnly bool
	// EmptyAsNull writes empty text to a numeric column as NULL.
	EmptyAsNull bool
}

// ValueType is one of DataX's six column types.
type ValueType string

// The value types.
const (
	String ValueType = "string"
	Long   ValueType = "long"
	Double ValueType = "double"
	Bool   ValueType = "bool"
	Date   ValueType = "date"
	Bytes  ValueType = "bytes"
)

// FileReader reads delimited text files.
type FileReader struct {
	// Paths are files, folders or patterns with * and ?.
	Paths []string
	// Columns is empty for every field as a string.
	Columns []FileColumn
	// Delimiter is empty if the job names none.
	Delimiter string
	Encoding  string
	// Compress is "", "gzip", "bzip2" or "zip".
	Compress   string
	SkipHeader bool
	// Null, if set, is the text that stands for NULL.
	Null *string
	// KeepEmptyLines, NoQuoting and Trim are from csvReaderConfig.
	KeepEmptyLines, NoQuoting, Trim bool
	// Base64 reads columns of bytes as base64.
	Base64 bool
}

// FileColumn is field Index of each line, or the constant Value if that is set.
type FileColumn struct {
	Type  ValueType
	Index int
	Value *string
	// Format is a date's Java pattern.
	Format string
}

// FileWriter writes delimited text files named Name__<id> in the folder Path.
type FileWriter struct {
	Path, Name, Suffix string
	// Mode is "append", "nonConflict" or "truncate".
	Mode string
	// Format is "text", "csv" or "sql".
	Format string
	// Table is what the "sql" format inserts into.
	Table                    string
	Delimiter, LineDelimiter string
	Encoding                 string
	// Compress is "", "gzip" or "bzip2".
	Compress   string
	Null       string
	DateFormat string
	Header     []string
	// Base64 writes bytes as base64.
	Base64 bool
}

// StreamReader makes up rows.
type StreamReader struct {
	RowsPerChannel int64
	Columns        []StreamColumn
}

// StreamColumn is the constant Value or, if Random is set, drawn from its "a,b".
type StreamColumn struct {
	Type          ValueType
	Value, Random string
	// Format is a date's Java pattern.
	Format string
}

// StreamWriter prints rows, discards them, or replaces the file Name in Path.
type StreamWriter struct {
	Print      bool
	Delimiter  string
	Encoding   string
	Path, Name string
}

// Plugin is one step of a copy's chain.
type Plugin struct {
	// Use is a built-in's name or the path of a module. "path#name" picks one
	// plugin of a module that has several.
	Use string
	// Columns, unless empty, are the only columns that the plugin may see.
	Columns []string
	// Config values are strings, bools, json.Numbers, []any and map[string]any.
	// The host converts them to the types that the plugin declares.
	Config map[string]any
	// SHA256, if set, is the hex digest that the module must have.
	SHA256 string
	// Identity, if set, stands for the module in stored progress, so that another version can go on from there.
	Identity string
	Limits   PluginLimits
	// Clock and Random grant the real clock and real randomness.
	Clock, Random bool
	// IsolateTraps makes the rows that cause a trap dirty, instead of failing the job.
	IsolateTraps bool
}

// PluginLimits bound one instance of a plugin. 0 means the host's default.
type PluginLimits struct {
	MemoryBytes, OutputBytes, LogBytes, ModuleBytes int64
	// BatchTime bounds each call.
	BatchTime time.Duration
}

// Incremental reports whether any of its tables is read from a mark on.
func (c Copy) Incremental() bool {
	return slices.ContainsFunc(c.Tables, func(r TableRule) bool { return r.Read.Incremental != nil })
}
