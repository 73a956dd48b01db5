package e2e_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// workloadKeys is how many values a key has: few, so that changes meet often.
const workloadKeys = 40

// workloadSum is 0 between any two transactions of the workload.
const workloadSum = "SELECT (SELECT SUM(balance) FROM accounts) + (SELECT SUM(balance) FROM purses) + (SELECT SUM(balance) FROM held)"

// workloadTables makes the tables. Each transaction adds a row to journal, which has no key, so that one applied twice shows.
func workloadTables() string {
	const n = workloadKeys
	return "CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL, note TEXT); INSERT INTO accounts" + counting(n, "#, 0, 'opened'") +
		"CREATE TABLE purses (owner VARCHAR(9), slot INT, n INT NOT NULL UNIQUE, balance BIGINT NOT NULL, PRIMARY KEY (owner, slot)); INSERT INTO purses" + counting(n, "'o#', # % 3, #, 0") +
		"CREATE TABLE held (id INT PRIMARY KEY, balance BIGINT NOT NULL); INSERT INTO held" + counting(n, "#, 0") +
		"CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(20) NOT NULL UNIQUE, badge INT UNIQUE, photo BLOB, visits INT NOT NULL DEFAULT 7); INSERT INTO people" + counting(n, "#, 'p#', #, 'face', 0") +
		"CREATE TABLE words (word VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n INT); INSERT INTO words" + counting(n, "CONCAT(ELT(1 + # % 3, 'a', 'B', 'é'), #), #") +
		"CREATE TABLE parents (id INT PRIMARY KEY, n INT); INSERT INTO parents" + counting(n, "#, 0") +
		"CREATE TABLE anchors (id INT PRIMARY KEY, up INT, n INT, FOREIGN KEY (up) REFERENCES parents (id)); INSERT INTO anchors" + counting(n/4, "#, #, 0") +
		"CREATE TABLE children (id INT PRIMARY KEY, up INT, n INT, FOREIGN KEY (up) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO children" + counting(n, "#, #, 0") +
		"CREATE TABLE toys (id INT PRIMARY KEY, up INT, n INT, FOREIGN KEY (up) REFERENCES children (id) ON DELETE SET NULL ON UPDATE CASCADE); INSERT INTO toys" + counting(n, "#, #, 0") +
		"CREATE TABLE tree (id INT PRIMARY KEY, up INT, n INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE); INSERT INTO tree" + counting(n, "#, NULLIF(# DIV 4, 0), 0") +
		"CREATE TABLE bag (n INT, word VARCHAR(9)); INSERT INTO bag" + counting(n, "# % 4, ELT(# % 3, 'a', 'A')") +
		"CREATE TABLE journal (writer CHAR(2), n INT); INSERT INTO journal" + counting(4*n, "'no', #") +
		"CREATE TABLE shifting (id INT PRIMARY KEY, n INT); INSERT INTO shifting" + counting(n, "#, #")
}

// workload writes to the tables of [workloadTables] from two sessions. The seed decides each one's statements.
type workload struct {
	db    *testdb.Database
	image string
	// main writes to all but held, and xa to that and the journal, so that neither waits for the other.
	main, xa workloadSession
	// columns are those that DDL has added to shifting, and extras the tables that it has made.
	columns, extras []string
	names           int
}

type workloadSession struct {
	*rand.Rand
	transactions int
}

func newWorkload(db *testdb.Database, seed uint64, image string) *workload {
	return &workload{db: db, image: image, main: workloadSession{Rand: rand.New(rand.NewPCG(seed, 1))}, xa: workloadSession{Rand: rand.New(rand.NewPCG(seed, 2))}}
}

// run writes until pause is called, which waits for the transactions that have begun.
func (w *workload) run() (pause func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	// The writes slow down as time passes, or a busy machine would also get a longer backlog.
	began := time.Now()
	rest := func() { time.Sleep(2*time.Millisecond + time.Since(began)/1000) }
	var sessions errgroup.Group
	for _, next := range []func() []string{w.next, w.nextXA} {
		sessions.Go(func() error {
			conn, err := w.db.Conn(context.Background())
			if err != nil {
				return err
			}
			defer conn.Close()
			for err = playStatements(conn, []string{"SET binlog_row_image = " + w.image}); err == nil && ctx.Err() == nil; rest() {
				err = playStatements(conn, next())
			}
			return err
		})
	}
	return func() error { cancel(); return sessions.Wait() }
}

