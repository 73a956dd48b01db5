package link

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

const (
	askObjects  = call[quiz[ownDatabase, bool], objects]("link.objects")
	askTables   = call[*job.Writer, []table]("link.tables")
	askSince    = call[narrowing, string]("link.since")
	askSnapshot = call[int, none]("link.snapshot")
	askPin      = call[int, connector.Position]("link.pin")
	askSteady   = call[none, bool]("link.steady")
	askPressure = call[none, string]("link.pressure")
	askReader   = call[window, none]("link.reader")
)

type ownDatabase struct{ Own, Database string }

type objects struct {
	Own     string
	Objects []connector.Object
	Guessed quiz[ownDatabase, bool]
}

// table has flags in place of its functions.
type table struct {
	connector.Table
	Defined, Spools bool
}

type narrowing struct {
	Table int
	Mark  string
}

// plan is what a source has been told, and has said, that bears on its later calls.
type plan struct {
	Feeds *job.Writer
	// Tables is nil until they are described.
	Tables []table
	Marks  map[int]string
}

// source stands in for any SQL source. The types around it add what only some kinds can do.
type source struct {
	*remote
	reader job.Reader
	// local never connects.
	local connector.Source

	state   sync.Mutex
	plan    plan
	spooled map[int]bool
	// expected are the tables that are yet to be cut, and cut has the splits that have come ahead of their call.
	expected []int
	cut      map[cutting][]connector.Split
	// moment is the instance that has the snapshot, if there is one. left says that a reader has had to do without.
	moment       *instance
	pinned, left bool
	// readers counts those that are open, and placed has the instance that has begun each table whose splits are by position.
	readers int
	placed  map[int]*instance
}

type (
	databaseSource struct{ *source }
	serverSource   struct{ databaseSource }
	loggedSource   struct{ serverSource }
)

// Source implements [connector.Sites]. What it returns has the optional interfaces that the real one has.
func (s *Sites) Source(r job.Reader, env connector.Env) (connector.Source, error) {
	env.Sites = nil
	local, err := kinds.NewSource(r, env)
	if err != nil {
		return nil, err
	}
	near := &source{reader: r, local: local, spooled: map[int]bool{}, placed: map[int]*instance{}}
	near.plan.Marks = map[int]string{}
	near.remote = s.remote(r.Site(), env.Log, func() *recipe {
		near.state.Lock()
		defer near.state.Unlock()
		plan := near.plan
		plan.Marks = maps.Clone(plan.Marks)
		return &recipe{Reader: r, Env: portable(env), Source: &plan}
	})
	switch local.(type) {
	case connector.Pinner:
		return loggedSource{serverSource{databaseSource{near}}}, nil
	case connector.Steadier:
		return serverSource{databaseSource{near}}, nil
	case connector.Snapshotter:
		return databaseSource{near}, nil
	default:
		return near, nil
	}
}

func (s *source) locked(do func()) {
	s.state.Lock()
	defer s.state.Unlock()
	do()
}

// Close waits for the real source, whose locks may be in the way of what comes next, unless a reader keeps that open.
func (s *source) Close() error {
	patience := 5 * time.Second
	s.locked(func() {
		if s.readers > 0 {
			patience = 0
		}
	})
	return s.closeWithin(patience)
}

// Objects implements [connector.Catalog].
func (s *source) Objects(ctx context.Context, wanted func(own, database string) bool) (string, []connector.Object, error) {
	for known := (quiz[ownDatabase, bool]{}); ; {
		a, err := askObjects.ask(ctx, s.remote, known)
		if known.mark(a.Guessed, func(q ownDatabase) bool { return wanted(q.Own, q.Database) }) {
			return a.Own, a.Objects, err
		}
	}
}

// Feeds implements [connector.Feeder]. The far site learns of the target only if that could be the source itself.
func (s *source) Feeds(w job.Writer) {
	if _, cares := s.local.(connector.Feeder); cares && w.Kind == s.reader.Kind {
		s.locked(func() { s.plan.Feeds = &w })
	}
}

