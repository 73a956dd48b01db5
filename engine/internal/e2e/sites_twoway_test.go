package e2e_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

func TestTwoWayEchoesNothingHoweverItIsCut(t *testing.T) {
	sitesEach(t, "AB BA", followItems+"CREATE TABLE bag (n INT); INSERT INTO bag VALUES (0)", func(t *testing.T, r *sitesRig) {
		a, b := r.sites[0], r.sites[1]
		r.pipeline = "batch_rows: 2\nload: {batch_rows: 50}"
		items, bag := writesTo(a, "items"), writesTo(a, "bag")
		first := r.drain().says("auto-increment ranges of A", "overlap")
		ct.Equal(t, "DDL that is counted and has not gone back", strings.Contains(first.stderr, "DDL statement"), false)
		r.same()
		ct.Equal(t, "what the snapshot has sent back", items()+bag(), 0)

		a.Run("BEGIN; INSERT INTO items SELECT i + 10, 'a', i FROM " + manyRows(900) + "; UPDATE items SET n = n + 1 WHERE id > 9; INSERT INTO bag VALUES (1); COMMIT")
		items, bag = writesTo(a, "items"), writesTo(a, "bag")
		r.drain().says("not passed on")
		ct.Equal(t, "what has come back to A", items()+bag(), 0)

		b.Run("BEGIN; DELETE FROM items WHERE id > 19; UPDATE items SET id = id + 5000 WHERE id > 9; INSERT INTO bag VALUES (1); COMMIT")
		items, bag = writesTo(b, "items"), writesTo(b, "bag")
		r.drain()
		ct.Equal(t, "what has come back to B", items()+bag(), 0)
		r.expect("SELECT n FROM bag ORDER BY n", "0", "1", "1")
	})
}

func TestTwoWayRunsEachDDLOnceAtEachSite(t *testing.T) {
	sitesEach(t, "AB BA AC CA", followItems, func(t *testing.T, r *sitesRig) {
		r.drain()
		p := r.start()
		for i, step := range []struct{ word, script string }{
			{"CREATE TABLE", "CREATE TABLE fresh (id INT PRIMARY KEY); INSERT INTO fresh VALUES (1)"},
			{"ALTER TABLE", "ALTER TABLE fresh ADD v INT DEFAULT 7; INSERT INTO fresh VALUES (2, 2)"},
			{"TRUNCATE", "TRUNCATE fresh; INSERT INTO fresh VALUES (3, 3)"},
			{"RENAME TABLE", "RENAME TABLE fresh TO moved, items TO fresh; INSERT INTO moved VALUES (4, 4)"},
			{"DROP TABLE", "DROP TABLE moved; UPDATE fresh SET n = 0"},
			{"CREATE TABLE", "CREATE TABLE moved (id INT PRIMARY KEY); INSERT INTO moved VALUES (5)"},
		} {
			var counts []func(...string) int
			for _, db := range r.sites {
				counts = append(counts, watchBinlog(db))
			}
			r.sites[(i+1)%3].Run(step.script)
			p.await(r.difference)
			// A row from each site shows that its pipeline has passed the statement.
			for n, db := range r.sites {
				db.Run(fmt.Sprintf("INSERT INTO %s (id) VALUES (%d)", map[bool]string{true: "items", false: "fresh"}[i < 3], 100+10*i+n))
			}
			p.await(r.difference)
			for n, db := range r.sites {
				ct.Equal(t, fmt.Sprintf("%s at %c", step.word, 'A'+n), counts[n](step.word, db.Name), 1)
			}
		}
		p.stop().exits(0).dirtied(0)
	})
}

