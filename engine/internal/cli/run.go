package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/metrics"
	"github.com/millrace-sync/millrace/engine/internal/runner"
)

// runFlags are the flags of the commands that move rows.
type runFlags struct {
	jobFlags
	dirty, report, summary, logLevel, metrics string
	followFlags
	cluster callerFlags
}

func (f *runFlags) register(cmd *cobra.Command) {
	f.jobFlags.register(cmd)
	flags := cmd.Flags()
	flags.Bool("dry-run", false, "connect, check rights, show the splits and SQL, and change nothing")
	flags.Bool("resume", false, "keep progress in the target, and continue an unfinished run of this job if there is one")
	flags.Bool("restart", false, "forget this job's stored progress first, and then act as --resume does")
	f.followFlags.register(cmd)
	f.registerOutputs(cmd)
	f.cluster.register(cmd)
}

func (f *runFlags) registerOutputs(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.dirty, "dirty", "", "keep dirty rows in `FILE`, as JSON lines (default: a new file in the working folder)")
	flags.StringVar(&f.report, "report", "", "write the result to `FILE`, as JSON")
	flags.StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at http://`ADDRESS`/metrics, such as 127.0.0.1:9464")
	flags.StringVar(&f.summary, "summary", "text", "`STYLE` of the summary: text, or datax to print DataX's labelled lines on standard output too")
	flags.StringVar(&f.logLevel, "loglevel", "info", "least `LEVEL` to log: debug, info, warn or error")
	_ = cmd.RegisterFlagCompletionFunc("summary", cobra.FixedCompletions([]string{"text", "datax"}, cobra.ShellCompDirectiveNoFileComp))
}

// check refuses what would otherwise show only after the rows have moved, or destroy an input.
func (f *runFlags) check(a *app, inputs ...string) error {
	if f.summary != "text" && f.summary != "datax" {
		return usageError(fmt.Errorf("--summary is text or datax, not %q", f.summary))
	}
	if f.dirty != "" && filepath.Clean(f.dirty) == filepath.Clean(f.report) {
		return usageError(errors.New("--dirty and --report name the same file"))
	}
	for _, output := range []string{f.dirty, f.report} {
		for _, input := range append(inputs, f.datasources) {
			if sameFile(output, input) {
				return usageError(fmt.Errorf("%s is an input of the job, and would be overwritten", output))
			}
		}
	}
	if f.cluster.detach && f.cluster.Address != "" && f.dirty+f.report+f.metrics != "" {
		return usageError(errors.New("--dirty, --report and --metrics need a caller that stays: give them to `engine attach`"))
	}
	return usageError(a.console.SetLevel(f.logLevel))
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && first.Mode().IsRegular() && os.SameFile(first, second)
}

