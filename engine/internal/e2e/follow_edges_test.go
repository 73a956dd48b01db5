package e2e_test

import (
	"strings"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

func TestFollowKeepsAStampedKey(t *testing.T) {
	const table = "CREATE TABLE e (id INT, at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, n INT, PRIMARY KEY (id, at)); INSERT INTO e"
	followEach(t, table+counting(30, "#, '2020-01-01', 0"), "", func(t *testing.T, f *followRig) {
		f.drain()
		f.apply("UPDATE e SET n = 1, at = at; UPDATE e SET n = 2 WHERE id = 1")
		f.same()
	})
}

func TestFollowFreesTheNameOfATableThatMovesToAnotherDatabase(t *testing.T) {
	followEach(t, followItems, "", func(t *testing.T, f *followRig) {
		archive := f.source.Server.NewDatabase(t)
		f.drain()
		f.apply("RENAME TABLE items TO " + archive.Name + ".items; CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20), n INT); INSERT INTO items VALUES (9, 'nine', 9)")
		f.target.Expect(allItems, "9|nine|9")
		f.target.Expect("SELECT * FROM "+archive.Name+"_items ORDER BY id", archive.Rows(allItems)...)
	})
}

func TestFollowAsksWhatToDoWithRowsInTheTargetOfANewTable(t *testing.T) {
	followEach(t, followItems, "", func(t *testing.T, f *followRig) {
		f.drain()
		f.target.Run(followTicks + "INSERT INTO ticks VALUES (99)")
		f.source.Run(followTicks + "INSERT INTO ticks VALUES (1)")
		f.try().exits(1).says("already has rows")
		f.pipeline = "write: truncate"
		f.drain()
		f.same()
	})
}

func TestFollowDoublesNoRowOfATableThatCannotRollBackWhenItStops(t *testing.T) {
	followEach(t, followItems+followTicks, "", func(t *testing.T, f *followRig) {
		f.drain()
		f.target.Run("ALTER TABLE ticks ENGINE = MyISAM; ALTER TABLE items ADD CONSTRAINT small CHECK (n < 100)")
		f.source.Run("INSERT INTO ticks VALUES (1); INSERT INTO ticks VALUES (2); UPDATE items SET n = 500")
		f.try().exits(1)
		f.target.Run("ALTER TABLE items DROP CONSTRAINT small")
		f.drain()
		f.same()
	})
}

func TestFollowOverwritesNoOtherRowThatHasTheSameKeyInTheTarget(t *testing.T) {
	const source = "CREATE TABLE w (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, n INT); INSERT INTO w VALUES ('a', 1)"
	for name, c := range map[string]struct{ pipeline, target string }{
		"masked": {"plugins: [{use: mask, columns: [k]}]", "DO 1"},
		"folded": {"", "CREATE TABLE w (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n INT)"},
	} {
		t.Run(name, func(t *testing.T) {
			followEach(t, source, c.pipeline, func(t *testing.T, f *followRig) {
				f.target.Run(c.target)
				if told := f.drain().stderr; strings.Count(told, "may collide") > 2 { // once for the copy, and once for the changes
					t.Errorf("a plugin's warning is repeated:\n%s", told)
				}
				f.source.Run("INSERT INTO w VALUES ('A', 2)")
				f.try().exits(1).says("does not tell the source's rows apart")
				f.target.Expect("SELECT n FROM w", "1")
			})
		})
	}
}

func TestFollowDropsTheValuesOfAColumnThatAnotherShardHasReplaced(t *testing.T) {
	followEach(t, tablesLike("s_1", "s_2"), `tables: [{from: "s_*", to: m}]`, func(t *testing.T, f *followRig) {
		f.drain()
		f.apply(`ALTER TABLE s_1 DROP n; ALTER TABLE s_1 ADD n INT DEFAULT 3; INSERT INTO s_2 VALUES (1, 99);
			ALTER TABLE s_2 DROP n; ALTER TABLE s_2 ADD n INT DEFAULT 3`)
		f.target.Expect("SELECT * FROM m", "1|3")
	})
}

func TestFollowHandlesUnusualTables(t *testing.T) {
	const tables = `CREATE TABLE g (a INT, b INT AS (a * 2) STORED, v INT AS (a + 1) VIRTUAL, h INT INVISIBLE, UNIQUE (b)); INSERT INTO g (a, h) VALUES (1, 1), (2, 2);
		CREATE TABLE m (id INT PRIMARY KEY, u INT UNIQUE) ENGINE = MyISAM;
		CREATE TABLE p (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (10)); INSERT INTO p VALUES (1), (6);
		CREATE TABLE k (t TIMESTAMP(3), b BINARY(4), d DECIMAL(30,10), f FLOAT, n INT, PRIMARY KEY (t, b, d, f)); INSERT INTO k`
	followEach(t, tables+counting(40, "'2020-01-01 00:00:00.1', CHAR(#), 10000000000000000000 + # * 0.0000000001, 0.1, 0"), "", func(t *testing.T, f *followRig) {
		f.drain()
		f.apply(`UPDATE g SET a = 3 WHERE a = 1; UPDATE g SET a = 1 WHERE a = 2; UPDATE g SET h = 9; DELETE FROM g WHERE a = 3;
			INSERT INTO m VALUES (1, 1), (2, 2); UPDATE m SET u = 3 WHERE id = 1; UPDATE m SET u = 1 WHERE id = 2;
			ALTER TABLE p DROP PARTITION a; ALTER TABLE p ADD PARTITION (PARTITION c VALUES LESS THAN (20)); INSERT INTO p VALUES (15);
			UPDATE k SET n = ASCII(b); UPDATE k SET d = -d WHERE n % 2; DELETE FROM k WHERE n % 3 = 0`)
		f.same()
	})
}

func TestFollowWarnsOfWhatMariaDBLeavesOutOfAReplace(t *testing.T) {
	pair := servers.Get(t, testdb.MariaDB)
	pair.Source = ownPrimary(t, testdb.MariaDB, "--binlog-row-image=MINIMAL")
	f := newFollowRig(t, pair, "CREATE TABLE t (id INT PRIMARY KEY, n INT, reset INT); INSERT INTO t VALUES (1, 1, 11)", "tables: [t]")
	f.drain().says("does not log the columns that a REPLACE resets")
	f.apply("REPLACE INTO t (id, n) VALUES (1, 9)")
	engine(t, "", "verify", f.job(), "--repair").exits(0).says("1 changed")
	f.same()
}
