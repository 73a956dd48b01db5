package replicate

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/replicate/marker"
)

// The simulation takes a job's real readers, appliers, checkpoints and marker plugin through
// schedules that a seed decides: who writes what, when a batch ends, which lane commits first, who crashes.

var (
	schedules = flag.Int("schedules", 100_000, "how many TestSimulation runs")
	onlySeed  = flag.Int("schedule", -1, "runs only this one, and logs each commit")
)

var host *plugin.Host

func TestMain(m *testing.M) {
	plugin.RunCompilerIfChild()
	cache, err := os.MkdirTemp("", "millrace-replicate")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	host = plugin.NewHost(plugin.Options{CacheDir: cache})
	defer host.Close(context.Background())
	debug.SetGCPercent(400)
	m.Run()
}

// layout is a job. Each of links is two letters, for the sites that a pipeline joins.
type layout struct {
	links, mode string
	home        bool
	stamped     bool
}

var layouts = []layout{
	{"AB BA", "row", true, false}, {"BA AB", "column", true, false}, {"AB BA", "row", true, true}, {"AB BA", "column", true, true},
	{"AB BA AC CA", "row", true, false}, {"AB BA AC CA", "column", true, true}, {"AB BA AC CA", "column", true, false},
	{"AB BA AC CA AD DA", "row", true, true}, {"AB BA AC CA AD DA", "column", true, false},
	{"AB BA", "column", false, true}, {"AB BC CA", "row", false, false}, {"AB BA BC CB CD DC", "row", false, false},
}

func (l layout) text() string {
	text := "datasources: {A: 'mysql://a/db', B: 'mysql://b/db', C: 'mysql://c/db', D: 'mysql://d/db'}\n"
	if l.home {
		text += "home: A\nlate_echo: 1h\n"
	}
	text += "pipelines:\n"
	for link := range strings.FieldsSeq(l.links) {
		text += fmt.Sprintf("  - {from: %c, to: %c, follow: true, start: now, tables: [t], mode: %s, load: {threads: 3, in_flight: 1}}\n", link[0], link[1], l.mode)
	}
	return text
}

func newJob(t *testing.T, text string) (*Job, error) {
	t.Helper()
	spec, _, err := job.Load("job.yaml", []byte(text), job.Options{Readers: []string{job.KindMySQL}, Writers: []string{job.KindMySQL}})
	if err != nil {
		t.Fatal(err)
	}
	return New(t.Context(), spec, bulk.Options{Log: slog.New(slog.DiscardHandler), Plugins: host})
}

// rememberingJudge asks the real plugin each question once, for speed.
type rememberingJudge struct {
	judge
	answers map[string]bool
}

func (j *rememberingJudge) Keeps(ctx context.Context, questions []marker.Question) (kept []bool, err error) {
	for _, q := range questions {
		key := q.Origin
		for _, p := range q.Via {
			key += p.Site
		}
		if _, known := j.answers[key]; !known {
			answer, err := j.judge.Keeps(ctx, []marker.Question{q})
			if err != nil {
				return nil, err
			}
			j.answers[key] = answer[0]
		}
		kept = append(kept, j.answers[key])
	}
	return kept, nil
}

// worker is a pipeline, taken one step at a time.
type worker struct {
	*pipeline
	target *simTarget
	// first are its entries before any change, and routes spares each attempt the same work.
	first  map[string][]byte
	routes map[job.Name]*table

	reader  *reader
	applier *applier
	// window is the applier's, and left are those of its lanes that are yet to work.
	window      *window
	lanes, left []*lane
}

// writing says who may write what.
type writing int

const (
	// Each row has one site that writes it, or each of its columns has, or all sites write all rows.
	ownRows writing = iota
	ownColumns
	contested
)

type simulation struct {
	*rand.Rand
	layout
	ctx     context.Context
	job     *Job
	sites   []*simSite
	workers []*worker
	trace   func(string, ...any)

	writing writing
	// owners has the site of each key, or of each column.
	owners [simKeys]*simSite
	// fault is the first that a commit has shown.
	fault error
}

