package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// Serve is the far end of a link. It returns once the session has ended, and all that it opened is closed.
func Serve(s *wire.Session) {
	srv := &server{session: s, held: map[int64]*holding{}}
	serveSources(srv)
	serveLogs(srv)
	serveFolders(srv)
	serveTunnels(s)
	s.HandleStreams(closing, func(stream *wire.Stream) {
		var id int64
		if stream.Receive(&id) != nil {
			return
		} else if h := srv.dismiss(id); h != nil {
			<-h.closed
		}
	})
	s.Serve()
	<-s.Context().Done()
	_ = s.Close() // it never fails
	for id := range srv.held {
		srv.dismiss(id)
	}
}

type server struct {
	session *wire.Session
	mu      sync.Mutex
	// held has nil for what is closed, so that a question which was overtaken does not make it again.
	held map[int64]*holding
}

// holding is the far end of a [remote].
type holding struct {
	// users counts the calls in progress, and one more until it is dismissed. The server's mu guards it.
	users  int
	closed chan struct{}
	lines  lines

	making sync.Mutex
	// real is a *farSource, a *farLog or an *attach.Source, once it is made.
	real io.Closer
}

var errClosed = errors.New("it has been closed")

func (s *server) use(id int64) *holding {
	s.mu.Lock()
	defer s.mu.Unlock()
	h, known := s.held[id]
	if !known {
		h = &holding{users: 1, closed: make(chan struct{})}
		s.held[id] = h
	}
	if h != nil {
		h.users++
	}
	return h
}

func (s *server) release(h *holding) {
	s.mu.Lock()
	h.users--
	last := h.users == 0
	s.mu.Unlock()
	if !last {
		return
	} else if h.real != nil {
		_ = h.real.Close() // it has only read
	}
	close(h.closed)
}

// dismiss returns nil if there is no such thing.
func (s *server) dismiss(id int64) *holding {
	s.mu.Lock()
	h := s.held[id]
	s.held[id] = nil
	s.mu.Unlock()
	if h != nil {
		s.release(h)
	}
	return h
}

func (h *holding) make(ctx context.Context, r *recipe) (io.Closer, error) {
	h.making.Lock()
	defer h.making.Unlock()
	if h.real != nil {
		return h.real, nil
	} else if r == nil {
		return nil, errMalformed
	}
	r.Env.Log = slog.New(lineHandler{lines: &h.lines})
	made, err := h.construct(r)
	h.lines.take() // the near end's own constructor has logged the same
	if source, ok := made.(*farSource); ok && err == nil {
		if err = source.restore(ctx, r.Source); err != nil {
			_ = source.Close() // it has read no row
		}
		if errors.Is(err, connector.ErrUnanswered) { // it has answered the last far end, so its address is right
			err = fmt.Errorf("%w: %w", connector.ErrInterrupted, err)
		}
	}
	if err == nil {
		h.real = made
	}
	return h.real, err
}

func (h *holding) construct(r *recipe) (io.Closer, error) {
	switch {
	case r.Source != nil:
		source, err := kinds.NewSource(r.Reader, r.Env)
		return &farSource{Source: source}, err
	case r.Log:
		log, err := kinds.NewLog(r.Reader, r.Env)
		return &farLog{Log: log}, err
	default:
		return attach.OpenSource(r.Folder)
	}
}

// visit is the far end of a call.
type visit struct {
	*talk
	// ctx ends once the near end has closed the talk, or is lost.
	ctx  context.Context
	held *holding
	// then, if a handler sets it, goes on once the answer is sent, or has failed to be.
	then func()

	mu sync.Mutex
	// inbox has what is yet to be heard. It is taken in at once, so that the end is seen even while a send is held up.
	inbox   [][]byte
	arrived chan struct{}
}

// handle has the server answer a call about a T.
func handle[T, Q, A any](s *server, name call[Q, A], handler func(*visit, T, Q) (A, error)) {
	s.session.HandleStreams(string(name), func(stream *wire.Stream) {
		ctx, cancel := context.WithCancel(s.session.Context())
		v := &visit{talk: &talk{stream: stream, ended: ctx.Err}, ctx: ctx, arrived: make(chan struct{}, 1)}
		var listening sync.WaitGroup
		listening.Go(func() { v.listen(); cancel(); v.close() })
		defer listening.Wait()
		defer v.close()
		var q question[Q]
		if v.hear(&q) != nil {
			return
		}
		var a answer[A]
		err := errClosed
		if v.held = s.use(q.ID); v.held != nil {
			defer s.release(v.held)
			var made io.Closer
			made, err = v.held.make(ctx, q.Recipe)
			if real, ok := made.(T); ok {
				a.Made = true
				a.Value, err = handler(v, real, q.Value)
			} else if err == nil {
				err = errMalformed
			}
			a.asides = v.asides(made)
		}
		a.Error = wire.Pack(err)
		if err := v.say(&a); err != nil {
			_ = v.say(&answer[A]{Error: wire.Pack(err)}) // if that was not the value's fault, the caller has its own error
		}
		if v.then != nil {
			v.then()
		}
	})
}

// asides takes what there is to tell of real, which may be nil.
func (v *visit) asides(real any) asides {
	a := asides{Lines: v.held.lines.take()}
	if log, ok := real.(connector.Locator); ok {
		a.Endpoint = new(log.Endpoint())
	}
	return a
}

func (v *visit) listen() {
	for {
		message, err := v.receive(nil)
		if err != nil {
			return
		}
		v.mu.Lock()
		v.inbox = append(v.inbox, message)
		v.mu.Unlock()
		select {
		case v.arrived <- struct{}{}:
		default:
		}
	}
}

// pending reports whether hear would return at once.
func (v *visit) pending() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.inbox) > 0
}

// hear waits for the near end's next message, which is one value.
func (v *visit) hear(pointer any) error {
	for !v.pending() {
		select {
		case <-v.arrived:
		case <-v.ctx.Done():
			return v.ctx.Err()
		}
	}
	v.mu.Lock()
	message := v.inbox[0]
	v.inbox[0], v.inbox = nil, v.inbox[1:]
	v.mu.Unlock()
	return decode(message, pointer)
}
