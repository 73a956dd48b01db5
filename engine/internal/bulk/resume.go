package bulk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// resume reads what earlier runs have stored, and claims the target unless the
// job has changed or is finished. The tables are then as those runs left them.
func (c *copyRun) resume(ctx context.Context) error {
	ids, records := journal.Describe(c.mapped, c.job.spec.Text)
	for i, t := range c.tables {
		t.id, t.record = ids[i], records[i]
	}
	c.record = journal.Copy{Cycle: 1, PreSQL: journal.Digest(c.spec.Writer.SQL.PreSQL), Source: journal.SourceID(c.spec.Reader), Site: c.spec.Reader.Site(), Occasion: c.job.spec.Progress.Occasion}
	first := c.first()
	if c.restarts() {
		if c.dry {
			return nil
		} else if first {
			if err := c.restartJob(ctx); err != nil {
				return err
			} else if err := c.job.cluster.Board.Post(ctx, restartedKey, true); err != nil {
				return err
			}
		}
	}
	state, err := c.claim(ctx)
	if err != nil {
		return err
	}
	if state.Copy == nil && first && !c.dry && c.job.tally.whole().Dirty == 0 && !slices.ContainsFunc(c.job.copies, (*copyRun).follows) {
		if err := c.job.tally.keeper.Clear(); err != nil {
			return err
		}
	}
	if state.Copy != nil {
		if c.moved(state.Copy) && c.handover == nil {
			c.job.log.Warn("the source has another address than when the job's progress was stored, and is taken to hold the same rows. " +
				"If it is another database, give the job another name")
		}
		c.record.Cycle = nextCycle(state)
		if state.Copy.Done && !c.finished && !c.dry {
			if err := c.reopen(ctx, state); err != nil {
				return err
			}
		}
	}
	c.inherit(state)
	return nil
}

// first reports whether it is the job's first copy that keeps progress.
func (c *copyRun) first() bool {
	return c.index == slices.IndexFunc(c.job.copies, (*copyRun).resumable)
}

func (c *copyRun) restarts() bool {
	p := c.job.spec.Progress
	return p.Restart || p.Afresh && c.handover == nil
}

// claim looks before it fences, so that a run which will be refused harms no other.
func (c *copyRun) claim(ctx context.Context) (*journal.State, error) {
	seen, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	c.finished = c.nothingLeft(seen)
	if writer, changed := c.sparing(seen); changed {
		if err := c.openTarget(writer); err != nil {
			return nil, err
		}
	}
	if c.dry || c.finished {
		return seen, nil
	}
	if err := c.job.retry(ctx, transient, func() error { return c.ledger.Claim(ctx, c.id) }); err != nil {
		return nil, err
	}
	c.job.reach(Claimed)
	if c.handover != nil {
		if err := c.handover.Claimed(ctx); err != nil {
			return nil, err
		}
	}
	state, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	if c.finished = c.nothingLeft(state); !c.finished && nextCycle(state) != nextCycle(seen) {
		return nil, errors.New("another run of this job ended as this one started: run it again")
	}
	return state, nil
}

// load returns the stored state, if it is this job's as it is now.
func (c *copyRun) load(ctx context.Context) (*journal.State, error) {
	state, err := c.stored(ctx, "")
	if err != nil {
		return nil, err
	}
	if state.Orphaned() {
		return nil, errors.New("the target has lost part of this job's progress, so what it holds is not known. " + startAnew)
	}
	if state.Copy != nil && c.job.spec.Name == "" && job.Apart(state.Copy.Site, c.record.Site) {
		return nil, fmt.Errorf("the target has the progress of a job that read the same address at the site %s, and this one reads at %s: give it a name of its own", state.Copy.Site, c.record.Site)
	}
	change := c.change(state)
	if reordered, err := c.reordered(ctx, state.Copy); err != nil {
		return nil, err
	} else if reordered {
		change = "the pipeline in this place had another source, and a named job's pipelines are known by their order, so a new one goes last and only the last can be removed"
	}
	if change != "" {
		return nil, fmt.Errorf("the job has changed since its progress was stored: %s. "+
			"Undo the change to continue, or give --restart to forget the progress and copy everything again", change)
	}
	return state, nil
}

