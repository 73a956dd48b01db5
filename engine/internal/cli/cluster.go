package cli

import (
	"cmp"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

func clusterCommand(a *app) *cobra.Command {
	var f clusterFlags
	cmd := &cobra.Command{
		Use:   "cluster --temporal ADDRESS",
		Short: "List a cluster's workers and runs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := f.dial(cmd.Context(), a)
			if err != nil {
				return err
			}
			defer c.Close()
			workers, err := c.Workers(cmd.Context())
			if err != nil {
				return err
			}
			runs, err := c.Runs(cmd.Context())
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "worker\tsite\thealth\ttasks\trows/s\tmemory\taddress\tpublic address\trelease")
			for _, w := range workers {
				health := "well"
				if !w.Healthy {
					health = "silent for " + time.Since(w.Seen).Round(time.Second).String()
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%d of %d\t%s\t%s\t%s\t%s\t%s\n", w.Name, cmp.Or(w.Site, "-"), health, w.Tasks, w.MaxTasks,
					humanize.Comma(int64(w.RowsPerSecond)), humanize.IBytes(uint64(w.MemoryBytes)), w.Private, cmp.Or(w.Public, "-"), w.Version)
			}
			fmt.Fprintln(table, "\nrun\tbegan\tstate")
			for _, r := range runs {
				state := "waits for a worker"
				if r.Ended {
					state = "has ended, and waits for engine attach"
				} else if r.Owner != "" {
					state = "owned by " + r.Owner
				}
				fmt.Fprintf(table, "%s\t%s\t%s\n", r.Name, r.Began().Local().Format(time.DateTime), state)
			}
			return table.Flush()
		},
	}
	cmd.Flags().SortFlags = false
	f.register(cmd, temporalUsage)
	return cmd
}
