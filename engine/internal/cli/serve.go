package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/server"
)

func serveCommand(a *app) *cobra.Command {
	var c server.Config
	var temporal clusterFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Host jobs for many tenants, with an API and a console",
		Long: `Serve the API and the console until a signal ends it. Runs that are at work then stop, and go on at the next start.
With --temporal they are on workers, and go on meanwhile.
The first start prints an administrator's password and token, once.`,
		Example: `  engine serve
  engine serve --listen :443 --tls-cert cert.pem --tls-key key.pem --allow 10.20.0.0/16:3306
  engine serve --store postgres://millrace@db/millrace --key-file secret.key --temporal temporal:7233`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.MaxRuns < 1 {
				return usageError(errors.New("--max-runs must be 1 or more"))
			}
			if c.Takeover < 3*time.Second || c.Takeover > time.Hour {
				return usageError(errors.New("--takeover must be from 3s to 1h"))
			}
			if err := temporal.check(); err != nil {
				return err
			} else if temporal.Address != "" {
				config, err := temporal.config()
				if c.Cluster = &config; err != nil {
					return usageError(err)
				}
			}
			c.Log, c.Version, c.Store, c.CacheDir = a.log, version(), cmp.Or(c.Store, os.Getenv("MILLRACE_STORE")), os.Getenv("MILLRACE_CACHE_DIR")
			if c.Store == "" && cmd.Flags().Changed("takeover") {
				a.log.Warn("--takeover has no effect without --store, since only PostgreSQL can be shared")
			}
			s, err := server.Open(cmd.Context(), c)
			if err != nil {
				return err
			}
			if first := s.First; first != nil {
				fmt.Fprintf(a.stdout, "The first administrator, shown only now:\n  tenant    %s\n  user      %s\n  password  %s\n  token     %s\n", first.Tenant, first.User, first.Password, first.Token)
			}
			fmt.Fprintf(a.stdout, "Millrace is at %s\n", s.URL)
			return s.Serve(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&c.Data, "data", "millrace-data", "keep the store, its key and compiled plugins in `FOLDER`")
	flags.StringVar(&c.Listen, "listen", "127.0.0.1:7420", "listen at `ADDRESS`")
	flags.StringVar(&c.TLSCert, "tls-cert", "", "serve HTTPS with the certificates in this PEM `FILE`")
	flags.StringVar(&c.TLSKey, "tls-key", "", "the PEM `FILE` of their private key")
	flags.StringVar(&c.Store, "store", "", "use the PostgreSQL at `URL` as the store, in place of SQLite; servers can share it (or set MILLRACE_STORE)")
	flags.DurationVar(&c.Takeover, "takeover", 15*time.Second, "let another server of the store take this one's runs once it has been silent for `TIME`")
	flags.StringVar(&c.KeyFile, "key-file", "", "the `FILE` of the key that encrypts secrets (default: secret.key under --data)")
	flags.StringSliceVar(&c.Allow, "allow", nil, "let every tenant connect to a `NETWORK`, such as 10.20.0.0/16:3306 (repeatable)")
	flags.IntVar(&c.MaxRuns, "max-runs", 256, "run at most `N` runs of all tenants at once")
	flags.BoolVar(&c.ResetAdmin, "reset-admin", false, "give the first administrator a new password and token, and print them")
	temporal.register(cmd, "send runs to the workers of the Temporal server at `ADDRESS`")
	temporal.registerTimeout(cmd)
	return cmd
}
