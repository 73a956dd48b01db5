package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/hostabi"
)

// copied is one copy of the job.
type copied struct {
	index int
	spec  job.Copy
	// pipeline is set if it follows a log, and fenced if it shares a table with one that does.
	pipeline *pipeline
	fenced   bool
	source   *side
	// targets read the tables that no earlier copy writes to.
	targets []*side
}

// connection is one of a copy's writer's.
type connection struct {
	copy  *copied
	index int
}

// connection returns the one that leads to the feed's table.
func (f *feed) connection() connection {
	if f.role != roleSource {
		f = f.table.sources[0]
	}
	return connection{f.side.copy, f.destination.Connection}
}

// writer has no tables, and none of the job's statements but its session's.
func (c connection) writer() job.Writer {
	w := c.copy.spec.Writer.SQL
	return job.Writer{Kind: c.copy.spec.Writer.Kind, SQL: &job.SQLWriter{
		Connections: []job.Connection{{Endpoint: w.Connections[c.index].Endpoint}},
		Session:     w.Session, Exact: w.Exact, EmptyAsNull: w.EmptyAsNull, Mode: job.Insert,
	}}
}

// address identifies a table on any server.
type address struct {
	server string
	name   job.Name
}

func addressOf(p connector.Place) address { return address{p.Server, p.Name} }

func (f *feed) place() connector.Place { return f.side.Inputs[f.index].Place }

// resolve finds the wanted tables and their sources, and chooses how to compare them.
func (c *comparison) resolve(ctx context.Context, wanted func(*table) bool) error {
	byAddress := map[address]*table{}
	for i := range c.spec.Copies {
		if err := c.resolveCopy(ctx, i, byAddress); err != nil {
			return c.spec.Within(i, err)
		}
	}
	c.tables = slices.DeleteFunc(c.tables, func(t *table) bool { return !wanted(t) })
	var order []connection
	tablesAt := map[connection][]*table{}
	for id, t := range c.tables {
		t.id = id
		for _, f := range t.sources {
			c.enlist(f)
		}
		if err := c.refuseOwnSource(t); err != nil {
			return err
		}
		if t.NoTable {
			continue
		}
		c.arrange(t)
		at := t.sources[0].connection()
		if tablesAt[at] = append(tablesAt[at], t); len(tablesAt[at]) == 1 {
			order = append(order, at)
		}
	}
	for _, at := range order {
		if err := c.resolveTarget(ctx, at, tablesAt[at]); err != nil {
			return fmt.Errorf("read the target: %w", err)
		}
	}
	return nil
}

func (c *comparison) enlist(f *feed) {
	f.id, f.side.feeds[f.index] = len(c.feeds), f
	c.feeds = append(c.feeds, f)
}

func (c *comparison) resolveCopy(ctx context.Context, index int, byAddress map[address]*table) error {
	cp := &copied{index: index, spec: c.spec.Copies[index]}
	if at := slices.IndexFunc(c.pipelines, func(p *pipeline) bool { return p.index == index }); at >= 0 {
		cp.pipeline, cp.spec = c.pipelines[at], c.pipelines[at].spec
	}
	tables, err := c.findTables(ctx, cp)
	if err != nil || tables == nil {
		return err
	}
	cp.source = &side{copy: cp, Tables: tables, feeds: make([]*feed, len(tables.Inputs))}
	c.copies = append(c.copies, cp)
	narrowings := make([]*narrowing, len(tables.Inputs))
	if cp.pipeline != nil {
		if narrowings, err = cp.pipeline.narrow(ctx, tables); err != nil {
			return err
		}
	}
	destinations, err := c.destinations(ctx, cp, tables)
	if err != nil {
		return err
	}
	for i, d := range destinations {
		t := byAddress[addressOf(d.Place)]
		if t == nil {
			t = &table{place: d.Place, Outcome: Outcome{Name: d.Place.Name.String(), Counts: Counts{NoTable: d.Missing}}}
			byAddress[addressOf(d.Place)], c.tables = t, append(c.tables, t)
		}
		out := tables.Outputs[i]
		f := &feed{index: i, table: t, side: cp.source, role: roleSource, name: out.Name, schema: out.Schema, destination: d, narrowing: narrowings[i]}
		if f.compared, err = f.comparedColumns(ctx); err != nil {
			return err
		}
		t.sources = append(t.sources, f)
	}
	return nil
}

// findTables returns nil for a pipeline whose tables are all compared by way of others.
func (c *comparison) findTables(ctx context.Context, cp *copied) (*mapping.Tables, error) {
	loaded, err := mapping.Load(ctx, cp.spec, c.env, c.Plugins)
	if err != nil {
		return nil, err
	}
	if cp.pipeline != nil {
		part, err := cp.pipeline.part(ctx)
		if err != nil || len(part.Picks) == 0 {
			return nil, err
		}
		loaded.Only(part)
	}
	return loaded.Resolve(ctx)
}

