package task

import (
	"errors"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// fail puts an error in an ending, with what others branch on.
func (e *Ending) fail(text string, err error) {
	e.Error, e.Faulty = text, errors.As(err, new(faulty)) || errors.Is(err, plugin.ErrConfig)
	// A link that stayed lost has been waited for already.
	e.Lost = errors.Is(err, wire.ErrLost) && !errors.Is(err, connector.ErrInterrupted)
	e.Unanswered, e.Fenced, e.Limited = errors.Is(err, connector.ErrUnanswered), errors.Is(err, connector.ErrFenced), errors.As(err, new(*bulk.LimitError))
}

// Err returns its Error, wrapping what that did, or nil. If it is Faulty, that is [plugin.ErrConfig].
func (e Ending) Err() error {
	if e.Error == "" {
		return nil
	}
	return ended{e}
}

type ended struct{ ending Ending }

func (e ended) Error() string { return e.ending.Error }

func (e ended) Unwrap() (causes []error) {
	for cause, is := range map[error]bool{
		plugin.ErrConfig: e.ending.Faulty, wire.ErrLost: e.ending.Lost, connector.ErrUnanswered: e.ending.Unanswered,
		connector.ErrFenced: e.ending.Fenced, &bulk.LimitError{}: e.ending.Limited,
	} {
		if is {
			causes = append(causes, cause)
		}
	}
	return causes
}