// Tables implements [connector.Source].
func (s *source) Tables(ctx context.Context) ([]connector.Table, error) {
	var feeds *job.Writer
	s.locked(func() { feeds, s.plan.Tables, s.expected, s.cut = s.plan.Feeds, nil, nil, nil })
	described, err := askTables.ask(ctx, s.remote, feeds)
	if err != nil {
		return nil, err
	}
	s.locked(func() { s.plan.Tables = described })
	tables, defined := make([]connector.Table, len(described)), &definitions{remote: s.remote}
	for i, t := range described {
		if tables[i] = t.Table; t.Defined {
			tables[i].Definition = func(ctx context.Context) (*connector.Definition, error) { return defined.get(ctx, i) }
		}
		if t.Spools {
			tables[i].Spool = func() { s.locked(func() { s.spooled[i] = true }) }
		}
	}
	return tables, nil
}

func (s *source) spools(table int) (spooled bool) {
	s.locked(func() { spooled = s.spooled[table] })
	return spooled
}

// ByPosition implements [connector.Positional].
func (s *source) ByPosition(split connector.Split) bool {
	local, ok := s.local.(connector.Positional)
	return ok && local.ByPosition(split)
}

// Since implements [connector.Marker].
func (s databaseSource) Since(ctx context.Context, table int, mark string) (string, error) {
	next, err := askSince.ask(ctx, s.remote, narrowing{table, mark})
	if err == nil {
		s.locked(func() { s.plan.Marks[table] = mark })
	}
	return next, err
}

// Snapshot implements [connector.Snapshotter].
func (s databaseSource) Snapshot(ctx context.Context, readers int) error {
	_, c, err := askSnapshot.begin(ctx, s.remote, readers)
	if err == nil {
		s.took(c, false)
	}
	return err
}

// Pin implements [connector.Pinner].
func (s loggedSource) Pin(ctx context.Context, readers int) (connector.Position, error) {
	at, c, err := askPin.begin(ctx, s.remote, readers)
	if err == nil {
		s.took(c, true)
	}
	return at, err
}

func (s *source) took(c conversation, pinned bool) {
	if c.close(); !s.reader.SQL.NoSnapshot {
		s.locked(func() { s.moment, s.pinned, s.left = c.with, pinned, false })
	}
}

// Steady implements [connector.Steadier].
func (s serverSource) Steady() bool {
	var moment *instance
	if s.locked(func() { moment = s.moment }); moment == nil || moment.lost() {
		return false
	}
	steady, err := askSteady.ask(moment.session.Context(), s.remote, none{})
	return steady && err == nil && !moment.lost()
}

// Pressure implements [connector.Gauge].
func (s serverSource) Pressure(ctx context.Context) (string, error) {
	return askPressure.ask(ctx, s.remote, none{})
}

// checkPinned fails if a snapshot with a position is gone. cut says that it must be, though its session may not know yet.
func (s *source) checkPinned(cut bool) (err error) {
	s.locked(func() {
		if s.pinned && (cut || s.moment.lost()) {
			err = fmt.Errorf("%w: the link to the site %s was cut", connector.ErrSnapshotLost, s.site)
		}
	})
	return err
}

// checkMoment is for before an instance reads a split. reading is nil if the link is down.
func (s *source) checkMoment(reading *instance, split connector.Split) error {
	s.state.Lock()
	defer s.state.Unlock()
	if s.moment != nil && reading != nil && reading != s.moment && !s.left {
		s.left = true
		s.log.Warn(fmt.Sprintf("the link to the site %s has had to be made again, so some rows are read as of a later moment than the snapshot", s.site))
	}
	if !s.ByPosition(split) {
		return nil
	}
	if first, begun := s.placed[split.Table]; begun && first != reading {
		return fmt.Errorf("%w: it has no key, and the snapshot that its splits were cut for is lost with the link to the site %s", connector.ErrStartAgain, s.site)
	}
	s.placed[split.Table] = reading
	return nil
}
