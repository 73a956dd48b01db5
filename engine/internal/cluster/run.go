package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// The errors about a run's name.
var (
	ErrRunning = errors.New("the cluster has a run of that name")
	ErrNoRun   = errors.New("the cluster has no such run")
)

// Run is a task on the cluster. It goes on whatever becomes of this value.
type Run struct {
	Name string
	// Ended says that it had when it was attached to.
	Ended bool
	// Owner is the worker that it then had, or "".
	Owner string

	client    *Client
	execution string
	order     order

	mu    sync.Mutex
	words *tapeWriter
}

// Began returns when it was started.
func (r *Run) Began() time.Time { return r.order.Began }

func (c *Client) runID(name string) string { return "millrace/" + c.key.id + "/run/" + name }

// Tag returns a part of a name that is the same for the same value, and gives nothing of it away.
func (c *Client) Tag(v any) string {
	text, _ := json.Marshal(v) // it is plain data
	return fmt.Sprintf("%x", c.key.derive("tag " + string(text))[:6])
}

// Start does not wait for a worker. The name is taken until the run has been collected.
func (c *Client) Start(ctx context.Context, name string, r task.Request) (*Run, error) {
	modules, err := findModules(r.Spec)
	if err != nil {
		return nil, err
	}
	occasion := strings.ToLower(rand.Text()[:16])
	o := order{Version: orderVersion, Shelf: "millrace/" + c.key.id + "/tape/" + occasion, Digest: c.Tag([]any{r.Work(), modules}), Modules: modules, HeartbeatTimeout: c.config.HeartbeatTimeout, Began: time.Now()}
	c.place(&o, r)
	if r.Spec = new(*r.Spec); r.Kind == task.Run {
		r.Spec.Progress.Occasion = cmp.Or(r.Spec.Progress.Occasion, occasion)
	}
	var started client.WorkflowRun
	reuse := enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
	if c.config.NamesOnce {
		reuse = enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
	}
	if err = c.shelve(ctx, o, r); err == nil {
		started, err = c.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
			ID: c.runID(name), TaskQueue: c.queue(""), Memo: map[string]any{orderMemo: o}, WorkflowExecutionErrorWhenAlreadyStarted: true,
			WorkflowTaskTimeout: workflowTaskTime, WorkflowIDReusePolicy: reuse,
		}, runType, o)
	}
	if err == nil {
		return &Run{Name: name, client: c, execution: started.GetRunID(), order: o}, nil
	}
	// A start that got no answer may have taken effect, and then needs its tapes.
	if !passing(err) || ctx.Err() != nil && started == nil {
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTime)
		defer cancel()
		if run, missing := c.attach(limited, name); errors.Is(missing, ErrNoRun) || missing == nil && run.order.Shelf != o.Shelf {
			_ = c.tidy(limited, o) // the failure that led here is the one to tell
		}
	}
	if taken(err) {
		return nil, ErrRunning
	}
	return nil, fmt.Errorf("start the run: %w", err)
}

// workflowTaskTime is what a frozen worker can cost a run, for each of its polls.
const workflowTaskTime = 3 * time.Second

// place finds the queues of a request's work.
func (c *Client) place(o *order, r task.Request) {
	sites := r.Spec.Sites()
	if len(sites) > 0 {
		o.Site = cmp.Or(r.Site, sites[0])
	}
	o.Queue = c.queue(o.Site)
	for _, p := range r.Spec.Copies {
		queue := c.queue(cmp.Or(p.Site(), o.Site))
		if r.Kind == task.Run && !r.Spec.DryRun && p.Writer.Database() && !slices.Contains(o.Surveys, queue) {
			o.Surveys = append(o.Surveys, queue)
		}
	}
}

func (c *Client) shelve(ctx context.Context, o order, r task.Request) error {
	text, err := json.Marshal(r)
	if err == nil {
		err = c.writeTape(o.tape(requestTape)).write(ctx, append(text, '\n'))
	}
	sent := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(o.Modules)) {
		if digest := o.Modules[path]; err == nil && !sent[digest] {
			sent[digest], err = true, c.sendModule(ctx, o.Shelf, path, digest)
		}
	}
	return err
}

// request refuses one that it would have to leave something out of.
func (c *Client) request(ctx context.Context, o order) (r task.Request, err error) {
	if o.Version > orderVersion {
		return r, errLater
	}
	if err := c.readTape(o.tape(requestTape)).lines(ctx, func(_ piece, line []byte) error { return decodeRequest(line, &r) }); err != nil {
		return r, err
	} else if r.Spec == nil {
		return r, errors.New("the run's job is gone from Temporal: start it again")
	}
	return r, nil
}

var errLater = errors.New("the run was started by a later release: upgrade the workers first")

