package channel

import (
	"context"
	"sync"
	"time"
)

const (
	// stride is how much of a rate the batches of all channels hold together,
	// which keeps a slow job smooth.
	stride = 100 * time.Millisecond
	// catchUp is how much unused time a throttle gives back after a pause.
	catchUp = 500 * time.Millisecond
)

// Gate holds batches to some rate, as a [Throttle] does.
type Gate interface {
	Wait(ctx context.Context, rows, bytes int) error
	Batch(rows, bytes, channels int) (int, int)
}

// Throttle holds all of a job's channels to one rate of rows and one of bytes.
// It starts with no allowance, so n rows at r a second take n/r seconds, however
// small n is.
type Throttle struct {
	// outer hold it too.
	outer []Gate

	mu          sync.Mutex
	rows, bytes float64
	// changed is closed when the rates do.
	changed chan struct{}
	// paid is when everything admitted so far will have been earned.
	paid time.Time
	// gate is nil, or is closed when the pause ends.
	gate chan struct{}
}

// NewThrottle returns a Throttle for the given rates a second, where 0 is no limit.
func NewThrottle(rows, bytes float64) *Throttle {
	return &Throttle{rows: rows, bytes: bytes, changed: make(chan struct{})}
}

// Under has t wait at another gate too, unless that is nil, and returns t.
func (t *Throttle) Under(outer Gate) *Throttle {
	if outer != nil {
		t.outer = append(t.outer, outer)
	}
	return t
}

// SetRates takes effect at once, for the batches that are waiting too.
func (t *Throttle) SetRates(rows, bytes float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rows != t.rows || bytes != t.bytes {
		close(t.changed)
		t.rows, t.bytes, t.changed, t.paid = rows, bytes, make(chan struct{}), time.Time{}
	}
}

// Batch lowers the bounds of a batch to suit the rates.
func (t *Throttle) Batch(rows, bytes, channels int) (int, int) {
	for _, outer := range t.outer {
		rows, bytes = outer.Batch(rows, bytes, channels)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	share := func(bound int, rate float64) int {
		if rate == 0 {
			return bound
		}
		return int(max(1, min(float64(bound), rate*stride.Seconds()/float64(channels))))
	}
	return share(rows, t.rows), share(bytes, t.bytes)
}

// Pause makes every Wait that begins block until Resume.
func (t *Throttle) Pause() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gate == nil {
		t.gate = make(chan struct{})
	}
}

// Resume ends a pause, if there is one.
func (t *Throttle) Resume() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gate != nil {
		close(t.gate)
		t.gate = nil
	}
}

// Wait blocks until a batch of the given size has been earned.
func (t *Throttle) Wait(ctx context.Context, rows, bytes int) error {
	t.mu.Lock()
	gate := t.gate
	t.mu.Unlock()
	if gate != nil {
		select {
		case <-gate:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// owed is the part of the batch that is yet to be earned.
	for owed := 1.0; owed > 0; {
		until, price, changed := t.reserve(owed, rows, bytes)
		if price == 0 {
			break
		}
		select {
		case <-time.After(time.Until(until)):
			owed = 0
		case <-changed:
			owed *= min(1, float64(time.Until(until))/float64(price))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for _, outer := range t.outer {
		if err := outer.Wait(ctx, rows, bytes); err != nil {
			return err
		}
	}
	return nil
}

func (t *Throttle) reserve(part float64, rows, bytes int) (until time.Time, price time.Duration, changed <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if price = time.Duration(part * float64(max(cost(rows, t.rows), cost(bytes, t.bytes)))); price == 0 {
		return until, 0, nil
	}
	if now := time.Now(); t.paid.IsZero() {
		t.paid = now
	} else if oldest := now.Add(-catchUp); t.paid.Before(oldest) {
		t.paid = oldest
	}
	t.paid = t.paid.Add(price)
	return t.paid, price, t.changed
}

func cost(n int, rate float64) time.Duration {
	if rate == 0 {
		return 0
	}
	const century = 100 * 365 * 24 * time.Hour // keeps an absurd rate from overflowing
	return time.Duration(min(float64(n)/rate*float64(time.Second), float64(century)))
}
