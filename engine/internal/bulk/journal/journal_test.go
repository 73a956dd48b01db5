package journal

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// The files in testdata are what a release has stored in users' targets. They never change.
func readEntries(t *testing.T, path string) (entries []connector.Entry) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		entries = append(entries, connector.Entry{Key: key, Value: []byte(value)})
	}
	return entries
}

func TestVersion1Opens(t *testing.T) {
	got, err := Open(readEntries(t, "testdata/version1.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	want := &State{
		Copy: &Copy{Cycle: 3, Done: true, PreSQL: "aa"},
		Tables: map[string]*Table{"t1": {
			Name: "orders", Target: "shop.orders", Cycle: 2, Settings: Fingerprint{"where": "bb"}, Shape: "cc", Resumable: true,
			Ranges: []Range{{[]byte("id < 5"), 4}, {[]byte("id >= 5"), 6}}, Mark: []byte("7"), NextMark: []byte{0xff},
		}},
		Splits: map[string]Split{
			SplitKey("t1", 0): {Commits: 2, Done: true, Counts: Counts{Read: 10, Bytes: 80, Written: 4, Skipped: 3, Filtered: 2, Dirty: 1, Rounded: 5}},
			SplitKey("t1", 1): {Commits: 1, After: []byte("6"), Loose: true},
		},
		Keys: []string{"copy", "table/t1", "split/t1/000000", "split/t1/000001", "target/finishing"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if got.Done("t1") || got.Done("t2") || got.Orphaned() {
		t.Error("a table with a split to go is done, or a split has no table")
	}
	if delete(got.Tables, "t1"); !got.Orphaned() {
		t.Error("splits with no table go unnoticed")
	}

	again, err := Open([]connector.Entry{want.Copy.Entry(), want.Tables["t1"].Entry("t1"),
		want.Splits[SplitKey("t1", 0)].Entry(SplitKey("t1", 0)), want.Splits[SplitKey("t1", 1)].Entry(SplitKey("t1", 1)), {Key: "target/finishing"}})
	if diff := cmp.Diff(want, again); err != nil || diff != "" {
		t.Errorf("stored again: %v (-want +got):\n%s", err, diff)
	}
}

func TestOpenRefusesWhatItCannotRead(t *testing.T) {
	for value, want := range map[string]string{
		`{"version":2,"record":[]}`:            "from a later release",
		`{"version":1,"record":{"cycle":"x"}}`: "is damaged",
		`{"version":1}`:                        "is damaged",
		`{"vers`:                               "is damaged",
	} {
		if _, err := Open([]connector.Entry{{Key: "copy", Value: []byte(value)}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func between(source, target string, targetTables ...string) job.Copy {
	at := func(url string, tables ...string) []job.Connection {
		return []job.Connection{{Endpoint: job.Endpoint{URLs: []string{url}}, Tables: tables}}
	}
	return job.Copy{
		Reader: job.Reader{Kind: job.KindMySQL, SQL: &job.SQLReader{Connections: at(source)}},
		Writer: job.Writer{Kind: job.KindMySQL, SQL: &job.SQLWriter{Connections: at(target, targetTables...)}},
	}
}

func TestAJobIsItsSourcesAndTargets(t *testing.T) {
	const source, target = "mysql://u:p@a:3306/shop", "mysql://u:p@b/copy"
	id := func(c job.Copy) string { return JobIDs(&job.Spec{Copies: []job.Copy{c}})[0] }
	sited := between(source, target)
	sited.Reader.SQL.Connections[0].Site, sited.Writer.SQL.Connections[0].Site = "east", "west"
	for name, c := range map[string]struct {
		job.Copy
		same bool
	}{
		"sites":             {sited, true},
		"other accounts":    {between("mysql://v:p?a/s@s@a:3306/shop", "mysql://w:/@b/copy"), true},
		"parameters":        {between("jdbc:mysql://a:3306/shop?password=x&useSSL=true", target+"?sslMode=REQUIRED"), true},
		"a way to a target": {between(source, "mysql://u:p@proxy:6033/copy"), true},
		"source server":     {between("mysql://u:p@c:3306/shop", target), false},
		"source database":   {between("mysql://u:p@a:3306/crm", target), false},
		"target database":   {between(source, "mysql://u:p@b/other"), false},
		"a DataX table":     {between(source, target, "orders"), false},
	} {
		if same := id(c.Copy) == id(between(source, target)); same != c.same {
			t.Errorf("%s: the same job: %v, want %v", name, same, c.same)
		}
	}
	two := []job.Copy{between(source, target), between(source, target)}
	for name, want := range map[string]string{
		"":                       "copy-d1eedabff61abf2d copy-d1eedabff61abf2d#2",
		"shop":                   "shop shop#2",
		strings.Repeat("é", 200): "named-57c138aa80f9f2a0 named-57c138aa80f9f2a0#2",
	} {
		if got := strings.Join(JobIDs(&job.Spec{Name: name, Copies: two}), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnOptionAddedLaterChangesNoDigest(t *testing.T) {
	type before struct{ Path string }
	type after struct {
		Path  string
		Trim  bool
		Skip  int
		Extra []string
	}
	if Digest(before{"a"}) != Digest(after{Path: "a"}) || Digest(before{"a"}) == Digest(after{Path: "a", Trim: true}) {
		t.Error("an option counts while unset, or does not once it is set")
	}
	if Digest([]string{"a", ""}) == Digest([]string{"", "a"}) {
		t.Error("a list's order does not count")
	}
}
