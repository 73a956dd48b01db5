package binlog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// Kind is what a [Group] does.
type Kind int

// The kinds.
const (
	// Between is no transaction, and only moves the position.
	Between Kind = iota
	// Commit has events that have taken effect, unless they are [Event.Undone].
	Commit
	// Prepare has the events of an XA transaction. A later group with its XID decides on them.
	Prepare
	CommitPrepared
	RollbackPrepared
)

// Keep says which events a reader holds on to.
type Keep int

// The choices.
const (
	KeepAll Keep = iota
	KeepQueries
	KeepPrepared
	KeepNothing
)

// Group is a whole transaction, or what lies between two.
type Group struct {
	Kind Kind
	File string
	// Start and End are offsets in File.
	Start, End uint64
	GTID       GTID
	// Time is of the commit, in microseconds since 1970.
	Time int64
	// XID is as XA COMMIT takes it.
	XID string
	// Standalone says that it is one statement, with no BEGIN.
	Standalone bool
	// Previous, near the head of a file, is the transactions of all earlier ones.
	Previous *Set
	// Torn, at the head of a file, says that the one before it ended within a transaction.
	Torn bool
	// Problem, if set, is why its changes cannot be known.
	Problem error
	events  spool
}

// Size is about that of its events.
func (g *Group) Size() int64 { return g.events.size }

// Memory is how many bytes of its events are not on disk.
func (g *Group) Memory() int { return len(g.events.memory) }

// Spill moves its events to disk.
func (g *Group) Spill() error {
	err := g.events.spill(nil)
	g.events.memory = nil
	return err
}

// Detach returns a group that takes g's events over, and so outlasts it.
func (g *Group) Detach() *Group {
	kept := *g
	g.events = spool{}
	return &kept
}

// Close frees its events. g may be nil.
func (g *Group) Close() {
	if g != nil {
		g.events.close()
	}
}

// framer gathers events into groups.
type framer struct {
	keep Keep
	// open is the group so far, or nil. ended says that it has its last event.
	open                 *Group
	ended, xa, rollsBack bool
	// stray lets events pass that are in no group, as they may be after an incident.
	stray   bool
	mariaDB bool
	sources map[origin]string
	// buffer serves each group's spool in turn.
	buffer, unzipped []byte
	zlib             inflater
}

var errMidway = errors.New("this is not the start of a transaction")

func (f *framer) begin(h *header, body []byte) error {
	if f.open != nil {
		return errors.New("a transaction starts within another")
	}
	id, committed, err := readGTID(h, body)
	if err != nil {
		return err
	}
	g := &Group{Kind: Commit, Time: committed, Standalone: true, events: spool{memory: f.buffer}}
	f.open, f.ended, f.xa, f.rollsBack, f.stray, f.mariaDB = g, false, false, false, false, id.mariaDB
	if id.mariaDB {
		const standalone, prepared = 0x01, 0x40
		g.Standalone, f.xa = body[12]&standalone != 0, body[12]&prepared != 0
	}
	if h.kind() != anonymousEvent {
		if id.Source = f.sources[id.origin]; id.Source == "" {
			id.Source = id.text()
			f.sources[id.origin] = id.Source
		}
		g.GTID = id
	}
	return nil
}

// take is for every event that is not about the file.
func (f *framer) take(h *header, body []byte) (err error) {
	kind := h.kind()
	switch kind {
	case gtidEvent, anonymousEvent, taggedGTIDEvent, mariaGTIDEvent:
		return f.begin(h, body)
	case stopEvent, ignorableEvent, checkpointEvent, encryptionEvent, rowsQueryEvent, annotateEvent, contextEvent, viewChangeEvent,
		intVarEvent, randEvent, userVarEvent, beginLoadEvent, appendBlockEvent, deleteFileEvent:
		return nil
	case incidentEvent:
		in := field.Reader{Rest: body}
		in.Take(2)
		f.spoil(fmt.Errorf("the source has logged an incident (%q), so some of its changes are not in the binlog", in.Take(in.Number(1))))
		f.ended, f.stray = true, true
		return nil
	case zippedQueryEvent, zippedWriteRowsEvent, zippedUpdateEvent, zippedDeleteEvent:
		if kind, f.unzipped, err = f.zlib.unzip(reuse(f.unzipped), kind, body); err != nil {
			return err
		}
		body = f.unzipped
	case executeLoadEvent:
		const aboutTheFile = 13
		if len(body) < queryHeader+aboutTheFile {
			return errShort
		}
		kind, body = QueryEvent, slices.Delete(body, queryHeader, queryHeader+aboutTheFile)
	case QueryEvent, xidEvent, prepareEvent, TableMapEvent, partialUpdateEvent,
		writeRowsV1Event, updateRowsV1Event, deleteRowsV1Event, writeRowsEvent, updateRowsEvent, deleteRowsEvent:
	default:
		if h.flags()&ignorableFlag == 0 {
			f.spoil(fmt.Errorf("the binlog has an event of type %d, which this release cannot read", kind))
		}
		return nil
	}
	switch {
	case f.open == nil && f.stray:
		return nil
	case f.open == nil || f.ended:
		return fmt.Errorf("%w: an event of type %d is outside any", errMidway, kind)
	case kind == QueryEvent:
		return f.query(h.seconds(), body)
	case kind == xidEvent:
		f.ended = true
		return nil
	case kind == prepareEvent:
		return f.prepare(body)
	case len(body) < tableHeader:
		return errShort
	default:
		return f.hold(kind, h.seconds(), body)
	}
}

