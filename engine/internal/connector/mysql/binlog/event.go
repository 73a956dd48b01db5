package binlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// The types of the events that a [Group] holds. All others in it have rows.
const (
	QueryEvent    = 2
	TableMapEvent = 19
)

const (
	stopEvent            = 3
	rotateEvent          = 4
	intVarEvent          = 5
	appendBlockEvent     = 9
	deleteFileEvent      = 11
	randEvent            = 13
	userVarEvent         = 14
	formatEvent          = 15
	xidEvent             = 16
	beginLoadEvent       = 17
	executeLoadEvent     = 18
	writeRowsV1Event     = 23
	updateRowsV1Event    = 24
	deleteRowsV1Event    = 25
	incidentEvent        = 26
	heartbeatEvent       = 27
	ignorableEvent       = 28
	rowsQueryEvent       = 29
	writeRowsEvent       = 30
	updateRowsEvent      = 31
	deleteRowsEvent      = 32
	gtidEvent            = 33
	anonymousEvent       = 34
	previousGTIDsEvent   = 35
	contextEvent         = 36
	viewChangeEvent      = 37
	prepareEvent         = 38
	partialUpdateEvent   = 39
	payloadEvent         = 40
	taggedGTIDEvent      = 42
	annotateEvent        = 160 // MariaDB's start here
	checkpointEvent      = 161
	mariaGTIDEvent       = 162
	gtidListEvent        = 163
	encryptionEvent      = 164
	zippedQueryEvent     = 165
	zippedWriteRowsEvent = 166
	zippedUpdateEvent    = 167
	zippedDeleteEvent    = 168

	// These two are ours, and hold a name.
	savepointEvent  = 254
	rollbackToEvent = 255
)

// Flags of an event's header.
const (
	inUseFlag      = 0x01
	artificialFlag = 0x20
	ignorableFlag  = 0x80
)

const (
	headerSize   = 19
	checksumSize = 4
)

type header [headerSize]byte

func (h *header) seconds() uint32 { return binary.LittleEndian.Uint32(h[0:]) }
func (h *header) kind() byte      { return h[4] }
func (h *header) server() uint32  { return binary.LittleEndian.Uint32(h[5:]) }
func (h *header) size() int       { return int(binary.LittleEndian.Uint32(h[9:])) }
func (h *header) flags() byte     { return h[17] }

// end is the low 32 bits of the offset after the event, or 0.
func (h *header) end() uint32 { return binary.LittleEndian.Uint32(h[13:]) }

// Event is one of a group's, without its header and checksum, and never compressed.
type Event struct {
	Type byte
	Body []byte
	// Undone says that a rollback followed, which only a table with no transactions has ignored.
	Undone  bool
	seconds uint32
}

// tableHeader is the length of the id and flags that start a table map and rows.
const tableHeader = 8

// TableID ties rows to the table map before them.
func (e *Event) TableID() uint64 { return field.LittleEndian(e.Body[:6]) }

// Unchecked says of rows that foreign_key_checks was off.
func (e *Event) Unchecked() bool { return e.Body[6]&0x02 != 0 }

// Empty says of rows that there are none, and that the event only ends a statement.
func (e *Event) Empty() bool {
	id := e.TableID()
	return id == 1<<24-1 || id == 1<<32-1 || id == 1<<48-1
}

// TableName returns the names in a table map.
func (e *Event) TableName() (database, table string, err error) {
	f := field.Reader{Rest: e.Body[tableHeader:]}
	database = string(f.Counted())
	f.Take(1)
	table = string(f.Counted())
	return database, table, overrun(&f)
}

var errShort = errors.New("an event is shorter than its contents")

// overrun fails if f was read beyond its end.
func overrun(f *field.Reader) error {
	if f.Bad {
		return errShort
	}
	return nil
}

// varying reads the integer of MySQL's newer events, whose low bits count its bytes.
func varying(f *field.Reader) uint64 {
	first := f.Number(1)
	more := uint64(bits.TrailingZeros8(^uint8(first)))
	if more == 8 {
		return f.Number(8)
	}
	return (first | f.Number(more)<<8) >> (more + 1)
}

