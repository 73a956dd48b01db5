package testdb

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Relay stands on loopback for the network between two sites. It can be slow, and can be cut.
type Relay struct {
	// Carried counts the bytes, in both directions.
	Carried atomic.Int64

	listener net.Listener
	to       string
	delay    time.Duration
	working  sync.WaitGroup

	mu   sync.Mutex
	open map[net.Conn]bool
	down bool
}

// StartRelay leads to an address, with a round trip that is added to connecting too.
func StartRelay(to string, roundTrip time.Duration) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, to: to, delay: roundTrip / 2, open: map[net.Conn]bool{}}
	r.working.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			r.working.Go(func() { r.join(near) })
		}
	})
	return r, nil
}

// Addr returns host:port.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

func (r *Relay) join(near net.Conn) {
	defer near.Close()
	time.Sleep(2 * r.delay)
	far, err := net.Dial("tcp", r.to)
	if err != nil {
		return
	}
	defer far.Close()
	r.mu.Lock()
	down := r.down
	r.open[near], r.open[far] = true, true
	r.mu.Unlock()
	if !down {
		r.working.Go(func() { r.carry(far, near) })
		r.carry(near, far)
	}
}

// carry holds each packet back by itself, so that delay does not limit the rate.
func (r *Relay) carry(to, from net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	underway := make(chan packet, 1024)
	r.working.Go(func() {
		defer close(underway)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			r.Carried.Add(int64(n))
			underway <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(r.delay)}
		}
	})
	for p := range underway {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
	_ = to.Close()
}

// SetDown cuts every connection and each later one, or lets them through again.
func (r *Relay) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down = down; down {
		for conn := range r.open {
			_ = conn.Close()
		}
		clear(r.open)
	}
}

// Close cuts it for good.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.SetDown(true)
	r.working.Wait()
}