var (
	errDiverged    = errors.New("the sites differ")
	errOverwritten = errors.New("a lone writer is overwritten")
	errLoops       = errors.New("the pipelines never go quiet")
)

func newSimulation(t *testing.T, l layout) *simulation {
	j, err := newJob(t, l.text())
	if err != nil {
		t.Fatal(err)
	}
	s := &simulation{layout: l, ctx: t.Context(), job: j}
	for _, id := range "ABCD" {
		if strings.ContainsRune(l.links, id) {
			s.sites = append(s.sites, &simSite{id: string(id), stamped: l.stamped, committing: s.watch})
		}
	}
	for i, link := range strings.Fields(l.links) {
		w := &worker{pipeline: j.pipelines[i], target: &simTarget{site: s.sites[link[1]-'A'], entries: map[string][]byte{}}, routes: map[job.Name]*table{}}
		w.source, w.pipeline.applier, w.ledger, w.waypoint = s.sites[link[0]-'A'], w.target, w.target, w.target
		w.judge = &rememberingJudge{w.judge, map[string]bool{}}
		t.Cleanup(func() { w.judge.Close(s.ctx) })
		s.workers = append(s.workers, w)
	}
	if err := errors.Join(j.each(s.ctx, (*pipeline).identify), j.meetSites(), j.each(s.ctx, (*pipeline).check, (*pipeline).open)); err != nil {
		t.Fatal(err)
	}
	for _, w := range s.workers {
		w.first = maps.Clone(w.target.entries)
	}
	return s
}

func (s *simulation) run(seed int) error {
	s.Rand, s.fault = rand.New(rand.NewPCG(uint64(seed), 7)), nil
	if s.writing = ownRows; s.home {
		s.writing = []writing{ownRows, ownColumns, contested, contested, contested}[s.IntN(5)]
	}
	if s.writing == ownColumns && s.mode == "row" {
		s.writing = contested
	}
	var rows [simKeys]simRow
	for key := range rows {
		if s.owners[key] = s.sites[s.IntN(len(s.sites))]; s.writing == ownColumns || s.IntN(3) > 0 {
			rows[key] = simRow{true, [simColumns]int64{int64(key)}}
		}
	}
	for _, site := range s.sites {
		site.rows, site.log, site.conflicts, site.clock = rows, nil, 0, 0
	}
	for _, w := range s.workers {
		w.target.entries = maps.Clone(w.first)
		if err := s.restart(w); err != nil {
			return err
		}
	}
	err := errors.Join(s.play(), s.drain(), s.fault)
	for _, w := range s.workers {
		w.applier.close()
		w.applier = nil
	}
	for _, site := range s.sites {
		if err == nil && site.rows != s.sites[0].rows {
			err = fmt.Errorf("%w: A has %v, and %s has %v", errDiverged, s.sites[0].rows, site.id, site.rows)
		} else if err == nil && site.conflicts > 0 && s.writing == ownRows {
			err = fmt.Errorf("%s has recorded a conflict where there is none", site.id)
		}
	}
	return err
}

// play mixes some writes with the pipelines' steps. Few keys make conflicts likely, and few values make rows return to what they were.
func (s *simulation) play() (err error) {
	keys, pace := 1+s.IntN(simKeys), 1+s.IntN(3*len(s.workers))
	for writes := 3 + s.IntN(8); writes > 0 && err == nil; {
		w := s.workers[s.IntN(len(s.workers))]
		switch site := s.sites[s.IntN(len(s.sites))]; {
		case s.IntN(1+pace) == 0:
			if site.holder == nil && s.write(site, keys) || s.IntN(8) == 0 {
				writes--
			}
		default:
			_, err = s.step(w, true)
		}
	}
	return err
}

// drain takes steps until no pipeline has one left.
func (s *simulation) drain() error {
	for round := range 400 {
		busy := false
		for _, i := range s.Perm(len(s.workers)) {
			stepped, err := s.step(s.workers[i], round < 8)
			if err != nil {
				return err
			}
			busy = busy || stepped
		}
		if !busy && round >= 8 {
			return nil
		}
	}
	return errLoops
}

