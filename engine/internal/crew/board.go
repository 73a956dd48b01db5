package crew

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// Board is how the processes that run one job at different sites keep in step. Each has the whole job, runs
// the pipelines that are its own, and awaits what the others post of theirs. The run's owner keeps it.
type Board struct {
	mine func(job.Copy) bool
	// owner is nil for the owner's own.
	owner *wire.Session

	mu     sync.Mutex
	notes  map[string]*note
	faulty int64
}

type note struct {
	value  []byte
	posted chan struct{}
}

type posting struct {
	Key   string
	Value []byte
}

const (
	post  = wire.Method[posting, wire.None]("board.post")
	await = wire.Method[string, []byte]("board.await")
	count = wire.Method[int64, int64]("board.count")
)

// NewBoard returns the one that the other end of a session has lent or, for nil, a new one.
func NewBoard(mine func(job.Copy) bool, owner *wire.Session) *Board {
	return &Board{mine: mine, owner: owner, notes: map[string]*note{}}
}

// Alone returns a Board for a process that runs every pipeline.
func Alone() *Board { return NewBoard(func(job.Copy) bool { return true }, nil) }

// Lend lets the other end of a session use the board.
func (b *Board) Lend(s *wire.Session) {
	post.Handle(s, func(ctx context.Context, p posting) (wire.None, error) {
		return false, b.Post(ctx, p.Key, json.RawMessage(p.Value))
	})
	await.Handle(s, func(ctx context.Context, key string) ([]byte, error) {
		var value json.RawMessage
		err := b.Await(ctx, key, &value)
		return value, err
	})
	count.Handle(s, b.CountFaulty)
}

// Mine reports whether this process runs a pipeline.
func (b *Board) Mine(c job.Copy) bool { return b.mine(c) }

func (b *Board) note(key string) *note {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notes[key] == nil {
		b.notes[key] = &note{posted: make(chan struct{})}
	}
	return b.notes[key]
}

// Post gives a key its value, which travels as JSON. Each key is posted at most once.
func (b *Board) Post(ctx context.Context, key string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	} else if b.owner != nil {
		_, err = post.Call(ctx, b.owner, posting{key, text})
		return err
	}
	n := b.note(key)
	n.value = text
	close(n.posted)
	return nil
}

// Await reads a key's value into v, once it has one.
func (b *Board) Await(ctx context.Context, key string, v any) error {
	if b.owner != nil {
		text, err := await.Call(ctx, b.owner, key)
		if err != nil {
			return err
		}
		return json.Unmarshal(text, v)
	}
	n := b.note(key)
	select {
	case <-n.posted:
		return json.Unmarshal(n.value, v)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CountFaulty adds to the changes that the job's pipelines could not read or transform, and returns their number.
func (b *Board) CountFaulty(ctx context.Context, more int64) (int64, error) {
	if b.owner != nil {
		return count.Call(ctx, b.owner, more)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.faulty += more
	return b.faulty, nil
}
