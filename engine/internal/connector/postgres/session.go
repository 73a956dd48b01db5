package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/dburl"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// server is one of a job's connections: a list of alternative addresses, of
// which the first that answers serves the whole run.
type server struct {
	log        *slog.Logger
	candidates []*address
	// statements are the job's own, for every session.
	statements []string
	// accept, if set, may pass over a candidate.
	accept func(context.Context, *session) error
	// standbys, if set, may move it from the chosen one.
	standbys *standbys

	// The first connect sets these, and comes before any concurrent one.
	chosen *address
	// identity is a [connector.Place.Server], and schema the current one.
	identity, schema string
	version          int
	// absent, if set, is the first candidate that lacks only its database.
	absent *address

	mu sync.Mutex
	// lost picks from pg_stat_activity the sessions whose connections dropped. The
	// server may not have noticed, and they would keep their locks until it did.
	lost []string
}

func newServer(endpoint job.Endpoint, statements []string, log *slog.Logger) (*server, error) {
	s := &server{log: log, statements: statements}
	var malformed []error
	for _, raw := range endpoint.URLs {
		addresses, err := parseURL(raw, endpoint)
		if err != nil {
			if err = fmt.Errorf("%s: %w", job.Redact(raw), err); !errors.Is(err, dburl.ErrMalformed) {
				return nil, err
			}
			malformed = append(malformed, err)
		}
		s.candidates = append(s.candidates, addresses...)
	}
	if len(s.candidates) == 0 {
		return nil, fmt.Errorf("no usable PostgreSQL URL: %w", errors.Join(malformed...))
	}
	for _, err := range malformed {
		log.Warn("passing over " + err.Error())
	}
	for _, a := range s.candidates {
		dburl.LogRest(log, a.String(), a.idle, a.unknown)
	}
	return s, nil
}

// dialBy also keeps the driver from looking names up.
func (s *server) dialBy(dial connector.Dial) {
	for _, a := range s.candidates {
		a.config.DialFunc = pgconn.DialFunc(dial)
		a.config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	}
}

func (s *server) connect(ctx context.Context) (*session, error) {
	if s.chosen != nil && s.standbys != nil {
		return s.standbys.connect(ctx)
	} else if s.chosen != nil {
		return s.open(ctx, s.chosen)
	}
	var failures []error
	s.absent = nil
	for i, a := range s.candidates {
		c, err := s.open(ctx, a)
		if err == nil {
			if err = s.admit(ctx, c); err == nil {
				s.chosen = a
				return c, nil
			}
			c.close()
			err = fmt.Errorf("%s: %w", a, err)
		}
		if ctx.Err() != nil || is(err, errLogin) {
			return nil, neverReached(err)
		}
		if is(err, errNoDatabase) && s.absent == nil {
			s.absent = a
		}
		if failures = append(failures, err); i < len(s.candidates)-1 {
			s.log.Warn(err.Error() + "; trying the next URL")
		}
	}
	return nil, neverReached(errors.Join(failures...))
}

// serverPrefix starts the identity of a PostgreSQL database. The cluster and the
// database follow, and then the server's start, which tells clones apart, or standby.
const serverPrefix, standby = "postgres:", "standby"

func (s *server) admit(ctx context.Context, c *session) error {
	if s.accept != nil {
		if err := s.accept(ctx, c); err != nil {
			return err
		}
	}
	cluster, err := c.row(ctx, "SELECT system_identifier FROM pg_control_system()")
	if err != nil && !declined(err) {
		return err
	}
	r, err := c.row(ctx, `SELECT oid, CASE WHEN pg_is_in_recovery() THEN $1 ELSE extract(epoch FROM pg_postmaster_start_time())::text END AS start,
		current_schema() AS own, current_setting('search_path') AS path, current_setting('server_version_num') AS version
		FROM pg_database WHERE datname = current_database()`, standby)
	if err != nil {
		return err
	}
	s.identity = serverPrefix + cluster["system_identifier"] + "/" + r["oid"] + "/" + r["start"]
	if s.schema, s.version = r["own"], r.number("version"); s.schema == "" {
		s.schema = firstSchema(r["path"])
	}
	if s.version < 120000 {
		return fmt.Errorf("it is PostgreSQL %s, and 12 or later is needed", c.ParameterStatus("server_version"))
	}
	return nil
}

// firstSchema returns the schema that a search_path means, when none of its own exists yet.
func firstSchema(path string) string {
	for entry := range strings.SplitSeq(path, ",") {
		if name := unquote(entry); name != "" && name != "$user" {
			return name
		}
	}
	return "public"
}

