package rowevent

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// code is a column's type in a log.
type code byte

const (
	codeTiny              code = 1
	codeShort             code = 2
	codeLong              code = 3
	codeFloat             code = 4
	codeDouble            code = 5
	codeOldTimestamp      code = 7
	codeLongLong          code = 8
	codeInt24             code = 9
	codeDate              code = 10
	codeOldTime           code = 11
	codeOldDateTime       code = 12
	codeYear              code = 13
	codeVarchar           code = 15
	codeBit               code = 16
	codeTimestamp         code = 17
	codeDateTime          code = 18
	codeTime              code = 19
	codeCompressedBlob    code = 140
	codeCompressedVarchar code = 141
	codeVector            code = 242
	codeJSON              code = 245
	codeDecimal           code = 246
	codeEnum              code = 247
	codeSet               code = 248
	codeBlob              code = 252
	codeChar              code = 254
	codeGeometry          code = 255
)

// mostColumns is the servers' own limit.
const mostColumns = 4096

// TableMap says how the row events that follow it lay out one table's rows.
type TableMap struct {
	ID   uint64
	Name job.Name

	// The rest is read only for a table that is wanted, so that no other can stop a pipeline.
	codes, details, optional []byte
}

// ParseTableMap keeps no part of body.
func ParseTableMap(body []byte) (*TableMap, error) {
	in := field.Reader{Rest: bytes.Clone(body)}
	name := func() string {
		text := in.Counted()
		in.Take(1)
		return string(text)
	}
	m := &TableMap{ID: in.Number(6)}
	in.Take(2) // flags
	m.Name.Database = name()
	m.Name.Table = name()
	m.codes = in.Counted()
	m.details = in.Counted()
	readBitmap(&in, len(m.codes)) // which may be NULL
	m.optional = in.Rest
	if in.Bad || len(m.codes) == 0 || len(m.codes) > mostColumns {
		return nil, fmt.Errorf("read a table map: %w", errMalformed)
	}
	return m, nil
}

// layout is how one column's values are logged.
type layout struct {
	code code
	// A value has width bytes, unless it follows a length of prefix bytes.
	width, prefix uint64
	// size is the most bytes of a CHAR or VARCHAR, digits of a DECIMAL or bits of a BIT.
	size int
	// scale is the digits after the point.
	scale int
}

var fixedWidths = map[code]uint64{
	codeTiny: 1, codeShort: 2, codeInt24: 3, codeLong: 4, codeLongLong: 8, codeYear: 1, codeDate: 3,
	codeOldTimestamp: 4, codeOldTime: 3, codeOldDateTime: 8,
	codeFloat: 4, codeDouble: 8, codeTimestamp: 4, codeDateTime: 5, codeTime: 3,
}

// readLayout takes a column's details from in, and reports whether they are of a known type.
func readLayout(c code, in *field.Reader) (l layout, ok bool) {
	l = layout{code: c, width: fixedWidths[c]}
	switch c {
	case codeFloat, codeDouble:
		ok = in.Number(1) == l.width
	case codeTimestamp, codeDateTime, codeTime:
		l.scale = int(in.Number(1))
		l.width, ok = l.width+uint64(l.scale+1)/2, l.scale <= 6
	case codeDecimal:
		l.size = int(in.Number(1))
		l.scale = int(in.Number(1))
		l.width, ok = decimalWidth(l.size, l.scale)
	case codeBit:
		l.size = int(in.Number(1))
		l.size += 8 * int(in.Number(1))
		l.width, ok = uint64(l.size+7)/8, l.size >= 1 && l.size <= 64
	case codeBlob, codeCompressedBlob, codeJSON, codeGeometry, codeVector:
		l.prefix = in.Number(1)
		ok = l.prefix >= 1 && l.prefix <= 4
	case codeVarchar, codeCompressedVarchar:
		l.size = int(in.Number(2))
		l.prefix, ok = prefixFor(l.size), true
	case codeChar:
		// The real type comes first, with the length's two high bits folded into it.
		first := in.Number(1)
		l.code, l.size = code(first|0x30), int(in.Number(1)|(^first&0x30)<<4)
		if l.code == codeChar {
			l.prefix, ok = prefixFor(l.size), true
		} else {
			l.width, ok = uint64(l.size), (l.code == codeEnum || l.code == codeSet) && l.size >= 1 && l.size <= 8
		}
	default:
		ok = l.width > 0
	}
	return l, ok && !in.Bad
}

func prefixFor(size int) uint64 {
	if size > 255 {
		return 2
	}
	return 1
}

// The kinds of optional metadata that are checked.
const (
	optionalSigns          = 1
	optionalUsualCollation = 2
	optionalCollations     = 3
	optionalNames          = 4
)

// option returns one kind of optional metadata, or nil.
func (m *TableMap) option(kind uint64) []byte {
	for in := (field.Reader{Rest: m.optional}); in.More(); {
		if k, v := in.Number(1), in.Counted(); k == kind {
			return v
		}
	}
	return nil
}

// collations returns the number of each of n columns of text or bytes, or nil if the log has none.
func (m *TableMap) collations(n int) (numbers []uint64) {
	for in := (field.Reader{Rest: m.option(optionalCollations)}); in.More() && len(numbers) <= n; {
		numbers = append(numbers, in.Packed())
	}
	in := field.Reader{Rest: m.option(optionalUsualCollation)}
	if !in.More() {
		return numbers
	}
	numbers = slices.Repeat([]uint64{in.Packed()}, n)
	for in.More() {
		if i, number := in.Packed(), in.Packed(); i < uint64(n) {
			numbers[i] = number
		}
	}
	return numbers
}
