// Package oracle reads and writes Oracle databases, on go-ora.
package oracle

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	ora "github.com/sijms/go-ora/v2"
	"github.com/sijms/go-ora/v2/converters"
	"golang.org/x/text/encoding"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// standIn, which only tests set, takes the place of go-ora.
var standIn func(dsn string) (driver.Conn, error)

const (
	defaultConnectTimeout = 30 * time.Second
	defaultFetchRows      = 1024
	// serverPrefix starts the Server of every Place in Oracle.
	serverPrefix = "oracle:"
)

// server is the [driver.Connector] of one endpoint.
type server struct {
	locations []*location
	// session is the job's own statements.
	session   []string
	fetchRows func() int
	// encoding, if set, is what the bytes of text really are.
	encoding encoding.Encoding
	// tunnel, if set, is the way there.
	tunnel connector.Dial

	mu sync.Mutex
	// facts are set by the first connection. All others use the same URL.
	facts *facts
}

type facts struct {
	location *location
	// identity is the same however the database is reached.
	identity string
	// schema is the current one, after the job's session statements.
	schema         string
	text, national *charset
}

func newServer(e job.Endpoint, session []string, log *slog.Logger) (*server, error) {
	s := &server{session: session, fetchRows: func() int { return defaultFetchRows }}
	var faults []error
	for _, text := range e.URLs {
		if l, err := locationOf(text, e, log); err == nil {
			s.locations = append(s.locations, l)
		} else {
			faults = append(faults, fmt.Errorf("the Oracle URL %.200s: %w", job.Redact(text), err))
		}
	}
	if len(s.locations) == 0 {
		return nil, cmp.Or(errors.Join(faults...), errors.New("there is no Oracle URL: "+urlForms))
	}
	for _, fault := range faults {
		log.Warn(fault.Error() + "; it is passed over")
	}
	return s, nil
}

// locationOf reads one of e's URLs. It returns a location beside an error if only the account is at fault.
func locationOf(url string, e job.Endpoint, log *slog.Logger) (*location, error) {
	l, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if len(l.idle) > 0 {
		log.Warn(fmt.Sprintf("these settings of the URL for %s have no effect: %s", l.listeners[0], strings.Join(l.idle, ", ")))
	}
	l.user, l.password = cmp.Or(e.User, l.user), cmp.Or(e.Password, l.password)
	return l, l.checkAccount()
}

func (l *location) checkAccount() error {
	wallet := l.options[optionWallet] != ""
	switch {
	case l.user == "" || l.password == "" && !wallet:
		return errors.New("it needs a user name and a password")
	case wallet && l.authorities != "":
		return errors.New("it has both a wallet and ssl_ca: keep the one that holds the server's authority")
	case wallet && l.password != "" && slices.ContainsFunc(l.listeners, func(to listener) bool { return !to.tls }):
		return errors.New("it has a wallet, but an address that is not TCPS: use TCPS, or add ssl=true")
	}
	return nil
}

func (s *server) known() *facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts
}

// Driver implements [driver.Connector].
func (s *server) Driver() driver.Driver { return ora.GetDefaultDriver() }

// Connect implements [driver.Connector].
func (s *server) Connect(ctx context.Context) (driver.Conn, error) {
	locations, f := s.locations, s.known()
	if f != nil {
		locations = []*location{f.location}
	}
	var faults []error
	for _, l := range locations {
		for _, to := range l.listeners {
			c, err := s.dial(ctx, l, to, f)
			if err == nil {
				return s.start(ctx, c, l, f)
			}
			if to != s.locations[0].listeners[0] { // which the caller names
				err = fmt.Errorf("at %s: %w", to, err)
			}
			if badLogin(err) || ctx.Err() != nil {
				return nil, err
			}
			faults = append(faults, err)
		}
	}
	if f == nil {
		return nil, neverReached(errors.Join(faults...))
	}
	return nil, errors.Join(faults...)
}

func (s *server) dial(ctx context.Context, l *location, to listener, f *facts) (*guarded, error) {
	c := &guarded{wire: &wire{tls: to.tls, tunnel: s.tunnel}}
	connect, err := s.connector(l, to, c.wire, f)
	if err != nil {
		return nil, err
	}
	limit := cmp.Or(l.connectTimeout, defaultConnectTimeout)
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err = c.call(timed, func() error {
		inner, err := connect(timed)
		c.inner, _ = inner.(driverConn)
		return err
	})
	if err == nil {
		return c, nil
	}
	if c.wire.cut(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("no answer in %v: %w", limit, io.ErrUnexpectedEOF)
	}
	return nil, err
}

