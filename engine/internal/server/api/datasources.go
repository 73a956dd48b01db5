package api

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// DatasourceInput makes or changes a data source.
type DatasourceInput struct {
	Name     string   `json:"name" pattern:"^[\\pL\\pN_][\\pL\\pN_.-]*$" patternDescription:"letters, digits, _, . and -" maxLength:"100"`
	URL      string   `json:"url" minLength:"1" maxLength:"4000" doc:"Ours or JDBC's. Sent back as it was shown, it keeps its password."`
	Standbys []string `json:"standbys,omitempty" maxItems:"16"`
	Site     string   `json:"site,omitempty" pattern:"^[A-Za-z0-9_.-]*$" patternDescription:"letters, digits, _, . and -" maxLength:"63" doc:"That of the cluster's workers which are near it. It is kept in lower case."`
	Username string   `json:"username,omitempty" maxLength:"1000"`
	Password *string  `json:"password,omitempty" maxLength:"4000" doc:"Left out, it is kept, unless a URL is new."`
	CA       string   `json:"ca,omitempty" maxLength:"100000" doc:"The authorities that its certificate is checked against, as PEM."`
}

func (a *API) datasourceRoutes() {
	sources := a.store.Datasources
	route(a, operation{role: model.Viewer, route: "GET /datasources", id: "list-datasources", summary: "List data sources"}, lister(sources))
	route(a, operation{role: model.Editor, route: "POST /datasources", id: "create-datasource", summary: "Add a data source", status: http.StatusCreated},
		func(ctx context.Context, c *caller, in *struct{ Body DatasourceInput }) (*model.Datasource, error) {
			d, secret, err := in.Body.over(model.Datasource{}, load.Connection{})
			if err != nil {
				return nil, err
			}
			return &d, sources.Insert(ctx, c.TenantID, &d, secret)
		})
	route(a, operation{role: model.Viewer, route: "GET /datasources/{id}", id: "get-datasource", summary: "Get a data source"}, getter(sources))
	route(a, operation{role: model.Editor, route: "PUT /datasources/{id}", id: "change-datasource", summary: "Change a data source, for the runs that start from now", takesNoRoom: true}, a.changeDatasource)
	action(a, operation{role: model.Editor, route: "DELETE /datasources/{id}", id: "delete-datasource", summary: "Delete a data source"}, func(ctx context.Context, c *caller, in *ByID) error {
		d, err := sources.Get(ctx, c.TenantID, in.ID)
		if err == nil {
			err = a.unnamed(ctx, d)
		}
		if err != nil {
			return err
		}
		return sources.Delete(ctx, c.TenantID, in.ID)
	})
	route(a, operation{role: model.Editor, route: "POST /datasources/{id}/switch", id: "switch-datasource", summary: "Make a standby the primary, set the old one aside, and move the pipelines that follow", takesNoRoom: true}, a.switchDatasource)
	route(a, operation{role: model.Editor, route: "POST /datasources/{id}/test", id: "test-datasource", summary: "Connect to the primary and to each standby", takesNoRoom: true}, a.testDatasource)
	route(a, operation{role: model.Editor, route: "GET /datasources/{id}/tables", id: "list-tables", summary: "List a data source's tables"}, a.listTables)
	route(a, operation{role: model.Editor, route: "POST /datasources/{id}/preview", id: "preview-table", summary: "Show some rows before and after plugins", takesNoRoom: true}, a.preview)
}

func (a *API) unnamed(ctx context.Context, d *model.Datasource) error {
	return a.unused(ctx, d.Tenant, func(s model.Shape) bool { return slices.Contains(s.Datasources, d.Name) })
}

// over returns what the input makes of a data source. No stored password goes to an address that it was not given for.
func (in DatasourceInput) over(d model.Datasource, old load.Connection) (model.Datasource, load.Connection, error) {
	secret, ca, moved := load.Connection{Password: old.Password}, d.CA, false
	d = model.Datasource{Meta: d.Meta, Name: in.Name, Username: in.Username, CA: in.CA, Site: strings.ToLower(in.Site)}
	for _, url := range append([]string{in.URL}, in.Standbys...) {
		url = strings.TrimSpace(url)
		if at := slices.IndexFunc(old.URLs, func(u string) bool { return job.Redact(u) == url }); at >= 0 && in.CA == ca {
			url = old.URLs[at]
		} else if moved = true; slices.Contains(job.Endpoint{URLs: []string{url}}.Secrets(), model.Hidden) {
			return d, secret, invalid("the URL or the ca has changed, so type the URL's password again in place of %s", model.Hidden)
		}
		kind := job.Kind(url)
		if d.Kind = cmp.Or(d.Kind, kind); !slices.Contains([]string{job.KindMySQL, job.KindPostgres, job.KindOracle}, kind) {
			return d, secret, invalid("a data source is a URL of MySQL, PostgreSQL or Oracle, such as mysql://host:3306/shop; a server's tenants cannot use its files")
		} else if kind != d.Kind {
			return d, secret, invalid("a standby must be of the primary's kind, which is %s", d.Kind)
		}
		secret.URLs = append(secret.URLs, url)
	}
	if in.Password != nil && *in.Password != model.Hidden {
		secret.Password = *in.Password
	} else if moved && old.Password != "" {
		return d, secret, invalid("a URL or the ca has changed, so give the password again")
	}
	if in.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(in.CA)) {
		return d, secret, invalid("ca has no certificate: paste the text that starts with -----BEGIN CERTIFICATE-----")
	}
	show(&d, secret)
	return d, secret, nil
}

