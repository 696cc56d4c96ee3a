// Two models, runs or steps: their paired difference, and the tasks on which they differ most.

import { Chart, intervalPlot } from "./charts.js";
import { Figures, count, counted, estimateOf, hasInterval } from "./format.js";
import { address, ask, changed, directions, go, linkTo, samplesLink } from "./gateway.js";
import { Card, asOptions, link, menu, note, notice, pager, table } from "./parts.js";
import { fieldMenu, stepMenu } from "./results.js";
import { Run } from "./run.js";
import { html } from "./vendor/htm-preact.js";

const [PAGE, BRIEF] = [50, 5];

// The two sides that the address names. By default they are the table's first two models. In another
// run, the partner is the model of the same name or the only one, and is otherwise the reader's choice.
// A model that meets itself does so at two steps: by default the last and the first.
class Pair {
  static async of(run, field, ranking, signal) {
    const name = address().get("other_run") || undefined;
    const stats = name && (await ask("stats", { run: name, by: "subset" }, signal));
    return new Pair(run, field, ranking, name, name ? !stats.refusal && new Run(stats) : run);
  }

  constructor(run, field, ranking, otherName, otherRun) {
    Object.assign(this, { run, field, otherName, otherRun });
    const ranked = ranking.rows.map(({ model }) => model);
    this.model = address().get("model") || ranked[0];
    this.partners = otherName ? otherRun.models ?? [] : run.stats.table.rows.map(({ model }) => model);
    const inOtherRun = this.partners.find((model) => model === this.model || this.partners.length === 1);
    const { steps = [] } = run.stats.table;
    this.hasSteps = steps.length > 1;
    const inThisRun = [...ranked, ...this.partners].find((model) => model !== this.model) ?? (this.hasSteps ? this.model : undefined);
    this.other = address().get("other") || (otherName ? inOtherRun : inThisRun);
    this.isOneModel = !otherName && this.other === this.model;
    const chosen = (name) => (address().get(name) ? Number(address().get(name)) : undefined);
    let [step, other_step] = [address().has("own_step") ? chosen("own_step") : ranking.step, chosen("other_step")];
    if (this.isOneModel && this.hasSteps) {
      step ??= steps.findLast((one) => one !== other_step);
      other_step ??= steps.find((one) => one !== step);
    }
    const names = otherName ? [`${this.model} in ${run.name}`, `${this.other} in ${otherName}`] : [this.model, this.other];
    this.names = [step, other_step].map((own, side) => (own === undefined ? names[side] : `${names[side]} at step ${own}`));
    const different_audio = address().get("different_audio") ?? undefined;
    this.values = { field: field.name, model: this.model, other: this.other, other_run: otherName, different_audio, own_step: step, other_step };
    this.query = { ...this.values, run: run.name, other: undefined, other_model: this.other, own_step: undefined, step };
  }

  // Why these two cannot be compared, if they cannot.
  get obstacle() {
    const { run, otherRun, otherName, field } = this;
    if (!otherRun) return `There is no run called “${otherName}”.`;
    if (!this.other) return otherName ? `Choose which model of ${otherName} to compare with.` : "Choose another run to compare with.";
    if (this.isOneModel && this.values.own_step === this.values.other_step) return `Choose two different ${this.hasSteps ? "steps" : "models"}.`;
    for (const [own, model] of [[run, this.model], [otherRun, this.other]]) {
      if (!own.models.includes(model)) return `The run ${own.name} has no model “${model}”. Choose another.`;
      if (own.field(field.name)?.estimate(own.agent(model) ?? {}).value === undefined) return `${model} has no ${field.label} in ${own.name}.`;
    }
    return undefined;
  }

  menus() {
    const { run, otherRun, model, other, otherName, isOneModel, values } = this;
    // Choosing the model that is on the other side swaps the two, unless it has steps to compare.
    const swaps = !otherName && !this.hasSteps;
    const chooseFirst = (name) => go({ model: name, other: otherName ? undefined : swaps && name === other ? model : other });
    const chooseSecond = (name) => go({ other: name, model: swaps && name === model ? other : model });
    const runs = [["", "this run"], ...asOptions(run.otherRuns)];
    return html`
      <div class="controls">
        ${menu("Model", "model", asOptions(run.models), model, chooseFirst)}
        ${stepMenu("At step", "own_step", run.stats.table.steps, values.own_step, !isOneModel && "all", (own_step) => go({ own_step }))}
        ${(otherName || this.partners.length > 1) && menu("Against", "other", [...(other ? [] : [["", "choose a model"]]), ...asOptions(this.partners)], other ?? "", chooseSecond)}
        ${stepMenu("Against step", "other_step", otherRun.stats?.table.steps, values.other_step, !isOneModel && "the same", (step) => go({ other_step: step || undefined }))}
        ${runs.length > 1 && menu("In run", "other_run", runs, otherName ?? "", (name) => go({ other_run: name || undefined, other: undefined, other_step: undefined }))}
      </div>`;
  }
}

// The gateway's own words name its parameters, which the page does not show.
const refusal = ({ code, refusal: words }) => notice({
  different_audio: ["The two sides heard different audio for the same tasks. ", link(changed({ different_audio: "true" }), "Compare them all the same")],
  different_steps: "The two sides share no step, so they cannot be paired. Choose a step.",
}[code] ?? words);

