package sqlite

import (
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
)

func quoteName(name string) string { return sqlsource.Quote(name) }

func quoteNames(names []string) []string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quoteName(name)
	}
	return quoted
}

// fold gives all that SQLite takes for one name the same spelling: it ignores the case of ASCII letters only.
func fold(name string) string { return sqlsource.LowerASCII(name) }

func sameName(a, b string) bool { return len(a) == len(b) && (a == b || fold(a) == fold(b)) }

func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// unquote returns the name that an identifier stands for.
func unquote(identifier string) string {
	name := strings.TrimSpace(identifier)
	if len(name) < 2 {
		return name
	}
	switch first, last := name[:1], name[len(name)-1:]; {
	case first == "[" && last == "]":
		return name[1 : len(name)-1]
	case first == last && strings.Contains("\"`'", first):
		return strings.ReplaceAll(name[1:len(name)-1], first+first, first)
	}
	return name
}
