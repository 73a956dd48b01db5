package rowevent

import (
	"errors"
	"fmt"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/schema"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// ErrDisagrees is wrapped where a log's rows are not those of the definition.
var ErrDisagrees = errors.New("the table was changed in a way that the binlog does not show, as under sql_log_bin = 0; copy it again with --restart")

// The types of row events.
const (
	writeRowsV1       = 23
	updateRowsV1      = 24
	deleteRowsV1      = 25
	writeRowsV2       = 30
	updateRowsV2      = 31
	deleteRowsV2      = 32
	partialUpdateRows = 39
)

// Decoder reads the rows of one table, under one table map. It is for one goroutine.
type Decoder struct {
	name     job.Name
	server   Server
	settings *Settings
	// columns are those of an image, of which a batch has the first given.
	columns []column
	given   int
	// rowEnd is as in [schema.Table], and documents counts the JSON columns.
	rowEnd, documents int
	// recoder is nil unless text is stored in an encoding of the job's, other than UTF-8.
	recoder *encoding.Decoder

	before, after image
	inflater      inflater
	faults        []hostabi.RowError
}

type column struct {
	layout
	schema.Column
	// field is nil for a hidden column.
	field *hostabi.Field
	// charset is set for text that is not UTF-8 and is read as its column declares.
	charset *charset
	// labels are an ENUM's or a SET's, and fallback is the default once it has been needed.
	// Both are in UTF-8, or as stored if the job names an encoding.
	labels   [][]byte
	fallback []byte
}

// NewDecoder refuses a map that does not agree with t.
func NewDecoder(t *schema.Table, m *TableMap, server Server) (*Decoder, error) {
	d := &Decoder{name: m.Name, server: server, given: len(t.Columns), rowEnd: t.RowEnd}
	if err := d.plan(t, m); err != nil {
		return nil, fmt.Errorf("table %s: %w", m.Name, err)
	}
	return d, nil
}

func (d *Decoder) plan(t *schema.Table, m *TableMap) (err error) {
	if t.Unknown != "" {
		return fmt.Errorf("its definition is not known: %s", t.Unknown)
	}
	n := len(m.codes)
	if n < d.given || n > d.given+t.Hidden || n <= d.rowEnd {
		return fmt.Errorf("the binlog has %d columns, not %d: %w", n, d.given+t.Hidden, ErrDisagrees)
	}
	if d.settings, err = d.server.Settings(); err != nil {
		return err
	}
	if e := d.settings.Encoding; e != nil && e != unicode.UTF8 {
		d.recoder = e.NewDecoder()
	}
	d.columns, d.before.cells, d.after.cells = make([]column, n), make([]cell, n), make([]cell, n)
	details := field.Reader{Rest: m.details}
	for i := range d.columns {
		c, name, known := &d.columns[i], fmt.Sprint(i+1), false
		if i < d.given {
			c.Column, c.field, name = t.Columns[i], &t.Schema.Fields[i], t.Schema.Fields[i].Name
		}
		if c.layout, known = readLayout(code(m.codes[i]), &details); !known {
			return fmt.Errorf("column %s: type %d of the binlog cannot be read; if the table dates from an old server, rebuild it with ALTER TABLE ... FORCE", name, c.code)
		}
		if c.code == codeJSON {
			d.documents++
		}
		if c.field == nil {
			if i >= d.rowEnd-1 && i <= d.rowEnd && c.code == codeOldTimestamp {
				c.widenOldTime(6) // the two ends of a row's life
			}
			continue
		}
		if err := c.agree(); err != nil {
			return err
		}
		c.widenOldTime(int(c.field.Scale))
		if err := d.planText(c); err != nil {
			return fmt.Errorf("column %s: %w", name, err)
		}
	}
	return d.agreeOnOptions(m)
}

// Append adds an event's changes to b, as connector.Part's Rows does. After an error b has the rows that it had.
func (d *Decoder) Append(b *hostabi.Batch, eventType byte, body []byte) ([]hostabi.RowError, error) {
	rows, changes := b.Rows, b.Changes
	err := d.eachChange(eventType, body, func(op hostabi.Op) error { return d.change(b, op) })
	faults := d.faults
	d.faults = nil
	// A decoder outlives its events, which may be huge.
	clear(d.before.cells)
	clear(d.after.cells)
	d.before.columns, d.after.columns = nil, nil
	d.inflater.release()
	if err == nil {
		return faults, nil
	}
	b.Rows, b.Changes = rows, changes
	for i := range b.Columns {
		b.Columns[i].Truncate(rows)
	}
	return nil, fmt.Errorf("read a change to %s: %w", d.name, err)
}

// eachChange reads the images of each row of an event, and calls take.
func (d *Decoder) eachChange(eventType byte, body []byte, take func(hostabi.Op) error) error {
	var op hostabi.Op
	switch eventType {
	case writeRowsV1, writeRowsV2:
		op = hostabi.Insert
	case updateRowsV1, updateRowsV2, partialUpdateRows:
		op = hostabi.Update
	case deleteRowsV1, deleteRowsV2:
		op = hostabi.Delete
	default:
		return fmt.Errorf("events of type %d cannot be read", eventType)
	}
	in := field.Reader{Rest: body}
	in.Take(8) // the table's id, and flags
	if eventType >= writeRowsV2 {
		in.Take(in.Number(2) - 2) // extra data, whose length counts itself
	}
	if in.Packed() != uint64(len(d.columns)) {
		return errMalformed
	}
	columns := 0
	if op != hostabi.Insert {
		columns += d.before.start(&in)
	}
	if op != hostabi.Delete {
		columns += d.after.start(&in)
	}
	if columns == 0 && !in.Bad {
		return errors.New("its rows name no column, so the binlog does not tell how many they are; set binlog_row_image to FULL")
	}
	for in.More() {
		if op != hostabi.Insert {
			d.before.read(&in, d.columns, nil)
		}
		if op != hostabi.Delete {
			var partial bitmap
			if eventType == partialUpdateRows && in.Packed()&1 != 0 {
				partial = readBitmap(&in, d.documents)
			}
			d.after.read(&in, d.columns, partial)
		}
		if in.Bad {
			break
		}
		if err := take(op); err != nil {
			return err
		}
	}
	if in.Bad {
		return errMalformed
	}
	return nil
}

// change adds what the images do to the table's current rows, which those of its history are not.
func (d *Decoder) change(b *hostabi.Batch, op hostabi.Op) error {
	was := op != hostabi.Insert && d.current(&d.before, true)
	is := op != hostabi.Delete && d.current(&d.after, was || op == hostabi.Insert)
	switch {
	case was && is:
		if err := d.row(b, hostabi.UpdateBefore, &d.before); err != nil {
			return err
		}
		return d.row(b, hostabi.Update, &d.after)
	case was:
		return d.row(b, hostabi.Delete, &d.before)
	case is:
		return d.row(b, hostabi.Insert, &d.after)
	default:
		return nil
	}
}

// current reports whether a row's life has not ended, or otherwise if the image does not say.
func (d *Decoder) current(m *image, otherwise bool) bool {
	if d.rowEnd == 0 {
		return true
	}
	end := m.cells[d.rowEnd]
	if end.state != whole {
		return otherwise
	}
	if d.columns[d.rowEnd].code == codeLongLong {
		return signed(end.data) == -1 // the last id of a transaction
	}
	// The last TIMESTAMP(6) is in 2038 or, from MariaDB 11.5, in 2106.
	return string(end.data) == "\x7f\xff\xff\xff\x0f\x42\x3f" || string(end.data) == "\xff\xff\xff\xff\x0f\x42\x3f"
}

func (d *Decoder) row(b *hostabi.Batch, op hostabi.Op, m *image) error {
	for i := range d.given {
		c, out, cell := &d.columns[i], &b.Columns[i], &m.cells[i]
		var err error
		switch {
		case cell.state == whole:
			err = d.value(out, c, cell.data)
		case cell.state == null:
			out.AppendNull()
		case cell.state == diffs:
			err = appendPatched(out, d.before.cells[i], cell.data)
		case op == hostabi.Insert && !c.Computed:
			err = d.appendDefault(out, c)
		default:
			out.AppendAbsent()
		}
		if err == nil {
			continue
		}
		reason, dirty := errors.AsType[inexact](err)
		if !dirty {
			return fmt.Errorf("column %s: %w", c.field.Name, err)
		}
		out.Truncate(b.Rows)
		out.AppendNull()
		d.blame(b.Rows, "column "+c.field.Name+": "+string(reason))
	}
	b.Changes.Append(op)
	b.Rows++
	return nil
}

// inexact says why a value has no exact form. It spoils only its row.
type inexact string

func (e inexact) Error() string { return string(e) }

func inexactBytes(why string, v []byte) error {
	const shown = 4096
	if len(v) > shown {
		return inexact(fmt.Sprintf("%s: 0x%X… (%d bytes)", why, v[:shown], len(v)))
	}
	return inexact(fmt.Sprintf("%s: 0x%X", why, v))
}

func (d *Decoder) blame(row int, reason string) {
	if n := len(d.faults); n > 0 && d.faults[n-1].Row == row {
		d.faults[n-1].Reason += "; " + reason
		return
	}
	d.faults = append(d.faults, hostabi.RowError{Row: row, Reason: reason})
}
