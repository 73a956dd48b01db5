package sqlsource

import (
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/job"
)

// Quote returns SQL for an exact name.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteTable returns SQL for a table's exact name.
func QuoteTable(n job.Name) string {
	if n.Database == "" {
		return Quote(n.Table)
	}
	return Quote(n.Database) + "." + Quote(n.Table)
}

// QuoteList returns SQL for exact names, with commas between them.
func QuoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// LowerASCII leaves every other letter as it is, as PostgreSQL and SQLite do with a name.
func LowerASCII(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r | 0x20
		}
		return r
	}, name)
}

// EndComment keeps a comment at the end of a user's SQL from swallowing what follows.
func EndComment(sql string) string {
	if strings.Contains(sql, "--") {
		return sql + "\n"
	}
	return sql
}

// Enclose puts brackets around a user's SQL, which may end in a comment.
func Enclose(sql string) string { return "(" + EndComment(sql) + ")" }

const (
	commentPattern = `--[^\n]*|/\*(?s:.*?)\*/`
	namePattern    = `"(?:[^"]|"")+"|[\pL_$#@][\pL\pN_$#@]*`
)

var (
	wordPattern = regexp.MustCompile(commentPattern + `|'(?:[^']|'')*'|` + namePattern + `|\d[\w.]*|\S`)
	wholeName   = regexp.MustCompile(`^(?:` + namePattern + `)$`)
)

// word is a name, a literal or a sign, and where it lies in its text.
type word struct {
	text       string
	start, end int
}

// phrase is a run of the words of sql.
type phrase struct {
	sql   string
	words []word
}

// lex leaves out comments.
func lex(sql string) phrase {
	p := phrase{sql: sql}
	for _, at := range wordPattern.FindAllStringIndex(sql, -1) {
		if text := sql[at[0]:at[1]]; !strings.HasPrefix(text, "--") && !strings.HasPrefix(text, "/*") {
			p.words = append(p.words, word{text, at[0], at[1]})
		}
	}
	return p
}

// Keywords returns the words of sql that are outside its comments and quotes, in upper case with single spaces.
func Keywords(sql string) string {
	var texts []string
	for _, w := range lex(sql).words {
		if w.text[0] != '\'' && w.text[0] != '"' {
			texts = append(texts, strings.ToUpper(w.text))
		}
	}
	return strings.Join(texts, " ")
}

// String has no comment at either end.
func (p phrase) String() string {
	if len(p.words) == 0 {
		return ""
	}
	return p.sql[p.words[0].start:p.words[len(p.words)-1].end]
}

func (p phrase) slice(from, to int) phrase { return phrase{p.sql, p.words[from:to]} }

// is reports whether word i is there, and is one of keywords.
func (p phrase) is(i int, keywords ...string) bool {
	return i >= 0 && i < len(p.words) && slices.Contains(keywords, strings.ToUpper(p.words[i].text))
}

// name returns the exact name that word i spells, or "".
func (p phrase) name(i int) string {
	if i < 0 || i >= len(p.words) || !wholeName.MatchString(p.words[i].text) {
		return ""
	}
	if text := p.words[i].text; text[0] == '"' {
		return strings.ReplaceAll(text[1:len(text)-1], `""`, `"`)
	}
	return strings.ToUpper(p.words[i].text)
}

// path returns the names of a phrase such as a.b, and nil for any other.
func (p phrase) path() (names []string) {
	for i := 0; i <= len(p.words); i += 2 {
		if p.name(i) == "" || i+1 < len(p.words) && !p.is(i+1, ".") {
			return nil
		}
		names = append(names, p.name(i))
	}
	return names
}

// list cuts p at the commas that are outside brackets.
func (p phrase) list() (items []phrase) {
	depth, start := 0, 0
	for i, w := range p.words {
		switch {
		case w.text == "(" || w.text == "[":
			depth++
		case w.text == ")" || w.text == "]":
			depth--
		case w.text == "," && depth == 0:
			items, start = append(items, p.slice(start, i)), i+1
		}
	}
	return append(items, p.slice(start, len(p.words)))
}

// ParseTable reads SQL that is a table's name, with or without its schema.
func ParseTable(sql string) (job.Name, bool) {
	switch path := lex(sql).path(); len(path) {
	case 1:
		return job.Name{Table: path[0]}, true
	case 2:
		return job.Name{Database: path[0], Table: path[1]}, true
	default:
		return job.Name{}, false
	}
}

// bare keeps a comment that ends sql from swallowing what we append.
func bare(sql string) string { return lex(sql).String() }

// and joins the conditions that are not empty.
func and(conditions ...string) string {
	return strings.Join(slices.DeleteFunc(conditions, func(c string) bool { return c == "" }), " AND ")
}