// write commits a transaction of an application, unless it would be empty.
func (s *simulation) write(site *simSite, keys int) bool {
	t := &simTransaction{rows: site.rows}
	site.clock += int64(s.IntN(2))
	mine := func(key int) bool { return s.writing != ownRows || s.owners[key] == site }
	for range 1 + s.IntN(3) {
		key, other, column := s.IntN(keys), s.IntN(simKeys), aColumn+s.IntN(2)
		old := t.rows[key]
		now := old
		switch action := s.IntN(8); {
		case !mine(key) || s.writing == ownColumns && s.owners[column] != site:
			continue
		case !old.exists:
			now = simRow{true, [simColumns]int64{int64(key), s.Int64N(3), s.Int64N(3)}}
		case action == 0 && s.writing != ownColumns:
			now = simRow{}
		case action == 1 && !t.rows[other].exists && mine(other):
			now.values[idColumn] = int64(other)
		case action == 2 && s.writing != ownColumns:
			now.values[aColumn], now.values[bColumn] = s.Int64N(3), s.Int64N(3)
		default:
			now.values[column] = s.Int64N(3)
		}
		if site.stamped && now.exists && now != old {
			now.values[atColumn] = site.clock
		}
		t.change(old, now, nil)
	}
	if len(t.changes) > 0 {
		s.tell(site, "writes", t)
		site.commit(t)
	}
	return len(t.changes) > 0
}

func (s *simulation) tell(site *simSite, verb string, t *simTransaction) {
	for i := 0; s.trace != nil && i < len(t.changes); i++ {
		s.trace("%s #%d %s %v to %v %+v", site.id, len(site.log)+1, verb, t.changes[i].old, t.changes[i].new, t.changes[i].stamp)
	}
	for i := 0; s.trace != nil && i < len(t.notes); i++ {
		s.trace("%s #%d notes %+v %+v", site.id, len(site.log)+1, t.notes[i].Commits, t.notes[i].Past)
	}
}

// watch sees that no pipeline changes what a site alone writes, even for a moment.
func (s *simulation) watch(site *simSite, t *simTransaction) {
	s.tell(site, "takes", t)
	t.late = s.IntN(4) == 0
	for _, c := range t.changes {
		owns := func(row simRow) bool { return row.exists && s.owners[row.values[idColumn]] == site }
		changed := func(column int) bool { return s.owners[column] == site && c.old.values[column] != c.new.values[column] }
		if s.fault == nil && (s.writing == ownRows && (owns(c.old) || owns(c.new)) || s.writing == ownColumns && (changed(aColumn) || changed(bColumn))) {
			s.fault = fmt.Errorf("%w: at %s, %v becomes %v", errOverwritten, site.id, c.old, c.new)
		}
	}
}

// restart drops all that a pipeline has in memory, as a crash does.
func (s *simulation) restart(w *worker) (err error) {
	if w.applier != nil {
		w.applier.close()
	}
	if err := w.load(s.ctx); err != nil {
		return err
	}
	if w.reader, err = w.newReader(s.ctx, nil, nil); err != nil {
		return err
	}
	w.reader.known, w.reader.maxRows = w.routes, []int{1, 3, 100}[s.IntN(3)]
	w.reader.free, w.reader.full = make(chan *window, mostWindows), make(chan *window, mostWindows)
	w.lend(2)
	w.applier, w.window, w.left = newApplier(w.pipeline), nil, nil
	w.applier.scheduler.laneRows = 1
	return w.reader.start(s.ctx, true)
}

const mostWindows = 128

// lend sees that the reader has so many free windows, since it would wait for one.
func (w *worker) lend(n int) {
	for len(w.reader.free) < n {
		w.reader.free <- new(window)
	}
}

