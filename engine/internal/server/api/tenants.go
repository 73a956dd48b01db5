package api

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

const operatorTenant, firstUser = "default", "admin"

func defaultQuota() model.Quota {
	return model.Quota{Runs: 4, Channels: 32, PluginCores: 0.5, PluginMemoryBytes: 1 << 30, RunMemoryBytes: 1 << 30, StoredBytes: 1 << 30}
}

// Credential is that of the first administrator.
type Credential struct{ Tenant, User, Password, Token string }

// Bootstrap makes the operator's tenant and its administrator if there are none, or with reset gives that a new credential. Otherwise it returns nil.
func (a *API) Bootstrap(ctx context.Context, reset bool) (first *Credential, err error) {
	var t *model.Tenant
	var lacking bool
	look := func(ctx context.Context) error {
		t, lacking, err = a.operators(ctx)
		lacking = lacking || reset
		return err
	}
	if err := a.store.InOrder(ctx, look); err != nil || !lacking {
		return nil, err
	}
	// Hashing is too slow for a transaction, and another server may come first meanwhile.
	text := rand.Text()
	hashed := a.newPassword(text)
	err = a.store.InOrder(ctx, func(ctx context.Context) error {
		if err = look(ctx); err == nil && lacking {
			first, err = a.setFirstAdmin(ctx, t, text, hashed)
		}
		return err
	})
	return first, err
}

// operators returns the operator's tenant, which it makes if need be, and whether that has neither users nor tokens.
func (a *API) operators(ctx context.Context) (t *model.Tenant, empty bool, err error) {
	t, err = a.store.Tenants.Named(ctx, store.Root, operatorTenant)
	if errors.Is(err, store.ErrNotFound) {
		t = &model.Tenant{Name: operatorTenant, Operator: true, Allow: []string{}, Quota: model.Quota{Runs: 16, Channels: 256, PluginMemoryBytes: 32 << 30, RunMemoryBytes: 4 << 30, StoredBytes: 16 << 30}}
		if len(a.loader.Allow) == 0 {
			t.Allow = []string{"0.0.0.0/0", "::/0"}
		}
		err = a.store.Tenants.Insert(ctx, store.Root, t, nil)
	}
	if err != nil {
		return nil, false, err
	}
	users, usersErr := a.store.Users.List(ctx, t.ID, store.Query{Limit: 1})
	tokens, tokensErr := a.store.Tokens.List(ctx, t.ID, store.Query{Limit: 1})
	return t, len(users)+len(tokens) == 0, errors.Join(usersErr, tokensErr)
}

func (a *API) setFirstAdmin(ctx context.Context, t *model.Tenant, text string, hashed password) (*Credential, error) {
	first := &Credential{Tenant: t.Name, User: firstUser, Password: text}
	u, err := a.store.Users.Named(ctx, t.ID, firstUser)
	if errors.Is(err, store.ErrNotFound) {
		u = &model.User{Name: firstUser}
		err = a.store.Users.Insert(ctx, t.ID, u, nil)
	}
	if err != nil {
		return nil, err
	}
	u.Role = model.Admin
	token, err := a.newToken(ctx, t.ID, TokenInput{Name: firstUser, Role: model.Admin})
	if err = errors.Join(err, a.store.Users.Put(ctx, u), a.setPassword(ctx, u, hashed, "")); err != nil {
		return nil, err
	}
	first.Token = token.Secret
	return first, a.store.Audit.Insert(ctx, t.ID, &model.AuditEntry{Actor: "server", Action: "set-first-admin"}, nil)
}

// quotaChange has the members of a quota that are to change.
type quotaChange struct{ json.RawMessage }

func (quotaChange) Schema(r huma.Registry) *huma.Schema {
	return r.Schema(reflect.TypeFor[model.Quota](), true, "")
}

// TenantChange leaves what it does not have as it is.
type TenantChange struct {
	Allow *[]string   `json:"allow,omitempty" maxItems:"1000" doc:"Addresses and networks, each perhaps with ports: 10.1.0.0/16:3306."`
	Quota quotaChange `json:"quota,omitzero"`
}

func (c TenantChange) apply(t *model.Tenant) error {
	if c.Allow != nil {
		t.Allow = append([]string{}, *c.Allow...)
	}
	if _, err := confine.ParseRules(t.Allow); err != nil {
		return invalid("allow: %v", err)
	}
	if c.Quota.RawMessage != nil {
		if err := json.Unmarshal(c.Quota.RawMessage, &t.Quota); err != nil {
			return invalid("quota: %v", err)
		}
	}
	return nil
}

// NewTenant is one as it is made.
type NewTenant struct {
	model.Tenant
	Token string `json:"token" doc:"Its first admin's. Shown only now."`
}

