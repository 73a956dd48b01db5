package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/link"
	"github.com/millrace-sync/millrace/engine/internal/peer"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// A process that assists another speaks to it just as a task does to its parent, over the stream eventStream of their session.
const eventStream = "events"

// team is a process's dealings with other workers.
type team struct {
	pace  pace
	links *link.Sites
	// early has a channel for each site that is being reached ahead of need.
	early sync.Map
	peers atomic.Pointer[[]peer.Card]
	// owner is the session to the process that this one assists, if any.
	owner *wire.Session

	mu         sync.Mutex
	assistants []*assistant
	// deputies are by site, and stay once they have ended.
	deputies map[string]*assistant
	// cores is for the plugins of this process and its assistants together, and gone what those that have ended have used.
	cores float64
	gone  Figures
	// said has hashes of what has been logged.
	said map[uint64]bool
	seed maphash.Seed
}

// assistant is a process on another worker.
type assistant struct {
	role    Role
	session *wire.Session
	figures atomic.Pointer[Figures]
	// words go to it in order, and ending is set before done is closed.
	words  chan Control
	ending *Ending
	done   chan struct{}
}

// told notes a line of the log, and reports whether it is new.
func (t *team) told(message string) (fresh bool) {
	const remembered = 1 << 16
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.said == nil || len(t.said) == remembered {
		t.said, t.seed = map[uint64]bool{}, maphash.MakeSeed()
	}
	hash := maphash.String(t.seed, message)
	fresh, t.said[hash] = !t.said[hash], true
	return fresh
}

// usage is of this process and its assistants.
func (c *child) usage() Figures {
	used := Figures{MemoryBytes: memoryInUse()}
	used.PluginTime, used.PluginMemoryBytes = c.allowance.Used()
	c.mu.Lock()
	defer c.mu.Unlock()
	if used.PluginTime += c.gone.PluginTime; c.Post != nil && c.Post.Before != nil {
		used.PluginTime += c.Post.Before.PluginTime
	}
	for _, a := range c.assistants {
		f := a.figures.Load()
		used.MemoryBytes, used.PluginMemoryBytes, used.PluginTime = used.MemoryBytes+f.MemoryBytes, used.PluginMemoryBytes+f.PluginMemoryBytes, used.PluginTime+f.PluginTime
	}
	return used
}

func (t *team) assisted() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.assistants) > 0
}

// shareCores divides the plugins' time, anew unless cores is nil, among the processes that run any.
func (c *child) shareCores(cores *float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cores = *cmp.Or(cores, &c.cores)
	running := slices.DeleteFunc(slices.Clone(c.assistants), func(a *assistant) bool { return a.role == Link })
	share := c.cores / float64(1+len(running))
	c.allowance.SetCores(share)
	for _, a := range running {
		a.tell(Control{Rates: &Rates{PluginCores: share}})
	}
}

// tell never waits. One that has long ceased to listen is about to be lost.
func (a *assistant) tell(word Control) {
	select {
	case a.words <- word:
	default:
	}
}

// at returns the other workers of a site, the least loaded first.
func (c *child) at(site string) []peer.Card {
	cards := slices.DeleteFunc(slices.Clone(*c.peers.Load()), func(p peer.Card) bool { return p.Site != site || p.ID == c.Post.ID })
	slices.SortStableFunc(cards, func(a, b peer.Card) int { return cmp.Compare(a.Tasks, b.Tasks) })
	return cards
}

// finder implements [crew.Finder].
type finder struct{ *child }

