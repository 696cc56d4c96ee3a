// A run's summary. It opens on the table, and every count and figure in it leads to its samples.

import { byLength, byRepeat, bySteps, errors } from "./breakdowns.js";
import { comparison } from "./compare.js";
import { Figures, count, counted, duration } from "./format.js";
import { address, ask, changed, directions, samplesLink } from "./gateway.js";
import { Card, badge, joined, link, modelName, note, notice, table } from "./parts.js";
import { perturbationCharts, resultsCharts, resultsTable } from "./results.js";
import { nameOf } from "./run.js";
import { html } from "./vendor/htm-preact.js";

const [WARNINGS_SHOWN, FAILURES_SHOWN] = [3, 20];
const FATES = { refused: "refused, and so wrong", failed: "could not be run", unsent: "never sent" };
const REQUEST_FLAGS = { with_audio: "With audio", chunked: "Cut into chunks", length_cut: "Cut by the length limit", empty: "Empty reply" };

export async function summary(run, signal, preview) {
  const chosen = address().get("field") || undefined;
  const field = run.field(chosen ?? run.stats.headline);
  if (chosen && !field) return [notice(`This run has no score “${chosen}”. Choose another.`), resultsTable(run, run.stats.table)];
  const step = address().get("step") || undefined;
  const ranking = await ask("stats/table", { run: run.name, field: chosen, step, ...directions() }, signal);
  if (ranking.refusal) return notice(ranking.refusal, step && [" ", link(changed({ step: undefined }), "Show all steps")]);
  const top = [resultsTable(run, ranking, chosen), warnings(run, ranking)];
  preview(top);
  const [steps, compared, erred, lengths, failed] = await Promise.all([
    field && bySteps(run, field, signal),
    field && comparison(run, field, ranking, signal),
    errors(run, signal),
    field && byLength(run, field, signal),
    failures(run, signal),
  ]);
  const cards = [steps, resultsCharts(run, ranking), compared, perturbationCharts(run, ranking), erred, lengths, field && byRepeat(run, field)];
  return [...top, failed, html`<div class="cards">${cards}${requests(run)}${usage(run)}</div>`];
}

function warnings({ stats }, ranking) {
  // The table has menus for a score's direction and for the step, so it needs no words about flags.
  const ofTable = ranking.warnings.filter((words, place) => !["unknown_direction", "pooled_steps"].includes(ranking.warning_codes[place]) && !stats.warnings.includes(words));
  const items = [...stats.warnings, ...ofTable].map((words, place) => {
    const filters = stats.warning_filters[place] ?? {};
    return html`<li>${words}${Object.keys(filters).length > 0 && [". ", link(samplesLink(filters), "Show them")]}</li>`;
  });
  const rest = items.splice(WARNINGS_SHOWN);
  return items.length > 0 && html`
    <section id="warnings" class="warning" aria-label="Warnings">
      <ul>${items}</ul>
      ${rest.length > 0 && html`<details><summary>${count(rest.length)} more</summary><ul>${rest}</ul></details>`}
    </section>`;
}

async function failures(run, signal) {
  const { planned, answered } = run.stats.samples;
  if (answered === planned) return null;
  const found = await ask("samples/failures", { run: run.name, limit: FAILURES_SHOWN }, signal);
  if (!found.total) return null;
  const words = ({ message, cause, filter }) => [
    link(samplesLink(filter), message ?? cause ?? "Planned, and not sent yet"),
    message && cause && html`<small>${cause}</small>`,
  ];
  const models = (group) => joined(Object.entries(group.models).map(([model, samples]) => `${model} (${count(samples)})`));
  return html`
    <${Card} id="failures" title="Failures" about="No answer for ${count(found.samples)} of ${counted(planned, "sample")}">
      ${table([
        { title: "Message", kind: "text words", cell: words },
        { title: "Outcome", kind: "text", cell: ({ fate }) => badge(FATES[fate], fate === "unsent" ? "" : "bad") },
        { title: "Model", kind: "text", cell: models },
        { title: "Samples", cell: ({ samples }) => count(samples) },
      ], found.failures, ({ filter }) => JSON.stringify(filter))}
      ${found.total > found.failures.length && note(`These are the ${FAILURES_SHOWN} commonest of ${count(found.total)} messages. `,
        link(samplesLink({ flag: Object.keys(FATES) }), "Show every sample with no answer"))}
    <//>`;
}

// Requests, not samples: one sample may take several. Each row is for all the models together.
function requests({ stats }) {
  const totals = (group) => {
    const entries = Object.values(stats.requests_by_model).flatMap((own) => Object.entries(own[group] ?? {}));
    return [...Map.groupBy(entries, ([name]) => name)].map(([name, own]) => [name, own.reduce((sum, [, n]) => sum + n, 0)]);
  };
  const rows = [
    ["All", stats.requests.total, { outcome: ["ok", "failed", "hung_up"] }],
    ["Failed", stats.requests.failed, { outcome: ["failed", "hung_up"] }],
    ...Object.entries(REQUEST_FLAGS).map(([flag, words]) => [words, stats.requests[flag], { flag }]),
    ...totals("flags").map(([flag, n]) => [`Flagged: ${flag}`, n, { flag }]),
    ...totals("fallbacks").map(([model, n]) => [`Answered by a fallback for ${model}`, n, { fallback_from: model }]),
    ...totals("changes").filter(([change]) => !change.startsWith("fallback:")).map(([change, n]) => [`Changed: ${change}`, n, { change }]),
  ].filter(([, n]) => n > 0);
  return rows.length > 0 && html`
    <${Card} key="requests" id="requests" title="Requests">
      <ul class="counts">${rows.map(([words, n, filters]) => html`<li key=${words}>${link(samplesLink(filters), words, " ", html`<b>${count(n)}</b>`)}</li>`)}</ul>
    <//>`;
}

function usage(run) {
  const agents = run.models.map(run.agent).filter(Boolean);
  const column = ([title, key, format = Figures.loose({}, agents.map((agent) => agent[key])).value]) =>
    agents.some((agent) => key in agent) && { title, cell: (agent) => (key in agent ? format(agent[key]) : "–") };
  const measures = [
    ["Median", "p50/latency_s", duration],
    ["p90", "p90/latency_s", duration],
    ["p99", "p99/latency_s", duration],
    ["Real-time factor", "real_time_factor"],
    ["Tokens", "total/total_tokens"],
    ["Cost", "total/cost"],
  ].map(column).filter(Boolean);
  const model = (agent) => link(samplesLink({ model: nameOf(agent), sort: "-latency_s" }), modelName(run, nameOf(agent)));
  return measures.length > 0 && html`
    <${Card} key="usage" id="usage" title="Latency and usage">${table([{ title: "Model", kind: "text", cell: model }, ...measures], agents, nameOf)}<//>`;
}