// playStatements passes over the statements that a key refuses, and starts again after a deadlock.
func playStatements(conn *sql.Conn, statements []string) error {
	const deadlock = 1213
	refusals := []uint16{1062, 1451, 1452, 1761, 1762}
	for _, statement := range statements {
		_, err := conn.ExecContext(context.Background(), statement)
		refusal, _ := errors.AsType[*driver.MySQLError](err)
		switch {
		case err == nil || refusal != nil && slices.Contains(refusals, refusal.Number):
		case refusal != nil && refusal.Number == deadlock:
			if id, xa := strings.CutPrefix(statements[0], "XA START"); xa {
				_, _ = conn.ExecContext(context.Background(), "XA ROLLBACK"+id)
			}
			return playStatements(conn, statements)
		default:
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (s *workloadSession) key() int { return 1 + s.IntN(workloadKeys) }

// word is one of a few texts, many of which are equal under a collation.
func (s *workloadSession) word() string {
	return fmt.Sprintf("'%s%d%s'", pick(s.Rand, "a", "A", "b", "B", "e", "é", "É", "桥"), s.IntN(6), pick(s.Rand, "", "", "", " "))
}

// fill puts a key for each # of a statement and a word for each $. {A} and {B} are keys that stay the same throughout.
func (s *workloadSession) fill(statements ...string) []string {
	fixed := strings.NewReplacer("{A}", fmt.Sprint(s.key()), "{B}", fmt.Sprint(s.key()))
	for i, statement := range statements {
		var b strings.Builder
		for _, c := range fixed.Replace(statement) {
			switch c {
			case '#':
				fmt.Fprint(&b, s.key())
			case '$':
				b.WriteString(s.word())
			default:
				b.WriteRune(c)
			}
		}
		statements[i] = b.String()
	}
	return statements
}

func (s *workloadSession) entry(writer string) string {
	s.transactions++
	return fmt.Sprintf("INSERT INTO journal VALUES ('%s', %d)", writer, s.transactions)
}

func (w *workload) nextXA() []string {
	s := &w.xa
	id := fmt.Sprintf("'%s-%d'", w.db.Name, s.transactions)
	statements := s.fill("XA START "+id, "UPDATE held SET balance = balance + {A} WHERE id = #", s.entry("xa"), "UPDATE held SET balance = balance - {A} WHERE id = #", "XA END "+id)
	if s.IntN(4) == 0 {
		return append(statements, "XA COMMIT "+id+" ONE PHASE")
	}
	// The other session commits while this one is prepared.
	return append(statements, "XA PREPARE "+id, "DO SLEEP(0.01)", pick(s.Rand, "XA COMMIT ", "XA COMMIT ", "XA ROLLBACK ")+id, "DO SLEEP(0.02)")
}

func (w *workload) next() []string {
	s := &w.main
	if s.IntN(25) == 0 {
		return []string{w.ddl()}
	}
	transfer := s.fill("UPDATE accounts SET balance = balance - {A} WHERE id = #", "UPDATE purses SET balance = balance + {A} WHERE n = #")
	statements := []string{"BEGIN", transfer[0]}
	for range s.IntN(8) {
		if s.IntN(8) > 0 {
			statements = append(statements, w.change()...)
			continue
		}
		statements = slices.Concat(statements, []string{"SAVEPOINT s", "UPDATE accounts SET balance = balance + 1 WHERE id = 1"}, w.change(), []string{"ROLLBACK TO s"})
	}
	end := "COMMIT"
	if s.IntN(10) == 0 {
		end = "ROLLBACK"
	}
	return append(statements, s.entry("tx"), transfer[1], end)
}

func (w *workload) change() []string {
	s := &w.main
	swap := func(table, column string) []string {
		set := "UPDATE " + table + " SET " + column + " = %s WHERE " + column + " = %s"
		return []string{fmt.Sprintf(set, "-1", "{A}"), fmt.Sprintf(set, "{A}", "{B}"), fmt.Sprintf(set, "{B}", "-1")}
	}
	child, shifting := pick(s.Rand, "anchors", "children", "children", "toys"), pick(s.Rand, append([]string{"shifting"}, w.extras...)...)
	replace := []string{"REPLACE INTO " + shifting + " (id, n) VALUES ({A}, #)"}
	if w.image == "MINIMAL" && w.db.Server.Flavor == testdb.MariaDB { // which would not log the columns that it resets
		replace = append([]string{"DELETE FROM " + shifting + " WHERE id = {A}"}, replace...)
	}
	changes := [][]string{
		swap("accounts", "id"), swap("purses", "n"), swap("people", "id"), swap("people", "badge"), swap("children", "id"),
		{"UPDATE accounts SET note = REPEAT($, #) WHERE id BETWEEN {A} AND {A} + 3"},
		{"UPDATE purses SET owner = $, slot = # % 3 WHERE n = #"},
		{"INSERT INTO people (id, email, badge) VALUES (#, $, #)"},
		{"INSERT INTO people VALUES (#, $, NULL, $, #) ON DUPLICATE KEY UPDATE visits = visits + 1"},
		{"REPLACE INTO people VALUES (#, $, #, $, 0)"},
		{"UPDATE people SET email = $ WHERE id = #"},
		{"UPDATE people SET visits = visits + 1 WHERE id = {A}", "UPDATE people SET id = {B} WHERE id = {A}", "INSERT INTO people (id, email) VALUES ({A}, $)", "DELETE FROM people WHERE id = {B}"},
		{"DELETE FROM people WHERE id = {B}", "UPDATE people SET id = {B} WHERE id = {A}"},
		{"SET @email = COALESCE((SELECT email FROM people WHERE id = {A}), $)", "DELETE FROM people WHERE id = {A}", "INSERT INTO people (id, email) VALUES (#, UPPER(@email))"},
		{"INSERT INTO words VALUES ($, #)"},
		{"REPLACE INTO words VALUES ($, #), ($, #)"},
		{"UPDATE words SET word = $ WHERE word = $"},
		{"UPDATE words SET word = UPPER(word), n = n + 1 WHERE word = $"},
		{"DELETE FROM words WHERE word IN ($, $)"},
		{"INSERT INTO parents VALUES ({A}, 0)", "INSERT INTO children VALUES ({B}, {A}, 0)", "INSERT INTO toys VALUES (#, {B}, 0)"},
		{"DELETE FROM parents WHERE id = {A}", "INSERT INTO parents VALUES ({A}, #)"},
		{"DELETE FROM anchors WHERE up = {A}", "DELETE FROM parents WHERE id = {A}"},
		{"UPDATE parents SET id = # WHERE id = #"},
		{"INSERT INTO " + child + " VALUES (#, #, 0)"},
		{"UPDATE " + child + " SET up = #, n = n + 1 WHERE id = #"},
		{"DELETE FROM " + child + " WHERE id = #"},
		// A node is under one with at most half its id, which keeps the tree within the depth that a cascade may have.
		{"INSERT INTO tree VALUES ({A}, NULLIF({A} DIV 4, 0), 0)", "INSERT INTO tree VALUES (2 * {A}, {A}, 0), (4 * {A}, 2 * {A}, 0)"},
		{"UPDATE tree SET up = NULLIF(id DIV 3, 0), n = n + 1 WHERE id = #"},
		{"DELETE FROM tree WHERE id = {A}", "INSERT INTO tree VALUES ({A}, NULL, #)"},
		{"INSERT INTO bag VALUES ({A} % 4, 'a'), ({A} % 4, 'a'), (# % 4, 'A'), (NULL, $)"},
		{"UPDATE bag SET n = # % 4, word = NULLIF($, 'a0') WHERE n <=> NULLIF(# % 5, 4) LIMIT 2"},
		{"DELETE FROM bag WHERE n <=> NULLIF(# % 5, 4) LIMIT 3"},
		replace,
		{"UPDATE shifting SET " + pick(s.Rand, append([]string{"n"}, w.columns...)...) + " = # WHERE id % 5 = # % 5"},
		{"DELETE FROM " + shifting + " WHERE id = #"},
	}
	return s.fill(changes[s.IntN(len(changes))]...)
}

func (w *workload) ddl() string {
	s := &w.main
	w.names++
	name, old := fmt.Sprint("x", w.names), ""
	take := func(names *[]string) {
		i := s.IntN(len(*names))
		old = (*names)[i]
		*names = slices.Delete(*names, i, i+1)
	}
	switch kind := s.IntN(10); {
	case kind == 0 && len(w.columns) > 0 || len(w.columns) > 4:
		take(&w.columns)
		return "ALTER TABLE shifting DROP COLUMN " + old
	case kind == 1 && len(w.columns) > 0:
		take(&w.columns)
		w.columns = append(w.columns, name)
		return "ALTER TABLE shifting CHANGE " + old + " " + name + pick(s.Rand, " VARCHAR(30)", " VARCHAR(30) FIRST")
	case kind == 2 && len(w.columns) > 0:
		return "CREATE INDEX " + name + " ON shifting (" + pick(s.Rand, w.columns...) + ")"
	case kind == 3 && len(w.extras) > 0 || len(w.extras) > 2:
		take(&w.extras)
		return "DROP TABLE " + old
	case kind == 4 && len(w.extras) > 0:
		take(&w.extras)
		w.extras = append(w.extras, name)
		return "RENAME TABLE " + old + " TO " + name
	case kind == 5:
		return "TRUNCATE " + pick(s.Rand, append([]string{"shifting"}, w.extras...)...)
	case kind == 6 || kind == 7:
		w.extras = append(w.extras, name)
		return "CREATE TABLE " + name + pick(s.Rand, " (id INT PRIMARY KEY, n INT)", " LIKE parents", " (PRIMARY KEY (id)) SELECT id, n FROM parents")
	default:
		w.columns = append(w.columns, name)
		return "ALTER TABLE shifting ADD " + name + pick(s.Rand, " INT", " BIGINT UNSIGNED NOT NULL DEFAULT 5", " VARCHAR(20) DEFAULT 'é'", " DECIMAL(6,2)") + pick(s.Rand, "", " FIRST", " AFTER id")
	}
}
