package api

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/plugin/builtin"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

func (a *API) pluginRoutes() {
	plugins := a.store.Plugins
	route(a, operation{role: model.Viewer, route: "GET /plugins", id: "list-plugins", summary: "List the versions of uploaded modules"},
		func(ctx context.Context, c *caller, in *struct {
			Paging
			Name string `query:"name"`
		}) (model.Page[model.Plugin], error) {
			return page(ctx, plugins, c.TenantID, store.Query{State: in.Name}, in.Paging)
		})
	route(a, operation{role: model.Editor, route: "POST /plugins", id: "upload-plugin", summary: "Upload a module, as the next version of a name unless it is the latest", status: http.StatusCreated, bodyBytes: moduleBody}, a.upload)
	route(a, operation{role: model.Viewer, route: "GET /plugins/{id}", id: "get-plugin", summary: "Get a version"}, getter(plugins))
	action(a, operation{role: model.Editor, route: "DELETE /plugins/{id}", id: "delete-plugin", summary: "Delete a version"}, func(ctx context.Context, c *caller, in *ByID) error {
		p, err := plugins.Get(ctx, c.TenantID, in.ID)
		if err == nil {
			err = a.unused(ctx, c.TenantID, func(s model.Shape) bool {
				return slices.ContainsFunc(s.Pins, func(pin model.Pin) bool { return pin.Name == p.Name && pin.Version == p.Version })
			})
		}
		if err != nil {
			return err
		}
		return plugins.Delete(ctx, c.TenantID, in.ID)
	})
	route(a, operation{role: model.Viewer, route: "GET /builtins", id: "list-builtins", summary: "List the built-in plugins"}, a.listBuiltins)
}

func (a *API) listBuiltins(ctx context.Context, c *caller, in *Paging) (p model.Page[model.Manifest], err error) {
	a.builtins.Lock()
	all := a.builtins.all
	a.builtins.Unlock()
	if all == nil {
		if err := a.ask(ctx, c, a.loader.NewJob(c.TenantID), task.Inspect, nil, &all); err != nil {
			return p, err
		}
		a.builtins.Lock()
		a.builtins.all = all
		a.builtins.Unlock()
	}
	return slice(all, *in)
}

func (a *API) upload(ctx context.Context, c *caller, in *struct {
	Name    string `query:"name" required:"true" pattern:"^[\\w-]+$" patternDescription:"letters, digits, _ and -" maxLength:"100"`
	RawBody []byte `contentType:"application/wasm"`
}) (*model.Plugin, error) {
	if slices.Contains(builtin.Names(), in.Name) {
		return nil, invalid("%s is the name of a built-in plugin: choose another", in.Name)
	}
	p := &model.Plugin{Name: in.Name, Digest: load.Digest(in.RawBody), Size: int64(len(in.RawBody))}
	j := a.loader.NewJob(c.TenantID)
	defer j.Close()
	path, err := j.File(in.Name, in.RawBody)
	if err == nil {
		err = a.ask(ctx, c, j, task.Inspect, func(r *task.Request) { r.Module = path }, &p.Holds)
	}
	if err != nil {
		return nil, err
	}
	err = a.store.InOrder(ctx, func(ctx context.Context) error {
		p, err = a.addVersion(ctx, c.TenantID, p, in.RawBody)
		return err
	})
	return p, err
}

func (a *API) addVersion(ctx context.Context, tenant string, p *model.Plugin, module []byte) (*model.Plugin, error) {
	latest, err := a.store.Plugins.List(ctx, tenant, store.Query{State: p.Name, Limit: 1})
	if p.Version = 1; len(latest) > 0 {
		// One whose module a crash of an earlier version has lost is made anew.
		if kept, _, err := a.store.Lines(ctx, &latest[0].Meta, store.ModuleLines, 0, 1); err != nil || latest[0].Digest == p.Digest && len(kept) > 0 {
			return &latest[0], err
		}
		p.Version = latest[0].Version + 1
	}
	if err := errors.Join(err, a.store.Room(ctx, tenant, len(module))); err != nil {
		return nil, err
	} else if err := a.store.Plugins.Insert(ctx, tenant, p, nil); err != nil {
		return nil, err
	}
	return p, a.store.Append(ctx, &p.Meta, store.Line{Kind: store.ModuleLines, Body: module})
}
