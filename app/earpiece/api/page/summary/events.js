// What happened to each model's requests: failures by cause, and changes, fallbacks and flags.

import { samplesLink } from "../base/address.js";
import { count } from "../base/numbers.js";
import { card, link, table } from "../base/parts.js";

// One row for each name in `totals`, and each model that has it. `group` is the key in /stats.
function rowsOf(run, group, param) {
  return Object.entries(run.stats.requests_by_model).flatMap(([model, own]) =>
    Object.entries(own[group] ?? {}).map(([name, requests]) => ({ name, model, requests, of: own.total, filters: { model, [param]: name } })));
}

function eventTable(run, title, rows) {
  return table([
    { title, text: true, cell: ({ name, filters }) => link(samplesLink(filters), name) },
    { title: "Model", text: true, cell: ({ model }) => (model ? run.label(model) : "none named") },
    { title: "Requests", cell: ({ requests, of }) => (of ? `${count(requests)} of ${count(of)}` : count(requests)) },
  ], rows, ({ filters }) => JSON.stringify(filters));
}

export function failures(run) {
  const rows = rowsOf(run, "errors", "error").sort((a, b) => b.requests - a.requests);
  const unnamed = run.stats.requests.failed - rows.reduce((sum, row) => sum + row.requests, 0);
  if (unnamed > 0) rows.push({ name: "unreadable, or sent with no model", requests: unnamed, filters: { flag: "no_model", outcome: ["failed", "hung_up"] } });
  return rows.length > 0 && card("failures", "Failures, by cause", eventTable(run, "Cause", rows));
}

export function changes(run) {
  const flags = rowsOf(run, "flags", "flag").map((row) => ({ ...row, name: `flag: ${row.name}` }));
  const fallbacks = rowsOf(run, "fallbacks", "fallback_from").map((row) => ({ ...row, name: `fallback for ${run.short(row.name)}` }));
  const others = rowsOf(run, "changes", "change").filter(({ name }) => !(name.startsWith("fallback:") && fallbacks.length));
  const rows = [...flags, ...fallbacks, ...others.sort((a, b) => a.name.localeCompare(b.name))];
  return rows.length > 0 && card("changes", "Changes, fallbacks and flags", eventTable(run, "What", rows));
}
