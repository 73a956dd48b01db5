package load

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/task"
)

const (
	// Reading one job may take readingBytes and readingTime, and a tenant reads readingsEach at once.
	readingBytes = 256 << 20
	readingTime  = 20 * time.Second
	readingsEach = 2
)

// weigh has a process of its own read a job before the server does, since a short text can come to any size.
// Unless it fails, the caller reads the job and then calls done.
func (j *Job) weigh(ctx context.Context, s task.Source) (done func(), err error) {
	if done, err = j.loader.reading.Take(ctx, j.tenant, readingsEach); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readingTime)
	defer cancel()
	err = task.Ask(ctx, task.Request{Kind: task.Weigh, Source: s, Limits: task.Limits{MemoryBytes: readingBytes}}, j.loader.Scratch, nil)
	if err == nil {
		return done, nil
	}
	if done(); errors.Is(err, context.DeadlineExceeded) {
		err = &task.Failure{Message: task.ErrTooLarge.Error()}
	}
	return nil, err
}
