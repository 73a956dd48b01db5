package link

import (
	"context"
	"errors"
	"net"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// tunnelling is the stream that names an address, is answered with a [dialled], and then carries a connection's bytes.
const tunnelling = "link.tunnel"

// farAddress is a [net.Addr] whose host is looked up at the far end.
type farAddress struct{ Kind, Text string }

func (a farAddress) Network() string { return a.Kind }
func (a farAddress) String() string  { return a.Text }

type dialled struct{ Error *wire.Error }

// tunnel has a pipe between its user and the stream, for the deadlines that drivers set.
type tunnel struct {
	net.Conn
	to farAddress
}

// RemoteAddr is where PostgreSQL's driver sends a cancellation.
func (t tunnel) RemoteAddr() net.Addr { return t.to }

// Tunnel implements [connector.Sites]. To a driver, a cut is a connection that has dropped or is refused.
func (s *Sites) Tunnel(site string) connector.Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		to := farAddress{network, address}
		stream, err := s.dig(ctx, site, to)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		go wire.Splice(far, stream) // it ends with the connection, or with the link
		return tunnel{near, to}, nil
	}
}

func (s *Sites) dig(ctx context.Context, site string, to farAddress) (*wire.Stream, error) {
	var stream *wire.Stream
	var answer dialled
	session, err := s.session(ctx, site)
	if err == nil {
		stream, err = session.Open(session.Context(), tunnelling)
	}
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
		if err = stream.Send(to); err == nil {
			err = stream.Receive(&answer)
		}
		if stop() && err == nil && answer.Error == nil {
			return stream, nil
		}
		_ = stream.Close() // it never fails
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(answer.Error.Err(), confine.ErrRefused):
		return nil, answer.Error
	case answer.Error != nil:
		err = answer.Error
	case !errors.Is(err, wire.ErrLost):
		return nil, broken(ctx, site, err)
	}
	return nil, &net.OpError{Op: "from the site", Net: site, Err: err}
}

func serveTunnels(s *wire.Session) {
	s.HandleStreams(tunnelling, func(stream *wire.Stream) {
		var to farAddress
		if stream.Receive(&to) != nil {
			return
		}
		conn, err := confine.Dial(s.Context(), to.Kind, to.Text)
		_ = stream.Send(dialled{wire.Pack(err)}) // if it fails, so does the first copy
		if err == nil {
			defer context.AfterFunc(s.Context(), func() { _ = conn.Close() })()
			wire.Splice(conn, stream)
		}
	})
}
