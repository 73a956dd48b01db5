package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/cell"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// A commit waits for the disk, so a transaction holds many rows unless the job says otherwise.
const (
	defaultBatchRows  = 16384
	defaultBatchBytes = 2 << 20
	// sizedBatchBytes is as in DataX, so that batchSize decides.
	sizedBatchBytes = 32 << 20
)

// Target writes to the tables of one writer.
type Target struct {
	options *job.SQLWriter
	log     *slog.Logger
	resumes bool
	// given is [connector.Env.Token].
	given *connector.Token
	// sites has one entry for each of the writer's connections.
	sites  []*site
	ledger ledger

	// Check sets these. routes has one entry for each source table.
	sources []connector.Table
	routes  []*route
	// stale says that the tables may have changed since they were surveyed.
	stale bool

	// control inspects and prepares tables, and scripts runs the user's own statements.
	control, scripts link
	warned           connector.Warnings
	bound            bindings
}

// site is one of a writer's connections.
type site struct {
	*server
	index  int
	rules  fitRules
	tables []*targetTable
	// skipsKeys says that the account may have its sessions ignore foreign keys.
	skipsKeys bool
}

// NewTarget checks w's options and connects to nothing.
func NewTarget(w job.Writer, env connector.Env) (*Target, error) {
	if w.SQL == nil || len(w.SQL.Connections) == 0 {
		return nil, errors.New("the PostgreSQL writer needs a connection")
	}
	rules, err := cell.NewRules(env.Text)
	if err != nil {
		return nil, err
	}
	t := &Target{
		options: w.SQL, log: env.Log, resumes: env.Progress.Resume, given: env.Token,
		ledger: ledger{schema: shorten(cmp.Or(env.Progress.Schema, "millrace")), known: map[string]string{}},
	}
	for i, c := range w.SQL.Connections {
		at, err := newServer(c.Endpoint, w.SQL.Session, env.Log)
		if err != nil {
			return nil, err
		}
		if tunnel := env.Tunnel(c.Endpoint); tunnel != nil {
			at.dialBy(tunnel)
		}
		t.sites = append(t.sites, &site{server: at, index: i, rules: fitRules{Rules: rules, sessionZone: time.UTC, emptyAsNull: w.SQL.EmptyAsNull}})
	}
	t.bound.tables = map[job.Name]*targetTable{}
	if s := t.sites[0]; env.Follow != nil && !w.SQL.ReadOnly {
		if s.accept = writable; len(w.SQL.Writes) == 0 {
			s.standbys = &standbys{server: s.server, ledger: &t.ledger, heartbeat: env.Follow.Heartbeat}
			t.ledger.clocked = len(s.candidates) > 1
		}
	}
	return t, nil
}

// native reports whether each source table has its own [job.TableWrite].
func (t *Target) native() bool { return t.options.Writes != nil }

func (t *Target) warnOnce(message string) { t.warned.Warn(t.log, message) }

func (t *Target) warnRounded(r *route, s *slot) {
	if t.warned.First(s.to) {
		t.log.Warn(fmt.Sprintf("%s.%s is %s, which cannot hold every value of %s (%s) exactly: the summary counts the values that are rounded or cut",
			r.table.label, s.to.name, s.to.declared, s.field.Name, typeName(s.field)))
	}
}

