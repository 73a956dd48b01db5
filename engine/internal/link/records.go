package link

import (
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

// The far end of a tail sends frames, each of some records and then a flag that says whether more are at hand.
// It goes ahead by itself, and waits for the near end only after DDL, after a doubt, and while its window is full.

// record is what comes first in one, and says what follows.
type record uint64

const (
	noRecord record = iota
	// passedRecord has a [status].
	passedRecord
	// transactionRecord has a [status] and the transaction, whose parts follow.
	transactionRecord
	// rowsRecord has a table, a stamp, a [rowsHead] and the rows.
	rowsRecord
	// ddlRecord has a stamp, the DDL, and the two tables of each change.
	ddlRecord
	// commitRecord ends the parts. It has a *[status], if they have changed that.
	commitRecord
	// doubtRecord has the name of a table or database of which the far end must know whether it is followed.
	doubtRecord
	// asidesRecord has [asides].
	asidesRecord
	// stopRecord is the last. It has a [status], and a *[wire.Error] that is nil at Until.
	stopRecord
)

type tailStart struct {
	From    connector.Position
	History []connector.Entry
	Until   *connector.Position
	picks
	// Window is the bytes of frames that may be unacknowledged before a transaction starts.
	Window int64
}

// picks are answers of the callbacks in [connector.TailOptions].
type picks struct {
	Tracks quiz[string, bool]
	Wants  quiz[job.Name, bool]
}

// status is where the real tail is, and the notes that it has passed on its way there.
type status struct {
	Position connector.Position
	News     int64
	Notes    []connector.Note
}

type rowsHead struct {
	Unchecked bool
	Faults    []hostabi.RowError
	// Error is for whoever asks for the rows.
	Error *wire.Error
}

// tailOrder is what a tail tells its far end.
type tailOrder struct {
	// Committed counts the bytes of frames that the target is done with.
	Committed int64
	// Resume follows DDL or a doubt, with the picks that are new or have changed.
	Resume *picks
	// Spell comes between DDL and Resume, and is answered with a [spelt] in place of a frame.
	Spell *spelling
}

// spelling asks for the SQL of one of the DDL's changes.
type spelling struct {
	Change int
	names
}

// names are answers of a [connector.Naming]. Columns is nil if that has no Column.
type names struct {
	Tables  quiz[job.Name, targetName]
	Columns quiz[string, string]
}

type targetName struct {
	Name  job.Name
	There bool
}

type spelt struct {
	Statements []string
	Error      *wire.Error
	Guessed    names
}

// gone reports whether the table that a change starts from has lost its name. Both ends then forget that.
func gone(c connector.TableChange) bool {
	return c.Before != nil && (c.After == nil || c.After.Name != c.Before.Name)
}
