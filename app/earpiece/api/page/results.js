// The gateway's table: every model by every data set, as figures and as a chart.

import { Chart, intervalPlot } from "./charts.js";
import { Figures, count, counted, estimateOf } from "./format.js";
import { address, directions, go, request, samplesLink } from "./gateway.js";
import { Card, CopyButton, asOptions, joined, menu, modelName, note, sortable, table } from "./parts.js";
import { html } from "./vendor/htm-preact.js";

const FORMATS = { markdown: "Markdown", latex: "LaTeX", csv: "CSV" };
const MOST_CHART_ROWS = 150;

// A score with no known direction names no winner.
const isRanked = (column) => typeof column.lower_is_better === "boolean";
const direction = (column) => (isRanked(column) ? `${column.lower_is_better ? "lower" : "higher"} is better` : "not ranked");
const aboutColumn = (column) => `${column.label}, ${direction(column)}`;

// The end of the title of whatever draws the table's figures.
function whichSteps({ step, warning_codes }) {
  if (step !== undefined) return ` at step ${step}`;
  return warning_codes.includes("pooled_steps") ? ", pooled over steps" : "";
}

// Each column with its cells by model, its way of writing them, and the link to a cell's samples.
function columnsOf(run, ranking) {
  const columns = ranking.columns.map((column, place) => {
    const cells = new Map(ranking.rows.filter((row) => row.cells[place]).map(({ model, cells }) => [model, cells[place]]));
    const subset = !column.average && run.subsets.includes(column.name) ? column.name : undefined;
    const title = column.average ? "Average" : (subset ?? (run.subsets.length ? column.name : "All samples"));
    const linkOf = (model, more) => samplesLink({ model, subset, step: ranking.step, sort: run.field(column.field)?.worstFirst, ...more });
    const failed = new Map(ranking.rows.map((row) => [row.model, row.cells[place]?.failed ?? row.failed?.[place]]));
    return { ...column, id: JSON.stringify([column.name, column.field, column.average]), title, cells, failed, linkOf };
  });
  const figuresOf = ({ field, percent }) =>
    new Figures({ percent }, ...columns.filter((other) => other.field === field).map(({ cells }) => [...cells.values()].map(({ value }) => value)));
  const figures = new Map([...Map.groupBy(columns, ({ field }) => field)].map(([field, [first]]) => [field, figuresOf(first)]));
  return columns.map((column) => ({ ...column, figures: figures.get(column.field) }));
}

export function fieldMenu(run) {
  const options = run.fields.map(({ name, label }) => [name, label]);
  return menu("Score", "field", [["", "headline"], ...options], address().get("field") ?? "", (field) => go({ field: field || undefined, sort: undefined }));
}

// `unset` is the words for no one step, if that is a choice.
export function stepMenu(label, name, steps = [], chosen, unset, choose) {
  const options = [...(unset ? [["", unset]] : []), ...asOptions(steps.map(String))];
  return (steps.length > 1 || chosen !== undefined) && menu(label, name, options, `${chosen ?? ""}`, choose);
}

// Only a posted score can be turned round. A formula decides which way a rate is better.
function directionMenu(run, column, place) {
  const { field } = column;
  if (run.field(field)?.isCorpus || run.field(`corpus_${field}`)) return null;
  const chosen = isRanked(column) ? `${column.lower_is_better ? "lower" : "higher"}_is_better` : "";
  const options = [...(chosen ? [] : [["", "lower or higher?"]]), ["lower_is_better", "lower"], ["higher_is_better", "higher"]];
  const stated = (way) => Object.entries(directions()).map(([name, fields]) => [name, [...fields.filter((one) => one !== field), ...(name === way ? [field] : [])]]);
  return menu(`${column.label} is better when`, `direction-${place}`, options, chosen, (way) => go(Object.fromEntries(stated(way))));
}

