// Draws the gateway's table: all the models on one axis, and the chosen ones in each subset.

import { samplesLink } from "../base/address.js";
import { html } from "../base/dom.js";
import { count, counted } from "../base/numbers.js";
import { card, link, note, notice } from "../base/parts.js";
import { intervalRows } from "../charts/intervals.js";

const MOST_SUBSETS = 100;
const PAPERS_RATE = "corpus_wer_whisper";

// Each of the table's columns, with its field and its cell for each model, best model first.
const columnsOf = ({ run, table }) => table.columns.map((column, place) => ({
  ...column,
  field: run.field(column.field),
  subset: !column.average && run.subsets.includes(column.name) ? column.name : undefined,
  cells: new Map(table.rows.map(({ model, cells }) => [model, cells[place]])),
}));

// A score with no known direction names no winner.
const isRanked = (column) => typeof column.lower_is_better === "boolean";

function row({ run, table, sides }, column, model, label) {
  const { name, field, subset, cells } = column;
  const [cell, filters] = [cells.get(model), { model, subset }];
  const agent = run.agent(model);
  const isOnlyScore = table.columns.every((other) => other.field === field.name || !isRanked(other));
  const unscored = !subset && agent && isOnlyScore ? agent.task_count - field.tasksOf(agent) : 0;
  const remarks = [
    cell ? counted(cell.tasks, "task") : "not ranked",
    cell?.failed > 0 && html("a", { class: "bad", href: samplesLink({ ...filters, flag: ["refused", "failed"] }) }, `${count(cell.failed)} failed`),
    unscored > 0 && html("a", { class: "bad", href: samplesLink({ ...filters, flag: "unscored", field: field.name }) }, `${count(unscored)} unscored`),
    table.incomplete.includes(model) && html("span", { class: "bad" }, "incomplete"),
  ].filter(Boolean);
  return {
    key: JSON.stringify([model, name]),
    side: sides.indexOf(model),
    label: link(samplesLink({ ...filters, sort: field.worstFirst }), label ?? run.label(model)),
    estimate: { value: cell?.value, low: cell?.ci_low_95 ?? undefined, high: cell?.ci_high_95 ?? undefined, tasks: cell?.tasks },
    behind: !(cell?.top && isRanked(column)),
    basis: remarks.flatMap((remark, place) => (place ? [", ", remark] : remark)),
  };
}

// An average stands for its subsets.
export function ranking(choice) {
  const { run, table } = choice;
  const all = columnsOf(choice);
  const shown = all.filter((column) => column.average || !all.some((other) => other.average && other.field === column.field));
  const about = ({ name, field, average }) =>
    `${field.title}${average ? ", averaged over subsets" : all.some((other) => other.name !== name) ? ` in ${name}` : ""}`;
  const draw = (column) => {
    const { field } = column;
    const signature = run.stats.signatures?.[field.perSample];
    return html("div", { "data-key": `${column.name} ${field.name}` },
      shown.length > 1 && html("h3", {}, about(column)),
      field.description && note(`This is the ${field.description}`, field.name === PAPERS_RATE && ", as papers report it", ".", signature && ` Signature: ${signature}`),
      intervalRows(table.rows.map(({ model }) => row(choice, column, model))));
  };
  const [first] = shown;
  if (!first) return null;
  const title = !shown.some(isRanked) ? `Models, not ranked: ${shown.map(about).join(", ")}`
    : shown.length > 1 ? "Models, best first"
    : `Models by ${about(first)}, ${first.lower_is_better ? "lowest" : "highest"} first`;
  return card("models", title,
    shown.map(draw),
    table.warnings.length > 0 && notice(table.warnings.map((words) => `In this ranking, ${words}. `)),
    note(first.field.isCorpus ? "A corpus figure is taken over all samples. " : "Each task counts the same, however many repeats it has. ",
      "The 95% interval says where a figure would fall on other tasks like these.",
      table.rows.length > 1 && shown.some(isRanked) && " A figure in bold is not clearly worse than the best."));
}

export function bySubset(choice) {
  const { run, field, sides } = choice;
  const subsets = columnsOf(choice).filter((column) => !column.average);
  if (!run.subsets.length) return null;
  const rowsOf = (column) => {
    const models = sides.filter((model) => column.cells.get(model));
    const name = column.field === field ? column.name : `${column.name}: ${column.field.title}`;
    if (sides.length === 1) return models.map((model) => row(choice, column, model, name));
    return [{ key: column.name, heading: name }, ...models.map((model) => row(choice, column, model))];
  };
  const byField = Map.groupBy(subsets.slice(0, MOST_SUBSETS), (column) => column.field);
  const plots = [...byField.values()].map((own) => own.flatMap(rowsOf)).filter((rows) => rows.some((one) => one.estimate));
  const title = byField.size === 1 && byField.has(field) ? `By subset: ${field.title}` : "By subset";
  return plots.length > 0 && card("subsets", `${title}${sides.length === 1 ? ` of ${run.short(sides[0])}` : ""}`,
    plots.map(intervalRows),
    subsets.length > MOST_SUBSETS && note(`The first ${MOST_SUBSETS} of ${count(subsets.length)} subsets. /stats/table has them all.`));
}
