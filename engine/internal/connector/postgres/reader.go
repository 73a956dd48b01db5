package postgres

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/cell"
	"github.com/millrace-sync/millrace/hostabi"
)

// reader keeps a session with the server of its latest split.
type reader struct {
	source  *Source
	link    link
	decoder *cell.Decoder
	closed  bool
}

// Open implements [connector.Source].
func (s *Source) Open(context.Context) (connector.Reader, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open, s.awaited = s.open+1, max(s.awaited-1, 0)
	return &reader{source: s, decoder: cell.NewDecoder(s.encoding)}, nil
}

// ByPosition implements [connector.Positional].
func (*Source) ByPosition(s connector.Split) bool { return strings.HasPrefix(s.Range, position+" ") }

func (r *reader) Read(ctx context.Context, s connector.Split, out *connector.Output) error {
	t, after := r.source.tables[s.Table], ""
	if s.After != "" {
		values, ok := decodeCursor(s.After)
		if !ok || len(values) != len(t.key) {
			return fmt.Errorf("the stored position %q does not fit the key (%s); use --restart", s.After, strings.Join(t.key, ", "))
		}
		after = "(" + strings.Join(t.key, ", ") + ") > " + tuple(values)
	}
	var stopped error
	err := r.link.use(ctx, t.origin.server, func(c *session) error {
		err := r.source.join(ctx, c, t, r.source.ByPosition(s))
		if err == nil {
			stopped, err = r.stream(ctx, c, t, t.statement(s.Range, after), s.After, out)
		}
		if err != nil || stopped != nil || c.exec(ctx, "ROLLBACK") != nil {
			c.close()
		}
		return err
	})
	switch {
	case stopped != nil:
		return stopped
	case lacksCharacter(err):
		return fmt.Errorf("%w: name the encoding that its text is really in, with stored_encoding in a native job or mandatoryEncoding in a DataX job", err)
	case contention(err): // as when a standby's replay cancels the query
		return fmt.Errorf("%w: %w", connector.ErrInterrupted, err)
	default:
		return err
	}
}

// stream puts a query's rows in out, whose error is stopped.
func (r *reader) stream(ctx context.Context, c *session, t *sourceTable, query, after string, out *connector.Output) (stopped, err error) {
	if r.source.encoding != nil || c.ParameterStatus("server_encoding") == "SQL_ASCII" {
		// The server then sends text as it is stored, and a bad value costs one row.
		if err := c.exec(ctx, "SET LOCAL client_encoding = 'SQL_ASCII'"); err != nil {
			return nil, err
		}
	}
	formats := make([]int16, len(t.oids)+len(t.key))
	for i, oid := range t.oids {
		if oid == oidBytea {
			formats[i] = 1 // binary
		}
	}
	var key [][]byte
	if t.Resumable {
		out.TrackCursor(func() string {
			if key == nil {
				return after
			}
			return encodeCursor(key)
		})
	}
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	result := c.ExecParams(ctx, query, nil, nil, nil, formats)
	for first := true; stopped == nil && result.NextRow(); first = false {
		if first && !t.gives(result.FieldDescriptions()) {
			stopped = errors.New("its columns have changed since the run began")
			break
		}
		cells := result.Values()
		cells, key = cells[:len(t.oids)], cells[len(t.oids):]
		stopped = r.put(t, cells, out)
	}
	if stopped != nil {
		abandon()
	}
	_, err = result.Close()
	return stopped, err
}

func (t *sourceTable) gives(fields []pgconn.FieldDescription) bool {
	return len(fields) == len(t.oids)+len(t.key) &&
		slices.EqualFunc(fields[:len(t.oids)], t.oids, func(f pgconn.FieldDescription, oid uint32) bool { return f.DataTypeOID == oid })
}

func (r *reader) put(t *sourceTable, cells [][]byte, out *connector.Output) error {
	columns := out.Columns()
	for i, text := range cells {
		var err error
		switch c := &columns[i]; {
		case text == nil:
			c.AppendNull()
		case c.Type == hostabi.Bytes:
			c.AppendBytes(text)
		case c.Type == hostabi.String:
			var ok bool
			if c.Data, ok = r.decoder.Append(c.Data, text); !ok {
				err = errors.New(cell.Show(text) + " is not valid in its character set; set mandatoryEncoding to the right one, or stored_encoding in a native job")
			}
			c.EndValue()
		default:
			err = decode(c, t.oids[i], text)
		}
		if err != nil {
			return out.Reject(cells, fmt.Sprintf("column %s: %v", t.Schema.Fields[i].Name, err))
		}
	}
	return out.EndRow()
}

func (r *reader) Close() error {
	if !r.closed {
		r.closed = true
		defer r.source.readerClosed()
	}
	return r.link.Close()
}

// cursorFormat starts each cursor, which targets store.
const cursorFormat = "1:"

// encodeCursor spells a key's values, none NULL, as in 1:17,it%27s.
func encodeCursor(values [][]byte) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = url.QueryEscape(string(v))
	}
	return cursorFormat + strings.Join(parts, ",")
}

func decodeCursor(cursor string) (values []string, ok bool) {
	cursor, ok = strings.CutPrefix(cursor, cursorFormat)
	for part := range strings.SplitSeq(cursor, ",") {
		value, err := url.QueryUnescape(part)
		values, ok = append(values, value), ok && err == nil
	}
	return values, ok
}
