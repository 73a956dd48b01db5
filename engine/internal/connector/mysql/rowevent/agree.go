package rowevent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// logged lists, for each type of column, the codes that it may have in a log.
var logged = map[string][]code{
	"tinyint": {codeTiny}, "smallint": {codeShort}, "mediumint": {codeInt24}, "int": {codeLong}, "bigint": {codeLongLong},
	"float": {codeFloat}, "double": {codeDouble}, "decimal": {codeDecimal}, "bit": {codeBit}, "year": {codeYear},
	"date": {codeDate}, "time": {codeTime, codeOldTime}, "datetime": {codeDateTime, codeOldDateTime}, "timestamp": {codeTimestamp, codeOldTimestamp},
	"char": {codeChar}, "binary": {codeChar}, "uuid": {codeChar}, "inet4": {codeChar}, "inet6": {codeChar},
	"varchar": varchars, "varbinary": varchars, "enum": {codeEnum}, "set": {codeSet}, "json": {codeJSON}, "vector": {codeVector, codeVarchar},
	"tinytext": blobs, "text": blobs, "mediumtext": blobs, "longtext": blobs,
	"tinyblob": blobs, "blob": blobs, "mediumblob": blobs, "longblob": blobs,
	"geometry": shapes, "point": shapes, "linestring": shapes, "polygon": shapes, "geometrycollection": shapes,
	"multipoint": shapes, "multilinestring": shapes, "multipolygon": shapes, "geomcollection": shapes,
}

var (
	varchars = []code{codeVarchar, codeCompressedVarchar}
	blobs    = []code{codeBlob, codeCompressedBlob}
	shapes   = []code{codeGeometry}

	// blobPrefixes are by what a type's name has before "text" or "blob".
	blobPrefixes = map[string]uint64{"tiny": 1, "": 2, "medium": 3, "long": 4}
	// fixedSizes are those of MariaDB's types that are logged as BINARY.
	fixedSizes = map[string]int{"uuid": 16, "inet4": 4, "inet6": 16}
)

func (c *column) disagrees(format string, args ...any) error {
	return fmt.Errorf("column %s: the binlog has %s: %w", c.field.Name, fmt.Sprintf(format, args...), ErrDisagrees)
}

// agree compares the column's type and length with the log's.
func (c *column) agree() error {
	if !slices.Contains(logged[c.Type], c.code) {
		return c.disagrees("type %d, which is not %s", c.code, c.Type)
	}
	differs := func(what string, got, want int) error {
		if got == want {
			return nil
		}
		return c.disagrees("%s of %d, not %d", what, got, want)
	}
	size, scale, unit := int(c.field.Size), int(c.field.Scale), cmp.Or(longestCharacters[c.Charset], 1)
	switch c.code {
	case codeChar:
		return differs("a length in bytes", c.size, cmp.Or(fixedSizes[c.Type], c.Size*unit))
	case codeBlob, codeCompressedBlob:
		return differs("a size class", int(c.prefix), int(blobPrefixes[c.Type[:len(c.Type)-len("blob")]]))
	case codeEnum:
		return differs("a length in bytes", c.size, int(prefixFor(len(c.Labels))))
	case codeSet:
		if size = (len(c.Labels) + 7) / 8; size > 4 {
			size = 8
		}
		return differs("a length in bytes", c.size, size)
	case codeVarchar:
		if c.Type == "vector" {
			return nil
		}
		return differs("a length in bytes", c.size, size*unit)
	case codeCompressedVarchar:
		return differs("a length in bytes", c.size-1, size*unit) // less its header
	case codeBit:
		return differs("a length in bits", c.size, size)
	case codeDecimal:
		return cmp.Or(differs("a precision", c.size, size), differs("a scale", c.scale, scale))
	case codeTime, codeDateTime, codeTimestamp:
		return differs("a precision", c.scale, scale)
	default:
		return nil
	}
}

// agreeOnOptions compares what the log has of names, signs and character sets.
func (d *Decoder) agreeOnOptions(m *TableMap) error {
	names := field.Reader{Rest: m.option(optionalNames)}
	for i := 0; i < d.given && names.More(); i++ {
		if c, name := &d.columns[i], string(names.Counted()); !strings.EqualFold(name, c.field.Name) {
			return c.disagrees("%q in its place", name)
		}
	}
	signs := m.option(optionalSigns)
	// Releases differ in whether a YEAR has a sign.
	if err := d.agreeOnSigns(signs, codeYear); err != nil && d.agreeOnSigns(signs) != nil {
		return err
	}
	return d.agreeOnCharsets(m)
}

func (d *Decoder) agreeOnSigns(signs []byte, others ...code) error {
	for i, c := range d.having(append(others, codeTiny, codeShort, codeInt24, codeLong, codeLongLong, codeFloat, codeDouble, codeDecimal)) {
		if i/8 >= len(signs) || c.field == nil || !strings.HasSuffix(c.Type, "int") {
			continue
		}
		if unsigned := signs[i/8]&(0x80>>(i%8)) != 0; unsigned && !c.Unsigned {
			return c.disagrees("an unsigned number, not a signed one")
		} else if !unsigned && c.Unsigned {
			return c.disagrees("a signed number, not an unsigned one")
		}
	}
	return nil
}

func (d *Decoder) agreeOnCharsets(m *TableMap) error {
	codes := slices.Concat(varchars, blobs, []code{codeChar, codeVector})
	if d.settings.MariaDB {
		codes = append(codes, codeGeometry)
	}
	columns := d.having(codes)
	collations := m.collations(len(columns))
	for i, c := range columns[:min(len(columns), len(collations))] {
		got, known := d.settings.Charsets[collations[i]]
		if c.field == nil || !known || fixedSizes[c.Type] > 0 {
			continue
		}
		if want := cmp.Or(c.Charset, "binary"); strings.TrimSuffix(got, "mb3") != strings.TrimSuffix(want, "mb3") {
			return c.disagrees("the character set %s, not %s", got, want)
		}
	}
	return nil
}

func (d *Decoder) having(codes []code) (columns []*column) {
	for i := range d.columns {
		if slices.Contains(codes, d.columns[i].code) {
			columns = append(columns, &d.columns[i])
		}
	}
	return columns
}
