package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// keeper stores what a run says. When the tenant has no room, its log has a gap, but a dirty row ends the run before its batch commits.
type keeper struct {
	*live
	pending []store.Line
	size    int
	// events counts those of a launch that pending stands for.
	events int64
	// muted says that the log has been told of a gap.
	muted bool
}

const pendingBytes = 1 << 20

func logLine(l model.LogLine) store.Line {
	body, _ := json.Marshal(l) // it has nothing that cannot be written
	return store.Line{Kind: store.LogLines, Body: body}
}

func (k *keeper) add(l store.Line) { k.pending, k.size = append(k.pending, l), k.size+len(l.Body) }

func (k *keeper) note(level, message string) {
	k.add(logLine(model.LogLine{Time: *now(), Level: level, Message: message}))
}

func (k *keeper) take(ctx context.Context, e task.Event) error {
	switch k.events++; {
	case e.Log != nil:
		k.add(logLine(*e.Log))
	case e.Dirty != nil:
		k.add(store.Line{Kind: store.DirtyLines, Body: e.Dirty})
	case e.Output != nil:
		k.add(store.Line{Kind: store.OutputLines, Body: e.Output})
	}
	if e.Sync || k.size > pendingBytes {
		return k.flush(ctx)
	}
	return nil
}

func (k *keeper) flush(ctx context.Context) error {
	lines, size, events := k.pending, k.size, k.events
	if len(lines) == 0 {
		return nil
	}
	k.pending, k.size, k.events = nil, 0, 0
	vital := slices.ContainsFunc(lines, func(l store.Line) bool { return l.Kind != store.LogLines })
	if k.remote {
		return k.store.Atomically(ctx, func(ctx context.Context) error { return k.flushLaunch(ctx, lines, size, events, vital) })
	}
	err := k.store.Room(ctx, k.run.Tenant, size)
	if err == nil {
		err = k.store.Append(ctx, &k.run.Meta, lines...)
	}
	switch {
	case err == nil:
		k.muted = false
	case vital:
		return unkept(err)
	case errors.Is(err, store.ErrFull) && !k.muted:
		k.muted = k.store.Append(ctx, &k.run.Meta, gap(err)) == nil
	case !k.muted:
		k.log.Error(fmt.Sprintf("keep the log of run %s: %v", k.run.ID, err))
	}
	return nil
}

func unkept(err error) error { return fmt.Errorf("keep the run's dirty rows or output: %w", err) }

func gap(err error) store.Line {
	return logLine(model.LogLine{Time: *now(), Level: "warn", Message: "lines are missing here: " + err.Error()})
}

// flushLaunch stores how far it has got along with the lines. A worker has committed the batch of a dirty row by
// now, so the row is kept even beyond the quota, and the run is stopped.
func (k *keeper) flushLaunch(ctx context.Context, lines []store.Line, size int, events int64, vital bool) error {
	full, failure := k.store.Room(ctx, k.run.Tenant, size), ""
	switch {
	case full == nil:
		k.muted = false
	case !errors.Is(full, store.ErrFull):
		return full
	case vital:
		failure = unkept(full).Error()
	case k.muted:
		lines = nil
	default:
		k.muted, lines = true, []store.Line{gap(full)}
	}
	if err := k.store.Append(ctx, &k.run.Meta, lines...); err != nil {
		return err
	}
	return k.amend(ctx, func(launch *model.Launch) {
		launch.Kept, launch.Failure = launch.Kept+events, cmp.Or(launch.Failure, failure)
	})
}