// holds reports whether the rows of the database with the given identity are this one's.
func (s *server) holds(identity string) bool {
	cluster, follows := strings.CutSuffix(identity, standby)
	return identity != "" && (identity == s.identity || follows && strings.HasPrefix(s.identity, cluster))
}

// styles fix how values are spelt, in ways that any session reads alike. They
// leave the time zone and the order of day and month as the user's SQL expects them.
const styles = `SET client_encoding = 'UTF8'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 3;
	SET bytea_output = 'hex'; SET lc_monetary = 'C'; SET xmloption = 'content'; SET array_nulls = on`

// patience lifts the limits that would end a long read behind a slow writer, unless the URL sets them.
const patience = `SELECT set_config(name, '0', false) FROM pg_settings WHERE source <> 'client'
	AND name IN ('statement_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout', 'transaction_timeout')`

func (s *server) open(ctx context.Context, a *address) (*session, error) {
	conn, err := pgconn.ConnectConfig(ctx, a.config)
	if err != nil {
		if err = whyNotConnected(err); is(err, errPassword) && a.config.Password == "" {
			err = fmt.Errorf("%w: no password is given: put it in the URL, the job, PGPASSWORD or ~/.pgpass", err)
		}
		return nil, fmt.Errorf("connect to %s: %w", a, err)
	}
	c := &session{PgConn: conn, address: a, prepared: map[string]string{}}
	if err := c.setUp(ctx, s.statements); err != nil {
		c.close()
		return nil, fmt.Errorf("%s: %w", a, err)
	}
	return c, nil
}

// session is one connection, for one goroutine at a time.
type session struct {
	*pgconn.PgConn
	address *address
	// self picks it from pg_stat_activity.
	self string
	// prepared has the names of statements, by their SQL.
	prepared map[string]string
	// oddMoney says that the server's currency has other than the two digits after the point that [styles] give it.
	oddMoney bool
}

// warnOfMoney says when amounts in a column of the given type would be shifted.
func (c *session) warnOfMoney(log *slog.Logger, oid uint32, column string) {
	if oid == oidMoney && c.oddMoney {
		log.Warn(column + " is money, which travels with two digits after the point, but the server's lc_monetary has another number: " +
			"its amounts are right only between servers with the same. Read it as column::numeric, and write it to a numeric column")
	}
}

func (c *session) setUp(ctx context.Context, statements []string) error {
	script := patience
	if c.address.searchPath != "" {
		script += "; SELECT set_config('search_path', " + quoteText(c.address.searchPath) + ", false)"
	}
	if err := c.exec(ctx, script); err != nil {
		return err
	}
	for _, statement := range statements {
		if err := c.exec(ctx, statement); err != nil {
			return fmt.Errorf("session %q: %w", statement, err)
		}
	}
	if c.TxStatus() != 'I' {
		return errors.New("session must COMMIT what it begins")
	}
	// A server that lacks its own locale has no digits to tell.
	if own, err := c.row(ctx, "SELECT scale(0::money::numeric) AS digits"); err == nil {
		c.oddMoney = own.number("digits") != 2
	} else if !declined(err) {
		return err
	}
	if err := c.exec(ctx, styles); err != nil {
		return err
	}
	r, err := c.row(ctx, `SELECT format('(pid, backend_start, application_name) = (%s, %L, %L)', pid, backend_start, application_name) AS self
		FROM pg_stat_get_activity(pg_backend_pid()) WHERE backend_start IS NOT NULL`)
	c.self = r["self"]
	return err
}

// exec runs any number of statements.
func (c *session) exec(ctx context.Context, sql string) error { return c.Exec(ctx, sql).Close() }

// record is a row by the names of its columns. NULL is empty.
type record map[string]string

func (r record) is(name string) bool { return r[name] == "t" }

func (r record) number(name string) int {
	n, _ := strconv.Atoi(r[name])
	return n
}

// each passes visit the rows of one statement, whose cells are good until it returns.
func (c *session) each(ctx context.Context, sql string, visit func([]pgconn.FieldDescription, [][]byte), args ...string) error {
	values := make([][]byte, len(args))
	for i, arg := range args {
		values[i] = []byte(arg)
	}
	var result *pgconn.ResultReader
	if len(args) == 0 {
		result = c.ExecParams(ctx, sql, nil, nil, nil, nil)
	} else if name, err := c.prepare(ctx, sql); err != nil {
		return err
	} else {
		result = c.ExecPrepared(ctx, name, values, nil, nil)
	}
	for result.NextRow() {
		visit(result.FieldDescriptions(), result.Values())
	}
	_, err := result.Close()
	return err
}

