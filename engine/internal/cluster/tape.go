package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
)

// A tape is a list of lines in Temporal, of any length, to which several writers can add.
//
// It is a chain of volumes, each a workflow that no worker runs. A signal to one goes straight into its history, so it is
// stored once the call returns, and can be read with no worker at hand. A volume stays open, and so outside the
// namespace's retention, until its run has been collected.

const (
	tapeType = "millrace.tape"
	// These are well within Temporal's limits on a payload and a history, and below those at which it warns.
	pieceBytes, volumeBytes, volumeEvents = 384 << 10, 8 << 20, 4000
)

// piece is some of one writer's bytes. It may be stored twice.
type piece struct {
	Writer string
	Number int
	// Rank is its writer's.
	Rank int32
	Data []byte
}

func volumeID(tape string, n int) string { return fmt.Sprint(tape, "/", n) }

// measure returns the size of a volume, which has no events if it does not exist.
func (c *Client) measure(ctx context.Context, tape string, volume int) (events, size int64, err error) {
	d, err := c.describe(ctx, volumeID(tape, volume), "")
	if notFound(err) {
		return 0, 0, nil
	}
	return d.GetWorkflowExecutionInfo().GetHistoryLength(), d.GetWorkflowExecutionInfo().GetHistorySizeBytes(), err
}

// tapeWriter is for one goroutine.
type tapeWriter struct {
	*Client
	tape, name string
	// rank orders the writers that take over from each other.
	rank int32
	// next is the number of its next piece.
	volume, next int
	// events and size are the volume's, as far as it knows.
	events, size int64
}

func (c *Client) writeTape(tape string) *tapeWriter {
	return &tapeWriter{Client: c, tape: tape, name: rand.Text()[:10]}
}

// errTapeClosed says that the run has been collected.
var errTapeClosed = errors.New("a workflow of the type " + tapeType + " has been closed")

// write waits out any outage. After an error the writer is of no more use.
func (w *tapeWriter) write(ctx context.Context, data []byte) error {
	for some := range slices.Chunk(data, pieceBytes) {
		input, err := w.values.ToPayloads(piece{w.name, w.next, w.rank, some})
		if err == nil {
			err = persist(ctx, func(ctx context.Context) error { return w.put(ctx, input) })
		}
		if err != nil {
			return err
		}
		w.next++
	}
	return nil
}

// put returns once the piece is in a volume that had no successor after it got there. A reader, which looks for the successor first, then cannot miss it.
func (w *tapeWriter) put(ctx context.Context, input *common.Payloads) error {
	for stored := false; ; {
		events, size, err := w.measure(ctx, w.tape, w.volume+1)
		switch {
		case err != nil:
			return err
		case events > 0 || !stored && (w.events >= volumeEvents || w.size >= volumeBytes):
			w.volume, w.events, w.size, stored = w.volume+1, events, size, false
			continue
		case stored:
			return nil
		case w.events == 0:
			if w.events, w.size, err = w.measure(ctx, w.tape, w.volume); err != nil {
				return err
			}
		}
		_, err = w.service.SignalWithStartWorkflowExecution(ctx, &workflowservice.SignalWithStartWorkflowExecutionRequest{
			Namespace: w.config.Namespace, WorkflowId: volumeID(w.tape, w.volume), WorkflowType: &common.WorkflowType{Name: tapeType}, TaskQueue: &taskqueue.TaskQueue{Name: tapeType},
			WorkflowIdReusePolicy: enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, RequestId: rand.Text(), SignalName: "piece", SignalInput: input,
		})
		if taken(err) {
			return errTapeClosed
		} else if err != nil {
			return err
		}
		w.events, w.size, stored = w.events+1, w.size+int64(input.Size()), true
	}
}

// tapeReader is for one goroutine.
type tapeReader struct {
	*Client
	tape   string
	volume int
	// event is the last that it has read of the volume, and page leads on from there.
	event   int64
	page    []byte
	writers map[string]*unread
}

// unread is what a writer has of a line so far.
type unread struct {
	next int
	data []byte
}

func (c *Client) readTape(tape string) *tapeReader {
	return &tapeReader{Client: c, tape: tape, writers: map[string]*unread{}}
}

// pieces gives each that is new, once, and waits out any outage.
func (r *tapeReader) pieces(ctx context.Context, yield func(piece) error) error {
	for {
		var following, events int64
		if err := persist(ctx, func(ctx context.Context) (err error) {
			if following, _, err = r.measure(ctx, r.tape, r.volume+1); err == nil {
				events, _, err = r.measure(ctx, r.tape, r.volume)
			}
			return err
		}); err != nil {
			return err
		}
		for r.event < events {
			if err := r.turnPage(ctx, yield); err != nil {
				return err
			}
		}
		if following == 0 {
			return nil
		}
		r.volume, r.event, r.page = r.volume+1, 0, nil
	}
}

func (r *tapeReader) turnPage(ctx context.Context, yield func(piece) error) error {
	var page *workflowservice.GetWorkflowExecutionHistoryResponse
	if err := persist(ctx, func(ctx context.Context) (err error) {
		// There are new events, so this does not wait. Asking to is what makes the last page lead on.
		page, err = r.service.GetWorkflowExecutionHistory(ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
			Namespace: r.config.Namespace, Execution: &common.WorkflowExecution{WorkflowId: volumeID(r.tape, r.volume)}, NextPageToken: r.page, WaitNewEvent: true,
		})
		return err
	}); err != nil {
		return err
	}
	r.page = page.GetNextPageToken()
	for _, e := range page.GetHistory().GetEvents() {
		var p piece
		if r.event = e.GetEventId(); e.GetEventType() != enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED {
			continue
		} else if err := r.values.FromPayloads(e.GetWorkflowExecutionSignaledEventAttributes().GetInput(), &p); err != nil {
			return err
		}
		if r.writers[p.Writer] == nil {
			r.writers[p.Writer] = &unread{}
		}
		if w := r.writers[p.Writer]; p.Number == w.next {
			w.next++
			if err := yield(p); err != nil {
				return err
			}
		}
	}
	return nil
}

// lines gives each that is new and whole, with the piece that ends it.
func (r *tapeReader) lines(ctx context.Context, yield func(p piece, line []byte) error) error {
	return r.pieces(ctx, func(p piece) error {
		w := r.writers[p.Writer]
		whole := len(w.data) + bytes.LastIndexByte(p.Data, '\n') + 1
		if w.data = append(w.data, p.Data...); whole == len(w.data)-len(p.Data) {
			return nil
		}
		lines := w.data[:whole]
		w.data = slices.Clone(w.data[whole:])
		for line := range bytes.Lines(lines) {
			if err := yield(p, line); err != nil {
				return err
			}
		}
		return nil
	})
}

// closeTape starts the retention of its volumes, which can be read until that ends.
func (c *Client) closeTape(ctx context.Context, tape string) error {
	for volume := 0; ; volume++ {
		if events, _, err := c.measure(ctx, tape, volume); err != nil || events == 0 {
			return err
		} else if err := c.temporal.TerminateWorkflow(ctx, volumeID(tape, volume), "", "collected"); err != nil && !notFound(err) {
			return err
		}
	}
}
