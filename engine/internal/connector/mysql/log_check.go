package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/binlog"
)

// Check implements [connector.Log].
func (l *Log) Check(ctx context.Context) error {
	var report []string
	check := func(c *session) error {
		faults, err := l.faults(ctx, c)
		if len(faults) > 0 {
			report = append(report, cannotFollow(c, faults))
		}
		return err
	}
	if err := l.use(ctx, check); err != nil {
		return err
	}
	for _, a := range l.standbys(l.inUse()) {
		switch err := l.visit(ctx, a, check); {
		case ctx.Err() != nil:
			return ctx.Err()
		case interrupted(err):
			l.env.Log.Warn(fmt.Sprintf("a standby could not be checked: %v", err))
		case err != nil:
			report = append(report, err.Error())
		}
	}
	if len(report) > 0 {
		return fmt.Errorf("%s", strings.Join(report, "\n"))
	}
	return nil
}

func cannotFollow(c *session, faults []string) string {
	return fmt.Sprintf("the binlog of %s cannot be followed:\n  - %s", c, strings.Join(faults, "\n  - "))
}

func (l *Log) faults(ctx context.Context, c *session) ([]string, error) {
	facts, err := c.logFacts(ctx)
	if err != nil {
		return nil, err
	}
	faults, err := c.loggingFaults(ctx, facts)
	if err != nil {
		return nil, err
	}
	if facts.mariaDB && facts.variables["binlog_row_image"] == "MINIMAL" {
		l.env.Log.Warn(fmt.Sprintf("%s has binlog_row_image = MINIMAL, under which MariaDB does not log the columns that a REPLACE resets to their defaults, so the target keeps "+
			"their old values. If applications use REPLACE without naming every column, SET GLOBAL binlog_row_image = FULL; `engine verify --repair` mends such rows", c))
	}
	if !facts.gtids && len(l.standbys(c.address)) > 0 {
		faults = append(faults, "gtid_mode is "+facts.variables["gtid_mode"]+", and only GTIDs find a position on a standby: on every server, in step, "+
			"SET PERSIST enforce_gtid_consistency = ON; SET PERSIST gtid_mode = OFF_PERMISSIVE; SET PERSIST gtid_mode = ON_PERMISSIVE; SET PERSIST gtid_mode = ON;")
	}
	r, err := c.row(ctx, "SELECT CURRENT_USER() AS account")
	if err != nil {
		return nil, err
	}
	grant := func(privilege, purpose string) {
		faults = append(faults, fmt.Sprintf("the account may not %s: GRANT %s ON *.* TO %s;", purpose, privilege, accountSQL(r["account"])))
	}
	// Both are tried, since SHOW GRANTS does not say what roles give.
	status, err := c.logStatus(ctx, facts)
	switch {
	case is(err, errPrivilege) && facts.mariaDB:
		grant("BINLOG MONITOR", "ask where the binlog ends")
	case is(err, errPrivilege):
		grant("REPLICATION CLIENT", "ask where the binlog ends")
	case err != nil:
		return nil, err
	}
	// The right is checked before the file, so it does not matter if that is not known.
	reader, err := c.dump(ctx, binlog.Request{File: status["file"], Offset: binlog.Head, Keep: binlog.KeepNothing})
	switch {
	case err == nil:
		reader.Close()
	case is(err, errPrivilege, errAccessDenied, errAccessDeniedNoPass):
		grant("REPLICATION SLAVE", "read the binlog")
	case !is(err, errBinlog) || status != nil:
		return nil, err
	}
	return append(faults, l.filterFaults(c, filtersOf(status))...), nil
}

func accountSQL(account string) string {
	at := strings.LastIndexByte(account, '@')
	return "'" + strings.ReplaceAll(account[:max(at, 0)], "'", "''") + "'@'" + account[at+1:] + "'"
}

// checkLogging refuses a server whose binlog would not have every change as rows.
func (c *session) checkLogging(ctx context.Context, facts logFacts) error {
	faults, err := c.loggingFaults(ctx, facts)
	if len(faults) > 0 {
		return fmt.Errorf("%s", cannotFollow(c, faults))
	}
	return err
}

func (c *session) loggingFaults(ctx context.Context, facts logFacts) (faults []string, err error) {
	v := facts.variables
	if v["log_bin"] != "ON" {
		faults = append(faults, "log_bin is OFF: under [mysqld] in the option file, write `log_bin = binlog` and remove any skip-log-bin, and restart the server")
	}
	if format := v["binlog_format"]; format != "ROW" {
		mend := "SET PERSIST binlog_format = 'ROW';"
		if facts.mariaDB {
			mend = "SET GLOBAL binlog_format = 'ROW'; write `binlog_format = ROW` under [mysqld] in the option file too,"
		}
		faults = append(faults, "binlog_format is "+format+": "+mend+" and have applications connect anew")
	}
	if cmp.Or(v["log_replica_updates"], v["log_slave_updates"]) == "ON" {
		return faults, nil
	}
	channels, err := c.replicaStatus(ctx)
	replica := slices.ContainsFunc(channels, func(r record) bool { return receiving(r) || applying(r) })
	if declined(err) {
		// MariaDB keeps that status for another privilege, but not this.
		var r record
		r, err = c.row(ctx, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
		replica = numberOr(r["value"], 0) > 0
	}
	if name := "log_replica_updates"; replica {
		if v[name] == "" {
			name = "log_slave_updates"
		}
		faults = append(faults, fmt.Sprintf("it is a replica that does not log what it applies: write `%s = ON` under [mysqld] in the option file, and restart the server", name))
	}
	return faults, err
}

// logFilters are the databases that a server logs, if only some, and those that it does not.
type logFilters struct{ only, never []string }

func filtersOf(status record) logFilters {
	split := func(list string) []string { return strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) }
	return logFilters{split(status["binlog_do_db"]), split(status["binlog_ignore_db"])}
}

// fault says how the filters hide a database, or returns "".
func (f logFilters) fault(database string) string {
	switch {
	case len(f.only) > 0 && !slices.Contains(f.only, database):
		return fmt.Sprintf("binlog-do-db leaves out %s: add `binlog-do-db = %[1]s` under [mysqld] in the option file, and restart the server", database)
	case len(f.only) == 0 && slices.Contains(f.never, database):
		return fmt.Sprintf("binlog-ignore-db leaves out %s: remove `binlog-ignore-db = %[1]s` from the option file, and restart the server", database)
	default:
		return ""
	}
}

// filterFaults judges the databases that are known by now. A tail judges the rest.
func (l *Log) filterFaults(c *session, filters logFilters) (faults []string) {
	databases := []string{c.config.DBName}
	if len(l.options.Reads) > 0 {
		databases = nil
	}
	for _, read := range l.options.Reads {
		databases = append(databases, cmp.Or(read.Name.Database, c.config.DBName))
	}
	slices.Sort(databases)
	for _, database := range slices.Compact(databases) {
		if fault := filters.fault(database); database != "" && fault != "" {
			faults = append(faults, fault)
		}
	}
	return faults
}
