package job

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// pipeline returns a job whose own keys start on line 4.
func pipeline(keys string) string {
	return "pipelines:\n- from: mysql://u:hunter2@one/own\n  to: mysql://u:hunter2@two/copy\n  " + strings.ReplaceAll(keys, "\n", "\n  ") + "\n"
}

func everyKey(t testing.TB) string {
	text, err := os.ReadFile("testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestNativeJob(t *testing.T) {
	west := Endpoint{URLs: []string{"mysql://two", "mysql://three"}, User: "bob", Password: "007", Site: "west-2"}
	want := &Spec{
		Name: "shop", Progress: Progress{Resume: true, Schema: "sync"}, DryRun: true, ReportInterval: time.Minute, Home: "mysql://a@one/own", LateEcho: 10 * time.Second,
		Speed:      Speed{Channels: 8, BytesPerSecond: 1 << 20, RecordsPerSecond: 500, QueueBytes: 65536},
		ErrorLimit: ErrorLimit{Fraction: new(0.5)},
		Text:       TextFormats{DateTime: "yyyyMMddHH", Date: "yyyyMMdd", Time: "HHmm", Extra: []string{"yyMMdd"}, TimeZone: "+08:00", Encoding: "gbk"},
		Copies: []Copy{{
			Reader: Reader{Kind: KindMySQL, SQL: &SQLReader{
				Connections: connectTo("mysql://a@one/own"), NoSnapshot: true, SplitFactor: 2,
				Protection: Protection{30, 10 * time.Second, []Endpoint{west, {URLs: []string{"mysql://four"}}}},
				Session:    []string{"set @a = 1"}, Probes: []string{"select 0"}, CheckReplica: true, Encoding: "gbk",
			}},
			Writer: Writer{Kind: KindMySQL, SQL: &SQLWriter{
				Connections: []Connection{{Endpoint: west}}, Mode: Insert, BatchRows: 100, BatchBytes: 1024, EmptyAsNull: true,
				PreSQL: []string{"alter table @table disable keys"}, PostSQL: []string{"analyze table @table"}, Session: []string{"set @b = 2"},
			}},
			Plugins: []Plugin{{Use: "trim"}},
			Tables: []TableRule{{
				From: "shop.*", Exclude: []string{"tmp_*"},
				Read:  TableRead{Columns: []string{"id", "concat(a, b)"}, Where: "id > 0", Incremental: &Incremental{Column: "id", OverlapIDs: 100}},
				Write: TableWrite{Mode: Update, Existing: KeepRows, Create: true},
			}, {
				From: "t_[0-3]", To: "*.all", Exclude: []string{"tmp_*", "t_2"},
				Read:  TableRead{Columns: []string{"id"}, SplitKey: "id", Incremental: &Incremental{Column: "at", OverlapTime: 5 * time.Minute}},
				Write: TableWrite{Columns: []string{"key"}, Mode: Ignore, Existing: KeepRows},
				Plugins: []Plugin{{
					Use: "x.wasm", Columns: []string{"id"}, SHA256: strings.Repeat("ab", 32), Clock: true, Random: true, IsolateTraps: true,
					Limits: PluginLimits{1 << 20, 2, 3, 4, 5 * time.Second},
					Config: map[string]any{
						"keep": json.Number("2"), "on": true, "text": "2", "code": "007", "deep": map[string]any{"a": []any{json.Number("1.50"), nil}},
					},
				}},
			}, {
				To: "own.one", Read: TableRead{Query: "select 1"}, Write: TableWrite{Mode: Insert, Create: true},
			}},
		}, {
			Reader: Reader{Kind: KindFile, File: &FileReader{
				Paths: []string{"a.csv"}, Columns: []FileColumn{{Type: Date, Index: 1, Format: "yyyy"}, {Type: String, Value: new("")}},
				Delimiter: "\t", Encoding: "gbk", Compress: "zip", SkipHeader: true, Null: new(`\N`), KeepEmptyLines: true, NoQuoting: true, Trim: true,
			}},
			Writer: Writer{Kind: KindSQLite, SQL: &SQLWriter{Connections: connectTo("sqlite:x.db"), Mode: Insert, Exact: true}},
			Tables: []TableRule{{To: "people", Write: TableWrite{Mode: Insert, Create: true}}},
		}, {
			Reader: Reader{Kind: KindSQLite, SQL: &SQLReader{Connections: connectTo("sqlite:x.db"), SplitFactor: 5}},
			Writer: Writer{Kind: KindFile, File: &FileWriter{
				Path: "out", Name: "p", Suffix: ".sql", Mode: "nonConflict", Format: "sql", Table: "t", Delimiter: ";", LineDelimiter: "\r\n",
				Encoding: "gbk", Compress: "gzip", DateFormat: "yyyy", Header: []string{"a", "b"}, Base64: true,
			}},
			Tables: []TableRule{{From: "people"}},
		}, {
			Reader: Reader{Kind: KindStream, Stream: &StreamReader{2, []StreamColumn{{Type: Date, Value: "2024", Format: "yyyy"}, {Type: String, Random: "1,2"}}}},
			Writer: Writer{Kind: KindStream, Stream: &StreamWriter{Delimiter: "|", Encoding: "gbk", Path: "out", Name: "s"}},
		}},
	}
	want.Copies = append(want.Copies, everyFollowKey(west))
	text := everyKey(t)
	same(t, mustLoad(t, text, Options{}), want)
	same(t, mustLoad(t, "\ufeff---\r\n"+strings.ReplaceAll(text, "\n", "\r\n")+"---\r\n", Options{}), want)
	asJSON, err := json.MarshalIndent(treeOf(t, text), "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	same(t, mustLoad(t, string(asJSON), Options{}), want)
}

func treeOf(t *testing.T, text string) any {
	t.Helper()
	document, err := parseYAML(text)
	if err != nil {
		t.Fatal(err)
	}
	tree, err := yamlTree(document)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func TestAFileWithOnlyURLsIsTheCopyCommand(t *testing.T) {
	want, _, err := FromURLs("mysql://a/x", "sqlite:b", CopyOptions{}, allKinds(Options{}))
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		"pipelines:\n  from: mysql://a/x\n  to: sqlite:b",
		"# job: 1\n{pipelines: [{from: mysql://a/x, to: sqlite:b}]}",
		`{"pipelines":[{"from":"mysql:\/\/a\/x","to":"sqlite:b"}]}`,
		`{"datasources": {"job": "sqlite:b"}, "pipelines": [{"from": "mysql://a/x", "to": "job", "create": "Yes", "follow": "off"}]}`,
	} {
		same(t, mustLoad(t, text, Options{}), want)
	}
	same(t, mustLoad(t, `{"name": "\ud83d\ude00\\/", "pipelines": {"from": "sqlite:a", "to": "sqlite:b"}}`, Options{}).Name, `😀\/`)
}

func TestNativeSettings(t *testing.T) {
	limit := func(text string, opts Options) ErrorLimit { return mustLoad(t, pipeline("")+text, opts).ErrorLimit }
	same(t, limit("error_limit: {records: unlimited}", Options{}), ErrorLimit{})
	same(t, limit("error_limit: {records: 7}", Options{}), ErrorLimit{Records: new(int64(7))})
	same(t, limit("", Options{Overrides: map[string]any{"error_fraction": 0.1}}), ErrorLimit{Fraction: new(0.1)})
	incremental := mustLoad(t, pipeline("incremental: {column: id}"), Options{Overrides: map[string]any{"resume": false}})
	same(t, incremental.Progress.Resume, true)
}

func TestNativeWrite(t *testing.T) {
	for write, want := range map[string]TableWrite{
		"refuse": {Mode: Insert}, "append": {Mode: Insert, Existing: KeepRows}, "replace": {Mode: Replace, Existing: KeepRows},
		"UPSERT": {Mode: Update, Existing: KeepRows}, "ignore": {Mode: Ignore, Existing: KeepRows}, "truncate": {Mode: Insert, Existing: TruncateRows},
	} {
		same(t, mustLoad(t, pipeline("create: no\ntables: [{from: t}]\nwrite: "+write), Options{}).Copies[0].Tables[0].Write, want)
	}
}

func TestNamesKeepTheirText(t *testing.T) {
	var got []string
	text := pipeline("tables: [no, on, 007, 1e3, 0x1F, true, True, 2024-01-02, 1_000, 'null', '*', '[0-1]', &a x, *a]")
	for _, rule := range mustLoad(t, text, Options{}).Copies[0].Tables {
		got = append(got, rule.From)
	}
	same(t, strings.Join(got, " "), "no on 007 1e3 0x1F true True 2024-01-02 1_000 null * [0-1] x x")
}

func TestMergedEntries(t *testing.T) {
	rules := mustLoad(t, pipeline("tables:\n- &a {from: a, where: '$${x}', create: false}\n- {<<: [*a], from: b}"), Options{}).Copies[0].Tables
	same(t, rules[1], TableRule{From: "b", Read: TableRead{Where: "${x}"}, Write: TableWrite{Mode: Insert}})
}

func TestSecretsAndVariables(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "key", "k: [1\n")
	opts := allKinds(Options{
		Environ: []string{"PW=a@b", "TRICK=${env:PW}"}, Vars: map[string]string{"n": "3", "day": "x'\ny: 1", "to": "west", "1": "one"},
		Datasources: writeFile(t, t.TempDir(), "d.yaml", "west: sqlite:flag.db"),
	})
	spec, warnings, err := Load(filepath.Join(dir, "job.yaml"), []byte(`
speed: {channels: "${n}"}
datasources:
  idle: mysql://${env:UNSET}
  west: mysql://${env:UNSET}
pipelines:
- from: mysql://u:${env:PW}${n}@h/db_$n
  to: ${to}
  where: d = '${day}' and $n and $unset
  tables: [{from: '/(t)_$n$/', to: '${1}_$1'}]
  plugins: [{use: p.wasm, config: {key: "${file:key}", list: ["${env:TRICK}"]}}]
`), opts)
	if err != nil {
		t.Fatal(err)
	}
	c := spec.Copies[0]
	same(t, spec.Speed.Channels, 3)
	same(t, c.Reader.SQL.Connections, connectTo("mysql://u:a%40b3@h/db_3"))
	same(t, c.Writer.SQL.Connections, connectTo("sqlite:flag.db"))
	same(t, []string{c.Tables[0].From, c.Tables[0].To, c.Tables[0].Read.Where}, []string{"/(t)_3$/", "${1}_$1", "d = 'x'\ny: 1' and 3 and $unset"})
	same(t, c.Plugins, []Plugin{{Use: filepath.Join(dir, "p.wasm"), Config: map[string]any{"key": "k: [1", "list": []any{"${env:PW}"}}}})
	if len(warnings) != 1 || !strings.Contains(warnings[0], "$unset is not set") {
		t.Errorf("warnings are %q", warnings)
	}
}

// misshapenJobs have a fault that the schema can see too.
func misshapenJobs() map[string]string {
	return map[string]string{
		pipeline("wehre: a"):                                         `line 4, column 3: pipelines[0].wehre: unknown key (did you mean "where"?)`,
		pipeline("tables:\n- {from: a, Write: append}"):              `line 5, column 15: pipelines[0].tables[0].Write: unknown key (did you mean "write"?); letter case`,
		pipeline("") + "speed: {zebra: 1}":                           "speed.zebra: unknown key; the keys here are bytes_per_second, channels,",
		pipeline("") + "datasources: {a: {pasword: x}}":              `datasources.a.pasword: unknown key (did you mean "password"?)`,
		pipeline("plugins: [{use: a, onTrap: fail}]"):                `onTrap: unknown key (did you mean "on_trap"?)`,
		pipeline("follow: true\nmode: upsert"):                       `must be row or column; to say how rows are written, use "write"`,
		pipeline("follow: true\nload: {thread: 1}"):                  `load.thread: unknown key (did you mean "threads"?)`,
		pipeline("follow: true\nload: {threads: 0}"):                 "from 1 to 1024",
		pipeline("follow: true\nload: {timeout: 5}"):                 "a time with its unit",
		pipeline("follow: true\nlog: {load: all}"):                   "must be one of off, short, detailed",
		pipeline("follow: true\nstart: {pos: 4}"):                    "start.pos: unknown key",
		pipeline("follow: true\ntables: [{from: a, id: 0}]"):         "a whole number of 1 or more",
		pipeline("follow: true\ntables: [{from: a, groups: [[b]]}]"): "a group has two columns or more",
		pipeline("exclude_columns: []"):                              "exclude_columns: is missing or empty",
		pipeline("rename: [a, b]"):                                   "rename: must be an object",
		pipeline("rename: {a: ''}"):                                  "rename.a: is missing or empty",
		pipeline("tables: [{from: a, to: []}]"):                      "to: is missing or empty",
		pipeline("write: update"):                                    "must be one of refuse, append, replace, upsert, ignore, truncate",
		pipeline("tables:\nwhere: a"):                                "line 4, column 3: this key has no value",
		pipeline("tables: []"):                                       "tables: is missing or empty",
		pipeline("tables: ['']"):                                     "is missing or empty",
		pipeline("tables: [{from: a, to: ''}]"):                      "to: is missing or empty",
		pipeline("tables:\n- [0-15]"):                                "line 5, column 5: pipelines[0].tables[0]: must be one name or pattern, not a list",
		pipeline("exclude: [a, null]"):                               "line 4, column 16: YAML reads this as no value",
		pipeline("columns: []"):                                      "columns: is empty",
		pipeline("plugins: [{use: a, columns: []}]"):                 "columns: is empty",
		pipeline("plugins: [{config: {a: 1}}]"):                      "use: is missing",
		pipeline("plugins: [{use: a, config: {k: }}]"):               "this key has no value",
		pipeline("plugins: [{use: a, sha256: abc}]"):                 "64 hexadecimal digits",
		pipeline("incremental: id"):                                  "must be a map such as",
		pipeline("incremental: {overlap: 1}"):                        "incremental.column: is missing",
		pipeline("incremental: {column: a, overlap: -1}"):            "a whole number of 0 or more",
		pipeline("incremental: {column: a, overlap: 1d}"):            "a time with its unit",
		pipeline("protect: {max_lag: 5}"):                            "a time with its unit",
		pipeline("protect: {replicas: 'mysql://r'}"):                 "needs a max_lag",
		pipeline("batch_bytes: lots"):                                "a size such as",
		pipeline("snapshot: maybe"):                                  "must be true or false",
		pipeline("") + "speed: {channels: 0}":                        "from 1 to 1024",
		pipeline("") + "speed: 4":                                    "speed: must be an object",
		"name: a":                                                    "pipelines: is missing",
		"- a":                                                        "this is no job",
		"job: {content: []}":                                         "a DataX or DataWorks job is JSON",
		"pipelines: [{from: 'sqlite:a'}]":                            "line 1, column 13: pipelines[0].to: is missing",
		"pipelines: [{from: 'sqlite:a', to: {}}]":                    "one of the keys file and stream",
		"pipelines: [{from: {stream: {}}, to: a}]":                   "from.stream: is missing or empty",

		pipeline("") + "error_limit: {records: 1, fraction: 0.1}":                 "not both",
		pipeline("") + "datasources: {a: {url: b, password: x,hunter2}}":          "this key has no value",
		"pipelines: [{from: {file: {path: a, fileFormat: b}}, to: {stream: {}}}]": "fileFormat: unknown key",
	}
}

func TestRefusedNativeJobs(t *testing.T) {
	const fromFile, toStream = "pipelines:\n- from: {file: {path: a}}\n  to: sqlite:b\n  ", "pipelines:\n- from: sqlite:a\n  to: {stream: {}}\n  "
	for text, want := range misshapenJobs() {
		mustRefuse(t, text, Options{}, want)
	}
	for text, want := range map[string]string{
		pipeline("write: truncate\nincremental: {column: a}"):      "write: truncate does not go with incremental",
		pipeline("write: refuse\nincremental: {column: a}"):        "write: refuse does not go with incremental",
		pipeline("tables: [{to: a}]"):                              "tables[0].from: is missing",
		pipeline("tables: [{query: q}]"):                           "tables[0].to: is missing",
		pipeline("query: q"):                                       "tables: is missing; name the table",
		pipeline("query: q\ntables: [a]"):                          "give one of the two",
		pipeline("query: ;\ntables: [{to: a}]"):                    "query: is empty",
		pipeline("where: w\ntables: [{query: q, to: a}]"):          "where does not apply to a query",
		pipeline("tables: [{query: q, to: a, columns: [b]}]"):      "columns: does not apply to a query",
		pipeline("incremental: {column: a}\ntables: {query: q}"):   "incremental does not apply to a query",
		pipeline("tables: [{query: q, to: '*'}]"):                  "these rows come from no table",
		pipeline("tables: [{from: 't[0-3]', to: 'u[0-2]'}]"):       "from has 4 and to has 3",
		pipeline("tables: [{from: /(a)/, to: $2}]"):                "$2 needs a group",
		pipeline("tables: [{from: a, to: /a/}]"):                   "cannot have ? or a regular expression",
		pipeline("exclude: a.b.c"):                                 "exclude: write table or database.table",
		pipeline("columns: [concat(a, b)]"):                        "parentheses do not pair",
		pipeline("columns: [a, '*']"):                              "must stand alone",
		pipeline("to_columns: [a, A]"):                             "A is listed twice",
		pipeline("protect: {max_lag: 1s, replicas: 'sqlite:a'}"):   "but the source is mysql",
		pipeline("where: ${dya}"):                                  `line 4, column 3: pipelines[0].where: the variable ${dya} is not set (did you mean "day"?)`,
		pipeline("where: ${env:UNSET}"):                            "UNSET is not set",
		pipeline("where: ${vault:hunter2}"):                        "write a secret as",
		pipeline("where: " + strings.Repeat("${big}", 17)):         "add more than the limit of 16 MiB",
		"datasources: {east: 'sqlite:a'}\npipelines: {from: eats}": `is not in the job's datasources (did you mean "east"?)`,
		"pipelines: {from: '${env:PW}', to: 'sqlite:a'}":           "from: is not a database URL",
		fromFile:                                       "tables: is missing; name the table",
		fromFile + "tables: [a, b]":                    "goes to one table",
		fromFile + "tables: [a.b]":                     "a sqlite target has no databases",
		fromFile + "tables: [{from: a, to: b}]":        "from: needs a database as the source",
		fromFile + "tables: a\n  where: b":             "where: needs a database as the source",
		toStream:                                       "name the table to read",
		toStream + "tables: [{from: a, to: b}]":        "to: needs a database as the target",
		toStream + "query: q\n  pre_sql: b":            "pre_sql: needs a database as the target",
		toStream + "incremental: {column: a}":          "to keep its mark in",
		toStream + "protect: {max_threads_running: 1}": "needs a database server",
	} {
		mustRefuse(t, text, Options{Environ: []string{"PW=hunter2"}, Vars: map[string]string{"day": "", "big": strings.Repeat("x", 1<<20)}}, want)
	}
}

func TestYAMLTraps(t *testing.T) {
	const star, flow = "a value starts with *, which YAML takes for an alias", "inside {...} or [...], a value with ${...}, a range or a ? needs quotes"
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for text, want := range map[string]string{
		pipeline("tables:\n- *"):                                        "line 5, column 5: " + star,
		pipeline("tables: [a*, *]"):                                     "line 4, column 16: " + star,
		pipeline("tables:\n- *.*"):                                      "line 5, column 5: " + star,
		pipeline("where: &w a\nquery: *w\nexclude: *_old"):              "line 6, column 12: " + star,
		pipeline("tables: [t_[0-15]]"):                                  "line 4, column 14: " + flow,
		pipeline("tables: [\"t_[0-1]\", # ${a}\n  t?]"):                 "line 5, column 6: " + flow,
		pipeline("plugins:\n- {use: a, config: {k: ${env:K}}}"):         "line 5, column 27: " + flow,
		"datasources: {a: mysql://u:hunter2@h/d?x=1}":                   "line 1, column 39: " + flow,
		pipeline("tables:\n- [0-15].t"):                                 "line 5, column 5: a value that starts with a range",
		pipeline("tables:\n- `a.b`"):                                    "line 5, column 5: a value that starts with `",
		"pipelines:\n\t- from: a":                                       "line 2, column 1: YAML is indented with spaces, not tabs",
		"pipelines:\n  - from: a\n\tto: b":                              "line 3, column 1: YAML is indented with spaces, not tabs",
		pipeline("where：a\ntables: a"):                                  "line 4, column 8: this is a full-width colon",
		pipeline("where: a\n where: b"):                                 "line 5",
		pipeline("where: a\nwhere: b"):                                  "line 5, column 3: this key is given twice",
		"{\"pipelines\": [],\n \"pipelines\": []}":                      "line 2, column 2: this key is given twice",
		pipeline("") + "---\n" + pipeline(""):                           "line 5, column 1: a second YAML document",
		pipeline("where: !!binary aGk="):                                "starts with ! or &",
		pipeline("<<: a"):                                               "<< merges a map",
		"name:\u00a0a\n" + pipeline(""):                                 "line 1, column 6: this is a no-break",
		"```yaml\n" + pipeline("") + "```":                              "line 1, column 1: this line is Markdown's fence",
		"// mine\n" + `{"pipelines": []}`:                               "line 1, column 1: a comment in a native job starts with #",
		"pipelines: &a [*a]":                                            "inside its own anchor",
		bomb:                                                            "with its aliases expanded, the file passes the limit",
		"a: &a " + strings.Repeat("x", 6<<20) + "\nb: [*a, *a]":         "with its aliases expanded, the file passes the limit",
		"a: " + strings.Repeat("[", 101) + strings.Repeat("]", 101):     "nested deeper than the limit of 100",
		"pipelines: " + strings.Repeat("[", 20_000):                     "max depth",
		pipeline("tables: [" + strings.Repeat("t,", maxTables+1) + "]"): "more than the limit of 100000 entries",
	} {
		mustRefuse(t, text, Options{}, want)
	}
}

func FuzzLoadNative(f *testing.F) {
	f.Add(everyKey(f))
	f.Add(pipeline("tables: [&a {from: '/(a)/', to: x.$1}, {<<: *a, where: '${day}'}]"))
	for text := range misshapenJobs() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file:") && strings.Contains(text, "${") {
			return // it could name any file of the machine
		}
		spec, _, err := Load("-", []byte(text), allKinds(Options{Vars: map[string]string{"day": "1"}}))
		if err != nil {
			return
		}
		for _, c := range spec.Copies {
			if c.Reader.Kind == "" || c.Writer.Kind == "" || (c.Reader.SQL != nil) != isDatabase(c.Reader.Kind) || (c.Writer.SQL != nil) != isDatabase(c.Writer.Kind) {
				t.Fatalf("a copy loaded as %+v", c)
			}
			for _, r := range c.Tables {
				_, err := parsePattern(r.From)
				if readsTables := c.Reader.SQL != nil && r.Read.Query == ""; readsTables != (err == nil) ||
					c.Writer.SQL != nil && (r.Write.Mode == "" || !readsTables && r.Target().Table == "") {
					t.Fatalf("a rule loaded as %+v", r)
				}
			}
		}
	})
}
