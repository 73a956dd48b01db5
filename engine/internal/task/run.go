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
		text = strings.ReplaceAll(text, path, cmp.Or(c.Names[path], path))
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
		f, used := figures(), c.usage()
		f.PluginTime, f.PluginMemoryBytes, f.MemoryBytes, f.Copies.NotCopied = used.PluginTime, used.PluginMemoryBytes, used.MemoryBytes, nil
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
	if c.Post != nil {
		c.reachEarly()
	}
	j, err := c.prepare(ctx)
	if err == nil {
		err = c.runJob(ctx, j, &result)
	}
	if c.Post != nil {
		result.Start = cmp.Or(c.Post.Began, result.Start)
	}
	result.End, result.Err, result.Stopped = time.Now(), err, err != nil && c.stopped()
	if c.Caller != nil || c.boss != c.parent {
		e.Result = &result
		return err
	}
	result.DirtyFile, result.Resumable = "the run's dirty rows on the server", false // the advice that it brings is about a flag
	var summary, report bytes.Buffer
	console.New(&summary).PrintSummary(result)
	result.DirtyFile = ""
	err = errors.Join(err, console.WriteReport(&report, result))
	e.Summary, e.Report = c.reword(summary.String()), []byte(c.reword(report.String()))
	return err
}

func (c *child) runJob(ctx context.Context, j runner.Job, result *console.Result) error {
	stop := c.report(func() Figures {
		f := Figures{Copies: j.Copies.Totals(), Tables: j.Copies.Tables()}
		if j.Followers != nil {
			f.Pipelines, f.Tables = j.Followers.Totals(), append(f.Tables, j.Followers.Tables()...)
		}
		return c.whole(f)
	})
	defer stop()
	if j.Followers != nil {
		go func() { <-c.drain; j.Followers.Drain() }()
	}
	unwatched := func() func() { return func() {} }
	return c.withDeputies(result, func() error { return j.Run(ctx, c, runner.Watcher{Copying: unwatched, Following: unwatched}, result) })
}

// ErrDiffers is the error of a verification that has found differences.
var ErrDiffers = errors.New("the target differs from its source")

func (c *child) verifyOptions() verify.Options {
	const listed = 100
	return verify.Options{
		Log: c.log, Stdout: c, MaxRows: cmp.Or(c.Caller, &Caller{MaxRows: listed}).MaxRows, Plugins: c.options.Plugins, Repair: c.Kind == Repair,
		Throttle: c.throttle, Cluster: c.options.Cluster, Mending: c.final,
	}
}

func (c *child) verify(ctx context.Context, e *Ending) error {
	end := verify.Ending{Start: time.Now()}
	j, err := verify.New(ctx, c.Spec, c.verifyOptions())
	if err != nil {
		return faulty{err}
	}
	stop := c.report(func() (f Figures) {
		f.Copies.Read, f.Copies.Bytes, f.Copies.Expected = j.Progress()
		return f
	})
	end.Result, err = j.Run(ctx)
	stop()
	end.End, end.Err, end.Stopped = time.Now(), err, err != nil && c.stopped()
	var report bytes.Buffer
	if err = errors.Join(err, end.WriteReport(&report)); err == nil && !end.Equal() {
		err = ErrDiffers
	}
	e.Summary, e.Report = c.reword(end.Summary()), []byte(c.reword(report.String()))
	return err
}
