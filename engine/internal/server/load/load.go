// Package load turns what a tenant has stored into a task that can reach nothing else.
package load

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/confine"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
	"github.com/millrace-sync/millrace/engine/internal/task"
)

// Loader is safe for concurrent use.
type Loader struct {
	Store *store.Store
	// Scratch is a folder that is emptied at each start, and CacheDir keeps compiled plugins.
	Scratch, CacheDir string
	// Allow is where every tenant may connect.
	Allow []string

	mu sync.Mutex
	// files counts the jobs that use each file of Scratch.
	files   map[string]int
	reading Turns
}

// Job is a definition that has been loaded. Close frees its files.
type Job struct {
	Spec     *job.Spec
	Shape    model.Shape
	Warnings []string

	loader *Loader
	tenant string
	// names has what the job calls each of its files.
	names map[string]string
	// authorities has the certificates of the tenant's data sources, by the names that their URLs have for them.
	authorities map[string][]byte
	// secretKeys are those that its plugins declare, and secrets the values that its text gives them and its databases.
	secretKeys, secrets []string
}

// Problems are the error for a job that is wrong.
type Problems []model.Problem

func (all Problems) Error() string {
	lines := make([]string, len(all))
	for i, p := range all {
		if lines[i] = p.Message; p.Line > 0 {
			lines[i] = fmt.Sprintf("line %d, column %d: %s", p.Line, p.Column, p.Message)
		}
	}
	return strings.Join(lines, "\n")
}

func problem(format string, args ...any) error {
	return Problems{{Message: fmt.Sprintf(format, args...)}}
}

func problemsOf(err error) (all Problems) {
	for _, f := range job.Faults(task.FileName, err) {
		all = append(all, model.Problem(f))
	}
	return all
}

// Settings are the keys of [model.Definition.Settings].
func Settings() []string {
	return []string{"channels", "bytes_per_second", "records_per_second", "queue_bytes", "error_records", "error_fraction", "resume"}
}

// NewJob returns one with no Spec yet.
func (l *Loader) NewJob(tenant string) *Job {
	return &Job{loader: l, tenant: tenant, names: map[string]string{}, authorities: map[string][]byte{}, Warnings: []string{}, Shape: model.Shape{Datasources: []string{}, Pins: []model.Pin{}}}
}

// Load reads a definition, with its variables as they are at an occasion. A plugin that pins has stays at that version.
// Warnings are set even if it fails.
func (j *Job) Load(ctx context.Context, def model.Definition, pins []model.Pin, at Occasion) error {
	s := task.Source{Text: def.Text, Datasources: def.Datasources, Vars: at.Variables(def.Vars), Overrides: map[string]any{}}
	for key, value := range def.Settings {
		if !slices.Contains(Settings(), key) {
			return problem("there is no setting %q: there are %s", key, strings.Join(Settings(), ", "))
		}
		s.Overrides[key] = value
	}
	sources, err := j.loader.Store.Datasources.List(ctx, j.tenant, store.Query{})
	if err != nil {
		return err
	}
	return j.load(ctx, def, pins, sources, s, func(opts job.Options) (*job.Spec, []string, error) {
		return job.Load(task.FileName, []byte(def.Text), opts)
	})
}

// Look makes a job that reads the tables of a pattern, and is never run. server picks one of a group, or is -1.
func (j *Job) Look(ctx context.Context, source model.Datasource, server int, tables string, plugins []string) error {
	if server >= 0 {
		source.Aside = nil
	}
	return j.load(ctx, model.Definition{Plugins: plugins}, nil, []model.Datasource{source}, task.Source{}, func(opts job.Options) (*job.Spec, []string, error) {
		if e := opts.Named[source.Name]; server >= 0 && server < len(e.URLs) {
			e.URLs = e.URLs[server : server+1]
			opts.Named[source.Name] = e
		}
		return job.FromURLs(source.Name, source.Name, job.CopyOptions{Tables: []string{tables}, NoSnapshot: true}, opts)
	})
}

func (j *Job) load(ctx context.Context, def model.Definition, pins []model.Pin, sources []model.Datasource, s task.Source, parse func(job.Options) (*job.Spec, []string, error)) (err error) {
	for _, arg := range def.Plugins {
		p, err := job.ParsePlugin(arg)
		if err != nil {
			return problemsOf(err)
		}
		s.Plugins = append(s.Plugins, p)
	}
	if s.Named, err = j.endpoints(ctx, sources); err != nil {
		return err
	}
	if s.Text != "" {
		done, err := j.weigh(ctx, s)
		if err != nil {
			return err
		}
		defer done()
	}
	used := map[string]job.Endpoint{}
	spec, warnings, err := parse(s.Options(func(name string) { used[name] = s.Named[name] }))
	if j.Spec, j.Warnings = spec, append(j.Warnings, warnings...); err != nil {
		return problemsOf(err)
	} else if err := refuseFiles(spec); err != nil {
		return err
	}
	for _, e := range spec.Endpoints() {
		if nameOf(*e, used) == "" {
			j.noteSpellings(e.Secrets())
		}
	}
	maps.DeleteFunc(j.authorities, func(name string, _ []byte) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(used)), func(e job.Endpoint) bool { return strings.HasSuffix(e.URLs[0], name) })
	})
	j.describe(used)
	if err := j.resolvePlugins(ctx, def.Modules, pins); err != nil {
		return err
	}
	// Longest first, since one may be part of another.
	slices.SortFunc(j.secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	if j.secrets = slices.Compact(j.secrets); len(j.secrets) > mostSecrets {
		return problem("the job has more than %d different secrets: divide it, or use data sources", mostSecrets)
	} else if slices.Contains(j.secrets, model.Hidden) {
		return problem("a secret is still %s: that keeps an earlier one only on a line that is unchanged, so type it again, or use a data source", model.Hidden)
	}
	return nil
}

