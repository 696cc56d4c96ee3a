// One task: its clip, question and right answer, and some of its samples side by side.

import { Figures, clock, count, counted } from "./format.js";
import { address, ask, changed, go, linkTo, pin } from "./gateway.js";
import { Card, badge, command, icon, modelName, note, notice, stepLink, table } from "./parts.js";
import { Player, play } from "./player.js";
import { PAGE, attemptNote, attemptOf, listQuery, outcomeOf, valueOf } from "./samples.js";
import { html, useEffect, useState } from "./vendor/htm-preact.js";

const [MOST_LISTED, MOST_SIDE_BY_SIDE] = [200, 8];
const LONG_TEXT = 700; // characters
const NOT_IN_THE_RECORD = ["id", "kind", "scores", "capture", "no_capture", "no_capture_code", "no_audio", "capture_command", "counted", "cause", "question", "reference", "reply", "message"];

// The address names samples by `id`, or a task on which two sides differ by `task` and `other`.
export async function sample(run, signal) {
  const detail = (id) => ask(`samples/${encodeURIComponent(id)}`, {}, signal);
  const isOfPair = address().has("other");
  const first = !isOfPair && address().has("id") && (await detail(address().get("id")));
  const { task, subset, step } = first || Object.fromEntries(address());
  const runs = [run.name, address().get("other_run")].filter(Boolean);
  const list = (filters) => ask("samples", { task, step, sort: "repeat", limit: MOST_LISTED, ...filters }, signal);
  const isOfSteps = address().has("own_step") || address().has("other_step");
  const lists = await Promise.all(!task ? [] : isOfSteps ? atTheirSteps(runs, list) : runs.map((name) => list({ run: name })));
  // Two subsets may use one name for different tasks.
  const siblings = lists.flatMap((list) => list.samples ?? []).filter((one) => !subset || (one.subset ?? subset) === subset);
  const field = run.field(address().get("field") ?? run.stats.headline)?.perSample;
  pin({ id: (isOfPair && mostDifferent(siblings, runs, field, isOfSteps ? lists : [])) || siblings[0]?.id });

  const ids = address().getAll("id");
  const [way, ...shown] = await Promise.all([
    isOfPair ? amongDifferences(run, signal) : ids.length > 0 && amongSamples(run, ids[0], signal),
    ...ids.slice(0, MOST_SIDE_BY_SIDE).map((id, place) => (!place && first) || detail(id)),
  ]);
  const found = shown.filter((one) => !one.refusal);
  const nameOf = (one) => `${one.model ?? "(no model)"}${runs.length > 1 ? ` in ${one.run}` : ""}`;
  // Samples of one task share their prompt, unless one was sent other audio, or was cut elsewhere.
  const prompts = [...Map.groupBy(found.filter((one) => one.capture), ({ capture, ablate, perturb }) =>
    JSON.stringify([capture.messages, capture.reference, capture.clips, capture.chunks.length > 1 && capture.chunks.map(({ end }) => end), ablate, perturb])).values()];
  return [
    html`<div class="sample-head">
      ${way && html`<a class="button quiet" href=${way.back}>${icon("left")}List</a>`}
      <h2 id="task">${task ?? "A request with no task"} ${subset && badge(subset)}</h2>
      ${way && html`<${Stepper} ...${way} />`}
    </div>`,
    [...lists, ...shown].map(({ refusal }) => refusal && notice(refusal)),
    task && !siblings.length && notice("This run has no samples of that task."),
    prompts.map((group, number) => prompt(group, number, prompts.length > 1 && group.map(nameOf))),
    found.length > 0 && shortcuts(found[0], siblings, ids),
    ids.length > MOST_SIDE_BY_SIDE && note(`The first ${MOST_SIDE_BY_SIDE} of the ${count(ids.length)} chosen samples.`),
    html`<div id="answers">${found.map((one) => answer(run, one, nameOf(one), prompts.findIndex((group) => group.includes(one))))}</div>`,
    siblings.length > 1 && html`
      <${Card} id="siblings" title="All samples of this task" about=${lists.some((list) => list.total > MOST_LISTED) && `Only the first ${MOST_LISTED} are listed.`}>
        ${chooser(run, siblings, ids, nameOf, field)}
      <//>`,
  ];
}

const pageOf = (position) => position - (position % PAGE) || undefined;

