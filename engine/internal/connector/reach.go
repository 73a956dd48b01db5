package connector

import (
	"errors"
	"slices"
	"sync"
)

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

// HighestGeneration asks a server and its standbys at once. It fails only if none answers.
func HighestGeneration[A any](addresses []A, ask func(A) (int64, error)) (int64, error) {
	generations, failures := make([]int64, len(addresses)), make([]error, len(addresses))
	var all sync.WaitGroup
	for i, a := range addresses {
		all.Go(func() { generations[i], failures[i] = ask(a) })
	}
	if all.Wait(); !slices.Contains(failures, nil) {
		return 0, errors.Join(failures...)
	}
	return slices.Max(generations), nil
}
