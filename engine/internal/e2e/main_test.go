// Package e2e_test runs the engine as a user would, against real servers.
package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-sync/millrace/engine/internal/cli"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/task"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

var servers testdb.Pairs

// asEngine makes the test binary be the engine, for tests that need a process to signal.
const asEngine = "MILLRACE_TEST_AS_ENGINE"

func TestMain(m *testing.M) {
	plugin.RunCompilerIfChild()
	if os.Getenv(asEngine) != "" || task.IsChild() {
		os.Exit(cli.Main())
	}
	status := runTests(m)
	servers.Close()
	db2StandIn.Close()
	temporal.Close()
	os.Exit(status)
}

func engineProcess(args ...string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), asEngine+"=1")
	return cmd
}

type obj = map[string]any

type report struct {
	Status, Error                                           string
	Read, Written, Filtered, Dirty, Skipped, Rounded, Bytes int64
	Pipelines                                               []struct{ Seconds map[string]float64 }
}

type dirtyRow struct {
	Table, Stage, Reason string
	Row                  obj
}

// outcome is everything that a command left behind.
type outcome struct {
	t              *testing.T
	status         int
	stdout, stderr string
	report         report
	dirty          []dirtyRow
}

func engine(t *testing.T, stdin string, args ...string) *outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	o := &outcome{t: t}
	o.status = cli.Run(context.Background(), args, strings.NewReader(stdin), &stdout, &stderr)
	o.stdout, o.stderr = stdout.String(), stderr.String()
	if strings.Contains(o.stdout+o.stderr, testdb.Password) {
		t.Errorf("the password is in the output:\n%s%s", o.stdout, o.stderr)
	}
	return o
}

// recorded runs a command that moves rows, and reads its report and dirty file.
func recorded(t *testing.T, stdin string, args ...string) *outcome {
	t.Helper()
	dir := t.TempDir()
	reportPath, dirtyPath := filepath.Join(dir, "report.json"), filepath.Join(dir, "dirty.jsonl")
	o := engine(t, stdin, append(args, "--report", reportPath, "--dirty", dirtyPath)...)
	text, err := os.ReadFile(reportPath)
	if err != nil || json.Unmarshal(text, &o.report) != nil || bytes.Contains(text, []byte(testdb.Password)) {
		t.Fatalf("report %q: %v\n%s", text, err, o.stderr)
	}
	text, _ = os.ReadFile(dirtyPath)
	for line := range bytes.Lines(text) {
		var row dirtyRow
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.UseNumber()
		if err := decoder.Decode(&row); err != nil {
			t.Fatalf("dirty line %q: %v", line, err)
		}
		o.dirty = append(o.dirty, row)
	}
	if int64(len(o.dirty)) != o.report.Dirty {
		t.Errorf("the dirty file has %d rows, the report %d", len(o.dirty), o.report.Dirty)
	}
	return o
}

func run(t *testing.T, job obj, args ...string) *outcome {
	t.Helper()
	return recorded(t, jsonOf(job), append([]string{"run", "-"}, args...)...)
}

func jsonOf(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func (o *outcome) exits(status int) *outcome {
	o.t.Helper()
	if o.status != status {
		o.t.Fatalf("exit status %d, want %d\n%s", o.status, status, o.stderr)
	}
	return o
}

// wrote expects success with these numbers of written and dirty rows.
func (o *outcome) wrote(written, dirty int64) *outcome {
	o.t.Helper()
	if r := o.exits(0).report; r.Written != written || r.Dirty != dirty || r.Read != r.Written+r.Dirty+r.Filtered+r.Skipped {
		o.t.Fatalf("want %d written and %d dirty, got %+v\n%s", written, dirty, r, o.stderr)
	}
	return o
}

func (o *outcome) rounded(n int64) *outcome {
	o.t.Helper()
	if o.report.Rounded != n {
		o.t.Errorf("%d values rounded, want %d\n%s", o.report.Rounded, n, o.stderr)
	}
	return o
}

func (o *outcome) says(parts ...string) *outcome {
	o.t.Helper()
	for _, part := range parts {
		if !strings.Contains(o.stderr, part) {
			o.t.Errorf("standard error lacks %q:\n%s", part, o.stderr)
		}
	}
	return o
}

func (o *outcome) prints(lines ...string) *outcome {
	o.t.Helper()
	if want := strings.Join(append(lines, ""), "\n"); o.stdout != want {
		o.t.Errorf("printed\n%s\nwant\n%s\n%s", o.stdout, want, o.stderr)
	}
	return o
}

// step is a DataX reader or writer.
func step(name string, parameters ...obj) obj {
	all := obj{}
	for _, p := range parameters {
		maps.Copy(all, p)
	}
	return obj{"name": name, "parameter": all}
}

// withoutTLS ends the URL of a test that connects hundreds of times.
const withoutTLS = "?sslMode=DISABLED"

func account() obj { return obj{"username": testdb.User, "password": testdb.Password} }

// at is the parameters that name tables at a URL.
func at(url any, tables ...string) obj {
	return obj{"connection": []obj{{"jdbcUrl": url, "table": tables}}}
}

func from(db *testdb.Database, table string, more ...obj) obj {
	return step("mysqlreader", append([]obj{account(), {"column": []string{"*"}}, at(db.JDBC(), table)}, more...)...)
}

func query(db *testdb.Database, sql string) obj {
	return step("mysqlreader", account(), obj{"connection": []obj{{"jdbcUrl": db.JDBC(), "querySql": sql}}})
}

func into(db *testdb.Database, table string, more ...obj) obj {
	return step("mysqlwriter", append([]obj{account(), {"column": []string{"*"}}, at(db.JDBC(), table)}, more...)...)
}

func printer() obj { return step("streamwriter", obj{"fieldDelimiter": "|"}) }

func datax(reader, writer obj) obj {
	return obj{"job": obj{"setting": obj{"speed": obj{"channel": 1}}, "content": []obj{{"reader": reader, "writer": writer}}}}
}

// writePath is one of the ways in which rows reach a MySQL table.
type writePath struct{ name, parameters, engine string }

var writePaths = []writePath{
	{"load", "", "InnoDB"},
	{"insert", "?allowLoadLocalInfile=false", "InnoDB"},
	{"myisam", "", "MyISAM"},
}

// eachPath runs test on every server and write path. Its target has the
// tables of definition, and to returns a writer for one of them.
func eachPath(t *testing.T, definition string, test func(t *testing.T, pair testdb.Pair, target *testdb.Database, to func(string, ...obj) obj)) {
	servers.Each(t, func(t *testing.T, pair testdb.Pair) {
		for _, path := range writePaths {
			t.Run(path.name, func(t *testing.T) {
				target := pair.Target.NewDatabase(t, "SET default_storage_engine = "+path.engine+"; "+definition)
				test(t, pair, target, func(table string, more ...obj) obj {
					return into(target, table, append([]obj{at(target.JDBC()+path.parameters, table)}, more...)...)
				})
			})
		}
	})
}
