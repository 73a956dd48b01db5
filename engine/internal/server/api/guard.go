package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/dustin/go-humanize"
	"golang.org/x/time/rate"

	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

const cookieName = "millrace_session"

// caller is who has made a request. For an operation that is open to anyone, it has only what is about the connection.
type caller struct {
	model.Caller
	// id is that of its user or token, and session that of its sign-in, if it has one.
	id, session string
	address     string
	secure      bool
	// made is the id of what the request has made, for the audit log.
	made string
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

var errUnknownCaller = huma.Error401Unauthorized("pass a valid token, as Authorization: Bearer TOKEN, or sign in")

// hash is enough for a credential that is random.
func hash(credential string) string { return load.Digest([]byte(credential)) }

func (a *API) identify(r *http.Request) (c *caller, err error) {
	ctx := r.Context()
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if cookie, none := r.Cookie(cookieName); scheme == "" && none == nil {
		c, err = a.bySession(ctx, cookie.Value)
	} else if strings.EqualFold(scheme, "Bearer") {
		c, err = a.byToken(ctx, func() (*model.Token, error) { return a.store.Tokens.Proven(ctx, hash(strings.TrimSpace(secret))) })
	}
	if c == nil && err == nil || errors.Is(err, store.ErrNotFound) {
		return nil, errUnknownCaller
	}
	return c, err
}

func (a *API) byToken(ctx context.Context, find func() (*model.Token, error)) (*caller, error) {
	t, err := find()
	if err != nil {
		return nil, err
	} else if t.Expires != nil && t.Expires.Before(time.Now()) {
		return nil, store.ErrNotFound
	}
	return a.member(ctx, t.Meta, model.Caller{Name: t.Name, Kind: "token", Role: t.Role})
}

func (a *API) bySession(ctx context.Context, secret string) (c *caller, err error) {
	s, err := a.store.Sessions.Proven(ctx, hash(secret))
	if err != nil || s.Expires.Before(time.Now()) {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	if s.Token != "" {
		c, err = a.byToken(ctx, func() (*model.Token, error) { return a.store.Tokens.Get(ctx, s.Tenant, s.Token) })
	} else if u, failure := a.store.Users.Get(ctx, s.Tenant, s.User); failure != nil {
		err = failure
	} else {
		c, err = a.member(ctx, u.Meta, model.Caller{Name: u.Name, Kind: "user", Role: u.Role})
	}
	if err == nil {
		c.session = s.ID
	}
	return c, err
}

func (a *API) member(ctx context.Context, account model.Meta, who model.Caller) (*caller, error) {
	t, err := a.store.Tenants.Get(ctx, store.Root, account.Tenant)
	if err != nil {
		return nil, err
	}
	if who.TenantID, who.TenantName = t.ID, t.Name; t.Operator && who.Role == model.Admin {
		who.Role = model.Operator
	}
	return &caller{Caller: who, id: account.ID}, nil
}

func (a *API) refuse(ctx huma.Context, err error) {
	refusal, _ := errors.AsType[huma.StatusError](a.status(ctx.Context(), err))
	switch refusal.GetStatus() {
	case http.StatusUnauthorized:
		ctx.SetHeader("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		ctx.SetHeader("Retry-After", "1")
	case http.StatusRequestEntityTooLarge:
		ctx.SetHeader("Connection", "close") // so that the body is not read
	}
	_ = huma.WriteErr(a.huma, ctx, refusal.GetStatus(), refusal.Error()) // the caller may have gone
}

// requestsEach is how many of a tenant's requests are at work at once. Others wait.
const requestsEach = 16

// guard comes before every operation, and before its body is read.
func (a *API) guard(ctx huma.Context, next func(huma.Context)) {
	o := ctx.Operation().Metadata[""].(operation)
	r, _ := humago.Unwrap(ctx)
	c, err := &caller{}, error(nil)
	if o.role != model.Anyone {
		c, err = a.identify(r)
	}
	if err != nil {
		a.refuse(ctx, err)
		return
	}
	c.address, _, _ = net.SplitHostPort(r.RemoteAddr)
	c.secure = r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://")
	changes := r.Method != http.MethodGet && r.Method != http.MethodHead
	if limiter := map[bool]*limiters{true: &a.changes, false: &a.reads}[changes]; c.TenantID != "" && !limiter.of(c.TenantID).Allow() {
		a.refuse(ctx, huma.Error429TooManyRequests(fmt.Sprintf("a tenant may make %d such requests a second: wait a moment", time.Second/limiter.every)))
		return
	}
	ctx = huma.WithValue(ctx, callerKey{}, c)
	if err := a.admit(r, o, c, changes); err != nil {
		a.refuse(ctx, err)
	} else if c.TenantID == "" {
		next(ctx)
	} else {
		a.inTurn(ctx, c, next)
	}
	if changes && !o.unaudited && c.TenantID != "" {
		subject := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, Prefix)+"/"+c.made, "/")
		entry := model.AuditEntry{Actor: c.Kind + " " + c.Name, Action: o.id, Subject: fmt.Sprintf("%.300s", subject), Status: ctx.Status(), Address: c.address}
		if err := a.store.Audit.Insert(context.WithoutCancel(ctx.Context()), c.TenantID, &entry, nil); err != nil {
			a.log.Error("write the audit log: " + err.Error())
		}
	}
}

func (a *API) inTurn(ctx huma.Context, c *caller, next func(huma.Context)) {
	if done, err := a.requests.Take(ctx.Context(), c.TenantID, requestsEach); err == nil {
		defer done()
		next(ctx)
	}
}

func (a *API) admit(r *http.Request, o operation, c *caller, changes bool) error {
	switch limit := cmp.Or(o.bodyBytes, smallBody); {
	case o.role != model.Anyone && !c.Role.Includes(o.role):
		return huma.Error403Forbidden(fmt.Sprintf("this needs the role %s, and yours is %s", o.role, c.Role))
	case r.ContentLength > limit:
		return huma.NewError(http.StatusRequestEntityTooLarge, "the body is larger than the limit of "+humanize.IBytes(uint64(limit)))
	case changes && c.TenantID != "" && r.Method != http.MethodDelete && !o.takesNoRoom:
		return a.store.Room(r.Context(), c.TenantID, int(max(r.ContentLength, 0)))
	}
	return nil
}

// limiters are one for each key.
type limiters struct {
	every time.Duration
	burst int
	mu    sync.Mutex
	all   map[string]*rate.Limiter
}

func (l *limiters) of(key string) *rate.Limiter {
	const many = 10_000
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all[key] != nil {
		return l.all[key]
	}
	if l.all == nil {
		l.all = map[string]*rate.Limiter{}
	} else if len(l.all)%many == 0 {
		maps.DeleteFunc(l.all, func(_ string, one *rate.Limiter) bool { return one.Tokens() >= float64(l.burst) })
	}
	l.all[key] = rate.NewLimiter(rate.Every(l.every), l.burst)
	return l.all[key]
}
