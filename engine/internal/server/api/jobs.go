package api

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// ByRevision is the input of a route to one.
type ByRevision struct {
	ByID
	Number int `path:"number"`
}

func (a *API) jobRoutes() {
	s := a.store
	route(a, operation{role: model.Editor, route: "POST /checks", id: "check-job", summary: "Say what is wrong with a job, without saving or connecting", bodyBytes: jobBody, unaudited: true, takesNoRoom: true}, a.checkJob)
	route(a, operation{role: model.Viewer, route: "GET /jobs", id: "list-jobs", summary: "List jobs"}, a.listJobs)
	route(a, operation{role: model.Editor, route: "POST /jobs", id: "create-job", summary: "Add a job", status: http.StatusCreated, bodyBytes: jobBody}, a.createJob)
	route(a, operation{role: model.Viewer, route: "GET /jobs/{id}", id: "get-job", summary: "Get a job"}, func(ctx context.Context, c *caller, in *ByID) (*model.Job, error) {
		j, err := s.Jobs.Get(ctx, c.TenantID, in.ID)
		return a.withLastRun(ctx, j, err)
	})
	route(a, operation{role: model.Editor, route: "PUT /jobs/{id}", id: "change-job", summary: "Change a job, for the runs that start or resume from now", bodyBytes: jobBody}, a.changeJob)
	action(a, operation{role: model.Editor, route: "DELETE /jobs/{id}", id: "delete-job", summary: "Delete a job, with its revisions and runs"}, func(ctx context.Context, c *caller, in *ByID) error {
		return a.dispatcher.Delete(ctx, c.TenantID, in.ID, "", func(ctx context.Context) error { return s.Jobs.Delete(ctx, c.TenantID, in.ID) })
	})
	route(a, operation{role: model.Viewer, route: "GET /jobs/{id}/revisions", id: "list-revisions", summary: "List a job's revisions"},
		func(ctx context.Context, c *caller, in *struct {
			ByID
			Paging
		}) (p model.Page[model.Revision], err error) {
			if _, err := s.Jobs.Get(ctx, c.TenantID, in.ID); err != nil {
				return p, err
			}
			return page(ctx, s.Revisions, c.TenantID, store.Query{Parent: in.ID}, in.Paging)
		})
	route(a, operation{role: model.Viewer, route: "GET /jobs/{id}/revisions/{number}", id: "get-revision", summary: "Get a revision"},
		func(ctx context.Context, c *caller, in *ByRevision) (*model.Revision, error) {
			return s.Revisions.Named(ctx, c.TenantID, store.Numbered(in.ID, in.Number))
		})
	route(a, operation{role: model.Editor, route: "POST /jobs/{id}/revisions/{number}/restore", id: "restore-revision", summary: "Save an earlier revision as the next"}, a.restore)
	route(a, operation{role: model.Editor, route: "PUT /jobs/{id}/plugins/{name}", id: "move-plugin", summary: "Move a job to another version of a plugin, between two transactions if it follows"}, a.movePlugin)
	route(a, operation{role: model.Viewer, route: "GET /jobs/{id}/conflicts", id: "list-conflicts", summary: "List the conflicts that the job's targets have recorded, newest first"}, a.listConflicts)
	route(a, operation{role: model.Editor, route: "POST /jobs/{id}/resend", id: "resend-rows", summary: "Have a pipeline send rows again", takesNoRoom: true}, a.resend)
}

func (a *API) withLastRun(ctx context.Context, j *model.Job, err error) (*model.Job, error) {
	// Mostly it is the first.
	for _, limit := range []int{1, 0} {
		var runs []model.Run
		if err == nil && j.LastRun == nil {
			runs, err = a.store.Runs.List(ctx, j.Tenant, store.Query{Parent: j.ID, Limit: limit})
		}
		if at := slices.IndexFunc(runs, func(r model.Run) bool { return r.Kind == model.KindRun }); at >= 0 {
			j.LastRun = &runs[at]
			a.dispatcher.Freshen(j.LastRun)
		}
	}
	return j, err
}

func (a *API) listJobs(ctx context.Context, c *caller, in *struct {
	Paging
	Name string `query:"name"`
}) (p model.Page[model.Job], err error) {
	if p.Items = []model.Job{}; in.Name == "" {
		p, err = page(ctx, a.store.Jobs, c.TenantID, store.Query{}, in.Paging)
	} else if j, failure := a.store.Jobs.Named(ctx, c.TenantID, in.Name); failure == nil {
		p.Items = append(p.Items, *j)
	} else if !errors.Is(failure, store.ErrNotFound) {
		err = failure
	}
	for i := range p.Items {
		_, err = a.withLastRun(ctx, &p.Items[i], err)
	}
	return p, err
}

