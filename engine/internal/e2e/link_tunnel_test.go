package e2e_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// ledgerAt returns a question for a target at the far site.
func (f *farSite) ledgerAt(kind, url string) (ask func() error) {
	at := job.Connection{Endpoint: job.Endpoint{URLs: []string{url}, Site: "far"}}
	target := ct.Must(kinds.NewTarget(job.Writer{Kind: kind, SQL: &job.SQLWriter{Connections: []job.Connection{at}, Writes: []job.TableWrite{}}}, f.env))
	f.t.Cleanup(func() { _ = target.Close() })
	return func() error { _, err := target.(connector.Ledger).Entries(f.t.Context(), "j", ""); return err }
}

func TestATargetAtAnotherSiteIsReachedOnlyByItsLink(t *testing.T) {
	for _, flavor := range append(testdb.Flavors(), testdb.Postgres) {
		kind := job.KindMySQL
		if flavor == testdb.Postgres {
			kind = job.KindPostgres
		}
		f := newFarSite(t, 0)
		ask := f.ledgerAt(kind, servers.Get(t, flavor).Source.NewDatabase(t).URL())
		ct.OK(t, ask())
		f.SetDown(true)
		for range 2 { // the first loses its connection, and the second gets none
			if err := ask(); !errors.Is(err, connector.ErrInterrupted) {
				t.Errorf("with no link, %s gives %v", flavor, err)
			}
		}
		f.SetDown(false)
		ct.OK(t, ask())
	}
}

func TestATargetThatItsSiteCannotReachIsNamed(t *testing.T) {
	f, address := newFarSite(t, 0), fmt.Sprint("127.0.0.1:", ct.Must(testdb.FreePort()))
	for kind, scheme := range map[string]string{job.KindMySQL: "mysql", job.KindPostgres: "postgres", job.KindOracle: "oracle"} {
		ct.Mentions(t, fmt.Sprint(f.ledgerAt(kind, scheme+"://u:p@"+address+"/d")()), "from the site far", address, "refused")
	}
}
