package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// twoDatabases is for what the runner decides whatever the server, and so needs only one flavor.
func twoDatabases(t *testing.T, source, target string) (_, _ *testdb.Database) {
	t.Helper()
	pair := servers.Get(t, testdb.MariaDB)
	return pair.Source.NewDatabase(t, source), pair.Target.NewDatabase(t, "DO 0; "+target)
}

func sameRows(t *testing.T, source, target *testdb.Database, tables ...string) {
	t.Helper()
	for _, table := range tables {
		expectLines(t, target.DB, "SELECT * FROM "+table, source.Rows("SELECT * FROM "+table))
	}
}

func TestResumeOfADataXJob(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(500), "CREATE TABLE t (id INT, v VARCHAR(40)); INSERT INTO t VALUES (0, 'old'); CREATE TABLE calls (what TEXT)")
	command := func(reader obj, flags ...string) []string {
		writer := into(target, "t", obj{"batchSize": 50, "preSql": []string{"DELETE FROM @table"}, "postSql": []string{"INSERT INTO calls VALUES ('post')"}})
		return append([]string{"run", savedJob(t, "job.json", jsonOf(datax(reader, writer)))}, flags...)
	}
	keyed := from(source, "keyed", obj{"splitPk": "id"})
	staged(t, command(keyed, "--resume", "--channels", "2"), killAt(bulk.AfterCommit, 3)).dies()
	staged(t, command(from(source, "loose"), "--resume")).exits(1).says("loose has taken the place of keyed")

	o := staged(t, command(keyed, "--resume", "--channels", "3", "--records-per-second", "100000")).completes(500)
	if o.says("not one snapshot"); !o.more.Resumed || o.more.Earlier.Written == 0 || o.report.Written == 0 {
		t.Errorf("the second run did not continue the first: %+v %+v", o.report, o.more)
	}
	expectLines(t, target.DB, "SELECT * FROM t", source.Rows("SELECT * FROM keyed"))

	source.Run("INSERT INTO keyed VALUES (501, 'late')")
	if o = staged(t, command(keyed, "--resume")).completes(500); !o.more.AlreadyDone || o.report.Read != 0 {
		t.Errorf("a finished copy ran again:\n%s", o.stderr)
	}
	o.says("Already done", "--restart")
	target.Expect("SELECT COUNT(*) FROM calls", "1")

	staged(t, command(keyed, "--restart")).completes(501)
	expectLines(t, target.DB, "SELECT * FROM t", source.Rows("SELECT * FROM keyed"))
	target.Expect("SELECT COUNT(*) FROM calls", "2")
}

func TestResumeRefusesAChangedJob(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(300), "")
	job := func(pipeline string, flags ...string) []string {
		return resumeJob(t, source.URL(), target.URL(), pipeline, flags...)
	}
	const masked = "tables: [keyed]\nplugins: [{use: mask, columns: [v], config: {keep: 1}}]"
	// Each is refused while the first run is at work, and leaves it to finish its batch.
	refusals := func() {
		for pipeline, change := range map[string]string{
			"tables: [keyed]": "keyed differs in its plugins",
			strings.Replace(masked, "keep: 1", "keep: 2", 1):                         "keyed differs in its plugins",
			strings.Replace(masked, "[keyed]", "[{from: keyed, where: id > 9}]", 1):  "keyed differs in its where",
			strings.Replace(masked, "[keyed]", "[{from: keyed, to: other}]", 1):      "keyed differs in its target",
			strings.Replace(masked, "[keyed]", "[{from: keyed, columns: [v]}]", 1):   "keyed differs in its columns",
			strings.Replace(masked, "[keyed]", "[{from: keyed, write: replace}]", 1): "keyed differs in its write mode",
			masked + "\npre_sql: [DO 1]":                                             "its preSql differs",
		} {
			engine(t, "", job(pipeline)...).exits(1).says("the job has changed", change, "--restart")
		}
		engine(t, "", job(masked, "--dry-run")...).exits(0)
	}
	staged(t, job(masked), trip{bulk.Planned, 1, refusals}, killAt(bulk.AfterCommit, 2)).dies()

	engine(t, "", job(masked, "--restart")...).exits(1).says("already has rows", "nothing has been forgotten")
	source.Run("ALTER TABLE keyed ADD extra INT")
	engine(t, "", job(masked)...).exits(1).says("has other columns than it had")
	source.Run("ALTER TABLE keyed DROP extra")

	staged(t, job(strings.Replace(masked, "[keyed]", "[loose, keyed]", 1), "--error-records", "5")).completes(600)
	for _, table := range []string{"keyed", "loose"} {
		target.Expect("SELECT COUNT(*), COUNT(DISTINCT id), SUM(v LIKE 'r*%') FROM "+table, "300|300|300")
	}
	staged(t, job("tables: [{from: keyed, write: truncate}]", "--restart")).completes(300)
	sameRows(t, source, target, "keyed")
}

