package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// watch asks the server in use whether it is there, until ctx ends. A machine that has lost
// power closes no connection, so calls would wait on it for many minutes if theirs were not cut.
func (f *targetFailover) watch(ctx context.Context) {
	var l link
	defer l.Close()
	beat := time.NewTicker(f.heartbeat.Interval)
	defer beat.Stop()
	for silences := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-beat.C:
		}
		var at *seat
		f.locked(func() { at = f.current })
		limited, cancel := context.WithTimeout(ctx, cmp.Or(at.bare.chosen.config.Timeout, defaultConnectTimeout))
		c, err := l.to(limited, at.bare)
		if err == nil {
			err = c.conn.PingContext(limited)
		}
		silent := err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) || errors.Is(err, errSilent) || c == nil && !fromServer(err) && interrupted(err)
		if cancel(); err != nil {
			_ = l.Close()
		}
		if silences++; !silent {
			silences = 0
		} else if silences >= f.heartbeat.Failures {
			f.locked(func() { f.doubted = f.doubted || at == f.current && !f.heartbeat.NoSwitch })
			if f.wires.cut(at.bare.chosen.config.Addr) > 0 {
				f.log.Warn(fmt.Sprintf("%s does not answer: its connections are given up", at.server.chosen))
			}
		}
	}
}

// startWatch is called under the lock, once there is a server in use.
func (f *targetFailover) startWatch() {
	if f.stopWatch != nil || f.heartbeat.Interval <= 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f.watch(ctx) })
	f.stopWatch = func() { cancel(); running.Wait() }
}

func (f *targetFailover) close() {
	var stop func()
	if f.locked(func() { stop, f.stopWatch = f.stopWatch, nil }); stop != nil {
		stop()
	}
}

// wires has the address of each open connection.
type wires struct{ open sync.Map }

type wire struct {
	net.Conn
	all *wires
}

// keep notes the connections that dial makes.
func (w *wires) keep(dial connector.Dial) connector.Dial {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c := &wire{conn, w}
		w.open.Store(c, addr)
		return c, nil
	}
}

func (c *wire) Close() error {
	c.all.open.Delete(c)
	return c.Conn.Close()
}

// cut closes the connections to addr, and counts them.
func (w *wires) cut(addr string) (n int) {
	for c, to := range w.open.Range {
		if to == addr {
			_ = c.(*wire).Close()
			n++
		}
	}
	return n
}
