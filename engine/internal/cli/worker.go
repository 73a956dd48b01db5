package cli

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

type workerFlags struct {
	cluster.WorkerConfig
	temporal                           clusterFlags
	certificate, rows, bytes, logLevel string
}

func workerCommand(a *app) *cobra.Command {
	var f workerFlags
	cmd := &cobra.Command{
		Use:   "worker --temporal ADDRESS",
		Short: "Run the jobs of a cluster",
		Long: `Take runs from Temporal, and splits from other workers, until a signal ends it. It then hands its runs over at once.
Workers reach each other directly: those of one site need only the cluster's key, and a link between sites needs --certificate.`,
		Example: `  engine worker --temporal 127.0.0.1:7233
  engine worker --temporal temporal:7233 --cluster-key cluster.key --site east --certificate east.pem --listen :7421 --advertise-public 203.0.113.7`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(f.read(), a.console.SetLevel(f.logLevel)); err != nil {
				return usageError(err)
			}
			c, err := f.temporal.dialFor(cmd.Context(), a, math.MaxInt64)
			if cmd.Context().Err() != nil && err != nil {
				return nil
			} else if err != nil {
				return err
			}
			defer c.Close()
			return c.Work(cmd.Context(), f.WorkerConfig)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.temporal.register(cmd, temporalUsage)
	flags.StringVar(&f.Site, "site", "", "read and write the data sources of the site `NAME`, besides those of none")
	flags.StringVar(&f.certificate, "certificate", "", "the site's `FILE` from engine certs, for links to other sites")
	flags.StringVar(&f.Listen, "listen", "", "take other workers' connections at `ADDRESS` (default: a free port of the address that reaches Temporal)")
	flags.StringVar(&f.Advertise, "advertise", "", "tell the workers of its own site to connect to `ADDRESS` (default: where it listens)")
	flags.StringVar(&f.Public, "advertise-public", "", "tell the workers of other sites to connect to `ADDRESS` instead")
	flags.StringVar(&f.Name, "name", "", "its `NAME` in lists and logs (default: the machine's, and the process's number)")
	flags.StringVar(&f.Data, "data", "", "keep plugins, and dirty rows while Temporal is away, in `FOLDER` (default: in the user's cache folder)")
	flags.IntVar(&f.MaxTasks, "max-tasks", 64, "take no run, and no splits of one, while it has `N` tasks")
	flags.StringVar(&f.bytes, "bytes-per-second", "0", "hold all its tasks together to a `RATE` of bytes, such as 10MiB; 0 is no limit")
	flags.StringVar(&f.rows, "records-per-second", "0", "hold all its tasks together to a `RATE` of rows; 0 is no limit")
	flags.StringVar(&f.logLevel, "loglevel", "info", "least `LEVEL` to log: debug, info, warn or error")
	return cmd
}

// read fills WorkerConfig in.
func (f *workerFlags) read() (err error) {
	if f.MaxTasks < 1 {
		return errors.New("--max-tasks must be 1 or more")
	} else if f.Site == "" && f.certificate+f.Public != "" {
		return errors.New("--certificate and --advertise-public are for links between sites, and need --site")
	} else if f.Pace.Rows, f.Pace.Bytes, err = job.ParseRates(f.rows, f.bytes); err != nil {
		return err
	}
	if f.Site != "" {
		if f.Site, err = job.SiteName(f.Site); err != nil {
			return fmt.Errorf("--site: %w", err)
		}
	}
	if f.certificate != "" {
		if f.Bundle, err = os.ReadFile(f.certificate); err != nil {
			return fmt.Errorf("--certificate: %w", err)
		}
	}
	return nil
}
