// The list of a run's samples: filtered, sorted, and a page at a time.

import { address, changed, linkTo } from "../base/address.js";
import { html } from "../base/dom.js";
import { ask } from "../base/gateway.js";
import { counted, formatForColumn } from "../base/numbers.js";
import { card, link, note, notice, pager, table } from "../base/parts.js";
import { chosenFilters, filterControls } from "./filters.js";
import { keyOf, outcomeOf, repeatOf, valueOf } from "./rows.js";

const PAGE = 50;
const SCORES_SHOWN = 3;

export async function samples(run, signal) {
  const filters = chosenFilters();
  const [sort, offset] = [address().get("sort") || "time", Number(address().get("offset") ?? 0)];
  const found = await ask("samples", { run: run.name, ...filters, sort, offset, limit: PAGE }, signal);
  const fields = [...new Set(run.fields.map((field) => field.perSample))];
  const controls = filterControls(run, fields);
  if (found.refusal) return [controls, notice(found.refusal)];

  const scores = fields.filter((name) => found.samples.some((sample) => Object.hasOwn(sample.scores, name)));
  const asked = fields.filter((name) => sort.replace(/^-/, "") === name || filters.where.some((text) => text.startsWith(name)));
  const shown = new Set([...scores.slice(0, SCORES_SHOWN), ...asked, "audio_seconds", "latency_s"]);
  return [
    controls,
    card("samples", counted(found.total, "sample"),
      pager(offset, PAGE, found.total),
      !found.total && note("No sample matches these filters."),
      found.samples.length > 0 && html("div", { id: "rows", class: "steady" },
        table(columns(run, found.samples, fields.filter((name) => shown.has(name)), sort), found.samples, keyOf))),
    pager(offset, PAGE, found.total),
  ];
}

function columns(run, rows, fields, sort) {
  const sortable = (name, column) => {
    const sorted = sort === name ? "ascending" : sort === `-${name}` && "descending";
    const next = sorted ? (sorted === "ascending" ? `-${name}` : name) : (run.field(name)?.worstFirst ?? name);
    return { ...column, sorted, head: link(changed({ sort: next }), column.title) };
  };
  const figure = (name) => {
    const format = formatForColumn(rows.map((sample) => valueOf(sample, name)));
    return sortable(name, { title: name, cell: (sample) => format(valueOf(sample, name)) });
  };
  const open = (sample) => link(linkTo({ view: "sample", task: sample.task, subset: sample.subset, id: keyOf(sample) }), sample.task ?? "(no task)");
  return [
    sortable("task", { title: "Task", text: true, cell: open }),
    run.models.length > 1 && sortable("model", { title: "Model", text: true, cell: ({ model }) => (model ? run.label(model) : "–") }),
    run.subsets.length > 0 && sortable("subset", { title: "Subset", text: true, cell: ({ subset }) => subset ?? "–" }),
    sortable("repeat", { title: "Repeat", cell: repeatOf }),
    sortable("status", { title: "Outcome", text: true, cell: outcomeOf }),
    ...fields.map(figure),
  ].filter(Boolean);
}
