package mysql

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/lexer"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// What the ledger says of a statement. After started comes a fingerprint, if there is one.
const (
	done    = "done"
	started = "started "
)

// effect is what a statement does, as far as running it once goes.
type effect int

const (
	unknowable effect = iota // nothing can tell later whether it ran
	onSession                // it sets the session up, and runs in every run
	opens                    // it starts the user's own transaction
	closes                   // it ends that
	onRows                   // it can commit with its record
	repeatable               // running it again at once changes nothing
	onObject                 // it makes or drops something by name, and so cannot succeed twice
	onTables                 // it shows in the definitions of the tables that it names
)

// recorded reports whether a statement runs once, and not in every run.
func (e effect) recorded() bool { return e != onSession && e != opens && e != closes }

func effectOf(p phrase) effect {
	switch first, second := p.at(0), p.at(1); {
	case first.is("SET") && second.is("STATEMENT"):
		return effectOf(p[max(p.find("FOR")+1, 1):])
	case first.is("SET") && slices.ContainsFunc(p, func(w word) bool { return w.is("GLOBAL", "PERSIST", "PERSIST_ONLY", "PASSWORD") }):
		return repeatable
	case first.is("SET", "USE", "PREPARE", "DEALLOCATE", "SAVEPOINT", "RELEASE", "") || first.is("ROLLBACK") && p.has("TO"),
		first.is("SELECT") && p.has("INTO", "@"):
		return onSession
	case first.is("BEGIN") && !second.is("NOT") || p.starts("START", "TRANSACTION"):
		return opens
	case first.is("COMMIT", "ROLLBACK"):
		return closes
	case first.is("INSERT", "UPDATE", "DELETE", "REPLACE", "WITH", "SELECT", "DO", "LOAD", "("):
		return onRows
	case first.is("TRUNCATE", "ANALYZE", "OPTIMIZE", "CHECK", "CHECKSUM", "REPAIR", "FLUSH", "GRANT", "SHOW", "UNLOCK"),
		first.is("CREATE") && (second.is("OR", "TEMPORARY") || p[:min(len(p), 6)].has("IF", "NOT")),
		first.is("DROP") && (second.is("TEMPORARY") || p.at(2).is("IF")):
		return repeatable
	case first.is("ALTER") && p.has("EXCHANGE"), first.is("RENAME") && swaps(p):
		return unknowable
	case first.is("CREATE", "ALTER", "DROP", "RENAME") && slices.ContainsFunc(p[:min(len(p), 3)], func(w word) bool { return w.is("TABLE", "TABLES", "VIEW", "INDEX") }):
		return onTables
	case first.is("CREATE", "DROP"):
		return onObject
	default:
		return unknowable
	}
}

// swaps reports whether a RENAME gives out again every name that it takes away.
func swaps(p phrase) bool {
	var from, to []string
	for _, pair := range p.split(",") {
		at := pair.find("TO")
		from, to = append(from, strings.ToLower(pair.at(at-1).name())), append(to, strings.ToLower(pair[len(pair)-1].name()))
	}
	slices.Sort(from)
	slices.Sort(to)
	return slices.Equal(from, to)
}

