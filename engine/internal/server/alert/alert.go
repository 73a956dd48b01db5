// Package alert tells webhooks of jobs that have failed, lag or are stuck.
//
// It compares what is wrong now with what each webhook was last told. So no notice is lost to a restart, and none is repeated within its mute.
package alert

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/server/dispatch"
	"github.com/millrace-sync/millrace/engine/internal/server/load"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

const (
	noticeVersion = 1
	lookGap       = time.Second
	sendTime      = 10 * time.Second
	// retryGap follows a notice that did not arrive.
	retryGap = 10 * time.Second
)

// Watcher sends the notices.
type Watcher struct {
	Loader     *load.Loader
	Dispatcher *dispatch.Dispatcher
	Log        *slog.Logger
}

// Run is for the server that leads, and works until ctx ends. Each webhook has its own goroutine while it is seen to, so a slow one delays no other.
func (w Watcher) Run(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	var busy sync.Map
	for pause.For(ctx, lookGap) == nil {
		hooks, err := w.Loader.Store.Webhooks.Everyones(ctx, "")
		w.complain(ctx, err)
		for _, hook := range hooks {
			if _, is := busy.LoadOrStore(hook.ID, true); is {
				continue
			}
			sending.Go(func() {
				defer busy.Delete(hook.ID)
				if err := w.update(ctx, &hook); errors.As(err, new(undelivered)) {
					_ = pause.For(ctx, retryGap)
				} else if !errors.Is(err, store.ErrNotFound) {
					w.complain(ctx, err)
				}
			})
		}
	}
}

func (w Watcher) complain(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		w.Log.Error("see to alerts: " + err.Error())
	}
}

type trouble struct {
	model.Alert
	run string
}

func (w Watcher) troubles(ctx context.Context, hook *model.Webhook) (all []trouble, err error) {
	add := func(job, name, run, kind, message string) {
		all = append(all, trouble{model.Alert{Webhook: hook.ID, Job: job, JobName: name, Kind: kind, Message: message}, run})
	}
	jobs, err := w.Loader.Store.Jobs.List(ctx, hook.Tenant, store.Query{})
	for _, j := range jobs {
		if j.Failure != "" {
			add(j.ID, j.Name, "", "failure", fmt.Sprintf("has failed: %.1000s", j.Failure))
		}
	}
	for _, a := range w.Dispatcher.Active(hook.Tenant) {
		if a.Kind != model.KindRun {
			continue
		}
		if lag := a.Progress.LagSeconds; hook.LagSeconds > 0 && lag > hook.LagSeconds {
			add(a.Job, a.JobName, a.ID, "lag", fmt.Sprintf("is %.0f seconds behind its source", lag))
		}
		if hook.StuckSeconds > 0 && a.Still.Seconds() > hook.StuckSeconds {
			add(a.Job, a.JobName, a.ID, "stuck", fmt.Sprintf("has work to do, and has not got on for %.0f seconds", a.Still.Seconds()))
		}
	}
	return all, err
}

func (w Watcher) update(ctx context.Context, hook *model.Webhook) error {
	alerts := w.Loader.Store.Alerts
	troubles, err := w.troubles(ctx, hook)
	if err != nil {
		return err
	}
	told, err := alerts.List(ctx, hook.Tenant, store.Query{Parent: hook.ID})
	if err != nil {
		return err
	}
	for _, t := range troubles {
		if at := slices.IndexFunc(told, func(a model.Alert) bool { return a.Job == t.Job && a.Kind == t.Kind }); at >= 0 {
			t.Meta, t.Sent = told[at].Meta, told[at].Sent
			told = slices.Delete(told, at, at+1)
		}
		if time.Since(t.Sent).Seconds() < hook.MuteSeconds {
			continue
		}
		t.Sent = time.Now().UTC()
		err := w.Send(ctx, hook, model.Notice{Status: "firing", Kind: t.Kind, Job: t.Job, JobName: t.JobName, Run: t.run, Text: "job " + t.JobName + " " + t.Message})
		if err == nil && t.ID == "" {
			err = alerts.Insert(ctx, hook.Tenant, &t.Alert, nil)
		} else if err == nil {
			err = alerts.Put(ctx, &t.Alert)
		}
		if err != nil {
			return err
		}
	}
	for _, a := range told {
		if err := w.resolve(ctx, hook, a); err != nil {
			return err
		}
	}
	return nil
}

func (w Watcher) resolve(ctx context.Context, hook *model.Webhook, a model.Alert) error {
	unfinished, err := w.Dispatcher.Unfinished(ctx, hook.Tenant)
	if err != nil {
		return err
	}
	text := "has recovered from its " + map[string]string{"failure": "failure", "lag": "lag", "stuck": "standstill"}[a.Kind]
	at := slices.IndexFunc(unfinished, func(r model.Run) bool { return r.Job == a.Job && r.Kind == model.KindRun })
	if _, err := w.Loader.Store.Jobs.Get(ctx, hook.Tenant, a.Job); errors.Is(err, store.ErrNotFound) {
		text = "has been deleted"
	} else if a.Kind != "failure" && at < 0 {
		text = "is no longer running"
	} else if a.Kind != "failure" && !slices.ContainsFunc(w.Dispatcher.Active(hook.Tenant), func(r dispatch.Active) bool { return r.Job == a.Job && r.Moving }) {
		return nil // a run that is starting again has yet to show how it does
	}
	if err := w.Send(ctx, hook, model.Notice{Status: "resolved", Kind: a.Kind, Job: a.Job, JobName: a.JobName, Text: "job " + a.JobName + " " + text}); err != nil {
		return err
	}
	return w.Loader.Store.Alerts.Delete(ctx, hook.Tenant, a.ID)
}

// undelivered is the error for a notice that did not arrive.
type undelivered struct{ error }

// Send posts a notice, and leaves in the webhook's Failure why it did not arrive.
func (w Watcher) Send(ctx context.Context, hook *model.Webhook, n model.Notice) error {
	s := w.Loader.Store
	tenant, err := s.Tenants.Get(ctx, store.Root, hook.Tenant)
	if err != nil {
		return err
	}
	rules, err := w.Loader.Rules(tenant)
	var address string
	if err := errors.Join(err, s.Webhooks.Secret(ctx, hook, &address)); err != nil {
		return err
	}
	if err := s.Confirm(ctx); err != nil {
		return err
	}
	n.Version, n.Tenant, n.Time, n.Text = noticeVersion, tenant.Name, time.Now().UTC(), "Millrace: "+n.Text
	// No proxy and no redirect, so that the address which is checked is the one that gets the notice.
	client := &http.Client{
		Transport: &http.Transport{DialContext: rules.Dial, DisableKeepAlives: true}, Timeout: sendTime,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	failure := post(ctx, client, address, n)
	if hook.Failure = ""; failure != nil {
		hook.Failure = failure.Error()
	}
	if _, err := s.Webhooks.Update(ctx, hook.Tenant, hook.ID, nil, func(h *model.Webhook) error { h.Failure = hook.Failure; return nil }); err != nil || failure == nil {
		return err
	}
	return undelivered{failure}
}

// post leaves the URL, which is a secret, and the answer's body out of its error.
func post(ctx context.Context, client *http.Client, address string, n model.Notice) error {
	body, _ := json.Marshal(n) // it has nothing that cannot be written
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it has answered with status %d", response.StatusCode)
	}
	return nil
}
