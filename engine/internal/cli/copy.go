package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

// copyFlags are what `engine copy` has in place of a job file.
type copyFlags struct {
	job.CopyOptions
	replicas []string
}

func (f *copyFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.Tables, "table", nil, "copy the tables that match `PATTERN`, in place of all (repeatable), or name the table that a file goes into")
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave out the tables that match `PATTERN` (repeatable)")
	flags.BoolVar(&f.Follow, "follow", false, "after the copy, keep the target up with the source's binlog")
	flags.StringVar(&f.Start, "start", "", "with --follow, `WHERE` the first run begins: snapshot (the default), now, FILE:POSITION, a GTID set or a time")
	flags.StringVar(&f.Mode, "write", "", "the `MODE` for a table that has rows: refuse (the default), append, replace, upsert, ignore or truncate")
	flags.BoolVar(&f.AllowRounding, "allow-rounding", false, "round values that a target column is too narrow for, in place of refusing it")
	flags.BoolVar(&f.NoSnapshot, "no-snapshot", false, "read each split by itself, and take no lock on the source")
	flags.IntVar(&f.Protection.MaxThreadsRunning, "max-threads-running", 0, "pause while the source runs more than `N` threads")
	flags.DurationVar(&f.Protection.MaxLag, "max-lag", 0, "pause while the source, or each --replica, lags by more than `TIME`, such as 5s")
	flags.StringArrayVar(&f.replicas, "replica", nil, "watch the lag of the replica at `URL` (repeatable)")
	modes := []string{"refuse", "append", "replace", "upsert", "ignore", "truncate"}
	_ = cmd.RegisterFlagCompletionFunc("write", cobra.FixedCompletions(modes, cobra.ShellCompDirectiveNoFileComp))
}

func (f *copyFlags) options() (job.CopyOptions, error) {
	c := f.CopyOptions
	if c.Protection.MaxThreadsRunning < 0 || c.Protection.MaxLag < 0 {
		return c, errors.New("--max-threads-running and --max-lag cannot be negative")
	}
	if len(f.replicas) > 0 && c.Protection.MaxLag == 0 {
		return c, errors.New("--replica needs --max-lag, which says how far it may fall behind")
	}
	for _, url := range f.replicas {
		c.Protection.Replicas = append(c.Protection.Replicas, job.Endpoint{URLs: []string{url}})
	}
	return c, nil
}

func copyCommand(a *app) *cobra.Command {
	var what copyFlags
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "copy SOURCE_URL TARGET_URL",
		Short: "Copy a database's tables, with no job file",
		Long: `Copy every table of a database as of one moment, creating those that the target lacks.
A URL is mysql://user:password@host:port/database, the like with postgres://, oracle:// or db2://, sqlite:PATH or file:PATH,
or a name from --datasources.
A file is CSV, JSON Lines or Parquet, by its extension, and a * in its name stands for the table's.
With --follow it goes on to apply the source's binlog until a signal ends it, and the target may be - for JSON lines.

Exit status: 0 done, 1 the run failed or was stopped, 2 a wrong call.`,
		Example: `  engine copy mysql://sync:secret@db1/shop mysql://sync:secret@db2/shop --resume
  engine copy 'mysql://sync:${env:PASSWORD}@db1/shop' sqlite:shop.db --table 'order*' --plugin 'mask?columns=email'
  engine copy mysql://sync:secret@db1/shop postgres://sync:secret@db2/shop --follow
  engine copy mysql://sync:secret@db1/shop - --follow --start now
  engine copy sqlite:shop.db 'file:out/*.parquet'
  engine copy file:export.csv sqlite:shop.db --table orders`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("copy takes two URLs, the source's and the target's, and was given %d; quote a pattern that has a * in it", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := flags.check(a, localPath(args[0]), localPath(args[1])); err != nil {
				return err
			}
			if err := flags.cluster.check(false); err != nil {
				return err
			}
			return flags.execute(cmd.Context(), a, "copy", func() (*job.Spec, error) {
				copying, err := what.options()
				if err != nil {
					return nil, usageError(err)
				}
				opts, err := flags.options(cmd)
				if err != nil {
					return nil, usageError(err)
				}
				return a.loaded(job.FromURLs(args[0], args[1], copying, opts))
			})
		},
	}
	cmd.Flags().SortFlags = false
	what.register(cmd)
	flags.register(cmd)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return cmd
}

// localPath returns the file that a URL names, if it names one.
func localPath(url string) string {
	if file, err := job.ParseFileURL(url); err == nil {
		return file.Path
	}
	path, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(url, "jdbc:"), "sqlite:"), "?")
	return path
}
