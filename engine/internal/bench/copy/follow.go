package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// The groups that follow a binlog use the database "live". Their yardstick is
// the target server itself, run as MySQL's own replica at its defaults.

const (
	uniqueAndForeign = `CREATE TABLE customers (id INT PRIMARY KEY); SET cte_max_recursion_depth = 100000;
		INSERT INTO customers WITH RECURSIVE c (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 99999) SELECT n FROM c;
		ALTER TABLE orders ADD UNIQUE (email, created_at), ADD FOREIGN KEY (customer_id) REFERENCES customers (id);`
	// The table has the name that every group compares.
	hugeTable = "CREATE TABLE orders (id INT PRIMARY KEY, body VARCHAR(2000) NOT NULL);"

	notDurable = "SET GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0"
	durable    = "SET GLOBAL sync_binlog = DEFAULT, GLOBAL innodb_flush_log_at_trx_commit = DEFAULT"
)

func (r *rig) scaled(n int) int { return max(1, int(float64(n)*r.scale)) }

func (r *rig) liveRows() int { return r.scaled(200_000) }

func (r *rig) liveOrders(more string) func() error {
	return r.liveTables(testdb.OrdersSQL(r.liveRows()) + more)
}

// liveTables gives both servers the same tables, without logging them.
func (r *rig) liveTables(script string) func() error {
	return func() error {
		r.live = "SET sql_log_bin = 0; DROP DATABASE IF EXISTS millrace; DROP DATABASE IF EXISTS live; CREATE DATABASE live; USE live;" + script
		return cmp.Or(r.source.Run(r.live), settle(r.from), r.resetLive())
	}
}

func (r *rig) resetLive() error { return cmp.Or(r.target.Run(r.live), settle(r.to)) }

func (r *rig) compareLive() error { return r.compare("live.orders") }

// position is a place in the source's binlog.
type position struct {
	file   string
	offset int64
}

func (r *rig) binlogEnd() (p position, err error) {
	var unused any
	err = r.from.QueryRow("SHOW BINARY LOG STATUS").Scan(&p.file, &p.offset, &unused, &unused, &unused)
	return p, err
}

// backlog runs a script in one session of the source, and returns where its changes begin.
// Only the flushes are left out, which changes nothing that is logged.
func (r *rig) backlog(script string) (position, error) {
	start, err := r.binlogEnd()
	return start, cmp.Or(err, r.source.Run(notDurable), r.source.Run("USE live;"+script), r.source.Run(durable), flush(r.from))
}

// follower returns an engine that follows from a position, with every setting at its default.
func (r *rig) follower(from position, flags ...string) *exec.Cmd {
	return exec.Command(r.engine, append([]string{"copy", r.source.URL("live") + "?useSSL=false", r.target.URL("live") + "?useSSL=false",
		"--follow", "--start", fmt.Sprint(from.file, ":", from.offset)}, flags...)...)
}

// asReplica has the target replicate from a position, during work and until it has all that the source has logged.
func (r *rig) asReplica(from position, work func() error) (c cost, err error) {
	if err := r.target.Run(fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, SOURCE_USER = '%s', SOURCE_PASSWORD = '%s', "+
		"GET_SOURCE_PUBLIC_KEY = 1, SOURCE_LOG_FILE = '%s', SOURCE_LOG_POS = %d", r.source.Port, testdb.User, testdb.Password, from.file, from.offset)); err != nil {
		return c, err
	}
	defer func() { err = errors.Join(err, r.target.Run("STOP REPLICA; RESET REPLICA ALL")) }()
	start := time.Now()
	if err := cmp.Or(r.target.Run("START REPLICA"), work()); err != nil {
		return c, err
	}
	// SOURCE_POS_WAIT would answer only at the workers' next checkpoint.
	const last = "SELECT COALESCE(MAX(id), 0) FROM live.orders"
	var want, got int
	for err = r.from.QueryRow(last).Scan(&want); err == nil && got != want; time.Sleep(50 * time.Millisecond) {
		var failures []string
		if failures, err = testdb.Lines(r.to, "SELECT last_error_message FROM performance_schema.replication_applier_status_by_worker WHERE last_error_number"); len(failures) > 0 {
			return c, errors.New(strings.Join(failures, "\n"))
		}
		err = cmp.Or(err, r.to.QueryRow(last).Scan(&got))
	}
	c.time = time.Since(start)
	log.Printf("  replica: %.2f s", c.time.Seconds())
	return c, err
}

// afresh returns an entry that starts from the tables as they were, and must end with the source's.
func (r *rig) afresh(entry func() (cost, error)) func() (cost, error) {
	return func() (cost, error) {
		if err := r.resetLive(); err != nil {
			return cost{}, err
		}
		c, err := entry()
		return c, cmp.Or(err, r.compareLive())
	}
}

// churn makes a backlog of churn.sql.
func (r *rig) churn() (start position, transactions int, err error) {
	transactions = r.scaled(50_000)
	log.Printf("making a backlog of %d transactions", transactions)
	if err = r.source.Run("SET sql_log_bin = 0; USE live;" + testdb.ChurnSQL()); err == nil {
		start, err = r.backlog(fmt.Sprintf("CALL churn(%d, %d)", r.liveRows(), transactions))
	}
	return start, transactions, err
}

// draining measures a backlog of churn.sql. A factor of 0 sets no target. The replica, which is slow, runs once each way.
func (r *rig) draining(table string, factor float64) func() error {
	return func() error {
		start, transactions, err := r.churn()
		if err != nil {
			return err
		}
		ours, err := contest(r.runs, r.afresh(func() (cost, error) { return timed(r.follower(start, "--until-idle")) }))
		if err != nil {
			return err
		}
		replica := func(durability string) func() (cost, error) {
			return r.afresh(func() (cost, error) {
				err := r.target.Run(durability)
				c, failure := r.asReplica(start, func() error { return err })
				return c, cmp.Or(failure, r.target.Run(durable))
			})
		}
		theirs, err := contest(1, replica(durable), replica(notDurable))
		if err != nil {
			return err
		}
		faster(fmt.Sprintf("Drain %d transactions on %s, against MySQL's replica", transactions, table), ours[0], theirs[0], factor)
		faster("The same, durable, against the replica with durability off", ours[0], theirs[1], 0)
		return nil
	}
}

func (r *rig) hugeTransaction() error {
	rows := r.scaled(1_000_000)
	log.Printf("making a transaction of %d rows", rows)
	start, err := r.backlog(fmt.Sprintf("SET cte_max_recursion_depth = %[1]d; INSERT INTO orders "+
		"WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < %[1]d) SELECT n, REPEAT(SHA1(n), 50) FROM c", rows))
	if err != nil {
		return err
	}
	c, err := timed(r.follower(start, "--until-idle"))
	if err := cmp.Or(err, r.compareLive()); err != nil {
		return err
	}
	under(fmt.Sprintf("one transaction of %.2g GB, applied in %.0f s", float64(rows)*2000/1e9, c.time.Seconds()), c, 250)
	return nil
}
