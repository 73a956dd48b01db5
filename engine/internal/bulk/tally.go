package bulk

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
)

// LimitError says that a run had more dirty rows than its job tolerates.
type LimitError struct{ message string }

func (e *LimitError) Error() string { return e.message }

// loggedDirty is how many dirty rows' reasons go to the log as well.
const loggedDirty = 5

// tally gathers the figures of all channels, and holds them to the error limit.
type tally struct {
	limit  job.ErrorLimit
	keeper Keeper
	log    *slog.Logger

	mu     sync.Mutex
	totals Totals
	// before is the totals when the current copy began.
	before Totals
	// elsewhere counts the rows of the copies that other sites have run.
	elsewhere journal.Counts
	lastDirty string
	tables    []*table
}

func (t *tally) add(change func(*Totals)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.totals)
}

func (t *tally) snapshot() (s Totals) {
	t.add(func(now *Totals) { s, s.Plugins = *now, slices.Clone(now.Plugins) })
	return s
}

func (t *tally) begin(plugins []string) {
	t.add(func(now *Totals) {
		t.before = *now
		for _, name := range plugins {
			now.Plugins = append(now.Plugins, plugin.Stats{Name: name})
		}
	})
}

func (t *tally) expect(parts []*part) {
	t.add(func(now *Totals) {
		now.Expected = now.Read
		for _, p := range parts {
			now.Expected += p.remainder().Rows
		}
	})
}

// rewind puts a part back to another state, and the totals with it.
func (t *tally) rewind(p *part, to journal.Split) {
	inherited := p.inherited
	if to.Commits < inherited.Commits {
		inherited = to
	}
	t.add(func(now *Totals) {
		now.Counts = now.Minus(p.state.Minus(p.inherited.Counts)).Plus(to.Minus(inherited.Counts))
		now.Earlier = now.Earlier.Minus(p.inherited.Counts).Plus(inherited.Counts)
	})
	p.state, p.inherited = to, inherited
}

// end takes back the current copy's written rows if the target has abandoned them.
func (t *tally) end(abandoned bool) {
	t.add(func(now *Totals) {
		if abandoned {
			now.Written, now.Rounded = t.before.Written, t.before.Rounded
		}
	})
}

func (t *tally) addPlugins(stats []plugin.Stats) {
	t.add(func(now *Totals) {
		for i, s := range stats {
			if i == 0 {
				now.Transformed += s.Rows
			}
			mapping.AddStats(&now.Plugins[len(t.before.Plugins)+i], s)
		}
	})
}

// whole counts the rows of every run and site.
func (t *tally) whole() (all journal.Counts) {
	t.add(func(now *Totals) { all = now.Plus(now.Earlier).Plus(t.elsewhere) })
	return all
}

func (t *tally) sync(context.Context) error { return t.keeper.Sync() }

func (t *tally) keep(_ context.Context, row dirty.Row) error {
	if err := t.keeper.Keep(row); err != nil {
		return err
	}
	message := fmt.Sprintf("%s, at the %s: %.300s", row.Table, stageName(row.Stage), row.Reason)
	var n int64
	t.add(func(now *Totals) { now.Dirty++; n, t.lastDirty = now.Dirty, message })
	if n <= loggedDirty {
		t.log.Warn("dirty row of " + message)
	}
	return nil
}

func stageName(stage string) string {
	if stage == "reader" || stage == "writer" || stage == attach.Stage {
		return stage
	}
	return "plugin " + stage
}

// wouldExceed reports whether more dirty rows would pass the limit.
func (t *tally) wouldExceed(more int) (exceeds bool) {
	t.add(func(now *Totals) {
		exceeds = t.limit.Records != nil && t.elsewhere.Dirty+now.Earlier.Dirty+now.Dirty+int64(more) > *t.limit.Records
	})
	return exceeds
}

func (t *tally) checkLimit(context.Context) (err error) {
	if !t.wouldExceed(0) {
		return nil
	}
	t.add(func(now *Totals) {
		message := fmt.Sprint("more dirty rows than the error limit of ", *t.limit.Records)
		if now.Earlier.Dirty > 0 {
			message += fmt.Sprintf(", with the %d of earlier runs", now.Earlier.Dirty)
		}
		if t.lastDirty != "" {
			message += "; the last is of " + t.lastDirty
		}
		err = &LimitError{message}
	})
	return err
}

// checkFraction is for the end of a copy, since until then good rows may yet dilute the bad.
func (t *tally) checkFraction() error {
	all := t.whole()
	if most := t.limit.Fraction; most != nil && all.Dirty > 0 && float64(all.Dirty)/float64(all.Read) > *most {
		return &LimitError{fmt.Sprintf("%d of %d rows are dirty, which is more than the error limit of %g", all.Dirty, all.Read, *most)}
	}
	return nil
}
