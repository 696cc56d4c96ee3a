// Where a figure comes from: training steps, causes of error, clip lengths and repeats.
// Each chart draws every model that has a value, and names the others.

import { Chart, barPlot, pointPlot } from "./charts.js";
import { Figures, count, counted, estimateOf, hasInterval } from "./format.js";
import { address, ask, go, samplesLink } from "./gateway.js";
import { Card, asOptions, link, menu, modelName, note, table } from "./parts.js";
import { nameOf } from "./run.js";
import { html } from "./vendor/htm-preact.js";

const [MOST_STEPS, MOST_REPEATS, MOST_ERROR_MODELS, MOST_CONFUSIONS] = [1000, 200, 24, 8];
const REPEATS_FROM = {
  label: "Repeats are labelled.",
  seed: "Repeats are told apart by their seeds.",
  order: "Repeats are counted in the order of the answers to each task.",
};
const CAUSES = {
  failed: { name: "Refused", colour: "#d5484f" },
  loop: { name: "Loop", colour: "#e5a50f" },
  cut: { name: "Next to a cut", colour: "#2a9fd8" },
  other: { name: "Other", colour: "#8b93a7" },
};

const leftOut = (models, why) => models.length > 0 && `Not drawn, ${why}: ${models.join(", ")}.`;

// `pointsOf(model)` gives estimates, each with `x`, `about` (words for it) and `filters` (its samples).
function seriesOf(run, field, pointsOf) {
  const all = run.models.map((model) => {
    const own = pointsOf(model).filter(({ value }) => value !== undefined);
    const figures = Figures.loose(field, own.map(({ value }) => value));
    const points = own.map((point) => ({
      ...point,
      words: `${model}, ${point.about}: ${figures.value(point.value)}${hasInterval(point) ? ` (${figures.interval(point)})` : ""}`,
      href: samplesLink({ model, ...point.filters, sort: field.worstFirst }),
    }));
    return { name: model, colour: run.colour(model), points };
  });
  const missing = all.filter(({ points }) => !points.length).map(({ name }) => name);
  return [all.filter(({ points }) => points.length), leftOut(missing, "for want of a value")];
}

