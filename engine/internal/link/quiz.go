package link

// quiz stands in, at the far end, for a callback that stays at the near one. The far end guesses the answers
// that it has not been given, and says which. If all were right its result holds, and otherwise the call is
// made again. So any number of questions cost one round trip or, mostly, two.
type quiz[Q, A comparable] map[Q]A

// callback answers from the quiz, and adds to guessed what that lacks.
func (known quiz[Q, A]) callback(guessed *quiz[Q, A], guess func(Q) A) func(Q) A {
	*guessed = quiz[Q, A]{}
	return func(q Q) A {
		a, ok := known[q]
		if !ok {
			a = guess(q)
			(*guessed)[q] = a
		}
		return a
	}
}

// mark adds the true answers to what was guessed, and reports whether all of that was right.
func (known quiz[Q, A]) mark(guessed quiz[Q, A], truth func(Q) A) bool {
	right := true
	for q, a := range guessed {
		known[q] = truth(q)
		right = right && known[q] == a
	}
	return right
}

func no[Q any](Q) bool { return false }

// revise asks every question again, and adds to changed the answers that differ.
func (known quiz[Q, A]) revise(changed quiz[Q, A], truth func(Q) A) {
	for q, was := range known {
		if now := truth(q); now != was {
			known[q], changed[q] = now, now
		}
	}
}
