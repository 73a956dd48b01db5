package web_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/millrace-sync/millrace/engine/internal/plugin/wasmtest"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
	"github.com/millrace-sync/millrace/hostabi"
)

// renaming returns a module with fixed replies, which gives its one column of text another name.
func renaming(to string) []byte {
	m := wasmtest.Module{Pages: 2, Funcs: []wasmtest.Func{
		{Name: "millrace_abi_v1", Type: ":"},
		{Name: hostabi.ExportReserve, Type: "i:i", Code: wasmtest.I32(64 << 10)},
	}}
	reply := func(export string, body []byte) {
		m.Funcs = append(m.Funcs, wasmtest.Func{Name: export, Type: "i:I", Code: wasmtest.I64(int64(len(m.Data))<<32 | int64(len(body)))})
		m.Data += string(body)
	}
	reply(hostabi.ExportDescribe, hostabi.AppendManifests(nil, []hostabi.Manifest{{Name: "rename", Keys: []hostabi.Key{{Name: "salt", Type: hostabi.KeyString, Secret: true}}}}))
	reply(hostabi.ExportInit, hostabi.AppendOK(nil))
	reply(hostabi.ExportRelease, hostabi.AppendOK(nil))
	reply(hostabi.ExportBind, hostabi.AppendBinding(nil, hostabi.Binding{Outputs: []hostabi.Output{{Field: hostabi.Field{Name: to, Type: hostabi.String}}}}))
	reply(hostabi.ExportProcess, hostabi.AppendResult(nil, &hostabi.Result{}))
	return m.Bytes()
}

func TestUploadedPlugin(t *testing.T) {
	b, c, pair := newTab(t), newTenant(t), pairs.Get(t, testdb.MariaDB)
	c.source("a", pair.Source, people)
	target := c.source("b", pair.Target)
	upload := func(module []byte) {
		path := filepath.Join(t.TempDir(), "kit.wasm")
		if err := os.WriteFile(path, module, 0o600); err != nil {
			t.Fatal(err)
		}
		b.click("Upload a plugin")
		b.until(`return control("Module")`)
		b.do(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{path}))
		b.until(`return control("Name").value === "kit"`)
		b.submit("Upload")
	}
	b.signIn(c.token)
	b.click("New job")
	b.choose("Source", "a")
	b.choose("Target", "b")
	b.click("Continue")
	b.tick("people")
	b.click("Continue")
	upload(renaming("first"))
	b.click("Add a plugin")
	b.choose("Plugin", "kit")
	b.tick("email")
	b.fill("salt", "hunter2-secret")
	b.submit("Add")
	b.see(".after th", "first")
	b.click("Add a plugin")
	b.choose("Plugin", "dx_filter")
	b.fill("column", "name")
	b.fill("paras", "=,Grace")
	b.submit("Add")
	b.see(".after tr:nth-child(2)", "Filtered out")
	b.click("Continue")
	b.see("pre", `salt: "***"`)
	b.click("Save for later")
	b.see(".facts", "kit@1")

	b.open("/plugins", "Plugins")
	upload(renaming("second"))
	b.see("td", items[model.Plugin](c, "/plugins")[0].Digest[:12])
	b.look("plugins")
	b.click("Keys")
	b.see("td", "string, secret")
	b.look("plugin-keys")
	b.submit("Close")
	b.click("Delete kit@1")
	b.click("Delete")
	b.see("[role=alert]", "uses it")
	b.submit("Cancel")

	b.click("Overview")
	b.click("a to b")
	b.click("Move")
	b.choose("Version", "2")
	b.submit("Move")
	b.see(".facts", "kit@2")
	b.click("Dry run")
	b.see("[aria-label=Output]", "people")
	b.see(".heading .badge", "Done")
	target.Expect("SHOW TABLES")
	b.click("Open the job")
	b.click("Start")
	b.see("h1", "Run of a to b")
	b.see(".heading .badge", "Done")
	target.Expect("SELECT second FROM people ORDER BY id", "ada@example.com", "edsger@example.com")
}

func TestStandby(t *testing.T) {
	b, c, pair := newTab(t), newTenant(t), pairs.Get(t, testdb.MariaDB)
	primary, standby := pair.Source.NewDatabase(t), pair.Target.NewDatabase(t)
	c.create("/datasources", object{"name": "shop", "url": primary.URL()})
	b.signIn(c.token)
	b.open("/sources", "Data sources")
	b.click("Edit")
	b.click("Standbys, site and TLS")
	b.fill("Standbys", standby.URL())
	b.submit("Save")
	b.click("Test")
	b.until(`return all(".badge").filter((e) => e.textContent === "Connected").length === 2`)
	b.submit("Close")
	b.click("Switch")
	b.submit("Switch")
	b.until(`const [first, second] = all("td small").map((e) => e.textContent); return first.endsWith(%s) && second.startsWith("Set aside") && second.endsWith(%s)`, standby.Name, primary.Name)
}
