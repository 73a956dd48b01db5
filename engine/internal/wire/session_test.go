package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

func pair(t *testing.T) (near, far *Session) {
	a, b := net.Pipe()
	near, far = Dialled(a, "far", time.Minute), Accepted(b, "near", time.Minute)
	near.Serve()
	far.Serve()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestACallKeepsBytesAndTheErrorsThatSteerARun(t *testing.T) {
	near, far := pair(t)
	const echo = Method[string, string]("echo")
	echo.Handle(far, func(_ context.Context, text string) (string, error) {
		return text, fmt.Errorf("read %d bytes: %w", len(text), connector.ErrSnapshotLost)
	})
	got, err := echo.Call(t.Context(), near, "\xff\x00")
	if got != "\xff\x00" || !errors.Is(err, connector.ErrSnapshotLost) || errors.Is(err, ErrLost) || err.Error() != "read 2 bytes: the snapshot is lost" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestJSONTellsEmptyFromNil(t *testing.T) {
	near, far := pair(t)
	type options struct {
		List []int
		Text *string
	}
	const echo = Method[JSON[options], JSON[options]]("echo")
	echo.Handle(far, func(_ context.Context, o JSON[options]) (JSON[options], error) { return o, nil })
	got, err := echo.Call(t.Context(), near, JSON[options]{options{[]int{}, new("")}})
	if err != nil || got.Value.List == nil || got.Value.Text == nil {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestAHandlerEndsWithItsCaller(t *testing.T) {
	near, far := pair(t)
	const wait = Method[None, None]("wait")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	wait.Handle(far, func(ctx context.Context, _ None) (None, error) {
		cancel()
		<-ctx.Done()
		close(ended)
		return false, ctx.Err()
	})
	if _, err := wait.Call(ctx, near, false); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	<-ended
}

func TestASilentPeerIsLost(t *testing.T) {
	a, b := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, b) }()
	s := Dialled(a, "the frozen one", 80*time.Millisecond)
	defer s.Close()
	if _, err := Method[None, None]("any").Call(t.Context(), s, false); !errors.Is(err, ErrLost) || errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
}

func TestASessionThatEndsIsLostToItsCallers(t *testing.T) {
	for range 200 {
		near, far := pair(t)
		const wait = Method[None, None]("wait")
		wait.Handle(far, func(ctx context.Context, _ None) (None, error) {
			far.end(ErrLost)
			return false, ctx.Err()
		})
		if _, err := wait.Call(t.Context(), near, false); !errors.Is(err, ErrLost) {
			t.Fatal(err)
		}
	}
}

func TestASessionHasEndedOnceItsShutdownIsReported(t *testing.T) {
	for range 50 {
		near, _ := pair(t)
		_ = near.mux.Close()
		if _, err := near.Open(t.Context(), "any"); !errors.Is(err, ErrLost) || near.Context().Err() == nil {
			t.Fatalf("got %v, and the session's context says %v", err, near.Context().Err())
		}
	}
}