func decodeRequest(text []byte, r *task.Request) error {
	in := json.NewDecoder(bytes.NewReader(text))
	in.UseNumber()
	in.DisallowUnknownFields()
	if err := in.Decode(r); err != nil {
		return fmt.Errorf("%w (%w)", errLater, err)
	}
	return nil
}

// tidy closes a run's tapes.
func (c *Client) tidy(ctx context.Context, o order) error {
	tapes := []string{o.tape(requestTape), o.tape(mailTape), o.tape(wordsTape)}
	for _, digest := range o.Modules {
		tapes = append(tapes, c.moduleTape(o.Shelf, digest))
	}
	for _, tape := range tapes {
		if err := c.closeTape(ctx, tape); err != nil {
			return err
		}
	}
	return nil
}

// Attach finds a run that has not been collected. It waits out any outage.
func (c *Client) Attach(ctx context.Context, name string) (r *Run, err error) {
	err = persist(ctx, func(ctx context.Context) (err error) {
		r, err = c.attach(ctx, name)
		return err
	})
	return r, err
}

func (c *Client) attach(ctx context.Context, name string) (*Run, error) {
	d, err := c.describe(ctx, c.runID(name), "")
	if notFound(err) || err == nil && d.GetWorkflowExecutionInfo().GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return nil, ErrNoRun
	} else if err != nil {
		return nil, err
	}
	info := d.GetWorkflowExecutionInfo()
	memo := info.GetMemo().GetFields()
	r := &Run{Name: name, Ended: memo[endingMemo] != nil, client: c, execution: info.GetExecution().GetRunId()}
	for _, a := range d.GetPendingActivities() {
		if id := a.GetLastWorkerIdentity(); a.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED {
			r.Owner = id[:max(0, strings.LastIndexByte(id, '@'))]
		}
	}
	return r, c.values.FromPayload(memo[orderMemo], &r.order)
}

// Runs lists those that have not been collected, the oldest first.
func (c *Client) Runs(ctx context.Context) (runs []*Run, err error) {
	open, err := c.open(ctx, runType)
	for _, info := range open {
		if name, ours := strings.CutPrefix(info.GetExecution().GetWorkflowId(), c.runID("")); ours {
			if r, err := c.attach(ctx, name); err == nil {
				runs = append(runs, r)
			} else if !errors.Is(err, ErrNoRun) {
				return nil, err
			}
		}
	}
	slices.SortFunc(runs, func(a, b *Run) int { return a.Began().Compare(b.Began()) })
	return runs, err
}

// Request returns what it was started with.
func (r *Run) Request(ctx context.Context) (task.Request, error) {
	return r.client.request(ctx, r.order)
}

// Does reports whether it was started for the same work, and these modules.
func (r *Run) Does(request task.Request) bool {
	modules, err := findModules(request.Spec)
	return err == nil && r.order.Digest == r.client.Tag([]any{request.Work(), modules})
}

// Tell passes a word to its owner, and to any later one. It waits out any outage.
func (r *Run) Tell(ctx context.Context, word task.Control) error {
	c := r.client
	if word.Stop {
		return ignoreEnded(persist(ctx, func(ctx context.Context) error { return c.temporal.CancelWorkflow(ctx, c.runID(r.Name), r.execution) }))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.words = cmp.Or(r.words, c.writeTape(r.order.tape(wordsTape)))
	text, err := json.Marshal(word)
	if err == nil {
		err = r.words.write(ctx, append(text, '\n'))
	}
	if err != nil {
		r.words = nil
	}
	return ignoreEnded(err)
}

func ignoreEnded(err error) error {
	if notFound(err) || errors.Is(err, errTapeClosed) {
		return nil
	}
	return err
}

// Collect is for once the run's ending is in safe hands. It frees the name, and lets Temporal forget the run in time.
func (r *Run) Collect(ctx context.Context) error {
	c, id := r.client, r.client.runID(r.Name)
	if err := persist(ctx, func(ctx context.Context) error {
		return c.temporal.SignalWorkflow(ctx, id, r.execution, collectedSignal, nil)
	}); err != nil {
		return ignoreEnded(err)
	}
	limited, cancel := context.WithTimeout(ctx, workflowTaskTime)
	defer cancel()
	if _ = c.temporal.GetWorkflow(limited, id, r.execution).Get(limited, nil); limited.Err() == nil { // how it has ended is known
		return nil
	}
	// No worker is there to close it.
	return ignoreEnded(persist(ctx, func(ctx context.Context) error {
		return cmp.Or(c.tidy(ctx, r.order), c.temporal.TerminateWorkflow(ctx, id, r.execution, "collected"))
	}))
}

// endless reports whether only a word ends a job.
func endless(spec *job.Spec) bool { return spec.Follows() && !spec.UntilIdle && !spec.DryRun }
