package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

// siteFormat is the version of siteTable.
const siteFormat = 1

// serverSQL gives the id of a server that has stored none. It is also the one that gets stored,
// so a site that has only been read keeps its id when it is first written to.
const serverSQL = "LEFT(SHA2(CONCAT_WS(' ', /*!80000 @@server_uuid,*/ @@hostname, @@port, @@datadir, @@server_id), 256), 32)"

// siteSQL makes the site's id, in a schema that is there.
func (l *ledger) siteSQL() []string {
	return []string{
		"CREATE TABLE IF NOT EXISTS " + l.table(siteTable) + " (one TINYINT NOT NULL PRIMARY KEY CHECK (one = 1), format INT NOT NULL, id VARCHAR(64) CHARACTER SET ascii NOT NULL) ENGINE = InnoDB",
		fmt.Sprintf("INSERT IGNORE INTO %s VALUES (1, %d, %s)", l.table(siteTable), siteFormat, serverSQL),
	}
}

// unreadable reports whether err says that a system table is not there, or not for this account.
func unreadable(err error) bool {
	return is(err, errNoSuchTable, errUnknownDatabase, errTableDenied, errColumnDenied, errDatabaseDenied)
}

// identify says what site a session's server is.
func (l *ledger) identify(ctx context.Context, c *session) (s connector.Site, err error) {
	r, err := c.row(ctx, "SELECT DATABASE() AS own, @@lower_case_table_names AS folds, @@GLOBAL.auto_increment_increment AS step, @@GLOBAL.auto_increment_offset AS first, "+
		"@@log_bin AND @@sql_log_bin AS logged, @@GLOBAL.binlog_row_image AS image, "+serverSQL+" AS server")
	if err != nil {
		return s, err
	}
	s = connector.Site{
		Server: r["server"], Own: r["own"], Folds: numberOr(r["folds"], 0) != 0, Step: numberOr(r["step"], 1), Offset: numberOr(r["first"], 1), Unlogged: r["logged"] != "1",
		Partial: r["image"] != "FULL", Renaming: "UPDATE " + l.table(siteTable) + " SET id = REPLACE(UUID(), '-', '')",
	}
	r, err = c.row(ctx, "SELECT * FROM "+l.table(siteTable))
	if err != nil && !unreadable(err) {
		return s, err
	} else if numberOr(r["format"], 0) > siteFormat {
		return s, fmt.Errorf("%s on %s has format %s, and this engine reads %d: run the newer engine that wrote it", l.table(siteTable), c, r["format"], siteFormat)
	}
	s.ID, s.Stored = cmp.Or(r["id"], s.Server), r["id"] != ""
	if s.Feeders, err = l.feeders(ctx, c); err != nil && !unreadable(err) {
		return s, err
	}
	s.Hides, err = l.hiding(ctx, c)
	return s, err
}

// feeders goes by the row that every job's claim writes.
func (l *ledger) feeders(ctx context.Context, c *session) (map[string]connector.Feeders, error) {
	jobs := map[string][]string{}
	err := c.each(ctx, fmt.Sprintf("SELECT marker FROM %s WHERE slot = %d ORDER BY job", l.table(marksTable), intentSlot), func(_ []string, cells []sql.RawBytes) {
		var m syncMarker
		if json.Unmarshal(cells[0], &m) == nil {
			jobs[m.From] = append(jobs[m.From], m.Job)
		}
	})
	feeders := map[string]connector.Feeders{}
	for site, names := range jobs {
		var literals []string
		for _, name := range names {
			literals = append(literals, bytesLiteral(name))
		}
		feeders[site] = connector.Feeders{Jobs: names, Removal: fmt.Sprintf("DELETE FROM %s WHERE job IN (%s)", l.table(marksTable), strings.Join(literals, ", "))}
	}
	return feeders, err
}

// hiding says why markers would not be logged with their rows, as far as the account may see.
func (l *ledger) hiding(ctx context.Context, c *session) (string, error) {
	found, err := c.listing(ctx, l.schema, []string{marksTable})
	if err != nil && !declined(err) {
		return "", err
	} else if err == nil && found.find(marksTable).facts["transactional"] == "NO" {
		return fmt.Sprintf("its table of markers has no transactions: ALTER TABLE %s ENGINE = InnoDB", l.table(marksTable)), nil
	}
	var status record
	facts, err := c.logFacts(ctx)
	if err == nil {
		status, err = c.logStatus(ctx, facts)
	}
	if declined(err) {
		err = nil
	}
	return filtersOf(status).fault(l.schema), err
}

// Identify implements [connector.Locator].
func (l *Log) Identify(ctx context.Context) (s connector.Site, err error) {
	system := newLedger(l.env.Progress)
	err = l.use(ctx, func(c *session) (err error) {
		s, err = system.identify(ctx, c)
		return err
	})
	return s, err
}

// Site implements [connector.Waypoint].
func (t *Target) Site(ctx context.Context) (s connector.Site, err error) {
	if err = t.meet(ctx); err == nil {
		err = t.withOwn(ctx, t.sites[0], func(c *session) (err error) {
			s, err = t.ledger.identify(ctx, c)
			return err
		})
	}
	s.Own = t.sites[0].database
	return s, classify(err)
}
