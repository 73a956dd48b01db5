package mysql

import (
	"bufio"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	driver "github.com/go-sql-driver/mysql"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/dburl"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// longWait stands for no timeout. It is the most seconds that every platform's server accepts.
const longWait = 2147483

// server is one of a job's connections: a list of alternative addresses, of
// which the first that answers serves the whole run.
type server struct {
	log        *slog.Logger
	candidates []*address
	// malformed explains the URLs that gave no candidate.
	malformed []error
	// statements are the job's own, for every session.
	statements []string
	// accept, if set, may pass over a candidate.
	accept func(context.Context, *session) error
	// chosen is set by the first connect, which comes before any concurrent one.
	chosen *address
	// A survey sets these: [session.identity], and the database that its sessions are in, or "".
	identity, database string
	// reading counts the splits being read from it.
	reading atomic.Int32
}

func newServer(endpoint job.Endpoint, statements []string, log *slog.Logger) (*server, error) {
	s := &server{log: log, statements: statements}
	for _, raw := range endpoint.URLs {
		addresses, err := parseURL(raw, endpoint)
		if errors.Is(err, dburl.ErrMalformed) {
			s.malformed = append(s.malformed, fmt.Errorf("%s: %w", job.Redact(raw), err))
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", job.Redact(raw), err)
		}
		s.candidates = append(s.candidates, addresses...)
	}
	if len(s.candidates) == 0 {
		return nil, fmt.Errorf("no usable MySQL URL: %w", errors.Join(s.malformed...))
	}
	for _, err := range s.malformed {
		log.Warn("passing over " + err.Error())
	}
	for _, a := range s.candidates {
		if len(a.unknown) > 0 {
			log.Warn(fmt.Sprintf("%s: unknown URL parameters have no effect: %s", a, strings.Join(a.unknown, ", ")))
		}
		if len(a.idle) > 0 {
			log.Info(fmt.Sprintf("%s: URL parameters that are not needed here have no effect: %s", a, strings.Join(a.idle, ", ")))
		}
	}
	return s, nil
}

func (s *server) connect(ctx context.Context) (*session, error) {
	if s.chosen != nil {
		return s.open(ctx, s.chosen)
	}
	var failures []error
	for i, a := range s.candidates {
		c, err := s.open(ctx, a)
		if err == nil && s.accept != nil {
			if err = s.accept(ctx, c); err != nil {
				err = errors.Join(fmt.Errorf("%s: %w", a, err), c.Close())
			}
		}
		if err == nil {
			s.chosen = a
			return c, nil
		}
		if ctx.Err() != nil || is(err, errAccessDenied, errAccessDeniedNoPass) {
			return nil, err
		}
		if failures = append(failures, err); i < len(s.candidates)-1 {
			s.log.Warn(err.Error() + "; trying the next URL")
		}
	}
	return nil, neverReached(errors.Join(failures...))
}

func neverReached(err error) error { return connector.NeverReached{Err: err, Lost: interrupted(err)} }

var errSilent = errors.New("no answer within the connectTimeout")

// interrupted reports whether err may pass by itself: the connection dropped or
// was killed, or a server that answered before is stopping, full or away.
func interrupted(err error) bool {
	if connector.WasNeverReached(err) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	if fromServer(err) {
		return is(err,
			errTooManyConnections,
			1053,                   // shutting down
			1152, 1184, 2006, 2013, // connection aborted, or lost behind a proxy
			1158, 1159, 1160, 1161, // the server could not read or write a packet
			1317, 1927, 3169, // killed
			3032, // offline mode
			4031, // idle for too long
		)
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || slices.ContainsFunc([]error{errSilent, driver.ErrInvalidConn, sqldriver.ErrBadConn, sql.ErrConnDone, io.EOF, io.ErrUnexpectedEOF},
		func(cause error) bool { return errors.Is(err, cause) })
}

// declined reports whether the server would not run a statement, and is still there for the next.
func declined(err error) bool { return fromServer(err) && !interrupted(err) }

// session is one connection, set up as the job asks. It stays in the server's
// time zone, so that a user's SQL means what it would in their own client.
type session struct {
	*address
	db   *sql.DB
	conn *sql.Conn
	// id is the answer of identity, once asked.
	id string
	// lock is SQL for the name by which [session.kill] finds it, or "".
	lock string
	log  *slog.Logger
}

func (s *server) open(ctx context.Context, a *address) (*session, error) {
	c, err := dial(ctx, a)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w%s", a, err, connectAdvice(a, err))
	}
	c.log = s.log
	if err := c.setUp(ctx, s.statements); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", a, err), c.Close())
	}
	return c, nil
}

