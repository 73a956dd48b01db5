// Package crew divides one run among several processes: its splits among the workers of a site, and its pipelines among sites.
// With no cluster, the same code has one process do it all.
package crew

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// ErrAgain is wrapped by the error of a hand that has met what only a new attempt at the run can sort out.
var ErrAgain = fmt.Errorf("another worker has given up its splits%.0w", wire.ErrLost)

// Finder reaches the other workers of this site.
type Finder interface {
	// Candidates names those that have room, the least loaded first.
	Candidates() []string
	// Summon starts a hand there: a process that has the run's job, and ends with the session.
	Summon(ctx context.Context, worker string) (*wire.Session, error)
}

// Take gives one of a worker's lanes its next item, or false once that lane is to end. It may wait for a lane of another worker to end.
type Take func(ctx context.Context, lane int) (item int, ok bool)

// Work is some items, numbered from 0, and the means to do them in lanes.
type Work struct {
	// Channels bounds the lanes of all workers together, and Workers, unless 0, their number.
	Items, Channels, Workers int
	// Group is the same number for items that one worker must do, and -1 for one that any may.
	Group func(item int) int
	// Here runs lanes in this process, and There in a hand.
	Here  func(ctx context.Context, lanes int, take Take) error
	There func(ctx context.Context, hand *wire.Session, lanes int, take Take) error
	// Brief gets a hand ready. If it fails, the work goes on without that worker.
	Brief func(ctx context.Context, hand *wire.Session) error
}

const (
	// The start waits so long for a worker to answer, and then for its hand to get ready. Slower ones join as new workers do.
	answerTime, readyTime = 3 * time.Second, 15 * time.Second
	lookGap               = 500 * time.Millisecond
)

// Do returns how many workers have taken an item. finder may be nil.
func (w Work) Do(ctx context.Context, finder Finder, log *slog.Logger) (workers int, err error) {
	d := newDeal(w)
	own := d.enlist()
	if finder == nil || d.full() {
		return 1, w.Here(ctx, d.lanes(own), d.taker(own))
	}
	g, ctx := errgroup.WithContext(ctx)
	seeking, stop := context.WithCancel(ctx)
	defer stop()
	r := &recruiter{Work: w, deal: d, finder: finder, log: log, group: g, working: ctx, seeking: seeking, asked: map[string]bool{}, started: make(chan struct{})}
	r.ask().Wait()
	close(r.started)
	g.Go(func() error {
		defer stop()
		return w.Here(ctx, d.lanes(own), d.taker(own))
	})
	for seeking.Err() == nil {
		select {
		case <-time.After(lookGap):
			r.ask()
		case <-seeking.Done():
		}
	}
	err = g.Wait()
	return d.busy(), err
}

// recruiter asks each worker once.
type recruiter struct {
	Work
	deal             *deal
	finder           Finder
	log              *slog.Logger
	group            *errgroup.Group
	working, seeking context.Context
	asked            map[string]bool
	// started is closed once the first hands are known, so that they get equal shares.
	started chan struct{}
}

// ask returns what waits for those whom it has asked.
func (r *recruiter) ask() *sync.WaitGroup {
	answering := new(sync.WaitGroup)
	for _, worker := range r.finder.Candidates() {
		if r.asked[worker] || !r.deal.reserve() {
			continue
		}
		r.asked[worker] = true
		answering.Add(1)
		r.group.Go(func() error { return r.employ(worker, sync.OnceFunc(answering.Done)) })
	}
	return answering
}

func (r *recruiter) employ(worker string, answered func()) error {
	late := time.AfterFunc(answerTime, answered)
	defer late.Stop()
	hand, err := r.finder.Summon(r.seeking, worker)
	if err == nil {
		late.Reset(readyTime)
		defer hand.Close()
		err = r.Brief(r.seeking, hand)
	}
	if err != nil {
		if r.deal.cancel(); r.seeking.Err() == nil {
			r.log.Warn(fmt.Sprintf("going on without the worker %s: %v", worker, err))
		}
		answered()
		return nil
	}
	m := r.deal.admit()
	answered()
	<-r.started
	return r.There(r.working, hand, r.deal.lanes(m), r.deal.taker(m))
}