func TestPipelinesInSeparateFilesDoNotLoop(t *testing.T) {
	for _, links := range []string{"AB BA", "AB BC CA"} {
		t.Run(links, func(t *testing.T) {
			sitesEach(t, links, "CREATE TABLE bag (n INT); INSERT INTO bag VALUES (0)", func(t *testing.T, r *sitesRig) {
				files := strings.Fields(links)
				round := func() {
					for i, link := range files {
						r.pipeline = map[bool]string{true: "start: now"}[i == len(files)-1]
						r.try(link).exits(0).dirtied(0)
					}
				}
				round()
				want := []string{"0"}
				for i, db := range r.sites {
					db.Run(fmt.Sprintf("INSERT INTO bag VALUES (%d)", i+1))
					want = append(want, fmt.Sprint(i+1))
				}
				r.sites[0].Run("CREATE TABLE more (id INT PRIMARY KEY)")
				for range 3 {
					round()
				}
				r.expect("SELECT n FROM bag ORDER BY n", want...)
			})
		})
	}
}

func TestTwoWayMergesSitesThatBothHaveRows(t *testing.T) {
	sitesEach(t, "AB BA", followItems, func(t *testing.T, r *sitesRig) {
		r.sites[1].Run(testdb.Definition(followItems) + "; INSERT INTO items VALUES (1, 'other', 0), (9, 'nine', 90); CREATE TABLE own (id INT PRIMARY KEY); INSERT INTO own VALUES (1)")
		r.try(r.links).exits(1).says("items", "rows")
		r.pipeline = "write: upsert"
		r.drain()
		for _, db := range r.sites {
			db.Expect("SELECT id, n FROM items WHERE id IN (1, 2, 9) UNION ALL SELECT id, 0 FROM own", "1|10", "2|20", "9|90", "1|0")
		}
	})
}

func TestMakingRoomForACopyDoesNotEmptyItsSource(t *testing.T) {
	sitesEach(t, "AB BA", followItems+"CREATE TABLE later (id INT PRIMARY KEY); INSERT INTO later VALUES (1)", func(t *testing.T, r *sitesRig) {
		r.pipeline = "tables: [items]"
		r.sites[1].Run(followItems)
		r.try(r.links).exits(1).says("already has rows")
		r.apply("", "TRUNCATE items")
		r.pipeline = "tables: [items, later]"
		r.apply("", "CREATE TABLE later (id INT PRIMARY KEY); INSERT INTO later VALUES (1), (2); DELETE FROM later; UPDATE items SET n = 0 WHERE id = 1")
		r.apply("", "INSERT INTO later VALUES (3)")
		r.expect("SELECT n FROM items WHERE id < 3 UNION ALL SELECT id FROM later", "0", "20", "1", "3")
	})
}

func TestTwoWayIsVerifiedAndRepairedInOneDirection(t *testing.T) {
	sitesEach(t, "AB BA", followItems, func(t *testing.T, r *sitesRig) {
		r.drain()
		p := r.start()
		r.sites[1].Run("UPDATE items SET n = 5 WHERE id = 2")
		p.await(r.difference)
		engine(t, "", "verify", r.job()).exits(0)
		r.sites[1].Run("SET sql_log_bin = 0; UPDATE items SET n = 0 WHERE id = 1; DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (7, 'extra', 7); SET sql_log_bin = 1")
		engine(t, "", "verify", r.job()).exits(1)
		writes := writesTo(r.sites[0], "items")
		engine(t, "", "verify", r.job(), "--repair").exits(0)
		p.stop().exits(0)
		r.drain()
		r.same()
		ct.Equal(t, "what the repair has sent back", writes(), 0)
	})
}

// otterTables are in a database of the test's own, where Otter has them in retl.
const otterTables = `CREATE TABLE retl_mark (ID BIGINT AUTO_INCREMENT PRIMARY KEY, CHANNEL_ID INT, CHANNEL_INFO VARCHAR(128)); INSERT INTO retl_mark VALUES (1, 0, NULL);
	CREATE TABLE retl_client (id INT PRIMARY KEY, client_identifier INT, client_info VARCHAR(64));`

