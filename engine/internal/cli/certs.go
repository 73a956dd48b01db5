package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/peer"
)

func certsCommand(a *app) *cobra.Command {
	var dir string
	var days int
	cmd := &cobra.Command{
		Use:   "certs SITE...",
		Short: "Make the certificates for links between sites",
		Long: `Write SITE.pem for each site, which its workers take as --certificate. Each holds a private key.
The first call also makes the authority that signs them. A later one with the same folder adds or renews a site.`,
		Example: "  engine certs east west",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, sites []string) (err error) {
			if days < 1 || days > 36500 {
				return usageError(errors.New("--days is from 1 to 36500"))
			}
			for i := range sites {
				if sites[i], err = job.SiteName(sites[i]); err != nil {
					return usageError(err)
				}
			}
			paths, err := peer.MakeCertificates(dir, sites, time.Duration(days)*24*time.Hour)
			if err != nil {
				return err
			}
			for _, path := range paths {
				fmt.Fprintln(a.stdout, path)
			}
			a.log.Info("give each site's workers its own file; no worker needs " + filepath.Join(dir, peer.AuthorityFile) + ", so keep that apart")
			return nil
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "certs", "keep them in `FOLDER`")
	cmd.Flags().IntVar(&days, "days", 5*365, "make them good for `N` days")
	return cmd
}
