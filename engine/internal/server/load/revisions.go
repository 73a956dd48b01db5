package load

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

// ErrOvertaken says that someone else has saved a job meanwhile.
var ErrOvertaken = errors.New("the job has been changed meanwhile: read it again")

// Revision is one with its secrets.
type Revision struct {
	model.Revision
	Whole model.Definition
}

// Revision returns one of a job's.
func (l *Loader) Revision(ctx context.Context, tenant, job string, number int) (r Revision, err error) {
	stored, err := l.Store.Revisions.Named(ctx, tenant, store.Numbered(job, number))
	if err != nil {
		return r, err
	}
	r.Revision = *stored
	err = l.Store.Revisions.Secret(ctx, stored, &r.Whole)
	return r, err
}

// Reveal puts the revision's secrets back into a definition that was made from it.
func (r Revision) Reveal(def model.Definition) model.Definition {
	return reveal(def, r.Definition, r.Whole)
}

// Draft returns what to save of the job, which was loaded from whole.
func (j *Job) Draft(whole model.Definition) Revision {
	return Revision{model.Revision{Definition: j.hide(whole), Shape: j.Shape}, whole}
}

// Same reports whether two revisions would run alike.
func (r Revision) Same(other Revision) bool {
	return fmt.Sprintf("%q", r.Whole) == fmt.Sprintf("%q", other.Whole) && reflect.DeepEqual(r.Shape, other.Shape)
}

// Save makes r the revision that follows that of job, and returns the job as it then is.
func (l *Loader) Save(ctx context.Context, job *model.Job, r Revision, author, note string) (saved *model.Job, err error) {
	err = l.Store.InOrder(context.WithoutCancel(ctx), func(ctx context.Context) error {
		saved, err = l.save(ctx, job, r, author, note)
		return err
	})
	return saved, err
}

func (l *Loader) save(ctx context.Context, job *model.Job, r Revision, author, note string) (*model.Job, error) {
	if now, err := l.Store.Jobs.Get(ctx, job.Tenant, job.ID); err != nil {
		return nil, err
	} else if now.Revision != job.Revision {
		return nil, ErrOvertaken
	}
	r.Job, r.Number, r.Author, r.Note = job.ID, job.Revision+1, author, note
	// A crash of an earlier version may have left one that never became the job's.
	if stray, err := l.Store.Revisions.Named(ctx, job.Tenant, store.Numbered(r.Job, r.Number)); err == nil {
		if err := l.Store.Revisions.Delete(ctx, job.Tenant, stray.ID); err != nil {
			return nil, err
		}
	}
	if err := l.Store.Revisions.Insert(ctx, job.Tenant, &r.Revision, r.Whole); err != nil {
		return nil, err
	}
	return l.Store.Jobs.Update(ctx, job.Tenant, job.ID, nil, func(j *model.Job) error {
		j.Revision, j.Shape = r.Number, r.Shape
		return nil
	})
}
