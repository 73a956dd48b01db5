package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// applier commits windows in order, each in as many lanes as its transactions allow.
type applier struct {
	*pipeline
	// mark is what the target has committed, and committed counts its transactions in this attempt.
	mark      checkpoint.Mark
	committed int
	lanes     []*lane
	// open says that lane 0 has the first part of a transaction, and that other pipelines' DDL must wait.
	open bool

	graph     graph
	scheduler scheduler
	ops       []op
	flags     []byte
	// window is the one in hand.
	window *window
	// settling guards the destinations while lanes settle refusals.
	settling sync.Mutex
	claims   claims

	// memory is that of a pipeline from home, and forgotten what its next commit is to store of it. greeted says that it has noted a round.
	memory    memory
	forgotten []connector.Entry
	greeted   bool
	// told is what a pipeline to home has noted as past, and telling the position of its note in this window.
	told    string
	telling connector.Position
}

func newApplier(p *pipeline) *applier {
	a := &applier{pipeline: p, mark: p.state.Mark, scheduler: scheduler{laneRows: 256}}
	a.memory.add(p.state.Touched...)
	threads := p.options.Load.Threads
	if p.link.FromHome {
		threads = min(threads, mostLanes)
	}
	if p.printer != nil {
		threads = 1
	} else if most := p.applier.Lanes(); most > 0 {
		threads = min(threads, most)
	}
	for n := range threads {
		l := &lane{applier: a, number: n}
		if a.lanes = append(a.lanes, l); p.printer == nil {
			l.Lane = p.applier.OpenLane()
		}
	}
	return a
}

func (a *applier) close() {
	for _, l := range a.lanes {
		if l.Lane != nil {
			_ = l.Close() // what it had open is not in the checkpoint
		}
	}
	if a.open {
		a.job.shards.steady.RUnlock()
	}
}

func (a *applier) run(ctx context.Context, full <-chan *window, free chan<- *window) error {
	for w := range full {
		if !w.empty() && !a.open {
			a.meter.set(func(m *meter) { m.oldest = w.transactions[0].Time })
		}
		if err := a.apply(ctx, w); err != nil {
			return err
		} else if !w.open {
			w.receipt()
		}
		a.meter.set(func(m *meter) {
			if m.now.Buffered -= int64(w.bytes); !w.open && len(full) == 0 {
				m.oldest = 0
			}
		})
		free <- w
	}
	return nil
}

func (a *applier) apply(ctx context.Context, w *window) error {
	if err := a.carryFiles(ctx, w); err != nil {
		return err
	}
	continued := a.open
	lanes, err := a.begin(ctx, w)
	if err == nil {
		err = a.load(ctx, w, lanes, continued)
	}
	if err != nil {
		return a.reconsider(ctx, w, err)
	}
	a.end(ctx, w, lanes)
	return nil
}

// reconsider has a window tried again with new eyes if it may have failed for DDL that was made at its target.
func (a *applier) reconsider(ctx context.Context, w *window, err error) error {
	looped := slices.ContainsFunc(w.parcels, func(p *parcel) bool { return p.table.looped() })
	if _, ofRow := errors.AsType[*rowError](err); !looped || ofRow || transient(err) || errors.Is(err, connector.ErrFenced) || ctx.Err() != nil || a.reconsidered == a.mark.Batch {
		return err
	}
	a.reconsidered = a.mark.Batch
	return errReplan
}

// begin returns the lanes that share a window.
func (a *applier) begin(ctx context.Context, w *window) ([]*lane, error) {
	continued := a.open
	if a.window, a.open = w, true; !continued {
		a.job.shards.steady.RLock()
	}
	defer a.meter.spend(&a.meter.now.Times.Plan, time.Now())
	return a.plan(ctx, w, continued)
}

// end is for once each of them has done its work.
func (a *applier) end(ctx context.Context, w *window, lanes []*lane) {
	a.releaseFiles(ctx, w)
	if a.logLoad(w, len(lanes)); w.open {
		return
	}
	a.open = false
	a.job.shards.steady.RUnlock()
	records := make([]checkpoint.Lane, len(lanes))
	for i, l := range lanes {
		records[i] = l.record
	}
	a.mark = checkpoint.Join(records)
	a.remember(w, lanes)
	a.meter.set(func(m *meter) { m.now.Position = a.mark.Position })
}

// plan makes the window's ops, and shares its transactions out among lanes.
func (a *applier) plan(ctx context.Context, w *window, continued bool) ([]*lane, error) {
	serial, err := a.bindAll(ctx, w)
	if err == nil {
		err = a.expand(w)
	}
	if err == nil {
		err = cmp.Or(a.sift(w), a.checkRepeatable(w))
	}
	if err == nil {
		err = a.checkLimit(ctx, w)
	}
	if err != nil {
		return nil, err
	}
	places, used := make([]int, len(w.transactions)), 1
	if a.printer == nil {
		a.scheduler.schedule(a.ops, len(w.transactions))
		if !serial && !continued && !w.open && len(w.entries) == 0 && !w.careful {
			places, used = a.scheduler.distribute(a.ops, len(a.lanes))
		}
	}
	lanes := a.lanes[:used]
	for _, l := range lanes {
		l.reset(continued)
	}
	for i := range w.transactions {
		l := lanes[places[i]]
		l.transactions = append(l.transactions, &w.transactions[i])
	}
	for i := range a.ops {
		l := lanes[places[a.ops[i].transaction]]
		l.ops = append(l.ops, &a.ops[i])
	}
	return lanes, nil
}

