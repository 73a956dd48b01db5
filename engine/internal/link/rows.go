package link

import (
	"math"

	"github.com/millrace-sync/millrace/hostabi"
)

// Rows travel column by column: the type, a state for each value unless all are there, their lengths if
// those vary, and their bytes. Lengths compress far better than offsets, and hold wherever the rows are appended.

// The states of a value.
const (
	valued byte = iota
	null
	absent
)

// rows adds those of b from first on, with their operations if they are changes.
func (e *encoder) rows(b *hostabi.Batch, first int) {
	if e.uint(uint64(b.Rows - first)); b.Rows == first {
		return
	}
	e.bool(len(b.Changes.Ops) > 0)
	for row := first; row < len(b.Changes.Ops); row++ {
		e.bytes = append(e.bytes, byte(b.Changes.Ops[row]))
	}
	e.uint(uint64(len(b.Columns)))
	for i := range b.Columns {
		e.column(&b.Columns[i], first, b.Rows)
	}
}

func (e *encoder) column(c *hostabi.Column, first, end int) {
	gaps := len(c.Valid)+len(c.Present) > 0
	e.uint(uint64(c.Type))
	e.bool(gaps)
	for row := first; gaps && row < end; row++ {
		state := valued
		if c.IsAbsent(row) {
			state = absent
		} else if c.IsNull(row) {
			state = null
		}
		e.bytes = append(e.bytes, state)
	}
	if width := c.Type.Width(); width > 0 {
		e.bytes = append(e.bytes, c.Data[first*width:end*width]...)
		return
	}
	for row := first; row < end; row++ {
		e.uint(uint64(c.Offsets[row+1] - c.Offsets[row]))
	}
	e.bytes = append(e.bytes, c.Data[c.Offsets[first]:c.Offsets[end]]...)
}

// rows appends to b, whose columns must be of the same types. If it fails, b is as it was.
func (d *decoder) rows(b *hostabi.Batch) {
	n := d.count()
	if n == 0 {
		return
	}
	var ops []byte
	if d.bool() {
		ops = d.take(uint64(n))
	}
	if d.uint() != uint64(len(b.Columns)) {
		d.fail()
	}
	for i := 0; i < len(b.Columns) && d.err == nil; i++ {
		d.column(&b.Columns[i], n)
	}
	for _, op := range ops {
		if hostabi.Op(op) > hostabi.UpdateBefore {
			d.fail()
		}
	}
	if d.err != nil {
		for i := range b.Columns {
			b.Columns[i].Truncate(b.Rows)
		}
		return
	}
	for _, op := range ops {
		b.Changes.Append(hostabi.Op(op))
	}
	b.Rows += n
}

func (d *decoder) column(c *hostabi.Column, n int) {
	if d.uint() != uint64(c.Type) {
		d.fail()
	}
	var states []byte
	if d.bool() {
		states = d.take(uint64(n))
	}
	size := uint64(n) * uint64(c.Type.Width())
	for row := 0; row < n && c.Type.Width() == 0; row++ {
		if size += uint64(d.count()); uint64(len(c.Data))+size > math.MaxUint32 {
			d.fail()
		}
		c.Offsets = append(c.Offsets, uint32(uint64(len(c.Data))+size))
	}
	c.Data = append(c.Data, d.take(size)...)
	for row, state := range states {
		if state != valued {
			c.Valid = clearBit(c.Valid, c.Len+row)
		}
		if state == absent {
			c.Present = clearBit(c.Present, c.Len+row)
		}
	}
	c.Len += n
}

func clearBit(bits []byte, i int) []byte {
	for len(bits) <= i>>3 {
		bits = append(bits, 0xFF)
	}
	bits[i>>3] &^= 1 << (i & 7)
	return bits
}
