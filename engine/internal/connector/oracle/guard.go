package oracle

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sijms/go-ora/v2/network"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// cancelGrace is how long the server has to answer a cancellation, before the connection is cut.
const cancelGrace = time.Second

// wire dials for go-ora, and keeps the sockets so that a call can be cut short.
type wire struct {
	// tls refuses to send anything in the clear.
	tls    bool
	tunnel connector.Dial

	mu      sync.Mutex
	sockets []net.Conn
}

func (w *wire) DialContext(ctx context.Context, kind, address string) (net.Conn, error) {
	dial := w.tunnel
	if dial == nil {
		dial = confine.Dial
	}
	socket, err := dial(ctx, kind, address)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sockets = append(w.sockets, socket); w.tls {
		return &tlsOnly{Conn: socket}, nil
	}
	return socket, nil
}

func (w *wire) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, socket := range w.sockets {
		_ = socket.Close()
	}
}

// tlsOnly is needed because go-ora drops TLS when a listener redirects it to a TCP address.
type tlsOnly struct {
	net.Conn
	begun bool
}

func (c *tlsOnly) Write(p []byte) (int, error) {
	const handshakeRecord = 22
	if c.begun = c.begun || len(p) > 0 && p[0] == handshakeRecord; !c.begun {
		return 0, errors.New("the listener redirects to an address without TLS: register the database with it by a TCPS address")
	}
	return c.Conn.Write(p)
}

// driverConn is what go-ora's connection offers.
type driverConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
}

// guarded is a go-ora connection whose calls end with their context, and do not panic.
type guarded struct {
	inner driverConn
	wire  *wire
	// broken says that the conversation may be out of step. open says that a transaction is.
	broken, open bool
}

// call runs one call of the driver.
func (c *guarded) call(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer c.watch(ctx)()
	return c.contain(ctx, call)
}

// watch cuts the connection soon after ctx ends, unless stop has been called.
func (c *guarded) watch(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { time.AfterFunc(cancelGrace, c.wire.cut) })
}

func (c *guarded) contain(ctx context.Context, call func() error) (err error) {
	if c.broken {
		return driver.ErrBadConn
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the Oracle driver could not follow the server's answer: %v", p)
		}
		switch e, refused := errors.AsType[*network.OracleError](err); {
		case err == nil:
		case ctx.Err() != nil:
			c.broken, err = true, ctx.Err()
		case refused:
			c.broken, err = lost(err), advised(serverError{e})
		case errors.Is(err, io.EOF):
			c.broken, err = true, fmt.Errorf("the server closed the connection: %w", io.ErrUnexpectedEOF)
		default:
			c.broken = true
		}
	}()
	return call()
}

func (c *guarded) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = c.call(ctx, func() (err error) {
		result, err = c.inner.ExecContext(ctx, query, args)
		return err
	})
	return result, err
}

func (c *guarded) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	r := &guardedRows{conn: c, ctx: ctx}
	if err := c.call(ctx, func() error {
		rows, err := c.inner.QueryContext(ctx, query, args)
		r.driverRows, _ = rows.(driverRows)
		return err
	}); err != nil {
		return nil, err
	}
	r.stop = c.watch(ctx)
	return r, nil
}

// CheckNamedValue lets arrays and go-ora's own types through.
func (c *guarded) CheckNamedValue(*driver.NamedValue) error { return nil }

// Prepare is never called. go-ora's prepared statements keep the types of their first parameters.
func (c *guarded) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }

func (c *guarded) IsValid() bool { return !c.broken }

func (c *guarded) Begin() (driver.Tx, error) {
	t := guardedTx{conn: c}
	err := c.contain(context.Background(), func() (err error) {
		t.inner, err = c.inner.Begin() //nolint:staticcheck // go-ora's BeginTx would tie the commit to a context
		return err
	})
	c.open = err == nil
	return t, err
}

// Close does not log off from an open transaction, which Oracle would commit.
func (c *guarded) Close() error {
	if c.open || c.broken {
		c.wire.cut()
	}
	defer c.wire.cut()
	defer time.AfterFunc(cancelGrace, c.wire.cut).Stop()
	c.broken = false
	_ = c.contain(context.Background(), c.inner.Close)
	c.broken = true
	return nil
}

type guardedTx struct {
	conn  *guarded
	inner driver.Tx
}

func (t guardedTx) Commit() error   { return t.end(t.inner.Commit) }
func (t guardedTx) Rollback() error { return t.end(t.inner.Rollback) }

func (t guardedTx) end(call func() error) error {
	err := t.conn.contain(context.Background(), call)
	t.conn.open = err != nil
	return err
}

// driverRows is what go-ora's result offers.
type driverRows interface {
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeLength
	driver.RowsColumnTypeNullable
	driver.RowsColumnTypePrecisionScale
}

// guardedRows is needed because go-ora fetches with no regard to the query's context.
type guardedRows struct {
	driverRows
	conn *guarded
	ctx  context.Context
	stop func() bool
}

func (r *guardedRows) Next(dest []driver.Value) error {
	ended := false
	err := r.conn.contain(r.ctx, func() error {
		err := r.driverRows.Next(dest)
		if ended = errors.Is(err, io.EOF); ended {
			return nil
		}
		return err
	})
	if ended {
		return io.EOF
	}
	return err
}

func (r *guardedRows) Close() error {
	// The watch has fired, or may yet, if the context has ended.
	if !r.stop() {
		r.conn.broken = true
	}
	if r.conn.broken {
		return nil
	}
	return r.conn.call(context.WithoutCancel(r.ctx), r.driverRows.Close)
}
