package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

func attachCommand(a *app) *cobra.Command {
	var f runFlags
	var stop bool
	cmd := &cobra.Command{
		Use:   "attach RUN --temporal ADDRESS",
		Short: "Show a run on a cluster to its end",
		Long: `Show a run that is on a cluster, from its start, and end as the command that started it would. ` + "`engine cluster`" + ` lists the runs.
A signal stops the run.`,
		Example: "  engine attach shop-3fa2c41b09de --temporal 127.0.0.1:7233 --dirty dirty.jsonl",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if err := f.check(a); err != nil {
				return err
			}
			c, err := f.cluster.dial(ctx, a)
			if err != nil {
				return err
			}
			defer c.Close()
			r := &remote{app: a, again: true}
			if r.Run, err = c.Attach(ctx, args[0]); errors.Is(err, cluster.ErrNoRun) {
				return usageError(fmt.Errorf("%w, or its result has been collected: `engine cluster` lists those that it has", err))
			} else if err != nil {
				return err
			}
			request, err := r.Request(ctx)
			if r.spec = request.Spec; err == nil && request.Caller == nil {
				err = usageError(errors.New("the run is a server's: see it, or stop it, there"))
			} else if err == nil && stop {
				err = r.Tell(ctx, task.Control{Stop: true})
			}
			if err != nil {
				return err
			} else if request.Kind == task.Run {
				return f.reporting(ctx, a, func(result *console.Result) error {
					return f.withOutputs(a, r.spec, r.Name, r.metrics(), result, func(kept *dirty.File) error { return r.showRun(ctx, kept, result) })
				})
			}
			report, err := f.createReport()
			if err != nil {
				return err
			}
			end, err := r.showVerifying(ctx)
			if err != nil {
				return err
			}
			return showVerdict(a, end, report)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&stop, "stop", false, "stop the run first")
	f.registerOutputs(cmd)
	f.cluster.clusterFlags.register(cmd, temporalUsage)
	return cmd
}

const temporalUsage = "the `ADDRESS` of Temporal, such as 127.0.0.1:7233"
