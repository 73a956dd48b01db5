package e2e_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// targetCount returns how much a status counter of the target's server grows during work.
func targetCount(f *followRig, counter string, work func()) int {
	read := func() (n int) {
		_, err := fmt.Sscanf(f.target.Rows("SHOW GLOBAL STATUS LIKE '" + counter + "'")[0], counter+"|%d", &n)
		succeeds(f.t, err)
		return n
	}
	before := read()
	work()
	return read() - before
}

func TestFollowSizesItsBatches(t *testing.T) {
	const transactions = 200
	followEach(t, tablesLike("t"), "", func(t *testing.T, f *followRig) {
		f.drain()
		next := 0
		for _, c := range []struct {
			load, counter string
			least, most   int
		}{
			{"{}", "Com_commit", 1, transactions / 4},
			{"{batching: false}", "Com_insert", transactions, 10 * transactions},
			{"{batch_rows: 10, threads: 1}", "Com_commit", transactions / 10, transactions / 2},
			{"{buffer_rows: 10, in_flight: 1}", "Com_commit", transactions / 10, 2 * transactions},
			{"{buffer_bytes: 256}", "Com_commit", transactions / 40, 2 * transactions},
		} {
			var backlog strings.Builder
			for range transactions {
				next++
				fmt.Fprintf(&backlog, "INSERT INTO t VALUES (%d, 0);", next)
			}
			f.source.Run(backlog.String())
			f.pipeline = "load: " + c.load
			if n := targetCount(f, c.counter, func() { f.drain() }); n < c.least || n > c.most {
				t.Errorf("with %s, %s is %d, want from %d to %d", f.pipeline, c.counter, n, c.least, c.most)
			}
			f.same()
		}

		f.pipeline = "load: {timeout: 500ms}"
		p, start := f.start(), time.Now()
		f.source.Run("DELETE FROM t")
		if p.awaitSame(f); time.Since(start) < 500*time.Millisecond {
			t.Errorf("a batch that was not full waited for only %s", time.Since(start))
		}
	})
}

func TestFollowLooksValuesUp(t *testing.T) {
	followEach(t, followItems, "", func(t *testing.T, f *followRig) {
		f.drain()
		// What is not logged can only be known by looking.
		const changes = "INSERT INTO items VALUES (%[1]d, 'logged', 0), (%[1]d + 1, 'gone', 0); UPDATE items SET n = n + 1 WHERE id = 1;" +
			"SET sql_log_bin = 0; UPDATE items SET name = 'found %[1]d' WHERE id IN (1, %[1]d); DELETE FROM items WHERE id = %[1]d + 1; SET sql_log_bin = 1"
		f.pipeline = "values: lookup\nlookup: {threads: 2}"
		f.apply(fmt.Sprintf(changes, 10))
		f.pipeline = "values: lookup\nlookup: {threads: 1, skip_missing: true}"
		f.apply(fmt.Sprintf(changes, 20))
		f.target.Expect("SELECT id, name FROM items ORDER BY id", "1|found 20", "2|two", "3|three", "10|found 10", "11|gone", "20|found 20")
	})
}

// A looked-up row may have a unique value that, at that point of the log, another row still holds.
func TestFollowConvergesWithLookedUpValues(t *testing.T) {
	followEach(t, followItems+"ALTER TABLE items ADD UNIQUE (name)", "values: lookup\nload: {batch_rows: 1}", func(t *testing.T, f *followRig) {
		f.drain()
		f.apply("UPDATE items SET n = 0 WHERE id = 1; UPDATE items SET name = 'spare' WHERE id = 2; UPDATE items SET name = 'two' WHERE id = 1; UPDATE items SET id = 4 WHERE id = 3; INSERT INTO items VALUES (3, 'new', 0)")
		f.same()
	})
}

func TestFollowStopsAtARefusedRowOrKeepsItAside(t *testing.T) {
	followEach(t, followItems, "", func(t *testing.T, f *followRig) {
		f.drain()
		f.target.Run("ALTER TABLE items ADD CONSTRAINT small CHECK (n < 100)")
		f.source.Run("BEGIN; INSERT INTO items VALUES (4, 'four', 40), (5, 'big', 500); DELETE FROM items WHERE id = 1; COMMIT; UPDATE items SET n = 21 WHERE id = 2")
		f.try().exits(1).says("items", "small", "load_errors")
		f.target.Expect("SELECT id FROM items ORDER BY id", "1", "2", "3")

		if row := f.try("--skip-load-errors").exits(0).dirtied(1).dirty[0]; row.Row["name"] != "big" || !strings.Contains(row.Reason, "small") {
			t.Errorf("the dirty row is %+v", row)
		}
		f.pipeline = "skip: {load_errors: true}"
		f.source.Run("UPDATE items SET n = n * 3")
		f.try().exits(0).dirtied(2)
		f.target.Expect(allItems, "2|two|63", "3|three|90", "4|four|40")
	})
}