// prepare keeps a statement with parameters for the session's life. They are few,
// are asked of each table, and take the server longer to plan than to run.
func (c *session) prepare(ctx context.Context, sql string) (name string, err error) {
	if name = c.prepared[sql]; name == "" {
		name = fmt.Sprint("millrace_", len(c.prepared))
		if _, err = c.Prepare(ctx, name, sql, nil); err == nil {
			c.prepared[sql] = name
		}
	}
	return name, err
}

func (c *session) rows(ctx context.Context, sql string, args ...string) (rows []record, err error) {
	err = c.each(ctx, sql, func(fields []pgconn.FieldDescription, cells [][]byte) {
		r := make(record, len(cells))
		for i := range cells {
			r[fields[i].Name] = string(cells[i])
		}
		rows = append(rows, r)
	}, args...)
	return rows, err
}

// row returns the first row, or nil.
func (c *session) row(ctx context.Context, sql string, args ...string) (record, error) {
	rows, err := c.rows(ctx, sql, args...)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], err
}

// within runs work in the transaction that begin starts, and commits it or rolls it back.
func (c *session) within(ctx context.Context, begin string, work func() error) error {
	return c.transact(ctx, begin, func() (string, error) { return "", work() })
}

// transact is within for work that gives statements to send with the COMMIT, each ended by a semicolon.
func (c *session) transact(ctx context.Context, begin string, work func() (last string, err error)) error {
	last, err := "", c.exec(ctx, begin)
	if err == nil {
		last, err = work()
	}
	if err == nil {
		err = ctx.Err()
	}
	// Once begun, a commit is seen to its end, so that a stopped run knows what it stored.
	end, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(10*time.Second, cancel) })()
	if err == nil {
		err = doubt(c.exec(end, last+"COMMIT"))
	}
	if err != nil && !c.IsClosed() && c.TxStatus() != 'I' && c.exec(end, "ROLLBACK") != nil {
		c.close()
	}
	return err
}

// attempt runs statements within a transaction, which outlives their refusal.
func (c *session) attempt(ctx context.Context, sql string) (refusal, err error) {
	// The savepoint goes by itself, since the server runs no part of a text that it cannot decode or parse.
	if err = c.exec(ctx, "SAVEPOINT millrace"); err != nil {
		return nil, err
	}
	if err = c.exec(ctx, sql+"; RELEASE millrace"); declined(err) {
		return err, c.exec(ctx, "ROLLBACK TO millrace; RELEASE millrace")
	}
	return nil, err
}

// close also waits for the driver to cancel a statement that was abandoned.
func (c *session) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Close(ctx) // whatever was not committed is meant to be lost
	select {
	case <-c.CleanupDone():
	case <-ctx.Done():
	}
}

// link is a session that connects when it is needed, and again after it is lost.
type link struct {
	mu      sync.Mutex
	session *session
	at      *server
}

// use runs work on a session of s, and classifies its error.
func (l *link) use(ctx context.Context, s *server, work func(*session) error) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.at != s || s.standbys.left(l.session) {
		l.drop()
	}
	if l.session == nil {
		if l.session, err = s.connect(ctx); err != nil {
			return classify(err)
		}
		l.at = s
	}
	c := l.session
	if err = s.reap(ctx, c); err == nil {
		err = work(c)
	}
	if s.standbys != nil && is(err, errReadOnly) { // the next connect looks for another
		err = fmt.Errorf("%w: %s: %w", connector.ErrInterrupted, c.address, err)
		c.close()
	}
	if c.IsClosed() {
		if s.mu.Lock(); c.self != "" {
			s.lost = append(s.lost, c.self)
		}
		s.mu.Unlock()
		l.drop()
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return classify(err)
}

// reap ends our own lost sessions.
func (s *server) reap(ctx context.Context, c *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.lost) == 0 {
		return nil
	}
	err := c.exec(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state <> 'idle' AND pid <> pg_backend_pid() AND ("+strings.Join(s.lost, " OR ")+")")
	if err == nil || declined(err) {
		s.lost, err = nil, nil
	}
	return err
}

func (l *link) drop() {
	if l.session != nil {
		l.session.close()
	}
	l.session, l.at = nil, nil
}

func (l *link) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop()
	return nil
}
