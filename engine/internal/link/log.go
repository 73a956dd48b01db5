package link

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

const (
	askCheck    = call[none, *connector.Site]("link.check")
	askIdentify = call[none, connector.Site]("link.identify")
	askInstall  = call[none, none]("link.install")
	askLocate   = call[job.Start, connector.Position]("link.locate")
	askDefine   = call[survey, surveyed]("link.define")
	askFind     = call[search, found]("link.find")
	askRequest  = call[request, int]("link.request")
	askTail     = call[tailStart, status]("link.tail")
)

type survey struct {
	At      connector.Position
	History []connector.Entry
	Wanted  quiz[string, bool]
}

type surveyed struct {
	Entries []connector.Entry
	Guessed quiz[string, bool]
	Site    *connector.Site
}

type search struct {
	Table  *connector.LogTable
	Schema *hostabi.Schema
	Keys   []byte
}

type found struct {
	Places []int
	Rows   []byte
}

type request struct {
	Table *connector.LogTable
	Keys  [][]string
}

// recently is how long an answer is given again. A pipeline asks the same several times as it starts, and each would cost a round trip.
const recently = 2 * time.Second

// recent is what the log has said since anything that may move it to another server.
type recent struct {
	until time.Time
	site  *connector.Site
	// complete, if set, is a history that lacked nothing.
	complete *survey
}

// nearLog stands in for a [connector.Log].
type nearLog struct {
	*remote
	// local answers what needs no server.
	local connector.Log

	state  sync.Mutex
	recent recent
	// databases are all that it has been asked about.
	databases map[string]bool
	// tails has the far end of each that is open.
	tails map[*tail]*instance
}

// Log implements [connector.Sites].
func (s *Sites) Log(r job.Reader, env connector.Env) (connector.Log, error) {
	env.Sites = nil
	local, err := kinds.NewLog(r, env)
	if err != nil {
		return nil, err
	}
	l := &nearLog{local: local, databases: map[string]bool{}, tails: map[*tail]*instance{}}
	l.remote = s.remote(r.Site(), env.Log, func() *recipe {
		return &recipe{Reader: startingAt(r, l.Endpoint()), Env: portable(env), Log: true}
	})
	return l, nil
}

// startingAt turns a reader's URLs so that a log which is made anew goes on with the standby that the last had moved to.
func startingAt(r job.Reader, inUse job.Endpoint) job.Reader {
	c := r.SQL.Connections[0]
	if at := slices.IndexFunc(c.URLs, func(url string) bool { return slices.Contains(inUse.URLs, url) }); at > 0 {
		c.URLs, r.SQL = slices.Concat(c.URLs[at:], c.URLs[:at]), new(*r.SQL)
		r.SQL.Connections = []job.Connection{c}
	}
	return r
}

// Covers implements [connector.Locator].
func (l *nearLog) Covers(a, b connector.Position) bool { return l.local.Covers(a, b) }

// Tables implements [connector.Historian].
func (l *nearLog) Tables(history []connector.Entry) ([]*connector.LogTable, error) {
	return l.local.Tables(history)
}

// InstallSQL implements [connector.Installer].
func (l *nearLog) InstallSQL() []string { return l.local.InstallSQL() }

// Endpoint implements [connector.Locator].
func (l *nearLog) Endpoint() job.Endpoint {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.local.Endpoint()
	if l.endpoint != nil {
		e = *l.endpoint
	}
	e.Site = l.site
	return e
}

func (l *nearLog) remember(r recent) {
	l.state.Lock()
	defer l.state.Unlock()
	l.recent, l.recent.until = r, time.Now().Add(recently)
}

func (l *nearLog) recall() recent {
	l.state.Lock()
	defer l.state.Unlock()
	if time.Now().After(l.recent.until) {
		l.recent = recent{}
	}
	return l.recent
}

// Check implements [connector.Log].
func (l *nearLog) Check(ctx context.Context) error {
	site, err := askCheck.ask(ctx, l.remote, none{})
	l.remember(recent{site: site})
	return err
}

// Identify implements [connector.Locator].
func (l *nearLog) Identify(ctx context.Context) (connector.Site, error) {
	if site := l.recall().site; site != nil {
		return *site, nil
	}
	return askIdentify.ask(ctx, l.remote, none{})
}

// Install implements [connector.Installer].
func (l *nearLog) Install(ctx context.Context) error {
	defer l.remember(recent{})
	_, err := askInstall.ask(ctx, l.remote, none{})
	return err
}

// Locate implements [connector.Locator].
func (l *nearLog) Locate(ctx context.Context, start job.Start) (connector.Position, error) {
	defer l.remember(recent{})
	return askLocate.ask(ctx, l.remote, start)
}

// tracked returns what tracks says of every database that is known, or has one of tables.
func (l *nearLog) tracked(tracks func(string) bool, tables []*connector.LogTable) quiz[string, bool] {
	l.state.Lock()
	for _, t := range tables {
		l.databases[t.Name.Database] = true
	}
	answers := maps.Clone(l.databases)
	l.state.Unlock()
	for database := range answers {
		answers[database] = tracks(database)
	}
	return answers
}

// Define implements [connector.Historian].
func (l *nearLog) Define(ctx context.Context, at connector.Position, history []connector.Entry, wanted func(string) bool) ([]connector.Entry, error) {
	tables, err := l.Tables(history)
	if err != nil {
		return nil, err
	}
	q := survey{at, slices.Clone(history), l.tracked(wanted, tables)}
	if reflect.DeepEqual(&q, l.recall().complete) {
		return nil, nil
	}
	for {
		a, err := askDefine.ask(ctx, l.remote, q)
		if !q.Wanted.mark(a.Guessed, wanted) {
			continue
		}
		l.state.Lock()
		maps.Copy(l.databases, q.Wanted)
		l.state.Unlock()
		learnt := recent{site: a.Site}
		if err == nil && len(a.Entries) == 0 {
			learnt.complete = &q
		}
		l.remember(learnt)
		return a.Entries, err
	}
}

// Find implements [connector.Finder].
func (l *nearLog) Find(ctx context.Context, t *connector.LogTable, keys, out *hostabi.Batch) ([]int, error) {
	var e encoder
	e.rows(keys, 0)
	a, c, err := askFind.begin(ctx, l.remote, search{t, keys.Schema, e.bytes})
	if err != nil {
		return nil, err
	} else if c.close(); l.tailedElsewhere(c.with) {
		return nil, broken(ctx, l.site, wire.ErrLost)
	}
	first, in := out.Rows, decoder{rest: a.Rows}
	in.rows(out)
	for i, at := range a.Places {
		if at >= out.Rows-first {
			in.fail()
		} else if at >= 0 {
			a.Places[i] += first
		}
	}
	if in.err != nil || len(a.Places) != keys.Rows {
		return nil, broken(ctx, l.site, errMalformed)
	}
	return a.Places, nil
}

// tailedElsewhere reports whether an open tail is from before a cut. A new far end may be at a standby which lacks what that has given.
func (l *nearLog) tailedElsewhere(answering *instance) bool {
	l.state.Lock()
	defer l.state.Unlock()
	for _, tailed := range l.tails {
		if tailed != answering {
			return true
		}
	}
	return false
}

// Request implements [connector.Requester].
func (l *nearLog) Request(ctx context.Context, t *connector.LogTable, keys [][]string) (int, error) {
	return askRequest.ask(ctx, l.remote, request{t, keys})
}
