package task

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/console"
	"github.com/millrace-sync/millrace/engine/internal/runner"
	"github.com/millrace-sync/millrace/engine/internal/verify"
)

const (
	// Beat is the gap between two [Figures].
	Beat = 500 * time.Millisecond
	// mostTables bounds those that they list.
	mostTables = 500
)

// reword gives modules the names that the job has for them, in place of their paths on the server.
func (c *child) reword(text string) string {
	for _, path := range c.Policy.Files {
		text = strings.ReplaceAll(text, path, c.Names[path])
	}
	return text
}

func (c *child) prepare(ctx context.Context) (runner.Job, error) {
	j, err := runner.New(ctx, c.Spec, c.options)
	if err != nil && ctx.Err() == nil {
		return j, faulty{err}
	}
	return j, err
}

// report sends figures until the function that it returns is called, and then once more.
func (c *child) report(figures func() Figures) (stop func()) {
	send := func() {
		f := figures()
		f.PluginTime, f.PluginMemoryBytes = c.allowance.Used()
		f.MemoryBytes, f.Copies.NotCopied = memoryInUse(), nil
		slices.SortStableFunc(f.Tables, func(a, b bulk.TableProgress) int { return cmp.Compare(standing(a), standing(b)) })
		f.Tables = f.Tables[:min(len(f.Tables), mostTables)]
		c.say(Event{Figures: &f})
	}
	ending := make(chan struct{})
	go func() {
		for {
			select {
			case <-time.After(Beat):
				send()
			case <-ending:
				return
			}
		}
	}()
	send()
	return func() { ending <- struct{}{}; send() }
}

// standing puts the tables that are at work first, and the finished ones last.
func standing(t bulk.TableProgress) int {
	switch {
	case t.SplitsDone == t.Splits:
		return 2
	case t.Read == 0:
		return 1
	default:
		return 0
	}
}

func (c *child) run(ctx context.Context, e *Ending) error {
	result := console.Result{Start: time.Now(), DryRun: c.Spec.DryRun}
	j, err := c.prepare(ctx)
	if err == nil {
		stop := c.report(func() Figures {
			f := Figures{Copies: j.Copies.Totals(), Tables: j.Copies.Tables()}
			if j.Followers != nil {
				f.Pipelines, f.Tables = j.Followers.Totals(), append(f.Tables, j.Followers.Tables()...)
			}
			return f
		})
		if j.Followers != nil {
			go func() { <-c.drain; j.Followers.Drain() }()
		}
		unwatched := func() func() { return func() {} }
		err = j.Run(ctx, c, runner.Watcher{Copying: unwatched, Following: unwatched}, &result)
		stop()
	}
	result.End, result.Err, result.Stopped, result.DirtyFile = time.Now(), err, err != nil && ctx.Err() != nil, "the run's dirty rows on the server"
	result.Resumable = false // the advice that it brings is about a flag
	var summary, report bytes.Buffer
	console.New(&summary).PrintSummary(result)
	result.DirtyFile = ""
	err = errors.Join(err, console.WriteReport(&report, result))
	e.Summary, e.Report = c.reword(summary.String()), []byte(c.reword(report.String()))
	return err
}

var errDiffers = errors.New("the target differs from its source")

func (c *child) verify(ctx context.Context, e *Ending) error {
	const listed = 100
	end := verify.Ending{Start: time.Now()}
	j, err := verify.New(ctx, c.Spec, verify.Options{Log: c.log, Stdout: c, MaxRows: listed, Plugins: c.options.Plugins, Repair: c.Kind == Repair, Throttle: c.throttle})
	if err != nil {
		return faulty{err}
	}
	stop := c.report(func() (f Figures) {
		f.Copies.Read, f.Copies.Bytes, f.Copies.Expected = j.Progress()
		return f
	})
	end.Result, err = j.Run(ctx)
	stop()
	end.End, end.Err, end.Stopped = time.Now(), err, err != nil && ctx.Err() != nil
	var report bytes.Buffer
	if err = errors.Join(err, end.WriteReport(&report)); err == nil && !end.Equal() {
		err = errDiffers
	}
	e.Summary, e.Report = c.reword(end.Summary()), []byte(c.reword(report.String()))
	return err
}
