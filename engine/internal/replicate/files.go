package replicate

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/hostabi"
)

// The reader finds the paths that a window's rows list. The applier copies their files
// before it writes the window, and removes files after it, so the two never overtake each other.

// listed is what one image of a parcel lists, by way of one route.
type listed struct {
	paths   []string
	refusal error
}

func (p *pipeline) openFolders(ctx context.Context) (err error) {
	if p.carriers == nil && !p.job.spec.DryRun {
		p.carriers, err = attach.Open(ctx, p.spec, p.job.opts.Folders, p.followID(), p.log, func(more attach.Counts) {
			p.meter.set(func(m *meter) { m.now.Files = m.now.Files.Plus(more) })
		})
	}
	return err
}

// list notes the paths in out, which binding has made of the parcel's images unless
// that is nil. It returns out with the columns that are written.
func (res *result) list(p *parcel, binding *plugin.Binding, out *hostabi.Batch) *hostabi.Batch {
	to := res.route
	if to.Files == nil {
		return out
	}
	if binding == nil {
		out.Schema = to.Input
	}
	res.listed = make([]listed, p.whole.Rows)
	for row := range out.Rows {
		image := row
		if binding != nil {
			image = binding.Origin(row)
		}
		if l := &res.listed[image]; l.refusal == nil && !to.unseen(p.whole, image) {
			paths, err := attach.Paths(out, row, to.Files.Columns, to.Files.Options.Separator)
			l.paths, l.refusal = append(l.paths, paths...), err
		}
	}
	if out = to.Files.Written(out); binding == nil {
		out.Schema = to.Output
	}
	return out
}

// listsFiles reports whether a change goes on by a route that has files.
func (res *result) listsFiles(c *change) bool {
	leg := c.heading.legs[slices.Index(c.parcel.table.routes, res.route)]
	return res.route.Files != nil && !c.dropped && !leg.dropped && !leg.echo && (res.faulty == nil || !res.faulty[c.newRow()])
}

// carryFiles puts the files of a window's new images in their target
// folders, and rejects each change whose files cannot get there.
func (a *applier) carryFiles(ctx context.Context, w *window) error {
	if len(a.carriers) == 0 {
		return nil
	}
	for _, p := range w.parcels {
		for i := range p.results {
			if err := a.carry(ctx, w, p, &p.results[i]); err != nil {
				return fmt.Errorf("the files of %s: %w", p.table.Name, err)
			}
		}
	}
	return nil
}

func (a *applier) carry(ctx context.Context, w *window, p *parcel, res *result) error {
	var changes []*change
	var paths []string
	for _, i := range p.changes {
		if c := &w.changes[i]; c.op != hostabi.Delete && res.listsFiles(c) {
			if changes = append(changes, c); res.listed[c.newRow()].refusal == nil {
				paths = append(paths, res.listed[c.newRow()].paths...)
			}
		}
	}
	if len(changes) == 0 {
		return nil
	}
	carrier := a.carriers[res.route.Files.Options.FileTransfer]
	faults, err := carrier.Carry(ctx, paths)
	if err != nil {
		return err
	}
	var lacking []*change
	for _, c := range changes {
		l := res.listed[c.newRow()]
		switch fault := faults.Of(l.paths); {
		case l.refusal != nil:
			res.reject(w, c, l.refusal)
		case fault == nil:
		case fault.Missing && len(p.table.Key) > 0:
			lacking = append(lacking, c)
		default:
			res.reject(w, c, fault)
		}
	}
	excused := map[string]bool{}
	for some := range slices.Chunk(lacking, lookupRows) {
		stale, err := a.superseded(ctx, p, res.route, some)
		if err != nil {
			return err
		}
		for n, c := range some {
			paths := res.listed[c.newRow()].paths
			if !stale[n] {
				res.reject(w, c, faults.Of(paths))
				continue
			}
			for _, name := range paths {
				if faults[name] != nil && !excused[name] {
					excused[name] = true
					carrier.Excuse(name, "the source has changed or deleted that row since")
				}
			}
		}
	}
	return nil
}

func (res *result) reject(w *window, c *change, cause error) {
	p := c.parcel
	if res.faulty == nil {
		res.faulty = make([]bool, p.whole.Rows)
	}
	res.faulty[c.newRow()] = true
	// As the plugins left it, so that what they mask stays masked.
	w.reject(c, dirtyRow(p.table.Name, attach.Stage, cause.Error(), res.rows, int(res.span(c.newRow()).first)))
}

// superseded reports, for each change, whether the source's row is gone or has other paths by now.
// A file that is missing then proves nothing: the log has a later change, which is judged in its turn.
func (a *applier) superseded(ctx context.Context, p *parcel, to *route, changes []*change) ([]bool, error) {
	t, keys, now := p.table, new(hostabi.Batch), new(hostabi.Batch)
	keys.Schema, keys.Rows = &hostabi.Schema{Database: t.Schema.Database, Table: t.Schema.Table}, len(changes)
	var rows []uint32
	for _, c := range changes {
		rows = append(rows, uint32(c.newRow()))
	}
	keys.Columns = make([]hostabi.Column, len(t.Key))
	for n, column := range t.Key {
		keys.Schema.Fields = append(keys.Schema.Fields, t.Schema.Fields[column])
		keys.Columns[n].Take(&p.whole.Columns[column], rows)
	}
	now.Reset(t.Schema)
	places, err := a.source.Find(ctx, t.LogTable, keys, now)
	stale := make([]bool, len(changes))
	for n, at := range places {
		stale[n] = at < 0 || slices.ContainsFunc(to.Files.Inputs, func(column int) bool {
			then, later, row := &p.whole.Columns[column], &now.Columns[column], int(rows[n])
			return later.IsAbsent(at) || later.IsNull(at) != then.IsNull(row) || !slices.Equal(later.Raw(at), then.Raw(row))
		})
	}
	return stale, err
}
