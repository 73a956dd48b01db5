package web_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/millrace-sync/millrace/engine/internal/server/model"
)

func TestSignInWithAPassword(t *testing.T) {
	b, c := newTab(t), newTenant(t)
	c.create("/users", object{"name": "ada", "role": "viewer", "password": "first password"})
	b.do(chromedp.Navigate(service.URL + "/#/usage"))
	signIn := func(password string) {
		b.fill("Name", "ada")
		b.fill("Tenant", c.name)
		b.fill("Password", password)
		b.do(chromedp.KeyEvent(kb.Enter))
	}
	signIn("not the password")
	b.see("[role=alert]", "is wrong")
	b.look("sign-in")
	signIn("first password")
	b.see("h1", "Usage")

	b.until(`document.querySelector(".skip").focus(); return true`)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.until(`return document.activeElement.tagName === "MAIN" && location.hash === "#/usage"`)

	// A viewer is offered nothing that it may not do.
	for path, heading := range map[string]string{"/": "Overview", "/sources": "Data sources", "/alerts": "Alerts"} {
		b.open(path, heading)
		if offered := b.text(`all("main .button, [href='#/tokens'], [href='#/tenants']").map((e) => e.textContent)`); offered != "" {
			t.Errorf("%s offers a viewer %s", path, offered)
		}
	}
	b.open("/tokens", "Not allowed")
	b.open("/runs/none", "Not found")

	b.open("/account", "Account")
	b.click("Change password")
	b.fill("Current password", "first password")
	b.fill("New password", "second password")
	b.fill("The new password again", "second password")
	b.submit("Change")
	b.click("Sign out")
	b.see("h1", "Sign in")
	signIn("second password")
	b.see("h1", "Overview")
}

func TestTenantsAndTokens(t *testing.T) {
	b, name := newTab(t), "globex-"+rand.Text()[:4]
	secret := func() string {
		b.until(`return control("Token")?.value`)
		defer b.submit("Close")
		return b.text(`control("Token").value`)
	}
	b.signIn(service.First.Token)
	b.click("Workers")
	b.see(".empty", "has no cluster")
	b.click("Tenants")
	b.click("Add a tenant")
	b.fill("Name", name)
	b.fill("May connect to", "no such address")
	b.click("Quota")
	b.fill("Runs at once", "3")
	b.fill("Stored, MiB", "5")
	b.click("Add")
	b.see("[role=alert]", "allow")
	b.look("tenant-form")
	b.fill("May connect to", "127.0.0.1:3306")
	b.click("Add")
	admin := tenant{t, name, secret()}
	b.see("td", name)
	b.look("tenants")
	all := items[model.Tenant](operator(t), "/tenants")
	made := all[slices.IndexFunc(all, func(one model.Tenant) bool { return one.Name == name })]
	if made.Quota.Runs != 3 || made.Quota.StoredBytes != 5<<20 || !slices.Equal(made.Allow, []string{"127.0.0.1:3306"}) {
		t.Errorf("the tenant is %+v", made)
	}

	b.click("Sign out")
	b.signIn(admin.token)
	b.open("/tenants", "Not allowed")
	b.open("/usage", "Usage")
	b.see(".meter", "0 of 3")
	b.look("usage")
	b.open("/tokens", "Tokens")
	b.click("New token")
	b.fill("Name", "deploy")
	b.choose("Role", "Editor")
	b.click("Create")
	editor := tenant{t, name, secret()}
	var who model.Caller
	if editor.call("GET", "/me", nil, &who); who.Role != model.Editor || who.TenantName != name {
		t.Errorf("the token is of %+v", who)
	}
	b.until(`return !document.documentElement.outerHTML.includes(%s)`, editor.token)
	b.look("tokens")
	b.click("Revoke deploy")
	b.submit("Revoke")
	if status, _ := editor.try("GET", "/me", nil); status != http.StatusUnauthorized {
		t.Errorf("a revoked token gets %d", status)
	}

	b.open("/users", "Users")
	b.click("Add a user")
	b.fill("Name", "grace")
	b.fill("Password", "a long password")
	b.submit("Add")
	b.see("td", "grace")
	b.look("users")

	// A page of later entries pushes the revocation to the second.
	for i := range 25 {
		admin.create("/tokens", object{"name": fmt.Sprint("t", i), "role": "viewer"})
	}
	b.open("/audit", "Audit log")
	b.click("Next")
	b.see("td", "delete-token")
	b.look("audit")

	// The sign-in ends with its tenant.
	b.open("/", "Overview")
	b.look("overview-empty")
	operator(t).call("DELETE", "/tenants/"+made.ID, nil, nil)
	b.see("h1", "Sign in")
}

func TestWebhook(t *testing.T) {
	b, c := newTab(t), newTenant(t)
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer hook.Close()
	b.signIn(c.token)
	b.open("/alerts", "Alerts")
	b.click("Add a webhook")
	b.fill("Name", "on call")
	b.fill("URL", hook.URL+"/secret")
	b.submit("Add")
	b.click("Test")
	b.see(".toast", "has arrived")
	b.look("alerts")
	b.click("Delete on call")
	b.submit("Delete")
	b.see(".empty", "No webhooks")
}

// The other site differs only in its port, so the browser does send the cookie.
func TestCrossSiteFormIsRefused(t *testing.T) {
	b, c := newTab(t), newTenant(t)
	job := c.create("/jobs", object{"name": "stream", "text": "pipelines: [{from: {stream: {rows_per_channel: 1, columns: [{value: a}]}}, to: {stream: {}}}]"})
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%s/api/v1/jobs/%s/runs"><button>Send</button></form>`, service.URL, job)
	}))
	defer other.Close()
	b.mu.Lock()
	b.other = other.URL
	b.mu.Unlock()
	b.signIn(c.token)
	b.do(chromedp.Navigate(other.URL))
	b.click("Send")
	b.until(`return performance.getEntriesByType("navigation")[0].responseStatus === 403`)
	b.see("body", "cross-origin")
	if runs := items[model.Run](c, "/runs"); len(runs) > 0 {
		t.Fatalf("the form has started %+v", runs)
	}

	// The same sign-in does start it from the console.
	b.do(chromedp.Navigate(service.URL + "/#/jobs/" + job))
	b.click("Start")
	b.see(".heading .badge", "Done")
}
