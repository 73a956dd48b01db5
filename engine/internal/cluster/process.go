package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/peer"
	"github.com/millrace-sync/millrace/engine/internal/task"
	"github.com/millrace-sync/millrace/engine/internal/wire"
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
	p := &process{paced: r.Kind != task.Survey && r.Kind != task.Fence && post.Role != task.Link}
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

// takeSeat refuses only a task that counts against --max-tasks. The others are short, or two full sites could wait for each other.
func (n *node) takeSeat(counts bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if counts && n.seats >= n.options.MaxTasks {
		return false
	}
	n.seats++
	return true
}

// busierThanOthers reports whether it has at least two tasks more than another that could own a run of a site.
func (n *node) busierThanOthers(site string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.peers, func(p peer.Card) bool {
		return p.ID != n.card.ID && (site == "" || p.Site == site) && p.Tasks+2 <= n.seats && p.Tasks < p.MaxTasks
	})
}

func (n *node) leaveSeat() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seats--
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
	r, err := n.admit(call)
	if err != nil {
		return errors.Join(err, call.Answer(err))
	}
	defer n.leaveSeat()
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return errors.Join(err, call.Answer(err))
	}
	defer socket.Close()
	r.Post.Socket, r.Post.Ticket = socket.Addr().String(), rand.Text()
	p, err := n.start(n.leaving, r)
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

// admit takes a seat, unless it fails.
func (n *node) admit(call peer.Call) (r task.Request, err error) {
	switch err = decodeRequest(call.Body, &r); {
	case err != nil:
	case r.Post == nil || r.Post.Role == task.Owner || r.Spec == nil:
		err = errors.New("only Temporal gives a worker a run")
	case call.Far == (r.Post.Role == task.Hand):
		err = errors.New("a hand is for its own site, and rows cross sites only for a certificate")
	case !n.takeSeat(r.Post.Role == task.Hand):
		err = errors.New("it is at its --max-tasks")
	}
	return r, err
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
		wire.Splice(near, far)
		return
	}
}
