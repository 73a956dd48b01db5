package oracle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/cell"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

const defaultBatchRows, defaultBatchBytes = 4096, 2 << 20

// Target writes to the tables of one writer.
type Target struct {
	options *job.SQLWriter
	env     connector.Env
	rules   *rules
	// sites has one entry for each of the writer's connections.
	sites  []*site
	ledger ledger
	warned connector.Warnings
	// controlling lets Bind and Alter share the control line.
	controlling sync.Mutex

	// routes, which Check sets, has one entry for each source table.
	routes []*route
	// preDone says that this run is past preSql.
	preDone bool
	// suspended are the foreign keys that are off while tables load.
	suspended []reference
}

// site is one connection of the writer.
type site struct {
	server *server
	// control runs the user's own statements, and inspects tables.
	control line
	tables  []*targetTable
}

// NewTarget checks w's options and connects to nothing.
func NewTarget(w job.Writer, env connector.Env) (*Target, error) {
	if w.SQL == nil || len(w.SQL.Connections) == 0 {
		return nil, errors.New("the Oracle writer needs a connection")
	}
	common, err := cell.NewRules(env.Text)
	if err != nil {
		return nil, err
	}
	t := &Target{options: w.SQL, env: env, rules: &rules{common, w.SQL.EmptyAsNull}}
	for _, c := range w.SQL.Connections {
		server, err := newServer(c.Endpoint, w.SQL.Session, env.Log)
		if err != nil {
			return nil, err
		}
		server.tunnel = env.Tunnel(c.Endpoint)
		for _, table := range c.Tables {
			if _, err := parseName(table); err != nil {
				return nil, err
			}
		}
		t.sites = append(t.sites, &site{server: server, control: line{server: server}})
	}
	t.ledger.own.server, t.ledger.known = t.sites[0].server, map[string]string{}
	return t, nil
}

// native reports whether each source table has its own [job.TableWrite].
func (t *Target) native() bool { return t.options.Writes != nil || len(t.options.Columns) == 0 }

func (t *Target) warnOnce(key, message string) {
	if t.warned.First(key) {
		t.env.Log.Warn(message)
	}
}

// Check implements [connector.Target].
func (t *Target) Check(ctx context.Context, sources []connector.Table) (plan connector.Plan, err error) {
	plan.BatchRows, plan.BatchBytes = cmp.Or(t.options.BatchRows, defaultBatchRows), t.options.BatchBytes
	if t.options.BatchRows == 0 {
		plan.BatchBytes = cmp.Or(plan.BatchBytes, defaultBatchBytes)
	}
	if err = t.pair(ctx, sources); err == nil {
		err = t.recall(ctx)
	}
	for _, s := range t.sites {
		if err == nil {
			err = t.survey(ctx, s, t.pending(s, preSQL))
		}
	}
	if err == nil {
		plan.Steps = t.steps()
	}
	return plan, passing(err)
}

func (t *Target) steps() []string {
	var before, writes, after []string
	for _, s := range t.sites {
		for _, statement := range t.pending(s, preSQL) {
			before = append(before, statement.SQL)
		}
		for _, k := range s.suspensions() {
			before, after = append(before, k.alter("DISABLE")), append(after, k.enable())
		}
		for _, table := range s.tables {
			if d := table.draft; d != nil {
				before, after = slices.Concat(before, []string{d.create}, d.indexes), append(after, d.links()...)
			} else if t.truncates(table) {
				before = append(before, "TRUNCATE TABLE "+sqlName(table.shape.name))
			}
			for _, r := range table.routes {
				if table.shape == nil {
					writes = append(writes, fmt.Sprintf("%s rows in %s, as the steps before leave it", r.mode, table.name))
				} else {
					writes = append(writes, r.statement)
				}
			}
		}
		for _, statement := range t.pending(s, postSQL) {
			after = append(after, statement.SQL)
		}
	}
	return slices.Concat(t.options.Session, before, slices.Compact(writes), after)
}

func (t *Target) prepared(table *targetTable) bool { return t.ledger.known[table.entry("table")] != "" }

func (t *Target) truncates(table *targetTable) bool {
	return table.existing == job.TruncateRows && table.shape != nil && !t.prepared(table)
}

// Prepare implements [connector.Target].
func (t *Target) Prepare(ctx context.Context) error {
	if err := t.recall(ctx); err != nil {
		return err
	}
	if !t.preDone {
		if err := t.runScript(ctx, preSQL); err != nil {
			return err
		}
		t.preDone = true
	}
	for _, s := range t.sites {
		if err := t.prepare(ctx, s); err != nil {
			return passing(err)
		}
	}
	return nil
}

