// Package api is the server's routes. Each is declared once, with its role, and the OpenAPI document is made from those declarations.
package api

import (
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/millrace-sync/millrace/engine/internal/server/alert"
	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/server/web"
)

// Prefix starts the path of every operation.
const Prefix = "/api/v1"

// The most that a body may have.
const (
	smallBody  = 1 << 20
	jobBody    = 4 << 20
	moduleBody = 32 << 20
)

// API answers every request.
type API struct {
	http.Handler
	huma       huma.API
	store      *store.Store
	loader     *load.Loader
	dispatcher *dispatch.Dispatcher
	watcher    alert.Watcher
	log        *slog.Logger

	changes, reads, accounts, addresses limiters
	// signingIn lets one password at a time be hashed.
	signingIn       sync.Mutex
	tasks, requests load.Turns
	builtins        struct {
		sync.Mutex
		all []model.Manifest
	}
}

// New takes all that it needs from a watcher.
func New(w alert.Watcher, version string) *API {
	a := &API{
		store: w.Loader.Store, loader: w.Loader, dispatcher: w.Dispatcher, watcher: w, log: w.Log,
		changes: limiters{every: 100 * time.Millisecond, burst: 300}, reads: limiters{every: 5 * time.Millisecond, burst: 2000},
		accounts: limiters{every: 30 * time.Second, burst: 5}, addresses: limiters{every: 3 * time.Second, burst: 20},
	}
	mux, config := http.NewServeMux(), huma.DefaultConfig("Millrace", "1")
	config.Info.Description = "The token decides the tenant. x-role is the least role that an operation needs."
	config.CreateHooks, config.DocsPath, config.SchemasPath, config.OpenAPIPath = nil, "", "", Prefix+"/openapi"
	config.Transformers, config.RejectUnknownQueryParameters = []huma.Transformer{withoutValues}, true
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}, "session": {Type: "apiKey", In: "cookie", Name: cookieName}}
	a.huma = humago.New(mux, config)
	a.huma.UseMiddleware(a.guard)
	for _, routes := range []func(){a.sessionRoutes, a.tenantRoutes, a.accountRoutes, a.datasourceRoutes, a.pluginRoutes, a.jobRoutes, a.runRoutes, a.webhookRoutes, a.workerRoutes} {
		routes()
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) { a.health(w, r, version) })
	mux.HandleFunc("GET /metrics", a.metrics)
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		mux.HandleFunc(method+" /api/", a.unknown)
	}
	mux.Handle("GET /", web.Handler())
	a.Handler = withHeaders(http.NewCrossOriginProtection().Handler(mux))
	return a
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// withoutValues keeps a refusal from repeating what was sent, which may be a secret.
func withoutValues(_ huma.Context, _ string, v any) (any, error) {
	if refusal, ok := v.(*huma.ErrorModel); ok {
		for _, detail := range refusal.Errors {
			detail.Value = nil
		}
	}
	return v, nil
}

func (a *API) unknown(w http.ResponseWriter, r *http.Request) {
	ctx := humago.NewContext(&huma.Operation{}, r, w)
	if _, err := a.identify(r); err != nil {
		a.refuse(ctx, err)
		return
	}
	a.refuse(ctx, huma.Error404NotFound("there is no such route: see "+Prefix+"/openapi.json"))
}
