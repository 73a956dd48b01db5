package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-sync/millrace/engine/internal/peer"
)

// Worker is one of the cluster's, as it last was.
type Worker struct {
	peer.Card
	Seen time.Time
	// Healthy says that it has been heard from of late.
	Healthy bool
}

const (
	// cardGap is how often a worker sends its card, and silentTime how long until it is missed.
	cardGap    = time.Second
	silentTime = 6 * time.Second
)

func (c *Client) presenceID(worker string) string {
	return "millrace/" + c.key.id + "/worker/" + worker
}

// open lists the workflows of a type that have not closed, whatever their key.
func (c *Client) open(ctx context.Context, kind string) (all []*workflow.WorkflowExecutionInfo, err error) {
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: fmt.Sprintf("WorkflowType = '%s' AND ExecutionStatus = 'Running'", kind)}
	for {
		page, err := c.temporal.ListWorkflow(ctx, request)
		if err != nil {
			return nil, err
		}
		if all, request.NextPageToken = append(all, page.GetExecutions()...), page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return all, nil
		}
	}
}

// Workers lists them by site and name. It does not wait out an outage.
func (c *Client) Workers(ctx context.Context) ([]Worker, error) {
	workers, _, err := c.roster(ctx)
	return workers, err
}

// roster also counts the workers that have another key.
func (c *Client) roster(ctx context.Context) (workers []Worker, strangers int, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	present, err := c.open(ctx, presenceType)
	if err != nil {
		return nil, 0, fmt.Errorf("list the workers: %w", err)
	}
	workers = make([]Worker, len(present))
	var g errgroup.Group
	g.SetLimit(8)
	for i, p := range present {
		if id := p.GetExecution().GetWorkflowId(); strings.HasPrefix(id, c.presenceID("")) {
			g.Go(func() error { return c.readCard(ctx, id, &workers[i]) })
		} else {
			strangers++
		}
	}
	if err := g.Wait(); err != nil {
		return nil, 0, fmt.Errorf("list the workers: %w", err)
	}
	workers = slices.DeleteFunc(workers, func(w Worker) bool { return w.ID == "" })
	slices.SortFunc(workers, func(a, b Worker) int { return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.ID, b.ID)) })
	return workers, strangers, nil
}

func (c *Client) readCard(ctx context.Context, id string, w *Worker) error {
	d, err := c.describe(ctx, id, "")
	for _, a := range d.GetPendingActivities() {
		if a.GetHeartbeatDetails() != nil {
			w.Seen = a.GetLastHeartbeatTime().AsTime()
			w.Healthy = time.Since(w.Seen) < silentTime
			return c.values.FromPayloads(a.GetHeartbeatDetails(), &w.Card)
		}
	}
	if notFound(err) {
		return nil
	}
	return err
}
