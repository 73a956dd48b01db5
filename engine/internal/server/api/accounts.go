package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// TokenInput makes a token.
type TokenInput struct {
	Name    string     `json:"name" pattern:"^[^\\x00-\\x1f]+$" maxLength:"200"`
	Role    model.Role `json:"role" enum:"viewer,editor,admin"`
	Expires *time.Time `json:"expires,omitempty"`
}

func (a *API) accountRoutes() {
	s := a.store
	route(a, operation{role: model.Admin, route: "GET /tokens", id: "list-tokens", summary: "List tokens"}, lister(s.Tokens))
	route(a, operation{role: model.Admin, route: "POST /tokens", id: "create-token", summary: "Make a token", status: http.StatusCreated},
		func(ctx context.Context, c *caller, in *struct{ Body TokenInput }) (*model.NewToken, error) {
			return a.newToken(ctx, c.TenantID, in.Body)
		})
	action(a, operation{role: model.Admin, route: "DELETE /tokens/{id}", id: "delete-token", summary: "Revoke a token"}, deleter(s.Tokens))

	route(a, operation{role: model.Admin, route: "GET /users", id: "list-users", summary: "List users"}, lister(s.Users))
	route(a, operation{role: model.Admin, route: "POST /users", id: "create-user", summary: "Add a user", status: http.StatusCreated}, a.createUser)
	route(a, operation{role: model.Admin, route: "PATCH /users/{id}", id: "change-user", summary: "Set a user's role or password", takesNoRoom: true}, a.changeUser)
	action(a, operation{role: model.Admin, route: "DELETE /users/{id}", id: "delete-user", summary: "Remove a user"}, func(ctx context.Context, c *caller, in *ByID) error {
		if in.ID == c.id {
			return errOwnAccount
		}
		return s.Users.Delete(ctx, c.TenantID, in.ID)
	})

	route(a, operation{role: model.Admin, route: "GET /audit", id: "list-audit", summary: "List the audit log, newest first"}, lister(s.Audit))
}

const errOwnAccount = dispatch.Conflict("this would lock you out: ask another admin")

func (a *API) newToken(ctx context.Context, tenant string, in TokenInput) (*model.NewToken, error) {
	if in.Expires != nil && in.Expires.Before(time.Now()) {
		return nil, invalid("expires is in the past")
	}
	t := &model.NewToken{Token: model.Token{Name: in.Name, Role: in.Role, Expires: in.Expires}, Secret: "mr_" + rand.Text() + rand.Text()}
	return t, a.store.Tokens.InsertAs(ctx, tenant, hash(t.Secret), &t.Token, nil)
}

func (a *API) createUser(ctx context.Context, c *caller, in *struct {
	Body struct {
		Name     string     `json:"name" pattern:"^[^\\x00-\\x1f]+$" maxLength:"200"`
		Role     model.Role `json:"role" enum:"viewer,editor,admin"`
		Password string     `json:"password" minLength:"10" maxLength:"1000"`
	}
}) (*model.User, error) {
	u := &model.User{Name: in.Body.Name, Role: in.Body.Role}
	return u, a.store.Users.Insert(ctx, c.TenantID, u, a.newPassword(in.Body.Password))
}

func (a *API) changeUser(ctx context.Context, c *caller, in *struct {
	ByID
	Body struct {
		Role     model.Role `json:"role,omitempty" enum:"viewer,editor,admin"`
		Password string     `json:"password,omitempty" minLength:"10" maxLength:"1000"`
	}
}) (*model.User, error) {
	u, err := a.store.Users.Update(ctx, c.TenantID, in.ID, nil, func(u *model.User) error {
		if u.Role = cmp.Or(in.Body.Role, u.Role); u.ID == c.id && u.Role != model.Admin {
			return errOwnAccount
		}
		return nil
	})
	if err == nil && in.Body.Password != "" {
		err = a.setPassword(ctx, u, a.newPassword(in.Body.Password), c.session)
	}
	return u, err
}