func show(d *model.Datasource, secret load.Connection) {
	shown := make([]string, len(secret.URLs))
	for i, url := range secret.URLs {
		shown[i] = job.Redact(url)
	}
	d.URL, d.Standbys, d.HasPassword = shown[0], shown[1:], len(job.Endpoint{URLs: secret.URLs, Password: secret.Password}.Secrets()) > 0
}

func (a *API) connection(ctx context.Context, c *caller, id string) (d *model.Datasource, secret load.Connection, err error) {
	if d, err = a.store.Datasources.Get(ctx, c.TenantID, id); err == nil {
		err = a.store.Datasources.Secret(ctx, d, &secret)
	}
	return d, secret, err
}

func (a *API) putDatasource(ctx context.Context, d model.Datasource, secret load.Connection) (*model.Datasource, error) {
	return a.store.Datasources.Update(ctx, d.Tenant, d.ID, secret, func(stored *model.Datasource) error { *stored = d; return nil })
}

func (a *API) changeDatasource(ctx context.Context, c *caller, in *struct {
	ByID
	Body DatasourceInput
}) (*model.Datasource, error) {
	old, secret, err := a.connection(ctx, c, in.ID)
	if err == nil && old.Name != in.Body.Name {
		err = a.unnamed(ctx, old)
	}
	if err != nil {
		return nil, err
	}
	d, secret, err := in.Body.over(*old, secret)
	if err != nil {
		return nil, err
	}
	return a.putDatasource(ctx, d, secret)
}

func (a *API) switchDatasource(ctx context.Context, c *caller, in *struct {
	ByID
	Body *struct {
		Standby int `json:"standby,omitempty" minimum:"0" doc:"Its place among the standbys, from 0."`
	}
}) (*model.Datasource, error) {
	d, secret, err := a.connection(ctx, c, in.ID)
	if err != nil {
		return nil, err
	}
	at := 0
	if in.Body != nil {
		at = in.Body.Standby
	}
	if standbys := len(secret.URLs) - 1; at >= standbys {
		return nil, invalid("the data source has %d standbys", standbys)
	}
	secret.URLs[0], secret.URLs[at+1] = secret.URLs[at+1], secret.URLs[0]
	d.Aside = &at
	show(d, secret)
	err = a.dispatcher.Change(ctx, func(ctx context.Context) error {
		if d, err = a.putDatasource(ctx, *d, secret); err != nil {
			return err
		}
		return a.dispatcher.Reconnect(ctx, c.TenantID, d.Name, "the data source "+d.Name+" has switched to "+d.URL)
	})
	return d, err
}

// look does a short task on one server of a group, or with -1 on the first that answers.
func (a *API) look(ctx context.Context, c *caller, d *model.Datasource, server int, kind task.Kind, tables string, plugins []string, v any) error {
	j := a.loader.NewJob(c.TenantID)
	defer j.Close()
	if err := j.Look(ctx, *d, server, tables, plugins); err != nil {
		return err
	}
	return a.ask(ctx, c, j, kind, nil, v)
}

const everyTable = "*.*"

func (a *API) testDatasource(ctx context.Context, c *caller, in *ByID) (p model.Page[model.Probe], err error) {
	d, err := a.store.Datasources.Get(ctx, c.TenantID, in.ID)
	if err != nil {
		return p, err
	}
	for i, url := range append([]string{d.URL}, d.Standbys...) {
		var found task.Found
		err := a.look(ctx, c, d, i, task.Probe, everyTable, nil, &found)
		probe := model.Probe{URL: url, Tables: len(found.Tables), CanFollow: err == nil && found.CannotFollow == "", CannotFollow: found.CannotFollow}
		if tenantsOwn(err) {
			probe.Error = err.Error()
		} else if err != nil {
			return p, err
		}
		p.Items = append(p.Items, probe)
	}
	return p, nil
}

// tenantsOwn reports whether an error is about what a tenant has given, and not about the server.
func tenantsOwn(err error) bool {
	return errors.As(err, new(*task.Failure)) || errors.As(err, new(load.Problems))
}

func (a *API) listTables(ctx context.Context, c *caller, in *struct {
	ByID
	Paging
}) (p model.Page[model.Table], err error) {
	d, err := a.store.Datasources.Get(ctx, c.TenantID, in.ID)
	var found task.Found
	if err == nil {
		err = a.look(ctx, c, d, -1, task.Probe, everyTable, nil, &found)
	}
	if err != nil {
		return p, err
	}
	return slice(found.Tables, in.Paging)
}

func (a *API) preview(ctx context.Context, c *caller, in *struct {
	ByID
	Body struct {
		Table   string   `json:"table" minLength:"1" maxLength:"1000" doc:"A table's pattern."`
		Plugins []string `json:"plugins,omitempty" maxItems:"64" doc:"As --plugin takes them."`
	}
}) (p model.Preview, err error) {
	d, err := a.store.Datasources.Get(ctx, c.TenantID, in.ID)
	// A pattern is spelt for a job's text, where ${ would start a variable.
	if table := strings.ReplaceAll(in.Body.Table, "$${", "${"); err == nil {
		err = a.look(ctx, c, d, -1, task.Preview, table, in.Body.Plugins, &p)
	}
	return p, err
}
