// One task: its prompt and audio, and some of its samples side by side.

import { address, changed, pin } from "../base/address.js";
import { html } from "../base/dom.js";
import { ask } from "../base/gateway.js";
import { count, formatForColumn } from "../base/numbers.js";
import { card, link, note, notice, table } from "../base/parts.js";
import { keyOf, outcomeOf, repeatOf, valueOf } from "../samples/rows.js";
import { answer } from "./answer.js";
import { prompt } from "./prompt.js";

const MOST_LISTED = 200;
const MOST_SIDE_BY_SIDE = 8;

export async function sample(run, signal) {
  const detail = (id) => ask(`samples/${encodeURIComponent(id)}`, {}, signal);
  const first = address().get("id");
  if (first && !address().has("task")) {
    const { task, subset } = await detail(first);
    pin({ task, subset });
  }
  const [task, subset] = [address().get("task"), address().get("subset")];
  const runs = [run.name, address().get("other_run")].filter(Boolean);
  const lists = await Promise.all(task ? runs.map((name) => ask("samples", { run: name, task, sort: "repeat", limit: MOST_LISTED }, signal)) : []);
  // Two subsets may use one name for different tasks.
  const siblings = lists.flatMap((list) => list.samples ?? []).filter((one) => !subset || (one.subset ?? subset) === subset);
  const field = run.field(address().get("field") ?? run.stats.headline)?.perSample;
  if (address().has("other")) pin({ id: mostDifferent(siblings, runs, field) });

  const ids = address().getAll("id");
  const shown = await Promise.all(ids.slice(0, MOST_SIDE_BY_SIDE).map((id) => {
    const listed = siblings.find((sibling) => keyOf(sibling) === id);
    return listed && !listed.request_id ? listed : detail(id);
  }));
  const found = shown.filter((one) => !one.refusal);
  const nameOf = (one) => [run.short(one.model ?? "(no model)"), runs.length > 1 && `in ${one.run}`].filter(Boolean).join(" ");
  // Samples of one task share their prompt, unless one was sent other audio, or was cut elsewhere.
  const prompts = Map.groupBy(found.filter((one) => one.capture), ({ capture, ablate }) =>
    JSON.stringify([capture.messages, capture.reference, capture.clips, capture.chunks.map(({ end }) => end), ablate]));
  return [
    html("h2", { id: "task" }, task ? `Task ${task}` : "A request with no task"),
    [...lists, ...shown].map(({ refusal }) => refusal && notice(refusal)),
    task && !siblings.length && notice("This run has no samples of that task."),
    [...prompts.values()].map((group) => prompt(group[0], prompts.size > 1 && group.map(nameOf))),
    found.length > 0 && shortcuts(found[0], siblings),
    ids.length > MOST_SIDE_BY_SIDE && note(`The first ${MOST_SIDE_BY_SIDE} of the ${count(ids.length)} chosen samples.`),
    html("div", { id: "answers" }, found.map((one) => answer(one, nameOf(one)))),
    (siblings.length > 1 || !found.length) && siblings.length > 0 && card("siblings", "All samples of this task",
      chooser(siblings, ids, nameOf, field),
      lists.some((list) => list.total > MOST_LISTED) && note(`Only the first ${MOST_LISTED} are listed.`)),
  ];
}

// From the list of differences: one sample of each model, as far apart as the task has them.
function mostDifferent(siblings, runs, field) {
  const side = (name, model) => siblings.filter((one) => one.run === name && one.model === model && Number.isFinite(valueOf(one, field)));
  const [a, b] = [side(runs[0], address().get("model")), side(runs.at(-1), address().get("other"))];
  const mean = (list) => list.reduce((sum, one) => sum + valueOf(one, field), 0) / list.length;
  const sign = mean(a) < mean(b) ? 1 : -1;
  const extreme = (list, way) => list.toSorted((x, y) => way * (valueOf(x, field) - valueOf(y, field)))[0];
  return a.length && b.length ? [extreme(a, sign), extreme(b, -sign)].map(keyOf) : undefined;
}

function shortcuts(first, siblings) {
  const others = siblings.filter((one) => one.counted && one.turn === first.turn && keyOf(one) !== keyOf(first));
  const sameModel = (one) => one.model === first.model && one.run === first.run;
  const offer = (words, chosen) => chosen.length > 0 && link(changed({ id: [first, ...chosen].map(keyOf) }), words);
  return html("div", { class: "chips", id: "shortcuts" },
    offer("Show beside the other models", others.filter((one) => !sameModel(one) && one.repeat === (first.repeat ?? 0))),
    offer("Show beside its other repeats", others.filter(sameModel)));
}

function chooser(siblings, ids, nameOf, field) {
  const format = formatForColumn(siblings.map((one) => valueOf(one, field)));
  const box = (one) => html("label", {},
    html("input", { type: "checkbox", "data-param": "id", value: keyOf(one), checked: ids.includes(keyOf(one)) }), " ", nameOf(one));
  return table([
    { title: "Show", text: true, cell: box },
    { title: "Repeat", cell: repeatOf },
    { title: "Outcome", text: true, cell: outcomeOf },
    siblings.some((one) => valueOf(one, field) !== undefined) && { title: field, cell: (one) => format(valueOf(one, field)) },
  ].filter(Boolean), siblings, keyOf);
}
