// Package cli is the command line: one file a command, each of which parses
// its flags, calls the package that does the work, and shows the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // so that zone names work on a machine with no zone files

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// The exit statuses beside 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

// app is what every command shares.
type app struct {
	args           []string
	stdin          io.Reader
	stdout, stderr io.Writer
	log            *slog.Logger
	// console is behind stderr and log.
	console *console.Console
}

// Main runs the command that the process's arguments name, and returns its exit status.
func Main() int {
	plugin.RunCompilerIfChild()
	paceCollector()
	task.RunIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	defer stop()
	// A second signal has its usual effect.
	context.AfterFunc(ctx, stop)
	return Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

// Run runs one command, and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c := console.New(stderr)
	a := &app{args: args, stdin: stdin, stdout: stdout, stderr: c, log: slog.New(c.Handler()), console: c}
	started := false
	root := &cobra.Command{
		Use:   "engine",
		Short: "Millrace moves rows between databases, through sandboxed WebAssembly plugins",
		Example: `  engine run job.json
  engine run job.json --plugin x.wasm --plugin 'mask?columns=email&keep=2'`,
		Version:          version(),
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(*cobra.Command, []string) { started = true },
	}
	root.AddCommand(runCommand(a), copyCommand(a), verifyCommand(a), checkCommand(a), convertCommand(a), initCommand(a), statusCommand(a),
		pluginCommand(a), serveCommand(a), workerCommand(a), clusterCommand(a), attachCommand(a), certsCommand(a), versionCommand(a))
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(a.stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		a.log.Error(hidePasswords(err, args).Error())
	}
	if !started {
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", cmd.CommandPath())
	}
	if _, wrongCall := errors.AsType[*callError](err); wrongCall || !started || errors.Is(err, plugin.ErrConfig) {
		return exitUsage
	}
	return exitFailed
}

// errReported is joined to an error that a command has already shown.
var errReported = errors.New("reported")

type callError struct{ error }

func (e *callError) Unwrap() error { return e.error }

// usageError marks err as a fault of the call or the job file.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return &callError{err}
}
