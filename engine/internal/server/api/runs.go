package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

// LinesInput is that of a list which grows at its end.
type LinesInput struct {
	ByID
	Limit  int   `query:"limit" default:"100" minimum:"1" maximum:"1000"`
	Cursor int64 `query:"cursor" minimum:"0" doc:"The seq of the last item that you have."`
}

func (a *API) runRoutes() {
	runs := a.store.Runs
	route(a, operation{role: model.Editor, route: "POST /jobs/{id}/runs", id: "start-run", summary: "Start a job", status: http.StatusCreated}, a.startRun)
	route(a, operation{role: model.Editor, route: "POST /jobs/{id}/verify", id: "verify-job", summary: "Start a run that compares a job's targets with its sources, and perhaps repairs them", status: http.StatusCreated}, a.verifyJob)
	route(a, operation{role: model.Viewer, route: "GET /runs", id: "list-runs", summary: "List runs, newest first"}, a.listRuns)
	route(a, operation{role: model.Viewer, route: "GET /runs/{id}", id: "get-run", summary: "Get a run, with its progress"},
		func(ctx context.Context, c *caller, in *ByID) (*model.Run, error) {
			return a.fresh(runs.Get(ctx, c.TenantID, in.ID))
		})
	action(a, operation{role: model.Editor, route: "DELETE /runs/{id}", id: "delete-run", summary: "Delete a run that has ended, with its log and dirty rows"}, func(ctx context.Context, c *caller, in *ByID) error {
		return a.dispatcher.Delete(ctx, c.TenantID, "", in.ID, func(ctx context.Context) error { return runs.Delete(ctx, c.TenantID, in.ID) })
	})
	route(a, operation{role: model.Viewer, route: "GET /runs/{id}/details", id: "get-run-details", summary: "Get a run's tables, charts, summary and report"}, a.details)
	route(a, operation{role: model.Editor, route: "POST /runs/{id}/stop", id: "stop-run", summary: "Stop a run", takesNoRoom: true},
		func(ctx context.Context, c *caller, in *ByID) (*model.Run, error) {
			return a.fresh(a.dispatcher.Stop(ctx, c.TenantID, in.ID))
		})
	route(a, operation{role: model.Editor, route: "POST /runs/{id}/resume", id: "resume-run", summary: "Go on with a run that has stopped or failed"}, a.resume)
	route(a, operation{role: model.Editor, route: "PUT /runs/{id}/throttle", id: "throttle-run", summary: "Set a run's rates", takesNoRoom: true},
		func(ctx context.Context, c *caller, in *struct {
			ByID
			Body model.Throttle
		}) (*model.Run, error) {
			return a.fresh(a.dispatcher.Throttle(ctx, c.TenantID, in.ID, in.Body))
		})
	route(a, operation{role: model.Viewer, route: "GET /runs/{id}/logs", id: "list-log", summary: "List a run's log, oldest first"}, lines(a, store.LogLines, func(l store.Line) (out model.LogLine) {
		_ = json.Unmarshal(l.Body, &out) // the server has written it
		out.Seq = l.Seq
		return out
	}))
	route(a, operation{role: model.Viewer, route: "GET /runs/{id}/dirty", id: "list-dirty-rows", summary: "List a run's dirty rows, oldest first"}, lines(a, store.DirtyLines, func(l store.Line) model.DirtyRow {
		return model.DirtyRow{Seq: l.Seq, Line: strings.TrimSuffix(string(l.Body), "\n")}
	}))
	route(a, operation{role: model.Viewer, route: "GET /runs/{id}/output", id: "list-output", summary: "List the pieces of what a run has printed"}, lines(a, store.OutputLines, func(l store.Line) model.Output {
		return model.Output{Seq: l.Seq, Data: l.Body}
	}))
}

func (a *API) fresh(r *model.Run, err error) (*model.Run, error) {
	if err == nil {
		a.dispatcher.Freshen(r)
	}
	return r, err
}

