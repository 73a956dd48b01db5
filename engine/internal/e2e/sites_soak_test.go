package e2e_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

var siteSeeds = flag.Int("site-seeds", 4, "how many seeds TestSitesSoak runs on each flavor")

const contestedTables = `CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, at TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6));
	CREATE TABLE pairs (word VARCHAR(9), n INT, v DOUBLE, PRIMARY KEY (word, n));
	CREATE TABLE own (site INT PRIMARY KEY, n INT); INSERT INTO own VALUES (0, 0), (1, 0), (2, 0);`

// TestSitesSoak has two or three servers all write the same rows, while their engine is killed and its links are cut.
func TestSitesSoak(t *testing.T) {
	eachFlavorAlone(t, func(t *testing.T, flavor testdb.Flavor) {
		var on []*testdb.Server
		for i := range 3 {
			on = append(on, ownPrimary(t, flavor, "--auto-increment-increment=3", fmt.Sprint("--auto-increment-offset=", i+1)))
		}
		for seed := range *siteSeeds {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				r := newSitesRig(t, []string{"AB BA", "AB BA AC CA"}[seed%2], contestedTables, on...)
				p := sitesSoak(t, r, seed)
				if seed == *siteSeeds-1 {
					awaitQuiet(p, r)
				}
				if o := p.stop().exits(0).dirtied(0); strings.Contains(o.stderr, "overlap") {
					t.Errorf("the ranges are apart:\n%s", o.stderr)
				}
			})
		}
	})
}

func sitesSoak(t *testing.T, r *sitesRig, seed int) *followProcess {
	random := rand.New(rand.NewPCG(uint64(seed), 3))
	var cutters []*cutter
	for i, db := range r.sites {
		cutters = append(cutters, newCutter(t, db))
		r.urls[i] = cutters[i].url
	}
	r.head = "home: A\n" + pick(random, "", "late_echo: 100ms")
	var p *followProcess
	restart := func() {
		if p != nil {
			p.kill()
		}
		for _, c := range cutters {
			c.atNextCommit(passCommit)()
		}
		r.pipeline = fmt.Sprintf("mode: %s\nload: {batch_rows: %s, batching: %s}", []string{"row", "column"}[seed/2%2], pick(random, "3", "50", "5000"), pick(random, "true", "true", "false"))
		p = r.start()
	}
	restart()
	p.awaitText("stderr", "the snapshot is complete")
	p.await(r.difference)

	var stop atomic.Bool
	var writers sync.WaitGroup
	defer func() { stop.Store(true); writers.Wait() }()
	for i := range r.sites {
		writers.Go(func() { writeContested(t, r.sites, i, rand.New(rand.NewPCG(uint64(seed), uint64(i))), &stop) })
	}
	// Each mishap waits until every site has had something new from the last.
	for range 6 {
		for i, db := range r.sites {
			query := fmt.Sprint("SELECT n FROM own WHERE site = ", (i+1)%len(r.sites))
			before := db.Rows(query)
			p.await(func() string { return map[bool]string{true: "nothing arrives"}[slices.Equal(before, db.Rows(query))] })
		}
		c := cutters[random.IntN(len(cutters))]
		pick(random, restart, restart, c.cutAll, c.atNextCommit(loseCommit), c.atNextCommit(loseAnswer))()
	}
	stop.Store(true)
	writers.Wait()
	p.kill()
	for _, c := range cutters {
		c.atNextCommit(passCommit)()
	}
	r.drain()
	r.same()
	for _, db := range r.sites[1:] {
		db.ExpectSame(r.sites[0], "t")
	}
	if len(r.conflicts()) == 0 {
		t.Error("there has been no conflict, so the test shows little")
	}
	restart()
	r.sites[1].Run("UPDATE own SET n = -1")
	p.awaitRows(r.sites[0], "SELECT DISTINCT n FROM own", "-1")
	p.await(r.difference)
	return p
}

// writeContested changes a few rows at random, and counts up one that is the site's own, which must never be set back.
// It stays at most two strides ahead of the other sites, so that the backlog does not depend on the machine's speed.
func writeContested(t *testing.T, sites []*testdb.Database, site int, r *rand.Rand, stop *atomic.Bool) {
	const stride = 25
	db := sites[site]
	for n := 0; !stop.Load(); time.Sleep(time.Duration(r.IntN(4)) * time.Millisecond) {
		behind := func(other *testdb.Database) bool {
			var has int
			return other.QueryRow("SELECT n FROM own WHERE site = ?", site).Scan(&has) != nil || has < n-stride
		}
		if n%stride == 0 && slices.ContainsFunc(sites, behind) {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		id, v, word := r.IntN(6), r.IntN(3), pick(r, "a", "A", "b")
		_, err := db.Exec(pick(r,
			fmt.Sprintf("INSERT IGNORE INTO t (id, a, b) VALUES (%d, %d, %[2]d)", id, v), fmt.Sprint("DELETE FROM t WHERE id = ", id),
			fmt.Sprintf("UPDATE t SET a = %d WHERE id = %d", v, id), fmt.Sprintf("UPDATE t SET b = %d WHERE id >= %d", v, id),
			fmt.Sprintf("UPDATE IGNORE t SET id = %d WHERE id = %d", r.IntN(6), id),
			fmt.Sprintf("INSERT INTO pairs VALUES ('%s', %d, RAND()) ON DUPLICATE KEY UPDATE v = RAND()", word, v),
			fmt.Sprintf("DELETE FROM pairs WHERE word = '%s' AND n = %d", word, v)))
		if err != nil && !strings.Contains(err.Error(), "Deadlock") {
			t.Error(err)
			return
		}
		result, err := db.Exec(fmt.Sprintf("UPDATE own SET n = n + 1 WHERE site = %d AND n = %d", site, n))
		if err != nil {
			t.Error(err)
			return
		} else if changed, _ := result.RowsAffected(); changed != 1 {
			t.Errorf("site %d has written %d, and now has %v", site, n, db.Rows(fmt.Sprint("SELECT n FROM own WHERE site = ", site)))
			return
		}
		n++
	}
}

// awaitQuiet waits until no binlog has grown for longer than a pipeline waits to store an idle position.
func awaitQuiet(p *followProcess, r *sitesRig) {
	var last []string
	var since time.Time
	p.await(func() string {
		var ends []string
		for _, db := range r.sites {
			file, offset := binlogEnd(db)
			ends = append(ends, file, offset)
		}
		if !slices.Equal(ends, last) {
			last, since = ends, time.Now()
		}
		return map[bool]string{true: "the binlogs keep growing"}[time.Since(since) < 6*time.Second]
	})
}