// comparedColumns leaves out a column that both ends generate from what a plugin
// changes. The job does not write it, and its inputs are compared.
func (f *feed) comparedColumns(ctx context.Context) ([]string, error) {
	columns := slices.Clone(f.destination.Columns)
	if len(f.destination.Generated) == 0 {
		return columns, nil
	}
	derived, err := f.side.Derived(ctx, f.index)
	for _, d := range derived {
		if slices.Contains(f.destination.Generated, d.Column) {
			columns = slices.DeleteFunc(columns, func(name string) bool { return name == f.destination.Columns[d.Column] })
		}
	}
	return columns, err
}

// destinations asks the target where each table goes, with every option off
// that would have it object to the table as it stands.
func (c *comparison) destinations(ctx context.Context, cp *copied, tables *mapping.Tables) (found []connector.Destination, err error) {
	options := *tables.Writer.SQL
	options.PreSQL, options.PostSQL, options.Exact, options.ReadOnly, options.Mode = nil, nil, false, true, job.Insert
	options.Writes = slices.Clone(options.Writes)
	for i := range options.Writes {
		// Nothing is created unless a target is prepared, and a missing table is then no error.
		options.Writes[i].Mode, options.Writes[i].Existing, options.Writes[i].Create = job.Insert, job.KeepRows, true
	}
	target, err := kinds.NewTarget(job.Writer{Kind: tables.Writer.Kind, SQL: &options}, c.env)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	describer, ok := target.(connector.Describer)
	if !ok {
		return nil, fmt.Errorf("a %s target cannot be read back", tables.Writer.Kind)
	}
	outputs := slices.Clone(tables.Outputs)
	for i := range outputs {
		outputs[i].Place.Server = ""
	}
	if _, err := target.Check(ctx, outputs); err != nil {
		return nil, err
	}
	for i := range outputs {
		found = append(found, describer.Destination(i))
	}
	if ledger, ok := target.(connector.Ledger); ok && c.mends != nil && cp.pipeline == nil {
		err = c.refuseByLedger(ctx, ledger, c.ids[cp.index], tables)
	}
	return found, err
}

// refuseByLedger keeps a repair from writing rows that a run has yet to write,
// or the originals of those that it masked.
func (c *comparison) refuseByLedger(ctx context.Context, ledger connector.Ledger, id string, tables *mapping.Tables) error {
	entries, err := ledger.Entries(ctx, id, "")
	if err != nil {
		return fmt.Errorf("see whether a run of this job is unfinished: %w", err)
	}
	state, err := journal.Open(entries)
	if err != nil {
		return err
	}
	if state.Copy != nil && !state.Copy.Done {
		return errors.New("nothing is repaired, because a run of this job is under way or was interrupted: let it end, or finish it with --resume")
	}
	ids, records := journal.Describe(tables, c.spec.Text)
	for i, now := range records {
		if stored := state.Tables[ids[i]]; stored != nil && stored.Target == now.Target && stored.Settings.HasPlugins() && !now.Settings.HasPlugins() {
			return fmt.Errorf("nothing is repaired, because %s was copied through plugins and has none now, so masked values would be overwritten: "+
				"give the same --plugin flags as the copy had. To do without them, copy it again with --restart", now.Name)
		}
	}
	return nil
}

func (c *comparison) refuseOwnSource(t *table) error {
	for _, f := range t.sources {
		from, name := f.place(), t.place.Name
		// A query may name a table of any database of its server.
		reads := from.Query != "" && connector.Names(from.Query, name.Table) && (f.schema.Database == name.Database || name.Database == "" || connector.Names(from.Query, name.Database))
		if c.mends != nil && from.Server == t.place.Server && (from.Name == name || reads) {
			return fmt.Errorf("nothing is repaired, because %s is the job's source as well as its target", t.Name)
		}
	}
	return nil
}