// latest returns a job with its latest revision.
func (a *API) latest(ctx context.Context, c *caller, id string) (j *model.Job, r load.Revision, err error) {
	if j, err = a.store.Jobs.Get(ctx, c.TenantID, id); err == nil {
		r, err = a.loader.Revision(ctx, c.TenantID, id, j.Revision)
	}
	return j, r, err
}

// draft loads a definition, and has a task check all that needs no connection.
func (a *API) draft(ctx context.Context, c *caller, whole model.Definition, pins []model.Pin) (r load.Revision, warnings []string, err error) {
	j := a.loader.NewJob(c.TenantID)
	defer j.Close()
	if err = j.Load(ctx, whole, pins, load.Occasion{Time: time.Now()}); err == nil {
		r, err = j.Draft(whole), a.ask(ctx, c, j, task.Check, nil, nil)
	}
	return r, j.Warnings, err
}

func (a *API) checkJob(ctx context.Context, c *caller, in *struct {
	Body struct {
		model.Definition
		Job string `json:"job,omitempty" doc:"The id of a job whose secrets and plugin versions it keeps."`
	}
}) (v model.Verdict, err error) {
	var old load.Revision
	if in.Body.Job != "" {
		if _, old, err = a.latest(ctx, c, in.Body.Job); err != nil {
			return v, err
		}
	}
	r, warnings, err := a.draft(ctx, c, old.Reveal(in.Body.Definition), old.Shape.Pins)
	v = model.Verdict{Problems: []model.Problem{}, Warnings: warnings}
	if problems, ok := errors.AsType[load.Problems](err); ok {
		v.Problems = problems
	} else if tenantsOwn(err) {
		v.Problems = append(v.Problems, model.Problem{Message: err.Error()})
	} else {
		v.Shape = &r.Shape
		return v, err
	}
	return v, nil
}

func next(p model.Policy) (*time.Time, error) {
	at, err := dispatch.Next(p, time.Now())
	if err != nil {
		return nil, invalid("%v", err)
	}
	return at, nil
}

func (a *API) createJob(ctx context.Context, c *caller, in *struct{ Body model.JobInput }) (*model.Job, error) {
	if _, err := next(in.Body.Policy); err != nil {
		return nil, err
	}
	r, _, err := a.draft(ctx, c, in.Body.Definition, nil)
	if err != nil {
		return nil, err
	}
	// The schedule comes last, once there is a revision to run.
	ctx, j := context.WithoutCancel(ctx), &model.Job{Name: in.Body.Name, Shape: r.Shape}
	if err := a.store.Jobs.Insert(ctx, c.TenantID, j, nil); err != nil {
		return nil, err
	} else if _, err := a.loader.Save(ctx, j, r, c.Name, ""); err != nil {
		return nil, errors.Join(err, a.store.Jobs.Delete(ctx, c.TenantID, j.ID))
	}
	return a.setPolicy(ctx, j, in.Body)
}

func (a *API) setPolicy(ctx context.Context, j *model.Job, in model.JobInput) (*model.Job, error) {
	j, err := a.store.Jobs.Update(ctx, j.Tenant, j.ID, nil, func(j *model.Job) (err error) {
		if j.Policy.Cron != in.Policy.Cron || j.Policy.TimeZone != in.Policy.TimeZone {
			j.NextRun, err = next(in.Policy)
		}
		j.Name, j.Policy = in.Name, in.Policy
		return err
	})
	a.dispatcher.Reschedule()
	return a.withLastRun(ctx, j, err)
}

func (a *API) changeJob(ctx context.Context, c *caller, in *struct {
	ByID
	Body struct {
		model.JobInput
		Revision int `json:"revision,omitempty" doc:"The one that was edited. If the job has a later one, nothing changes."`
	}
}) (*model.Job, error) {
	j, old, err := a.latest(ctx, c, in.ID)
	if err != nil {
		return nil, err
	} else if in.Body.Revision != 0 && in.Body.Revision != j.Revision {
		return nil, load.ErrOvertaken
	} else if _, err := next(in.Body.Policy); err != nil {
		return nil, err
	} else if other, err := a.store.Jobs.Named(ctx, c.TenantID, in.Body.Name); err == nil && other.ID != j.ID {
		return nil, store.ErrExists
	}
	r, _, err := a.draft(ctx, c, old.Reveal(in.Body.Definition), old.Shape.Pins)
	if err == nil && !r.Same(old) {
		j, err = a.loader.Save(ctx, j, r, c.Name, "")
	}
	if err != nil {
		return nil, err
	}
	return a.setPolicy(ctx, j, in.Body.JobInput)
}

