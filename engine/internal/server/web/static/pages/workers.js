import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, compact, count, moment, relative } from "../lib/format.js";
import { live } from "../ui/live.js";
import { badge, card, empty, heading } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** The load of a silent worker is not known. @param {(w: ClusterWorker) => string} text @returns {(w: ClusterWorker) => string} */
const load = (text) => (w) => (w.healthy ? text(w) : "–");

/** @type {Column<ClusterWorker>[]} */
const columns = [
  { title: "Worker", kind: "wrap", cell: (w) => [h("strong", "", w.name), h("small", "", w.healthy ? `${w.version}, started ${relative(w.started)}` : `Last heard ${moment(w.seen)}`)] },
  { title: "Site", cell: (w) => w.site || "–" },
  { title: "Health", cell: (w) => (w.healthy ? badge("Healthy", "good") : badge("Silent", "bad")) },
  { title: "Tasks", kind: "number", cell: load((w) => `${count(w.tasks)} of ${count(w.max_tasks)}`) },
  { title: "Rows a second", kind: "number minor", cell: load((w) => compact(w.rows_per_second)) },
  { title: "Bytes a second", kind: "number minor", cell: load((w) => bytes(w.bytes_per_second)) },
  { title: "Memory", kind: "number minor", cell: load((w) => bytes(w.memory_bytes)) },
];

/** @param {Workers} all */
function draw({ temporal, items }) {
  if (!temporal) return empty("This server has no cluster", "It runs its jobs itself. To send them to workers, start it with --temporal.");
  return items.length ? table(columns, items) : empty("No workers", `Runs wait until one starts: engine worker --temporal ${temporal}`);
}

/** @param {Visit} visit */
export function workersPage({ signal }) {
  return [heading("Workers", "The machines that run every tenant's jobs."), card("", live(signal, 2000, () => get("/workers", signal), draw).node)];
}
