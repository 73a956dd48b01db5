package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/connector/stdout"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/plugin"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

const childFlag = "--millrace-task"

// IsChild reports whether a server has started this process for a task.
func IsChild() bool { return len(os.Args) == 2 && os.Args[1] == childFlag }

// RunIfChild must be called early in main and TestMain. If a server has started this process for a task, it does that and exits.
func RunIfChild() {
	if !IsChild() {
		return
	}
	// A signal to the whole group is the server's to act on.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	c := &child{synced: make(chan struct{}), drain: make(chan struct{}, 1), throttle: channel.NewThrottle(0, 0)}
	in := json.NewDecoder(os.Stdin)
	in.UseNumber()
	if err := in.Decode(&c.Request); err != nil {
		c.end(Ending{Error: "read the task: " + err.Error()})
	}
	confine.Enter(c.Policy)
	c.allowance.MemoryBytes, c.log = c.Limits.PluginMemoryBytes, slog.New(logRelay{child: c})
	c.setRates(c.Rates)
	c.options = bulk.Options{Log: c.log, Stdout: stdout.NewStream(c), Throttle: c.throttle, Plugins: plugin.NewHost(plugin.Options{Log: c.log, CacheDir: c.CacheDir, Allowance: &c.allowance})}
	ctx, stop := context.WithCancel(context.Background())
	go c.listen(in, stop)
	go c.watchMemory()
	c.end(c.work(ctx))
}

// child is the process of a task. Its goroutines end with it.
type child struct {
	Request
	options   bulk.Options
	log       *slog.Logger
	allowance plugin.Allowance
	throttle  *channel.Throttle
	drain     chan struct{}

	// mu guards standard output.
	mu sync.Mutex
	// syncing guards unsynced, and lets one caller at a time wait for synced.
	syncing  sync.Mutex
	unsynced bool
	synced   chan struct{}
}

// longestEvent bounds what the server must hold of one, whatever a database or a plugin has answered.
const longestEvent = 64 << 20

func (c *child) say(e Event) {
	line, err := json.Marshal(e)
	if err == nil && len(line) > longestEvent {
		err = fmt.Errorf("it has more than %s", humanize.IBytes(longestEvent))
	}
	if err != nil {
		c.end(Ending{Error: "pass the result to the server: " + err.Error()})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := os.Stdout.Write(append(line, '\n')); err != nil || e.End != nil {
		os.Exit(0)
	}
}

func (c *child) end(e Ending) { c.say(Event{End: &e}) }

func (c *child) setRates(r Rates) {
	c.throttle.SetRates(r.Rows, r.Bytes)
	c.allowance.SetCores(r.PluginCores)
}

// listen ends the process when the server is gone, as a crash of both would.
func (c *child) listen(in *json.Decoder, stop func()) {
	for {
		var word Control
		silence := time.AfterFunc(cmp.Or(c.Patience, math.MaxInt64), func() { os.Exit(1) })
		err := in.Decode(&word)
		switch silence.Stop(); {
		case err != nil:
			os.Exit(1)
		case word.Rates != nil:
			c.setRates(*word.Rates)
		case word.Synced:
			c.synced <- struct{}{}
		case word.Stop:
			stop()
		case word.Drain && len(c.drain) == 0:
			c.drain <- struct{}{}
		}
	}
}

func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

func (c *child) watchMemory() {
	debug.SetMemoryLimit(c.Limits.MemoryBytes * 3 / 4)
	for memoryInUse() <= c.Limits.MemoryBytes {
		time.Sleep(100 * time.Millisecond)
	}
	if c.Kind == Weigh {
		c.end(Ending{Error: ErrTooLarge.Error()})
	}
	c.end(Ending{Error: fmt.Sprintf("the run needs more memory than its quota of %s: use fewer channels or smaller batches, or ask for more", humanize.IBytes(uint64(c.Limits.MemoryBytes)))})
}

// Write is standard output.
func (c *child) Write(p []byte) (int, error) {
	const piece = 256 << 10
	for some := range slices.Chunk(p, piece) {
		c.say(Event{Output: some})
	}
	return len(p), nil
}

// Clear implements [bulk.Keeper]. Each run has a list of its own.
func (c *child) Clear() error { return nil }

// longestDirty bounds what the server must hold of one row.
const longestDirty = 16 << 20

// Keep implements [bulk.Keeper].
func (c *child) Keep(row dirty.Row) error {
	line, err := dirty.Encode(row)
	if err != nil {
		return err
	} else if len(line) > longestDirty {
		return fmt.Errorf("a dirty row of %s has more than the %s that a server keeps: %.300s", row.Table, humanize.IBytes(longestDirty), row.Reason)
	}
	c.syncing.Lock()
	defer c.syncing.Unlock()
	c.say(Event{Dirty: line})
	c.unsynced = true
	return nil
}

// Sync implements [bulk.Keeper]. If the server cannot store the rows, it ends the process.
func (c *child) Sync() error {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	if c.unsynced {
		c.say(Event{Sync: true})
		<-c.synced
		c.unsynced = false
	}
	return nil
}

// logRelay passes the log on.
type logRelay struct {
	child *child
	attrs []slog.Attr
}

func (logRelay) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (l logRelay) WithGroup(string) slog.Handler { return l }

func (l logRelay) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logRelay{l.child, slices.Concat(l.attrs, attrs)}
}

func (l logRelay) Handle(_ context.Context, r slog.Record) error {
	words, attrs := []string{r.Message}, slices.Clone(l.attrs)
	r.Attrs(func(a slog.Attr) bool { attrs = append(attrs, a); return true })
	for _, a := range attrs {
		words = append(words, a.String())
	}
	l.child.say(Event{Log: &model.LogLine{Time: r.Time.UTC(), Level: strings.ToLower(r.Level.String()), Message: fmt.Sprintf("%.8000s", l.child.reword(strings.Join(words, " ")))}})
	return nil
}

// faulty marks an error as the job's own.
type faulty struct{ error }

func (f faulty) Unwrap() error { return f.error }

func (c *child) work(ctx context.Context) (e Ending) {
	var value any
	var err error
	switch c.Kind {
	case Run:
		err = c.run(ctx, &e)
	case Verify, Repair:
		err = c.verify(ctx, &e)
	case Weigh:
		err = c.weigh()
	case Check:
		_, err = c.prepare(ctx)
	case Inspect:
		value, err = c.inspect(ctx)
	case Probe:
		value, err = c.probe(ctx)
	case Preview:
		value, err = c.preview(ctx)
	case Conflicts:
		value, err = c.conflicts(ctx)
	case Resend:
		value, err = c.resend(ctx)
	}
	if err == nil {
		e.Value, err = json.Marshal(value)
	}
	if err != nil {
		e.Error, e.Faulty = c.reword(err.Error()), errors.As(err, new(faulty)) || errors.Is(err, plugin.ErrConfig)
	}
	return e
}
