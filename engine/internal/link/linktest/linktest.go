// Package linktest has the far ends of links in the test's own process, behind a network that can be slow, or cut.
package linktest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/link"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// Network is loopback TCP. It is safe for concurrent use.
type Network struct {
	roundTrip time.Duration
	working   sync.WaitGroup

	mu    sync.Mutex
	conns []net.Conn
	far   *wire.Session
	dials int
	down  bool
	// budgets are the bytes that the far ends may send before each of the cuts to come.
	budgets []int
}

// New returns one that the test's end cuts. That waits for every far end to close what it has open.
func New(t testing.TB, roundTrip time.Duration) *Network {
	n := &Network{roundTrip: roundTrip}
	t.Cleanup(func() { n.SetDown(true); n.working.Wait() })
	return n
}

// Reach is a [link.Reach], which gives every site a far end.
func (n *Network) Reach(ctx context.Context, site string) (*wire.Session, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down {
		return nil, fmt.Errorf("no worker is at %s: %w", site, wire.ErrLost)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	// The near end and its side of the relay come first, and then the same of the far end.
	var ends [4]net.Conn
	for i := 0; i < len(ends); i += 2 {
		if ends[i], err = new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String()); err != nil {
			return nil, err
		} else if ends[i+1], err = listener.Accept(); err != nil {
			return nil, err
		}
	}
	n.dials, n.conns = n.dials+1, append(n.conns, ends[1], ends[3])
	n.working.Go(func() { n.relay(ends[1], ends[3], func(size int) int { return size }) })
	n.working.Go(func() { n.relay(ends[3], ends[1], n.admit) })
	far := wire.Accepted(ends[2], "the near end", time.Minute)
	n.far = far
	n.working.Go(func() { link.Serve(far) })
	return wire.Dialled(ends[0], site, time.Minute), nil
}

// admit returns how many of some bytes pass before a cut.
func (n *Network) admit(size int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.budgets) == 0 {
		return size
	}
	passed := min(size, n.budgets[0])
	if n.budgets[0] -= passed; passed < size {
		n.budgets = n.budgets[1:]
	}
	return passed
}

func (n *Network) relay(from, to net.Conn, admit func(int) int) {
	type packet struct {
		bytes []byte
		due   time.Time
	}
	travelling := make(chan packet, 4096)
	n.working.Go(func() {
		for p := range travelling {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.bytes) // the other direction finds that it has ended
		}
		_, _ = from.Close(), to.Close()
	})
	defer close(travelling)
	for buffer := make([]byte, 64<<10); ; {
		size, err := from.Read(buffer)
		passed := admit(size)
		if travelling <- (packet{slices.Clone(buffer[:passed]), time.Now().Add(n.roundTrip / 2)}); err != nil || passed < size {
			return
		}
	}
}

// Cut ends the connections that there are.
func (n *Network) Cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		_ = conn.Close()
	}
	n.conns = nil
}

// GiveUp has the last far end close its session, as it does when it hears nothing.
func (n *Network) GiveUp() {
	n.mu.Lock()
	far := n.far
	n.mu.Unlock()
	_ = far.Close()
}

// SetDown cuts, and says whether later connections are refused.
func (n *Network) SetDown(down bool) {
	n.mu.Lock()
	n.down = down
	n.mu.Unlock()
	n.Cut()
}

// CutAfter cuts once for each of budgets, when the far ends have sent so many more bytes.
func (n *Network) CutAfter(budgets ...int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.budgets = budgets
}

// Dials counts the connections so far.
func (n *Network) Dials() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dials
}
