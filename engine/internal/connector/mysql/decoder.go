package mysql

import (
	"bytes"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

// decoder moves the driver's values into columns.
type decoder struct {
	table  *sourceTable
	fields []hostabi.Field
	// probes gives the position of each field's probe, or 0.
	probes    []int
	zeroDates zeroDates
	// charset is nil if text arrives as UTF-8.
	charset *encoding.Decoder
}

func newDecoder(t *sourceTable, zeros zeroDates, charset encoding.Encoding) *decoder {
	fields := t.schema.Fields
	d := &decoder{fields: fields, probes: make([]int, len(fields)), table: t, zeroDates: zeros}
	for i, field := range t.probed {
		d.probes[field] = len(fields) + i
	}
	if charset != nil && charset != unicode.UTF8 {
		d.charset = charset.NewDecoder()
	}
	return d
}

func (d *decoder) row(columns []hostabi.Column, values []driver.Value) error {
	for i := range columns {
		c := &columns[i]
		var err error
		switch v := values[i].(type) {
		case nil:
			c.AppendNull()
			continue
		case []byte:
			err = d.bytes(c, i, v, values)
		case int64:
			if c.Type == hostabi.Int || c.Type == hostabi.Uint && v >= 0 {
				c.AppendInt(v)
				continue
			}
			err = c.AppendText(text(v))
		case float64:
			if c.Type == hostabi.Float64 {
				c.AppendFloat64(v)
				continue
			}
			err = c.AppendText(text(v))
		case float32:
			if c.Type == hostabi.Float32 {
				c.AppendFloat32(v)
				continue
			}
			err = c.AppendText(text(v))
		default:
			err = c.AppendText(text(v))
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", d.fields[i].Name, err)
		}
	}
	return nil
}

// lenientRow makes one row the whole of b. A field with no exact form is NULL, and is told of and returned.
func (d *decoder) lenientRow(b *hostabi.Batch, values []driver.Value, tell func(field int, err error)) (inexact []int) {
	for {
		b.Reset(d.table.schema)
		err := d.row(b.Columns, values)
		if err == nil {
			return inexact
		}
		at := slices.IndexFunc(b.Columns, func(c hostabi.Column) bool { return c.Len == 0 })
		values[at], inexact = nil, append(inexact, at)
		tell(at, err)
	}
}

func (d *decoder) bytes(c *hostabi.Column, i int, v []byte, values []driver.Value) error {
	switch c.Type {
	case hostabi.Bytes:
	case hostabi.String:
		if p := d.probes[i]; p != 0 && values[p] != int64(0) {
			return errors.New("its stored bytes have no Unicode equivalent; select it as CAST(... AS BINARY) to copy them")
		}
		if d.charset != nil && d.fields[i].Native != "JSON" {
			return d.recode(c, v)
		}
		if !utf8.Valid(v) {
			return c.AppendText(v) // for its error
		}
	case hostabi.Decimal:
		v = trimZerofill(v)
	case hostabi.Date, hostabi.DateTime, hostabi.Timestamp:
		if d.zeroDates != keepZeroDates && bytes.HasPrefix(v, []byte("0000-00-00")) {
			return d.zeroDate(c, v)
		}
		if c.Type == hostabi.Timestamp {
			return appendInstant(c, v, values[d.probes[i]])
		}
	case hostabi.Uint:
		if p := d.probes[i]; p != 0 {
			return c.AppendText(text(values[p]))
		}
		if d.fields[i].Native == "BIT" && len(v) <= 8 {
			c.AppendUint(field.BigEndian(v))
			return nil
		}
		return c.AppendText(v)
	case hostabi.Time:
	default:
		return c.AppendText(v)
	}
	c.AppendBytes(v)
	return nil
}

func (d *decoder) recode(c *hostabi.Column, v []byte) error {
	decoded, err := d.charset.Bytes(v)
	if err != nil || bytes.ContainsRune(decoded, utf8.RuneError) {
		return errors.New("its bytes are not valid in the mandatoryEncoding")
	}
	c.AppendBytes(decoded)
	return nil
}

func (d *decoder) zeroDate(c *hostabi.Column, v []byte) error {
	switch d.zeroDates {
	case nullZeroDates:
		c.AppendNull()
	case roundZeroDates:
		c.Data = append(append(c.Data, "0001-01-01"...), v[len("0000-00-00"):]...)
		if c.Type == hostabi.Timestamp {
			c.Data = hostabi.AppendOffset(c.Data, 0)
		}
		c.EndValue()
	default:
		return errors.New("it is a zero date, and the URL has zeroDateTimeBehavior=exception")
	}
	return nil
}

// appendInstant adds a wall clock with the offset that makes it the given seconds since 1970.
func appendInstant(c *hostabi.Column, wall []byte, probe driver.Value) error {
	m, ok := hostabi.ParseMoment(hostabi.DateTime, wall)
	offset := int64(0)
	if m.OnCalendar() {
		seconds, isInt := probe.(int64)
		if !isInt {
			var err error
			seconds, err = strconv.ParseInt(string(text(probe)), 10, 64)
			ok = ok && err == nil
		}
		offset = m.Unix() - seconds
	}
	if !ok || max(offset, -offset) >= 24*3600 {
		return fmt.Errorf("the server gives no instant for %s", wall)
	}
	c.Data = hostabi.AppendOffset(append(c.Data, wall...), int(offset))
	c.EndValue()
	return nil
}

func trimZerofill(v []byte) []byte {
	for len(v) > 1 && v[0] == '0' && v[1] != '.' {
		v = v[1:]
	}
	return v
}

// cells returns the text of the user's columns, for the dirty file.
func (d *decoder) cells(values []driver.Value) [][]byte {
	cells := make([][]byte, len(d.fields))
	for i := range cells {
		cells[i] = text(values[i])
	}
	return cells
}

func text(v driver.Value) []byte {
	switch v := v.(type) {
	case nil:
		return nil
	case []byte:
		return append([]byte{}, v...)
	default:
		return fmt.Append(nil, v)
	}
}
