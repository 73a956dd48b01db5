package bulk

import (
	"context"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/hostabi"
)

func (c *copyRun) openFolders(ctx context.Context) (err error) {
	c.carriers, err = attach.Open(ctx, c.spec, c.job.cluster.Folders, c.id, c.job.log, func(more attach.Counts) {
		c.job.tally.add(func(t *Totals) { t.Files = t.Files.Plus(more) })
	})
	return err
}

// carryFiles puts the files of the batch's rows in the target folder, and then leaves
// in the batch the rows whose files are there, with the columns that are written.
func (d *delivery) carryFiles(ctx context.Context) error {
	listing, b := d.mapped.Files(d.part.table.index), d.batch
	if listing == nil {
		return nil
	}
	paths, refusals := make([][]string, b.Rows), make([]error, b.Rows)
	for row := range b.Rows {
		paths[row], refusals[row] = attach.Paths(b, row, listing.Columns, listing.Options.Separator)
	}
	carrier := d.carriers[listing.Options.FileTransfer]
	faults, err := fetch(ctx, d.job, func() (attach.Faults, error) { return carrier.Carry(ctx, slices.Concat(paths...)) })
	if err != nil {
		return err
	}
	var good []uint32
	for row, refusal := range refusals {
		if fault := faults.Of(paths[row]); fault != nil {
			refusal = fault
		}
		if refusal == nil {
			good = append(good, uint32(row))
		} else if err := d.keepRow(attach.Stage, b, row, refusal.Error()); err != nil {
			return err
		}
	}
	if d.batch = listing.Written(b); len(good) < b.Rows {
		d.batch = rowsOf(d.batch, good)
	}
	return nil
}

func rowsOf(b *hostabi.Batch, rows []uint32) *hostabi.Batch {
	some := new(hostabi.Batch)
	some.Reset(b.Schema)
	some.Rows = len(rows)
	for i := range b.Columns {
		some.Columns[i].Take(&b.Columns[i], rows)
	}
	return some
}
