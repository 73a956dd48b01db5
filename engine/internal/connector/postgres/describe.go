package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// sourceTable is a table with its columns and filter, or a query.
type sourceTable struct {
	connector.Table
	origin *origin
	read   job.TableRead
	// native says that read is a native job's, whose names are not SQL.
	native bool

	// from and list make the statement, unless read has a query.
	from, list string
	// relation is nil unless from names one.
	relation *relation
	// oids has the type of each field.
	oids []uint32
	// rowwise says that each row that is read comes from one row of a table, and so may be read by itself.
	rowwise bool
	// key, if the table is resumable, is SQL for the columns that it is read in the order of.
	key []string
	// since is the condition of an incremental read.
	since string
	// epoch is that of the snapshot in which it was first read by position, or 0. The snapshot's lock guards it.
	epoch int
}

func (s *Source) list(o *origin) (tables []*sourceTable) {
	add := func(name string, read job.TableRead, from string) {
		if read.Query != "" {
			name = fmt.Sprint("query ", len(s.tables)+len(tables)+1)
		}
		tables = append(tables, &sourceTable{Table: connector.Table{Name: name}, origin: o, read: read, from: from, native: len(s.options.Reads) > 0})
	}
	for _, read := range s.options.Reads {
		read.Name.Database = cmp.Or(read.Name.Database, o.schema)
		add(read.Name.String(), read, sqlName(read.Name))
	}
	for _, name := range o.Tables {
		add(name, job.TableRead{Columns: s.options.Columns, Where: s.options.Where, SplitKey: s.options.SplitKey}, name)
	}
	for _, query := range o.Queries {
		add("", job.TableRead{Query: query}, "")
	}
	return tables
}

// selection selects list from the job's rows that meet conditions, of which any may be empty.
func (t *sourceTable) selection(list string, conditions ...string) string {
	conditions = append([]string{t.since}, conditions...)
	if t.read.Where != "" {
		conditions = append([]string{sqlsource.Enclose(t.read.Where)}, conditions...)
	}
	sql := "SELECT " + list + " FROM " + sqlsource.EndComment(t.from)
	if conditions = slices.DeleteFunc(conditions, func(c string) bool { return c == "" }); len(conditions) > 0 {
		sql += " WHERE " + strings.Join(conditions, " AND ")
	}
	return sql
}

// statement returns the query for the rows that meet conditions. A key's values follow the fields.
func (t *sourceTable) statement(conditions ...string) string {
	if t.read.Query != "" {
		return t.read.Query
	}
	if key := strings.Join(t.key, ", "); key != "" {
		return t.selection(t.list+", "+key, conditions...) + " ORDER BY " + key
	}
	return t.selection(t.list, conditions...)
}

// describe finds the schema without reading a row.
func (s *Source) describe(ctx context.Context, c *session, t *sourceTable) (err error) {
	t.Place = connector.Place{Server: t.origin.identity, Query: t.read.Query}
	var shape *shape
	if t.read.Query == "" {
		if shape, err = s.locate(ctx, c, t); err != nil {
			return err
		}
	}
	described, err := c.Prepare(ctx, "", t.statement(), nil)
	if err != nil {
		return err
	}
	if shape != nil && len(shape.columns) == 0 {
		return errors.New("it has no columns: leave it out of the job")
	}
	if len(described.Fields) == 0 || len(described.ParamOIDs) > 0 {
		return errors.New("it must be one query that gives columns, and has no parameter such as $1")
	}
	t.Schema = &hostabi.Schema{Database: cmp.Or(t.Place.Name.Database, t.origin.schema), Table: t.Place.Name.Table}
	computed := shape == nil
	for _, d := range described.Fields {
		at := -1
		if shape != nil && fmt.Sprint(d.TableOID) == shape.oid {
			at = slices.IndexFunc(shape.columns, func(c column) bool { return c.number == int(d.TableAttributeNumber) })
		}
		var f hostabi.Field
		if at >= 0 {
			f = shape.field(&shape.columns[at])
		} else if f, err = t.origin.fieldOf(ctx, c, d); err != nil {
			return err
		}
		c.warnOfMoney(s.log, d.DataTypeOID, t.Name+"."+d.Name)
		f.Name, computed = d.Name, computed || at < 0
		t.Schema.Fields, t.oids = append(t.Schema.Fields, f), append(t.oids, d.DataTypeOID)
	}
	if t.read.Query != "" {
		return nil
	}
	// Planning also shows whether the account may read it.
	plan, err := c.explain(ctx, t.statement())
	if err != nil {
		return err
	}
	// A table's keys do not hold across those that inherit from it.
	if shape == nil || !shape.isTable() || shape.kind == "r" && shape.parent && !t.native {
		return nil
	}
	t.rowwise = (!computed || !regroups.MatchString(plan)) && !distinct.MatchString(t.list)
	if at := slices.IndexFunc(shape.indexes, shape.identifies); at >= 0 && t.rowwise {
		for _, name := range shape.indexes[at].columns {
			t.key = append(t.key, quoteName(shape.name.Table)+"."+quoteName(name))
		}
		if len(t.read.Columns) > 0 {
			if _, err = c.explain(ctx, t.statement()); declined(err) { // the account may read only other columns
				t.key, err = nil, nil
			}
		}
	}
	t.Resumable = t.key != nil
	return err
}

