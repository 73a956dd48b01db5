package wire

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// Method is the name of a call that takes a Q and gives an A, which travel as [Stream.Send] has it.
type Method[Q, A any] string

// None stands for no value.
type None bool

type question[Q any] struct{ Value Q }

type answer[A any] struct {
	Value A
	Error *Error
}

// Call costs one round trip. If ctx ends first, so does the handler's.
func (m Method[Q, A]) Call(ctx context.Context, s *Session, q Q) (A, error) {
	var a answer[A]
	stream, err := s.Open(ctx, string(m))
	if err != nil {
		return a.Value, err
	}
	defer stream.Close()
	if err = stream.Send(question[Q]{q}); err == nil {
		err = stream.Receive(&a)
	}
	if err == nil {
		err = a.Error.Err()
	}
	return a.Value, err
}

// Handle has the session answer the call.
func (m Method[Q, A]) Handle(s *Session, handler func(context.Context, Q) (A, error)) {
	s.HandleStreams(string(m), func(stream *Stream) {
		var q question[Q]
		if stream.Receive(&q) != nil {
			return
		}
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		s.working.Go(func() { _, _ = stream.ReadByte(); cancel() }) // nothing more comes, but the caller's end
		a, err := handler(ctx, q.Value)
		if s.ctx.Err() != nil { // the caller is to see a lost session, and not what that has done to the handler
			return
		} else if err := stream.Send(answer[A]{a, Pack(err)}); err != nil {
			_ = stream.Send(answer[A]{Error: Pack(err)}) // if that was not the value's fault, the caller has its own error
		}
	})
}

// JSON carries a value in which nil and empty differ, as a job's options do. Its text must be UTF-8.
type JSON[T any] struct{ Value T }

// GobEncode implements [gob.GobEncoder].
func (j JSON[T]) GobEncode() ([]byte, error) { return json.Marshal(j.Value) }

// GobDecode implements [gob.GobDecoder].
func (j *JSON[T]) GobDecode(text []byte) error { return json.Unmarshal(text, &j.Value) }

// Error is an error on its way. It keeps its text, and which of the errors that steer a run it wraps.
type Error struct {
	Text  string
	Wraps uint32
}

func steering() []error {
	return []error{
		connector.ErrInterrupted, connector.ErrUnanswered, connector.ErrUnknownOutcome, connector.ErrStartAgain, connector.ErrFenced, connector.ErrSnapshotLost,
		connector.ErrContended, connector.ErrNoTable, plugin.ErrConfig, confine.ErrRefused, context.Canceled, context.DeadlineExceeded, ErrLost,
	}
}

// Pack returns nil for nil.
func Pack(err error) *Error {
	if err == nil {
		return nil
	}
	packed := &Error{Text: err.Error()}
	for i, known := range steering() {
		if errors.Is(err, known) {
			packed.Wraps |= 1 << i
		}
	}
	return packed
}

// Err undoes [Pack].
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	return e
}

func (e *Error) Error() string { return e.Text }

func (e *Error) Unwrap() (wrapped []error) {
	for i, known := range steering() {
		if e.Wraps&(1<<i) != 0 {
			wrapped = append(wrapped, known)
		}
	}
	return wrapped
}