// bindAll gives each route of the window its destination, and reports whether they need one lane.
func (a *applier) bindAll(ctx context.Context, w *window) (serial bool, err error) {
	version := a.job.shards.version
	if a.graph.seen == nil || len(w.entries) > 0 {
		a.graph = graph{version: a.graph.version + 1, seen: map[job.Name]bool{}, children: map[job.Name][]connector.ForeignKey{}}
	}
	var all []*destination
	for _, p := range w.parcels {
		for _, r := range p.table.routes {
			if r.destination == nil || r.destination.version != version {
				r.destination, err = a.bind(ctx, r)
				// DDL at the target may have overtaken the rows, and no later change would mend that.
				if r.unfit = nil; errors.As(err, new(unfitError)) && (r.loop != nil || a.options.Skip.LoadErrors) {
					r.unfit = err
					continue
				} else if err != nil {
					return false, err
				}
				r.destination.version = version
			}
			if err := a.graph.learn(ctx, a.applier, r.destination.Bound); err != nil {
				return false, err
			}
			all = append(all, r.destination)
		}
	}
	for _, d := range all {
		a.graph.plan(d)
		serial = serial || !d.Atomic || d.route.pick.Rule.Follow.Weight != all[0].route.pick.Rule.Follow.Weight
	}
	return serial, nil
}

// checkRepeatable has the windows cut again if a later transaction's failure could
// repeat a change that cannot be undone, and that a second time would double.
func (a *applier) checkRepeatable(w *window) error {
	for i := range a.ops {
		if o := &a.ops[i]; !o.to.Atomic && len(o.to.Key) == 0 && int(o.transaction) < len(w.transactions)-1 {
			a.unrepeatable.Store(o.to.route.pick.From, true)
			return errReplan
		}
	}
	return nil
}

// rowError is a failure whose rows belong in the dirty file, though they are not committed.
type rowError struct {
	error
	rows []dirty.Row
}

func (e *rowError) Unwrap() error { return e.error }

// checkLimit holds the rows that could not be read or transformed to the job's error limit.
func (a *applier) checkLimit(ctx context.Context, w *window) error {
	var rows []dirty.Row
	for i := range w.transactions {
		for _, row := range w.transactions[i].dirty {
			if row.Stage != requestStage && row.Stage != ddlStage {
				rows = append(rows, row)
			}
		}
	}
	if len(rows) == 0 {
		return nil
	}
	faulty, err := a.job.opts.Board.CountFaulty(ctx, int64(len(rows)))
	limit, now := a.job.spec.ErrorLimit, a.meter.totals()
	last := fmt.Sprintf("the last is of %s, at %s: %.300s", rows[len(rows)-1].Table, rows[len(rows)-1].Stage, rows[len(rows)-1].Reason)
	switch read := now.Read + now.Copied.Read + int64(len(w.changes)); {
	case err != nil:
		return err
	case limit.Records != nil && faulty > *limit.Records:
		err = &rowError{fmt.Errorf("more dirty rows than the error limit of %d; %s", *limit.Records, last), rows}
	case limit.Fraction != nil && float64(faulty) > *limit.Fraction*float64(read):
		err = &rowError{fmt.Errorf("%d of %d rows are dirty, which is more than the error limit of %g; %s", faulty, read, *limit.Fraction, last), rows}
	default:
		return nil
	}
	// The rows are not committed, and a smaller batch may meet them again.
	_, lost := a.job.opts.Board.CountFaulty(ctx, -int64(len(rows)))
	return cmp.Or(lost, err)
}

// keep puts rows in the dirty file, for good.
func (p *pipeline) keep(rows []dirty.Row) error {
	if len(rows) == 0 || p.job.spec.DryRun {
		return nil
	}
	for _, row := range rows {
		if err := p.job.keeper.Keep(row); err != nil {
			return err
		}
	}
	if p.warned.First("dirty " + rows[0].Table + rows[0].Stage) {
		p.log.Warn(fmt.Sprintf("dirty row of %s, at %s: %.300s", rows[0].Table, rows[0].Stage, rows[0].Reason))
	}
	return p.job.keeper.Sync()
}

// load has each lane apply and commit its share. One that the target refuses
// waits for the rest, and then goes change by change in the source's order.
func (a *applier) load(ctx context.Context, w *window, lanes []*lane, continued bool) error {
	again := make([]bool, len(lanes))
	work := func(ctx context.Context, l *lane, careful bool) error {
		for try := 1; ; try++ {
			err := l.work(ctx, w, len(lanes), careful)
			if refused(err) && !careful {
				// The rows and gaps that it has locked would hold up the lanes that it is to wait for.
				if again[l.number] = true; len(lanes) > 1 && slices.ContainsFunc(l.ops, (*op).arbitrated) {
					_ = l.Close() // nothing of it is kept
				}
				return nil
			} else if !errors.Is(err, connector.ErrContended) || continued || try == contendedTries {
				return err
			}
			if err := pause.For(ctx, time.Duration(try*(1+rand.IntN(20)))*time.Millisecond); err != nil {
				return err
			}
		}
	}
	// A lane that fails lets the others finish, since cutting them off could leave their commits unknown.
	var g errgroup.Group
	for _, l := range lanes[1:] {
		g.Go(func() error { return work(ctx, l, a.options.Load.RowByRow) })
	}
	careful := a.options.Load.RowByRow || slices.ContainsFunc(lanes[0].ops, func(o *op) bool { return !o.to.Atomic })
	err := errors.Join(work(ctx, lanes[0], careful), g.Wait())
	for i := 0; i < len(lanes) && err == nil; i++ {
		if again[i] {
			err = work(ctx, lanes[i], true)
		}
	}
	return err
}

// contendedTries bounds a lane's own tries, after which the pipeline starts over.
const contendedTries = 20
