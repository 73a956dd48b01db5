package connector

import (
	"errors"
	"slices"
	"sync"
)

// Succeed returns the token that a [Ledger] claims with where the job has stored, or [ErrFenced].
func (e Env) Succeed(stored Token) (Token, error) {
	switch {
	case e.Token == nil:
		return Token{Generation: stored.Generation + 1}, nil
	case e.Token.Compare(stored) < 0:
		return Token{}, ErrFenced
	default:
		return *e.Token, nil
	}
}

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
