package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// A commit waits for the disk, so a transaction holds many rows unless the job says otherwise.
const (
	defaultBatchRows  = 16384
	defaultBatchBytes = 2 << 20
)

// Target writes to the tables of one writer.
type Target struct {
	options *job.SQLWriter
	env     connector.Env
	rules   *fitRules
	notices *notices
	// sites has one entry for each of the writer's connections.
	sites  []*site
	ledger ledger
	slots  slots

	// Check sets these. routes has one entry for each source table.
	tables  []*targetTable
	sources []connector.Table
	routes  []*route
	// stale says that the tables may have changed since they were surveyed.
	stale bool
	// preDone says that this run is past preSql.
	preDone bool
	// unshaped says that it has left preSql to the process that it joined, so that control lacks its settings.
	unshaped bool

	// control runs the user's own statements, and inspects tables.
	control line
	// mu guards each site's own line, and the first contact with it.
	mu sync.Mutex
}

// NewTarget checks w's options and connects to nothing.
func NewTarget(w job.Writer, env connector.Env) (*Target, error) {
	rules, err := newFitRules(env.Text, w.SQL.EmptyAsNull)
	if err != nil {
		return nil, err
	}
	t := &Target{options: w.SQL, env: env, rules: rules, notices: newNotices(env.Log), ledger: newLedger(env.Progress)}
	for i, c := range w.SQL.Connections {
		server, err := newServer(c.Endpoint, w.SQL.Session, env.Log)
		if err != nil {
			return nil, err
		}
		if w.SQL.Exact && server.candidates[0].lenient {
			return nil, errors.New("jdbcCompliantTruncation=false lets the server alter values: remove it from the URL, or " + allowRounding)
		}
		for _, a := range server.candidates {
			a.config.DialFunc = env.Tunnel(c.Endpoint)
		}
		t.sites = append(t.sites, newSite(server, i, t.native()))
	}
	if env.Follow != nil && t.native() && len(t.sites) == 1 && len(t.sites[0].server.candidates) > 1 {
		if t.sites[0].failover, err = newTargetFailover(t.sites[0], &t.ledger, env.Follow.Heartbeat); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// native reports whether each source table has its own [job.TableWrite].
func (t *Target) native() bool { return t.options.Writes != nil }

// Check implements [connector.Target].
func (t *Target) Check(ctx context.Context, sources []connector.Table) (connector.Plan, error) {
	plan := connector.Plan{BatchRows: t.options.BatchRows, BatchBytes: t.options.BatchBytes}
	if plan.BatchBytes == 0 {
		plan.BatchBytes = defaultBatchBytes
		if plan.BatchRows > 0 {
			plan.BatchBytes = 32 << 20 // as in DataX, so that batchSize decides
		}
	}
	if plan.BatchRows == 0 {
		plan.BatchRows = defaultBatchRows
	}
	t.sources = sources
	var err error
	plan.Steps, err = t.check(ctx)
	return plan, t.passing(err)
}

func (t *Target) check(ctx context.Context) ([]string, error) {
	if err := t.pair(ctx); err != nil {
		return nil, err
	}
	for _, r := range t.routes {
		r.stamp = t.copyStamp(r)
	}
	if err := t.recall(ctx); err != nil {
		return nil, err
	}
	pre, post := t.script(preSQL), t.script(postSQL)
	if err := errors.Join(t.checkScript(ctx, pre), t.checkScript(ctx, post)); err != nil {
		return nil, err
	}
	pending := t.pending(pre)
	if err := t.survey(ctx, pending); err != nil {
		return nil, err
	}
	return slices.Concat(pending, t.preparations(), t.describeWrites(), t.pending(post)), nil
}

// preparations returns what Prepare will do after preSql.
func (t *Target) preparations() (steps []string) {
	for _, table := range t.tables {
		steps = append(steps, table.creation...)
	}
	for _, table := range t.toTruncate() {
		steps = append(steps, "TRUNCATE TABLE "+table.name)
	}
	return steps
}

// Prepare implements [connector.Target].
func (t *Target) Prepare(ctx context.Context) error {
	if !t.preDone {
		pre := t.script(preSQL)
		if t.unshaped = t.preparedByAnother(pre); !t.unshaped {
			if err := t.run(ctx, pre); err != nil {
				return err
			}
		}
		t.preDone, t.stale = true, t.stale || len(t.options.PreSQL) > 0
	}
	return t.passing(t.prepare(ctx))
}

// preparedByAnother reports whether all that is left of preSql would only set up a session.
// That takes the guard, which a joiner must neither wait for nor keep from the first.
func (t *Target) preparedByAnother(pre []statement) bool {
	return t.ledger.joined() &&
		!slices.ContainsFunc(t.tables, func(table *targetTable) bool { return !t.ledger.prepared(table) }) &&
		!slices.ContainsFunc(t.pending(pre), func(sql string) bool { return effectOf(lex(sql)).recorded() })
}

// prepare can be repeated from any point, since no row is written before it ends.
func (t *Target) prepare(ctx context.Context) error {
	if t.stale {
		if err := t.recall(ctx); err != nil {
			return err
		}
		if err := t.survey(ctx, nil); err != nil {
			return err
		}
	}
	t.stale = true
	if err := t.create(ctx); err != nil {
		return err
	}
	if err := t.empty(ctx, t.toTruncate()); err != nil {
		return err
	}
	for _, r := range t.routes {
		if err := r.announce(ctx, t.native()); err != nil {
			return err
		}
	}
	return t.recordTables(ctx)
}

// Destination implements [connector.Describer].
func (t *Target) Destination(table int) connector.Destination {
	r := t.routes[table]
	site := r.table.site
	d := connector.Destination{
		Place: connector.Place{Server: site.identity, Name: r.table.full}, Connection: site.index,
		// Until preSql has made or changed a table, nothing is known of it.
		Missing: r.table.missing || r.table.columns == nil,
	}
	if !d.Missing {
		d.Columns, d.Key, d.DeletesWholeRows = columnNames(r.columns), r.key(), true
		for i, c := range r.columns {
			if c.generated {
				d.Generated = append(d.Generated, i)
			}
		}
		d.Atomic = r.table.storage == transactional && (site.book == nil || site.book.transactional)
	}
	return d
}

// Open implements [connector.Target].
func (t *Target) Open(context.Context) (connector.Writer, error) { return newWriter(t), nil }

// Finish implements [connector.Target].
func (t *Target) Finish(ctx context.Context) error {
	post := t.script(postSQL)
	if len(post) == 0 {
		return nil
	}
	// A firewall may have dropped the connection while it sat idle.
	if c := t.control.session; c != nil && c.conn.PingContext(ctx) != nil {
		t.control.drop()
	}
	if t.unshaped {
		if err := t.run(ctx, t.script(preSQL)); err != nil {
			return err
		}
		t.unshaped = false
	}
	if t.ledger.claimed() {
		if err := t.Commit(ctx, connector.Entry{Key: finishingKey, Value: []byte(done)}); err != nil {
			return err
		}
	}
	return t.run(ctx, post)
}

// passing marks err as worth another try if it is a lost connection, and
// makes sure that the next try connects anew.
func (t *Target) passing(err error) error {
	if err != nil && t.control.session != nil && interrupted(err) {
		t.control.drop()
	}
	return classify(err)
}

// Close implements [connector.Target].
func (t *Target) Close() error {
	for _, s := range t.sites {
		s.failover.close()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.control.Close()
	for _, s := range t.sites {
		s.polling.Lock()
		err = errors.Join(err, s.own.Close(), s.poller.Close())
		s.polling.Unlock()
	}
	if err != nil {
		return fmt.Errorf("close the target: %w", err)
	}
	return nil
}