// Query is a statement, with the state of its session.
type Query struct {
	// Text is in the character set of the collation numbered Client. Database is in UTF-8.
	Text     []byte
	Database string
	// Client and Server are 0 if they are not logged.
	Client, Server uint16
	SQLMode        uint64
	Zone           string
	// Time is when it started, in microseconds since 1970.
	Time                          int64
	Unchecked, ImplicitTimestamps bool
	// tentative marks the start or the failure of an ALTER that MariaDB logs in two phases.
	tentative bool
}

// queryHeader is the length of a query's fixed part.
const queryHeader = 13

// splitQuery returns the three parts of a query that vary in length.
func splitQuery(body []byte) (status, database, text []byte, err error) {
	f := field.Reader{Rest: body}
	f.Take(8)
	databaseSize := f.Number(1)
	f.Take(2)
	status, database = f.Take(f.Number(2)), f.Take(databaseSize)
	f.Take(1)
	return status, database, f.Rest, overrun(&f)
}

// Thread returns the number of the session that ran a [QueryEvent].
func (e *Event) Thread() uint32 { return uint32(field.LittleEndian(e.Body[:4])) }

// Query reads a [QueryEvent]. Its Text is part of the body.
func (e *Event) Query(mariaDB bool) (Query, error) {
	status, database, text, err := splitQuery(e.Body)
	if err != nil {
		return Query{}, err
	}
	q := Query{Text: text, Database: string(database), Time: int64(e.seconds) * 1e6}
	f := field.Reader{Rest: status}
	for len(f.Rest) > 0 {
		switch code := f.Number(1); code {
		case 0:
			options := f.Number(4)
			q.Unchecked, q.ImplicitTimestamps = options&(1<<26) != 0, mariaDB && options&(1<<24) == 0
		case 1:
			q.SQLMode = f.Number(8)
		case 4:
			q.Client = uint16(f.Number(2))
			f.Take(2)
			q.Server = uint16(f.Number(2))
		case 5:
			q.Zone = string(f.Take(f.Number(1)))
		case 13, 128:
			q.Time += int64(f.Number(3))
		case 16:
			q.ImplicitTimestamps = f.Number(1) == 0
		case 130:
			const started, committed, rolledBack = 2, 4, 8
			phase := f.Number(1)
			if q.tentative = phase&(started|rolledBack) != 0; phase&(committed|rolledBack) != 0 {
				f.Take(8)
			}
		default:
			skipStatus(&f, code)
		}
	}
	return q, overrun(&f)
}

func skipStatus(f *field.Reader, code uint64) {
	switch code {
	case 19, 20:
		f.Take(1)
	case 7, 8, 18:
		f.Take(2)
	case 3, 10:
		f.Take(4)
	case 9, 17, 129:
		f.Take(8)
	case 6: // the catalog
		f.Take(f.Number(1))
	case 11: // a user and a host
		f.Take(f.Number(1))
		f.Take(f.Number(1))
	case 12: // the databases that it changes
		const tooMany = 254
		for n := f.Number(1); n > 0 && n != tooMany; n-- {
			f.Take(uint64(bytes.IndexByte(f.Rest, 0) + 1))
		}
	case 131: // default collations
		f.Take(4 * f.Number(1))
	default: // newer ones come last
		f.Rest = nil
	}
}

// unzip appends one of MariaDB's compressed events to dst as the plain one.
func (z *inflater) unzip(dst []byte, kind byte, body []byte) (plain byte, _ []byte, err error) {
	f := field.Reader{Rest: body}
	if kind == zippedQueryEvent {
		plain = QueryEvent
		if _, _, f.Rest, err = splitQuery(body); err != nil {
			return 0, nil, err
		}
	} else {
		plain = kind - zippedWriteRowsEvent + writeRowsV1Event
		f.Take(tableHeader)
		bitmap := (f.Packed() + 7) / 8
		if f.Take(bitmap); kind == zippedUpdateEvent {
			f.Take(bitmap)
		}
	}
	dst = append(dst, body[:len(body)-len(f.Rest)]...)
	format, size := f.Number(1), 0
	for _, c := range f.Take(format & 7) {
		size = size<<8 | int(c)
	}
	if f.Bad || format&0xF8 != 0x80 || format&7 > 4 {
		return 0, nil, fmt.Errorf("an event is compressed in the unknown format %#x", format)
	}
	dst, err = z.append(dst, f.Rest, size)
	return plain, dst, err
}
