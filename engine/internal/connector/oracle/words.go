package oracle

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func quoteName(name string) string { return sqlsource.Quote(name) }

func sqlName(n job.Name) string { return sqlsource.QuoteTable(n) }

func quoteNames(names []string) string { return sqlsource.QuoteList(names) }

// token matches a comment, text in either kind of quotes, a name, or any other character.
var token = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|[nN]?[qQ]'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|!.*?!|#.*?#|\|.*?\|)'|'(?:[^']|'')*'|"[^"]*"|[\pL\pN_$#]+|\S`)

// words is a statement without its comments. What is not quoted is in capitals.
type words []string

func lex(sql string) (w words) {
	for _, t := range token.FindAllString(sql, -1) {
		switch {
		case strings.HasPrefix(t, "--"), strings.HasPrefix(t, "/*"):
		case strings.ContainsAny(t, `'"`):
			w = append(w, t)
		default:
			w = append(w, strings.ToUpper(t))
		}
	}
	return w
}

// is reports whether word i is one of choices.
func (w words) is(i int, choices ...string) bool { return i < len(w) && slices.Contains(choices, w[i]) }

func (w words) mentions(name string) bool {
	return slices.Contains(w, name) || slices.Contains(w, quoteName(name))
}

// isBlock reports whether the statement is, or ends in, PL/SQL.
func (w words) isBlock() bool {
	if !w.is(0, "CREATE") {
		return w.is(0, "BEGIN", "DECLARE", "<")
	}
	i := 1
	for w.is(i, "OR", "REPLACE", "EDITIONABLE", "NONEDITIONABLE") {
		i++
	}
	return w.is(i, "PROCEDURE", "FUNCTION", "PACKAGE", "TRIGGER", "TYPE")
}

var jdbcCall = regexp.MustCompile(`(?is)^\{\s*call\s(.*)\}$`)

// loudBlock goes around PL/SQL, since go-ora takes an unhandled NO_DATA_FOUND for success.
const loudBlock = "BEGIN\n%s\nEXCEPTION WHEN NO_DATA_FOUND THEN RAISE_APPLICATION_ERROR(-20000, SQLERRM);\nEND;"

// runnable returns a user's statement as the server takes it: PL/SQL ends in a semicolon, and SQL must not.
func runnable(sql string) string {
	sql = strings.TrimRight(strings.TrimSuffix(strings.TrimSpace(sql), "\n/"), "; \t\r\n")
	if m := jdbcCall.FindStringSubmatch(sql); m != nil {
		return fmt.Sprintf(loudBlock, m[1]+";")
	}
	w := lex(sql)
	if w.isBlock() && !w.is(len(w)-1, ";") {
		sql += "\n;"
	}
	// A block with a transaction of its own cannot be inside another.
	if w.isBlock() && !w.is(0, "CREATE") && !w.mentions("AUTONOMOUS_TRANSACTION") {
		return fmt.Sprintf(loudBlock, sql)
	}
	return sql
}

// parseName reads a table's name as SQL has it. Its Database is empty if it has no schema.
func parseName(sql string) (job.Name, error) {
	if name, ok := sqlsource.ParseTable(sql); ok {
		return name, nil
	}
	return job.Name{}, fmt.Errorf(`%s is not a table's name: write TABLE or SCHEMA.TABLE, with " around a part whose letter case counts`, sql)
}
