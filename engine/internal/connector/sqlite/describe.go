package sqlite

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// list finds what the job reads of one file.
func (s *Source) list(ctx context.Context, d *sourceDatabase) (tables []*sourceTable, err error) {
	if len(s.options.Reads) > 0 {
		if d.inventory, err = d.conn.inventory(ctx); err != nil {
			return nil, err
		}
	}
	for i, read := range s.options.Reads {
		t, err := d.nativeTable(ctx, read)
		if err != nil {
			return nil, err
		}
		t.Name = cmp.Or(read.Name.Table, fmt.Sprintf("query %d", i+1))
		tables = append(tables, t)
	}
	for i, query := range d.Queries {
		tables = append(tables, &sourceTable{Table: connector.Table{Name: fmt.Sprintf("query %d", i+1)}, database: d, query: query})
	}
	if len(tables) > 0 {
		return tables, nil
	}
	for _, from := range d.Tables {
		t := &sourceTable{
			Table: connector.Table{Name: from}, database: d,
			from: from, columns: strings.Join(s.options.Columns, ", "), where: s.options.Where, splitKey: s.options.SplitKey,
		}
		r, err := d.conn.lookUp(ctx, from)
		if r != nil && err == nil {
			t.shape, err = d.conn.shapeOf(ctx, r)
		}
		if err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

func (d *sourceDatabase) nativeTable(ctx context.Context, read job.TableRead) (t *sourceTable, err error) {
	t = &sourceTable{database: d, native: true, query: read.Query, where: read.Where, incremental: read.Incremental}
	if t.query != "" {
		return t, nil
	}
	r := d.inventory.find(read.Name.Table)
	if r == nil {
		return nil, fmt.Errorf("there is no table %s%s", read.Name.Table, d.conn.tableHint(ctx, read.Name.Table))
	}
	if t.shape, err = d.conn.shapeOf(ctx, r); err != nil {
		return nil, err
	}
	sql := func(item string) string {
		if findColumn(t.shape.columns, item) >= 0 {
			return quoteName(item)
		}
		return sqlsource.EndComment(item)
	}
	items := make([]string, len(read.Columns))
	for i, item := range read.Columns {
		items[i] = sql(item)
	}
	if t.from, t.columns = quoteName(r.name), cmp.Or(strings.Join(items, ", "), "*"); read.SplitKey != "" {
		t.splitKey = sql(read.SplitKey)
	}
	return t, nil
}

// selection selects list from the job's rows that meet more conditions, which may be empty.
func (t *sourceTable) selection(list string, more ...string) string {
	conditions := append([]string{t.window}, more...)
	if t.where != "" {
		conditions = slices.Insert(conditions, 0, sqlsource.Enclose(t.where))
	}
	query := "SELECT " + list + " FROM " + t.from
	if conditions = slices.DeleteFunc(conditions, func(c string) bool { return c == "" }); len(conditions) > 0 {
		query += " WHERE " + strings.Join(conditions, " AND ")
	}
	return query
}

// ordered returns the query for what is left of a split, with the key after the job's columns.
func (t *sourceTable) ordered(s connector.Split) (query string, args []any, err error) {
	key, after := t.key.qualified(t.shape.name), ""
	if s.After != "" {
		if after, args, err = key.after(s.After); err != nil {
			return "", nil, err
		}
	}
	// The cursor comes first, since SQLite seeks to the first of two lower bounds.
	return t.selection(t.columns+", "+strings.Join(key.columns, ", "), after, s.Range) + key.order(), args, nil
}

func (t *sourceTable) describe(ctx context.Context) (err error) {
	c, query := t.database.conn, t.query
	file := filepath.Base(t.database.location.path)
	t.Schema = &hostabi.Schema{Database: strings.TrimSuffix(file, filepath.Ext(file))}
	if query == "" {
		query = t.selection(t.columns)
	}
	if t.contents, err = c.survey(ctx, query, t.shape, t.native); err != nil {
		if t.from != "" && t.shape == nil {
			err = fmt.Errorf("%w%s", err, c.tableHint(ctx, t.from))
		}
		return err
	}
	for i := range t.contents {
		column := &t.contents[i]
		f := column.field()
		if t.native {
			column.extent.fit(&f)
		}
		// A view or a query may join in NULLs and repeat keys.
		if column.is(t.shape, column.OriginName) {
			if at := findColumn(t.shape.columns, column.OriginName); at >= 0 {
				f = t.shape.refine(f, t.shape.columns[at])
			}
		}
		t.Schema.Fields = append(t.Schema.Fields, f)
	}
	if t.Place = (connector.Place{Server: t.database.location.server(), Query: query}); t.shape == nil {
		return nil
	}
	if t.Schema.Table, t.Place.Name.Table = t.shape.name, t.shape.name; t.shape.isView() {
		return nil
	}
	if t.Place.Query = ""; t.native && t.shape.kind == "table" {
		t.Definition = t.define
	}
	// Only an aggregate gives a row when it reads none.
	aggregates, err := c.texts(ctx, "SELECT "+t.columns+" FROM "+t.from+" WHERE 0")
	if len(aggregates) == 0 && !spansRows.MatchString(t.columns) {
		t.key = t.shape.rowKey()
	}
	return err
}

var spansRows = regexp.MustCompile(`(?i)^\s*DISTINCT\b|\)\s*OVER\b`)
