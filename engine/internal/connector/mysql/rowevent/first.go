package rowevent

import (
	"errors"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

// Value is a text as it is stored, or a whole number. It is zero for anything else.
type Value struct {
	Text   string
	Number int64
}

var errEnough = errors.New("one row is enough")

// First returns the images of an event's first row, of a table whose definition is not known. Either may be nil.
func First(tableMap []byte, eventType byte, body []byte) (before, after []Value, err error) {
	m, err := ParseTableMap(tableMap)
	if err != nil {
		return nil, nil, err
	}
	n, details := len(m.codes), field.Reader{Rest: m.details}
	d := &Decoder{columns: make([]column, n), before: image{cells: make([]cell, n)}, after: image{cells: make([]cell, n)}}
	for i := range d.columns {
		var known bool
		if d.columns[i].layout, known = readLayout(code(m.codes[i]), &details); !known {
			return nil, nil, errMalformed
		} else if d.columns[i].code == codeJSON {
			d.documents++
		}
	}
	err = d.eachChange(eventType, body, func(op hostabi.Op) error {
		if op != hostabi.Insert {
			before = d.plain(&d.before)
		}
		if op != hostabi.Delete {
			after = d.plain(&d.after)
		}
		return errEnough
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return before, after, err
}

func (d *Decoder) plain(m *image) []Value {
	values := make([]Value, len(m.cells))
	for i, c := range m.cells {
		switch kind := d.columns[i].code; {
		case c.state != whole:
		case slices.Contains([]code{codeVarchar, codeChar, codeBlob}, kind):
			values[i].Text = string(c.data)
		case slices.Contains([]code{codeTiny, codeShort, codeInt24, codeLong, codeLongLong}, kind):
			values[i].Number = signed(c.data)
		}
	}
	return values
}
