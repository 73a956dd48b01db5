package bulk

import (
	"context"
	"fmt"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
)

// On a cluster, copies whose targets are at different sites run in different processes, and still one after another.

// restartedKey is posted once the job's first copy has forgotten its progress, or has no need to.
const restartedKey = "restarted"

func (c *copyRun) mine() bool { return c.job.cluster.Board.Mine(c.spec) }

// inTurn runs the copy if it is this process's, and otherwise waits for its end.
func (c *copyRun) inTurn(ctx context.Context, run func(context.Context) error) error {
	board, tally, key := c.job.cluster.Board, &c.job.tally, fmt.Sprint("copy/", c.index)
	if c.mine() {
		before := tally.whole()
		if err := run(ctx); err != nil {
			return err
		}
		return board.Post(ctx, key, tally.whole().Minus(before))
	}
	if c.first() && c.restarts() {
		if err := board.Await(ctx, restartedKey, new(bool)); err != nil {
			return err
		} else if err := c.job.forget(ctx); err != nil {
			return err
		}
	}
	var theirs journal.Counts
	err := board.Await(ctx, key, &theirs)
	tally.add(func(*Totals) { tally.elsewhere = tally.elsewhere.Plus(theirs) })
	return err
}