func TestOttersMarkersAreHonoured(t *testing.T) {
	followEach(t, followItems+otterTables, "", func(t *testing.T, f *followRig) {
		f.target.Run(otterTables)
		f.pipeline = fmt.Sprintf("mark: not_d\notter_channel: 7\nrequests: %s.retl_buffer", f.target.Name)
		f.drain()
		marked := func(id, channel int, info string) string {
			return fmt.Sprintf("BEGIN; UPDATE retl_mark SET CHANNEL_ID = %d, CHANNEL_INFO = %s; INSERT INTO items VALUES (%d, '', 0); UPDATE retl_mark SET CHANNEL_ID = 0, CHANNEL_INFO = NULL; COMMIT;", channel, info, id)
		}
		marks := writesTo(f.target, "retl_mark")
		f.apply(marked(11, 0, "'app_SYNC'") + marked(12, 7, "NULL") + marked(13, 8, "'NOT_D'") + marked(14, 8, "'other'") +
			"BEGIN; INSERT INTO items VALUES (15, '', 0); INSERT INTO retl_client VALUES (1, 0, '_sync'); COMMIT;" +
			"BEGIN; INSERT INTO items VALUES (16, '', 0); SAVEPOINT s; INSERT INTO retl_client VALUES (2, 0, '_SYNC'); ROLLBACK TO s; COMMIT").says("4 transactions not passed on")
		f.target.Expect("SELECT id FROM items WHERE id > 10", "14", "16")
		f.target.Expect("SELECT COUNT(*) FROM retl_client", "0")
		// Otter finds its channel in the row that is set, and then cleared, within each transaction.
		if n := marks(); n < 2 {
			t.Errorf("retl_mark has been written %d times", n)
		}
		f.target.Expect("SELECT DISTINCT CHANNEL_ID, CHANNEL_INFO FROM retl_mark", "0|NULL")
		onward := &followRig{t: t, target: f.source.Server.NewDatabase(t, otterTables), from: f.to}
		onward.to, onward.pipeline = onward.target.URL(), fmt.Sprintf("start: now\notter_channel: 7\nrequests: %s.retl_buffer", onward.target.Name)
		onward.drain()
		f.apply("INSERT INTO items VALUES (17, '', 0)")
		onward.drain().says("1 transaction not passed on")
	})
}

func TestAPluginStandsInForSyncMark(t *testing.T) {
	sitesEach(t, "AB BC", followItems, func(t *testing.T, r *sitesRig) {
		r.drain()
		r.pipeline = `marker: {use: dx_filter, config: {columnIndex: 2, paras: [like, ".+"]}}` // drops whatever has a sync_via
		r.apply("INSERT INTO items VALUES (11, '', 0)", "INSERT INTO items VALUES (12, '', 0)")
		r.sites[2].Expect("SELECT id FROM items WHERE id > 10", "12")

		r.pipeline = `marker: {use: dx_substr, config: {columnIndex: 3, paras: ["9", "1"]}}` // fails on an empty sync_mark
		r.sites[0].Run("INSERT INTO items VALUES (13, '', 0)")
		r.try(r.links).exits(1).says("the marker plugin has failed")
		r.sites[1].Expect("SELECT id FROM items WHERE id = 13")
		r.pipeline = ""
		r.drain()
		r.sites[2].Expect("SELECT id FROM items WHERE id = 13", "13")
	})
}

func TestWhatWouldLoopIsRefusedAtTheStart(t *testing.T) {
	sitesEach(t, "AB BA", followItems+"CREATE TABLE loose (id INT PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE bag (n INT)", func(t *testing.T, r *sitesRig) {
		r.try(r.links).exits(1).says("loose has no transactions")
		r.head, r.pipeline = "home: A", "tables: [bag]"
		r.try(r.links).exits(1).says("bag has no key")
		r.pipeline = "tables: [items]\nplugins: [{use: mask, columns: [name]}]"
		r.try(r.links).exits(1).says("plugins change the values")
		r.sites[1].Expect("SHOW TABLES")
	})
}

