import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { ask, show } from "../ui/dialog.js";
import { labelled, select } from "../ui/form.js";
import { button, card, empty, heading, toast } from "../ui/parts.js";
import { removeButton } from "../ui/remove.js";
import { editSource, probeResults, testSource } from "../ui/source.js";
import { list } from "../ui/table.js";

/** @param {Datasource} source @param {() => unknown} done */
function switchOver(source, done) {
  ask(`Switch ${source.name} to a standby`, [
    h("p", "", "The standby becomes the primary, and the pipelines that follow move to it. The old primary is set aside until you save the data source again, or switch back. The database itself is not promoted."),
    labelled("Standby", select("standby", source.standbys.map((url, i) => [String(i), url]))),
  ], "Switch", async (v) => {
    await call("POST", `/datasources/${source.id}/switch`, { standby: Number(v.standby) });
    toast(`Switched ${source.name}.`);
    await done();
  });
}

/** @param {Visit} visit */
export function sourcesPage({ signal }) {
  const refresh = () => region.refresh();
  /** @type {Column<Datasource>[]} */
  const columns = [
    { title: "Data source", kind: "wrap", cell: (d) => [h("strong", "", d.name), h("small", "mono", d.url), d.standbys.map((url, i) => h("small", "mono", `${i === d.aside ? "Set aside" : "Standby"}: ${url}`))] },
    { title: "Kind", kind: "minor", cell: (d) => ({ mysql: "MySQL", postgres: "PostgreSQL", oracle: "Oracle" })[d.kind] ?? d.kind },
    { title: "Site", kind: "minor", cell: (d) => d.site || "–" },
    { title: "User", kind: "minor", cell: (d) => d.username || "–" },
    { title: "Actions", kind: "actions", cell: (d) => may("editor") && [
      d.standbys.length > 0 && button("Switch", () => switchOver(d, refresh), "small"),
      button("Test", async () => show(`Test of ${d.name}`, probeResults(await testSource(d))), "small"),
      button("Edit", () => editSource(d, refresh), "small"),
      removeButton(d.name, "The server forgets its address and password. The database is not touched.", `/datasources/${d.id}`, refresh)] },
  ];
  /** @type {Region} */
  const region = list(signal, "/datasources", columns, () => empty("No data sources yet", "A data source is a MySQL, PostgreSQL or Oracle database that jobs can name."));
  return [heading("Data sources", "The databases that jobs read and write. Passwords are encrypted, and never shown.",
    may("editor") && button("Add a data source", () => editSource(undefined, refresh), "primary")), card("", region.node)];
}
