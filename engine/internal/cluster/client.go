// Package cluster runs tasks on workers, by way of Temporal.
//
// Temporal decides who owns a run, orders its attempts, and holds what a caller and a worker have to say to each other while
// either is away. All of that is encrypted. The rows of a job, and its splits, pass between workers directly.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"

	"github.com/millrace-sync/millrace/engine/internal/pause"
)

// Config says how to reach a cluster.
type Config struct {
	Address, Namespace string
	// TLS is nil for none.
	TLS    *tls.Config
	APIKey string
	// KeyFile is "" for one in the user's config folder, which is made if need be.
	KeyFile string
	// HeartbeatTimeout is how long the worker of a run that this client starts may be silent.
	HeartbeatTimeout time.Duration
	// Version is the engine's.
	Version string
	// Patient lets [Dial] succeed while Temporal is down. NamesOnce keeps the name
	// of a run taken after it has been collected, so that a caller who wakes from a freeze cannot start it again.
	Patient, NamesOnce bool
}

// DefaultHeartbeatTimeout outlasts a pause of a busy machine.
const DefaultHeartbeatTimeout = 10 * time.Second

// Client is safe for concurrent use.
type Client struct {
	config   Config
	log      *slog.Logger
	key      *key
	values   converter.DataConverter
	temporal client.Client
	service  workflowservice.WorkflowServiceClient
}

// callTime bounds one call to Temporal.
const callTime = 10 * time.Second

// Dial fails if Temporal does not answer, or lacks the namespace. Later outages are waited out.
func Dial(ctx context.Context, config Config, log *slog.Logger) (*Client, error) {
	config.Namespace, config.HeartbeatTimeout = cmp.Or(config.Namespace, client.DefaultNamespace), cmp.Or(config.HeartbeatTimeout, DefaultHeartbeatTimeout)
	key, err := openKey(config.KeyFile)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, log: log, key: key, values: key.converter()}
	options := client.Options{
		HostPort: config.Address, Namespace: config.Namespace, DataConverter: c.values, Logger: sdkLog{log},
		FailureConverter:  temporal.NewDefaultFailureConverter(temporal.DefaultFailureConverterOptions{DataConverter: c.values, EncodeCommonAttributes: true}),
		ConnectionOptions: client.ConnectionOptions{TLS: config.TLS, DialOptions: reconnecting()},
	}
	if config.APIKey != "" {
		options.Credentials = client.NewAPIKeyStaticCredentials(config.APIKey)
	}
	limited, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	if c.temporal, err = client.DialContext(limited, options); config.Patient && passing(err) {
		log.Warn(fmt.Sprintf("Temporal does not answer at %s (%v); runs wait until it does", config.Address, err))
		if c.temporal, err = client.NewLazyClient(options); err == nil {
			c.service = c.temporal.WorkflowService()
		}
		return c, err
	} else if err != nil {
		return nil, fmt.Errorf("reach Temporal at %s: %w; `temporal server start-dev` starts one on this machine", config.Address, err)
	}
	c.service = c.temporal.WorkflowService()
	if _, err := c.service.DescribeNamespace(limited, &workflowservice.DescribeNamespaceRequest{Namespace: config.Namespace}); err != nil {
		c.Close()
		return nil, fmt.Errorf("use the namespace %s of Temporal: %w; create it, or name another with --namespace", config.Namespace, err)
	}
	return c, nil
}

// reconnecting notices within a second that Temporal is back.
func reconnecting() []grpc.DialOption {
	gaps := backoff.DefaultConfig
	gaps.BaseDelay, gaps.MaxDelay = 100*time.Millisecond, time.Second
	return []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: gaps, MinConnectTimeout: callTime})}
}

// Close leaves runs going.
func (c *Client) Close() { c.temporal.Close() }

// queue is where the runs of a site wait, or for "" those of none. Workers with another key have other queues.
func (c *Client) queue(site string) string {
	if site == "" {
		return "millrace-" + c.key.id
	}
	return "millrace-" + c.key.id + "-" + site
}

// describe is of a workflow's latest execution, for "".
func (c *Client) describe(ctx context.Context, id, execution string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	return c.service.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: c.config.Namespace, Execution: &common.WorkflowExecution{WorkflowId: id, RunId: execution},
	})
}

func notFound(err error) bool { return errors.As(err, new(*serviceerror.NotFound)) }

func taken(err error) bool { return errors.As(err, new(*serviceerror.WorkflowExecutionAlreadyStarted)) }

// Away reports whether an error of [Dial] is one that a Temporal gives while it is down or starting.
func Away(err error) bool {
	return errors.As(err, new(*serviceerror.Unavailable)) || errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(*serviceerror.DeadlineExceeded)) ||
		errors.As(err, new(*serviceerror.NamespaceNotFound))
}

// passing reports whether a call to Temporal is worth another try.
func passing(err error) bool {
	// A server that is starting may not know its namespaces yet.
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(*serviceerror.NamespaceNotFound)) || slices.Contains([]codes.Code{
		codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Internal, codes.Aborted, codes.Canceled,
	}, serviceerror.ToStatus(err).Code())
}

// persist repeats a call until Temporal answers it, or ctx ends.
func persist(ctx context.Context, call func(context.Context) error) error {
	for {
		limited, cancel := context.WithTimeout(ctx, callTime)
		err := call(limited)
		if cancel(); err == nil || !passing(err) {
			return err
		} else if pause.For(ctx, 250*time.Millisecond) != nil {
			return fmt.Errorf("%w: Temporal does not answer: %v", ctx.Err(), err) //nolint:errorlint // one cause is enough to branch on
		}
	}
}

// sdkLog keeps the SDK's account of every poll and retry for the debug level. What matters, we say ourselves.
type sdkLog struct{ log *slog.Logger }

func (sdkLog) Debug(string, ...any)                 {}
func (sdkLog) Info(string, ...any)                  {}
func (l sdkLog) Warn(message string, pairs ...any)  { l.log.Debug("Temporal: "+message, pairs...) }
func (l sdkLog) Error(message string, pairs ...any) { l.log.Debug("Temporal: "+message, pairs...) }
