// Package pause waits in a way that can be cancelled.
package pause

import (
	"context"
	"time"
)

// For returns after d, or sooner with the error of ctx.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
