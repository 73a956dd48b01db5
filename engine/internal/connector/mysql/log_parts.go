package mysql

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/binlog"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/rowevent"
	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/schema"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// parts is where a tail is within a transaction.
type parts struct {
	// group is nil between transactions.
	group  *binlog.Group
	events binlog.Cursor
	// applied is how far into group the history has had its queries, and the tail its markers.
	applied int64
	// ddl has been applied to the history, and is the next part.
	ddl *connector.Part
	// maps outlast a transaction, since the next mostly repeats them.
	maps map[uint64]*mappedTable
	// part is the last one given, and decoder is for its rows.
	part    connector.Part
	decoder *rowevent.Decoder
}

// mappedTable is what a table map has said of a table's id.
type mappedTable struct {
	body    []byte
	name    job.Name
	purpose purpose
	wanted  bool
	// decoder is for table. Both are nil until its rows are wanted.
	table   *schema.Table
	decoder *rowevent.Decoder
}

// release passes over what is left of the transaction.
func (p *parts) release() {
	p.group.Close()
	p.group, p.events, p.applied, p.ddl, p.part.Stamp = nil, binlog.Cursor{}, 0, nil, nil
	// A server gives a table a new id whenever it opens it anew.
	const mostMaps = 4096
	if len(p.maps) > mostMaps {
		clear(p.maps)
	}
}

// survey reports whether the group has a part. It goes through all of it, so that
// what must stop the tail does before any row is given; but not beyond DDL, after
// which other tables may be wanted.
func (t *tail) survey(ctx context.Context) (bool, error) {
	t.events.Open(t.group)
	for {
		table, err := t.advance(ctx)
		switch {
		case err != nil:
			return false, t.stop(err)
		case t.ddl != nil && t.transaction.Bytes > 0:
			return false, t.stop(fmt.Errorf("DDL follows rows within one transaction (%.200s); %s", t.ddl.DDL.Text, startAgain))
		case t.ddl != nil:
			t.transaction.Bytes = t.group.Size() - t.events.Offset()
			return true, nil
		case table != nil:
			t.transaction.Bytes += int64(len(t.events.Body))
		case t.transaction.Bytes == 0:
			return false, nil
		default:
			t.events.Open(t.group)
			t.part.Stamp = nil
			return true, nil
		}
	}
}

// Part implements [connector.Tail].
func (t *tail) Part(ctx context.Context) (*connector.Part, error) {
	var table *mappedTable
	if t.ddl == nil {
		var err error
		if table, err = t.advance(ctx); err != nil {
			return nil, t.stop(err)
		}
	}
	if ddl := t.ddl; ddl != nil {
		t.ddl = nil
		return ddl, nil
	}
	if table == nil {
		return nil, nil
	}
	t.part.Table, t.part.Unchecked, t.decoder = table.table.LogTable, t.events.Unchecked(), table.decoder
	return &t.part, nil
}

func (t *tail) rows(b *hostabi.Batch) ([]hostabi.RowError, error) {
	dirty, err := t.decoder.Append(b, t.events.Type, t.events.Body)
	if err != nil {
		return dirty, t.stop(err)
	}
	return dirty, nil
}

// advance moves to the next wanted rows and returns their table, or sets ddl, or reaches the end.
func (t *tail) advance(ctx context.Context) (*mappedTable, error) {
	for e := &t.events; e.Next(); {
		switch e.Type {
		case binlog.QueryEvent:
			if err := t.query(ctx); err != nil || t.ddl != nil {
				return nil, err
			}
		case binlog.TableMapEvent:
			if err := t.mapTable(); err != nil {
				return nil, err
			}
		default:
			m := t.maps[e.TableID()]
			if m == nil && !e.Empty() {
				return nil, fmt.Errorf("there are rows for table number %d, which no table map has named", e.TableID())
			}
			if m != nil && m.purpose >= ourMarkers {
				if err := t.readMarker(m); err != nil {
					return nil, err
				}
			}
			if m == nil || !m.wanted {
				continue
			}
			if err := t.prepareDecoder(m); err != nil {
				return nil, err
			}
			if !e.Undone || m.table.Irrevocable {
				return m, nil
			}
		}
	}
	return nil, t.events.Err()
}

func (t *tail) mapTable() error {
	e := &t.events
	m := t.maps[e.TableID()]
	if m == nil || !bytes.Equal(m.body, e.Body) {
		database, table, err := e.TableName()
		if err != nil {
			return err
		}
		m = &mappedTable{body: slices.Clone(e.Body), name: job.Name{Database: database, Table: table}, purpose: purposeOf(table)}
		t.maps[e.TableID()] = m
	}
	if m.purpose == userData {
		t.news++
	}
	if m.wanted = t.wants(m.name); m.wanted && m.table != t.history.Table(m.name) {
		m.table, m.decoder = nil, nil
	}
	return nil
}

func (t *tail) wants(name job.Name) bool {
	return purposeOf(name.Table) == userData && !t.history.Working(name) && t.options.Wants(name)
}

func (t *tail) prepareDecoder(m *mappedTable) error {
	if m.decoder != nil {
		return nil
	}
	table := t.history.Table(m.name)
	switch {
	case table == nil:
		return fmt.Errorf("the rows of %s cannot be read, since its definition is not known: it was made without being logged, or the account may not see it. GRANT SELECT on it, and run again. If that is not enough, %s", m.name, startAgain)
	case table.Unknown != "":
		return fmt.Errorf("the rows of %s cannot be read, since its definition is not known: %s. Leave the table out, or %s", m.name, table.Unknown, startAgain)
	}
	parsed, err := rowevent.ParseTableMap(m.body)
	if err != nil {
		return fmt.Errorf("%s: %w", m.name, err)
	}
	m.table = table
	m.decoder, err = rowevent.NewDecoder(table, parsed, t.values)
	return err
}

// query gives the history a statement, unless it has had it.
func (t *tail) query(ctx context.Context) error {
	if t.events.Offset() <= t.applied {
		return nil
	}
	t.applied, t.news = t.events.Offset(), t.news+1
	s, err := t.log.statement(ctx, t.course.facts, t.group, &t.events.Event)
	if err != nil {
		return err
	}
	tables, writes := schema.Writes(s)
	if !writes {
		ddl, err := t.history.Apply(s, t.options.Tracks)
		if ddl != nil {
			t.ddl = &connector.Part{DDL: ddl, Stamp: t.stampOf(t.events.Thread(), ddl)}
		}
		return err
	}
	if i := slices.IndexFunc(tables, t.wants); i >= 0 {
		// Only its first word is shown, since the rest may hold values that a plugin would have masked.
		verb, _, _ := strings.Cut(strings.TrimSpace(s.SQL), " ")
		return fmt.Errorf("a change that may touch %s is logged as a statement (%.20s), and not as rows: have every session use binlog_format = ROW, and %s", tables[i], verb, startAgain)
	}
	return nil
}
