package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/runner"
)

// followFlags are the flags of run and copy that bear on pipelines that follow.
type followFlags struct {
	untilIdle, skipDDLErrors, skipLoadErrors bool
}

func (f *followFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.untilIdle, "until-idle", false, "when following: end once nothing is left to apply")
	flags.BoolVar(&f.skipDDLErrors, "skip-ddl-errors", false, "when following: put DDL that the target refuses in the dirty file, and go on")
	flags.BoolVar(&f.skipLoadErrors, "skip-load-errors", false, "when following: put changes that the target refuses in the dirty file, and go on")
}

func (f *followFlags) apply(spec *job.Spec) error {
	if (f.skipDDLErrors || f.skipLoadErrors) && !spec.Follows() {
		return errors.New("--skip-ddl-errors and --skip-load-errors are for following a binlog; to let a copy go on past dirty rows, use --error-records")
	}
	spec.Override(f.untilIdle, job.Skip{DDLErrors: f.skipDDLErrors, LoadErrors: f.skipLoadErrors})
	return nil
}

func (a *app) showFollowing(spec *job.Spec, totals func() []replicate.Totals) (stop func()) {
	restore, hide := surviveBrokenPipe(), a.console.ShowFollowing(totals, spec.ReportInterval, spec.Prints() || spec.DryRun)
	return func() { hide(); restore() }
}

// surviveBrokenPipe keeps a closed pipe from killing the process, with no summary and no last save.
func surviveBrokenPipe() (restore func()) {
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	return func() { signal.Stop(brokenPipe) }
}

const followFlagUsage = "with two URLs: the job is that of copy --follow"

// probeTime bounds the look that loadStored takes at a target.
const probeTime = 10 * time.Second

// loadStored is loadEither, but two URLs with no word about --follow mean
// the job of `engine copy --follow` if the target has its progress.
func (f *jobFlags) loadStored(cmd *cobra.Command, a *app, args []string, urls job.CopyOptions) (*job.Spec, error) {
	if len(args) == 2 && !cmd.Flags().Changed("follow") {
		quiet, following := *a, urls
		quiet.log, following.Follow = slog.New(slog.DiscardHandler), true
		ctx, cancel := context.WithTimeout(cmd.Context(), probeTime)
		defer cancel()
		// Whatever fails here is not this job, or fails again for the command itself.
		if spec, err := f.loadEither(cmd, &quiet, args, following); err == nil {
			spec.Copies[0].Plugins = nil
			_ = quiet.withJob(ctx, spec, func(r runner.Job) error {
				stored, err := r.Followers.Status(ctx)
				urls.Follow = err == nil && stored[0].Started
				return nil
			})
		}
	}
	return f.loadEither(cmd, a, args, urls)
}