func (c *copyRun) stored(ctx context.Context, prefix string) (*journal.State, error) {
	entries, err := fetch(ctx, c.job, func() ([]connector.Entry, error) { return c.ledger.Entries(ctx, c.id, prefix) })
	if err != nil {
		return nil, err
	}
	return journal.Open(entries)
}

func (c *copyRun) commit(ctx context.Context, entries ...connector.Entry) error {
	if c.ledger == nil || len(entries) == 0 {
		return nil
	}
	return c.job.retry(ctx, transient, func() error { return c.ledger.Commit(ctx, entries...) })
}

// change says how the job differs from the one that stored state, or returns "".
func (c *copyRun) change(state *journal.State) string {
	if state.Copy == nil || c.handover != nil { // a pipeline that follows keeps its own account of its tables
		return ""
	}
	// preSql may be mended until rows follow it, which in an incremental copy they do anew in each cycle.
	for _, stored := range state.Tables {
		if state.Copy.PreSQL != c.record.PreSQL && (stored.Cycle == nextCycle(state) || !c.spec.Incremental()) {
			return "its preSql differs"
		}
	}
	gone, added := maps.Clone(state.Tables), map[string]string{}
	for _, t := range c.tables {
		stored := state.Tables[t.id]
		delete(gone, t.id)
		if stored == nil {
			added[t.record.Target] = t.Name
		} else if changes := stored.Settings.Changes(t.record.Settings); len(changes) > 0 {
			return fmt.Sprintf("%s differs in its %s", t.Name, strings.Join(changes, " and "))
		} else if stored.Shape != t.record.Shape && !state.Done(t.id) {
			return fmt.Sprintf("the source's %s has other columns than it had", t.Name)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(gone)) {
		old := gone[id]
		if successor, ok := added[old.Target]; ok && (!state.Done(id) || !c.mapping.Native()) {
			return fmt.Sprintf("%s has taken the place of %s", successor, old.Name)
		}
		if c.job.spec.Name != "" && len(gone) == len(state.Tables) {
			return fmt.Sprintf("it has none of the tables that it had, such as %s", old.Name)
		}
	}
	return ""
}

// moved reports whether the copy's source has another address than it had.
func (c *copyRun) moved(stored *journal.Copy) bool {
	return stored != nil && (stored.Source != "" && stored.Source != c.record.Source || job.Apart(stored.Site, c.record.Site))
}

// reordered tells a source that has moved from one that has taken another pipeline's place:
// the stored source is then still in the job, or this one has left a later place.
func (c *copyRun) reordered(ctx context.Context, stored *journal.Copy) (bool, error) {
	if !c.moved(stored) || c.handover != nil {
		return false, nil
	}
	var sources []string
	for _, other := range c.job.copies {
		sources = append(sources, journal.SourceID(other.spec.Reader))
	}
	if slices.Contains(sources, stored.Source) {
		return true, nil
	}
	for i := slices.Index(c.job.copies, c) + 1; ; i++ {
		entries, err := fetch(ctx, c.job, func() ([]connector.Entry, error) {
			return c.ledger.Entries(ctx, journal.Repeat(c.job.copies[0].id, i+1), journal.CopyKey)
		})
		if err != nil {
			return false, err
		}
		later, err := journal.Open(entries)
		if err != nil || later.Copy == nil && i >= len(sources) {
			return false, err
		}
		if later.Copy != nil && later.Copy.Source == c.record.Source && (i >= len(sources) || sources[i] != c.record.Source) {
			return true, nil
		}
	}
}

func (c *copyRun) nothingLeft(state *journal.State) bool {
	return state.Copy != nil && state.Copy.Done && (!c.spec.Incremental() || c.ours(state)) && c.handover == nil &&
		!slices.ContainsFunc(c.tables, func(t *table) bool { return !state.Done(t.id) })
}

// ours reports whether an earlier process of this very run has stored state.
func (c *copyRun) ours(state *journal.State) bool {
	return state.Copy != nil && c.job.spec.Progress.Continues(state.Copy.Occasion)
}

// inherit gives each table its stored progress.
func (c *copyRun) inherit(state *journal.State) {
	renewed, gone := c.renewed(state), maps.Clone(state.Tables)
	var earlier journal.Counts
	for _, t := range c.tables {
		stored := state.Tables[t.id]
		if delete(gone, t.id); stored == nil {
			continue
		}
		if t.adopt(stored, state); c.handover != nil && !c.handover.Tables[t.index].Begun {
			for _, p := range t.parts {
				p.state, p.inherited = journal.Split{}, journal.Split{}
			}
			continue
		}
		t.record.Cycle, t.record.Mark, t.record.NextMark = stored.Cycle, stored.Mark, stored.NextMark
		done := state.Done(t.id)
		switch {
		case renewed[t.id]:
			t.record.Cycle, t.record.Mark, t.record.NextMark = c.record.Cycle, stored.NextMark, nil
		case done:
			t.uncut = false
		case stored.Resumable && t.continuable():
			t.uncut = false
			for _, r := range stored.Ranges {
				t.splits = append(t.splits, connector.Split{Table: t.index, Range: string(r.Condition), Rows: r.Rows})
			}
		default:
			t.spoiled.Store(t.begun())
		}
		for _, p := range t.parts {
			if done && stored.Cycle < c.record.Cycle && !c.finished {
				p.state.Counts, p.inherited.Counts = journal.Counts{}, journal.Counts{} // a finished cycle has answered for them
			}
			earlier = earlier.Plus(p.state.Counts)
		}
	}
	if c.record.Found = earlier; c.ours(state) {
		c.record.Found = state.Copy.Found
	}
	c.job.tally.add(func(t *Totals) {
		t.Earlier, t.Found, t.Planned = t.Earlier.Plus(earlier), t.Found.Plus(c.record.Found), t.Planned+1
		if c.finished && !c.ours(state) {
			t.FinishedBefore++
		}
	})
	c.dropped = map[string]bool{}
	if c.handover != nil {
		return
	}
	for id, old := range gone {
		if c.dropped[old.Target] = true; !state.Done(id) {
			c.job.log.Warn(fmt.Sprintf("%s is no longer in the job, and its copy in %s is unfinished", old.Name, old.Target))
		}
	}
}

// restartJob forgets the progress of every copy at once, so that a later
// --resume cannot take the old record of one for this run's.
func (c *copyRun) restartJob(ctx context.Context) error {
	entries, err := fetch(ctx, c.job, func() ([]connector.Entry, error) { return c.ledger.Entries(ctx, c.id, "") })
	if state, _ := journal.Open(entries); err != nil || state != nil && c.ours(state) {
		return err
	}
	if len(entries) > 0 {
		// Progress is worth keeping if the new start would be refused.
		if err := c.check(ctx); err != nil {
			return fmt.Errorf("%w\n--restart forgets progress and deletes no rows; nothing has been forgotten", err)
		}
		if err := c.openTarget(c.writer); err != nil {
			return err
		}
	}
	return c.job.forget(ctx)
}

// forget is for the copies of this process, but for those that the run itself has begun.
func (j *Job) forget(ctx context.Context) error {
	for _, c := range slices.Backward(j.copies) {
		if c.resumable() && c.mine() {
			if err := c.forget(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *copyRun) forget(ctx context.Context) error {
	target, err := kinds.NewTarget(c.spec.Writer, c.job.env)
	if err != nil {
		return err
	}
	defer c.job.hangUp(target)
	ledger, ok := target.(connector.Ledger)
	if !ok {
		return nil
	}
	return c.job.retry(ctx, transient, func() error {
		entries, err := ledger.Entries(ctx, c.id, "")
		if state, _ := journal.Open(entries); err != nil || len(entries) == 0 || state != nil && c.ours(state) {
			return err
		}
		if err := ledger.Claim(ctx, c.id); err != nil {
			return err
		}
		if entries, err = ledger.Entries(ctx, c.id, ""); err != nil {
			return err
		}
		for i := range entries {
			entries[i].Value = nil
		}
		return ledger.Commit(ctx, entries...)
	})
}