func (s *server) connector(l *location, to listener, w *wire, f *facts) (func(context.Context) (driver.Conn, error), error) {
	dsn := l.dsn(to, s.fetchRows())
	if standIn != nil {
		return func(context.Context) (driver.Conn, error) { return standIn(dsn) }, nil
	}
	c, _ := ora.NewConnector(dsn).(*ora.OracleConnector)
	c.Dialer(w)
	if l.authorities != "" {
		pem, err := os.ReadFile(l.authorities)
		config := &tls.Config{RootCAs: x509.NewCertPool(), InsecureSkipVerify: l.options[optionVerify] == "false"}
		if err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ssl_ca: %w", cmp.Or(err, errors.New("the file has no certificate in PEM")))
		}
		c.WithTLSConfig(config)
	}
	if f != nil && s.converts(f) {
		table := f.text.table
		if table == nil {
			table = converters.NewStringConverter(f.text.id)
		}
		ora.SetStringConverter(c, strictConverter{table, s.encoding}, nil)
	}
	return c.Connect, nil
}

func (s *server) converts(f *facts) bool { return f.text.table != nil || s.encoding != nil }

// start sets a new connection up. f is nil if it may be the first.
func (s *server) start(ctx context.Context, c *guarded, l *location, f *facts) (_ driver.Conn, err error) {
	first := f == nil
	if err = errors.Join(c.checkProtection(ctx, l), c.setUp(ctx, s.session)); err == nil && first {
		if f, err = readFacts(ctx, c); err == nil {
			f.location = l
			s.mu.Lock()
			s.facts = cmp.Or(s.facts, f)
			s.mu.Unlock()
		}
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	// A converter has to be chosen before the connection that tells which.
	if first && (s.converts(f) || s.known() != f) {
		_ = c.Close()
		return s.Connect(ctx)
	}
	return c, nil
}

// checkProtection is needed because go-ora goes on in the clear if the server does not offer to negotiate.
func (c *guarded) checkProtection(ctx context.Context, l *location) error {
	for option, banner := range map[string]string{optionEncryption: "encryption service adapter", optionIntegrity: "crypto-checksumming service adapter"} {
		if l.options[option] != required {
			continue
		}
		row, err := onlyRow(ctx, c, "SELECT COUNT(*) FROM v$session_connect_info WHERE sid = SYS_CONTEXT('USERENV', 'SID') AND LOWER(network_service_banner) LIKE '%"+banner+"%'")
		if err != nil {
			return fmt.Errorf("see whether %s is on: %w", strings.ToLower(option), err)
		} else if row[0] == "0" {
			return fmt.Errorf("the URL requires %s, and the server has not turned it on", strings.ToLower(option))
		}
	}
	return nil
}

// setUp takes the server's zone, where go-ora has taken this machine's, and makes comparisons exact.
func (c *guarded) setUp(ctx context.Context, session []string) error {
	zone, err := onlyRow(ctx, c, "SELECT TO_CHAR(SYSTIMESTAMP, 'TZH:TZM') FROM dual")
	if err != nil {
		return err
	}
	if _, err := c.ExecContext(ctx, "ALTER SESSION SET TIME_ZONE = "+quoteText(zone[0])+" NLS_CALENDAR = 'GREGORIAN' NLS_SORT = BINARY NLS_COMP = BINARY", nil); err != nil {
		return err
	}
	for _, statement := range session {
		if _, err := c.ExecContext(ctx, runnable(statement), nil); err != nil {
			return fmt.Errorf("session statement %q: %w", statement, err)
		}
	}
	return nil
}

func readFacts(ctx context.Context, q querier) (*facts, error) {
	row, err := onlyRow(ctx, q, `SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), t.value, NLS_CHARSET_ID(t.value), n.value, NLS_CHARSET_ID(n.value),
		g.global_name, SYS_CONTEXT('USERENV', 'DB_UNIQUE_NAME'), SYS_CONTEXT('USERENV', 'INSTANCE_NAME'), SYS_CONTEXT('USERENV', 'SERVER_HOST')
		FROM nls_database_parameters t, nls_database_parameters n, global_name g
		WHERE t.parameter = 'NLS_CHARACTERSET' AND n.parameter = 'NLS_NCHAR_CHARACTERSET'`)
	if err != nil {
		return nil, err
	}
	f := &facts{schema: row[0], text: newCharset(row[1], number(row[2])), national: newCharset(row[3], number(row[4])), identity: serverPrefix + row[5] + "/" + row[6]}
	// Many databases are called ORCL. Only those of a cluster, whose instances have other names, span hosts.
	if strings.EqualFold(row[6], row[7]) {
		f.identity += "@" + row[8]
	}
	return f, nil
}

func onlyRow(ctx context.Context, q querier, query string) ([]string, error) {
	rows, err := q.Texts(ctx, query)
	if len(rows) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s gives no row", query))
	}
	return rows[0], err
}

// Texts serves a connection that is being set up, whose queries have no parameters and give only text.
func (c *guarded) Texts(ctx context.Context, query string, _ ...any) (all [][]string, err error) {
	rows, err := c.QueryContext(ctx, query, nil)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	values := make([]driver.Value, len(rows.Columns()))
	for err = rows.Next(values); err == nil; err = rows.Next(values) {
		row := make([]string, len(values))
		for i, v := range values {
			row[i], _ = v.(string)
		}
		all = append(all, row)
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return nil, err
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