// The gateway says whether the difference is clear.
function verdict({ field, names: [first, second] }, found) {
  if (found.p_value === undefined) return "Too few shared tasks to tell.";
  const evidence = found.p_value < 0.001 ? "p\u00a0<\u00a00.001" : `p\u00a0=\u00a0${found.p_value.toPrecision(2)}`;
  if (!found.clear) return `No clear difference between ${first} and ${second} (${evidence}).`;
  return `${field.label} is clearly ${found.difference > 0 ? "higher" : "lower"} for ${first} than for ${second} (${evidence}).`;
}

async function pairedDifference(pair, signal, more) {
  const { field, obstacle } = pair;
  const title = `Difference in ${field.label}, paired by task`;
  const found = obstacle ? {} : await ask("stats/compare", { ...pair.query, ...directions() }, signal);
  if (found.difference === undefined) {
    const why = obstacle ? note(obstacle) : found.refusal ? refusal(found) : note("No task has this score on both sides.");
    return html`<${Card} key="comparison" id="comparison" title=${title}>${pair.menus()}${why}<//>`;
  }
  const estimate = estimateOf(found, found.difference);
  const figures = new Figures(field, [0, estimate.value]);
  const basis = `${hasInterval(estimate) ? `${figures.interval(estimate)}, ` : ""}over ${counted(found.tasks, "task")}`;
  const name = pair.names.join(" minus ");
  const row = { name, words: name, estimate, figure: figures.signed(estimate.value), colour: pair.run.colour(pair.model), isBold: found.clear };
  const above = [pair.menus(), html`<p class="headline">${figures.difference(estimate.value)} <small>${basis}</small></p>`];
  const ablations = [found.ablated, found.other_ablated].map((kinds, side) => kinds.length > 0 && `${pair.names[side]} heard ${kinds.join(" or ")} in place of the audio.`);
  return html`
    <${Chart} key="comparison" id="comparison" title=${title} above=${above} plot=${intervalPlot([{ rows: [row] }], field, true)}
      finding=${verdict(pair, found)} notes=${[...ablations, ...found.caveats, ...found.warnings]}>${more}<//>`;
}

function differingTasks(pair, found, offset) {
  const { field, run } = pair;
  const figures = Figures.loose(field, found.tasks.flatMap((row) => [row.value, row.other_value]));
  const gaps = new Figures(field, ...found.tasks.map((row) => [0, row.difference]));
  const open = ({ task, subset, step }, place) => [
    link(linkTo({ view: "sample", ...pair.values, task, subset, step, at: offset + place }), task),
    subset && run.subsets.length > 1 && html`<small class="beside">${subset}</small>`,
    step !== undefined && html`<small class="beside">step ${step}</small>`,
  ];
  return found.tasks.length > 0 && table([
    { title: "Task", kind: "text", cell: (row) => open(row, found.tasks.indexOf(row)) },
    { title: pair.names[0], kind: "number name", cell: (row) => figures.value(row.value) },
    { title: pair.names[1], kind: "number name", cell: (row) => figures.value(row.other_value) },
    { title: "Difference", cell: (row) => gaps.signed(row.difference) },
  ], found.tasks, ({ task, subset, step }) => JSON.stringify([task, subset, step]));
}

function howManyDiffer({ total, paired, unpaired }) {
  return [
    `Of the ${counted(paired, "task")} that both sides have, ${total ? count(total) : "none"} ${total > 1 ? "differ" : "differs"}. `,
    unpaired > 0 && [
      html`<b class="bad">${counted(unpaired, "more task")} ${unpaired === 1 ? "has" : "have"} a score on one side only.</b>`, " ",
      link(samplesLink({ flag: "unanswered" }), "Show the unanswered samples"), ". ",
    ],
  ];
}

// For the summary, which shows the first few tasks and leads to the rest.
export async function comparison(run, field, ranking, signal) {
  if (!ranking.rows.length || (ranking.rows.length < 2 && !(run.stats.steps > 1) && !address().has("other_run"))) return null;
  const pair = await Pair.of(run, field, ranking, signal);
  const found = !pair.obstacle && (await ask("samples/differences", { ...pair.query, limit: BRIEF }, signal));
  const rest = found.total > BRIEF && link(linkTo({ view: "differences", ...pair.values }), "Show them all");
  return pairedDifference(pair, signal, found.tasks && [differingTasks(pair, found, 0), note(howManyDiffer(found), rest)]);
}

export async function differences(run, signal) {
  const chosen = address().get("field");
  const field = run.field(chosen ?? run.stats.headline);
  const controls = html`<div class="controls">${fieldMenu(run)}</div>`;
  if (!field || !run.models.length) return [controls, note(chosen ? `This run has no score “${chosen}”.` : "This run has no scores to compare yet.")];
  const pair = await Pair.of(run, field, run.stats.table, signal);
  const offset = Number(address().get("offset") ?? 0);
  const [paired, found] = await Promise.all([
    pairedDifference(pair, signal),
    !pair.obstacle && ask("samples/differences", { ...pair.query, limit: PAGE, offset }, signal),
  ]);
  return [controls, paired, found.tasks && html`
    <${Card} id="differences" title="Tasks that differ most in ${run.score(field.perSample).label}" about=${howManyDiffer(found)}>
      <div id="differing" class="steady">${differingTasks(pair, found, offset)}</div>
      ${pager(offset, PAGE, found.total)}
    <//>`];
}
