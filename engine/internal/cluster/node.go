package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/millrace-sync/millrace/engine/internal/peer"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// WorkerConfig is the flags of `engine worker`.
type WorkerConfig struct {
	// Name is "" for the machine's and the process's.
	Name, Site string
	// Listen is "" for a free port of the address by which it reaches Temporal. Advertise is "" for where it listens.
	Listen, Advertise, Public string
	// Bundle is its site's certificate, or nil.
	Bundle []byte
	// Data is "" for a folder in the user's cache.
	Data     string
	MaxTasks int
	// Pace holds all its tasks together.
	Pace task.Rates
}

// node is this process as a worker.
type node struct {
	*Client
	options  WorkerConfig
	identity peer.Identity
	dirs     folders
	// leaving ends when it is asked to stop, and lasting when it will wait no longer for Temporal.
	leaving, lasting context.Context
	// card has what never changes.
	card peer.Card

	mu        sync.Mutex
	processes map[*process]bool
	peers     []peer.Card
	// seats counts its tasks, from before they have a process.
	seats int
	// rows and bytes count what its processes have put through.
	rows, bytes int64
}

// leaveTime is how long a worker that is asked to stop waits for its tasks, and then for Temporal.
const leaveTime = grace + 5*time.Second

// Work is a worker until ctx ends. It then hands its runs over.
func (c *Client) Work(ctx context.Context, options WorkerConfig) error {
	n := &node{Client: c, options: options, processes: map[*process]bool{}}
	n.identity = peer.Identity{Site: options.Site, Version: c.config.Version, Secret: c.key.derive("peers"), Bundle: options.Bundle}
	err := n.checkBundle()
	if err != nil {
		return err
	} else if n.dirs, err = openFolders(options.Data, c.log); err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	defer n.dirs.close()
	listener, err := n.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	var leave, giveUp context.CancelFunc
	n.leaving, leave = context.WithCancel(context.Background())
	n.lasting, giveUp = context.WithCancel(context.Background())
	defer giveUp()
	fatal := make(chan error, 2)
	pollers, err := n.poll(func(err error) { fatal <- err })
	var serving sync.WaitGroup
	if err == nil {
		serving.Go(func() { n.accept(listener) })
		serving.Go(n.attend)
		serving.Go(n.lookAround)
		select {
		case <-ctx.Done():
			c.log.Info("handing over, and stopping")
		case err = <-fatal:
		}
	}
	defer time.AfterFunc(leaveTime, giveUp).Stop()
	// It must have ceased to poll before its runs come free, or it might get them back.
	for _, p := range pollers {
		serving.Go(p.Stop)
	}
	time.Sleep(100 * time.Millisecond)
	leave()
	_ = listener.Close() // which ends accept
	serving.Wait()
	return err
}

func (n *node) checkBundle() error {
	if n.identity.Bundle == nil {
		return nil
	}
	expires, err := n.identity.CheckBundle()
	if err != nil {
		return fmt.Errorf("--certificate: %w", err)
	} else if time.Until(expires) < 30*24*time.Hour {
		n.log.Warn(fmt.Sprintf("the site's certificate expires on %s: make another with `engine certs`", expires.Format(time.DateOnly)))
	}
	return nil
}

// listen also makes its card.
func (n *node) listen() (net.Listener, error) {
	o := n.options
	// No packet is sent: this only asks which address would be used.
	route, err := net.Dial("udp", n.config.Address)
	host := "127.0.0.1"
	if err == nil {
		host = route.LocalAddr().(*net.UDPAddr).IP.String()
		_ = route.Close()
	}
	listener, err := net.Listen("tcp", cmp.Or(o.Listen, net.JoinHostPort(host, "0")))
	if err != nil {
		return nil, fmt.Errorf("--listen takes a free address, such as :7421: %w", err)
	}
	at := listener.Addr().(*net.TCPAddr)
	if !at.IP.IsUnspecified() {
		host = at.IP.String()
	}
	withPort := func(address string) string {
		if _, _, err := net.SplitHostPort(address); err == nil || address == "" {
			return address
		}
		return net.JoinHostPort(strings.Trim(address, "[]"), fmt.Sprint(at.Port))
	}
	machine, _ := os.Hostname() // without one, the process's number will do
	name := cmp.Or(o.Name, fmt.Sprint(machine, "-", os.Getpid()))
	n.card = peer.Card{
		ID: name + "@" + strings.ToLower(rand.Text()[:6]), Name: name, Site: o.Site, Version: n.config.Version,
		Private: withPort(cmp.Or(o.Advertise, host)), Public: withPort(o.Public), Started: time.Now().UTC(), MaxTasks: o.MaxTasks,
	}
	return listener, nil
}

// poll takes the runs of no site, and those of its own.
func (n *node) poll(fatal func(error)) (pollers []worker.Worker, err error) {
	// A history is a few events, and a worker that kept one would be waited for when it is gone.
	worker.SetStickyWorkflowCacheSize(0)
	for _, site := range slices.Compact([]string{"", n.options.Site}) {
		// Each poll of a frozen worker costs a run one heartbeat timeout, so there is only one.
		w := worker.New(n.temporal, n.queue(site), worker.Options{
			Identity: n.card.ID, MaxConcurrentActivityTaskPollers: 1, MaxConcurrentWorkflowTaskPollers: 2, DisableWorkflowWorker: site != "",
			MaxConcurrentActivityExecutionSize: math.MaxInt16, WorkerStopTimeout: leaveTime, OnFatalError: fatal, DeadlockDetectionTimeout: workflowTaskTime,
		})
		if site == "" {
			register(w)
		}
		for name, function := range map[string]any{
			surveyActivity: n.attempt, ownActivity: n.attempt, fenceActivity: n.attempt, tidyActivity: n.tidy, presenceActivity: func() error { return activity.ErrResultPending },
		} {
			w.RegisterActivityWithOptions(function, activity.RegisterOptions{Name: name})
		}
		if err := w.Start(); err != nil {
			return pollers, fmt.Errorf("poll Temporal: %w", err)
		}
		pollers = append(pollers, w)
	}
	return pollers, nil
}

func register(r interface {
	RegisterWorkflowWithOptions(any, workflow.RegisterOptions)
},
) {
	r.RegisterWorkflowWithOptions(runWorkflow, workflow.RegisterOptions{Name: runType})
	r.RegisterWorkflowWithOptions(presenceWorkflow, workflow.RegisterOptions{Name: presenceType})
}
