package cluster

import (
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// Runs that have begun under one release end under another, so what a workflow does, and in which order, may change only
// behind workflow.GetVersion. testdata has histories that every release must replay.

// The names that Temporal knows things by.
const (
	runType, presenceType                     = "millrace.run", "millrace.worker"
	surveyActivity, ownActivity, tidyActivity = "millrace.survey", "millrace.own", "millrace.tidy"
	fenceActivity, presenceActivity           = "millrace.fence", "millrace.presence"
	collectedSignal                           = "collected"
	// orderMemo has a run's order, and endingMemo its outcome once it has one.
	orderMemo, endingMemo = "order", "ending"
)

// orderVersion is of an order and all that it leads to: the request, the mail and the pulse.
const orderVersion = 1

// order is a run, but for its request and modules, which may have any size and are on tapes.
type order struct {
	Version int
	// Shelf starts the names of its tapes.
	Shelf string
	// Digest is the same for two orders of the same work.
	Digest string
	// Modules has the digest for each path that the job names.
	Modules map[string]string
	// Site is its owner's, and Queue where that looks for it. Surveys has the queue of each site with targets to fence.
	Site, Queue      string
	Surveys          []string
	HeartbeatTimeout time.Duration
	Began            time.Time
}

func (o order) tape(name string) string { return o.Shelf + "/" + name }

// The tapes beside those of the modules. Mail goes to the caller, and words come from it.
const requestTape, mailTape, wordsTape = "request", "mail", "words"

// outcome is how an activity has ended.
type outcome struct {
	// Writer is the one whose mail has the run's ending. Without one, Error says what there is to say.
	Writer, Error string
	Failed        bool
	Stopped       bool
	// Unfenced says that it was stopped with no answer from its owner, which may then go on writing.
	Unfenced bool
	// Last says that the run has ended with it.
	Last bool
	// Generation is what a survey has found.
	Generation int64
}

const (
	// uncollectedTime is how long a run that has ended keeps its mail for a caller.
	uncollectedTime = 30 * 24 * time.Hour
	forever         = 100 * 365 * 24 * time.Hour
)

// runWorkflow has the same few events however many splits and attempts its run has.
func runWorkflow(ctx workflow.Context, o order) error {
	end := work(ctx, o)
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	if err := workflow.UpsertMemo(ctx, map[string]any{endingMemo: end}); err != nil {
		return err
	}
	workflow.GetSignalChannel(ctx, collectedSignal).ReceiveWithTimeout(ctx, uncollectedTime, nil)
	tidying := workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: callTime})
	switch err := workflow.ExecuteActivity(tidying, tidyActivity, o).Get(ctx, nil); {
	case err != nil:
		return err
	case end.Stopped:
		return temporal.NewCanceledError()
	case end.Failed:
		return errors.New("the run has failed")
	}
	return nil
}

// work takes the job's next generation, and gives it to one owner after another.
func work(ctx workflow.Context, o order) outcome {
	var highest int64
	for _, queue := range o.Surveys {
		found := perform(ctx, o, queue, surveyActivity, 0)
		if found.Failed || found.Stopped {
			return found
		}
		highest = max(highest, found.Generation)
	}
	end := perform(ctx, o, o.Queue, ownActivity, highest+1)
	if !end.Stopped || end.Last {
		return end
	}
	// Its owner may only be cut off, and no later attempt will come to fence it.
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	for _, queue := range o.Surveys {
		end.Unfenced = perform(ctx, o, queue, fenceActivity, highest+1).Failed || end.Unfenced
	}
	return end
}

func perform(ctx workflow.Context, o order, queue, activity string, generation int64) (end outcome) {
	limit := forever
	if activity == fenceActivity {
		limit = 3*o.HeartbeatTimeout + callTime
	}
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		TaskQueue: queue, ScheduleToCloseTimeout: limit, HeartbeatTimeout: o.HeartbeatTimeout, WaitForCancellation: true, DisableEagerExecution: true,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 10 * time.Millisecond, BackoffCoefficient: 1},
	})
	if err := workflow.ExecuteActivity(ctx, activity, o, generation).Get(ctx, &end); ctx.Err() != nil && err != nil {
		return outcome{Error: "it was stopped while no worker had it", Stopped: true}
	} else if err != nil {
		return outcome{Error: err.Error(), Failed: true}
	}
	return end
}

// forgetTime is how long a worker that has fallen silent stays in the list.
const forgetTime = 10 * time.Minute

// presenceWorkflow lasts while a worker sends its card as the heartbeat of its one activity.
func presenceWorkflow(ctx workflow.Context) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ActivityID: presenceActivity, StartToCloseTimeout: forever, HeartbeatTimeout: forgetTime, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	})
	return workflow.ExecuteActivity(ctx, presenceActivity).Get(ctx, nil)
}