func (a *API) tenantRoutes() {
	tenants := a.store.Tenants
	route(a, operation{role: model.Operator, route: "GET /tenants", id: "list-tenants", summary: "List tenants"},
		func(ctx context.Context, _ *caller, in *Paging) (model.Page[model.Tenant], error) {
			return page(ctx, tenants, store.Root, store.Query{}, *in)
		})
	route(a, operation{role: model.Operator, route: "POST /tenants", id: "create-tenant", summary: "Add a tenant", status: http.StatusCreated, takesNoRoom: true}, a.createTenant)
	route(a, operation{role: model.Operator, route: "GET /tenants/{id}", id: "get-tenant", summary: "Get a tenant"},
		func(ctx context.Context, _ *caller, in *ByID) (*model.Tenant, error) {
			return tenants.Get(ctx, store.Root, in.ID)
		})
	route(a, operation{role: model.Operator, route: "PATCH /tenants/{id}", id: "change-tenant", summary: "Set a tenant's quota, or where it may connect", takesNoRoom: true}, a.changeTenant)
	action(a, operation{role: model.Operator, route: "DELETE /tenants/{id}", id: "delete-tenant", summary: "Stop a tenant's runs, and delete all that it has"}, a.deleteTenant)
	route(a, operation{role: model.Operator, route: "POST /tenants/{id}/tokens", id: "create-tenant-token", summary: "Make a token of a tenant", status: http.StatusCreated, takesNoRoom: true}, a.createTenantToken)
	route(a, operation{role: model.Operator, route: "GET /tenants/{id}/usage", id: "get-tenant-usage", summary: "Get a tenant's use of its quota"},
		func(ctx context.Context, _ *caller, in *ByID) (model.Usage, error) { return a.usage(ctx, in.ID) })
	route(a, operation{role: model.Viewer, route: "GET /usage", id: "get-usage", summary: "Get your tenant's use of its quota"},
		func(ctx context.Context, c *caller, _ *struct{}) (model.Usage, error) {
			return a.usage(ctx, c.TenantID)
		})
}

func (a *API) usage(ctx context.Context, tenant string) (model.Usage, error) {
	t, err := a.store.Tenants.Get(ctx, store.Root, tenant)
	if err != nil {
		return model.Usage{}, err
	}
	return a.dispatcher.Usage(ctx, t)
}

func (a *API) createTenant(ctx context.Context, _ *caller, in *struct {
	Body struct {
		Name string `json:"name" pattern:"^[\\pL\\pN][\\pL\\pN_.-]*$" patternDescription:"letters, digits, _, . and -" maxLength:"100"`
		TenantChange
	}
}) (*NewTenant, error) {
	t := &NewTenant{Tenant: model.Tenant{Name: in.Body.Name, Allow: []string{}, Quota: defaultQuota()}}
	if err := in.Body.apply(&t.Tenant); err != nil {
		return nil, err
	} else if err := a.store.Tenants.Insert(ctx, store.Root, &t.Tenant, nil); err != nil {
		return nil, err
	}
	token, err := a.newToken(ctx, t.ID, TokenInput{Name: firstUser, Role: model.Admin})
	t.Token = token.Secret
	return t, err
}

func (a *API) changeTenant(ctx context.Context, _ *caller, in *struct {
	ByID
	Body TenantChange
}) (t *model.Tenant, err error) {
	err = a.dispatcher.Change(ctx, func(ctx context.Context) error {
		var before []string
		t, err = a.store.Tenants.Update(ctx, store.Root, in.ID, nil, func(t *model.Tenant) error {
			before = t.Allow
			return in.Body.apply(t)
		})
		// A process keeps the rules that it started with.
		if err == nil && slices.ContainsFunc(before, func(rule string) bool { return !slices.Contains(t.Allow, rule) }) {
			err = a.dispatcher.Reconnect(ctx, t.ID, "", "the operator has changed where the tenant may connect")
		}
		return err
	})
	return t, err
}

func (a *API) deleteTenant(ctx context.Context, c *caller, in *ByID) error {
	if in.ID == c.TenantID {
		return dispatch.Conflict("the operator's own tenant cannot be deleted")
	} else if _, err := a.store.Tenants.Get(ctx, store.Root, in.ID); err != nil {
		return err
	}
	return a.dispatcher.Evict(ctx, in.ID, func(ctx context.Context) error { return a.store.Tenants.Delete(ctx, store.Root, in.ID) })
}

// createTenantToken is in that tenant's audit log too, so that it can see when an operator lets itself in.
func (a *API) createTenantToken(ctx context.Context, c *caller, in *struct {
	ByID
	Body TokenInput
}) (*model.NewToken, error) {
	if _, err := a.store.Tenants.Get(ctx, store.Root, in.ID); err != nil {
		return nil, err
	}
	t, err := a.newToken(ctx, in.ID, in.Body)
	if err == nil {
		err = a.store.Audit.Insert(ctx, in.ID, &model.AuditEntry{Actor: "operator " + c.Name, Action: "create-token", Subject: "/tokens/" + t.ID, Status: http.StatusCreated}, nil)
	}
	return t, err
}