// arrange lines up the columns of a table's sources, and finds their key.
func (c *comparison) arrange(t *table) {
	for _, f := range t.sources {
		for _, name := range f.compared {
			if !slices.Contains(t.columns, name) {
				t.columns = append(t.columns, name)
			}
		}
	}
	for _, f := range t.sources {
		for _, name := range t.columns {
			at := -1
			if slices.Contains(f.compared, name) {
				at = slices.Index(f.destination.Columns, name)
			}
			f.at = append(f.at, at)
		}
	}
	first := t.sources[0].destination
	for _, i := range first.Key {
		t.key = append(t.key, slices.Index(t.columns, first.Columns[i]))
	}
	partial := func(i int) bool {
		return i < 0 || slices.ContainsFunc(t.sources, func(f *feed) bool { return f.at[i] < 0 })
	}
	if t.keyed = len(t.key) > 0 && !slices.ContainsFunc(t.key, partial); !t.keyed {
		t.key, t.Keyless = nil, true
	}
	for i, name := range t.columns {
		switch {
		case t.keyed && !slices.Contains(t.key, i):
			t.rest = append(t.rest, i)
		case !t.keyed && !partial(i):
			t.key = append(t.key, i)
		case !t.keyed:
			c.env.Log.Warn(fmt.Sprintf("%s: column %s is not compared, because only some of the sources fill it and no key tells whose a row is", t.Name, name))
		}
	}
}

// resolveTarget makes the side that reads tables from one of a writer's connections.
func (c *comparison) resolveTarget(ctx context.Context, to connection, tables []*table) error {
	s := &side{copy: to.copy, Tables: &mapping.Tables{Writer: to.writer()}}
	to.copy.targets = append(to.copy.targets, s)
	reads := make([]job.TableRead, len(tables))
	for i, t := range tables {
		reads[i] = job.TableRead{Name: t.place.Name, Columns: t.columns}
		t.held = &feed{index: i, table: t, side: s}
	}
	if err := c.describe(ctx, s, reads); err != nil {
		return err
	}
	for i, t := range tables {
		where, unknown, err := t.scope(ctx, s.Inputs[i])
		if err != nil {
			return err
		}
		if t.UnknownScope = unknown; where != "" {
			t.whole, t.held = t.held, &feed{index: len(reads), table: t, side: s}
			t.whole.role, reads = roleWhole, append(reads, job.TableRead{Name: t.place.Name, Columns: t.columns, Where: where})
		}
	}
	if len(reads) > len(tables) {
		if err := s.close(); err != nil {
			return err
		}
		if err := c.describe(ctx, s, reads); err != nil {
			return err
		}
	}
	s.feeds = make([]*feed, len(reads))
	for _, t := range tables {
		at := make([]int, len(t.columns))
		for i := range at {
			at[i] = i
		}
		for _, f := range []*feed{t.held, t.whole} {
			if f != nil {
				f.name, f.schema, f.at = t.Name, s.Inputs[f.index].Schema, at
				c.enlist(f)
			}
		}
		c.chooseForms(t)
	}
	return nil
}

func (c *comparison) describe(ctx context.Context, s *side, reads []job.TableRead) error {
	const splitFactor = 2
	options := &job.SQLReader{Connections: s.Writer.SQL.Connections, Session: s.Writer.SQL.Session, Reads: reads, AsStored: true, SplitFactor: splitFactor}
	if from := s.copy.spec.Reader.SQL; from != nil {
		options.NoSnapshot = from.NoSnapshot
	}
	env := c.env
	env.Log = env.Log.With("side", "target")
	source, err := kinds.NewSource(job.Reader{Kind: s.Writer.Kind, SQL: options}, env)
	if err != nil {
		return err
	}
	s.Source, s.Plugins = source, make([][]*plugin.Plugin, len(reads))
	s.Inputs, err = source.Tables(ctx)
	return err
}

func (c *comparison) chooseForms(t *table) {
	target := t.held
	if t.whole != nil {
		target = t.whole
	}
	verbatim, emptyAsNull := true, false
	for _, f := range t.sources {
		verbatim = verbatim && f.side.Reader.Kind == target.side.Writer.Kind && len(f.side.Plugins[f.index]) == 0
		emptyAsNull = emptyAsNull || f.side.Writer.SQL.EmptyAsNull
	}
	// The rows in scope may be of a narrower type, where a database finds types from values.
	others := append(slices.Clone(t.sources), t.held)
	for i := range t.columns {
		var fields []hostabi.Field
		for _, f := range others {
			if f.at[i] >= 0 {
				fields = append(fields, f.schema.Fields[f.at[i]])
			}
		}
		f := c.rules.choose(fields, target.schema.Fields[i], verbatim, emptyAsNull)
		if t.sources[0].destination.EmptyIsNull && isText(target.schema.Fields[i]) {
			f.emptyIsNull, f.noEmpty = true, true
			if !verbatim && !c.toldOfEmpty {
				c.toldOfEmpty = true
				c.env.Log.Warn("the target stores an empty value as NULL, so the two count as the same")
			}
		}
		t.forms = append(t.forms, f)
	}
}

// column returns the position of the table's column of that name in any letter case, or -1.
func (t *table) column(name string) int {
	return slices.IndexFunc(t.columns, func(c string) bool { return strings.EqualFold(c, name) })
}
