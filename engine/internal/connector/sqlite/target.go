package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/cell"
	"github.com/millrace-sync/millrace/engine/internal/connector/wholefile"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// defaultBatchRows spreads the cost of a commit, which is several fsyncs.
const defaultBatchRows = 16384

// Target writes to the tables of SQLite files.
type Target struct {
	options   job.SQLWriter
	log       *slog.Logger
	printer   *cell.Printer
	roundings cell.Roundings
	databases []*targetDatabase
	// routes has an entry for each source table.
	routes []*route
	ledger ledger
	// follows says that the job follows a log.
	follows bool
	// succeed is [connector.Env.Succeed].
	succeed func(connector.Token) (connector.Token, error)
}

// targetDatabase has one connection for all channels, as a file has one writer at a time.
type targetDatabase struct {
	alternatives []location
	location     location
	// names are the tables of a job that is not native.
	names  []string
	tables []*targetTable
	conn   *conn
	// turn holds a token while a channel uses conn.
	turn chan struct{}
	// lent holds one while a lane has the turn and a transaction, but is not using conn.
	lent chan struct{}
}

// NewTarget checks a writer's options.
func NewTarget(w job.Writer, env connector.Env) (*Target, error) {
	if w.SQL == nil || len(w.SQL.Connections) == 0 || len(w.SQL.Columns) == 0 && w.SQL.Writes == nil && len(w.SQL.Connections[0].Tables) > 0 {
		return nil, errors.New("the SQLite writer needs connection and column")
	}
	t := &Target{options: *w.SQL, log: env.Log, roundings: cell.Roundings{Log: env.Log}, ledger: ledger{prefix: cmp.Or(env.Progress.Schema, "millrace")}}
	t.options.Mode, t.follows, t.succeed = cmp.Or(t.options.Mode, job.Insert), env.Follow != nil, env.Succeed
	if err := checkOptions(t.options.Columns, t.options.Mode); err != nil {
		return nil, err
	}
	var err error
	if t.printer, err = cell.NewPrinter(env.Text); err != nil {
		return nil, err
	}
	for _, c := range t.options.Connections {
		d := &targetDatabase{names: c.Tables, turn: make(chan struct{}, 1), lent: make(chan struct{}, 1)}
		if d.alternatives, err = locate(c.Endpoint, env.Log); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(d.alternatives, func(l location) bool { return l.path == inMemory }) {
			return nil, errors.New("rows written to :memory: would be lost: name a file")
		}
		if len(c.Tables) == 0 && !t.native() {
			return nil, errors.New("each connection of the SQLite writer needs a table")
		}
		t.databases = append(t.databases, d)
	}
	return t, nil
}

// Check implements [connector.Target].
func (t *Target) Check(ctx context.Context, sources []connector.Table) (connector.Plan, error) {
	plan := connector.Plan{BatchRows: cmp.Or(t.options.BatchRows, defaultBatchRows), BatchBytes: t.options.BatchBytes}
	if err := errors.Join(t.pair(sources), t.recall(ctx)); err != nil {
		return plan, err
	}
	var before, writes, after []string
	for _, d := range t.databases {
		if err := t.check(ctx, d); err != nil {
			return plan, err
		}
		before, after = append(before, textsOf(t.pending(d, preSQL))...), append(after, textsOf(t.pending(d, postSQL))...)
		for _, table := range d.tables {
			if before = append(before, table.creation...); t.truncates(table) {
				before = append(before, "DELETE FROM "+table.name)
			}
			for _, r := range table.routes {
				step := fmt.Sprintf("%s rows in %s, as the steps before leave it", r.mode, table.name)
				if table.shape != nil {
					step = r.layout.statement
				}
				writes = append(writes, step)
			}
		}
	}
	plan.Steps = slices.Concat(t.options.Session, before, slices.Compact(writes), after)
	return plan, nil
}

func (t *Target) truncates(table *targetTable) bool {
	return table.existing == job.TruncateRows && table.shape != nil && t.ledger.known[table.entry()] == ""
}

// choose opens the first alternative that can be written. If none exists it takes
// one that the job could fill, and returns no connection.
func (t *Target) choose(ctx context.Context, d *targetDatabase) (*conn, error) {
	var errs []error
	var absent []location
	for _, l := range d.alternatives {
		c, err := openToRead(ctx, l, nil)
		if err == nil && !t.options.ReadOnly {
			var readOnly bool
			if readOnly, err = c.readOnly(); readOnly {
				err = fmt.Errorf("%s is read-only", l.path)
			}
		}
		if err == nil {
			d.location = l
			return c, nil
		}
		if errors.Is(err, fs.ErrNotExist) && !t.options.ReadOnly {
			absent = append(absent, l)
			err = fmt.Errorf("%w; a writer creates the file only in a folder that exists, and if the job or its preSql creates the table", err)
		}
		errs = append(errs, errors.Join(err, c.Close()))
	}
	creates := t.follows || len(t.options.PreSQL) > 0 || slices.ContainsFunc(t.options.Writes, func(w job.TableWrite) bool { return w.Create })
	for _, l := range absent {
		if missing, err := wholefile.Check(filepath.Dir(l.path)); err == nil && len(missing) == 0 && creates {
			d.location = l
			return nil, nil
		}
	}
	return nil, errors.Join(errs...)
}

