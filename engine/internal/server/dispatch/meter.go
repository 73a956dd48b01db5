package dispatch

import (
	"slices"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

const (
	// A run's charts have a point each beat at first, and later one each sampleGap.
	fineSamples, keptSamples = 60, 360
	sampleGap                = 5 * time.Second
	// rateWindow is what a rate is averaged over.
	rateWindow = 2 * time.Second
	// steadyBeats in a row show that pipelines work.
	steadyBeats = 4
)

// meter turns a process's figures into what the API shows.
type meter struct {
	lock sync.Mutex
	figures
	progress model.Progress

	// The run's own goroutine has the rest to itself.
	began, saved, detailsSaved time.Time
	recent                     []moment
	firstPositions             []string
	steady                     int
	billed                     model.Used
}

// figures are replaced, and never changed in place.
type figures struct {
	details model.Details
	used    model.Used
	// bytesPerSecond and pluginCores are of now.
	bytesPerSecond, pluginCores float64
	pluginMemory                int64
	// moved is when the copies, and then each pipeline, last got on or had nothing to do.
	moved []time.Time
}

type moment struct {
	time.Time
	model.Used
}

type reading struct {
	figures
	progress model.Progress
}

func (m *meter) reading() reading {
	m.lock.Lock()
	defer m.lock.Unlock()
	return reading{m.figures, m.progress}
}

func (m *meter) begin(details model.Details) {
	m.lock.Lock()
	defer m.lock.Unlock()
	details.Summary, details.Report = "", nil
	m.details, m.began, m.saved, m.detailsSaved = details, time.Now(), time.Now(), time.Now()
	// The time of a run on a cluster goes on from where the last server left it.
	m.began = m.began.Add(-time.Duration(m.billed.RunSeconds * float64(time.Second)))
}

// wait says why a run has no figures, or with "" that it no longer waits. It counts as standing still.
func (m *meter) wait(why string) {
	m.lock.Lock()
	defer m.lock.Unlock()
	if m.progress.Paused = why; why != "" && m.moved == nil {
		m.moved, m.progress.Pipelines = []time.Time{time.Now()}, nil
	}
}

func (m *meter) finish(end task.Ending) {
	const largestReport = 1 << 20
	m.lock.Lock()
	defer m.lock.Unlock()
	if m.details.Summary = end.Summary; len(end.Report) <= largestReport {
		m.details.Report = end.Report
	}
	if !m.began.IsZero() {
		m.used.RunSeconds = time.Since(m.began).Seconds()
	}
}

// following reports whether every pipeline of this process is past its snapshot.
func (m *meter) following() bool {
	now := m.reading()
	return now.moved != nil && len(now.progress.Pipelines) > 0 && !slices.ContainsFunc(now.progress.Pipelines, func(p model.PipelineProgress) bool { return p.Phase != string(replicate.Following) })
}

func counts(c journal.Counts) model.Counts {
	return model.Counts{Read: c.Read, Written: c.Written, Filtered: c.Filtered + c.Skipped, Dirty: c.Dirty, Bytes: c.Bytes}
}

func plus(a, b model.Counts) model.Counts {
	return model.Counts{Read: a.Read + b.Read, Written: a.Written + b.Written, Filtered: a.Filtered + b.Filtered, Dirty: a.Dirty + b.Dirty, Bytes: a.Bytes + b.Bytes, Conflicts: a.Conflicts + b.Conflicts}
}

func progressOf(f task.Figures, shape model.Shape) (p model.Progress, used model.Used) {
	p = model.Progress{MemoryBytes: f.MemoryBytes + f.PluginMemoryBytes, Stages: map[string]float64{}}
	copied := func(t bulk.Totals) model.Counts {
		used.Rows, used.Bytes = used.Rows+t.Read, used.Bytes+t.Bytes
		if t.Expected > 0 {
			p.Expected += t.Expected + t.Earlier.Read
		}
		if t.Paused != "" {
			p.Paused = t.Paused
		}
		p.Stages["read"] += t.Reading.Seconds()
		p.Stages["write"] += t.Writing.Seconds()
		p.Stages["throttled"] += t.Throttled.Seconds()
		return counts(t.Plus(t.Earlier))
	}
	p.Counts = copied(f.Copies)
	link := -1
	for _, t := range f.Pipelines {
		link += 1 + slices.IndexFunc(shape.Links[link+1:], func(l model.Link) bool { return l.Follow })
		changes := model.Counts{Read: t.Read, Written: t.Inserted + t.Updated + t.Deleted, Filtered: t.Filtered + t.Skipped, Dirty: t.Dirty, Bytes: t.Bytes, Conflicts: t.Conflicts}
		one := model.PipelineProgress{Link: link, Name: t.ID, Counts: plus(copied(t.Copied), changes), Phase: string(t.Phase), LagSeconds: t.Lag.Seconds()}
		if t.Position.File != "" {
			one.Position = t.Position.String()
		}
		used.Rows, used.Bytes = used.Rows+t.Read, used.Bytes+t.Bytes
		p.Counts, p.LagSeconds, p.Pipelines = plus(p.Counts, one.Counts), max(p.LagSeconds, one.LagSeconds), append(p.Pipelines, one)
		for stage, seconds := range console.StageSeconds(t.Times) {
			p.Stages[stage] += seconds
		}
	}
	p.Stages["plugins"], used.PluginSeconds = f.PluginTime.Seconds(), f.PluginTime.Seconds()
	return p, used
}

// measure reports, once, that the pipelines are seen to work.
func (m *meter) measure(f task.Figures, shape model.Shape) (steady bool) {
	p, used := progressOf(f, shape)
	now := moment{time.Now(), used}
	m.recent = append(m.recent, now)
	for len(m.recent) > 2 && now.Sub(m.recent[1].Time) >= rateWindow {
		m.recent = m.recent[1:]
	}
	was := m.reading()
	next := figures{details: m.details, used: used, pluginMemory: f.PluginMemoryBytes, moved: was.moved}
	if !f.Untaken || was.moved == nil {
		next.moved = was.movement(p, now.Time)
	}
	next.used.RunSeconds, next.details.Tables = now.Sub(m.began).Seconds(), nil
	if first := m.recent[0]; len(m.recent) > 1 {
		seconds := now.Sub(first.Time).Seconds()
		p.RowsPerSecond = max(0, float64(used.Rows-first.Rows)/seconds)
		next.bytesPerSecond, next.pluginCores = max(0, float64(used.Bytes-first.Bytes)/seconds), (used.PluginSeconds-first.PluginSeconds)/seconds
	}
	for _, t := range f.Tables {
		next.details.Tables = append(next.details.Tables, model.TableProgress{Name: t.Name, Counts: counts(t.Counts), Expected: t.Expected, Splits: t.Splits, SplitsDone: t.SplitsDone})
	}
	if all := m.details.Samples; len(all) < fineSamples || now.Sub(all[len(all)-1].Time) >= sampleGap {
		sample := model.Sample{Time: now.UTC().Truncate(time.Millisecond), RowsPerSecond: p.RowsPerSecond, BytesPerSecond: next.bytesPerSecond, LagSeconds: p.LagSeconds}
		next.details.Samples = append(slices.Clip(all[max(0, len(all)+1-keptSamples):]), sample)
	}
	m.lock.Lock()
	m.figures, m.progress = next, p
	m.lock.Unlock()
	return !f.Untaken && m.steadies(p.Pipelines)
}

func (m reading) movement(p model.Progress, now time.Time) []time.Time {
	moved := slices.Repeat([]time.Time{now}, 1+len(p.Pipelines))
	if len(m.moved) != len(moved) || len(m.progress.Pipelines) != len(p.Pipelines) {
		return moved
	}
	if len(p.Pipelines) == 0 && p.Counts == m.progress.Counts && p.Paused == "" {
		moved[0] = m.moved[0]
	}
	for i, one := range p.Pipelines {
		was := m.progress.Pipelines[i]
		idle := one.Phase == string(replicate.Following) && one.LagSeconds == 0 || one.Phase == string(replicate.Held)
		// Before its turn, it waits for the copies and snapshots that come first.
		waits := one.Phase == string(replicate.Starting) && p.Counts != m.progress.Counts
		if !idle && !waits && one.Position == was.Position && one.Written+one.Filtered == was.Written+was.Filtered && p.Paused == "" {
			moved[i+1] = m.moved[i+1]
		}
	}
	return moved
}

func (m *meter) steadies(pipelines []model.PipelineProgress) bool {
	if m.steady == steadyBeats || !m.following() {
		return false
	}
	m.steady++
	for i, p := range pipelines {
		if len(m.firstPositions) == i {
			m.firstPositions = append(m.firstPositions, p.Position)
		}
		if p.LagSeconds > 0 && p.Position == m.firstPositions[i] {
			m.steady = 0
		}
	}
	return m.steady == steadyBeats
}
