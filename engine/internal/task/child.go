package task

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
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
	"github.com/millrace-sync/millrace/engine/internal/runner"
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
	c := &child{synced: make(chan struct{}), drain: make(chan struct{}), throttle: channel.NewThrottle(0, 0), parent: &outlet{to: os.Stdout}}
	c.boss = c.parent
	in := json.NewDecoder(os.Stdin)
	in.UseNumber()
	if err := in.Decode(&c.Request); err != nil {
		c.end(Ending{Error: "read the task: " + err.Error()})
	}
	if c.Caller == nil {
		c.Policy.Files = slices.AppendSeq(c.Policy.Files, maps.Keys(c.Files))
		confine.Enter(c.Policy)
	}
	c.allowance.MemoryBytes, c.log = c.Limits.PluginMemoryBytes, slog.New(logRelay{child: c})
	c.options = bulk.Options{Log: c.log, Stdout: stdout.NewStream(c), Throttle: c.throttle}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	host := plugin.Options{Log: c.log, CacheDir: c.CacheDir, Allowance: &c.allowance}
	if c.Post != nil {
		host.Copies = c.Post.copies()
		c.takePost()
	}
	c.options.Plugins = plugin.NewHost(host)
	c.setRates(c.Rates)
	go c.listen(in)
	if c.Post != nil && c.Post.Role != Owner {
		c.assist()
	}
	go c.watchMemory()
	c.end(c.work(c.ctx))
}

// child is the process of a task. Its goroutines end with it.
type child struct {
	Request
	options   bulk.Options
	log       *slog.Logger
	allowance plugin.Allowance
	throttle  *channel.Throttle
	ctx       context.Context
	stop      context.CancelCauseFunc
	// drain is closed when it is told to.
	drain    chan struct{}
	draining sync.Once
	team

	// boss takes its events. That is its parent, unless it assists another process.
	parent, boss *outlet
	// syncing guards unsynced, and lets one caller at a time wait for synced.
	syncing  sync.Mutex
	unsynced bool
	synced   chan struct{}
}

// outlet takes a line at a time.
type outlet struct {
	mu sync.Mutex
	to io.Writer
}

// longestEvent bounds what the server must hold of one, whatever a database or a plugin has answered.
const longestEvent = 64 << 20

func (c *child) say(e Event) {
	if e.Log != nil {
		c.told(e.Log.Message)
	}
	c.sayTo(c.boss, e)
}