func (t *Target) check(ctx context.Context, d *targetDatabase) (err error) {
	current, err := t.choose(ctx, d)
	if err != nil {
		return err
	}
	defer func() { err = d.blame(errors.Join(err, current.Close())) }()
	pre, post := textsOf(t.pending(d, preSQL)), textsOf(t.pending(d, postSQL))
	if t.options.ReadOnly {
		pre, post = nil, nil
	}
	if len(t.options.Session)+len(pre)+len(post) == 0 {
		err = t.survey(ctx, d, current, false)
	} else {
		err = t.foresee(ctx, d, current, pre, post)
	}
	if err == nil {
		err = t.refuseOwnSources(ctx, d, current)
	}
	if err != nil || t.options.ReadOnly {
		return err
	}
	if err := t.refuseRounding(d); err != nil || current == nil || !t.native() {
		return err
	}
	_, err = t.filledTables(ctx, d, current, slices.Concat(t.options.Session, pre))
	return err
}

// foresee surveys the tables as session and preSql will leave them, and tries postSql on them.
func (t *Target) foresee(ctx context.Context, d *targetDatabase, current *conn, pre, post []string) error {
	if t.ledger.claimed() {
		if err := errors.Join(checkOnce(preSQL, pre), checkOnce(postSQL, post)); err != nil {
			return err
		}
	}
	r, err := rehearse(ctx, current)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := r.try(ctx, "session", t.options.Session); err != nil {
		return err
	}
	if err := r.try(ctx, preSQL, pre); err != nil {
		return err
	}
	if !r.doubtful {
		err = t.survey(ctx, d, r.conn, false)
	} else {
		err = t.surveyUnchanged(ctx, d, current, pre)
	}
	if err != nil || len(post) == 0 {
		return err
	}
	for _, table := range d.tables {
		if err := r.try(ctx, "create", table.creation); err != nil {
			return err
		}
	}
	return r.try(ctx, postSQL, post)
}

// surveyUnchanged finds what it can without knowing the effect of session and preSql.
func (t *Target) surveyUnchanged(ctx context.Context, d *targetDatabase, current *conn, pre []string) error {
	for _, r := range t.routes {
		if !connector.AllColumns(r.columns) {
			if err := connector.CheckColumnCount(r.source, r.table.label, r.columns); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(slices.Concat(t.options.Session, pre), regexp.MustCompile(`(?i)\b(CREATE|ALTER|DROP)\b`).MatchString) {
		return nil
	}
	// A table that is not there yet may be in a database that the job attaches.
	return t.survey(ctx, d, current, !t.native())
}

// Prepare implements [connector.Target].
func (t *Target) Prepare(ctx context.Context) (err error) {
	if err := t.recall(ctx); err != nil {
		return err
	}
	for _, d := range t.databases {
		if d.conn == nil {
			if d.conn, err = open(ctx, d.location, create, t.options.Session); err != nil {
				return err
			}
		}
		// Definitions are fetched before the file is locked, since it may be the source too.
		if err = t.runScript(ctx, d, preSQL); err == nil && (!t.native() || len(t.options.PreSQL)+len(t.options.Session) > 0) {
			err = t.survey(ctx, d, d.conn, false)
		}
		if err == nil && (t.native() || t.ledger.claimed()) {
			err = t.transactAlone(ctx, d, func(ctx context.Context) error { return t.prepare(ctx, d) })
		}
		if err != nil {
			return d.blame(err)
		}
	}
	return t.recall(ctx)
}

// prepare creates, truncates and records the tables. It runs in one transaction, so a refusal changes none.
func (t *Target) prepare(ctx context.Context, d *targetDatabase) error {
	if err := t.survey(ctx, d, d.conn, false); err != nil {
		return err
	}
	if err := errors.Join(t.refuseOwnSources(ctx, d, d.conn), t.refuseRounding(d)); err != nil {
		return err
	}
	filled, err := t.filledTables(ctx, d, d.conn, nil)
	if err != nil {
		return err
	}
	created := false
	for _, table := range d.tables {
		if t.ledger.known[table.entry()] != "" {
			continue
		}
		state := wasEmpty
		switch {
		case table.creation != nil:
			created, err = true, d.conn.run(ctx, "create "+table.label+" with", table.creation)
		case t.truncates(table):
			err = table.empty(ctx)
		case filled[table]:
			state = wasFilled
		}
		if err != nil {
			return err
		}
		if err := t.ledger.note(ctx, d.conn, table.entry(), state); err != nil {
			return err
		}
	}
	if !created {
		return nil
	}
	return t.survey(ctx, d, d.conn, false)
}

// Open implements [connector.Target].
func (t *Target) Open(context.Context) (connector.Writer, error) {
	return &writer{target: t, converter: t.newConverter()}, nil
}

func (t *Target) newConverter() converter {
	return converter{printer: t.printer, emptyAsNull: t.options.EmptyAsNull}
}

// Finish implements [connector.Target].
func (t *Target) Finish(ctx context.Context) error {
	if t.ledger.claimed() && len(t.options.PostSQL) > 0 {
		if err := t.Commit(ctx, connector.Entry{Key: finishingKey, Value: []byte(done)}); err != nil {
			return err
		}
	}
	for _, d := range t.databases {
		if err := t.runScript(ctx, d, postSQL); err != nil {
			return d.blame(err)
		}
	}
	return nil
}

// Close implements [connector.Target].
func (t *Target) Close() error {
	var errs []error
	for _, d := range t.databases {
		errs = append(errs, d.conn.Close())
		d.conn = nil
	}
	return errors.Join(errs...)
}
