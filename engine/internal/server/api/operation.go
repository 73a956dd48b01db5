package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// operation is a route's declaration.
type operation struct {
	role                   model.Role
	route, id, summary     string
	status                 int
	bodyBytes              int64
	unaudited, takesNoRoom bool
}

const roleKey = "x-role"

func (o operation) huma() huma.Operation {
	method, path, _ := strings.Cut(o.route, " ")
	op := huma.Operation{
		OperationID: o.id, Method: method, Path: Prefix + path, Summary: o.summary, Tags: []string{strings.Split(path, "/")[1]}, DefaultStatus: o.status,
		MaxBodyBytes: cmp.Or(o.bodyBytes, smallBody) + 1, BodyReadTimeout: time.Minute, Extensions: map[string]any{roleKey: o.role}, Metadata: map[string]any{"": o},
	}
	if o.role != model.Anyone {
		op.Security = []map[string][]string{{"token": {}}, {"session": {}}}
	}
	return op
}

type reply[T any] struct{ Body T }

// route declares an operation that has a reply.
func route[I, O any](a *API, o operation, handle func(context.Context, *caller, *I) (O, error)) {
	huma.Register(a.huma, o.huma(), func(ctx context.Context, in *I) (*reply[O], error) {
		out, err := handle(ctx, callerOf(ctx), in)
		if err != nil {
			return nil, a.status(ctx, err)
		}
		if made := reflect.ValueOf(out); o.status == http.StatusCreated && made.Kind() == reflect.Pointer {
			callerOf(ctx).made = made.Interface().(interface{ Base() *model.Meta }).Base().ID
		}
		return &reply[O]{out}, nil
	})
}

// action declares one that has none.
func action[I any](a *API, o operation, handle func(context.Context, *caller, *I) error) {
	huma.Register(a.huma, o.huma(), func(ctx context.Context, in *I) (*struct{}, error) {
		return nil, a.status(ctx, handle(ctx, callerOf(ctx), in))
	})
}

// status gives an error its reply. One that is not the caller's goes to the log alone.
func (a *API) status(ctx context.Context, err error) error {
	problems, wrong := errors.AsType[load.Problems](err)
	_, failed := errors.AsType[*task.Failure](err)
	_, conflicts := errors.AsType[dispatch.Conflict](err)
	switch _, known := errors.AsType[huma.StatusError](err); {
	case err == nil || known:
		return err
	case wrong:
		return huma.Error422UnprocessableEntity(problems.Error())
	case failed:
		return huma.Error422UnprocessableEntity(err.Error())
	case errors.Is(err, store.ErrNotFound):
		return huma.Error404NotFound(err.Error())
	case conflicts || errors.Is(err, store.ErrExists) || errors.Is(err, load.ErrOvertaken):
		return huma.Error409Conflict(err.Error())
	case errors.Is(err, store.ErrFull):
		return huma.NewError(http.StatusInsufficientStorage, err.Error())
	case errors.Is(err, dispatch.ErrNoTemporal):
		return huma.Error503ServiceUnavailable(err.Error())
	case ctx.Err() == nil:
		a.log.Error("answer a request: " + err.Error())
	}
	return huma.Error500InternalServerError("the server has failed; its log says why")
}

func invalid(format string, args ...any) error {
	return huma.Error422UnprocessableEntity(fmt.Sprintf(format, args...))
}
