package mysql

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// Log follows the binlog of a primary, or of one of its standbys.
type Log struct {
	options *job.SQLReader
	env     connector.Env
	// server's candidates are the primary and then its standbys. Its own choice is not used.
	server    *server
	heartbeat job.Heartbeat
	// choosing lets one caller at a time look for a server.
	choosing sync.Mutex
	finder   finder

	// mu guards the rest.
	mu sync.Mutex
	// current is the server in use, or nil until one has answered.
	current *address
	// settled says that a position has had its say in that choice.
	settled bool
	// failures are current's in a row, and failed is when the last was counted.
	failures int
	failed   time.Time
	// idle is a session that [Log.use] has left, or nil.
	idle *session
	// collations are the server's by number, once asked for.
	collations map[uint16]collationName
}

// NewLog checks r's options and connects to nothing.
func NewLog(r job.Reader, env connector.Env) (*Log, error) {
	if r.SQL == nil || len(r.SQL.Connections) != 1 {
		return nil, errors.New("a binlog is followed through exactly one connection")
	}
	l := &Log{options: r.SQL, env: env}
	if env.Follow != nil {
		l.heartbeat = env.Follow.Heartbeat
	}
	var err error
	if l.server, err = newServer(r.SQL.Connections[0].Endpoint, r.SQL.Session, env.Log); err != nil {
		return nil, err
	}
	for _, a := range l.server.candidates {
		if r.SQL.AsStored {
			a.zeroDates = keepZeroDates
		}
	}
	return l, nil
}

// inUse returns the server in use, or nil until one has answered.
func (l *Log) inUse() *address {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

// connect opens a new session to the server in use.
func (l *Log) connect(ctx context.Context) (*session, error) {
	if err := l.choose(ctx); err != nil {
		return nil, err
	}
	a := l.inUse()
	c, err := l.server.open(ctx, a)
	if err == nil {
		l.answered(a)
	} else if ctx.Err() == nil && interrupted(err) {
		l.missed(ctx, a, err)
	}
	return c, passing(ctx, err)
}

// use runs work on a session that is kept for the next. work may call use. If the
// connection fails, the error is a [connector.ErrInterrupted].
func (l *Log) use(ctx context.Context, work func(*session) error) (err error) {
	c := l.swapIdle(nil)
	if c != nil && (c.address != l.inUse() || !l.alive(ctx, c)) {
		_ = c.Close() // it has changed nothing
		c = nil
	}
	if c == nil {
		if c, err = l.connect(ctx); err != nil {
			return err
		}
	}
	if err = work(c); err == nil || ctx.Err() == nil && !interrupted(err) {
		c = l.swapIdle(c)
	}
	if c != nil {
		_ = c.Close()
	}
	if errors.Is(err, connector.ErrInterrupted) {
		return err
	}
	return passing(ctx, err)
}

// alive keeps a session whose link has gone silent from holding up its next user for good.
func (l *Log) alive(ctx context.Context, c *session) bool {
	ctx, cancel := context.WithTimeout(ctx, l.patience(c.address))
	defer cancel()
	return c.conn.PingContext(ctx) == nil
}

func (l *Log) swapIdle(c *session) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	c, l.idle = l.idle, c
	return c
}

// Endpoint implements [connector.Locator].
func (l *Log) Endpoint() job.Endpoint {
	endpoint := l.options.Connections[0].Endpoint
	a := l.inUse()
	if a == nil {
		a = l.server.candidates[0]
	}
	for _, raw := range endpoint.URLs {
		if same, _ := parseURL(raw, endpoint); len(same) == 1 && same[0].String() == a.String() && same[0].parameters == a.parameters {
			endpoint.URLs = []string{raw}
			return endpoint
		}
	}
	alone := fmt.Sprintf("mysql://%s/%s?%s", a.config.Addr, url.PathEscape(a.config.DBName), a.parameters)
	return job.Endpoint{URLs: []string{strings.TrimSuffix(alone, "?")}, User: a.config.User, Password: a.config.Passwd, Site: endpoint.Site}
}

// Close ends the log's own sessions. A tail is closed by itself.
func (l *Log) Close() error {
	l.finder.close()
	if c := l.swapIdle(nil); c != nil {
		return c.Close()
	}
	return nil
}
