package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// SQLSTATE codes, and classes of them.
const (
	errRowTwice         = "21000"
	errDivision         = "22012"
	errNoCharacter      = "22P05"
	errNoParent         = "23503"
	errDuplicate        = "23505"
	errReadOnly         = "25006"
	errDependents       = "2BP01"
	errInTransaction    = "25001"
	errEndsTransaction  = "2D000"
	errLogin            = "28"
	errPassword         = "28P01"
	errNoDatabase       = "3D000"
	errSerialization    = "40001"
	errDeadlock         = "40P01"
	errDenied           = "42501"
	errSyntax           = "42601"
	errObjectExists     = "42710"
	errGeneratedAlways  = "428C9"
	errDatabaseExists   = "42P04"
	errDiskFull         = "53100"
	errTooManySessions  = "53300"
	errLockNotAvailable = "55P03"
)

// is reports whether err is the server's answer, with a code that starts with one of those given.
func is(err error, codes ...string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(e.Code, code) })
}

// contention reports whether another transaction was in the way.
func contention(err error) bool { return is(err, errSerialization, errDeadlock, errLockNotAvailable) }

// whyNotConnected returns the server's answer, or else each different way in which the driver's attempts
// failed. It tries every address, with TLS and without, and any one attempt may be the one that tells.
func whyNotConnected(err error) error {
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return answer
	}
	joined, ok := errors.Unwrap(err).(interface{ Unwrap() []error })
	if !ok {
		return err
	}
	attempts := joined.Unwrap()
	err = attempts[0]
	for _, attempt := range attempts[1:] {
		if !strings.Contains(err.Error(), attempt.Error()) {
			err = fmt.Errorf("%w; %w", err, attempt)
		}
	}
	return err
}

func neverReached(err error) error { return connector.NeverReached{Err: err, Lost: interrupted(err)} }

// interrupted reports whether err may pass by itself: the connection dropped or
// was ended, or a server that answered before is stopping, starting or full.
func interrupted(err error) bool {
	if connector.WasNeverReached(err) || errors.Is(err, context.Canceled) {
		return false
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return is(err, "0800", "57P", errTooManySessions, "25P03") || e.SeverityUnlocalized == "FATAL" && contention(err)
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// declined reports whether the server would not run a statement for what it says,
// and so would not on another try.
func declined(err error) bool {
	return is(err, "") && !interrupted(err) && !contention(err) && !is(err, "53", "57", "58")
}

// classify says what kind of failure err is, for a call that can be made again.
func classify(err error) error {
	switch {
	case err == nil || errors.Is(err, connector.ErrInterrupted) || errors.Is(err, connector.ErrUnknownOutcome):
		return err
	case is(err, errDiskFull):
		return fmt.Errorf("%w: the server is out of space: free some on its disk", err)
	case interrupted(err):
		return fmt.Errorf("%w: %w", connector.ErrInterrupted, err)
	default:
		return err
	}
}

// doubt is [classify] for a statement that commits.
func doubt(err error) error {
	if interrupted(err) {
		return fmt.Errorf("%w: %w", connector.ErrUnknownOutcome, err)
	}
	return err
}

// rowFault reports whether err is the fault of a row's values. Anything else, such
// as a full disk or a missing right, would fail every row and must stop the run.
func rowFault(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	const sequenceExhausted, badBinary, badCopy = "2200H", "22P03", "22P04"
	switch {
	case !ok || is(err, sequenceExhausted, badBinary, badCopy):
		return false
	case e.Code == errDenied:
		return e.Routine == "ExecWithCheckOptions" // a row-level policy
	case e.Code == errSyntax:
		return e.Position == 0 // as some types report bad input
	}
	// Bad data, a constraint, a view's check, a value too large or too deep, a trigger's RAISE.
	return is(err, "22", "23", "44", "54", "P0")
}

// reason returns the server's words for err.
func reason(err error) string {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err.Error()
	}
	text := e.Message
	if _, column, ok := strings.Cut(e.Where, ", column "); ok && strings.HasPrefix(e.Where, "COPY ") {
		column, _, _ = strings.Cut(column, ": ")
		text = "column " + column + ": " + text
	}
	// The detail of a failed check is the whole row, which the dirty file has.
	if e.Detail != "" && !is(err, "23502", "23514") {
		text += fmt.Sprintf(": %.200s", e.Detail)
	}
	if lacksCharacter(err) {
		text += ": " + useUTF8
	}
	return text
}

const useUTF8 = "write to a database whose encoding is UTF8"

// lacksCharacter reports whether text could not pass between our encoding and the database's. jsonb uses the same code for escapes.
func lacksCharacter(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == errNoCharacter && e.Routine == "report_untranslatable_char"
}