// Where a sample stands in the list that led to it, with the addresses of that list and of its neighbours.
async function amongSamples(run, around, signal) {
  const { position, total, previous, next } = await ask("samples", { run: run.name, ...listQuery(), around, limit: 0 }, signal);
  const to = (id) => id && changed({ id, mark: undefined });
  const back = changed({ view: "samples", id: undefined, mark: undefined, offset: pageOf(position) });
  return { position, total, previous: to(previous), next: to(next), back };
}

async function amongDifferences(run, signal) {
  const pair = Object.fromEntries(["field", "model", "other", "other_run", "different_audio", "own_step", "other_step"].map((name) => [name, address().get(name)]));
  const offset = Math.max(0, Number(address().get("at")) - 1);
  const sides = { ...pair, other: undefined, other_model: pair.other, own_step: undefined, step: pair.own_step };
  const { tasks = [], total } = await ask("samples/differences", { run: run.name, ...sides, offset, limit: 3 }, signal);
  const place = tasks.findIndex((row) => ["task", "subset", "step"].every((name) => `${row[name] ?? ""}` === (address().get(name) ?? "")));
  const to = (n) => place >= 0 && tasks[n] && linkTo({ view: "sample", ...pair, task: tasks[n].task, subset: tasks[n].subset, step: tasks[n].step, at: offset + n });
  const position = place >= 0 ? offset + place : undefined;
  return { position, total, previous: to(place - 1), next: to(place + 1), back: linkTo({ view: "differences", ...pair, offset: pageOf(position) }) };
}

// The left and right arrow keys step too.
function Stepper({ position, total, previous, next }) {
  useEffect(() => {
    function step({ key, target, altKey, ctrlKey, metaKey, shiftKey }) {
      const to = { ArrowLeft: previous, ArrowRight: next }[key];
      if (to && !(altKey || ctrlKey || metaKey || shiftKey) && !target.closest("input, select, audio, dialog")) location.hash = to;
    }
    addEventListener("keydown", step);
    return () => removeEventListener("keydown", step);
  }, [previous, next]);
  return Number.isInteger(position) && html`
    <nav class="pager" aria-label="Samples">
      ${stepLink(previous, [icon("left"), "Previous"], "prev")}<span>${count(position + 1)} of ${count(total)}</span>${stepLink(next, ["Next", icon("right")], "next")}
    </nav>`;
}

// Each side's samples at its step. A side that has none chosen is at the other's, if it has that step.
function atTheirSteps(runs, list) {
  const [own, other] = ["own_step", "other_step"].map((name) => address().get(name));
  async function side(run, model, step, theirs) {
    const found = await list({ run, model, step: step ?? theirs });
    return found.total || step !== null ? found : list({ run, model });
  }
  return [side(runs[0], address().get("model"), own, other), side(runs.at(-1), address().get("other"), other, own)];
}

// From the list of differences: one sample of each side, as far apart as the task has them.
function mostDifferent(siblings, runs, field, [ours, theirs]) {
  const side = (name, model, list) => siblings.filter((one) =>
    one.run === name && one.model === model && Number.isFinite(valueOf(one, field)) && (!list || list.samples?.includes(one)));
  const [a, b] = [side(runs[0], address().get("model"), ours), side(runs.at(-1), address().get("other"), theirs)];
  const mean = (list) => list.reduce((sum, one) => sum + valueOf(one, field), 0) / list.length;
  const sign = mean(a) < mean(b) ? 1 : -1;
  const extreme = (list, way) => list.toSorted((x, y) => way * (valueOf(x, field) - valueOf(y, field)))[0].id;
  return a.length > 0 && b.length > 0 && [extreme(a, sign), extreme(b, -sign)];
}

// A way to show more is offered only while it would add a sample.
function shortcuts(first, siblings, ids) {
  const others = siblings.filter((one) => one.fate && one.turn === first.turn && one.id !== first.id);
  const isSameModel = (one) => one.model === first.model && one.run === first.run;
  const offer = (words, chosen) => chosen.slice(0, MOST_SIDE_BY_SIDE - 1).some(({ id }) => !ids.includes(id)) &&
    html`<a class="button" href=${changed({ id: [first, ...chosen].map(({ id }) => id) })}>${words}</a>`;
  return html`
    <div class="controls" id="shortcuts">
      ${offer("Show beside the other models", others.filter((one) => !isSameModel(one) && one.repeat === (first.repeat ?? 0)))}
      ${offer("Show beside its other repeats", others.filter(isSameModel))}
    </div>`;
}