// Check implements [connector.Target].
func (t *Target) Check(ctx context.Context, sources []connector.Table) (connector.Plan, error) {
	plan := connector.Plan{BatchRows: cmp.Or(t.options.BatchRows, defaultBatchRows), BatchBytes: cmp.Or(t.options.BatchBytes, defaultBatchBytes)}
	if t.options.BatchRows > 0 {
		plan.BatchBytes = cmp.Or(t.options.BatchBytes, sizedBatchBytes)
	}
	t.sources = sources
	if err := t.recall(ctx); err != nil {
		return plan, err
	}
	if err := t.pair(ctx); err != nil {
		return plan, err
	}
	pre, post := t.script("preSql", t.options.PreSQL), t.script("postSql", t.options.PostSQL)
	plan.Steps = t.pending(pre)
	var last []string
	for _, s := range t.sites {
		err := t.control.use(ctx, s.server, func(c *session) error {
			if err := t.checkScript(ctx, c, s, slices.Concat(pre, post)); err != nil {
				return err
			}
			return t.survey(ctx, c, s, t.pending(pre))
		})
		if t.awaitsDatabase(s, err) {
			plan.Steps = slices.Insert(plan.Steps, 0, "CREATE DATABASE "+quoteName(s.absent.database()))
			err = t.draftAll(ctx, nil, s)
		}
		if err != nil {
			return plan, err
		}
		for _, table := range s.tables {
			if table.shape == nil && table.draft != nil {
				plan.Steps = append(plan.Steps, table.draft.creation.texts()...)
			} else if t.toTruncate(table) {
				plan.Steps = append(plan.Steps, "TRUNCATE "+table.shape.own())
			}
			if table.draft != nil {
				last = append(last, table.draft.completion.texts()...)
			}
		}
	}
	for _, r := range t.routes {
		if step := cmp.Or(r.statement, "COPY "+r.table.inScripts()+" FROM STDIN"); r == r.table.routes[0] || r.statement != r.table.routes[0].statement {
			plan.Steps = append(plan.Steps, step)
		}
	}
	plan.Steps = slices.Concat(plan.Steps, last, t.pending(post))
	return plan, nil
}