func (a *API) startRun(ctx context.Context, c *caller, in *struct {
	ByID
	Body *model.RunInput
}) (*model.Run, error) {
	j, err := a.store.Jobs.Get(ctx, c.TenantID, in.ID)
	if err != nil {
		return nil, err
	}
	b := cmp.Or(in.Body, &model.RunInput{})
	if (b.SkipLoadErrors || b.SkipDDLErrors) && !j.Shape.Follows {
		return nil, errNothingToSkip
	} else if year := b.For.UTC().Year(); year < 0 || year > 9999 {
		return nil, invalid("for must be within the years 0 to 9999, in UTC")
	}
	return a.dispatcher.Submit(ctx, j, model.Run{Kind: model.KindRun, Trigger: c.Name, For: cmp.Or(b.For, time.Now()).UTC(), Options: b.RunOptions}, b.Vars)
}

var errNothingToSkip = invalid("skip_load_errors and skip_ddl_errors are for a job that follows; to let a copy go on past dirty rows, set its error limit")

// verifyJob has the dates and variables of the job's last run, since those say what it has copied.
func (a *API) verifyJob(ctx context.Context, c *caller, in *struct {
	ByID
	Body *struct {
		Repair bool `json:"repair,omitempty"`
	}
}) (*model.Run, error) {
	j, err := a.store.Jobs.Get(ctx, c.TenantID, in.ID)
	run, vars := model.Run{Kind: model.KindVerify, Trigger: c.Name, For: time.Now().UTC()}, map[string]string{}
	if j, err = a.withLastRun(ctx, j, err); err == nil && j.LastRun != nil {
		run.For, err = j.LastRun.For, a.store.Runs.Secret(ctx, j.LastRun, &vars)
	}
	if err != nil {
		return nil, err
	} else if in.Body != nil && in.Body.Repair {
		run.Kind = model.KindRepair
	}
	return a.dispatcher.Submit(ctx, j, run, vars)
}

func (a *API) listRuns(ctx context.Context, c *caller, in *struct {
	Paging
	Job   string `query:"job"`
	State string `query:"state" enum:"queued,running,stopping,stopped,done,failed"`
}) (model.Page[model.Run], error) {
	p, err := page(ctx, a.store.Runs, c.TenantID, store.Query{Parent: in.Job, State: in.State}, in.Paging)
	for i := range p.Items {
		a.dispatcher.Freshen(&p.Items[i])
	}
	return p, err
}

func (a *API) details(ctx context.Context, c *caller, in *ByID) (*model.Details, error) {
	r, err := a.store.Runs.Get(ctx, c.TenantID, in.ID)
	if err != nil {
		return nil, err
	} else if d := a.dispatcher.Details(r); d != nil {
		return d, nil
	}
	d, err := a.store.Details.Named(ctx, c.TenantID, r.ID)
	if errors.Is(err, store.ErrNotFound) {
		return &model.Details{Meta: r.Meta, Run: r.ID}, nil
	}
	return d, err
}

func (a *API) resume(ctx context.Context, c *caller, in *struct {
	ByID
	Body *struct {
		SkipLoadErrors bool `json:"skip_load_errors,omitempty"`
		SkipDDLErrors  bool `json:"skip_ddl_errors,omitempty"`
	}
}) (*model.Run, error) {
	r, err := a.store.Runs.Get(ctx, c.TenantID, in.ID)
	if err != nil {
		return nil, err
	}
	j, err := a.store.Jobs.Get(ctx, c.TenantID, r.Job)
	loadErrors, ddlErrors := in.Body != nil && in.Body.SkipLoadErrors, in.Body != nil && in.Body.SkipDDLErrors
	if err != nil {
		return nil, err
	} else if (loadErrors || ddlErrors) && !j.Shape.Follows {
		return nil, errNothingToSkip
	}
	return a.dispatcher.Resume(ctx, r, loadErrors, ddlErrors)
}

func lines[T any](a *API, kind string, item func(store.Line) T) func(context.Context, *caller, *LinesInput) (model.Page[T], error) {
	return func(ctx context.Context, c *caller, in *LinesInput) (p model.Page[T], err error) {
		r, err := a.store.Runs.Get(ctx, c.TenantID, in.ID)
		if err != nil {
			return p, err
		}
		all, more, err := a.store.Lines(ctx, &r.Meta, kind, in.Cursor, in.Limit)
		if p.Items = make([]T, len(all)); more {
			p.Next = fmt.Sprint(all[len(all)-1].Seq)
		}
		for i, l := range all {
			p.Items[i] = item(l)
		}
		return p, err
	}
}