func TestResumeAddsTablesToAFinishedCopy(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(120), "CREATE TABLE calls (what TEXT)")
	job := func(tables string) []string {
		return resumeJob(t, source.URL(), target.URL(), "post_sql: [\"INSERT INTO calls VALUES ('post')\"]\ntables: "+tables)
	}
	staged(t, job("[keyed]")).completes(120)
	staged(t, job("[keyed, loose]"), killAt(bulk.AfterCommit, 1)).dies()
	staged(t, job("[keyed, loose]")).wrote(120, 0)
	sameRows(t, source, target, "keyed", "loose")
	target.Expect("SELECT COUNT(*) FROM calls", "1")

	// Emptying the target would take the finished copy's rows, and whatever has been added since.
	source.Run("CREATE TABLE more LIKE loose; INSERT INTO more SELECT * FROM loose")
	merging := job("[keyed, loose, {from: more, to: loose}]")
	staged(t, merging, killAt(bulk.AfterCommit, 1)).dies()
	staged(t, merging).exits(1).says("more is partly copied", "a copy that has finished")
}

func TestResumeOfSeveralPipelines(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(120), "")
	second := fmt.Sprintf("  - {from: %q, to: %q, tables: [{from: loose, write: truncate}]}\n", source.URL(), target.URL())
	command := plainJob(t, source.URL(), target.URL(), "tables: [{from: keyed, write: truncate}]")
	text, _ := os.ReadFile(command[1])
	path := savedJob(t, "job.yaml", string(text)+second)
	staged(t, []string{"run", path, "--resume"}, killAt(bulk.Planned, 3)).dies()
	staged(t, []string{"run", path, "--resume"}).wrote(120, 0)

	// The second pipeline's old record must not pass for this start's.
	source.Run("INSERT INTO loose VALUES (0, 'new')")
	staged(t, []string{"run", path, "--restart"}, killAt(bulk.AfterCommit, 1)).dies()
	staged(t, []string{"run", path, "--resume"}).completes(241)
	sameRows(t, source, target, "keyed", "loose")
}

func TestResumeAfterStatementsAreMended(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(70), "CREATE TABLE calls (n TINYINT)")
	job := func(pre, post int) []string {
		const statements = "%s: [INSERT INTO calls VALUES (%d), INSERT INTO calls VALUES (%d)]\n"
		return resumeJob(t, source.URL(), target.URL(), fmt.Sprintf(statements+statements+"tables: [keyed]", "pre_sql", 1, pre, "post_sql", 3, post))
	}
	staged(t, job(200, 400)).exits(1).says("preSql 2")
	staged(t, job(2, 400)).exits(1).says("postSql 2")
	staged(t, job(2, 4)).completes(70).wrote(0, 0)
	target.Expect("SELECT n FROM calls ORDER BY n", "1", "2", "3", "4")
}