func (a *API) restore(ctx context.Context, c *caller, in *ByRevision) (*model.Job, error) {
	j, err := a.store.Jobs.Get(ctx, c.TenantID, in.ID)
	if err != nil {
		return nil, err
	}
	r, err := a.loader.Revision(ctx, c.TenantID, in.ID, in.Number)
	if err == nil {
		r, _, err = a.draft(ctx, c, r.Whole, r.Shape.Pins)
	}
	if err == nil {
		j, err = a.loader.Save(ctx, j, r, c.Name, fmt.Sprint("back to revision ", in.Number))
	}
	return a.withLastRun(ctx, j, err)
}

func (a *API) movePlugin(ctx context.Context, c *caller, in *struct {
	ByID
	Name string `path:"name"`
	Body struct {
		Version int `json:"version" minimum:"1"`
	}
}) (*model.Job, error) {
	j, old, err := a.latest(ctx, c, in.ID)
	if err != nil {
		return nil, err
	}
	to, err := a.store.Plugins.Named(ctx, c.TenantID, store.Numbered(in.Name, in.Body.Version))
	if err != nil {
		return nil, err
	} else if !slices.ContainsFunc(old.Shape.Pins, func(p model.Pin) bool { return p.Name == to.Name }) {
		return nil, invalid("the job does not use the plugin %s", to.Name)
	}
	pins, whole := slices.Clone(old.Shape.Pins), old.Whole
	whole.Modules = maps.Clone(whole.Modules)
	for i, pin := range pins {
		if pin.Name == to.Name {
			pins[i].Version, pins[i].Digest = to.Version, to.Digest
			delete(whole.Modules, pin.Use)
		}
	}
	r, _, err := a.draft(ctx, c, whole, pins)
	if err != nil {
		return nil, err
	} else if at := slices.IndexFunc(r.Shape.Pins, func(p model.Pin) bool { return p.Name == to.Name && p.Version != to.Version }); at >= 0 {
		return nil, dispatch.Conflict(fmt.Sprintf("the job's text fixes the version, as %s: write just %s there", r.Shape.Pins[at].Use, to.Name))
	} else if !r.Same(old) {
		j, err = a.dispatcher.Move(ctx, j, func(ctx context.Context) (*model.Job, error) {
			return a.loader.Save(ctx, j, r, c.Name, "moved to "+store.Numbered(to.Name, to.Version))
		})
	}
	return a.withLastRun(ctx, j, err)
}

// askJob does a short task for a job as it is saved.
func (a *API) askJob(ctx context.Context, c *caller, id string, kind task.Kind, set func(*task.Request), v any) error {
	stored, r, err := a.latest(ctx, c, id)
	if err != nil || kind == task.Conflicts && !stored.Shape.Follows {
		return err
	}
	j := a.loader.NewJob(c.TenantID)
	defer j.Close()
	if err := j.Load(ctx, r.Whole, r.Shape.Pins, load.Occasion{Time: time.Now()}); err != nil {
		return err
	}
	dispatch.Identify(j.Spec, stored)
	return a.ask(ctx, c, j, kind, set, v)
}

func (a *API) listConflicts(ctx context.Context, c *caller, in *struct {
	ByID
	Paging
}) (p model.Page[model.Conflict], err error) {
	const most = 100_000
	var all []model.Conflict
	from, err := in.offset()
	if err == nil {
		err = a.askJob(ctx, c, in.ID, task.Conflicts, func(r *task.Request) { r.Latest = min(from, most) + in.Limit + 1 }, &all)
	}
	if err != nil {
		return p, err
	}
	return slice(all, in.Paging)
}

// Resent says how many rows have been asked for.
type Resent struct {
	Rows int `json:"rows"`
}

func (a *API) resend(ctx context.Context, c *caller, in *struct {
	ByID
	Body struct {
		Link  int        `json:"link,omitempty" minimum:"0" doc:"The pipeline's place among the job's links, from 0."`
		Table string     `json:"table" minLength:"1" maxLength:"1000" doc:"The source's."`
		Keys  [][]string `json:"keys,omitempty" maxItems:"10000" doc:"The values of each row's key."`
		All   bool       `json:"all,omitempty" doc:"Every row, in place of keys."`
	}
}) (out Resent, err error) {
	b := in.Body
	if b.All == (len(b.Keys) > 0) {
		return out, invalid("give either keys or all")
	} else if b.All {
		b.Keys = nil
	}
	err = a.askJob(ctx, c, in.ID, task.Resend, func(r *task.Request) { r.Pipeline, r.Table, r.Keys = b.Link, strings.TrimSpace(b.Table), b.Keys }, &out.Rows)
	return out, err
}
