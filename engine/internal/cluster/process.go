package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/peer"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// process is a task on this worker. The node's lock guards load.
type process struct {
	*task.Process
	// paced says that it moves rows which count against the worker's rates.
	paced bool
	load  task.Load
}

// start runs a request, which has a Post. The caller reads all its events, and then calls forget.
func (n *node) start(ctx context.Context, r task.Request) (*process, error) {
	post := r.Post
	if err := n.fetchModules(ctx, n.dirs.modules, post.Shelf, post.Modules); err != nil {
		return nil, err
	}
	p := &process{paced: r.Kind != task.Survey && post.Role != task.Link}
	if p.paced && (post.Role != task.Hand || len(r.Spec.Sites()) > 0) {
		limited, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		n.findPeers(limited)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.processes[p] = true
	r.CacheDir, r.Patience = n.dirs.cache, 0
	post.Host = task.Host{ID: n.card.ID, Identity: n.identity, ModuleDir: n.dirs.modules, Socket: post.Socket, Ticket: post.Ticket, Surroundings: n.surroundings()}
	var err error
	if p.Process, err = task.Start(n.lasting, r, n.dirs.scratch); err != nil {
		delete(n.processes, p)
		return nil, err
	}
	n.brief()
	return p, nil
}

func (n *node) forget(p *process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.processes, p)
	n.brief()
}

// surroundings divides the worker's rates evenly. The caller holds the lock.
func (n *node) surroundings() task.Surroundings {
	paced := 0.0
	for p := range n.processes {
		if p.paced {
			paced++
		}
	}
	return task.Surroundings{Peers: n.peers, Pace: task.Rates{Rows: n.options.Pace.Rows / max(paced, 1), Bytes: n.options.Pace.Bytes / max(paced, 1)}}
}

// brief tells each process how things stand. The caller holds the lock.
func (n *node) brief() {
	now := n.surroundings()
	for p := range n.processes {
		p.Tell(task.Control{Surroundings: &now})
	}
}

func (n *node) weigh(p *process, now task.Load) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rows, n.bytes, p.load = n.rows+now.Rows-p.load.Rows, n.bytes+now.Bytes-p.load.Bytes, now
}

// full reports whether it should take no more.
func (n *node) full() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.processes) >= n.options.MaxTasks
}

// accept serves other workers until the listener is closed.
func (n *node) accept(listener net.Listener) {
	var serving sync.WaitGroup
	defer serving.Wait()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			_ = pause.For(n.leaving, 100*time.Millisecond) // as when it is out of files
			continue
		}
		serving.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(n.leaving, func() { _ = conn.Close() })()
			// A probe of the port only connects.
			if err := n.assist(conn); err != nil && !errors.Is(err, io.EOF) && n.leaving.Err() == nil {
				n.log.Warn(fmt.Sprintf("refuses %s: %v", conn.RemoteAddr(), err))
			}
		})
	}
}

// assist gives another worker's run a process here, and carries the bytes between the two.
func (n *node) assist(conn net.Conn) error {
	call, err := n.identity.Accept(n.leaving, conn)
	if err != nil {
		return err
	}
	var r task.Request
	if err := decodeRequest(call.Body, &r); err != nil {
		return errors.Join(err, call.Answer(err))
	}
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return errors.Join(err, call.Answer(err))
	}
	defer socket.Close()
	p, err := n.admit(call, r, socket.Addr().String())
	if err != nil {
		return errors.Join(err, call.Answer(err))
	}
	defer n.forget(p)
	n.log.Info(fmt.Sprintf("assists a run from %s, as a %s", conn.RemoteAddr(), r.Post.Role))
	var carrying sync.WaitGroup
	defer carrying.Wait()
	carrying.Go(func() {
		defer p.Kill()
		if call.Answer(nil) == nil {
			carry(call, socket, r.Post.Ticket)
		}
	})
	for e := range p.Events {
		if e.Load != nil {
			n.weigh(p, *e.Load)
		}
	}
	_, _ = socket.Close(), conn.Close() // so that carry ends
	return nil
}

func (n *node) admit(call peer.Call, r task.Request, socket string) (*process, error) {
	switch post := cmp.Or(r.Post, &task.Post{}); {
	case post.Role == task.Owner || r.Spec == nil:
		return nil, errors.New("only Temporal gives a worker a run")
	case call.Far == (post.Role == task.Hand):
		return nil, errors.New("a hand is for its own site, and rows cross sites only for a certificate")
	case post.Role == task.Hand && n.full(): // without the others, two full sites could wait for each other
		return nil, errors.New("it is at its --max-tasks")
	}
	r.Post.Socket, r.Post.Ticket = socket, rand.Text()
	return n.start(n.leaving, r)
}

// carry waits for the process, which alone knows the ticket, and ends when either side does.
func carry(far net.Conn, socket *net.TCPListener, ticket string) {
	for {
		near, err := socket.Accept()
		if err != nil {
			return
		}
		shown := make([]byte, len(ticket))
		_ = near.SetReadDeadline(time.Now().Add(time.Second)) // if this fails, so does the read
		if _, err := io.ReadFull(near, shown); err != nil || string(shown) != ticket || near.SetReadDeadline(time.Time{}) != nil {
			_ = near.Close()
			continue
		}
		var copying sync.WaitGroup
		for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
			copying.Go(func() {
				_, _ = io.Copy(way[0], way[1]) // each end sees for itself that the other is lost
				_, _ = near.Close(), far.Close()
			})
		}
		copying.Wait()
		return
	}
}
