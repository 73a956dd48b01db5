// Package wire is how the processes of one run talk across workers: calls and streams, in both directions, over one connection.
//
// Both ends are the same build, which the workers check as they connect, so messages carry no version.
package wire

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// ErrLost is wrapped by the error of whatever meets a session that has ended. The other end may or may not have acted.
var ErrLost = errors.New("the connection between workers is lost")

// streamWindow is what a stream may have unread. It fills a gigabit at 100 ms of round trip.
const streamWindow = 16 << 20

// Session is one connection. It is safe for concurrent use.
type Session struct {
	// Peer names the other end in messages.
	Peer string

	mux      *yamux.Session
	ctx      context.Context
	end      context.CancelCauseFunc
	handlers sync.Map
	working  sync.WaitGroup
}

// Dialled starts a session on a connection that this end has made. It ends once the other has been silent for patience.
func Dialled(conn io.ReadWriteCloser, peer string, patience time.Duration) *Session {
	return start(yamux.Client, conn, peer, patience)
}

// Accepted is [Dialled] for the other end.
func Accepted(conn io.ReadWriteCloser, peer string, patience time.Duration) *Session {
	return start(yamux.Server, conn, peer, patience)
}

func start(side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), conn io.ReadWriteCloser, peer string, patience time.Duration) *Session {
	config := yamux.DefaultConfig()
	// Its own timeouts would take a slow link that is full for a dead one.
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.StreamOpenTimeout = false, time.Hour, 0
	config.MaxStreamWindowSize, config.LogOutput = streamWindow, io.Discard
	heard := &listening{ReadWriteCloser: conn}
	s := &Session{Peer: peer}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.mux, _ = side(heard, config) // only a wrong config fails
	s.working.Go(func() { s.watch(heard, patience) })
	return s
}

// listening notes that something has arrived.
type listening struct {
	io.ReadWriteCloser
	heard atomic.Bool
}

func (l *listening) Read(p []byte) (int, error) {
	n, err := l.ReadWriteCloser.Read(p)
	l.heard.Store(true)
	return n, err
}

// watch counts ticks rather than time, so that a process which was itself held up does not blame the other.
func (s *Session) watch(conn *listening, patience time.Duration) {
	const ticks = 8
	defer s.mux.Close()
	for silent := 0; silent < ticks; silent++ {
		select {
		case <-s.ctx.Done():
			return
		case <-s.mux.CloseChan():
			s.end(fmt.Errorf("%s: %w", s.Peer, ErrLost))
			return
		case <-time.After(patience / ticks):
		}
		if conn.heard.Swap(false) {
			silent = -1
		}
		s.working.Go(func() { _, _ = s.mux.Ping() }) // its answer counts as any other
	}
	s.end(fmt.Errorf("%s has been silent for %v: %w", s.Peer, patience, ErrLost))
}

// Context ends with the session, and its cause then wraps [ErrLost].
func (s *Session) Context() context.Context { return s.ctx }

// Close ends the session, and waits for its handlers. None of them may call it.
func (s *Session) Close() error {
	s.end(fmt.Errorf("%s: %w", s.Peer, ErrLost))
	s.working.Wait()
	return nil
}

// lost explains an error of the connection.
func (s *Session) lost(ctx context.Context, err error) error {
	if s.mux.IsClosed() { // watch may not have run yet, and whoever tries again must not take this session for a live one
		s.end(fmt.Errorf("%s: %w", s.Peer, ErrLost))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return fmt.Errorf("%s: %w (%v)", s.Peer, ErrLost, err) //nolint:errorlint // an io.EOF here is no end of data
}

// Serve starts to answer the other end, each call on a goroutine of its own. Until then its calls wait.
func (s *Session) Serve() {
	s.working.Go(func() {
		for {
			raw, err := s.mux.AcceptStream()
			if err != nil {
				return
			}
			s.working.Go(func() { s.answer(newStream(s.ctx, s, raw)) })
		}
	})
}

func (s *Session) answer(stream *Stream) {
	defer stream.Close()
	var name string
	if stream.Receive(&name) != nil {
		return
	}
	if handler, ok := s.handlers.Load(name); ok {
		handler.(func(*Stream))(stream)
	}
}

// HandleStreams gives handler each stream that the other end opens under name, and then closes it.
func (s *Session) HandleStreams(name string, handler func(*Stream)) { s.handlers.Store(name, handler) }

// Open starts a stream, with no round trip. It fails once ctx ends. The caller closes it.
func (s *Session) Open(ctx context.Context, name string) (*Stream, error) {
	raw, err := s.mux.OpenStream()
	if err != nil {
		return nil, s.lost(ctx, err)
	}
	stream := newStream(ctx, s, raw)
	if err := stream.Send(name); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

// Stream carries values and bytes, in order. One goroutine may send while another receives.
// Since every exchange says where it ends, the end of a stream is an [ErrLost] too.
type Stream struct {
	ctx     context.Context
	session *Session
	raw     *yamux.Stream
	release func() bool
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func newStream(ctx context.Context, s *Session, raw *yamux.Stream) *Stream {
	stream := &Stream{ctx: ctx, session: s, raw: raw}
	stream.release = context.AfterFunc(ctx, stream.interrupt)
	stream.encoder, stream.decoder = gob.NewEncoder(stream), gob.NewDecoder(stream)
	return stream
}

func (s *Stream) interrupt() { _, _ = s.raw.SetDeadline(time.Now()), s.raw.Close() } // they fail only if it has ended

func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.raw.Read(p)
	if err != nil {
		return n, s.session.lost(s.ctx, err)
	}
	return n, nil
}

// ReadByte keeps gob from reading ahead, so that values and bytes can take turns.
func (s *Stream) ReadByte() (byte, error) {
	var one [1]byte
	_, err := io.ReadFull(s, one[:])
	return one[0], err
}

func (s *Stream) Write(p []byte) (int, error) {
	n, err := s.raw.Write(p)
	if err != nil {
		return n, s.session.lost(s.ctx, err)
	}
	return n, nil
}

// Send writes a value as gob does: text keeps any bytes, but an empty slice, or a pointer to a zero, arrives as nil. See [JSON].
func (s *Stream) Send(v any) error { return s.encoder.Encode(v) }

// Receive reads a value into v, which must be zero.
func (s *Stream) Receive(v any) error { return s.decoder.Decode(v) }

// Close ends both directions here. The other end still gets what was sent.
func (s *Stream) Close() error {
	s.release()
	s.interrupt()
	return nil
}