// prepare can be repeated from any point, since no row is written before it ends.
func (t *Target) prepare(ctx context.Context, s *site) error {
	if err := t.survey(ctx, s, nil); err != nil {
		return err
	}
	if err := t.suspend(ctx, s); err != nil {
		return err
	}
	for _, table := range s.tables {
		if !t.prepared(table) {
			if err := t.prepareTable(ctx, table); err != nil {
				return err
			}
		}
		if err := t.rescue(ctx, table); err != nil {
			return err
		}
		if table.shape != nil {
			t.announce(table)
		}
	}
	return nil
}

func (t *Target) prepareTable(ctx context.Context, table *targetTable) (err error) {
	state := wasEmpty
	switch {
	case table.draft != nil:
		err = t.create(ctx, table)
	case t.truncates(table):
		err = t.empty(ctx, &table.site.control, table)
	case table.filled:
		state = wasFilled
	}
	if err != nil {
		return err
	}
	return t.note(ctx, table.entry("table"), state)
}

// announce warns of values that will be rounded or left out.
func (t *Target) announce(table *targetTable) {
	for _, r := range table.routes {
		for i := range r.slots {
			if r.slots[i].narrows {
				t.warnRounded(r, &r.slots[i], "")
			}
		}
		for _, c := range r.columns {
			if name := table.name.String() + "." + c.name; c.virtual {
				t.warnOnce(name, name+" is a virtual column: Oracle computes it, and the source's values are not written")
			}
		}
		if r.mode != job.Insert && r.mode != job.Ignore && !r.merges {
			t.warnOnce(table.name.String(), fmt.Sprintf("%s has no primary or unique key among the written columns, so its rows are only inserted", table.name))
		}
	}
}

// empty never cascades, since [Target.refuseToEmpty] has found no rows that refer to the table.
func (t *Target) empty(ctx context.Context, l *line, table *targetTable) error {
	name := sqlName(table.shape.name)
	err := t.define(ctx, l, "TRUNCATE TABLE "+name)
	const isView = 1702
	if is(err, errDenied, errReferenced, errNoSuchTable, isView, errBusy) {
		err = l.transact(ctx, func() error {
			if err := l.exec(ctx, "DELETE FROM "+name); err != nil {
				return err
			}
			if filled, err := hasRows(ctx, l, table.shape.name); err != nil || filled {
				return cmp.Or(err, errors.New("it has rows after a DELETE: another session writes to it, or a trigger raises NO_DATA_FOUND"))
			}
			return t.ledger.seal(ctx, l, nil)
		})
	}
	if err != nil {
		return fmt.Errorf("empty %s: %w", table.name, err)
	}
	return nil
}

// Destination implements [connector.Describer].
func (t *Target) Destination(source int) connector.Destination {
	r := t.routes[source]
	table := r.table
	d := connector.Destination{
		Place:      connector.Place{Server: table.site.server.known().identity, Name: table.name},
		Connection: slices.Index(t.sites, table.site), Missing: table.shape == nil,
	}
	if !d.Missing {
		d.Place.Name, d.Columns, d.Key, d.Atomic, d.EmptyIsNull = table.shape.name, r.names(), r.key, true, true
		for i, c := range r.columns {
			if c.virtual {
				d.Generated = append(d.Generated, i)
			}
		}
	}
	return d
}

// Open implements [connector.Target].
func (t *Target) Open(context.Context) (connector.Writer, error) {
	return &writer{target: t, lines: map[*site]*line{}}, nil
}

// Finish implements [connector.Target].
func (t *Target) Finish(ctx context.Context) error {
	for _, s := range t.sites {
		// A firewall may have dropped the connection while it sat idle. If so, this gives it up.
		_, _ = s.control.Texts(ctx, "SELECT 1 FROM dual")
	}
	if err := t.recall(ctx); err != nil {
		return err
	}
	if t.ledger.known[finishingKey] == "" {
		if err := t.link(ctx); err != nil {
			return passing(err)
		}
	}
	if len(t.options.PostSQL) == 0 {
		return nil
	}
	if err := t.note(ctx, finishingKey, done); err != nil {
		return err
	}
	return t.runScript(ctx, postSQL)
}

// Close implements [connector.Target].
func (t *Target) Close() error {
	t.abandon()
	for _, s := range t.sites {
		s.control.close()
	}
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	t.ledger.own.close()
	return nil
}
