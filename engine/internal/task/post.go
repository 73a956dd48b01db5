package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/channel"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/link"
	"github.com/millrace-sync/millrace/engine/internal/peer"
)

// Role is what a process does for a run on a cluster.
type Role string

// The roles. Temporal picks the owner, and that starts the others.
const (
	Owner Role = ""
	// A Hand takes splits, at the site of the process that has asked for it.
	Hand Role = "hand"
	// A Deputy runs the pipelines whose targets are at its site.
	Deputy Role = "deputy"
	// A Link reads the sources that are at its site.
	Link Role = "link"
)

// Post is a process's place in a cluster.
type Post struct {
	Role Role
	// Shelf is where Temporal has the run's modules, and Modules has the digest for each path that the job names.
	Shelf   string
	Modules map[string]string
	Token   *connector.Token
	// Patience is how long another worker may be silent.
	Patience time.Duration
	// Alone keeps it from asking for hands.
	Alone bool

	// Began is when the run did, and Before is what its earlier attempts have done. Only an owner has them.
	Began  time.Time
	Before *Figures

	// Host is set by each worker for itself.
	Host
}

// Host is what a process knows of its worker.
type Host struct {
	// ID is that of its [peer.Card].
	ID       string
	Identity peer.Identity
	// ModuleDir has a file for each digest.
	ModuleDir string
	// Socket is where a process that assists another finds it, once it has sent the Ticket.
	Socket, Ticket string
	Surroundings
}

// Surroundings change while a process runs.
type Surroundings struct {
	// Peers are the workers that are well.
	Peers []peer.Card
	// Pace is the process's share of its worker's own rates.
	Pace Rates
}

// Load is what one process has put through so far, and its memory now.
type Load struct{ Rows, Bytes, MemoryBytes int64 }

func (p *Post) copies() map[string]string {
	files := map[string]string{}
	for path, digest := range p.Modules {
		files[path] = filepath.Join(p.ModuleDir, digest)
	}
	return files
}

// pace counts what passes it.
type pace struct {
	*channel.Throttle
	rows, bytes atomic.Int64
}

func (p *pace) Wait(ctx context.Context, rows, bytes int) error {
	err := p.Throttle.Wait(ctx, rows, bytes)
	p.rows.Add(int64(rows))
	p.bytes.Add(int64(bytes))
	return err
}

// takePost gives the job what it has on a cluster.
func (c *child) takePost() {
	p := c.Post
	c.pace.Throttle = channel.NewThrottle(0, 0)
	c.setSurroundings(&p.Surroundings)
	c.links = link.New(p.Identity.Site, c.reach, c.log)
	c.options.Cluster = bulk.Cluster{Token: p.Token, Sites: c.links, Folders: c.links, Pace: &c.pace, Board: crew.NewBoard(c.mine, nil)}
	if !p.Alone {
		c.options.Crew = finder{c}
	}
	if c.Caller != nil {
		c.options.Workers = c.Caller.Workers
	}
	if c.Kind == Run {
		// One throttle then serves every pipeline, at every site.
		speed := &c.Spec.Speed
		if speed.RecordsPerSecond+speed.BytesPerSecond > 0 {
			c.options.Throttle = channel.NewThrottle(speed.RecordsPerSecond, speed.BytesPerSecond).Under(c.throttle)
		}
		speed.RecordsPerSecond, speed.BytesPerSecond = 0, 0
	}
	if slices.ContainsFunc(c.Spec.Copies, func(c job.Copy) bool { return c.Writer.OnDisk() && !c.Writer.Database() }) {
		c.options.AtStage = func(s bulk.Stage) {
			if s == bulk.BeforeFinish {
				c.final()
			}
		}
	}
	go func() {
		for range time.Tick(Beat) {
			_, plugins := c.allowance.Used()
			c.sayTo(c.parent, Event{Load: &Load{c.pace.rows.Load(), c.pace.bytes.Load(), memoryInUse() + plugins}})
		}
	}()
}

// final is for before what no token can fence. On a cluster, it returns only while the run is this attempt's, which it then stays.
func (c *child) final() {
	if c.Post != nil {
		c.sync(Event{Sync: true, Final: true})
	}
}

func (c *child) tellTraffic() {
	if c.links == nil {
		return
	} else if raw, sent := c.links.Traffic(); sent > 0 {
		c.log.Info(fmt.Sprintf("%s have come from other sites, compressed to %s", humanize.IBytes(uint64(raw)), humanize.IBytes(uint64(sent))))
	}
}

func (c *child) setSurroundings(s *Surroundings) {
	c.peers.Store(&s.Peers)
	c.pace.SetRates(s.Pace.Rows, s.Pace.Bytes)
}

// mine reports whether a pipeline runs at this process's site.
func (c *child) mine(pipeline job.Copy) bool {
	sites, site := c.Spec.Sites(), pipeline.Site()
	if len(sites) == 0 {
		return true
	} else if site == "" {
		site = sites[0]
	}
	return site == c.Post.Identity.Site
}

// checkDir keeps a job's files from being sought, or made, in a folder that goes with the task.
func (c *child) checkDir() error {
	if c.Caller == nil || !slices.ContainsFunc(c.Spec.Copies, func(p job.Copy) bool {
		return c.mine(p) && (p.Reader.OnDisk() && !c.options.Sites.Far(p.Reader.Site()) || p.Writer.OnDisk() || p.Carries())
	}) {
		return nil
	}
	if _, err := os.Stat(c.Caller.Dir); errors.Is(err, os.ErrNotExist) {
		return faulty{fmt.Errorf("the job names files, which its worker reads and writes, and that has no folder %s: start it from a folder that the workers have too", c.Caller.Dir)}
	}
	return nil
}