// runOnce runs those statements of a script that no run has.
func (t *Target) runOnce(ctx context.Context, script []statement) error {
	o := once{}
	for i := range script {
		s := &script[i]
		c, err := t.control.reach(ctx, s.table.site)
		if err != nil {
			return err
		}
		o.book, o.c = s.table.site.book, c
		err = o.guarded(ctx, c, func() error { return o.run(ctx, s) })
		if err == nil && (i == len(script)-1 || script[i+1].table != s.table) {
			o.open, err = false, c.exec(ctx, "COMMIT")
		}
		// What a statement of the session reads may have been dropped by a later one.
		if declined(err) && effectOf(lex(s.sql)) == onSession && len(t.pending(script[i:])) < len(script[i:]) {
			t.env.Log.Warn(fmt.Sprintf("%s, which sets up the session, failed when it was run again: %v", s, err))
			err = o.release(ctx, c)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
	}
	return nil
}

// once runs the user's statements under the guard, each with its record.
type once struct {
	*book
	c *session
	// open says that the user's own transaction is, and holds the records too.
	open bool
}

func (o *once) run(ctx context.Context, s *statement) error {
	words := lex(s.sql)
	kind := effectOf(words)
	if !kind.recorded() {
		o.open = kind == opens || o.open && kind != closes
		return o.c.exec(ctx, s.sql)
	}
	// An earlier run's statement may have ended only while this one waited for the guard.
	r, err := o.c.row(ctx, "SELECT value FROM "+o.table(progressTable)+o.where(s)+" LOCK IN SHARE MODE")
	if err != nil || r["value"] == done {
		return err
	}
	mark := started
	switch kind {
	case onRows:
		tables, err := o.c.tablesNamed(ctx, words)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(tables, func(t namedTable) bool { return !t.transactional }) && r["value"] == "" {
			return o.withRecord(ctx, s)
		}
		if kind = unknowable; words.starts("DELETE") && !words.has("LIMIT") && !slices.ContainsFunc(words, func(w word) bool { return w.is("SELECT") }) {
			kind = repeatable
		}
	case onTables:
		fingerprint, err := o.c.fingerprint(ctx, words)
		if err != nil {
			return err
		}
		mark += fingerprint
	default:
	}
	switch {
	case r["value"] == "" || kind == repeatable || kind == onTables && r["value"] == mark:
		return o.withIntent(ctx, s, mark)
	case kind == onObject:
		// These say that a database, table, routine, trigger, user or event is there already, or is not.
		return o.withIntent(ctx, s, mark, 1007, 1008, 1050, 1051, 1304, 1305, 1359, 1360, 1396, 1537, 1539)
	case kind == onTables:
		o.log.Info(s.String() + " took effect in an earlier run, to judge by the tables that it names")
		return o.record(ctx, s, []byte(done))
	default:
		return fmt.Errorf("it was cut short, and there is no telling whether it took effect. Find out, run one of these on %[3]s, and run the job again:\n"+
			"  UPDATE %[1]s SET value = 'done'%[2]s  -- if it did\n  DELETE FROM %[1]s%[2]s  -- if it did not", o.table(progressTable), o.where(s), o.site.label)
	}
}

func (o *once) where(s *statement) string {
	return " WHERE job = " + bytesLiteral(o.job) + " AND entry = '" + s.entry + "'"
}

// withRecord commits a statement and its record together.
func (o *once) withRecord(ctx context.Context, s *statement) error {
	if !o.open {
		if err := o.begin(ctx, o.c); err != nil {
			return err
		}
	}
	if err := o.c.exec(ctx, s.sql); err != nil {
		return err
	}
	if err := o.put(ctx, o.c, []connector.Entry{{Key: s.entry, Value: []byte(done)}}, false); err != nil || o.open {
		return err
	}
	return o.c.exec(ctx, "COMMIT")
}

// withIntent records a statement both before and after it runs. The errors in echoes show that it ran before.
func (o *once) withIntent(ctx context.Context, s *statement, mark string, echoes ...uint16) error {
	if err := o.record(ctx, s, []byte(mark)); err != nil {
		return err
	}
	// A statement that is cut short may leave its effect in doubt, so its end is worth a short wait.
	ctx, stop := withGrace(ctx, scriptGrace)
	defer stop()
	err := o.c.exec(ctx, s.sql)
	switch {
	case err == nil || is(err, echoes...):
		return o.record(ctx, s, []byte(done))
	case declined(err):
		return errors.Join(err, o.c.exec(ctx, "ROLLBACK"), o.record(ctx, s, nil))
	default:
		return err
	}
}

// record commits, and so ends the user's own transaction as DDL would.
func (o *once) record(ctx context.Context, s *statement, value []byte) error {
	o.open = false
	return o.commit(ctx, o.c, []connector.Entry{{Key: s.entry, Value: value}}, false)
}

type namedTable struct {
	name          job.Name
	transactional bool
}

// tablesNamed returns the tables and views that the words of a statement could name.
func (c *session) tablesNamed(ctx context.Context, words phrase) ([]namedTable, error) {
	own, err := c.row(ctx, "SELECT DATABASE() AS name")
	if err != nil {
		return nil, err
	}
	return c.tablesNamedFrom(ctx, own["name"], words)
}

// tablesNamedFrom is [session.tablesNamed] for a statement that runs in the database own.
func (c *session) tablesNamedFrom(ctx context.Context, own string, words phrase) (tables []namedTable, err error) {
	candidates := map[string][]string{}
	var databases []string
	for i, w := range words {
		database := own
		if words.at(i - 1).is(".") {
			database = words.at(i - 2).name()
		}
		if database != "" && (lexer.InWord(w.text[0]) || w.quotedName() || w.text[0] == '"') && plausibleName.MatchString(w.name()) && !slices.Contains(candidates[database], w.name()) {
			if candidates[database] == nil {
				databases = append(databases, database)
			}
			candidates[database] = append(candidates[database], w.name())
		}
	}
	for _, database := range databases {
		found, err := c.listing(ctx, database, candidates[database])
		if err != nil {
			return nil, err
		}
		for _, name := range candidates[database] {
			if facts := found.find(name).facts; facts != nil {
				tables = append(tables, namedTable{job.Name{Database: database, Table: facts["name"]}, facts["transactional"] == "YES"})
			}
		}
	}
	return tables, nil
}

var (
	plausibleName = regexp.MustCompile(`^[\x{1}-\x{FFFC}]{1,64}$`)
	nextCounter   = regexp.MustCompile(` AUTO_INCREMENT=\d+`)
)

// fingerprint digests the definitions of the tables that a statement names.
func (c *session) fingerprint(ctx context.Context, words phrase) (string, error) {
	tables, err := c.tablesNamed(ctx, words)
	digest := sha256.New()
	for _, table := range tables {
		r, err := c.row(ctx, "SHOW CREATE TABLE "+sqlName(table.name))
		if err != nil && !declined(err) {
			return "", err
		}
		fmt.Fprintln(digest, table.name, nextCounter.ReplaceAllString(r["create table"], ""), r["create view"])
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:12]), err
}
