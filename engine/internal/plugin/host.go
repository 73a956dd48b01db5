// Package plugin runs WebAssembly plugins that nobody trusts.
//
// A [Host] loads each plugin of a job once. Each channel then makes a [Chain]
// of them, binds the schemas that it meets, and passes batches through.
// docs/sandbox.md states what a guest can and cannot do.
package plugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/plugin/builtin"
	"github.com/millrace-sync/millrace/engine/internal/suggest"
	"github.com/millrace-sync/millrace/hostabi"
)

// Options configure a [Host]. The zero value is ready to use.
type Options struct {
	// CacheDir keeps compiled modules between runs. If empty, it is
	// $MILLRACE_CACHE_DIR, or else millrace in the user's cache folder.
	// One that cannot be used draws a warning and costs only time.
	CacheDir string
	// Log receives what guests log and print. If nil, that is discarded.
	Log *slog.Logger
	// CompileTime and CompileMemoryBytes bound the compiling of one module.
	// 0 means a minute and 1 GiB.
	CompileTime        time.Duration
	CompileMemoryBytes int64
	// Copies has the file to read for each module that a job names by a path of another machine.
	Copies map[string]string
	// Allowance, if set, bounds all instances together.
	Allowance *Allowance
	// Unmetered leaves out the time and call-depth checks, so that a benchmark
	// can show what they cost. A guest can then freeze the process.
	Unmetered bool
}

// Host compiles modules and keeps them until it is closed.
// It is safe for concurrent use.
type Host struct {
	opts Options

	mu    sync.Mutex
	slots map[string]*slot // by digest; nil once closed
}

// slot holds a module's code, once some caller has compiled it.
type slot struct {
	turn chan struct{} // held to read or set code
	code *code
}

var errClosed = errors.New("used after it was closed")

// NewHost returns a Host, which does no work until a plugin is loaded.
// The program must call [RunCompilerIfChild].
func NewHost(opts Options) *Host {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	opts.CompileTime = cmp.Or(opts.CompileTime, time.Minute)
	opts.CompileMemoryBytes = cmp.Or(opts.CompileMemoryBytes, 1<<30)
	return &Host{opts: opts, slots: map[string]*slot{}}
}

// Close frees the compiled modules. Close every [Chain] first.
func (h *Host) Close(ctx context.Context) error {
	h.mu.Lock()
	slots := h.slots
	h.slots = nil
	h.mu.Unlock()
	var errs []error
	for _, s := range slots {
		s.turn <- struct{}{}
		if s.code != nil {
			errs = append(errs, s.code.close(ctx))
		}
		<-s.turn
	}
	return errors.Join(errs...)
}

// Module describes a module file.
type Module struct {
	ABIVersion int
	Size       int64
	// SHA256 is the file's digest in hex, as a job pins it.
	SHA256 string
	// Imports are written "module.name".
	Imports   []string
	Manifests []hostabi.Manifest
}

// Inspect describes a plugin's module, under its pin and limits but without its config.
// If spec picks one plugin of the module, Manifests has only that one.
func (h *Host) Inspect(ctx context.Context, spec job.Plugin) (*Module, error) {
	p, err := h.open(ctx, spec)
	if err != nil {
		return nil, named(spec.Use, err)
	}
	m := p.code.Module
	if p.source.pick != "" {
		picked, err := pick(m.Manifests, p.source)
		if err != nil {
			return nil, named(spec.Use, err)
		}
		m.Manifests = []hostabi.Manifest{picked}
	}
	return &m, nil
}

// Builtins describes the built-in plugins.
func (h *Host) Builtins(ctx context.Context) ([]hostabi.Manifest, error) {
	p, err := h.open(ctx, job.Plugin{Use: builtin.Names()[0]})
	if err != nil {
		return nil, err
	}
	return p.code.Manifests, nil
}

// Plugin is a compiled plugin with config that it has accepted.
// Any number of chains may use it at once.
type Plugin struct {
	name      string
	spec      job.Plugin // with every limit set
	source    source
	code      *code
	init      []byte // the request of ExportInit
	secrets   secrets
	log       *slog.Logger
	allowance *Allowance
	// warned has the hash of a warning that an instance gave while it was set up, in the slot that the hash picks.
	warned [256]atomic.Uint64
}

