package rowevent

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

// value adds v, which has its layout's width if that is fixed.
func (d *Decoder) value(out *hostabi.Column, c *column, v []byte) (err error) {
	switch c.code {
	case codeTiny, codeShort, codeInt24, codeLong, codeLongLong:
		if c.Unsigned {
			out.AppendUint(field.LittleEndian(v))
		} else {
			out.AppendInt(signed(v))
		}
	case codeYear:
		if v[0] == 0 {
			out.AppendInt(0)
		} else {
			out.AppendInt(1900 + int64(v[0]))
		}
	case codeBit:
		out.AppendUint(field.BigEndian(v))
	case codeFloat:
		out.AppendFloat32(math.Float32frombits(uint32(field.LittleEndian(v))))
	case codeDouble:
		out.AppendUint(field.LittleEndian(v))
	case codeDecimal:
		out.Data, err = appendDecimal(out.Data, v, c.size, c.scale)
		out.EndValue()
	case codeDate, codeTime, codeOldTime, codeDateTime, codeOldDateTime:
		return d.appendClock(out, readClock(&c.layout, v), c.scale)
	case codeTimestamp, codeOldTimestamp:
		seconds, micros := readInstant(&c.layout, v)
		return d.appendInstant(out, seconds, micros, c.scale)
	case codeEnum:
		return d.appendEnum(out, c, field.LittleEndian(v))
	case codeSet:
		return d.appendSet(out, c, field.LittleEndian(v))
	case codeJSON:
		return appendDocument(out, root(v), len(v))
	case codeCompressedBlob, codeCompressedVarchar:
		if v, err = d.inflater.inflate(v); err != nil {
			return err
		}
		return d.appendString(out, c, v)
	case codeChar:
		return d.appendFixed(out, c, v)
	case codeVarchar, codeBlob, codeGeometry, codeVector:
		return d.appendString(out, c, v)
	}
	return err
}

// appendFixed adds a value whose padding the log leaves out.
func (d *Decoder) appendFixed(out *hostabi.Column, c *column, v []byte) error {
	if len(v) > c.size {
		return errMalformed
	}
	if out.Type == hostabi.Bytes {
		out.Data = append(append(out.Data, v...), make([]byte, c.size-len(v))...)
		out.EndValue()
		return nil
	}
	var full [16]byte
	start := len(out.Data)
	copy(full[:], v)
	switch c.Type {
	case "uuid":
		out.Data = appendUUID(out.Data, &full)
	case "inet4":
		out.Data = appendInet4(out.Data, full[:4])
	case "inet6":
		out.Data = appendInet6(out.Data, &full)
	default:
		return d.appendString(out, c, v)
	}
	return d.endText(out, start)
}

func (d *Decoder) appendEnum(out *hostabi.Column, c *column, n uint64) error {
	if n > uint64(len(c.labels)) {
		return fmt.Errorf("the binlog has label %d of %d: %w", n, len(c.labels), ErrDisagrees)
	}
	start := len(out.Data)
	if n > 0 {
		out.Data = append(out.Data, c.labels[n-1]...)
	}
	return d.endText(out, start)
}

func (d *Decoder) appendSet(out *hostabi.Column, c *column, members uint64) error {
	if n := bits.Len64(members); n > len(c.labels) {
		return fmt.Errorf("the binlog has label %d of %d: %w", n, len(c.labels), ErrDisagrees)
	}
	start := len(out.Data)
	for ; members != 0; members &= members - 1 {
		if len(out.Data) > start {
			out.Data = append(out.Data, ',')
		}
		out.Data = append(out.Data, c.labels[bits.TrailingZeros64(members)]...)
	}
	return d.endText(out, start)
}

// appendDefault adds what an insert stores in a column that it does not name.
func (d *Decoder) appendDefault(out *hostabi.Column, c *column) (err error) {
	if c.Default == nil {
		out.AppendNull()
		return nil
	}
	if c.fallback == nil {
		if c.fallback, err = d.asRead(c, *c.Default); err != nil {
			return err
		}
	}
	if out.Type == hostabi.String {
		start := len(out.Data)
		out.Data = append(out.Data, c.fallback...)
		return d.endText(out, start)
	}
	if !out.Type.Temporal() {
		return out.AppendText(c.fallback)
	}
	m, ok := hostabi.ParseMoment(out.Type, c.fallback)
	micros := uint64(m.Picos / 1e6)
	switch {
	case !ok:
		return out.AppendText(c.fallback) // for its error
	case out.Type == hostabi.Timestamp && m.OnCalendar():
		return d.appendInstant(out, m.Unix(), micros, c.scale)
	case out.Type == hostabi.Timestamp:
		return d.appendInstant(out, 0, 0, c.scale)
	default:
		return d.appendClock(out, clock{
			year: uint64(m.Year), month: uint64(m.Month), day: uint64(m.Day),
			hour: uint64(m.Hour), minute: uint64(m.Minute), second: uint64(m.Second), micros: micros, negative: m.Negative,
		}, c.scale)
	}
}
