package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/peer"
)

// attend keeps the worker's card in the roster until it leaves.
func (n *node) attend() {
	id, card, since := n.presenceID(n.card.ID), n.card, time.Now()
	var rows, bytes int64
	unready := time.AfterFunc(callTime, func() {
		n.log.Warn("not ready yet, since Temporal has not run the workflow that lists this worker: see Temporal's own log. A development server that other machines use needs --ip 0.0.0.0")
	})
	defer unready.Stop()
	for heard, gap := false, time.Duration(0); pause.For(n.leaving, gap) == nil; {
		n.mu.Lock()
		if seconds := time.Since(since).Seconds(); seconds >= 2 {
			card.RowsPerSecond, card.BytesPerSecond = float64(n.rows-rows)/seconds, float64(n.bytes-bytes)/seconds
			rows, bytes, since = n.rows, n.bytes, time.Now()
		}
		card.Tasks, card.MemoryBytes = n.seats, 0
		for p := range n.processes {
			card.MemoryBytes += p.load.MemoryBytes
		}
		n.mu.Unlock()
		switch err := n.sendCard(id, card); {
		case notFound(err):
			gap = cardGap / 10
		case err == nil && !heard:
			unready.Stop()
			n.log.Info(fmt.Sprintf("the worker %s is ready, at %s", card.Name, card.Private))
			heard, gap = true, cardGap
		case err != nil && heard && n.leaving.Err() == nil:
			n.log.Warn(fmt.Sprintf("Temporal does not answer (%v); the runs that are here go on", err))
			heard, gap = false, cardGap
		default:
			gap = cardGap
		}
	}
	ctx, cancel := context.WithTimeout(n.lasting, time.Second)
	defer cancel()
	_ = n.temporal.TerminateWorkflow(ctx, id, "", "the worker has stopped") // failing that, it falls silent
}

// sendCard starts the worker's workflow if there is none. The card then goes once some worker has taken its activity.
func (n *node) sendCard(id string, card peer.Card) error {
	ctx, cancel := context.WithTimeout(n.leaving, silentTime/2)
	defer cancel()
	err := n.temporal.RecordActivityHeartbeatByID(ctx, n.config.Namespace, id, "", presenceActivity, card)
	if notFound(err) {
		if _, err := n.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: n.queue(""), WorkflowTaskTimeout: workflowTaskTime}, presenceType); err != nil {
			return err
		}
	}
	return err
}

// lookAround keeps its processes told of the other workers. The more there are, the more a look costs Temporal, and the rarer it is.
func (n *node) lookAround() {
	for gap := cardGap; pause.For(n.leaving, gap) == nil; {
		n.mu.Lock()
		idle := len(n.processes) == 0
		gap = max(cardGap, time.Duration(len(n.peers))*cardGap/10)
		n.mu.Unlock()
		if !idle {
			n.findPeers(n.leaving)
		}
	}
}

// findPeers keeps those that it knows through an outage.
func (n *node) findPeers(ctx context.Context) {
	workers, err := n.Workers(ctx)
	if err != nil {
		return
	}
	// Its own card tells the time by Temporal's clock.
	now := time.Now()
	if own := slices.IndexFunc(workers, func(w Worker) bool { return w.ID == n.card.ID }); own >= 0 {
		now = workers[own].Seen
	}
	var peers []peer.Card
	for _, w := range workers {
		if now.Sub(w.Seen) < silentTime {
			peers = append(peers, w.Card)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peers = peers
	n.brief()
}