func dial(ctx context.Context, a *address) (*session, error) {
	config := a.config.Clone()
	config.DialFunc = dialerOf(a)
	connector, err := driver.NewConnector(config)
	if err != nil {
		return nil, err
	}
	limited := ctx
	if config.Timeout > 0 {
		// The driver's own timeout does not cover a server that accepts and stays silent.
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, config.Timeout)
		defer cancel()
	}
	db := sql.OpenDB(connector)
	conn, err := db.Conn(limited)
	if err != nil {
		if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
			err = errSilent
		}
		return nil, errors.Join(err, db.Close())
	}
	return &session{address: a, db: db, conn: conn}, nil
}

func connectAdvice(a *address, err error) string {
	switch text := err.Error(); {
	case errors.Is(err, driver.ErrNoTLS):
		return " (the URL asks for TLS: turn it on at the server, or leave useSSL=false as the only parameter about it)"
	case strings.Contains(text, "x509:"):
		return " (name the PEM file of the server's authority with sslCa=FILE)"
	case strings.Contains(text, "tls:"):
		return " (for an old server, write tlsVersions=TLSv1.1,TLSv1.2 or useSSL=false)"
	case is(err, errAccessDenied) && a.config.ServerPubKey != "":
		return " (check the password; without TLS, a first login also needs the server's own RSA key or allowPublicKeyRetrieval=true)"
	case is(err, errAccessDenied):
		return " (check the user name and password)"
	default:
		return ""
	}
}

// bufferedConn reads in large pieces, since the driver would make a system call every 4 KiB.
type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func dialerOf(a *address) connector.Dial {
	if a.config.DialFunc != nil {
		return a.config.DialFunc
	}
	return dialBuffered
}

func dialBuffered(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := confine.Dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &bufferedConn{Conn: conn, in: bufio.NewReaderSize(conn, 128<<10)}, nil
}

func (c *session) setUp(ctx context.Context, statements []string) error {
	names := "SET NAMES utf8mb4"
	if c.collation != "" {
		names += " COLLATE " + c.collation
	}
	if err := c.exec(ctx, names); err != nil {
		return fmt.Errorf("%s: %w", names, err)
	}
	streamSeconds := longWait
	if c.streamSeconds > 0 {
		streamSeconds = c.streamSeconds
	}
	// The timeouts let either end of a channel wait for the other. The rest undo
	// server settings that would cut a result short or pad its values.
	// A proxy such as DRDS may refuse some, and then has no such behaviour.
	err := c.exec(ctx, fmt.Sprintf(`SET SESSION net_write_timeout = %d, net_read_timeout = %d, wait_timeout = %[2]d,
		autocommit = 1, sql_select_limit = 18446744073709551615,
		sql_mode = TRIM(BOTH ',' FROM REPLACE(CONCAT(',', @@sql_mode, ','), ',PAD_CHAR_TO_FULL_LENGTH,', ','))`, streamSeconds, longWait))
	if err != nil && !declined(err) {
		return err
	}
	if err := c.badge(ctx); err != nil {
		return err
	}
	if c.variables != "" {
		if err := c.exec(ctx, "SET SESSION "+c.variables); err != nil {
			return fmt.Errorf("sessionVariables: %w", err)
		}
	}
	for i, statement := range statements {
		if err := c.exec(ctx, statement); err != nil {
			return fmt.Errorf("session statement %d: %w", i+1, err)
		}
	}
	if c.variables == "" && len(statements) == 0 {
		return nil
	}
	// Rows travel as UTF-8 whatever those asked for; the server converts.
	row, err := c.row(ctx, "SELECT CONCAT_WS(',', @@character_set_client, @@character_set_connection, @@character_set_results) AS sets")
	if err != nil || row["sets"] == "utf8mb4,utf8mb4,utf8mb4" {
		return err
	}
	return c.exec(ctx, names)
}

