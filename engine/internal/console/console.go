// Package console shows a run to the person or scheduler that started it:
// log lines, progress, the summary and the report.
package console

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// Console is standard error. What is written to it stays clear of a progress bar.
// It is safe for concurrent use.
type Console struct {
	stderr   io.Writer
	terminal bool
	level    slog.LevelVar

	mu sync.Mutex
	// out is stderr, or the bar while one shows.
	out io.Writer
}

// New returns a Console that writes to stderr.
func New(stderr io.Writer) *Console {
	file, ok := stderr.(*os.File)
	return &Console{stderr: stderr, out: stderr, terminal: ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (c *Console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Write(p)
}

func (c *Console) divert(out io.Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out = out
}

// SetLevel sets the least level to log, by its name here or in datax.py.
func (c *Console) SetLevel(name string) error {
	level, ok := map[string]slog.Level{
		"all": slog.LevelDebug, "trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo,
		"warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError, "off": slog.LevelError,
	}[strings.ToLower(name)]
	if !ok {
		return fmt.Errorf("--loglevel is debug, info, warn or error, not %q", name)
	}
	c.level.Set(level)
	return nil
}

// Level returns the least that is logged.
func (c *Console) Level() slog.Level { return c.level.Level() }

// The colours of a terminal.
const (
	red    = "1;31"
	green  = "1;32"
	yellow = "1;33"
	faint  = "2"
)

func (c *Console) paint(colour, text string) string {
	if !c.terminal || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// Handler returns a log handler that writes lines for people to read.
func (c *Console) Handler() slog.Handler { return handler{console: c} }

type handler struct {
	console *Console
	attrs   []slog.Attr
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.console.level.Level()
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{console: h.console, attrs: slices.Concat(h.attrs, attrs)}
}

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	label := h.console.paint(faint, "note:")
	switch {
	case r.Level >= slog.LevelError:
		label = h.console.paint(red, "error:")
	case r.Level >= slog.LevelWarn:
		label = h.console.paint(yellow, "warning:")
	}
	line := r.Message
	r.AddAttrs(h.attrs...)
	for a := range r.Attrs {
		line += " " + a.String()
	}
	_, err := fmt.Fprintln(h.console, label, inert(line))
	return err
}

// inert keeps text from a row or a plugin from steering a terminal, or passing
// for a line of ours: control characters are spelt out, and later lines indented.
func inert(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case r == '\n':
			b.WriteString("\n  ")
		case unicode.IsControl(r) && r != '\t':
			fmt.Fprintf(&b, `\x%02x`, r)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Count returns a number with its noun, such as "1 row" or "2,000 rows".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
