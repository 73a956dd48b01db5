package connector

import "errors"

// NeverReached is why a server has not answered once. A wrong address is far
// likelier than a restart, so it is no [ErrInterrupted].
type NeverReached struct {
	Err error
	// Lost says that Err would be one otherwise, and makes it an [ErrUnanswered].
	Lost bool
}

func (e NeverReached) Error() string { return e.Err.Error() }

func (e NeverReached) Unwrap() error { return e.Err }

// Is is for [errors.Is].
func (e NeverReached) Is(target error) bool { return target == ErrUnanswered && e.Lost }

// WasNeverReached reports whether err wraps a [NeverReached].
func WasNeverReached(err error) bool { return errors.As(err, new(NeverReached)) }