func TestResumeOfANamedJob(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(200), "")
	job := func(url, tables string) []string {
		text, _ := os.ReadFile(plainJob(t, url, target.URL(), "tables: "+tables)[1])
		return []string{"run", savedJob(t, "job.yaml", fmt.Sprintf("name: %s\n%s", target.Name, text)), "--resume"}
	}
	staged(t, job(source.URL(), "[keyed]"), killAt(bulk.AfterCommit, 1)).dies()
	staged(t, job(source.URL(), "[loose]")).exits(1).says("it has none of the tables that it had, such as keyed")
	if o := staged(t, job(newCutter(t, source).url, "[keyed]")).completes(200); !o.more.Resumed {
		t.Errorf("another way to the source made it another job:\n%s", o.stderr)
	}
	sameRows(t, source, target, "keyed")
}

func TestResumeTellsSourcesApartByTheirSites(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(20), "")
	run := func(site string) *outcome {
		text := fmt.Sprintf("datasources: {s: {url: %q, site: %s}}\npipelines: [{from: s, to: %q, tables: [keyed]}]", source.URL(), site, target.URL())
		return recorded(t, "", "run", savedJob(t, "job.yaml", text), "--resume")
	}
	run("east").wrote(20, 0)
	run("west").exits(1).says("at the site east", "a name of its own")
	run("east").exits(0).says("Already done")
	run("''").exits(0).says("Already done")
}

func TestResumeLetsOneOfTwoRunsWrite(t *testing.T) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		source := pair.Source.NewDatabase(t, keyedAndNot(400))
		for _, stage := range []bulk.Stage{bulk.Checked, bulk.AfterCommit, bulk.BeforeFinish} {
			target := pair.Target.NewDatabase(t, "CREATE TABLE keyed (id INT, v VARCHAR(40)); CREATE TABLE calls (what TEXT)")
			command := resumeJob(t, source.URL(), target.URL(), `tables: ["*"]
pre_sql: ["INSERT INTO calls VALUES ('pre')"]
post_sql: ["INSERT INTO calls VALUES ('post')"]`, "--channels", "1")
			second := func() { staged(t, command).completes(800) }
			staged(t, command, trip{stage, 1, second}).exits(1).says("another run of this job")
			sameRows(t, source, target, "keyed", "loose")
			expectLines(t, target.DB, "SELECT * FROM calls", []string{"pre", "post"})
		}
	})
}

func TestResumeRestartsATableOnlyWhereThatIsSafe(t *testing.T) {
	for _, c := range []struct{ name, target, table, says string }{
		{"emptied", "", "loose", "into its emptied target"},
		{"no transactions", "CREATE TABLE t (id INT, v VARCHAR(40)) ENGINE = MyISAM", "keyed", "into its emptied target"},
		{"by key", "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40)); INSERT INTO t VALUES (0, 'theirs')", "loose, write: upsert", "over the rows that are there"},
		{"others' rows", "CREATE TABLE t (id INT, v VARCHAR(40)); INSERT INTO t VALUES (0, 'theirs')", "loose, write: append", ""},
		{"no key to replace by", "CREATE TABLE t (id INT, v VARCHAR(40)); INSERT INTO t VALUES (0, 'theirs')", "loose, write: replace", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			source, target := twoDatabases(t, keyedAndNot(220), c.target)
			command := resumeJob(t, source.URL(), target.URL(), "tables: [{to: t, from: "+c.table+"}]", "--channels", "1")
			staged(t, command, killAt(bulk.BeforeCommit, 2)).dies()
			if c.says == "" {
				staged(t, command).exits(1).says("loose is partly copied and cannot be continued", "had rows before")
				target.Expect("SELECT COUNT(*), SUM(v = 'theirs') FROM t", "51|1")
				return
			}
			staged(t, command).wrote(220, 0).says(c.says)
			expectLines(t, target.DB, "SELECT * FROM t WHERE id > 0", source.Rows("SELECT * FROM keyed"))
			target.Expect("SELECT COUNT(*) FROM t WHERE id = 0", fmt.Sprint(strings.Count(c.target, "theirs")))
		})
	}
}

