package task

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/hostabi"
)

// This file has the short tasks, which a request waits for.

func (c *child) inspect(ctx context.Context) (all []model.Manifest, err error) {
	var manifests []hostabi.Manifest
	if c.Module == "" {
		manifests, err = c.options.Plugins.Builtins(ctx)
	} else if module, failure := c.options.Plugins.Inspect(ctx, job.Plugin{Use: c.Module}); failure != nil {
		err = failure
	} else {
		manifests = module.Manifests
	}
	for _, m := range manifests {
		keys := []model.ConfigKey{}
		for _, k := range m.Keys {
			keys = append(keys, model.ConfigKey{Name: k.Name, Type: k.Type.String(), Required: k.Required, Secret: k.Secret, Default: k.Default, Help: k.Help})
		}
		all = append(all, model.Manifest{Name: m.Name, Help: m.Help, Keys: keys})
	}
	return all, err
}

func (c *child) env() connector.Env {
	return connector.Env{Log: c.log, Stdout: c, Channels: 1, Text: c.Spec.Text, Sites: c.options.Sites}
}

func (c *child) probe(ctx context.Context) (found Found, err error) {
	reader := c.Spec.Copies[0].Reader
	source, err := kinds.NewSource(reader, c.env())
	if err != nil {
		return found, err
	}
	defer source.Close()
	// A MySQL URL names one of many databases, and any other the one that has all its schemas.
	own, objects, err := source.(connector.Catalog).Objects(ctx, func(own, database string) bool { return own == "" || database == own || reader.Kind != job.KindMySQL })
	if err != nil {
		return found, err
	}
	for _, o := range objects {
		name := o.Name
		if name.Database == own {
			name.Database = ""
		}
		if o.Kind == "table" {
			found.Tables = append(found.Tables, model.Table{Database: o.Name.Database, Name: name.Table, Pattern: name.Pattern()})
		}
	}
	log, err := kinds.NewLog(reader, c.env())
	if err == nil {
		err = errors.Join(log.Check(ctx), log.Close())
	}
	if err != nil {
		found.CannotFollow = err.Error()
	}
	return found, nil
}

const previewRows, previewBytes, cellRunes = 20, 1 << 20, 200

// firstBatch is a [connector.Sink] that ends its reader after one.
type firstBatch struct{ *hostabi.Batch }

var errEnough = errors.New("enough rows")

func (f firstBatch) Send(*hostabi.Batch) (*hostabi.Batch, error) { return f.Batch, errEnough }
func (firstBatch) Reject([][]byte, string) error                 { return nil }

func (c *child) preview(ctx context.Context) (p model.Preview, err error) {
	loaded, err := mapping.Load(ctx, c.Spec.Copies[0], c.env(), c.options.Plugins)
	if err != nil {
		return p, err
	}
	tables, err := loaded.Resolve(ctx)
	if err != nil {
		return p, err
	}
	defer tables.Source.Close()
	rows, err := someRows(ctx, tables)
	if err != nil {
		return p, err
	}
	p.Before = grid(rows, func(row int) int { return row })
	binding, err := tables.NewPipe().Bind(ctx, tables.Plugins[0], rows.Schema)
	if err != nil {
		return p, err
	}
	out, _, err := binding.Process(ctx, rows, func(plugin string, _ *hostabi.Batch, row int, reason string) error {
		p.Before.Rows[binding.Origin(row)].Dirty = plugin + ": " + reason
		return nil
	})
	if err == nil {
		p.After = grid(out, binding.Origin)
	}
	return p, err
}

func someRows(ctx context.Context, tables *mapping.Tables) (*hostabi.Batch, error) {
	splits, err := tables.Source.Splits(ctx, 0, 1)
	if err != nil {
		return nil, err
	}
	reader, err := tables.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	rows := new(hostabi.Batch)
	out := connector.NewOutput(firstBatch{new(hostabi.Batch)}, rows, tables.Inputs[0].Schema, previewRows, previewBytes)
	for i := 0; i < len(splits) && err == nil; i++ {
		err = reader.Read(ctx, splits[i], out)
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return rows, err
}

func grid(b *hostabi.Batch, origin func(row int) int) model.Grid {
	g := model.Grid{Columns: b.Schema.Names(), Rows: []model.GridRow{}}
	for _, f := range b.Schema.Fields {
		g.Types = append(g.Types, connector.TypeName(f))
	}
	for row := range min(b.Rows, 10*previewRows) {
		cells := make([]*string, len(b.Columns))
		for i := range cells {
			if c := &b.Columns[i]; !c.IsNull(row) {
				cells[i] = new(cell(c, row))
			}
		}
		g.Rows = append(g.Rows, model.GridRow{Origin: origin(row), Cells: cells})
	}
	return g
}

func cell(c *hostabi.Column, row int) string {
	text := string(c.Text(nil, row))
	if c.Type == hostabi.Bytes {
		text = fmt.Sprintf("0x%.*X", cellRunes, text)
	}
	if short := fmt.Sprintf("%.*s", cellRunes, text); short != text {
		return short + "…"
	}
	return text
}

func (c *child) conflicts(ctx context.Context) (all []model.Conflict, err error) {
	j, err := c.prepare(ctx)
	if err != nil || j.Followers == nil {
		return nil, err
	}
	const mostBytes = 32 << 20
	size := 0
	err = j.Followers.Conflicts(ctx, c.Latest, func(id string, x connector.Conflict) error {
		all = append(all, model.Conflict{
			Time: x.Time, Pipeline: id, Table: x.Table, Kind: x.Kind, Key: string(x.Key), From: x.From, At: x.At, Winner: x.Winner,
			Before: string(x.Before), After: string(x.After), Found: string(x.Found), Reason: x.Reason,
		})
		if size += len(x.Before) + len(x.After) + len(x.Found); size > mostBytes {
			return errors.New("the conflicts are too large for one reply: ask for fewer")
		}
		return nil
	})
	slices.Reverse(all)
	return Latest(all, c.Latest), err
}

// Latest sorts conflicts, the newest first, and returns at most n.
func Latest(all []model.Conflict, n int) []model.Conflict {
	slices.SortStableFunc(all, func(a, b model.Conflict) int { return b.Time.Compare(a.Time) })
	return all[:min(len(all), n)]
}

func (c *child) resend(ctx context.Context) (int, error) {
	j, err := c.prepare(ctx)
	if err != nil {
		return 0, err
	} else if j.Followers == nil {
		return 0, errors.New("only a job that follows can resend rows; to mend a copy, repair it")
	}
	return j.Followers.Resend(ctx, c.Pipeline, c.Table, c.Keys)
}
