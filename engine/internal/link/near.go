package link

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// call names a question about something that the far end holds. It costs one round trip.
type call[Q, A any] string

type none struct{}

type question[Q any] struct {
	ID int64
	// Recipe comes along until an answer has said that the thing is made.
	Recipe *recipe
	Value  Q
}

type answer[A any] struct {
	Made bool
	asides
	Value A
	Error *wire.Error
}

// asides are what the far end has to tell without being asked.
type asides struct {
	Lines []line
	// Endpoint is that of the server which a log uses.
	Endpoint *job.Endpoint
}

// recipe says how to make a source, a log or a folder, in the state that the near end takes it to be in.
type recipe struct {
	Reader job.Reader
	Env    connector.Env
	Source *plan
	Log    bool
	Folder string
}

// portable returns env without what is this process's own, or a target's.
func portable(env connector.Env) connector.Env {
	env.Log, env.Stdout, env.Sites, env.Marking = nil, nil, nil, nil
	return env
}

// closing is the stream that names something which is no longer needed. The far end ends it once that is closed.
const closing = "link.close"

// remote is something that the far end holds, through any number of cuts.
type remote struct {
	sites  *Sites
	site   string
	log    *slog.Logger
	recipe func() *recipe

	mu  sync.Mutex
	now *instance
	// logged has, for lines that it has logged, the instance that they last came from.
	logged   map[string]*instance
	endpoint *job.Endpoint
}

// instance is a remote for as long as one session lasts.
type instance struct {
	session *wire.Session
	id      int64
	made    atomic.Bool
}

func (i *instance) lost() bool { return i.session.Context().Err() != nil }

func (r *remote) instance(ctx context.Context) (*instance, error) {
	session, err := r.sites.session(ctx, r.site)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.now == nil || r.now.lost() {
		r.now = &instance{session: session, id: r.sites.ids.Add(1)}
	}
	return r.now, nil
}

// Close waits for no answer. The far end closes the real one once no reader or tail of it is open.
func (r *remote) Close() error { return r.closeWithin(0) }

// closeWithin waits at most so long until it has.
func (r *remote) closeWithin(patience time.Duration) error {
	r.mu.Lock()
	last := r.now
	r.now = nil
	r.mu.Unlock()
	if last == nil {
		return nil
	}
	// If any of this fails, the session has ended and taken all with it.
	if stream, err := last.session.Open(last.session.Context(), closing); err == nil {
		defer stream.Close()
		if stream.Send(last.id) == nil && patience > 0 {
			defer time.AfterFunc(patience, func() { _ = stream.Close() }).Stop()
			_, _ = stream.ReadByte()
		}
	}
	return nil
}

// note logs the far end's lines, but for those that it only repeats because it has been made anew.
func (r *remote) note(from *instance, a asides) {
	const remembered = 1024
	for _, l := range a.Lines {
		r.mu.Lock()
		last := r.logged[l.Message]
		if last != nil || len(r.logged) < remembered {
			r.logged[l.Message] = from
		}
		r.mu.Unlock()
		if last == nil || last == from {
			l.write(r.log)
		}
	}
	if a.Endpoint != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.endpoint = a.Endpoint
	}
}

func (s *Sites) remote(site string, log *slog.Logger, recipe func() *recipe) *remote {
	return &remote{sites: s, site: site, log: log, recipe: recipe, logged: map[string]*instance{}}
}

// conversation is a call that goes on after its answer.
type conversation struct {
	*talk
	with *instance
}

// heed ends the conversation if ctx ends before stop is called.
func (c conversation) heed(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, c.close)
}

// begin leaves the conversation open, unless it fails. An answer that the far end has given with an error is returned with it.
func (name call[Q, A]) begin(ctx context.Context, r *remote, value Q) (result A, c conversation, err error) {
	a, c, err := name.exchange(ctx, r, value)
	if err != nil {
		err = broken(ctx, r.site, err)
	} else {
		if a.Made {
			c.with.made.Store(true)
		}
		r.note(c.with, a.asides)
		result, err = a.Value, a.Error.Err()
	}
	if err != nil && c.talk != nil {
		c.close()
		c.talk = nil
	}
	return result, c, err
}

func (name call[Q, A]) exchange(ctx context.Context, r *remote, value Q) (a answer[A], c conversation, err error) {
	if c.with, err = r.instance(ctx); err != nil {
		return a, c, err
	}
	stream, err := c.with.session.Open(c.with.session.Context(), string(name))
	if err != nil {
		return a, c, err
	}
	c.talk = &talk{stream: stream, meter: r.sites}
	stop := c.heed(ctx)
	q := question[Q]{ID: c.with.id, Value: value}
	if !c.with.made.Load() {
		q.Recipe = r.recipe()
	}
	var message []byte
	if err = c.say(&q); err == nil {
		message, err = c.receive(nil)
	}
	if !stop() {
		err = ctx.Err()
	} else if err == nil {
		err = decode(message, &a)
	}
	return a, c, err
}

func (name call[Q, A]) ask(ctx context.Context, r *remote, value Q) (A, error) {
	result, c, err := name.begin(ctx, r, value)
	if err == nil {
		c.close()
	}
	return result, err
}