// Name returns the name that the plugin gives itself.
func (p *Plugin) Name() string { return p.name }

// Load reads, checks and compiles a plugin, and tries its config on an
// instance, so that whatever is wrong shows before any row moves.
func (h *Host) Load(ctx context.Context, spec job.Plugin) (*Plugin, error) {
	p, err := h.open(ctx, spec)
	if err == nil {
		err = p.configure(ctx)
	}
	if err != nil {
		return nil, named(spec.Use, err)
	}
	return p, nil
}

// open returns a Plugin that has its code, but is not yet chosen or configured.
func (h *Host) open(ctx context.Context, spec job.Plugin) (p *Plugin, err error) {
	if spec.Limits, err = withDefaults(spec.Limits); err != nil {
		return nil, err
	}
	p = &Plugin{name: spec.Use, spec: spec, source: locate(spec.Use, h.opts.Copies), log: h.opts.Log, allowance: h.opts.Allowance}
	wasm, digest, err := p.source.read(spec)
	if err != nil {
		return nil, err
	}
	s, err := h.slot(digest)
	if err != nil {
		return nil, err
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if p.code = s.code; p.code != nil {
		return p, nil
	}
	// A failure is not kept: it may be due to this caller's context or limits.
	if p.code, err = h.compile(ctx, wasm, digest); err != nil {
		return nil, err
	}
	if p.code.Manifests, err = p.describe(ctx); err != nil {
		return nil, errors.Join(err, p.code.close(ctx))
	}
	s.code = p.code
	return p, nil
}

func (h *Host) slot(digest string) (*slot, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.slots == nil {
		return nil, errClosed
	}
	if h.slots[digest] == nil {
		h.slots[digest] = &slot{turn: make(chan struct{}, 1)}
	}
	return h.slots[digest], nil
}

func (p *Plugin) describe(ctx context.Context) ([]hostabi.Manifest, error) {
	in, err := newInstance(ctx, p, newRelay(p))
	if err != nil {
		return nil, err
	}
	defer in.close(ctx)
	reply, err := in.control(ctx, hostabi.ExportDescribe, nil)
	if err != nil {
		return nil, err
	}
	manifests, err := hostabi.DecodeManifests(reply)
	if err != nil {
		return nil, p.replyError(err)
	}
	return manifests, checkManifests(manifests)
}

func (p *Plugin) configure(ctx context.Context) error {
	manifest, err := pick(p.code.Manifests, p.source)
	if err != nil {
		return err
	}
	settings, err := convertConfig(manifest.Keys, p.spec.Config)
	if err != nil {
		return err
	}
	p.name, p.secrets = manifest.Name, secretsOf(manifest.Keys, settings)
	p.init = hostabi.AppendInit(nil, hostabi.Init{Plugin: manifest.Name, Config: settings})
	in, err := p.start(ctx, newRelay(p))
	if err != nil {
		return err
	}
	in.close(ctx)
	return nil
}

// start returns a fresh instance that is ready to bind schemas.
func (p *Plugin) start(ctx context.Context, log *relay) (*instance, error) {
	in, err := newInstance(ctx, p, log)
	if err != nil {
		return nil, err
	}
	reply, err := in.control(ctx, hostabi.ExportInit, p.init)
	if err == nil {
		err = p.refusal(hostabi.DecodeOK(reply))
	}
	if err != nil {
		in.close(ctx)
		return nil, err
	}
	return in, nil
}

func pick(manifests []hostabi.Manifest, s source) (hostabi.Manifest, error) {
	var names []string
	for _, m := range manifests {
		if m.Name == s.pick || s.pick == "" && len(manifests) == 1 {
			return m, nil
		}
		names = append(names, m.Name)
	}
	list := strings.Join(names, ", ")
	if s.pick == "" {
		return hostabi.Manifest{}, configErrorf("the module holds several plugins (%s); pick one, as in %s#%s", list, s.path, names[0])
	}
	return hostabi.Manifest{}, configErrorf("the module has no plugin %q%s; it holds %s", s.pick, suggest.Hint(s.pick, names), list)
}