// The last ticked box cannot be unticked, since that would leave nothing to show.
function chooser(run, siblings, ids, nameOf, field) {
  const figures = Figures.loose(run.score(field), siblings.map((one) => valueOf(one, field)));
  const box = (one, isShown = ids.includes(one.id)) => html`
    <label><input type="checkbox" checked=${isShown} disabled=${isShown && ids.length === 1}
      onChange=${() => go({ id: isShown ? ids.filter((id) => id !== one.id) : [...ids, one.id] })} /> ${nameOf(one)}</label>`;
  return table([
    { title: "Show", kind: "text", cell: (one) => box(one) },
    { title: "Sample", kind: "text", cell: attemptOf },
    { title: "Outcome", kind: "text", cell: (one) => outcomeOf(one) },
    siblings.some((one) => valueOf(one, field) !== undefined) && { title: run.score(field).label, cell: (one) => figures.value(valueOf(one, field)) },
  ], siblings, ({ id }) => id);
}

function Passage({ text, kind = "" }) {
  const [isWhole, setWhole] = useState(false);
  const isFolded = text.length > LONG_TEXT && !isWhole;
  return html`
    <p class="passage ${kind} ${isFolded ? "folded" : ""}" dir="auto">${text}</p>
    ${isFolded && html`<button class="quiet" onClick=${() => setWhole(true)}>Show all${icon("down")}</button>`}`;
}
const passage = (text, kind) => html`<${Passage} text=${text} kind=${kind} />`;
const titled = (title, ...children) => html`<div class="part"><h3>${title}</h3>${children}</div>`;

// A sample's chunks, or its turns, on the clock of the clip that the client sent. Each has its `marks`:
// its flags, and "failed". A flag on an uncut clip marks all of it.
function chunksOf({ capture, flags = [], perturb = "" }) {
  const speed = perturb.startsWith("speed:") ? Number(perturb.slice("speed:".length)) : 1;
  if (!capture.chunks.length && flags.length && capture.clips.length === 1) {
    return [{ start: 0, end: capture.clips[0].seconds, clip: 0, marks: flags }];
  }
  return capture.chunks.map(({ start, end, clip = 0, ...chunk }) =>
    ({ ...chunk, clip, start: start * speed, end: end * speed, marks: [...(chunk.flags ?? []), ...(chunk.failed ? ["failed"] : [])] }));
}

const playerId = (promptNumber, clip) => `clip-${promptNumber}-${clip}`;

// `owners` names the samples that this prompt belongs to, if others on the page have another.
function prompt(group, number, owners) {
  const [{ capture, ablate, perturb, no_audio, capture_command }] = group;
  const player = (clip) => {
    const chunks = group.flatMap(chunksOf).filter((chunk) => chunk.clip === clip);
    const spans = [...Map.groupBy(chunks, ({ start, end, channel }) => `${start} ${end} ${channel}`).values()]
      .map((alike) => ({ ...alike[0], marks: [...new Set(alike.flatMap(({ marks }) => marks))] }));
    return html`<${Player} key=${capture.clips[clip].digest ?? capture.audio[clip]} id=${playerId(number, clip)} path=${capture.audio[clip].slice(1)} chunks=${spans} />`;
  };
  const part = (one) => {
    if (typeof one !== "object" || !one) return passage(`${one}`);
    if (one.type !== "audio") return passage(typeof one.text === "string" ? one.text : JSON.stringify(one));
    return one.address && note("A clip that the gateway did not read: ", one.address);
  };
  const message = ({ role, content, ...rest }) => {
    const parts = [content ?? []].flat().map(part).filter(Boolean);
    if (Object.keys(rest).length) parts.push(passage(JSON.stringify(rest)));
    return parts.length > 0 && titled(role === "user" ? "Question" : `${role ?? rest.type ?? "input"}`, parts);
  };
  return html`
    <section class="card prompt" key=${number}>
      ${owners && html`<h2>As sent to ${owners.join(", ")}</h2>`}
      ${capture.audio.map((_, clip) => player(clip))}
      ${no_audio && [note(no_audio), capture_command && command(capture_command)]}
      ${ablate && notice(`The model was sent ${ablate} in place of this audio.`)}
      ${perturb && note(`This is the original clip. The model heard it with ${perturb}.`)}
      ${capture.messages.map(message)}
      ${capture.reference !== undefined && titled("Right answer", passage(capture.reference || "(nobody speaks)", "reference"))}
    </section>`;
}

