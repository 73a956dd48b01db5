package replicate

import (
	"context"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// This file makes targets ready for tables that get no snapshot.

// describe returns routes as a target's Check takes them.
func describe(routes []*route) (sources []connector.Table, writes []job.TableWrite) {
	for _, r := range routes {
		schema := new(*r.Output)
		schema.Fields = slices.Clone(schema.Fields)
		write := job.TableWrite{Name: r.pick.To, Mode: job.Insert, Existing: job.KeepRows, Create: r.pick.Rule.Write.Create}
		for i, name := range r.Named {
			if schema.Fields[i].Name != name {
				schema.Fields[i].Name, write.Columns = name, r.Output.Names()
			}
		}
		definition := func(context.Context) (*connector.Definition, error) { return r.source.Definition, nil }
		sources = append(sources, connector.Table{Name: r.pick.From.String(), Schema: schema, Place: connector.Place{Name: r.pick.From}, Definition: definition})
		writes = append(writes, write)
	}
	return sources, writes
}

// create makes the missing targets of routes, as a copy would.
func (p *pipeline) create(ctx context.Context, routes []*route) error {
	if p.printer != nil {
		return nil
	}
	var missing []*route
	for _, r := range routes {
		if r.Route == nil || !r.pick.Rule.Write.Create {
			continue
		}
		if there, err := p.exists(ctx, r.pick.To); err != nil {
			return err
		} else if !there {
			missing = append(missing, r)
		}
	}
	sources, writes := describe(missing)
	return p.prepareTables(ctx, sources, writes)
}

// adopt does with the rows that are in the targets of new tables what a copy would. In a loop they are another site's, and stay.
func (p *pipeline) adopt(ctx context.Context, routes []*route) error {
	routes = slices.DeleteFunc(slices.Clone(routes), func(r *route) bool {
		return r.Route == nil || r.pick.Merges() || r.loop != nil || r.pick.Rule.Write.Existing == job.KeepRows
	})
	sources, writes := describe(routes)
	for i, r := range routes {
		writes[i].Existing = r.pick.Rule.Write.Existing
	}
	return p.prepareTables(ctx, sources, writes)
}

func (p *pipeline) prepareTables(ctx context.Context, sources []connector.Table, writes []job.TableWrite) error {
	if len(writes) == 0 {
		return nil
	}
	return p.claiming(ctx, p.preparingID(), writes, func(target connector.Target, ledger connector.Ledger) error {
		// Its account of earlier tables would keep these from being treated as new.
		err := erase(ctx, ledger, p.preparingID(), func(string) bool { return true })
		if err == nil {
			_, err = target.Check(ctx, sources)
		}
		if err == nil {
			err = target.Prepare(ctx)
		}
		if err == nil {
			err = target.Finish(ctx)
		}
		return err
	})
}

// preparingID names the claim under which tables are created and emptied outside a snapshot.
func (p *pipeline) preparingID() string { return p.id + "/prepare" }

// fencePreparing is for after the pipeline's own claim. An earlier run that has not claimed by then finds that it is fenced.
func (p *pipeline) fencePreparing(ctx context.Context) error {
	fence, ok := p.ledger.(connector.Fence)
	if !ok {
		return nil
	} else if generation, err := fence.Generation(ctx, p.preparingID()); err != nil || generation == 0 {
		return err
	}
	return p.claiming(ctx, p.preparingID(), nil, func(connector.Target, connector.Ledger) error { return nil })
}
