package sqlite

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/sqlsource"
	"github.com/millrace-sync/millrace/engine/internal/split"
)

// maxCutBytes keeps a long key out of the text of queries.
const maxCutBytes = 4096

// leastSplitRows keeps a small table whole, unless the job gives it a split key.
const leastSplitRows = 1000

// Splits implements [connector.Source].
func (s *Source) Splits(ctx context.Context, table, channels int) ([]connector.Split, error) {
	t := s.tables[table]
	if t.from == "" {
		return []connector.Split{{Table: table, Part: t.query}}, nil
	}
	var rows int64
	if err := t.database.conn.QueryRowContext(ctx, t.selection("count(*)", "")).Scan(&rows); err != nil {
		return nil, fmt.Errorf("count the rows of %s: %w", t.Name, err)
	}
	ranges, err := s.ranges(ctx, t, rows, channels)
	if err != nil {
		return nil, fmt.Errorf("split %s by splitPk %s: %w", t.Name, cmp.Or(t.splitKey, "(its own key)"), err)
	}
	splits := make([]connector.Split, len(ranges))
	for i, condition := range ranges {
		n := int64(len(ranges))
		splits[i] = connector.Split{Table: table, Part: t.selection(t.columns, condition), Range: condition, Rows: (rows + int64(i)) / n}
	}
	return splits, nil
}

func (s *Source) ranges(ctx context.Context, t *sourceTable, rows int64, channels int) ([]string, error) {
	c, key, n := t.database.conn, sqlsource.Enclose(t.splitKey), channels*max(s.options.SplitFactor, 1)
	if t.splitKey == "" {
		if n = int(min(int64(n), rows/leastSplitRows)); !t.native || t.key == nil || n <= 1 {
			return []string{""}, nil
		}
		key = t.key.columns[0]
	}
	if _, err := c.describe(t.selection(key, "")); err != nil || channels <= 1 {
		return []string{""}, err
	}
	if t.shape == nil || t.shape.isView() {
		// The arms of a UNION may each convert a cut point by another affinity,
		// which would put the ranges out of order. A plus sign takes away the
		// affinity and keeps the collation. It also makes each range a scan.
		key, n = "+"+key, channels
	}
	cuts, _, err := split.Cuts(ctx, func(ctx context.Context, fraction float64, yield func(string)) error {
		const scale = 1<<40 - 1
		sampled := fmt.Sprintf("%s NOT NULL AND random() & %d <= %d", key, scale, int64(fraction*scale))
		return c.each(ctx, t.selection("+"+key+", quote("+key+")", sampled)+" ORDER BY "+key, func(row []value) error {
			// quote ends text at a NUL, and a key that is left out only moves a cut.
			text, _ := row[0].v.(string)
			if literal, _ := row[1].v.(string); len(literal) <= maxCutBytes && utf8.ValidString(text) && !strings.Contains(text, "\x00") {
				yield(literal)
			}
			return nil
		})
	}, rows, n)
	if t.splitKey == "" {
		return split.Ranges(key, cuts, ""), err
	}
	return split.Ranges(key, cuts, key+" IS NULL"), err
}