function answer(run, sample, name, promptNumber) {
  const { capture } = sample;
  const chunks = capture ? chunksOf(sample) : [];
  const hear = ({ clip, start, end }) => play(playerId(promptNumber, clip), start, end);
  const time = (chunk) => {
    const span = `${clock(chunk.start)}–${clock(chunk.end)}`;
    return capture.audio[chunk.clip] ? html`<button class="play" onClick=${() => hear(chunk)}>${icon("play")}${span}</button>` : html`<small>${span}</small>`;
  };
  const flagBadge = (flag) => {
    const chunk = chunks.find(({ marks, clip }) => marks.includes(flag) && capture.audio[clip]);
    return chunk ? html`<button class="badge warn" title="Play the chunk" onClick=${() => hear(chunk)}>${flag}</button>` : badge(flag, "warn");
  };
  const item = (chunk) => html`
    <li class=${chunk.channel % 2 ? "second" : ""}>
      <div>${chunk.speaker && html`<b>${chunk.speaker}</b>`}${time(chunk)}${chunk.marks.map((mark) => badge(mark, "warn"))}</div>
      <p class="passage" dir="auto">${chunk.text}</p>
      ${chunk.first_answer && html`<details><summary>The looping answer that this replaced</summary>${passage(chunk.first_answer)}</details>`}
    </li>`;
  const score = ([field, value]) => html`<div><dt>${run.score(field).label}</dt><dd>${new Figures(run.score(field), [value]).value(value)}</dd></div>`;
  const marked = chunks.filter(({ marks, first_answer }) => marks.length || first_answer);
  const isCall = chunks.some(({ channel }) => channel !== undefined);
  const error = capture?.error ?? sample.message;
  return html`
    <section class="card answer" key=${sample.id}>
      <h2>${sample.run === run.name && name === sample.model ? modelName(run, name) : name} ${attemptNote(run, sample)} ${outcomeOf(sample, flagBadge)}</h2>
      <dl class="scores">${Object.entries(sample.scores).map(score)}</dl>
      ${error && titled("Error", passage(error, "error"))}
      ${marked.length > 0 && html`<ol class="chunks flagged">${marked.map(item)}</ol>`}
      ${sample.no_capture && html`<div class="part">${note(sample.no_capture)}${sample.capture_command && command(sample.capture_command)}</div>`}
      ${isCall
        ? titled("Dialogue", html`<ol class="chunks dialogue">${chunks.filter(({ text }) => text).map(item)}</ol>`)
        : capture?.reply !== undefined && titled("Reply", passage(capture.reply || "(empty)", "reply"))}
      ${capture?.diff && wordDiff(capture.diff)}
      ${!isCall && chunks.length > 1 && html`<details><summary>${counted(chunks.length, "chunk")}</summary><ol class="chunks all">${chunks.map(item)}</ol></details>`}
      ${sample.request_id && record(sample)}
    </section>`;
}

// Each piece is [the reference's words, the reply's words]. They are equal where the reply is right.
function wordDiff({ field, errors, words, pieces }) {
  const piece = ([expected, heard]) => [
    expected === heard ? heard : [expected && html`<del title="missed">${expected}</del>`, expected && heard && " ", heard && html`<ins title="added">${heard}</ins>`],
    " ",
  ];
  return titled(`${counted(errors, "error")} in ${counted(words, field === "cer" ? "character" : "word")}, after normalising`,
    errors > 0 && html`<p class="passage diff" dir="auto">${pieces.map(piece)}</p>`);
}

function record(sample) {
  const text = (name, value) => {
    if (name === "time") return new Date(value * 1000).toLocaleString();
    return typeof value === "object" ? JSON.stringify(value) : `${value}`;
  };
  const entries = Object.entries(sample).filter(([name]) => !NOT_IN_THE_RECORD.includes(name));
  return html`
    <details><summary>Record</summary>
      <dl class="record">${entries.map(([name, value]) => html`<dt>${name}</dt><dd>${text(name, value)}</dd>`)}</dl>
    </details>`;
}