// Prepare implements [connector.Target]. It can be repeated from any point, since no row is written before it ends.
func (t *Target) Prepare(ctx context.Context) error {
	for _, s := range t.sites {
		if err := t.ensureDatabase(ctx, s); err != nil {
			return err
		}
	}
	if err := t.recall(ctx); err != nil {
		return err
	}
	if err := t.run(ctx, t.script("preSql", t.options.PreSQL)); err != nil {
		return err
	}
	stale := t.stale || len(t.options.PreSQL) > 0
	t.stale = true
	for _, s := range t.sites {
		if err := t.control.use(ctx, s.server, func(c *session) error {
			if stale {
				if err := t.survey(ctx, c, s, nil); err != nil {
					return err
				}
			}
			return t.prepare(ctx, c, s)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) prepare(ctx context.Context, c *session, s *site) error {
	if err := t.empty(ctx, c, slices.DeleteFunc(slices.Clone(s.tables), func(table *targetTable) bool { return !t.toTruncate(table) })); err != nil {
		return err
	}
	if err := t.create(ctx, c, s); err != nil {
		return err
	}
	var entries []connector.Entry
	for _, table := range s.tables {
		if err := t.announce(ctx, c, table); err != nil {
			return err
		}
		if state := wasEmpty; !t.prepared(table) {
			if table.filled {
				state = wasFilled
			}
			entries = append(entries, t.ledger.note(table.entry(), state)...)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	if err := t.ledger.transact(ctx, c, "", func() ([]connector.Entry, error) { return entries, nil }); err != nil {
		return err
	}
	for _, e := range entries {
		t.ledger.known[e.Key] = string(e.Value)
	}
	return nil
}

// announce decides whether a table's foreign keys are checked, and warns of what a user would not expect.
func (t *Target) announce(ctx context.Context, c *session, table *targetTable) error {
	if table.shape == nil {
		return nil
	}
	// A deferrable unique key is a trigger too, and is never switched off.
	deferrable := slices.ContainsFunc(table.shape.indexes, func(x index) bool { return x.deferrable })
	loose := t.native() && table.ties.refers
	switch table.unchecked = loose && table.site.skipsKeys && !deferrable; {
	case table.unchecked && (table.ties.triggers || table.shape.hasRules):
		t.warnOnce(table.label + " loads with its foreign keys unchecked, so its triggers and rules do not fire either, unless they are ENABLE ALWAYS")
	case loose && deferrable:
		t.warnOnce(table.label + " has a deferrable unique key, so its foreign keys stay in force: a row that comes before its parent is dirty")
	case loose && !table.unchecked:
		t.warnOnce("foreign keys stay in force, so a row that comes before its parent is dirty: " + grantSkipping)
	}
	for _, r := range table.routes {
		for i, s := range r.slots {
			if c.warnOfMoney(t.log, s.to.oid, table.label+"."+s.to.name); s.narrows {
				t.warnRounded(r, &r.slots[i])
			}
		}
		if err := t.warnOfGenerated(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// warnOfGenerated says nothing of a column that a native job finds generated at both ends.
func (t *Target) warnOfGenerated(ctx context.Context, r *route) (err error) {
	if len(r.slots) == len(r.columns) {
		return nil
	}
	source := &connector.Definition{}
	if t.native() && r.source.Definition != nil {
		if source, err = r.source.Definition(ctx); err != nil {
			return err
		}
	}
	for i, to := range r.columns {
		name := r.source.Schema.Fields[i].Name
		if to.generated && !slices.ContainsFunc(source.Columns, func(c connector.ColumnDefinition) bool { return c.Generated && c.Name == name }) {
			t.warnOnce(fmt.Sprintf("%s.%s is a generated column: the target computes it, and the values of %s are not written", r.table.label, to.name, name))
		}
	}
	return nil
}

// Destination implements [connector.Describer].
func (t *Target) Destination(table int) connector.Destination {
	r := t.routes[table]
	d := connector.Destination{Place: connector.Place{Server: r.table.site.identity, Name: r.table.name}, Connection: r.table.site.index, Missing: r.columns == nil}
	for i, c := range r.columns {
		if d.Columns = append(d.Columns, c.name); c.generated {
			d.Generated = append(d.Generated, i)
		}
	}
	d.Key, d.Atomic = r.key, !d.Missing && r.table.shape.kind != "f"
	return d
}

// Open implements [connector.Target].
func (t *Target) Open(context.Context) (connector.Writer, error) { return &writer{target: t}, nil }

// Finish implements [connector.Target].
func (t *Target) Finish(ctx context.Context) error {
	if err := t.recall(ctx); err != nil {
		return err
	}
	for _, s := range t.sites {
		if err := t.control.use(ctx, s.server, func(c *session) error { return t.complete(ctx, c, s) }); err != nil {
			return err
		}
	}
	post := t.script("postSql", t.options.PostSQL)
	if len(post) > 0 && t.ledger.claimed() {
		if err := t.Commit(ctx, t.ledger.note(finishingKey, done)...); err != nil {
			return err
		}
	}
	return t.run(ctx, post)
}

// Close implements [connector.Target].
func (t *Target) Close() error {
	t.advanceBound()
	return errors.Join(t.control.Close(), t.scripts.Close())
}

// awaitsDatabase reports whether err says only that s lacks a database which the job may create.
func (t *Target) awaitsDatabase(s *site, err error) bool {
	return is(err, errNoDatabase) && s.chosen == nil && s.absent != nil && !t.options.ReadOnly &&
		(s.standbys != nil || slices.ContainsFunc(t.options.Writes, func(w job.TableWrite) bool { return w.Create }))
}

func (t *Target) ensureDatabase(ctx context.Context, s *site) error {
	if s.chosen != nil {
		return nil
	}
	if err := t.control.use(ctx, s.server, func(*session) error { return nil }); !t.awaitsDatabase(s, err) {
		return err
	}
	name, other := s.absent.database(), &address{config: s.absent.config.Copy()}
	other.config.Database, t.stale = "postgres", true
	c, err := (&server{}).open(ctx, other)
	if err == nil {
		defer c.close()
		err = c.exec(ctx, "CREATE DATABASE "+quoteName(name))
	}
	if err != nil && !is(err, errDatabaseExists) {
		return fmt.Errorf("create the database %s: %w", name, err)
	}
	return nil
}
