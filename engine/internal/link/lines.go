package link

import (
	"context"
	"log/slog"
	"slices"
	"sync"
)

// line is what a far connector has logged.
type line struct {
	Level      slog.Level
	Message    string
	Attributes [][2]string
}

func (l line) write(log *slog.Logger) {
	var attributes []slog.Attr
	for _, pair := range l.Attributes {
		attributes = append(attributes, slog.String(pair[0], pair[1]))
	}
	log.LogAttrs(context.Background(), l.Level, l.Message, attributes...)
}

// lines wait for the next message to the near end, and so arrive before the result of the call that logged them.
type lines struct {
	mu      sync.Mutex
	waiting []line
}

func (l *lines) take() (taken []line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken, l.waiting = l.waiting, nil
	return taken
}

// lineHandler is a [slog.Handler] that leaves it to the near end which levels count.
type lineHandler struct {
	lines      *lines
	prefix     string
	attributes [][2]string
}

func (lineHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h lineHandler) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		h = h.with(a)
	}
	h.lines.mu.Lock()
	defer h.lines.mu.Unlock()
	h.lines.waiting = append(h.lines.waiting, line{r.Level, r.Message, h.attributes})
	return nil
}

func (h lineHandler) with(a slog.Attr) lineHandler {
	h.attributes = append(slices.Clip(h.attributes), [2]string{h.prefix + a.Key, a.Value.Resolve().String()})
	return h
}

func (h lineHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	for _, a := range attributes {
		h = h.with(a)
	}
	return h
}

func (h lineHandler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}
