package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

const (
	// tasksEach is how many short tasks a tenant has at once, and taskTime how long one may take, its wait included.
	tasksEach = 2
	taskTime  = 2 * time.Minute
)

// ask does a short task for a job. set, unless nil, completes the request.
func (a *API) ask(ctx context.Context, c *caller, j *load.Job, kind task.Kind, set func(*task.Request), v any) error {
	r, err := j.Request(ctx, kind)
	if err != nil {
		return err
	} else if set != nil {
		set(&r)
	}
	ctx, cancel := context.WithTimeout(ctx, taskTime)
	defer cancel()
	done, err := a.tasks.Take(ctx, c.TenantID, tasksEach)
	if err == nil {
		defer done()
		err = a.dispatcher.Ask(ctx, r, v)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return huma.Error504GatewayTimeout(fmt.Sprintf("it has not ended within %v", taskTime))
	}
	return err
}