func TestFollowDryRunAndLogs(t *testing.T) {
	followEach(t, followItems, "", func(t *testing.T, f *followRig) {
		f.start("--dry-run").wait().exits(0)
		f.target.Expect("SHOW TABLES")
		f.drain()
		f.source.Run("INSERT INTO items VALUES (4, 'pending', 40); ALTER TABLE items ADD note INT")
		if o := f.start("--dry-run").wait().exits(0); !strings.Contains(o.stdout+o.stderr, "pending") {
			t.Errorf("a dry run does not show the backlog:\n%s", o.stdout)
		}
		f.target.Expect("SELECT * FROM items WHERE id > 2", "3|three|30")
		f.drain()
		f.same()

		quiet := 0
		for i, log := range []string{"{}", "{reader: short}", "{load: short}", "{reader: detailed}", "{load: detailed}"} {
			f.pipeline = "log: " + log
			value := fmt.Sprint("value", i)
			o := f.apply("UPDATE items SET name = '" + value + "' WHERE id = 1")
			lines := strings.Count(o.stderr, "\n")
			if i == 0 {
				quiet = lines
			}
			if i > 0 && lines <= quiet || strings.Contains(o.stderr, value) != strings.Contains(log, "detailed") {
				t.Errorf("%s logs:\n%s", f.pipeline, o.stderr)
			}
		}
	})
}

func TestFollowConvertsToTheTargetsTypes(t *testing.T) {
	const source = "CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, day VARCHAR(20), price VARCHAR(9)); INSERT INTO t VALUES ('1', '2024年3月9日', '1.5')"
	followEach(t, source, "convert: true", func(t *testing.T, f *followRig) {
		f.target.Run("CREATE TABLE t (id INT PRIMARY KEY, day DATE, price DECIMAL(5,2))")
		f.drain()
		f.apply("INSERT INTO t VALUES ('2', '2024年3月10日', '2'), ('3', NULL, NULL); UPDATE t SET price = '7.25' WHERE id = '1'; DELETE FROM t WHERE id = '3'")
		f.target.Expect("SELECT * FROM t ORDER BY id", "1|2024-03-09|7.25", "2|2024-03-10|2.00")
		f.source.Run("INSERT INTO t VALUES ('4', NULL, '0.125')")
		f.try().exits(1).says("0.125")
	})
}

func TestFollowToleratesAMissingColumnWhileItIsNull(t *testing.T) {
	followEach(t, followItems, "ddl: false", func(t *testing.T, f *followRig) {
		f.drain()
		f.source.Run("ALTER TABLE items ADD note VARCHAR(9); INSERT INTO items VALUES (4, 'four', 40, NULL); UPDATE items SET n = 0 WHERE id = 1")
		f.try().exits(1).says("note", "tolerate_missing_columns")
		f.pipeline += "\ntolerate_missing_columns: true"
		f.drain()
		f.target.Expect(allItems, "1|one|0", "2|two|20", "3|three|30", "4|four|40")
		f.source.Run("UPDATE items SET note = 'set' WHERE id = 2")
		f.try().exits(1).says("note")
		f.target.Run("ALTER TABLE items ADD note VARCHAR(9)")
		f.drain()
		f.same()
	})
}

func TestFollowKeepsTextWhateverTheConnectionsCharset(t *testing.T) {
	followEach(t, followItems, "", func(t *testing.T, f *followRig) {
		f.from += "?characterEncoding=GBK"
		f.drain()
		// The comment and the default are 桥 in GBK.
		f.apply("SET NAMES gbk; ALTER TABLE items ADD note VARCHAR(9) DEFAULT '\xc7\xc5' COMMENT '\xc7\xc5'; SET NAMES utf8mb4; INSERT INTO items VALUES (4, '😀 é 桥', 0, '长')")
		f.same()
	})
}