// refuseFiles goes by what is allowed, so a connector that is added later is refused until it is confined.
func refuseFiles(spec *job.Spec) error {
	allowed := []string{job.KindMySQL, job.KindPostgres, job.KindOracle, job.KindStream}
	for i, c := range spec.Copies {
		for _, kind := range []string{c.Reader.Kind, c.Writer.Kind} {
			if !slices.Contains(allowed, kind) {
				return problem("pipeline %d: a job on a server can use MySQL, PostgreSQL, Oracle and streams, and not %s, which could reach the server's files: run it with `engine run`", i+1, kind)
			}
		}
		if w := c.Writer.Stream; w != nil && w.Path+w.Name != "" || slices.ContainsFunc(c.Tables, func(r job.TableRule) bool { return r.Files != nil }) {
			return problem("pipeline %d: a job on a server cannot read or write the server's files: run it with `engine run`", i+1)
		}
	}
	return nil
}

func nameOf(e job.Endpoint, named map[string]job.Endpoint) string {
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if n := named[name]; slices.Equal(n.URLs, e.URLs) && n.Site == e.Site && (n.Password == "" && e.Password == "" || n.Password == e.Password) {
			return name
		}
	}
	return ""
}

// place is an address without its account and parameters.
func place(url string) string {
	url, _, _ = strings.Cut(job.Redact(url), "?")
	url = url[strings.LastIndexByte(url, '@')+1:]
	if _, rest, ok := strings.Cut(url, "//"); ok {
		return rest
	}
	return url
}

func (j *Job) describe(used map[string]job.Endpoint) {
	label := func(connections []job.Connection, name string) string {
		e := connections[0].Endpoint
		if name = cmp.Or(name, nameOf(e, used), place(e.URLs[0])); slices.Contains(e.URLs, j.Spec.Home) && !job.Apart(e.Site, j.Spec.HomeSite) {
			j.Shape.Home = name
		}
		if len(connections) > 1 {
			return fmt.Sprintf("%s and %d more", name, len(connections)-1)
		}
		return name
	}
	for _, c := range j.Spec.Copies {
		link, follow := model.Link{From: c.Reader.Kind, To: c.Writer.Kind, Follow: c.Follow != nil}, cmp.Or(c.Follow, &job.Follow{})
		if c.Reader.SQL != nil {
			link.From = label(c.Reader.SQL.Connections, follow.SourceName)
		}
		if c.Writer.SQL != nil {
			link.To = label(c.Writer.SQL.Connections, follow.TargetName)
		}
		j.Shape.Links = append(j.Shape.Links, link)
	}
	j.Shape.Follows, j.Shape.Prints, j.Shape.Channels = j.Spec.Follows(), j.Spec.Prints(), channels(j.Spec)
	j.Shape.Datasources = slices.AppendSeq(j.Shape.Datasources, maps.Keys(used))
	slices.Sort(j.Shape.Datasources)
}

// Digest is the SHA-256 of a module, in hex.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// File lets the job's task read some content. Its path depends on nothing else, since stored progress may hold it.
func (j *Job) File(name string, content []byte) (string, error) {
	l := j.loader
	path := filepath.Join(l.Scratch, Digest(content))
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, held := j.names[path]; held {
		return path, nil
	}
	if l.files[path] == 0 {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return "", err
		}
	}
	if l.files == nil {
		l.files = map[string]int{}
	}
	l.files[path]++
	j.names[path] = name
	return path, nil
}

// Close is for when the job's task has ended.
func (j *Job) Close() {
	l := j.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	for path := range j.names {
		if l.files[path]--; l.files[path] == 0 {
			delete(l.files, path)
			_ = os.Remove(path) // or the next start does
		}
	}
	j.names = nil
}

// Rules returns where a tenant may connect.
func (l *Loader) Rules(t *model.Tenant) (confine.Rules, error) {
	return confine.ParseRules(slices.Concat(l.Allow, t.Allow))
}

// Request returns a task for the job, within the tenant's quota.
func (j *Job) Request(ctx context.Context, kind task.Kind) (r task.Request, err error) {
	t, err := j.loader.Store.Tenants.Get(ctx, store.Root, j.tenant)
	if err != nil {
		return r, err
	}
	r = task.Request{
		Kind: kind, Spec: j.Spec, CacheDir: j.loader.CacheDir, Names: maps.Clone(j.names), Rates: task.Rates{PluginCores: t.Quota.PluginCores},
		Limits: task.Limits{MemoryBytes: t.Quota.RunMemoryBytes, PluginMemoryBytes: t.Quota.PluginMemoryBytes / int64(t.Quota.Runs)},
	}
	r.Policy.Files, r.Files = slices.Collect(maps.Keys(j.names)), j.authorities
	for name := range r.Files {
		r.Names[name] = "the data source's ca"
	}
	if r.Policy.Allow, err = j.loader.Rules(t); j.Spec != nil {
		err = errors.Join(err, j.fit(t.Quota))
	}
	return r, err
}
