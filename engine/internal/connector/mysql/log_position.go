package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/binlog"
)

// logFacts are the settings of a server that bear on its binlog.
type logFacts struct {
	// id is [connector.Position.Server].
	id string
	// gtids says that every transaction gets one.
	mariaDB, gtids, readOnly bool
	variables                record
}

func (c *session) logFacts(ctx context.Context) (logFacts, error) {
	rows, err := c.rows(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', 'gtid_mode',
		'read_only', 'log_bin', 'binlog_format', 'binlog_row_image', 'log_replica_updates', 'log_slave_updates')`)
	v := record{}
	for _, r := range rows {
		v[r["variable_name"]] = r["value"]
	}
	// MariaDB's server_uid changes with the port and the network card. Its server_id
	// lasts, and differs between any two servers that replicate.
	f := logFacts{id: v["server_uuid"], gtids: v["gtid_mode"] == "ON", readOnly: v["read_only"] != "OFF", variables: v}
	if f.mariaDB = f.id == "" && strings.Contains(v["version"], "MariaDB"); f.mariaDB {
		f.id, f.gtids = "mariadb-"+v["server_id"], true
	}
	return f, err
}

// point is a place in one server's binlog.
type point struct {
	file   string
	offset uint64
}

func (p point) String() string { return fmt.Sprint(p.file, ":", p.offset) }

func (p point) before(q point) bool {
	if p.file == q.file {
		return p.offset < q.offset
	}
	return binlog.CompareFiles(p.file, q.file) < 0
}

func pointOf(p connector.Position) point { return point{p.File, p.Offset} }

// Covers implements [connector.Locator].
func (l *Log) Covers(a, b connector.Position) bool {
	switch {
	case b.File == "" && b.GTID == "", a.GTID != "" && a.GTID == b.GTID:
		return true
	case a.Server != "" && a.Server == b.Server:
		return !pointOf(a).before(pointOf(b))
	case a.GTID == "" || b.GTID == "":
		return false
	}
	has, err := binlog.ParseSet(a.GTID)
	needs, otherErr := binlog.ParseSet(b.GTID)
	return err == nil && otherErr == nil && has.Contains(needs)
}

// logStatus returns the row that says where the binlog ends, or nil if it is off.
func (c *session) logStatus(ctx context.Context, facts logFacts) (record, error) {
	if !facts.mariaDB {
		if r, err := c.row(ctx, "SHOW BINARY LOG STATUS"); !is(err, errSyntax) {
			return r, err
		}
	}
	return c.row(ctx, "SHOW MASTER STATUS")
}

func (c *session) logEnd(ctx context.Context, facts logFacts) (point, error) {
	r, err := c.logStatus(ctx, facts)
	if err == nil && r == nil {
		err = errors.New("log_bin is OFF")
	}
	if err != nil {
		return point{}, fmt.Errorf("find the end of the binlog of %s: %w", c, err)
	}
	offset, err := strconv.ParseUint(r["position"], 10, 64)
	return point{r["file"], offset}, err
}

// logFiles returns the end of each file, oldest first.
func (c *session) logFiles(ctx context.Context) ([]point, error) {
	rows, err := c.rows(ctx, "SHOW BINARY LOGS")
	if err == nil && len(rows) == 0 {
		err = errors.New("there are none")
	}
	if err != nil {
		return nil, fmt.Errorf("list the binlog files of %s: %w", c, err)
	}
	files := make([]point, len(rows))
	for i, r := range rows {
		files[i].file = r["log_name"]
		files[i].offset, _ = strconv.ParseUint(r["file_size"], 10, 64)
	}
	return files, nil
}

func indexOfFile(files []point, name string) int {
	return slices.IndexFunc(files, func(p point) bool { return p.file == name })
}

func (c *session) executed(ctx context.Context, facts logFacts) (*binlog.Set, error) {
	if facts.mariaDB {
		return c.gtidSet(ctx, "@@global.gtid_binlog_pos")
	}
	return c.gtidSet(ctx, "@@global.gtid_executed")
}

func (c *session) gtidSet(ctx context.Context, expression string) (*binlog.Set, error) {
	r, err := c.row(ctx, "SELECT "+expression+" AS gtids")
	if err != nil {
		return nil, err
	}
	return binlog.ParseSet(r["gtids"])
}

// logPosition returns the end of the binlog.
//
// No statement gives an offset and a GTID set of the same moment. So the set is
// read between two offsets, once it holds all before the first. If they differ,
// what lies between them is read from the log and added.
func (c *session) logPosition(ctx context.Context) (connector.Position, error) {
	facts, err := c.logFacts(ctx)
	if err != nil {
		return connector.Position{}, err
	}
	end, err := c.logEnd(ctx, facts)
	if err != nil || !facts.gtids {
		return connector.Position{Server: facts.id, File: end.file, Offset: end.offset}, err
	}
	var set *binlog.Set
	var start point
	for try := 0; try < 3 && start != end; try++ {
		start = end
		if ended, err := c.awaitCommits(ctx, facts); err != nil {
			return connector.Position{}, err
		} else if !ended {
			return c.positionAt(ctx, facts, end)
		}
		if set, err = c.executed(ctx, facts); err == nil {
			end, err = c.logEnd(ctx, facts)
		}
		if err != nil {
			return connector.Position{}, err
		}
	}
	err = c.readLog(ctx, start, end, binlog.KeepNothing, func(g *binlog.Group) bool {
		if g.GTID.Source != "" {
			set.Add(g.GTID)
		}
		return true
	})
	return connector.Position{Server: facts.id, File: end.file, Offset: end.offset, GTID: set.String()}, err
}

// awaitCommits waits a moment for the transactions that MySQL has numbered, and
// perhaps logged, to be counted as executed. On a replica one may take hours.
func (c *session) awaitCommits(ctx context.Context, facts logFacts) (ended bool, err error) {
	if facts.mariaDB {
		return true, nil
	}
	var waiting []string
	for began := time.Now(); time.Since(began) < 200*time.Millisecond; time.Sleep(time.Since(began) / 4) {
		r, err := c.row(ctx, "SELECT @@global.gtid_owned AS owned")
		if err != nil {
			return false, err
		}
		// It reads uuid:number#thread:number#thread, with commas between the UUIDs.
		owned := slices.DeleteFunc(strings.FieldsFunc(r["owned"], func(r rune) bool { return r == ':' || r == ',' }), func(item string) bool {
			return !strings.Contains(item, "#") || waiting != nil && !slices.Contains(waiting, item)
		})
		if waiting = owned; len(waiting) == 0 {
			return true, nil
		}
	}
	return false, nil
}

// positionAt reads a file up to a point, which it refuses unless that is between two transactions.
func (c *session) positionAt(ctx context.Context, facts logFacts, at point) (connector.Position, error) {
	nearest := "it is before the first, at " + strconv.Itoa(binlog.Head)
	p, err := c.searchFile(ctx, facts, at, func(g *binlog.Group) bool {
		if g.Start < at.offset && at.offset < g.End {
			nearest = fmt.Sprintf("the nearest are %d and %d", g.Start, g.End)
		}
		return g.End > at.offset
	})
	if err == nil && p.Offset != at.offset {
		err = fmt.Errorf("%s on %s is not at the start of a transaction: %s", at, c, nearest)
	}
	return p, err
}

// searchFile returns the position before the first group that found accepts in
// end's file, or else that of end.
func (c *session) searchFile(ctx context.Context, facts logFacts, end point, found func(*binlog.Group) bool) (connector.Position, error) {
	p := connector.Position{Server: facts.id, File: end.file, Offset: binlog.Head}
	var set *binlog.Set
	stopped, unnamed := false, false
	// The set that the file starts with is needed even for a point before it.
	err := c.readLog(ctx, point{end.file, binlog.Head}, point{end.file, 1 << 62}, binlog.KeepNothing, func(g *binlog.Group) bool {
		if set == nil {
			set = g.Previous
		}
		if stopped = stopped || found(g); !stopped {
			if p.Offset = g.End; g.Kind != binlog.Between {
				p.Time, unnamed = g.Time, g.GTID.Source == ""
			}
			if g.GTID.Source != "" && set != nil {
				set.Add(g.GTID)
			}
			stopped = g.End >= end.offset
		}
		return !stopped || set == nil && g.Kind == binlog.Between
	})
	if err != nil {
		return p, err
	}
	if !stopped {
		p.Offset = end.offset // past the event that closes the file
	}
	if !facts.gtids || set == nil || unnamed {
		return p, nil
	}
	if !facts.mariaDB {
		// What came with a restored backup is in no file.
		purged, err := c.gtidSet(ctx, "@@global.gtid_purged")
		if err != nil {
			return p, err
		}
		set.Extend(purged)
	}
	p.GTID = set.String()
	return p, nil
}

// dump opens the binlog of a.
func (a *address) dump(ctx context.Context, request binlog.Request) (*binlog.Reader, error) {
	request.Patience = cmp.Or(a.streamSeconds, longWait)
	r, err := binlog.Dump(ctx, a.config, request)
	return r, a.explainDump(ctx, err)
}

const (
	errPrivilege = 1227
	errBinlog    = 1236

	startAgain = "run with --restart and `write: truncate` for a new snapshot"
	keepLonger = "restore the files, or " + startAgain + "; and raise binlog_expire_logs_seconds, so that the log outlasts a stop"
)

func (a *address) explainDump(ctx context.Context, err error) error {
	switch {
	case err == nil || errors.Is(err, connector.ErrInterrupted):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, binlog.ErrLost) || fromServer(err) && interrupted(err):
		return fmt.Errorf("%w: %s: %w", connector.ErrInterrupted, a, err)
	case is(err, errBinlog) && strings.Contains(err.Error(), "GTID_MODE"):
		return fmt.Errorf("read the binlog of %s: %w. Keep gtid_mode at ON_PERMISSIVE or OFF_PERMISSIVE until the pipeline is past its change", a, err)
	case is(err, errBinlog):
		return fmt.Errorf("read the binlog of %s: %w. If what the pipeline needs was purged or reset, %s", a, err, keepLonger)
	default:
		return fmt.Errorf("read the binlog of %s: %w", a, err)
	}
}

func (a *address) wasReset(p connector.Position, sign string) error {
	return fmt.Errorf("the binlog of %s has been reset or has lost its end, since the position is %s and %s: %s", a, p, sign, keepLonger)
}

// readLog passes visit the groups from one point up to another, for as long as it returns true.
func (a *address) readLog(ctx context.Context, from, to point, keep binlog.Keep, visit func(*binlog.Group) bool) error {
	if !from.before(to) {
		return nil
	}
	return a.readGroups(ctx, binlog.Request{File: from.file, Offset: from.offset, Keep: keep}, func(g *binlog.Group) bool {
		last := !point{g.File, g.End}.before(to)
		return point{g.File, g.Start}.before(to) && visit(g) && !last
	})
}

// readGroups passes visit each group, which it then closes, until that returns false.
func (a *address) readGroups(ctx context.Context, request binlog.Request, visit func(*binlog.Group) bool) error {
	r, err := a.dump(ctx, request)
	if err != nil {
		return err
	}
	defer r.Close()
	defer context.AfterFunc(ctx, r.Interrupt)()
	for more := true; more; {
		g, err := r.Next()
		if err != nil {
			return a.explainDump(ctx, err)
		}
		more = visit(g)
		g.Close()
	}
	return nil
}