func (f finder) Candidates() (ids []string) {
	for _, p := range f.at(f.Post.Identity.Site) {
		if p.Tasks < p.MaxTasks && p.Version == f.Post.Identity.Version {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

func (f finder) Summon(ctx context.Context, id string) (*wire.Session, error) {
	for _, p := range f.at(f.Post.Identity.Site) {
		if p.ID == id {
			a, err := f.engage(ctx, p, Hand)
			if err != nil {
				return nil, err
			}
			a.session.Serve()
			return a.session, nil
		}
	}
	return nil, errors.New("it has left")
}

// reachEarly has the round trips of connecting to far sources pass while plugins load. If one fails, reach tries for itself.
func (c *child) reachEarly() {
	for _, p := range c.Spec.Copies {
		site, early := p.Reader.Site(), make(chan *assistant, 1)
		if !c.mine(p) || !c.links.Far(site) {
			continue
		} else if _, begun := c.early.LoadOrStore(site, early); !begun {
			go func() {
				a, _ := c.engageAt(c.ctx, site, Link)
				early <- a
			}()
		}
	}
}

// reach implements [link.Reach].
func (c *child) reach(ctx context.Context, site string) (*wire.Session, error) {
	if early, begun := c.early.LoadAndDelete(site); begun {
		if a := <-early.(chan *assistant); a != nil {
			return a.session, nil
		}
	}
	a, err := c.engageAt(ctx, site, Link)
	if err != nil {
		return nil, err
	}
	return a.session, nil
}

// engageAt fails for good only if every worker of the site refuses.
func (c *child) engageAt(ctx context.Context, site string, role Role) (*assistant, error) {
	var lost, refusal error
	for _, p := range c.at(site) {
		a, err := c.engage(ctx, p, role)
		if err == nil {
			return a, nil
		} else if errors.Is(err, wire.ErrLost) {
			lost = err
		} else {
			refusal = err
		}
	}
	return nil, fmt.Errorf("reach the site %s: %w", site, cmp.Or(lost, refusal, fmt.Errorf("it has no worker: start one with --site %s%.0w", site, wire.ErrLost)))
}

// engage starts a process on another worker. It ends with its session.
func (c *child) engage(ctx context.Context, worker peer.Card, role Role) (*assistant, error) {
	r, p := c.Request, c.Post
	r.Post = &Post{Role: role, Shelf: p.Shelf, Modules: p.Modules, Token: p.Token, Patience: p.Patience, Alone: p.Alone}
	if r.Rates = (Rates{PluginCores: c.Rates.PluginCores}); role == Link {
		r.Post.Modules, r.Spec = nil, &job.Spec{}
	}
	conn, err := p.Identity.Dial(ctx, worker, r)
	if err != nil {
		return nil, err
	}
	a := &assistant{role: role, session: wire.Dialled(conn, "the worker "+worker.Name, p.Patience), words: make(chan Control, 256), done: make(chan struct{})}
	a.figures.Store(&Figures{})
	stream, err := a.session.Open(a.session.Context(), eventStream)
	if err != nil {
		return nil, errors.Join(err, a.session.Close())
	}
	c.log.Debug(fmt.Sprintf("the worker %s joins as a %s", worker.Name, role))
	c.mu.Lock()
	c.assistants = append(c.assistants, a)
	c.mu.Unlock()
	c.shareCores(nil)
	go func() {
		for out := json.NewEncoder(stream); ; {
			select {
			case word := <-a.words:
				_ = out.Encode(word) // its events tell if it is lost
			case <-a.done:
				return
			}
		}
	}()
	go c.hear(a, json.NewDecoder(stream))
	return a, nil
}

// hear passes an assistant's events on, as this process's own.
func (c *child) hear(a *assistant, in *json.Decoder) {
	for a.ending == nil {
		var e Event
		if in.Decode(&e) != nil {
			break
		}
		switch a.ending = e.End; {
		case e.Figures != nil:
			a.figures.Store(e.Figures)
		case e.Dirty != nil:
			c.keep(e.Dirty)
		case e.Sync:
			c.sync(e)
			a.tell(Control{Synced: true})
		// A hand plans as its owner has, and would warn of the same things.
		case e.Output != nil, e.Log != nil && (a.role != Hand || c.told(e.Log.Message)):
			c.say(e)
		}
	}
	// Only a deputy has an end of its own. Any other has met a limit.
	if a.ending != nil && a.role != Deputy {
		c.stop(errors.New(a.ending.Error))
	}
	c.mu.Lock()
	c.assistants = slices.DeleteFunc(c.assistants, func(other *assistant) bool { return other == a })
	c.gone.PluginTime += a.figures.Load().PluginTime
	c.mu.Unlock()
	c.shareCores(nil)
	close(a.done)
	_ = a.session.Close() // it has no error
}
