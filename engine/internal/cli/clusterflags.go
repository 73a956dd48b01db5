package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace-sync/millrace/engine/internal/cluster"
	"github.com/millrace-sync/millrace/engine/internal/pause"
)

// clusterFlags are those of every command that talks to Temporal.
type clusterFlags struct {
	cluster.Config
	tls                       bool
	ca, cert, key, serverName string
	// needing are the flags that mean nothing without --temporal.
	needing *pflag.FlagSet
}

// register adds --temporal with its usage, and what goes with it.
func (f *clusterFlags) register(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&f.Address, "temporal", "", usage)
	f.needs(cmd, func(flags *pflag.FlagSet) {
		flags.StringVar(&f.Namespace, "namespace", "default", "Temporal's `NAMESPACE`")
		flags.StringVar(&f.KeyFile, "cluster-key", os.Getenv("MILLRACE_CLUSTER_KEY_FILE"), "the `FILE` of the key that callers and workers share (default: cluster.key in the user's config folder, made on first use)")
		flags.BoolVar(&f.tls, "temporal-tls", false, "reach Temporal over TLS; the next four flags and MILLRACE_TEMPORAL_API_KEY imply it")
		flags.StringVar(&f.ca, "temporal-ca", "", "trust the authorities in this PEM `FILE`, in place of the system's")
		flags.StringVar(&f.cert, "temporal-cert", "", "show Temporal the client certificate in this PEM `FILE`")
		flags.StringVar(&f.key, "temporal-key", "", "the PEM `FILE` of that certificate's key")
		flags.StringVar(&f.serverName, "temporal-server-name", "", "the `NAME` in Temporal's certificate, if it is not its host's")
	})
}

// registerTimeout is for the commands that start runs.
func (f *clusterFlags) registerTimeout(cmd *cobra.Command) {
	f.needs(cmd, func(flags *pflag.FlagSet) {
		flags.DurationVar(&f.HeartbeatTimeout, "heartbeat-timeout", cluster.DefaultHeartbeatTimeout, "give a run to another worker once its own has been silent for `TIME`")
	})
}

func (f *clusterFlags) needs(cmd *cobra.Command, add func(*pflag.FlagSet)) {
	if f.needing == nil {
		f.needing = pflag.NewFlagSet("", pflag.ContinueOnError)
		f.needing.SortFlags = false
	}
	add(f.needing)
	cmd.Flags().AddFlagSet(f.needing)
}

// check refuses the flags that would do nothing.
func (f *clusterFlags) check() (err error) {
	f.needing.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && f.Address == "" {
			err = fmt.Errorf("--%s is for --temporal", flag.Name)
		} else if flag.Name == "heartbeat-timeout" && f.HeartbeatTimeout < time.Second {
			err = errors.New("--heartbeat-timeout must be at least 1s")
		}
	})
	return usageError(err)
}

// config reads the files that the flags name.
func (f *clusterFlags) config() (c cluster.Config, err error) {
	c = f.Config
	c.Version, c.APIKey = version(), os.Getenv("MILLRACE_TEMPORAL_API_KEY")
	if c.Address == "" || strings.Contains(c.Address, "/") {
		return c, errors.New("--temporal takes Temporal's address, such as 127.0.0.1:7233")
	} else if _, _, err := net.SplitHostPort(c.Address); err != nil {
		c.Address = net.JoinHostPort(strings.Trim(c.Address, "[]"), "7233")
	}
	if !f.tls && f.ca+f.cert+f.key+f.serverName+c.APIKey == "" {
		return c, nil
	}
	c.TLS = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.serverName}
	if f.ca != "" {
		text, err := os.ReadFile(f.ca)
		if c.TLS.RootCAs = x509.NewCertPool(); err != nil {
			return c, fmt.Errorf("--temporal-ca: %w", err)
		} else if !c.TLS.RootCAs.AppendCertsFromPEM(text) {
			return c, fmt.Errorf("--temporal-ca: %s has no certificate in PEM", f.ca)
		}
	}
	if f.cert+f.key != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if c.TLS.Certificates = []tls.Certificate{pair}; err != nil {
			return c, fmt.Errorf("--temporal-cert and --temporal-key each take a PEM file: %w", err)
		}
	}
	return c, nil
}

// dial gives a Temporal that has only just been started a moment. The caller closes the client.
func (f *clusterFlags) dial(ctx context.Context, a *app) (*cluster.Client, error) {
	return f.dialFor(ctx, a, 5*time.Second)
}

func (f *clusterFlags) dialFor(ctx context.Context, a *app, patience time.Duration) (*cluster.Client, error) {
	config, err := f.config()
	if err != nil {
		return nil, usageError(err)
	}
	for start, told := time.Now(), false; ; {
		c, err := cluster.Dial(ctx, config, a.log)
		if !cluster.Away(err) || time.Since(start) > patience || pause.For(ctx, 250*time.Millisecond) != nil {
			return c, err
		} else if !told && time.Since(start) > 6*time.Second {
			a.log.Warn(err.Error() + "; trying again")
			told = true
		}
	}
}

// callerFlags are those of the commands that can run a job on a cluster.
type callerFlags struct {
	clusterFlags
	workers int
	detach  bool
}

func (f *callerFlags) register(cmd *cobra.Command) {
	f.clusterFlags.register(cmd, "run on the workers of the Temporal server at `ADDRESS`, or attach to this job if they have it; implies --resume")
	f.needs(cmd, func(flags *pflag.FlagSet) {
		flags.IntVar(&f.workers, "workers", 0, "spread a copy over at most `N` workers; with 1 it is one snapshot (default: as many as it has channels)")
	})
	f.registerTimeout(cmd)
	cmd.Flags().BoolVar(&f.detach, "detach", false, "with --temporal or --server: print the run's name, and leave it running")
}

func (f *callerFlags) check(onServer bool) error {
	if f.detach && f.Address == "" && !onServer {
		return usageError(errors.New("--detach is for --server and --temporal"))
	} else if f.workers < 0 {
		return usageError(errors.New("--workers cannot be negative"))
	}
	return f.clusterFlags.check()
}
