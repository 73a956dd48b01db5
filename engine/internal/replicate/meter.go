package replicate

import (
	"cmp"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// meter holds what other goroutines may ask of a pipeline.
type meter struct {
	mu  sync.Mutex
	now Totals
	// copying is the snapshot that is running, if one is.
	copying *bulk.Job
	tables  []bulk.TableProgress
	// oldest is the commit time of the first transaction that is read and not committed, or 0.
	oldest int64
	// rested, if set, is where the pipeline last had nothing to do.
	rested *connector.Position
}

func (m *meter) set(change func(*meter)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m)
}

func (m *meter) enter(phase Phase) { m.set(func(m *meter) { m.now.Phase, m.rested = phase, nil }) }

// spend adds the time since start to one of the meter's own Times.
func (m *meter) spend(stage *time.Duration, start time.Time) {
	m.set(func(*meter) { *stage += time.Since(start) })
}

func (m *meter) totals() (t Totals) {
	m.set(func(m *meter) {
		if t = m.now; m.copying != nil {
			t.Copied = continued(t.Copied, m.copying.Totals())
		}
		t.Lag = age(m.oldest)
	})
	return t
}

// age is of a commit time, which is from another machine's clock.
func age(micros int64) time.Duration {
	if micros == 0 {
		return 0
	}
	return max(0, time.Since(time.UnixMicro(micros)))
}

// After returns a pipeline's totals together with those of its run's earlier processes.
func (t Totals) After(before Totals) Totals {
	t.Copied, t.Files = continued(before.Copied, t.Copied), t.Files.Plus(before.Files)
	if t.Found != nil && before.Found != nil {
		before.Counts = t.Found.Minus(*before.Found) // the last that they said may be out of date
	}
	t.Counts, t.Found = t.Plus(before.Counts), cmp.Or(before.Found, t.Found)
	t.Dropped, t.Retries = t.Dropped+before.Dropped, t.Retries+before.Retries
	a, b := t.Times, before.Times
	t.Times = Times{a.Read + b.Read, a.Lookup + b.Lookup, a.Plugins + b.Plugins, a.Plan + b.Plan, a.Apply + b.Apply, a.Commit + b.Commit, a.DDL + b.DDL, a.Throttled + b.Throttled}
	if t.Position == (connector.Position{}) {
		t.Position = before.Position
	}
	return t
}

// continued returns the totals of a snapshot together with those before it.
func continued(before, t bulk.Totals) bulk.Totals {
	if t.Tables == 0 {
		return before
	}
	t.Expected += before.Read
	t.Files = t.Files.Plus(before.Files)
	t.Counts, t.Tables, t.Retries = t.Plus(before.Counts), max(t.Tables, before.Tables), t.Retries+before.Retries
	t.Reading, t.Writing, t.Throttled = t.Reading+before.Reading, t.Writing+before.Writing, t.Throttled+before.Throttled
	if before.Tables > 0 {
		t.Earlier = before.Earlier
	}
	return t
}