func TestAJobThatLedBackCanBeRetired(t *testing.T) {
	sitesEach(t, "AB BA", followItems+"CREATE TABLE loose (id INT PRIMARY KEY) ENGINE = MyISAM; INSERT INTO loose VALUES (1)", func(t *testing.T, r *sitesRig) {
		r.pipeline = "tables: [items]"
		r.try("AB").exits(0)
		r.pipeline = "tables: [items]\nstart: now"
		r.try("BA").exits(0)
		r.pipeline = "tables: [items, loose]"
		_, remedy, _ := strings.Cut(r.try("AB").exits(1).says("loose has no transactions", r.sites[0].Name+"-BA").stderr, "DELETE")
		r.sites[0].Run("DELETE" + remedy)
		r.try("AB").exits(0)
		r.expect("SELECT id FROM loose", "1")
	})
}

func TestMarkersMustReachTheBinlog(t *testing.T) {
	eachFlavorAlone(t, func(t *testing.T, flavor testdb.Flavor) {
		r := newSitesRig(t, "AB BA", followItems, servers.Get(t, flavor).Source, ownPrimary(t, flavor, "--binlog-ignore-db=millrace"))
		r.try("AB BA").exits(1).says("markers would not reach the binlog of B", "binlog-ignore-db = millrace")
		r.try("AB").exits(0)
		r.pipeline = "start: now"
		r.try("BA").exits(1).says("markers would not reach the binlog of B")
	})
}

func TestACopyOfAServerNeedsAnIDOfItsOwn(t *testing.T) {
	eachFlavorAlone(t, func(t *testing.T, flavor testdb.Flavor) {
		r := newSitesRig(t, "AB AC", followItems, servers.Get(t, flavor).Source, ownPrimary(t, flavor), ownPrimary(t, flavor))
		r.drain()
		r.sites[2].Run("UPDATE millrace.millrace_site SET id = '" + r.sites[1].Rows("SELECT id FROM millrace.millrace_site")[0] + "'")
		_, remedy, _ := strings.Cut(r.try(r.links).exits(1).says("have one site id").stderr, ", run ")
		r.sites[2].Run(strings.TrimSpace(remedy))
		r.drain()
	})
}

// markerV1 is what a release has written to users' binlogs. It never changes.
const markerV1 = `{"format":1,"job":"j","from":"far","salt":1,"stamp":{"origin":"far","mark":"m","via":[{"site":"far","database":"d"},{"site":"%s","database":"%s"}],"seen":[{"life":"L","batch":2,"lanes":1}]}}`

func TestAPluginReadsOriginsAndMarks(t *testing.T) {
	module := filepath.Join(t.TempDir(), "changes.wasm")
	packed := ct.Must(gzip.NewReader(bytes.NewReader(ct.Must(os.ReadFile("../../../sdk/conformance/v1/c.wasm.gz")))))
	succeeds(t, os.WriteFile(module, ct.Must(io.ReadAll(packed)), 0o600))
	sitesEach(t, "AB BC", "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))", func(t *testing.T, r *sitesRig) {
		round := func() *outcome {
			r.pipeline = "mark: hop"
			r.try("AB").exits(0)
			r.pipeline = fmt.Sprintf("plugins: [%q]", module+"#changes")
			return r.try("BC")
		}
		round().exits(0)
		b, c := r.sites[1], r.sites[2]
		siteOf := func(db *testdb.Database) string { return db.Rows("SELECT id FROM millrace.millrace_site")[0] }
		marked := func(id int, marker string) {
			b.Run(fmt.Sprintf("BEGIN; REPLACE INTO millrace.millrace_marks VALUES ('sample', 0, '%s'); INSERT INTO t VALUES (%d, ''); COMMIT", marker, id))
		}
		r.sites[0].Run("INSERT INTO t VALUES (1, '')")
		b.Run("INSERT INTO t VALUES (2, '')")
		marked(3, fmt.Sprintf(markerV1, "other", "d"))
		marked(4, fmt.Sprintf(markerV1, siteOf(c), c.Name))
		round().exits(0)
		c.Expect("SELECT id, origin, marks FROM t", "1|"+siteOf(r.sites[0])+"|hop", "2|"+siteOf(b)+"|", "3|far|m")
		marked(5, `{"format":2}`)
		round().exits(1).says("run the newer engine")
	})
}
