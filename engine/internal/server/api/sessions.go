package api

import (
	"cmp"
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

// SessionTime is how long a sign-in lasts.
const SessionTime = 12 * time.Hour

// password is the secret of a user. It is stored, so no member changes its name.
type password struct {
	Salt   string `json:"salt"`
	Rounds int    `json:"pbkdf2_sha256_rounds"`
	Hash   []byte `json:"hash"`
}

const passwordRounds = 600_000

func (p password) of(text string) []byte {
	key, _ := pbkdf2.Key(sha256.New, text, []byte(p.Salt), p.Rounds, sha256.Size) // it fails only for other sizes
	return key
}

// newPassword takes its turn with sign-ins, so that hashing never has more than one core.
func (a *API) newPassword(text string) password {
	a.signingIn.Lock()
	defer a.signingIn.Unlock()
	p := password{Salt: rand.Text(), Rounds: passwordRounds}
	p.Hash = p.of(text)
	return p
}

type signIn struct {
	Body struct {
		Tenant   string `json:"tenant,omitempty" maxLength:"200" doc:"The default is the operator's."`
		Name     string `json:"name,omitempty" maxLength:"200"`
		Password string `json:"password,omitempty" maxLength:"1000"`
		Token    string `json:"token,omitempty" maxLength:"200" doc:"In place of the other three."`
	}
}

type signedIn struct {
	Cookie http.Cookie `header:"Set-Cookie"`
	Body   model.Caller
}

type signedOut struct {
	Cookie http.Cookie `header:"Set-Cookie"`
}

func cookie(c *caller, value string, seconds int) http.Cookie {
	return http.Cookie{Name: cookieName, Value: value, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: c.secure}
}

func (a *API) sessionRoutes() {
	huma.Register(a.huma, operation{role: model.Anyone, route: "POST /sessions", id: "sign-in", summary: "Sign in, and get a cookie", bodyBytes: 16 << 10}.huma(),
		func(ctx context.Context, in *signIn) (*signedIn, error) {
			out, err := a.signIn(ctx, callerOf(ctx), in)
			return out, a.status(ctx, err)
		})
	huma.Register(a.huma, operation{role: model.Viewer, route: "DELETE /sessions/current", id: "sign-out", summary: "Sign out"}.huma(),
		func(ctx context.Context, _ *struct{}) (*signedOut, error) {
			c := callerOf(ctx)
			return &signedOut{cookie(c, "", -1)}, a.status(ctx, a.store.Sessions.Delete(ctx, c.TenantID, c.session))
		})
	route(a, operation{role: model.Viewer, route: "GET /me", id: "get-me", summary: "Who is calling"},
		func(_ context.Context, c *caller, _ *struct{}) (model.Caller, error) { return c.Caller, nil })
	action(a, operation{role: model.Viewer, route: "PUT /me/password", id: "change-password", summary: "Change your password, and end your other sign-ins", takesNoRoom: true}, a.changePassword)
}

var errWrongCredential = huma.Error401Unauthorized("the tenant, name, password or token is wrong")

// attempt counts the tries that fail, by account and by address.
func (a *API) attempt(account, address string, try func() error) error {
	a.signingIn.Lock()
	defer a.signingIn.Unlock()
	byAccount, byAddress := a.accounts.of(account), a.addresses.of(address)
	if byAccount.Tokens() < 1 || byAddress.Tokens() < 1 {
		return huma.ErrorWithHeaders(huma.Error429TooManyRequests("too many sign-ins have failed: wait half a minute"), http.Header{"Retry-After": {"30"}})
	}
	err := try()
	if errors.Is(err, store.ErrNotFound) {
		byAccount.Allow()
		byAddress.Allow()
		return errWrongCredential
	}
	return err
}

// verify takes as long for a user that is nil.
func (a *API) verify(ctx context.Context, u *model.User, text string) error {
	stored := password{Rounds: passwordRounds}
	if u != nil {
		if err := a.store.Users.Secret(ctx, u, &stored); err != nil {
			return err
		}
	}
	if subtle.ConstantTimeCompare(stored.of(text), stored.Hash) == 0 {
		return store.ErrNotFound
	}
	return nil
}

func account(tenant, name string) string { return tenant + "\n" + name }

func (a *API) signIn(ctx context.Context, c *caller, in *signIn) (*signedIn, error) {
	b, session := in.Body, model.Session{Expires: time.Now().UTC().Add(SessionTime)}
	b.Tenant = cmp.Or(b.Tenant, operatorTenant)
	var who *caller
	key, try := hash(b.Token), func() (err error) {
		if who, err = a.byToken(ctx, func() (*model.Token, error) { return a.store.Tokens.Proven(ctx, hash(b.Token)) }); err == nil {
			session.Token = who.id
		}
		return err
	}
	if b.Token == "" {
		key, try = account(b.Tenant, b.Name), func() error {
			var u *model.User
			t, err := a.store.Tenants.Named(ctx, store.Root, b.Tenant)
			if err == nil {
				u, err = a.store.Users.Named(ctx, t.ID, b.Name)
			}
			if err == nil {
				// A failed try at a real account is in its tenant's audit log.
				who, err = a.member(ctx, u.Meta, model.Caller{Name: u.Name, Kind: "user", Role: u.Role})
				session.User = u.ID
			}
			return cmp.Or(a.verify(ctx, u, b.Password), err)
		}
	}
	err := a.attempt(key, c.address, try)
	if who != nil {
		c.Caller = who.Caller
	}
	if err != nil {
		return nil, err
	} else if !a.changes.of(c.TenantID).Allow() {
		c.TenantID = "" // or a flood would fill the audit log
		return nil, huma.Error429TooManyRequests("too many sign-ins: wait a moment")
	}
	secret := rand.Text()
	return &signedIn{cookie(c, secret, int(SessionTime.Seconds())), c.Caller}, a.store.Sessions.InsertAs(ctx, c.TenantID, hash(secret), &session, nil)
}

func (a *API) changePassword(ctx context.Context, c *caller, in *struct {
	Body struct {
		Old string `json:"old" maxLength:"1000"`
		New string `json:"new" minLength:"10" maxLength:"1000"`
	}
}) error {
	u, err := a.store.Users.Get(ctx, c.TenantID, c.id)
	if errors.Is(err, store.ErrNotFound) {
		return invalid("a token has no password")
	} else if err != nil {
		return err
	}
	if err := a.attempt(account(c.TenantName, u.Name), c.address, func() error { return a.verify(ctx, u, in.Body.Old) }); errors.Is(err, errWrongCredential) {
		return invalid("the old password is wrong")
	} else if err != nil {
		return err
	}
	return a.setPassword(ctx, u, a.newPassword(in.Body.New), c.session)
}

// setPassword ends the user's sign-ins, but for one.
func (a *API) setPassword(ctx context.Context, u *model.User, p password, keep string) error {
	if _, err := a.store.Users.Update(ctx, u.Tenant, u.ID, p, func(*model.User) error { return nil }); err != nil {
		return err
	}
	sessions, err := a.store.Sessions.List(ctx, u.Tenant, store.Query{Parent: u.ID})
	for _, s := range sessions {
		if s.ID != keep {
			err = errors.Join(err, a.store.Sessions.Delete(ctx, u.Tenant, s.ID))
		}
	}
	return err
}
