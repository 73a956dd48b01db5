package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/server/client"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

// serverFlags are those of `engine run --server`.
type serverFlags struct {
	url, tokenFile string
	detach         bool
}

func (f *serverFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.url, "server", "", "run the job, with its plugins, on the server at `URL`; the token is MILLRACE_TOKEN")
	flags.StringVar(&f.tokenFile, "token-file", "", "with --server: read the token from `FILE`")
}

func (f *serverFlags) client(run *runFlags) (c client.Client, err error) {
	c = client.Client{URL: f.url, Token: os.Getenv("MILLRACE_TOKEN")}
	if f.tokenFile != "" {
		text, err := os.ReadFile(f.tokenFile)
		if c.Token = string(text); err != nil {
			return c, fmt.Errorf("--token-file: %w", err)
		}
	}
	address, err := url.Parse(f.url)
	switch c.Token = strings.TrimSpace(c.Token); {
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.User != nil:
		return c, errors.New("--server takes a URL such as http://127.0.0.1:7420")
	case c.Token == "":
		return c, errors.New("--server needs a token: set MILLRACE_TOKEN, or pass --token-file")
	case run.metrics != "" || run.summary != "text":
		return c, errors.New("--metrics and --summary are not for --server, which has its own /metrics and prints the usual summary")
	case f.detach && run.dirty+run.report != "":
		return c, errors.New("--dirty and --report need the run's end, which --detach does not wait for")
	}
	return c, nil
}

// submit saves the job on a server, as a new revision if it is there, and runs it.
func (f *serverFlags) submit(cmd *cobra.Command, a *app, run *runFlags, path string) error {
	ctx := cmd.Context()
	c, err := f.client(run)
	if err != nil {
		return usageError(err)
	}
	opts, err := run.options(cmd)
	if err != nil {
		return usageError(err)
	}
	s := submission{Client: c, app: a}
	if err := s.load(ctx, path, opts, run.plugins); err != nil {
		return refused(err)
	}
	saved, err := s.save(ctx)
	if err != nil {
		return refused(err)
	}
	var started model.Run
	options := model.RunOptions{Restart: s.spec.Progress.Restart, DryRun: s.spec.DryRun, UntilIdle: run.untilIdle, SkipLoadErrors: run.skipLoadErrors, SkipDDLErrors: run.skipDDLErrors}
	if err := c.Do(ctx, "POST /jobs/"+saved.ID+"/runs", model.RunInput{RunOptions: options}, &started); err != nil {
		return refused(err)
	}
	a.log.Info(fmt.Sprintf("revision %d of the job %s runs at %s/#/runs/%s", saved.Revision, saved.Name, strings.TrimRight(c.URL, "/"), started.ID))
	if f.detach {
		_, err := fmt.Fprintln(a.stdout, started.ID)
		return err
	}
	w := &watch{Client: c, app: a, run: started, spec: s.spec}
	return w.toEnd(ctx, run)
}

// refused gives what the server finds wrong with a call the exit status that it would have here.
func refused(err error) error {
	if refusal, ok := errors.AsType[*client.Error](err); ok && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, refusal.Status) {
		return usageError(fmt.Errorf("the server refuses: %w", err))
	}
	return err
}

type submission struct {
	client.Client
	*app
	spec  *job.Spec
	input model.JobInput
}

// load reads the job here, which finds the secrets and modules that it takes from this machine.
func (s *submission) load(ctx context.Context, path string, opts job.Options, plugins []string) error {
	sources, err := client.All[model.Datasource](ctx, s.Client, "/datasources", "")
	if err != nil {
		return err
	}
	def := model.Definition{Vars: maps.Clone(opts.Vars), Plugins: plugins, Modules: map[string]string{}, Settings: map[string]string{}}
	for _, key := range load.Settings() {
		if value, set := opts.Overrides[key]; set {
			def.Settings[key] = fmt.Sprint(value)
		} else if value := os.Getenv("MILLRACE_" + strings.ToUpper(key)); value != "" {
			def.Settings[key] = value
		}
	}
	opts.Named, opts.Vars = map[string]job.Endpoint{}, load.Occasion{Time: time.Now()}.Variables(opts.Vars)
	for _, d := range sources {
		opts.Named[d.Name] = job.Endpoint{URLs: append([]string{d.URL}, d.Standbys...), User: d.Username, Site: d.Site}
	}
	opts.OnSecret = func(origin, name, value string) { def.Vars[origin+":"+name] = value }
	name, raw, err := job.Read(ctx, path, s.stdin)
	if err == nil {
		// The server warns of the same things, in the run's log.
		var warnings []string
		if s.spec, warnings, err = job.Load(name, raw, opts); err != nil {
			_, err = s.loaded(nil, warnings, err)
		}
	}
	if err == nil {
		def.Text, err = job.Text(raw)
	}
	if err == nil && opts.Datasources != "" {
		if raw, err = os.ReadFile(opts.Datasources); err == nil {
			def.Datasources, err = job.Text(raw)
		}
	}
	if err != nil {
		return usageError(err)
	}
	s.input = model.JobInput{Name: cmp.Or(s.spec.Name, nameOnServer(name, s.spec)), Definition: def}
	if s.spec.DryRun { // or a schedule would run what was only being tried
		s.input.Name += " (dry run)"
	}
	// Loaded with no folder, it names its modules as the server will see them.
	opts.Secret = func(origin, name string) (string, error) { return def.Vars[origin+":"+name], nil }
	there, _, err := job.Load("-", []byte(def.Text), opts)
	if err != nil {
		return usageError(err)
	}
	return s.upload(ctx, there.AllPlugins())
}

// nameOnServer keeps two jobs called job.json apart, by their databases.
func nameOnServer(path string, spec *job.Spec) string {
	var places []string
	for _, e := range spec.Endpoints() {
		for _, u := range e.URLs {
			places = append(places, strings.TrimSpace(job.Redact(u)+" "+e.Site))
		}
	}
	slices.Sort(places)
	base := strings.Trim(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), "-")
	return fmt.Sprintf("%.100s-%.6s", cmp.Or(base, "job"), load.Digest([]byte(strings.Join(places, "\n"))))
}

func (s *submission) upload(ctx context.Context, there []*job.Plugin) error {
	for i, p := range s.spec.AllPlugins() {
		path, _, isModule := p.Module()
		use, _, _ := there[i].Module()
		if !isModule || s.input.Modules[use] != "" {
			continue
		}
		module, err := os.ReadFile(path)
		if err != nil {
			return usageError(fmt.Errorf("plugin %s: %w", p.Use, err))
		}
		var stored model.Plugin
		if err := s.Do(ctx, "POST /plugins?name="+load.PluginName(path), module, &stored); err != nil {
			return fmt.Errorf("plugin %s: %w", p.Use, err)
		}
		s.input.Modules[use] = stored.Digest
	}
	return nil
}

func (s *submission) save(ctx context.Context) (saved model.Job, err error) {
	var named model.Page[model.Job]
	if err := s.Do(ctx, "GET /jobs?name="+url.QueryEscape(s.input.Name), nil, &named); err != nil {
		return saved, err
	}
	route := "POST /jobs"
	for _, j := range named.Items {
		if route, s.input.Policy = "PUT /jobs/"+j.ID, j.Policy; j.LastRun != nil && !j.LastRun.State.Ended() {
			return saved, fmt.Errorf("the job %s is %s on the server, as run %s: wait for it, or stop it there", j.Name, j.LastRun.State, j.LastRun.ID)
		}
	}
	err = s.Do(ctx, route, s.input, &saved)
	return saved, err
}
