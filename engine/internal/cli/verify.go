package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/runner"
	"github.com/millrace-sync/millrace/engine/internal/task"
	"github.com/millrace-sync/millrace/engine/internal/verify"
)

type verifyFlags struct {
	// runFlags gives the job's flags, the report and the log level.
	runFlags
	urls    job.CopyOptions
	repair  bool
	maxRows int64
}

func verifyCommand(a *app) *cobra.Command {
	f := verifyFlags{runFlags: runFlags{summary: "text"}}
	cmd := &cobra.Command{
		Use:   "verify JOB | SOURCE_URL TARGET_URL",
		Short: "Compare a target with its source, and repair the rows that differ",
		Long: `Compare each target table with what the job, through its plugins, would write to it now.
Missing, extra and changed rows go to standard output. Only --repair changes anything.

Exit status: 0 equal or all repaired, 1 differences or a failure, 2 a wrong call or job file.`,
		Example: `  engine verify job.yaml
  engine verify job.json --plugin 'mask?columns=email' --repair
  engine verify mysql://sync:secret@db1/shop sqlite:shop.db --table 'order*'`,
		Args: f.checkArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(a, args[0], localPath(args[0]), localPath(args[len(args)-1])); err != nil {
				return err
			}
			if err := f.cluster.check(false); err != nil {
				return err
			}
			return f.execute(cmd, a, args)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.repair, "repair", false, "delete, update and insert the rows that differ, then compare again")
	flags.Int64Var(&f.maxRows, "max-rows", 100, "list at most `N` rows of each table; 0 is no limit")
	flags.StringArrayVar(&f.urls.Tables, "table", nil, "with two URLs: compare the tables that match `PATTERN`, in place of all (repeatable)")
	flags.StringArrayVar(&f.urls.Exclude, "exclude", nil, "with two URLs: leave out the tables that match `PATTERN` (repeatable)")
	flags.BoolVar(&f.urls.AllowRounding, "allow-rounding", false, "with two URLs: let --repair round values that a target column is too narrow for")
	flags.BoolVar(&f.urls.NoSnapshot, "no-snapshot", false, "with two URLs: read each split by itself, and take no lock")
	flags.BoolVar(&f.urls.Follow, "follow", false, followFlagUsage)
	f.jobFlags.register(cmd)
	flags.StringVar(&f.report, "report", "", "write the result to `FILE`, as JSON")
	flags.StringVar(&f.logLevel, "loglevel", "info", "least `LEVEL` to log: debug, info, warn or error")
	f.cluster.register(cmd)
	for _, name := range errorLimitFlags {
		_ = flags.MarkHidden(name)
	}
	return cmd
}

var databaseURL = regexp.MustCompile(`^(jdbc|mysql|mariadb|postgres|postgresql|db2|oracle|file|sqlite):`)

// errorLimitFlags come with the other flags of a job.
var errorLimitFlags = []string{"error-records", "error-fraction"}

func (f *verifyFlags) checkArgs(cmd *cobra.Command, args []string) error {
	if err := jobOrURLs(cmd, args); err != nil {
		return err
	}
	if f.maxRows < 0 {
		return errors.New("--max-rows cannot be negative; 0 lists every row")
	}
	for _, name := range errorLimitFlags {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is not for verify, which reports every dirty row", name)
		}
	}
	for _, name := range []string{"table", "exclude", "allow-rounding", "no-snapshot"} {
		if len(args) == 1 && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s goes with two URLs; a job file has its own setting", name)
		}
	}
	return nil
}

func (f *verifyFlags) execute(cmd *cobra.Command, a *app, args []string) error {
	report, err := f.createReport()
	if err != nil {
		return err
	}
	end := verify.Ending{Start: time.Now()}
	spec, err := f.loadStored(cmd, a, args, f.urls)
	var far *task.Ending
	if err == nil {
		end.Result, far, err = f.verify(cmd.Context(), a, spec)
	}
	if errors.Is(err, errDetached) {
		return nil
	} else if far != nil && far.Report != nil {
		return showVerdict(a, far, report)
	}
	err = hidePasswords(err, a.args)
	end.End, end.Err, end.Stopped = time.Now(), err, err != nil && cmd.Context().Err() != nil
	_, _ = io.WriteString(a.stderr, end.Summary())
	if report != nil {
		if reportErr := errors.Join(end.WriteReport(report), report.Close()); reportErr != nil {
			return errors.Join(err, fmt.Errorf("write the report: %w", reportErr))
		}
	}
	if end.Stopped || err == nil && !end.Equal() {
		return errReported
	}
	return err
}

// verify returns the result or, from a cluster, the ending.
func (f *verifyFlags) verify(ctx context.Context, a *app, spec *job.Spec) (result verify.Result, far *task.Ending, err error) {
	if spec.DryRun && f.repair {
		return result, nil, usageError(errors.New("the job is set to be a dry run, which changes nothing: remove that setting, or --repair"))
	}
	host := plugin.NewHost(plugin.Options{Log: a.log})
	defer func() { err = errors.Join(err, host.Close(context.WithoutCancel(ctx))) }()
	out := &afterProgress{Writer: a.stdout}
	j, err := verify.New(ctx, spec, verify.Options{Log: a.log, Stdout: out, MaxRows: f.maxRows, Plugins: host, Repair: f.repair})
	if err != nil {
		return result, nil, usageError(err)
	} else if f.cluster.Address != "" {
		far, err = f.verifyOnCluster(ctx, a, spec)
		return result, far, err
	}
	runner.NoteIdleSites(a.log, spec)
	out.stop = a.console.ShowProgress(func() (t bulk.Totals) {
		t.Read, t.Bytes, t.Expected = j.Progress()
		return t
	}, spec.ReportInterval, false)
	defer out.endProgress()
	result, err = j.Run(ctx)
	return result, nil, err
}

// afterProgress ends the progress bar at its first line, which the bar would draw over.
type afterProgress struct {
	io.Writer
	stop func()
}

func (w *afterProgress) Write(p []byte) (int, error) {
	w.endProgress()
	return w.Writer.Write(p)
}

func (w *afterProgress) endProgress() {
	if w.stop != nil {
		w.stop()
		w.stop = nil
	}
}
