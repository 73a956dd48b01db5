package store

import (
	"context"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// The kinds of line.
const (
	LogLines    = "log"
	DirtyLines  = "dirty"
	OutputLines = "output"
	// ModuleLines has one, which is a plugin's module.
	ModuleLines = "module"
)

// Line is one of a list that belongs to a record. Seq counts from 1 in each kind.
type Line struct {
	Kind string
	Seq  int64
	Body []byte
}

// keptLog is how many of a log's latest lines stay.
const keptLog = 10_000

// Append numbers lines and stores them, all or none. One goroutine at a time adds to a record.
func (s *Store) Append(ctx context.Context, owner *model.Meta, lines ...Line) error {
	return s.Atomically(ctx, func(ctx context.Context) error { return appendIn(ctx, s.in(ctx), owner.ID, lines) })
}

func appendIn(ctx context.Context, tx querier, owner string, lines []Line) error {
	var grown, trimmed int64
	last := map[string]int64{}
	for _, line := range lines {
		seq, known := last[line.Kind]
		if !known {
			if err := tx.QueryRowContext(ctx, "SELECT COALESCE(MAX(seq), 0) FROM millrace_lines WHERE owner = $1 AND kind = $2", owner, line.Kind).Scan(&seq); err != nil {
				return err
			}
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO millrace_lines (owner, kind, seq, body) VALUES ($1, $2, $3, $4)", owner, line.Kind, seq+1, line.Body); err != nil {
			return err
		}
		last[line.Kind], grown = seq+1, grown+int64(len(line.Body))
	}
	if last[LogLines] > keptLog {
		const old = " FROM millrace_lines WHERE owner = $1 AND kind = $2 AND seq <= $3"
		args := []any{owner, LogLines, last[LogLines] - keptLog}
		if err := tx.QueryRowContext(ctx, "SELECT COALESCE(SUM(LENGTH(body)), 0)"+old, args...).Scan(&trimmed); err != nil {
			return err
		} else if _, err := tx.ExecContext(ctx, "DELETE"+old, args...); err != nil {
			return err
		}
	}
	_, err := tx.ExecContext(ctx, "UPDATE millrace_records SET bytes = bytes + $1 WHERE id = $2", grown-trimmed, owner)
	return err
}

// pageBytes ends a page of large lines early.
const pageBytes = 4 << 20

// Lines returns at most limit of a record's, from after a number on, and whether there are more.
func (s *Store) Lines(ctx context.Context, owner *model.Meta, kind string, after int64, limit int) (lines []Line, more bool, err error) {
	rows, err := s.in(ctx).QueryContext(ctx, "SELECT seq, body FROM millrace_lines WHERE owner = $1 AND kind = $2 AND seq > $3 ORDER BY seq LIMIT $4", owner.ID, kind, after, limit+1)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for size := 0; rows.Next(); {
		if len(lines) == limit || size > pageBytes {
			return lines, true, nil
		}
		line := Line{Kind: kind}
		if err := rows.Scan(&line.Seq, &line.Body); err != nil {
			return nil, false, err
		}
		lines, size = append(lines, line), size+len(line.Body)
	}
	return lines, false, rows.Err()
}
