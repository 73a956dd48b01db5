package load

import (
	"context"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// Connection is the secret of a data source. It is stored, so no member changes its name.
type Connection struct {
	// URLs has the primary first.
	URLs     []string `json:"urls"`
	Password string   `json:"password,omitempty"`
}

func (j *Job) endpoints(ctx context.Context, sources []model.Datasource) (map[string]job.Endpoint, error) {
	named := map[string]job.Endpoint{}
	for _, d := range sources {
		var c Connection
		if err := j.loader.Store.Datasources.Secret(ctx, &d, &c); err != nil {
			return nil, err
		}
		if d.CA != "" {
			// It goes into the task's working folder, wherever that is.
			path := "ca-" + Digest([]byte(d.CA))[:16] + ".pem"
			j.authorities[path] = []byte(d.CA)
			parameter := map[string]string{job.KindMySQL: "sslCa", job.KindPostgres: "sslrootcert", job.KindOracle: "ssl_ca"}[d.Kind]
			for i, u := range c.URLs {
				separator := "?"
				if strings.Contains(job.Redact(u), "?") {
					separator = "&"
				}
				c.URLs[i] += separator + parameter + "=" + path
			}
		}
		// A pipeline would otherwise stay on the server that its position is from.
		// The URLs are read after the record, and may be those of a later save.
		if d.Aside != nil && *d.Aside+1 < len(c.URLs) {
			c.URLs = slices.Delete(c.URLs, *d.Aside+1, *d.Aside+2)
		}
		named[d.Name] = job.Endpoint{URLs: c.URLs, User: d.Username, Password: c.Password, Site: d.Site}
	}
	return named, nil
}
