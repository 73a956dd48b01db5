package postgres

import (
	"context"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// blueprint is what only another PostgreSQL can use of a table's definition.
// Its SQL names what is in the table's own schema without that schema.
type blueprint struct {
	name    job.Name
	comment string
	columns map[string]columnPrint
	// types are those that the columns need, each after those that it needs itself.
	types []typePrint
	// parts are its indexes and constraints, but for foreign keys.
	parts []partPrint
	// keyOptions has what follows the actions of each foreign key, by name.
	keyOptions map[string]record
	// partitioning is set if it has partitions, of which each comes after its parent.
	partitioning partPrint
	partitions   []record
	parents      []job.Name
}

// Own returns a value of the type that [connector.Definition.Own] has.
func Own() any { return new(blueprint) }

type columnPrint struct {
	declared, collation, comment, identity string
	// expression is its default, or its formula, which uses inputs.
	expression string
	inputs     []string
	// sequence has the options of the one that feeds it, and last what that has given, or "".
	sequence, last string
}

type typePrint struct {
	// name has no Database if it is in the table's schema. An extension brings it, or else body defines it.
	name                  job.Name
	extension, kind, body string
}

// partPrint is an index, whose sql starts with USING, or a constraint.
type partPrint struct {
	name, sql                   string
	constraint, unique, primary bool
	// columns are all that it uses.
	columns []string
}

func (s *Source) define(ctx context.Context, t *sourceTable) (*connector.Definition, error) {
	var d *definer
	if err := s.planner.use(ctx, t.origin.server, func(c *session) error {
		d = &definer{c: c, b: &blueprint{name: t.relation.name, comment: t.relation.comment, columns: map[string]columnPrint{}, keyOptions: map[string]record{}}}
		d.Kind, d.Own = job.KindPostgres, d.b
		begin := beginReading + "; SET LOCAL standard_conforming_strings = on; SET LOCAL search_path = " + quoteName(t.relation.name.Database)
		return c.within(ctx, begin, func() (err error) {
			d.shape, err = c.shapeOf(ctx, t.relation)
			for _, read := range []func(context.Context) error{d.readColumns, d.readTypes, d.readParts, d.readForeignKeys, d.readFamily} {
				if err == nil {
					err = read(ctx)
				}
			}
			return err
		})
	}); err != nil {
		return nil, fmt.Errorf("read the definition of %s: %w", t.Name, err)
	}
	// The name of a type depends on the search_path, and must be the one that the rows carry.
	for i := range d.Columns {
		if at := slices.IndexFunc(t.Schema.Fields, func(f hostabi.Field) bool { return f.Name == d.Columns[i].Name }); at >= 0 {
			if native := t.Schema.Fields[at].Native; bareType(native) == bareType(d.Columns[i].Native) {
				d.Columns[i].Native = native
			}
		}
	}
	return &d.Definition, nil
}

func bareType(native string) string { return native[strings.LastIndexByte(native, '.')+1:] }

type definer struct {
	connector.Definition
	b     *blueprint
	c     *session
	shape *shape
}

// usedColumns returns SQL for the columns of the table $1 that an object depends on.
func usedColumns(class, object string) string {
	return `(SELECT json_agg(u.attname) FROM pg_depend d JOIN pg_attribute u ON u.attrelid = d.refobjid AND u.attnum = d.refobjsubid
		WHERE d.classid = '` + class + `'::regclass AND d.objid = ` + object + ` AND d.refclassid = 'pg_class'::regclass AND d.refobjid = $1)`
}

// namedColumns returns SQL for the names of a table's columns with the given numbers, in their order.
func namedColumns(table, numbers string) string {
	return `(SELECT json_agg(attname ORDER BY n) FROM unnest(` + numbers + `) WITH ORDINALITY k(number, n) JOIN pg_attribute ON attrelid = ` + table + ` AND attnum = number)`
}

func (d *definer) readColumns(ctx context.Context) error {
	rows, err := d.c.rows(ctx, `SELECT a.attname, pg_get_expr(f.adbin, f.adrelid) AS expression, col_description(a.attrelid, a.attnum) AS comment,
			CASE WHEN a.attcollation <> t.typcollation THEN quote_ident(o.collname) END AS collation, o.collisdeterministic IS NOT false AND t.typname <> 'citext' AS sensitive,
			CASE WHEN q.seqrelid IS NOT NULL THEN format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s%s', q.seqincrement, q.seqmin, q.seqmax, q.seqstart, CASE WHEN q.seqcycle THEN ' CYCLE' END) END AS sequence,
			CASE WHEN has_sequence_privilege(q.seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(q.seqrelid) END AS last
		FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_collation o ON o.oid = a.attcollation
		LEFT JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum
		LEFT JOIN (`+sequencesOf+`) q ON q.attname = a.attname
		WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`, d.shape.oid)
	for _, r := range rows {
		c := d.shape.column(r["attname"])
		p := columnPrint{
			declared: c.declared, collation: r["collation"], comment: r["comment"], identity: c.identity,
			expression: r["expression"], sequence: r["sequence"], last: r["last"],
		}
		column := connector.ColumnDefinition{Field: d.shape.field(c), Generated: c.generated}
		column.AutoIncrement = p.sequence != "" && column.Type == hostabi.Int
		column.CaseSensitive = column.Type == hostabi.String && r.is("sensitive")
		if c.generated {
			p.inputs, column.Formula = d.namedIn(p.expression), p.expression
		} else {
			column.Default = constantOf(p.expression, c)
		}
		d.Columns, d.b.columns[c.name] = append(d.Columns, column), p
	}
	return err
}

// namedIn returns the columns that an expression may use.
func (d *definer) namedIn(expression string) []string {
	return slices.DeleteFunc(d.shape.names(), func(name string) bool { return !connector.Names(expression, name) })
}

var constant = regexp.MustCompile(`^(?:'((?:[^']|'')*)'::[\w ."\[\]]+(?:\([\d,]+\))?[\w ]*|(\d[\d.]*|true|false))$`)

// constantOf returns the canonical text of a default that is a constant, or nil.
func constantOf(expression string, of *column) *string {
	m := constant.FindStringSubmatch(expression)
	if m == nil {
		return nil
	}
	text := strings.ReplaceAll(m[1], "''", "'") + m[2]
	var c hostabi.Column
	switch c.Reset(of.field("").Type); c.Type {
	case hostabi.String:
		return &text
	case hostabi.Bytes:
		if raw, err := hex.DecodeString(strings.TrimPrefix(text, `\x`)); err == nil {
			return new(string(raw))
		}
	default:
		if text != "" && decode(&c, of.oid, []byte(text)) == nil && (c.Type.Width() > 0 || hostabi.WellFormed(c.Type, c.Bytes(0))) {
			return new(string(c.Text(nil, 0)))
		}
	}
	return nil
}

// readTypes finds the enums, domains, composite and range types that the columns are made of.
func (d *definer) readTypes(ctx context.Context) error {
	rows, err := d.c.rows(ctx, `WITH RECURSIVE needed(oid, depth) AS (
			SELECT atttypid, 0 FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND atttypid >= 16384
			UNION SELECT part, depth + 1 FROM needed n, LATERAL (SELECT * FROM pg_type WHERE oid = n.oid OFFSET 0) t, LATERAL (
				SELECT t.typelem UNION ALL SELECT t.typbasetype UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
				UNION ALL SELECT refobjid FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND refclassid = classid AND t.typtype = 'm'
				UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0) parts(part) WHERE part >= 16384)
		SELECT s.nspname, t.typname, CASE t.typtype WHEN 'd' THEN 'DOMAIN' ELSE 'TYPE' END AS kind,
			(SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') AS extension,
			CASE t.typtype
			WHEN 'e' THEN format('ENUM (%s)', (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
			WHEN 'r' THEN (SELECT format('RANGE (subtype = %s)', rngsubtype::regtype) FROM pg_range WHERE rngtypid = t.oid)
			WHEN 'c' THEN format('(%s)', (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
				FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped))
			WHEN 'd' THEN concat(format_type(t.typbasetype, t.typtypmod), ' DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), CASE WHEN t.typnotnull THEN ' NOT NULL' END,
				(SELECT string_agg(format(' CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), '' ORDER BY conname) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated))
			END AS body
		FROM (SELECT oid, max(depth) AS depth FROM needed GROUP BY oid) n, LATERAL (SELECT * FROM pg_type WHERE oid = n.oid OFFSET 0) t
		JOIN pg_namespace s ON s.oid = t.typnamespace WHERE t.typcategory <> 'A' OR t.typtype = 'd' ORDER BY n.depth DESC, t.oid`, d.shape.oid)
	for _, r := range rows {
		if r["extension"]+r["body"] != "" {
			d.b.types = append(d.b.types, typePrint{name: d.relative(r["nspname"], r["typname"]), extension: r["extension"], kind: r["kind"], body: r["body"]})
		}
	}
	return err
}

func (d *definer) relative(schema, name string) job.Name {
	if schema == d.shape.name.Database {
		schema = ""
	}
	return job.Name{Database: schema, Table: name}
}

func (d *definer) readParts(ctx context.Context) error {
	d.PrimaryKey = d.shape.primaryKey()
	for _, x := range d.shape.indexes {
		if x.plain && !x.primary {
			d.Indexes = append(d.Indexes, connector.Index{Name: x.name, Unique: x.unique, Columns: x.columns})
		}
	}
	rows, err := d.c.rows(ctx, `SELECT conname AS name, pg_get_constraintdef(c.oid) AS sql, contype::text, contype IN ('p', 'u') AS unique, `+usedColumns("pg_constraint", "c.oid")+` AS columns,
			`+usedColumns("pg_class", "c.conindid")+` AS more, '' AS head
		FROM pg_constraint c WHERE conrelid = $1 AND contype IN ('p', 'u', 'x', 'c')
		UNION ALL SELECT x.relname, pg_get_indexdef(x.oid), '', i.indisunique, `+usedColumns("pg_class", "x.oid")+`, NULL,
			(SELECT format('.%I ', relname) FROM pg_class WHERE oid = $1) || 'USING '
		FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid WHERE i.indrelid = $1 AND i.indisvalid
			AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND conindid = x.oid AND contype <> 'f')
		ORDER BY name`, d.shape.oid)
	for _, r := range rows {
		p := partPrint{
			name: r["name"], sql: r["sql"], constraint: r["contype"] != "", unique: r.is("unique"), primary: r["contype"] == "p",
			columns: append(r.list("columns"), r.list("more")...),
		}
		if !p.constraint {
			_, method, _ := strings.Cut(p.sql, r["head"])
			p.sql = "USING " + method
		}
		d.b.parts = append(d.b.parts, p)
	}
	return err
}

var actions = map[string]string{"r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}

func (d *definer) readForeignKeys(ctx context.Context) error {
	// A key to a partitioned table has one more below it for each partition.
	rows, err := d.c.rows(ctx, `SELECT conname, nspname, relname, confdeltype, confupdtype, confmatchtype = 'f' AS full, condeferrable, condeferred, convalidated,
			substring(pg_get_constraintdef(k.oid) FROM ' ON DELETE SET \w+( \(.*\))') AS subset,
			`+namedColumns("conrelid", "conkey")+` AS columns, `+namedColumns("confrelid", "confkey")+` AS referenced
		FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
		WHERE conrelid = $1 AND contype = 'f' AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.confrelid <> k.confrelid)
		ORDER BY conname`, d.shape.oid)
	for _, r := range rows {
		d.b.keyOptions[r["conname"]] = r
		d.ForeignKeys = append(d.ForeignKeys, connector.ForeignKey{
			Name: r["conname"], Columns: r.list("columns"), Table: d.relative(r["nspname"], r["relname"]), References: r.list("referenced"),
			OnDelete: actions[r["confdeltype"]], OnUpdate: actions[r["confupdtype"]],
		})
	}
	return err
}

// readFamily finds the table's partitions, and the tables that it inherits from.
func (d *definer) readFamily(ctx context.Context) error {
	if d.shape.kind == "p" {
		tree, err := d.c.rows(ctx, `SELECT c.oid, t.parentrelid::oid AS parent, c.relname, pg_get_expr(c.relpartbound, c.oid) AS bound, pg_get_partkeydef(c.oid) AS key
			FROM pg_partition_tree($1::oid) t JOIN pg_class c ON c.oid = t.relid ORDER BY t.level, c.relname`, d.shape.oid)
		if err != nil {
			return err
		}
		d.b.partitioning.sql, d.b.partitions = tree[0]["key"], tree[1:]
		for _, r := range tree {
			d.b.partitioning.columns = append(d.b.partitioning.columns, d.namedIn(r["key"])...)
		}
	}
	parents, err := d.c.rows(ctx, `SELECT nspname, relname FROM pg_inherits JOIN pg_class c ON c.oid = inhparent JOIN pg_namespace n ON n.oid = relnamespace
		WHERE inhrelid = $1 AND relkind = 'r' ORDER BY inhseqno`, d.shape.oid)
	for _, r := range parents {
		d.b.parents = append(d.b.parents, job.Name{Database: r["nspname"], Table: r["relname"]})
	}
	return err
}
