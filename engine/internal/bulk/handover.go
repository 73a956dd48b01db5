package bulk

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
)

// Handover ties a copy to a pipeline that follows its source's log. The pipeline
// keeps the rows that the target has up with the moment of each new snapshot, so
// a copy that took several runs is still as of one position.
type Handover struct {
	// ID names the copy's progress.
	ID   string
	Part mapping.Part
	// Marking is for the target.
	Marking *connector.Marking
	// Tables has an entry for each of Part's picks.
	Tables []HandedTable
	// Claimed is called once earlier runs are fenced, Checked before anything is
	// changed, and Pinned before a row is read. An error ends the run.
	Claimed, Checked func(context.Context) error
	Pinned           func(context.Context, connector.Position) error
}

// HandedTable is what the pipeline knows of a table's target.
type HandedTable struct {
	// Begun says that it may have rows of this table. Otherwise whatever progress is stored for the table is void.
	Begun bool
	// Fed says that the log may have added some that are yet to be read.
	Fed bool
	// Shared says that it has the rows of tables outside the copy.
	Shared bool
}

// NewSnapshot returns a job that copies some tables of one pipeline, which is
// spec's only one. A reader that loses its snapshot ends it with [connector.ErrSnapshotLost].
func NewSnapshot(ctx context.Context, spec job.Spec, opts Options, h Handover) (*Job, error) {
	pipeline := spec.Copies[0]
	follow := pipeline.Follow
	pipeline.Follow = nil
	spec.Copies, spec.Progress.Resume, spec.Progress.Restart = []job.Copy{pipeline}, true, false
	// Only this process can read as of its position. Each snapshot claims anew, and the pipeline's own claim vouches for it.
	opts.Token, opts.Crew, opts.Board = nil, nil, nil
	j, err := newJob(ctx, &spec, opts, follow)
	if err != nil {
		return nil, err
	}
	j.env.Marking = h.Marking
	c := j.copies[0]
	c.id, c.handover = h.ID, &h
	c.mapping.Only(h.Part)
	return j, nil
}

func (c *copyRun) follows() bool { return c.spec.Follow != nil || c.handover != nil }

// writer returns w, told to accept the rows that the pipeline has written.
func (h *Handover) writer(w job.Writer) job.Writer {
	w.SQL = new(*w.SQL)
	w.SQL.Writes = slices.Clone(w.SQL.Writes)
	kept := map[job.Name]bool{}
	for i, t := range h.Tables {
		write := &w.SQL.Writes[i]
		kept[write.Name] = kept[write.Name] || t.Shared || t.Begun
		if t.Fed && !overwrites(write.Mode) {
			write.Mode = job.Ignore
		}
	}
	for i := range w.SQL.Writes {
		if write := &w.SQL.Writes[i]; kept[write.Name] {
			write.Existing = job.KeepRows
		}
	}
	return w
}

func (c *copyRun) pin(ctx context.Context, channels int, first bool) error {
	source, ok := c.mapped.Source.(connector.Pinner)
	if !ok {
		return fmt.Errorf("a %s source has no log to follow", c.spec.Reader.Kind)
	} else if !first {
		return fmt.Errorf("%w: some rows must be read again", connector.ErrSnapshotLost)
	}
	at, err := source.Pin(ctx, channels)
	if err != nil {
		return err
	}
	return c.handover.Pinned(ctx, at)
}