func (c *session) exec(ctx context.Context, statement string) error {
	_, err := c.change(ctx, statement)
	return err
}

// change runs a statement, and returns how many rows it affected.
func (c *session) change(ctx context.Context, statement string) (affected int, err error) {
	err = c.attend(ctx, func() error {
		result, err := c.conn.ExecContext(ctx, statement)
		if err == nil {
			n, _ := result.RowsAffected()
			affected = int(n)
		}
		return err
	})
	return affected, err
}

// identity is the same for every session of one server, by whatever address and
// account. MariaDB has no server_uuid, and a MySQL restored from a disk image
// shares its original's, so the server's whereabouts are part of it.
func (c *session) identity(ctx context.Context) (string, error) {
	if c.id != "" {
		return c.id, nil
	}
	var parts []string
	err := c.each(ctx, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('server_uuid', 'server_uid', 'server_id', 'hostname', 'port', 'datadir')",
		func(_ []string, cells []sql.RawBytes) {
			parts = append(parts, fmt.Sprintf("%s=%s", cells[0], cells[1]))
		})
	if err != nil && !declined(err) {
		return "", err
	}
	if len(parts) == 0 {
		parts = []string{c.config.Addr} // a proxy that does not say
	}
	slices.Sort(parts)
	c.id = "mysql " + strings.Join(parts, " ")
	return c.id, nil
}

// record is a row of a small result, by lower-case column name. NULL is "".
type record map[string]string

func newRecord(names []string, cells []sql.RawBytes) record {
	r := make(record, len(names))
	for i, name := range names {
		r[strings.ToLower(name)] = string(cells[i])
	}
	return r
}

// each passes yield the text of each row, with nil for NULL.
func (c *session) each(ctx context.Context, query string, yield func(names []string, cells []sql.RawBytes)) error {
	return c.attend(ctx, func() error { return c.scan(ctx, query, yield) })
}

func (c *session) scan(ctx context.Context, query string, yield func(names []string, cells []sql.RawBytes)) error {
	rows, err := c.conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	cells, targets := make([]sql.RawBytes, len(names)), make([]any, len(names))
	for i := range cells {
		targets[i] = &cells[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		yield(names, cells)
	}
	return rows.Err()
}

func (c *session) rows(ctx context.Context, query string) ([]record, error) {
	var records []record
	err := c.each(ctx, query, func(names []string, cells []sql.RawBytes) {
		records = append(records, newRecord(names, cells))
	})
	return records, err
}

// row returns a query's first row, or nil if it has none.
func (c *session) row(ctx context.Context, query string) (record, error) {
	records, err := c.rows(ctx, query)
	if len(records) == 0 {
		return nil, err
	}
	return records[0], err
}

// Close ends the session, which rolls back an open transaction.
func (c *session) Close() error {
	// This only hands the connection back, and fails if it is already broken.
	_ = c.conn.Close()
	return c.db.Close()
}

// link holds a session to the server last asked for, so that a channel needs
// one connection however many shards a job has.
type link struct {
	// setUp, if set, finishes each new session.
	setUp func(context.Context, *session) error
	// adjust, if set, changes a copy of the address, which must have been chosen.
	adjust  func(*address)
	server  *server
	session *session
}

func (l *link) to(ctx context.Context, s *server) (*session, error) {
	if l.server == s {
		return l.session, nil
	}
	if err := l.Close(); err != nil {
		return nil, err
	}
	c, err := l.open(ctx, s)
	if err != nil {
		return nil, err
	}
	if l.setUp != nil {
		if err := l.setUp(ctx, c); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", c, err), c.Close())
		}
	}
	l.server, l.session = s, c
	return c, nil
}

func (l *link) open(ctx context.Context, s *server) (*session, error) {
	if l.adjust == nil {
		return s.connect(ctx)
	}
	a := *s.chosen
	a.config = a.config.Clone()
	l.adjust(&a)
	return s.open(ctx, &a)
}

// Close ends the session, if there is one. The link can be used again.
func (l *link) Close() error {
	c := l.session
	l.server, l.session = nil, nil
	if c == nil {
		return nil
	}
	return c.Close()
}
