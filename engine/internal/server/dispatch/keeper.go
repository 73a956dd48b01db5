package dispatch

import (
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
	switch {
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
	lines, size := k.pending, k.size
	if k.pending, k.size = nil, 0; len(lines) == 0 {
		return nil
	}
	vital := slices.ContainsFunc(lines, func(l store.Line) bool { return l.Kind != store.LogLines })
	err := k.store.Room(ctx, k.run.Tenant, size)
	if err == nil {
		err = k.store.Append(ctx, &k.run.Meta, lines...)
	}
	switch {
	case err == nil:
		k.muted = false
	case vital:
		return fmt.Errorf("keep the run's dirty rows or output: %w", err)
	case errors.Is(err, store.ErrFull) && !k.muted:
		k.muted = k.store.Append(ctx, &k.run.Meta, logLine(model.LogLine{Time: *now(), Level: "warn", Message: "lines are missing here: " + err.Error()})) == nil
	case !k.muted:
		k.log.Error(fmt.Sprintf("keep the log of run %s: %v", k.run.ID, err))
	}
	return nil
}