func TestResumeFindsATableDoneWithItsLastRows(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(70), "CREATE TABLE loose (id INT, v VARCHAR(40)); INSERT INTO loose VALUES (0, 'theirs')")
	command := resumeJob(t, source.URL(), target.URL(), "tables: [{from: loose, write: append}]")
	staged(t, command, killAt(bulk.AfterCommit, 2)).dies()
	staged(t, command).completes(70).wrote(0, 0)
	target.Expect("SELECT COUNT(*) FROM loose", "71")
}

func TestResumeKeepsProgressThroughFilteredBatches(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(300), "")
	command := resumeJob(t, source.URL(), target.URL(), "tables: [keyed]", "--channels", "1", "--plugin", "dx_filter?column=id&paras=<=,200")
	staged(t, command, killAt(bulk.AfterCommit, 3)).dies()
	if o := staged(t, command).completes(100); o.more.Earlier.Filtered != 150 || o.report.Read != 150 {
		t.Errorf("the filtered batches were read again: %+v after %+v", o.report, o.more.Earlier)
	}
}

func TestResumeNoticesADroppedTarget(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(200), "")
	command := resumeJob(t, source.URL(), target.URL(), "tables: [keyed]")
	staged(t, command, killAt(bulk.AfterCommit, 1)).dies()
	target.Run("DROP TABLE keyed")
	staged(t, command).exits(1).says("keyed", "an earlier run", "--restart")
	staged(t, append(command, "--restart")).wrote(200, 0)
	target.Run("DROP TABLE keyed")
	staged(t, command).exits(1).says("no longer has keyed", "--restart")
}

func TestResumeAndDirtyRows(t *testing.T) {
	source, target := twoDatabases(t, keyedAndNot(300)+"UPDATE keyed SET v = 'far too long' WHERE id IN (20, 170)", "CREATE TABLE keyed (id INT, v VARCHAR(8))")
	path := savedJob(t, "dirty.jsonl", "of another job\n")
	job := func(limit string) []string {
		return resumeJob(t, source.URL(), target.URL(), "tables: [keyed]", "--channels", "1", "--dirty", path, "--error-records", limit)
	}
	kept := func(want ...string) {
		t.Helper()
		text, _ := os.ReadFile(path)
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		for i, id := range want {
			if len(lines) != len(want) || !strings.Contains(lines[i], `"id":`+id+",") {
				t.Fatalf("want the rows %v in the dirty file:\n%s", want, text)
			}
		}
	}
	staged(t, job("1"), killAt(bulk.AfterCommit, 1)).dies()
	kept("20")
	staged(t, job("1")).exits(1).says("error limit of 1, with the 1 of earlier runs")
	kept("20", "170")
	target.Expect("SELECT COUNT(*), MAX(id) FROM keyed", "149|150")

	// The batch was rolled back, so the row that stopped the run is not lost.
	target.Run("ALTER TABLE keyed MODIFY v VARCHAR(40)")
	staged(t, job("1")).completes(299).says("1 dirty row NOT written by earlier runs")
	expectLines(t, target.DB, "SELECT * FROM keyed", source.Rows("SELECT * FROM keyed WHERE id <> 20"))
	kept("20", "170")
}

func TestResumeHasNoEffectOnFiles(t *testing.T) {
	dir := t.TempDir()
	reader := step("streamreader", obj{"sliceRecordCount": 9000, "column": []obj{{"type": "string", "value": "x"}}})
	writer := step("txtfilewriter", obj{"path": dir, "fileName": "out", "writeMode": "nonConflict"})
	command := []string{"run", savedJob(t, "job.json", jsonOf(datax(reader, writer))), "--resume"}
	staged(t, command, killAt(bulk.AfterCommit, 1)).dies()
	if files, _ := filepath.Glob(filepath.Join(dir, "out*")); len(files) > 0 {
		t.Errorf("a killed run left %v", files)
	}
	staged(t, command).wrote(9000, 0).says("--resume has no effect", "whole or not at all")
}
