package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/replicate"
	"github.com/millrace-sync/millrace/engine/internal/runner"
)

func statusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status JOB | SOURCE_URL TARGET_URL",
		Short: "Show the progress that a job's targets have stored",
		Long: `Show how far each table of a resumable or incremental copy has come, and the position, lag and counts
of each pipeline that follows, with its latest conflicts. It reads only the targets, and disturbs no run.

Exit status: 0 shown, whether or not the copy has finished, 1 a target could not be read, 2 a wrong call or job file.`,
		Example: `  engine status job.yaml
  engine status mysql://sync:secret@db1/shop mysql://sync:secret@db2/shop`,
	}
	conflicts := cmd.Flags().Bool("conflicts", false, "print every recorded conflict as a line of JSON, and nothing else")
	return onTargets(a, cmd, (*jobFlags).loadStored, func(r runner.Job) error {
		if *conflicts && r.Followers == nil {
			return usageError(errors.New("--conflicts is for a job that follows"))
		} else if *conflicts {
			return r.Followers.Conflicts(cmd.Context(), 0, func(id string, c connector.Conflict) error { return console.PrintConflict(a.stdout, id, c) })
		}
		all, err := standings(cmd.Context(), r)
		if err != nil {
			return err
		}
		return console.PrintStatus(a.stdout, all, time.Now())
	})
}

// standings are in the order of the job's pipelines.
func standings(ctx context.Context, r runner.Job) (all []console.Standing, err error) {
	copies, err := r.Copies.Status(ctx)
	var followed []replicate.Status
	if r.Followers != nil && err == nil {
		followed, err = r.Followers.Status(ctx)
	}
	if err != nil {
		return nil, err
	}
	for i, c := range r.Spec.Copies {
		if c.Follow != nil {
			all, followed = append(all, console.Standing{Follow: &followed[0]}), followed[1:]
		} else {
			all = append(all, console.Standing{Copy: copies[i]})
		}
	}
	return all, nil
}

// loading is a way to make a job of a command's arguments.
type loading func(*jobFlags, *cobra.Command, *app, []string, job.CopyOptions) (*job.Spec, error)

// onTargets makes cmd pass use the job of a file or of two URLs, whose system tables it is about.
func onTargets(a *app, cmd *cobra.Command, load loading, use func(runner.Job) error) *cobra.Command {
	var flags jobFlags
	flags.registerNames(cmd)
	var urls job.CopyOptions
	cmd.Flags().BoolVar(&urls.Follow, "follow", false, followFlagUsage)
	cmd.Args = jobOrURLs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		spec, err := load(&flags, cmd, a, args, urls)
		if err == nil {
			runner.NoteIdleSites(a.log, spec)
			err = a.withJob(cmd.Context(), spec, use)
		}
		if errors.Is(err, bulk.ErrNoLedger) {
			return usageError(err)
		}
		return err
	}
	return cmd
}

// jobOrURLs checks the arguments of a command that takes either.
func jobOrURLs(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) != 1 && len(args) != 2:
		return fmt.Errorf("%s takes a job file, or two URLs, and was given %d arguments; quote a pattern that has a * in it", cmd.Name(), len(args))
	case len(args) == 1 && databaseURL.MatchString(args[0]):
		return fmt.Errorf("%s needs the target's URL after the source's", cmd.Name())
	case len(args) == 1 && cmd.Flags().Changed("follow"):
		return errors.New("--follow goes with two URLs; a job file has its own setting")
	default:
		return nil
	}
}
