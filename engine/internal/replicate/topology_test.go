package replicate

import (
	"fmt"
	"strings"
	"testing"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
)

// jobOf takes pipelines as two letters, perhaps with more keys after them.
func jobOf(head string, pipelines ...string) string {
	text := head + "\ndatasources: {A: 'mysql://a/db', B: 'mysql://b/db', C: 'mysql://c/db', D: 'mysql://a/other',\n" +
		"  E: {url: 'mysql://e/db', site: east}, F: {url: 'mysql://e/db', site: west}, G: {url: 'mysql://e/db', site: north}, H: 'mysql://e/db'}\npipelines:\n"
	for _, p := range pipelines {
		text += fmt.Sprintf("  - {from: %c, to: %c, follow: true%s}\n", p[0], p[1], p[2:])
	}
	return text
}

func TestTopologiesThatCannotConvergeAreRefused(t *testing.T) {
	const home = "home: A"
	for text, want := range map[string]string{
		jobOf("", "AB", "BA", "BC", "CB", "AC", "CA"): "twice, by pipeline",
		jobOf("", "AB", "AB, tables: [t]", "BA"):      "twice",
		jobOf("", "AB, pre_sql: DELETE FROM t", "BA"): "has no marker",
		jobOf(home, "AB"):                                         "home needs a pipeline",
		jobOf("home: C", "AB", "BA"):                              "home needs a pipeline",
		jobOf(home, "AB", "BA", "BC", "CB"):                       "(B to C) goes past home",
		jobOf(home, "AB", "BA", "BC", "CA"):                       "cannot converge",
		jobOf(home, "AB, mode: column", "BA"):                     "another `mode`",
		jobOf(home, "AB", "BA, mark: x", "AC, mark: X", "CA"):     "has the `mark`",
		jobOf(home, "AB", "BA, mark: b_sync"):                     "ends in _SYNC",
		jobOf(home, "AB", "BA, values: lookup"):                   "out of their order",
		jobOf(home, "AB, allow_rounding: true", "BA"):             "may change values",
		jobOf(home, "AB, otter_channel: 1", "BA"):                 "both directions of that link",
		jobOf(home, "AA, tables: [{from: t, to: u}]", "AB"):       "home at both ends",
		jobOf("home: E", "EF", "FE", "FG", "GF"):                  "(F to G) goes past home",
		jobOf("home: E", "EH", "HE"):                              "home at both ends",
		jobOf("", "AB, marker: nothing"):                          "marker: ",
		jobOf(home, "AB, tables: ['t[1-4]']", "BA, mode: column"): "another `mode`",
	} {
		if _, err := newJob(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q, for\n%s", err, want, text)
		}
	}
}

func TestTopologiesThatConvergePass(t *testing.T) {
	for _, text := range []string{
		jobOf("", "AB", "BC", "CA"),
		jobOf("", "AD", "DA"),
		jobOf("", "AB", "AC", "BD, pre_sql: DO 1", "CD"),
		jobOf("", "AB, mark: m", "BA, mark: m", "BC, mark: m", "CB, mark: m", "AC, mark: m", "CA, mark: m"),
		jobOf("", "AB, tables: [{from: t, to: u}], pre_sql: DO 1", "BA, tables: [t]"),
		jobOf("home: A", "AB", "BA", "BC, values: lookup", "DA, convert: true"),
		jobOf("home: E", "EF", "FE", "EG", "GE"),
		jobOf("", "EF, pre_sql: DO 1", "FG"),
		jobOf("home: mysql://other:account@a/db", "AB", "BA", "CD", "DC"),
	} {
		_, err := newJob(t, text)
		ct.Equal(t, text, err, nil)
	}
}