var (
	// regroups matches the plans in which a row that is read may stand for several, or the reverse.
	regroups = regexp.MustCompile(`ProjectSet|WindowAgg|Aggregate|Result`)
	distinct = regexp.MustCompile(`(?i)\bdistinct\b`)
)

// locate sets the table's place and list, and returns its shape if it is a relation.
func (s *Source) locate(ctx context.Context, c *session, t *sourceTable) (found *shape, err error) {
	if t.relation, err = c.lookUp(ctx, t.from); err != nil {
		return nil, err
	}
	items := slices.Clone(t.read.Columns)
	if r := t.relation; r == nil {
		t.Place.Query = t.from
	} else {
		if found, err = c.shapeOf(ctx, r); err != nil {
			return nil, err
		}
		if t.Place.Name = r.name; r.isTable() {
			t.Definition = func(ctx context.Context) (*connector.Definition, error) { return s.define(ctx, t) }
		} else if view, err := c.row(ctx, "SELECT pg_get_viewdef($1::oid) AS text", r.oid); err != nil {
			return nil, err
		} else {
			t.Place.Query = view["text"]
		}
		if r.guarded {
			s.log.Warn(t.Name + " has row-level security, so only the rows that the account may see are read")
		}
		if t.native {
			if t.from = r.own(); len(items) == 0 {
				items = found.names()
			}
		}
	}
	for i, item := range items {
		items[i] = t.term(found, item)
	}
	t.list = cmp.Or(strings.Join(items, ", "), "*")
	return found, nil
}

// term returns SQL for what a native job calls a column, or else wrote as SQL.
func (t *sourceTable) term(s *shape, text string) string {
	if t.native && s != nil {
		if c := s.find(text); c != nil {
			return quoteName(c.name)
		}
	}
	return sqlsource.EndComment(text)
}

func (o *origin) fieldOf(ctx context.Context, c *session, d pgconn.FieldDescription) (hostabi.Field, error) {
	t, known := o.types[d.DataTypeOID]
	if !known {
		r, err := c.row(ctx, "SELECT "+typeColumns+" FROM pg_type t WHERE oid = $1", fmt.Sprint(d.DataTypeOID))
		if err != nil {
			return hostabi.Field{}, err
		}
		t = typeOf(r, -1)
		o.types[d.DataTypeOID] = t
	}
	t.modifier = int(d.TypeModifier)
	return t.field(d.Name), nil
}

// explain returns a statement's plan, and does not run it.
func (c *session) explain(ctx context.Context, sql string) (string, error) {
	var plan strings.Builder
	err := c.each(ctx, "EXPLAIN "+sql, func(_ []pgconn.FieldDescription, cells [][]byte) { fmt.Fprintf(&plan, "%s\n", cells[0]) })
	return plan.String(), err
}
