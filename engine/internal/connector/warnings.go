package connector

import (
	"log/slog"
	"sync"
)

// Warnings logs each once. Its zero value is ready, and safe for concurrent use.
type Warnings struct{ given sync.Map }

// Warn logs a message that it has not had before.
func (w *Warnings) Warn(log *slog.Logger, message string) {
	if w.First(message) {
		log.Warn(message)
	}
}

// First is for a warning whose words vary. It reports true once for each subject, which must be comparable.
func (w *Warnings) First(subject any) bool {
	_, again := w.given.LoadOrStore(subject, true)
	return !again
}
