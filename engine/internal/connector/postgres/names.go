package postgres

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// maxName is the most bytes of a name. The server cuts a longer one, and may so merge two.
const maxName = 63

func quoteName(name string) string { return sqlsource.Quote(name) }

func nameList(names []string) string { return sqlsource.QuoteList(names) }

func sqlName(n job.Name) string { return sqlsource.QuoteTable(n) }

// quoteText returns a literal that means the same whatever standard_conforming_strings is.
func quoteText(text string) string {
	text = strings.ReplaceAll(text, "'", "''")
	if strings.Contains(text, `\`) {
		return `E'` + strings.ReplaceAll(text, `\`, `\\`) + "'"
	}
	return "'" + text + "'"
}

// shorten makes a name fit, and keeps it apart from others that start alike.
// Later runs and releases find tables by it, so it must never change.
func shorten(name string) string {
	if len(name) <= maxName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s_%x", strings.ToValidUTF8(name[:maxName-9], ""), sum[:4])
}

// fold gives a name as the server reads it without quotes.
func fold(name string) string { return sqlsource.LowerASCII(name) }

// unquote returns the name that an identifier stands for.
func unquote(identifier string) string {
	name := strings.TrimSpace(identifier)
	for _, mark := range []string{`"`, "`"} {
		if len(name) > 1 && strings.HasPrefix(name, mark) && strings.HasSuffix(name, mark) {
			return strings.ReplaceAll(name[1:len(name)-1], mark+mark, mark)
		}
	}
	return fold(name)
}