function cell(column, model) {
  const found = column.cells.get(model);
  const failed = column.failed.get(model);
  const failures = failed > 0 && html`<a class="failed bad" href=${column.linkOf(model, { flag: ["refused", "failed"] })}>${count(failed)} refused or failed</a>`;
  if (!found) return failures || "–";
  const isTop = found.top && isRanked(column) && column.cells.size > 1;
  return html`
    <a class=${isTop ? "cell top" : "cell"} href=${column.linkOf(model)} title=${counted(found.tasks, "task")}>
      <span class="value">${column.figures.value(found.value)}</span> <small>${column.figures.interval(estimateOf(found))}</small>
    </a>
    ${failures}`;
}

// The gateway's order, until the reader sorts by a column. A model with no value there comes last.
function inOrder(models, columns, sort) {
  const [name, sign] = [sort.replace(/^-/, ""), sort.startsWith("-") ? -1 : 1];
  if (name === "model") return models.toSorted((a, b) => sign * a.localeCompare(b, "en", { numeric: true }));
  const { cells } = columns.find(({ id }) => id === name) ?? { cells: new Map() };
  const having = models.filter((model) => cells.has(model)).sort((a, b) => sign * (cells.get(a).value - cells.get(b).value));
  return [...having, ...models.filter((model) => !cells.has(model))];
}

export function resultsTable(run, ranking, field) {
  const columns = columnsOf(run, ranking);
  const steps = stepMenu("Step", "step", ranking.steps, ranking.step, "all", (step) => go({ step: step || undefined, own_step: undefined }));
  if (!columns.length) {
    return html`<${Card} id="results" title="Results" tools=${[run.fields.length > 0 && fieldMenu(run), steps]} wide>
      ${note("This run has no scores yet. Post some to /scores, or send a reference with each request.")}<//>`;
  }
  const sort = address().get("sort") ?? "";
  const byField = [...Map.groupBy(columns, (column) => column.field).values()].map(([first]) => first);
  const marks = (model) => joined([ranking.incomplete.includes(model) && "incomplete", ranking.unranked.includes(model) && "not ranked"]);
  const tasks = ({ cells }) => [...new Set([...cells.values()].map((one) => one.tasks))];
  const aboutTasks = (column) => (tasks(column).length > 1 ? `up to ${count(Math.max(...tasks(column)))} tasks` : counted(tasks(column)[0] ?? 0, "task"));
  const drawn = table([
    sortable({ title: "Model", kind: "text", cell: (model) => [modelName(run, model), html`<small class="bad">${marks(model)}</small>`] }, "model", sort),
    ...columns.map((column) => sortable({
      title: byField.length > 1 ? `${column.title}: ${column.label}` : column.title,
      head: [html`<span>${column.title}</span>`, " ", html`<small>${column.label} · ${aboutTasks(column)}</small>`],
      kind: column.average ? "score average" : "score",
      cell: (model) => cell(column, model),
    }, column.id, sort, (column.lower_is_better ? "" : "-") + column.id)),
  ], inOrder(ranking.rows.map(({ model }) => model), columns, sort), (model) => model);

  const copy = ([format, words]) => html`
    <${CopyButton} label="Copy as ${words}" text=${async () => (await request("stats/table", { run: run.name, field, step: ranking.step, format, ...directions() })).text()}>${words}<//>`;
  const meaning = ({ field: name, label }) => {
    const { description, perSample } = run.field(name) ?? {};
    const signature = run.stats.signatures[perSample];
    return description && `${label} is the ${description}${signature ? ` (${signature})` : ""}. `;
  };
  const about = byField.map(aboutColumn).join("; ");
  return html`
    <${Card} id="results" title="Results${whichSteps(ranking)}" about=${about} wide
      tools=${[fieldMenu(run), steps, byField.map((column, place) => directionMenu(run, column, place))]}>
      ${drawn}
      <div class="card-foot">
        ${note(ranking.rows.length > 1 && columns.some(isRanked) && [html`<b>Bold</b>`, " is the best, or not clearly worse than the best. "],
          "Under each figure is its 95% interval: where it would fall on other tasks like these. ", byField.map(meaning))}
        <div class="tools">${Object.entries(FORMATS).map(copy)}</div>
      </div>
    <//>`;
}

