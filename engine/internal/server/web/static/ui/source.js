// A data source's form, and the result of its test.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { lines, plural } from "../lib/format.js";
import { ask } from "./dialog.js";
import { area, field, pair } from "./form.js";
import { badge } from "./parts.js";

/** @param {Datasource | undefined} old the one to change, if any @param {(saved: Datasource) => unknown} done */
export function editSource(old, done) {
  ask(old ? `Edit ${old.name}` : "Add a data source", [
    field("Name", "name", { required: true, value: old?.name, placeholder: "shop" }, "What jobs call it: letters, digits, _, . and -"),
    field("URL", "url", { required: true, value: old?.url, class: "mono", placeholder: "mysql://db1:3306/shop" }, "mysql://, postgres:// or oracle://, or a JDBC URL."),
    pair(field("User", "username", { value: old?.username }),
      field("Password", "password", { type: "password", autocomplete: "new-password", placeholder: old?.has_password ? "Unchanged" : null })),
    h("details", { open: Boolean(old?.standbys.length || old?.ca || old?.site) }, h("summary", "", "Standbys, site and TLS"), h("div", "stack",
      area("Standbys", "standbys", old?.standbys.join("\n") ?? "", "One URL a line."),
      field("Site", "site", { value: old?.site, placeholder: "eu-west" }, "On a cluster, the workers of this site connect to it."),
      area("Certificate authority", "ca", old?.ca ?? "", "As PEM. The database's certificate is checked against it."))),
  ], "Save", async (v) => {
    const ca = v.ca.trim() === old?.ca?.trim() ? old.ca : v.ca;
    const body = { name: v.name, url: v.url, username: v.username, password: v.password || undefined, standbys: lines(v.standbys), site: v.site.trim(), ca };
    done(await (old ? call("PUT", `/datasources/${old.id}`, body) : call("POST", "/datasources", body)));
  });
}

/** @param {Datasource} source @returns {Promise<Probe[]>} */
export const testSource = async (source) => (await call("POST", `/datasources/${source.id}/test`)).items;

/** @param {Probe[]} probes */
export function probeResults(probes) {
  return probes.map((p, i) => h("div", "probe",
    h("code", "", i ? `Standby: ${p.url}` : p.url),
    h("div", "actions", p.error ? badge("Cannot connect", "bad")
      : [badge("Connected", "good"), p.can_follow ? badge("Can be followed", "good") : badge("Cannot be followed", "warn"), h("small", "", plural(p.tables, "table"))]),
    h("small", "", p.error ?? p.cannot_follow)));
}
