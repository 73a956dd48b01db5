package sqlite

import (
	"context"
	"fmt"
	"slices"
	"strings"

	driver "modernc.org/sqlite"

	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/hostabi"
)

// numberOrText is the Native type of a String column that holds numbers as
// well. Its values that are spelled as [appendNumber] spells a number were
// numbers, so a SQLite target can store them as such again.
const numberOrText = "NUMBER OR TEXT"

// integerOrReal is the Native type of a Decimal column that was read from
// SQLite's own numbers, which a SQLite target cannot round.
const integerOrReal = "INTEGER OR REAL"

// bare wraps a query so that its columns have no declared type, because the
// driver turns the text of a DATE, DATETIME or TIMESTAMP column into a
// time.Time. SQLite flattens the wrapping, and keeps the query's order.
func bare(query string, columns int) string {
	names := make([]string, columns)
	for i := range names {
		names[i] = fmt.Sprintf("c%d", i)
	}
	return "WITH millrace_rows(" + strings.Join(names, ", ") + ") AS " + sqlsource.Enclose(query) +
		" SELECT +" + strings.Join(names, ", +") + " FROM millrace_rows"
}

// contents is what a survey has seen in one column.
type contents struct {
	driver.ColumnInfo
	integers, reals, texts, blobs bool
	// promised is the type that the column's declaration stands for and all of
	// its values so far have, or 0.
	promised hostabi.Type
	extent   extent
}

func newContents(name, declared string) *contents {
	return &contents{ColumnInfo: driver.ColumnInfo{Name: name, DeclType: declared}, promised: promisedType(declared), extent: declaredExtent(declared)}
}

// survey reads through a query's rows to find the type that carries each
// column's values unchanged, and if sized is set, the room that they need.
// table is what the query is known to read, or nil.
func (c *conn) survey(ctx context.Context, query string, table *shape, sized bool) ([]contents, error) {
	infos, err := c.describe(query)
	if err != nil {
		return nil, err
	}
	if len(infos) == 0 {
		return nil, fmt.Errorf("%q gives no columns: it must be one SELECT", query)
	}
	columns := make([]contents, len(infos))
	for i, info := range infos {
		column := newContents(info.Name, info.DeclType)
		if column.ColumnInfo = info; column.extent.length == 0 && column.indexed(table) {
			column.extent.length = keyLength
		}
		columns[i] = *column
	}
	rows := 0
	see := func(row []value) error {
		rows++
		for i := range row {
			columns[i].see(row[i].v)
		}
		return nil
	}
	const first = 1000
	all := bare(query, len(columns))
	if _, err := c.describe(all); err != nil {
		return nil, fmt.Errorf("%q must be one SELECT, with nothing after it: %w", query, err)
	}
	if err := c.each(ctx, fmt.Sprintf("%s LIMIT %d", all, first), see); err != nil || rows < first {
		return columns, err
	}
	// SQLite passes over the rows that are like the first ones much faster than
	// it hands them out. CASE has no limit on its length, as a chain of ORs has.
	unlike := " WHERE CASE"
	for i := range columns {
		column, name := &columns[i], fmt.Sprintf("c%d", i)
		unlike += " WHEN " + name + " NOT NULL AND (" + column.unlike(name)
		if sized {
			unlike += " OR " + column.extent.mayExceed(name, column.field())
		}
		unlike += ") THEN 1"
	}
	before := slices.Clone(columns)
	if err := c.each(ctx, all+unlike+" END", see); err != nil {
		return nil, err
	}
	for i := range columns {
		// Numbers were passed over unmeasured while the column seemed to be of another type.
		was := &before[i]
		columns[i].extent.unknown = columns[i].extent.unknown || (was.integers || was.reals) && was.field().Type != columns[i].field().Type
	}
	return columns, nil
}

func (c *contents) see(v any) {
	switch v.(type) {
	case nil:
		return
	case int64:
		c.integers = true
	case float64:
		c.reals = true
	case string:
		c.texts = true
	case []byte:
		c.blobs = true
	}
	if c.promised != 0 && !keeps(c.promised, v) {
		c.promised = 0
	}
	c.extent.see(c.promised, v)
}

// unlike returns a condition that every value meets that could change c's type.
func (c *contents) unlike(name string) string {
	tests := []string{"1"}
	for _, class := range []struct {
		seen bool
		name string
	}{{c.integers, "integer"}, {c.reals, "real"}, {c.texts, "text"}, {c.blobs, "blob"}} {
		if class.seen {
			tests = append(tests, "typeof("+name+") <> '"+class.name+"'")
		}
	}
	return strings.Join(tests, " AND ") + " OR " + c.mayBreakPromise(name)
}

// is reports whether c is the named column of a table, which may be nil.
func (c *contents) is(table *shape, column string) bool {
	return table != nil && !table.isView() && c.TableName == table.name && c.OriginName == column
}

func (c *contents) indexed(table *shape) bool {
	return c.is(table, c.OriginName) && slices.ContainsFunc(table.indexes, func(x index) bool { return slices.Contains(x.columns, c.OriginName) })
}

// stored reports whether the column is a table's, not an expression.
func (c *contents) stored() bool { return c.OriginName != "" }

// field chooses the declared type if it holds every value, else a wider one.
func (c *contents) field() hostabi.Field {
	f := hostabi.Field{Name: c.Name, Native: baseName(c.DeclType)}
	affinity, numbers := affinityOf(c.DeclType), c.integers || c.reals
	switch {
	case c.blobs && (!numbers && !c.texts || !c.stored() || f.Native == "BLOB"):
		f.Type = hostabi.Bytes
	case c.promised != 0:
		f.Type = c.promised
	case c.texts:
		f.Type = hostabi.String
		if numbers && c.stored() && affinity != textAffinity {
			f.Native = numberOrText
		}
	case c.integers && c.reals, f.Native == "DECIMAL", f.Native == "NUMERIC":
		f.Type, f.Native = hostabi.Decimal, integerOrReal
	case c.reals, !c.integers && affinity == realAffinity:
		f.Type = hostabi.Float64
	case c.integers, meantForNumbers(c.DeclType):
		f.Type = hostabi.Int
	case f.Native == "BLOB":
		f.Type = hostabi.Bytes
	default:
		f.Type = hostabi.String
	}
	return f
}

// baseName returns a declared type in capitals and without its sizes.
func baseName(declared string) string {
	name, _, _ := strings.Cut(declared, "(")
	return strings.ToUpper(strings.TrimSpace(name))
}