func TestFollowResendsOnRequest(t *testing.T) {
	const pairs = "CREATE TABLE pairs (a INT, b VARCHAR(9), n INT, PRIMARY KEY (b, a)); INSERT INTO pairs VALUES (1, 'x', 1), (1, '', 2), (2, 'x', 3)"
	followEach(t, followItems+tablesLike("unmapped")+pairs, "tables: [{from: items, id: 7}, pairs]", func(t *testing.T, f *followRig) {
		if o := engine(t, "", "init", f.job(), "--print").exits(0); !strings.Contains(o.stdout, "retl_buffer") {
			t.Errorf("the SQL lacks the table of requests:\n%s", o.stdout)
		}
		engine(t, "", "init", f.job()).exits(0)
		defer f.source.Run("DROP DATABASE retl")
		f.drain()
		request := func(selects ...string) {
			f.source.Run("INSERT INTO retl.retl_buffer (TABLE_ID, FULL_NAME, TYPE, PK_DATA, GMT_CREATE, GMT_MODIFIED) SELECT r.*, NOW(), NOW() FROM (SELECT " +
				strings.Join(selects, " UNION ALL SELECT ") + ") r; DELETE FROM retl.retl_buffer")
		}
		name := func(table string) string { return "'" + f.source.Name + "." + table + "'" }

		f.target.Run("DELETE FROM items WHERE id = 1; UPDATE items SET n = 0; UPDATE pairs SET n = 0")
		request("7, NULL, 'I', '1'", "0, "+name("items")+", 'U', '2'", "7, NULL, 'D', '3'", "7, NULL, 'I', '99'", "0, "+name("unmapped")+", 'I', '1'",
			"0, "+name("pairs")+", 'U', CONCAT(1, CHAR(1), 'x')", "0, "+name("pairs")+", 'U', CONCAT(1, CHAR(1))")
		f.drain()
		f.target.Expect(allItems, "1|one|10", "2|two|20")
		f.target.Expect("SELECT * FROM pairs ORDER BY a, b", "1||2", "1|x|1", "2|x|0")

		request("0, "+name("pairs")+", 'I', 'one part'", "7, NULL, '?', '1'")
		f.try("--skip-load-errors").exits(0).dirtied(2)

		whole := []string{"0, " + name("items") + ", 'I', id FROM items", "0, " + name("pairs") + ", 'I', CONCAT(a, CHAR(1), b) FROM pairs"}
		f.target.Run("DELETE FROM items")
		request(whole...)
		plain := f.pipeline
		f.pipeline += "\nskip: {requests: true}"
		f.drain()
		f.target.Expect(allItems)
		f.pipeline = plain
		request(whole...)
		f.apply("DROP TABLE unmapped")
		f.same()
	})
}

func TestFollowGoesOnOnceItMaySeeTheRequests(t *testing.T) {
	followEach(t, followItems, "tables: [{from: items, id: 7}]\nstart: now", func(t *testing.T, f *followRig) {
		engine(t, "", "init", f.job()).exits(0)
		user := f.source.Name
		f.source.Run(fmt.Sprintf("CREATE USER %[1]s IDENTIFIED BY '%[2]s'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s; GRANT SELECT ON %[1]s.* TO %[1]s", user, testdb.Password))
		defer f.source.Run("DROP DATABASE retl; DROP USER " + user)
		f.from = strings.Replace(f.from, testdb.User, user, 1)
		f.target.Run(followItems + "DELETE FROM items WHERE id = 1")
		f.drain()

		f.source.Run("INSERT INTO retl.retl_buffer (TABLE_ID, TYPE, PK_DATA, GMT_CREATE, GMT_MODIFIED) VALUES (7, 'I', '1', NOW(), NOW())")
		f.try().exits(1).says("retl.retl_buffer", "GRANT SELECT on it, and run again")
		f.apply("GRANT SELECT ON retl.retl_buffer TO " + user)
		f.same()
	})
}

func TestFollowRunsItsHeartbeat(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		f := newFollowRig(t, pair, followItems+tablesLike("beats")+"INSERT INTO beats VALUES (1, 0)", "")
		f.pipeline = "tables: [items]\nheartbeat: {interval: 20ms, sql: UPDATE " + f.source.Name + ".beats SET n = n + 1}"
		f.start().awaitRows(f.source, "SELECT n > 3 FROM beats", "1")
		// Its own beats do not keep a run from being idle.
		f.apply("DELETE FROM items")
		f.target.Expect(allItems)
	})
}