// step has a pipeline do one of the things that it can, and reports whether it has, or waits to do, any.
func (s *simulation) step(w *worker, mayCrash bool) (busy bool, err error) {
	if mayCrash && s.IntN(24) == 0 {
		if s.trace != nil {
			s.trace("%s to %s crashes", w.from.ID, w.to.ID)
		}
		return true, s.restart(w)
	}
	r := w.reader
	applies := w.window != nil || len(r.full) > 0
	if holder := w.target.site.holder; applies && (holder == nil || holder.simTarget == w.target) && (len(r.full) > 3 || s.IntN(3) > 0) {
		return true, s.apply(w)
	} else if len(r.full) > 3 {
		return true, nil
	}
	// No clock decides when a window goes.
	r.began, r.saved = time.Now().Add(time.Hour), time.Now().Add(time.Hour)
	for r.window.empty() || s.IntN(3) > 0 {
		t, _ := r.tail.Next(s.ctx, 0)
		if t == nil {
			r.read = r.position()
			break
		}
		w.lend(len(r.tail.(*simTail).left) + 1)
		if err := r.take(s.ctx, t); err != nil || len(r.full) > 3 {
			return true, err
		}
		r.began, r.saved, busy = time.Now().Add(time.Hour), time.Now().Add(time.Hour), true
	}
	if r.saved = (time.Time{}); !r.window.empty() || r.worthSaving() && (!mayCrash || s.IntN(3) == 0) {
		w.lend(1)
		return true, r.send(s.ctx)
	}
	return busy || applies, nil
}

// apply has one lane do its share.
func (s *simulation) apply(w *worker) (err error) {
	if w.window == nil {
		w.window = <-w.reader.full
		if w.lanes, err = w.applier.begin(s.ctx, w.window); err != nil {
			return err
		}
		w.left = slices.Clone(w.lanes)
	}
	i := s.IntN(len(w.left))
	if err = w.left[i].work(s.ctx, w.window, len(w.lanes), s.IntN(8) == 0); err != nil {
		return err
	}
	if w.left = slices.Delete(w.left, i, i+1); len(w.left) == 0 {
		w.applier.end(s.ctx, w.window, w.lanes)
		w.reader.free <- w.window
		w.window = nil
	}
	return nil
}

func TestSimulation(t *testing.T) {
	for i, l := range layouts {
		t.Run(fmt.Sprint(l), func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, l)
			for seed := i; seed < *schedules; seed += len(layouts) {
				if *onlySeed >= 0 && seed != *onlySeed {
					continue
				} else if *onlySeed >= 0 {
					s.trace = t.Logf
				}
				if err := s.run(seed); err != nil {
					t.Fatalf("%v\nsee it with: go test ./engine/internal/replicate -run 'TestSimulation$' -schedule %d", err, seed)
				}
			}
		})
	}
}

func TestSimulationFindsABrokenEchoRule(t *testing.T) {
	for _, broken := range []struct {
		name string
		rule func(written, unchanged bool) bool
		want error
	}{
		{"no echo", func(bool, bool) bool { return false }, errDiverged},
		{"every echo, as in Otter", func(bool, bool) bool { return true }, errOverwritten},
		{"the old image alone", func(_, unchanged bool) bool { return unchanged }, errOverwritten},
	} {
		for _, l := range layouts[:2] {
			s := newSimulation(t, l)
			s.job.needed = broken.rule
			found := false
			for seed := 0; seed < 1000 && !found; seed++ {
				found = errors.Is(s.run(seed), broken.want)
			}
			if !found {
				t.Errorf("%s, in %s mode: no schedule ends with %q", broken.name, l.mode, broken.want)
			}
		}
	}
}

// keepsAll is a marker plugin that drops nothing.
type keepsAll struct{ judge }

func (keepsAll) Keeps(_ context.Context, questions []marker.Question) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(questions)), nil
}

func TestSimulationFindsChangesThatComeBack(t *testing.T) {
	s := newSimulation(t, layout{links: "AB BA", mode: "row"})
	for _, w := range s.workers {
		w.judge = keepsAll{w.judge}
	}
	for seed := range 100 {
		if errors.Is(s.run(seed), errOverwritten) {
			return
		}
	}
	t.Error("the simulation has not noticed")
}