export async function bySteps(run, field, signal) {
  if (!run.stats.steps) return null;
  const { step_level_metrics: entries = [] } = await ask("stats", { run: run.name, by: "step" }, signal);
  const byModel = Map.groupBy(entries, nameOf);
  const every = Math.ceil(run.stats.steps / MOST_STEPS);
  const drawn = (model) => (byModel.get(model) ?? []).filter((_, place, own) => place % every === 0 || place === own.length - 1);
  const curves = (read, words) => seriesOf(run, field, (model) => drawn(model).map((entry) =>
    ({ ...read(entry), x: entry.step, about: `step ${entry.step}${words}`, filters: { step: entry.step } })));
  const [series, missing] = curves((entry) => field.estimate(entry), "");
  if (!series.length) return null;
  const ks = Object.keys(entries.at(-1)).filter((key) => key.replace(/^best@\d+\//, "") === field.name).map((key) => parseInt(key.slice(5)));
  const k = Math.max(1, ...ks.filter(Boolean));
  const [best] = k > 1 ? curves((entry) => ({ value: entry[`best@${k}/${field.name}`] }), `, best@${k}`) : [[]];
  const plot = pointPlot([...series, ...best.map((one) => ({ ...one, isDashed: true }))], field, "Step");
  const notes = [
    `Bands are 95% intervals.${k > 1 ? ` A dashed line is best@${k}: the best of ${k} tries at each task, drawn with replacement.` : ""}`,
    every > 1 && `One step in ${every} is drawn.`,
    missing,
  ];
  return html`<${Chart} key="steps" id="steps" title="${field.label} over training" plot=${plot} legend=${series} notes=${notes} wide />`;
}

export async function byLength(run, field, signal) {
  if (!run.field("audio_seconds")) return null;
  const { bins = [] } = await ask("samples/lengths", { run: run.name, field: field.name }, signal);
  const starts = [...new Set(bins.map(({ from }) => from))].sort((a, b) => a - b);
  if (starts.length < 2) return null;
  const span = ({ from, to }) => (to === undefined ? `${from}+` : `${from}–${to}`);
  const [series, missing] = seriesOf(run, field, (model) => bins.filter((bin) => bin.model === model).map((bin) => ({
    ...estimateOf(bin),
    x: starts.indexOf(bin.from),
    about: `${span(bin)} s, ${counted(bin.tasks, "task")}`,
    filters: { where: [`audio_seconds>=${bin.from}`, ...(bin.to === undefined ? [] : [`audio_seconds<${bin.to}`])] },
  })));
  const plot = pointPlot(series, field, "Seconds of audio", starts.map((start) => span(bins.find(({ from }) => from === start))));
  return html`<${Chart} key="lengths" id="lengths" title="${field.label} by clip length" plot=${plot} legend=${series} notes=${["Lines are 95% intervals.", missing]} />`;
}

export function byRepeat(run, field) {
  const entries = run.stats.repeat_level_metrics;
  const all = [...new Set(entries.map((entry) => entry._ng_rollout_index))].sort((a, b) => a - b);
  const places = new Map(all.slice(0, MOST_REPEATS).map((repeat, place) => [repeat, place]));
  const byModel = Map.groupBy(entries.filter((entry) => places.has(entry._ng_rollout_index)), nameOf);
  const [series, missing] = seriesOf(run, field, (model) => (byModel.get(model) ?? []).map(({ _ng_rollout_index: repeat, ...entry }) =>
    ({ ...field.ofRepeat(entry), x: places.get(repeat), about: `repeat ${repeat}, ${counted(entry.sample_count, "task")}`, filters: { repeat } })));
  if (!series.length) return null;
  const levelled = series.map((one) => ({ ...one, level: field.estimate(run.agent(one.name)).value }));
  const legend = series.map((one) => ({ ...one, name: one.name + meanOfRepeats(field, run.agent(one.name)) }));
  const notes = [
    `A dotted line is the figure over all repeats. ${REPEATS_FROM[run.stats.repeats_from]}`,
    all.length > places.size && `These are the first ${MOST_REPEATS} of ${count(all.length)}.`,
    missing,
  ];
  const plot = pointPlot(levelled, field, "Repeat", [...places.keys()].map(String));
  return html`<${Chart} key="repeats" id="repeats" title="${field.label} by repeat" plot=${plot} legend=${legend} notes=${notes} />`;
}

// When the repeats hold different tasks, their interval is about another mean than the page's.
function meanOfRepeats(field, agent) {
  const mean = field.acrossRepeats(agent);
  if (!hasInterval(mean)) return "";
  if (agent.sample_count < agent.task_count * agent.repeat_count) return ": its repeats hold different tasks";
  const figures = new Figures(field, [mean.low, mean.high]);
  return `: the mean of its repeats has the 95% interval ${figures.interval(mean)}${figures.unit}`;
}

export async function errors(run, signal) {
  if (!run.field("corpus_wer")) return null;
  const [asked, unasked] = [run.models.slice(0, MOST_ERROR_MODELS), run.models.slice(MOST_ERROR_MODELS)];
  const answers = await Promise.all(asked.map(async (model) => ({ ...(await ask("stats/errors", { run: run.name, model }, signal)), model })));
  const found = answers.filter(({ refusal }) => !refusal);
  if (!found.length) return null;
  const row = ({ model, causes }) => {
    let total = 0;
    const parts = Object.entries(CAUSES).filter(([cause]) => causes[cause]).map(([cause, { name, colour }]) =>
      ({ from: total, to: (total += causes[cause]), colour, words: `${name}: ${count(causes[cause])}` }));
    const words = `${model}: ${parts.map((part) => part.words).join(", ") || "no errors"}`;
    return { name: model, figure: count(total), total, parts, words, href: samplesLink({ model, sort: run.field(found[0].field)?.worstFirst }) };
  };
  const notes = [
    ...new Set(found.flatMap(({ warnings }) => warnings)),
    leftOut(answers.filter(({ refusal }) => refusal).map(({ model }) => model), "for want of error counts"),
    leftOut(unasked, `past the first ${MOST_ERROR_MODELS}`),
  ];
  const kind = ([title, key]) => ({ title, cell: (one) => count(one[key]) });
  const kinds = [["Wrong", "substitutions"], ["Missed", "deletions"], ["Added", "insertions"], ["Out of", "words"]].map(kind);
  return [
    html`<${Chart} key="errors" id="errors" title="Errors by cause, in ${found[0].unit.replace(" or ", "s or ")}s" plot=${barPlot(found.map(row))} legend=${Object.values(CAUSES)} notes=${notes}>
      ${table([{ title: "Model", kind: "text", cell: ({ model }) => modelName(run, model) }, ...kinds], found, ({ model }) => model)}<//>`,
    confusions(found),
  ];
}

function confusions(found) {
  const having = found.filter((one) => one.confusions.length);
  if (!having.length) return null;
  const { model, confusions: pairs } = having.find((one) => one.model === address().get("errors_of")) ?? having[0];
  const words = (text, tag) => (text ? link(samplesLink({ model, q: text }), html`<${tag} dir="auto">${text}<//>`) : html`<span class="note">nothing</span>`);
  return html`
    <${Card} key="confusions" id="confusions" title="Commonest confusions"
      tools=${menu("Of", "errors_of", asOptions(having.map((one) => one.model)), model, (errors_of) => go({ errors_of }))}>
      ${table([
        { title: "Said", kind: "text", cell: ({ reference }) => words(reference, "del") },
        { title: "Written", kind: "text", cell: ({ reply }) => words(reply, "ins") },
        { title: "Times", cell: (pair) => count(pair.count) },
      ], pairs.slice(0, MOST_CONFUSIONS), ({ reference, reply }) => JSON.stringify([reference, reply]))}
      ${pairs.length > MOST_CONFUSIONS && note("The command ", html`<code>earpiece errors</code>`, " lists more.")}
    <//>`;
}