func runCommand(a *app) *cobra.Command {
	var flags runFlags
	var datax dataxFlags
	var server serverFlags
	cmd := &cobra.Command{
		Use:   "run JOB",
		Short: "Run a job file",
		Long: `Run a native, DataX or DataWorks job. JOB is a path, an http(s) URL, or - for standard input.
A job that follows a binlog runs until a signal ends it, which is its normal end, or with --until-idle until it has caught up.

Exit status: 0 done, 1 the run failed or was stopped, 2 a wrong call or job file.`,
		Example: `  engine run job.json --plugin x.wasm
  engine run job.json --plugin 'mask?columns=email,phone&keep=2' --dirty dirty.jsonl
  engine run job.json -p "-Dbizdate=20240309" --summary datax`,
		Args: func(cmd *cobra.Command, args []string) error {
			if datax.wantsTemplate() {
				return cobra.NoArgs(cmd, args)
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if datax.wantsTemplate() {
				return datax.printTemplate(a)
			}
			if err := flags.check(a, args[0]); err != nil {
				return err
			}
			datax.apply(cmd, a, &flags.jobFlags)
			if server.detach = flags.cluster.detach; server.url != "" && flags.cluster.Address != "" {
				return usageError(errors.New("pass --server or --temporal, not both; a server that has --temporal sends its runs there"))
			} else if err := flags.cluster.check(server.url != ""); err != nil {
				return err
			} else if server.url != "" {
				return server.submit(cmd, a, &flags, args[0])
			} else if server.tokenFile != "" {
				return usageError(errors.New("--token-file is for --server"))
			}
			name := strings.TrimSuffix(filepath.Base(args[0]), filepath.Ext(args[0]))
			return flags.execute(cmd.Context(), a, name, func() (*job.Spec, error) { return flags.load(cmd, a, args[0]) })
		},
	}
	flags.register(cmd)
	server.register(cmd)
	datax.register(cmd)
	return cmd
}

// execute loads and runs a job, and reports the result however it ends.
func (f *runFlags) execute(ctx context.Context, a *app, name string, load func() (*job.Spec, error)) error {
	return f.reporting(ctx, a, func(result *console.Result) error {
		spec, err := load()
		if err == nil {
			err = usageError(f.apply(spec))
		}
		if err != nil {
			return err
		}
		if result.DryRun = spec.DryRun; f.cluster.Address != "" {
			return f.runOnCluster(ctx, a, spec, name, result)
		}
		return a.withJob(ctx, spec, func(r runner.Job) error { return f.run(ctx, a, r, name, result) })
	})
}

// reporting shows the result that run fills in.
func (f *runFlags) reporting(ctx context.Context, a *app, run func(*console.Result) error) error {
	report, err := f.createReport()
	if err != nil {
		return err
	}
	result := console.Result{Start: time.Now()}
	if err = hidePasswords(run(&result), a.args); errors.Is(err, errDetached) {
		return nil
	}
	result.End, result.Err, result.Stopped = cmp.Or(result.End, time.Now()), err, err != nil && (result.Stopped || ctx.Err() != nil)
	a.console.PrintSummary(result)
	if f.summary == "datax" {
		console.PrintDataXSummary(a.stdout, result)
	}
	if report != nil {
		if reportErr := errors.Join(console.WriteReport(report, result), report.Close()); reportErr != nil {
			return fmt.Errorf("write the report: %w", reportErr)
		}
	}
	if err != nil {
		return errors.Join(err, errReported)
	}
	return nil
}

// createReport returns nil if none is wanted.
func (f *runFlags) createReport() (report *os.File, err error) {
	if f.report == "" {
		return nil, nil
	} else if report, err = os.Create(f.report); err != nil {
		return nil, usageError(fmt.Errorf("create the report: %w", err))
	}
	return report, nil
}

func (f *runFlags) run(ctx context.Context, a *app, r runner.Job, name string, result *console.Result) error {
	figures := metrics.Figures{Copies: r.Copies.Totals}
	if r.Followers != nil {
		figures.Pipelines = r.Followers.Totals
	}
	return f.withOutputs(a, r.Spec, name, figures, result, func(kept *dirty.File) error {
		return r.Run(ctx, kept, runner.Watcher{
			Copying:   func() func() { return a.console.ShowProgress(r.Copies.Totals, r.Spec.ReportInterval, r.Spec.Prints()) },
			Following: func() func() { return a.showFollowing(r.Spec, r.Followers.Totals) },
		}, result)
	})
}

// withOutputs serves a run's metrics, and gives it its dirty file.
func (f *runFlags) withOutputs(a *app, spec *job.Spec, name string, figures metrics.Figures, result *console.Result, run func(*dirty.File) error) (err error) {
	if !slices.ContainsFunc(spec.Copies, func(c job.Copy) bool { return c.Follow == nil }) {
		figures.Copies = nil
	}
	if f.metrics != "" {
		server, err := metrics.Serve(f.metrics, figures)
		if err != nil {
			return usageError(err)
		}
		defer server.Close()
		a.log.Info("metrics are at " + server.URL)
	}
	kept := dirty.Default(name, result.Start)
	if f.dirty != "" && (!spec.DryRun || spec.Follows()) {
		if kept, err = dirty.Open(f.dirty); err != nil {
			return usageError(err)
		}
	}
	err = run(kept)
	result.DirtyFile = kept.Path()
	return errors.Join(err, kept.Close())
}