// One chart for each score, with every model in every group. Averages come first, so that a run with
// very many data sets loses only some of those.
export function resultsCharts(run, ranking) {
  const models = ranking.rows.map(({ model }) => model);
  const row = (column, model) => {
    const found = column.cells.get(model);
    const estimate = found ? estimateOf(found) : {};
    const figure = found ? column.figures.value(found.value) : "no score";
    return {
      name: model, figure, estimate, colour: run.colour(model), href: column.linkOf(model),
      isBold: found?.top && isRanked(column) && column.cells.size > 1,
      words: `${model}, ${column.title}: ${figure} ${column.figures.interval(estimate)}`,
    };
  };
  const chart = ([field, columns], place) => {
    const ordered = columns.toSorted((a, b) => b.average - a.average);
    const shown = ordered.slice(0, Math.max(1, Math.floor(MOST_CHART_ROWS / models.length)));
    const groups = shown.map((column) => ({ heading: run.subsets.length > 0 && column.title, rows: models.map((model) => row(column, model)) }));
    const notes = [
      `Lines are 95% intervals. ${aboutColumn(columns[0])}.`,
      shown.length < columns.length && `These are ${shown.length} of the table's ${count(columns.length)} columns.`,
    ];
    return html`<${Chart} key=${field} id="models-${place}" title="${columns[0].label} by ${run.subsets.length ? "data set" : "model"}${whichSteps(ranking)}"
      plot=${intervalPlot(groups, columns[0])} notes=${notes} />`;
  };
  return [...Map.groupBy(columnsOf(run, ranking).filter(({ cells }) => cells.size), ({ field }) => field)].map(chart);
}

// The paired change from this run to each run of the same clips under a perturbation.
export function perturbationCharts(run, ranking) {
  const { perturbations = [], columns, rows, step } = ranking;
  const subsetOf = ({ subset }) => run.subsets.find((name) => name === subset);
  const about = ({ perturb, subset }) => (run.subsets.length > 1 ? `${perturb}, ${subset}` : perturb);
  const chart = ([name, entries], place) => {
    const field = run.field(name);
    const figures = new Figures(field, [0, ...entries.map(({ difference }) => difference)]);
    const row = (own, { model }) => {
      const found = own.find((entry) => entry.model === model);
      const estimate = found ? estimateOf(found, found.difference) : {};
      const figure = found ? figures.signed(found.difference) : "no figure";
      return {
        name: model, figure, estimate, colour: run.colour(model), isBold: found?.clear,
        href: found && samplesLink({ run: found.run, model, subset: subsetOf(found), step, sort: field.worstFirst }),
        words: `${model}, ${about(own[0])}: ${figure} ${figures.interval(estimate)}`,
      };
    };
    const groups = [...Map.groupBy(entries, about).values()].map((own) => ({ heading: about(own[0]), rows: rows.map((one) => row(own, one)) }));
    const notes = [`Perturbed minus clean${field.percent ? ", in points" : ""}, on the same clips, with 95% intervals. A clear change is bold.`];
    for (const entry of entries) {
      const at = columns.findIndex((column) => column.name === entry.subset && column.field === name);
      const all = rows.find(({ model }) => model === entry.model).cells[at]?.tasks;
      if (entry.tasks < all) notes.push(`${entry.model}, ${about(entry)}: this rests on ${count(entry.tasks)} of the ${count(all)} tasks.`);
    }
    return html`<${Chart} key=${name} id="perturbations-${place}" title="Change in ${field.label} under each perturbation${whichSteps(ranking)}"
      plot=${intervalPlot(groups, field, true)} notes=${notes} />`;
  };
  return [...Map.groupBy(perturbations, ({ field }) => field)].map(chart);
}
