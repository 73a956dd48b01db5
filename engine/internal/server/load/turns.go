package load

import (
	"context"
	"sync"
)

// Turns bounds how many things of one sort each tenant has at work. Its zero value is ready.
type Turns struct{ semaphores sync.Map }

// Take waits until a tenant has fewer than most, which is the same at each call. Unless it fails, the caller calls done.
func (t *Turns) Take(ctx context.Context, tenant string, most int) (done func(), err error) {
	stored, _ := t.semaphores.LoadOrStore(tenant, make(chan struct{}, most))
	taken := stored.(chan struct{})
	select {
	case taken <- struct{}{}:
		return func() { <-taken }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