func (c *child) sayTo(o *outlet, e Event) {
	line, err := json.Marshal(e)
	if err == nil && len(line) > longestEvent {
		err = fmt.Errorf("it has more than %s", humanize.IBytes(longestEvent))
	}
	if err != nil {
		c.end(Ending{Error: "pass the result on: " + err.Error()})
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.to.Write(append(line, '\n')); err != nil || e.End != nil && o == c.parent {
		os.Exit(0)
	}
}

// end never returns.
func (c *child) end(e Ending) {
	if c.boss != c.parent {
		c.say(Event{End: &e})
		<-c.owner.Context().Done() // it hangs up once it has that
	}
	c.sayTo(c.parent, Event{End: &e})
}

func (c *child) setRates(r Rates) {
	c.throttle.SetRates(r.Rows, r.Bytes)
	c.shareCores(&r.PluginCores)
}

// listen ends the process when the one that speaks is gone, as a crash of both would.
func (c *child) listen(in *json.Decoder) {
	for {
		var word Control
		silence := time.AfterFunc(cmp.Or(c.Patience, math.MaxInt64), func() { os.Exit(1) })
		err := in.Decode(&word)
		switch silence.Stop(); {
		case err != nil:
			os.Exit(1)
		case word.Rates != nil:
			c.setRates(*word.Rates)
		case word.Surroundings != nil:
			c.setSurroundings(word.Surroundings)
		case word.Synced:
			c.synced <- struct{}{}
		case word.Stop:
			c.stop(nil)
		case word.Drain:
			c.draining.Do(func() { close(c.drain) })
		}
	}
}

func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

func (c *child) watchMemory() {
	limits := c.Limits
	if limits.MemoryBytes == 0 {
		return
	}
	debug.SetMemoryLimit(limits.MemoryBytes * 3 / 4)
	for used := c.usage(); used.MemoryBytes <= limits.MemoryBytes; used = c.usage() {
		if limits.PluginMemoryBytes > 0 && used.PluginMemoryBytes > limits.PluginMemoryBytes && c.assisted() {
			c.end(Ending{Error: fmt.Sprintf("the run's plugins need more memory, on all its workers, than its quota of %s: use fewer channels, or ask for more", humanize.IBytes(uint64(limits.PluginMemoryBytes)))})
		}
		time.Sleep(100 * time.Millisecond)
	}
	if c.Kind == Weigh {
		c.end(Ending{Error: ErrTooLarge.Error()})
	}
	c.end(Ending{Error: fmt.Sprintf("the run needs more memory than its quota of %s: use fewer channels or smaller batches, or ask for more", humanize.IBytes(uint64(limits.MemoryBytes)))})
}

// Write is standard output.
func (c *child) Write(p []byte) (int, error) {
	const piece = 256 << 10
	for some := range slices.Chunk(p, piece) {
		c.say(Event{Output: some})
	}
	return len(p), nil
}

// Clear implements [bulk.Keeper]. On a server, each run has a list of its own.
func (c *child) Clear() error {
	if c.Caller != nil && c.boss == c.parent {
		c.say(Event{Clear: true})
	}
	return nil
}

// longestDirty bounds what the server must hold of one row.
const longestDirty = 16 << 20

// Keep implements [bulk.Keeper].
func (c *child) Keep(row dirty.Row) error {
	line, err := dirty.Encode(row)
	if err != nil {
		return err
	} else if len(line) > longestDirty {
		return fmt.Errorf("a dirty row of %s has more than the %s that a server or a cluster keeps: %.300s", row.Table, humanize.IBytes(longestDirty), row.Reason)
	}
	c.keep(line)
	return nil
}

func (c *child) keep(line []byte) {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	c.say(Event{Dirty: line})
	c.unsynced = true
}

// Sync implements [bulk.Keeper]. If its parent cannot store the rows, it ends the process.
func (c *child) Sync() error {
	c.sync(Event{Sync: true})
	return nil
}

func (c *child) sync(e Event) {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	if c.unsynced || e.Final {
		c.say(e)
		<-c.synced
		c.unsynced = false
	}
}

// logRelay passes the log on.
type logRelay struct {
	child *child
	attrs []slog.Attr
}

func (l logRelay) Enabled(_ context.Context, level slog.Level) bool {
	return level >= cmp.Or(l.child.Caller, &Caller{}).LogLevel
}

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
	err := c.checkDir()
	if err == nil {
		value, err = c.do(ctx, c.Kind, &e)
	}
	if c.tellTraffic(); c.ctx.Err() != nil && !c.stopped() {
		err = context.Cause(c.ctx)
	}
	if err == nil {
		e.Value, err = json.Marshal(value)
	}
	if err != nil {
		e.fail(c.reword(err.Error()), err)
	}
	e.Stopped = c.stopped()
	return e
}

// stopped tells being told to from giving up.
func (c *child) stopped() bool { return context.Cause(c.ctx) == context.Canceled } //nolint:errorlint // a failure may wrap it

func (c *child) do(ctx context.Context, kind Kind, e *Ending) (value any, err error) {
	switch kind {
	case Survey:
		value, err = runner.Generation(ctx, c.Spec, c.options)
	case Fence:
		err = runner.Fence(ctx, c.Spec, c.options)
	case Run:
		err = c.run(ctx, e)
	case Verify, Repair:
		err = c.verify(ctx, e)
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
	return value, err
}
