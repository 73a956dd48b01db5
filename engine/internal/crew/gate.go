package crew

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

type size struct{ Rows, Bytes int }

// wait answers with the largest batch that suits one channel at the present rates.
const wait = wire.Method[size, size]("wait")

// LendGate lets the other end of a session wait at a gate.
func LendGate(s *wire.Session, gate channel.Gate) {
	wait.Handle(s, func(ctx context.Context, batch size) (most size, err error) {
		err = gate.Wait(ctx, batch.Rows, batch.Bytes)
		most.Rows, most.Bytes = gate.Batch(math.MaxInt32, math.MaxInt32, 1)
		return most, err
	})
}

// FarGate is the gate that the other end of a session has lent, so that one rate holds for both.
type FarGate struct {
	session *wire.Session
	latest  atomic.Pointer[answer]
	asking  atomic.Bool
}

type answer struct {
	most size
	at   time.Time
}

// trusted is how long a gate with no rates is taken to stay open. It is asked again well before that, with no batch waiting for the answer.
const trusted = time.Second

// BorrowGate waits out any pause, and learns the rates.
func BorrowGate(ctx context.Context, s *wire.Session) (*FarGate, error) {
	g := &FarGate{session: s}
	return g, g.ask(ctx, size{})
}

// Wait implements [channel.Gate].
func (g *FarGate) Wait(ctx context.Context, rows, bytes int) error {
	latest := g.latest.Load()
	age := time.Since(latest.at)
	if latest.most != (size{math.MaxInt32, math.MaxInt32}) || age > trusted {
		return g.ask(ctx, size{rows, bytes})
	}
	if age > trusted/4 && !g.asking.Swap(true) {
		go func() { _ = g.ask(g.session.Context(), size{}); g.asking.Store(false) }() // it ends with the session, and the next batch meets any error
	}
	return nil
}

func (g *FarGate) ask(ctx context.Context, batch size) error {
	most, err := wait.Call(ctx, g.session, batch)
	if err == nil {
		g.latest.Store(&answer{most, time.Now()})
	}
	return err
}

// Batch implements [channel.Gate].
func (g *FarGate) Batch(rows, bytes, channels int) (int, int) {
	most := g.latest.Load().most
	share := func(bound, most int) int {
		if most == math.MaxInt32 {
			return bound
		}
		return max(1, min(bound, most/channels))
	}
	return share(rows, most.Rows), share(bytes, most.Bytes)
}