// spoil gives the open group a problem, or makes a group of it.
func (f *framer) spoil(problem error) {
	if f.open == nil {
		f.open, f.ended, f.rollsBack = &Group{Kind: Between}, true, false
	}
	if f.open.Problem == nil {
		f.open.Problem = problem
	}
}

func (f *framer) hold(kind byte, seconds uint32, body []byte) error {
	if f.keep == KeepAll || f.keep == KeepQueries && kind == QueryEvent || f.keep == KeepPrepared && f.xa {
		return f.open.events.append(kind, seconds, body)
	}
	return nil
}

// query relies on the server writing transaction control in its own words, and not in the user's.
func (f *framer) query(seconds uint32, body []byte) error {
	_, _, text, err := splitQuery(body)
	if err != nil {
		return err
	}
	g := f.open
	starts := func(prefix string) bool {
		rest, ok := bytes.CutPrefix(text, []byte(prefix))
		text = rest
		return ok
	}
	switch {
	case string(text) == "BEGIN":
		g.Standalone = false
	case string(text) == "COMMIT":
		f.ended = true
	case string(text) == "ROLLBACK":
		f.ended, f.rollsBack, g.events.undone = true, false, []span{{0, g.events.size}}
	case starts("XA START "):
		g.Standalone, f.xa = false, true
	case starts("XA END "):
	case starts("XA COMMIT "):
		f.ended, g.Kind, g.XID = true, CommitPrepared, strings.ToLower(string(text))
	case starts("XA ROLLBACK "):
		f.ended, g.Kind, g.XID = true, RollbackPrepared, strings.ToLower(string(text))
	case starts("SAVEPOINT "):
		return f.hold(savepointEvent, seconds, savepointName(text))
	case starts("ROLLBACK TO "):
		f.rollsBack = true
		return f.hold(rollbackToEvent, seconds, savepointName(text))
	default:
		f.ended = g.Standalone
		q, err := (&Event{Body: body}).Query(f.mariaDB)
		if err != nil || q.tentative {
			return err
		}
		return f.hold(QueryEvent, seconds, body)
	}
	return nil
}

func (f *framer) prepare(body []byte) error {
	in := field.Reader{Rest: body}
	onePhase, format, global, branch := in.Number(1), int32(in.Number(4)), in.Number(4), in.Number(4)
	if f.ended = true; onePhase == 0 {
		f.open.Kind, f.open.XID = Prepare, fmt.Sprintf("x'%x',x'%x',%d", in.Take(global), in.Take(branch), format)
	}
	return overrun(&in)
}

// finish returns the group that has ended.
func (f *framer) finish() (_ *Group, err error) {
	g := f.open
	if f.buffer, err = g.events.seal(); err == nil && f.rollsBack {
		err = g.events.findUndone()
	}
	if err != nil {
		return nil, err
	}
	f.open, f.ended = nil, false
	return g, nil
}

// abandon drops the open group, and reports whether there was one.
func (f *framer) abandon() bool {
	g := f.open
	g.Close()
	f.open, f.ended = nil, false
	return g != nil
}

// reuse empties a buffer, or lets go of one that a huge event has stretched.
func reuse(buffer []byte) []byte {
	if cap(buffer) > spoolAfter {
		return nil
	}
	return buffer[:0]
}
