// The list of a run's samples: searched, filtered, sorted, and a page at a time.
// Each filter is a value both in the address and in /samples.

import { Figures, counted, withoutNoise } from "./format.js";
import { address, ask, changed, go, samplesLink } from "./gateway.js";
import { Card, asOptions, badge, icon, link, menu, modelName, note, notice, pager, sortable, table } from "./parts.js";
import { html, useEffect, useRef } from "./vendor/htm-preact.js";

export const PAGE = 50;
const SCORES_SHOWN = 2;
const FILTERS = ["q", "model", "outcome", "error", "failure", "flag", "change", "subset", "task", "repeat", "step", "fallback_from", "where", "field"];
const OUTCOMES = [["ok", "succeeded"], ["failed", "failed"], ["hung_up", "client hung up"]];
const FLAGS = Object.entries({
  with_audio: "with audio",
  chunked: "cut into chunks",
  length_cut: "cut by the length limit",
  empty: "empty reply",
  stopped: "stopped by the upstream",
  captured: "content captured",
  replaced: "replaced by a later answer",
  refused: "refused, and so wrong",
  unsent: "never sent",
  unanswered: "failed or never sent",
  incomplete: "task lacks a repeat",
  no_request: "scores with no request",
});
const OPERATORS = [">=", ">", "<=", "<", "="];

const chosen = (name) => address().getAll(name).filter(Boolean);
export const listQuery = () => ({ ...Object.fromEntries(FILTERS.map((name) => [name, chosen(name)])), sort: address().get("sort") || undefined });

export const valueOf = (sample, field) => (Object.hasOwn(sample.scores, field) ? sample.scores[field] : sample[field]);

export const attemptOf = ({ repeat, choice, turn, step }) =>
  Object.entries({ step, repeat, choice, turn }).filter(([, value]) => value !== undefined).map((pair) => pair.join(" ")).join(", ");
export const attemptNote = (run, sample) => (run.isRepeated || sample.turn > 0) && html`<small>${attemptOf(sample)}</small>`;

// `flagBadge(flag)` draws a flag, which leads to the chunk that has it.
export function outcomeOf(sample, flagBadge = (flag) => badge(flag, "warn")) {
  if (sample.fate === "unsent") return badge("never sent");
  if (sample.cause) return badge(sample.cause, "bad");
  if (!sample.request_id) return sample.fate === "answered" ? badge("scores only") : badge(sample.fate, "bad");
  return [
    sample.flags?.map(flagBadge) ?? badge("ok", "good"),
    sample.empty && badge("empty", "warn"),
    sample.finish_reason === "length" && badge("length-cut", "warn"),
    sample.fallback_from && badge("fallback", "warn"),
    !sample.counted && badge("not counted"),
  ];
}

export async function samples(run, signal) {
  const offset = Number(address().get("offset") ?? 0);
  const found = await ask("samples", { run: run.name, ...listQuery(), offset, limit: PAGE }, signal);
  const fields = [...new Set(run.fields.map((field) => field.perSample))];
  if (found.refusal) return [controls(run, fields), notice(found.refusal)];
  return [controls(run, fields), html`
    <${Card} id="samples" title=${counted(found.total, "sample")} tools=${pager(offset, PAGE, found.total)}>
      ${!found.total && note("No sample matches.")}
      ${found.samples.length > 0 && html`<div id="rows" class="steady">${table(columns(run, found.samples, fields), found.samples, ({ id }) => id)}</div>`}
    <//>`, pager(offset, PAGE, found.total)];
}

// Marks what was searched for.
function marked(text) {
  const [wanted] = chosen("q");
  const parts = wanted ? text.split(new RegExp(`(${wanted.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")})`, "iu")) : [text];
  return parts.map((part, place) => (place % 2 ? html`<mark>${part}</mark>` : part));
}

function columns(run, rows, fields) {
  const sort = address().get("sort") ?? "";
  // A sample's address keeps the list's, so that it can step to the next one and lead back.
  const linkOf = ({ id }, more) => changed({ view: "sample", id, ...more });
  const open = (sample) => [link(linkOf(sample), marked(sample.task ?? "(no task)")), attemptNote(run, sample)];
  const line = (kind, label, text) => text && html`<span class="line ${kind}" dir="auto" title=${label}>${marked(text)}</span>`;
  const texts = ({ question, reference, reply, message }) =>
    [line("note", "Right answer", reference) || line("note", "Question", question), line("bad", "Error", message) || line("", "Reply", reply)];
  const outcome = (sample) => outcomeOf(sample, (flag) => html`<a class="badge warn" href=${linkOf(sample, { mark: flag })}>${flag}</a>`);
  const figure = (name) => {
    const figures = Figures.loose(run.score(name), rows.map((sample) => valueOf(sample, name)));
    return sortable({ title: run.score(name).label, cell: (sample) => figures.value(valueOf(sample, name)) }, name, sort, run.field(name)?.worstFirst);
  };
  const having = fields.filter((name) => rows.some((sample) => valueOf(sample, name) !== undefined));
  const leading = run.stats.table.columns.map(({ field }) => run.field(field)?.perSample).filter((name) => having.includes(name));
  const scores = leading.length ? [...new Set(leading)] : having.filter((name) => rows.some((sample) => Object.hasOwn(sample.scores, name)));
  const asked = fields.filter((name) => sort.replace(/^-/, "") === name || chosen("where").some((text) => text.split(/[<>=]/)[0] === name));
  const shown = new Set([...scores.slice(0, SCORES_SHOWN), ...asked, ...having.filter((name) => name === "audio_seconds")]);
  const label = (title, name, cell) => sortable({ title, kind: "text", cell }, name, sort);
  return [
    label("Task", "task", open),
    rows.some((one) => one.reference ?? one.reply ?? one.message ?? one.question) && { title: "Right answer and reply", kind: "text words", cell: texts },
    run.models.length > 1 && label("Model", "model", ({ model }) => (model ? modelName(run, model) : "–")),
    run.subsets.length > 1 && label("Data set", "subset", ({ subset }) => subset ?? "–"),
    label("Outcome", "status", outcome),
    ...[...shown].map(figure),
  ];
}

function Search({ text }) {
  const input = useRef();
  useEffect(() => void (input.current.value = text), [text]);
  function submit(event) {
    event.preventDefault();
    go({ q: input.current.value.trim() || undefined });
  }
  return html`
    <form class="search" role="search" onSubmit=${submit}>
      ${icon("search")}
      <input ref=${input} type="search" aria-label="Find" placeholder="Find a word, or part of an id" onInput=${(event) => event.target.value || submit(event)} />
      <button>Find</button>
    </form>`;
}

function conditionForm(run, fields) {
  function submit(event) {
    event.preventDefault();
    const [name, sign, value] = new FormData(event.target).getAll("part");
    const limit = run.score(name).percent ? withoutNoise(value / 100) : value;
    go({ where: [...new Set([...chosen("where"), name + sign + limit])] });
    event.target.querySelector("input").value = "";
  }
  const select = (label, options) => html`<select name="part" aria-label=${label}>${options.map(([value, words]) => html`<option key=${value} value=${value}>${words}</option>`)}</select>`;
  return html`
    <form class="condition" onSubmit=${submit}>
      ${select("Score to filter by", fields.map((name) => [name, run.score(name).label + (run.score(name).percent ? " (%)" : "")]))}
      ${select("Comparison", asOptions(OPERATORS))}
      <input name="part" type="number" step="any" aria-label="Value" placeholder="Value" required />
      <button>Filter</button>
    </form>`;
}

function conditionWords(run, condition) {
  const [, name, sign, limit] = condition.match(/^(.*?)([<>]?=|[<>])([^<>=]*)$/) ?? [];
  if (!sign) return condition;
  const { label, percent } = run.score(name);
  return `${label} ${sign} ${percent ? `${withoutNoise(100 * limit)}%` : limit}`;
}

function controls(run, fields) {
  const seen = (group) => asOptions([...new Set(Object.values(run.stats.requests_by_model).flatMap((own) => Object.keys(own[group] ?? {})))].sort());
  const menus = [
    ["Model", "model", run.models.length > 1 ? asOptions(run.models) : []],
    ["Data set", "subset", asOptions(run.subsets)],
    ["Outcome", "outcome", OUTCOMES],
    ["Cause", "error", seen("errors")],
    ["Flag", "flag", [...seen("flags"), ...FLAGS]],
    ["Change", "change", seen("changes")],
  ].filter(([, name, options]) => options.length && chosen(name).length < 2);
  const keys = [
    ...Object.entries({ time: "Time", task: "Task", model: "Model", subset: "Data set", repeat: "Repeat", status: "Outcome" }),
    ...(run.stats.steps ? [["step", "Step"]] : []),
    ...fields.map((name) => [name, run.score(name).label]),
  ];
  const sorts = keys.flatMap(([name, words]) => [[name, `${words}, rising`], [`-${name}`, `${words}, falling`]]);
  const choose = (name) => (value) => go({ [name]: value || undefined });
  const chip = (name, value) => {
    const words = name === "where" ? conditionWords(run, value) : name === "failure" ? "one failure's message" : `${name}: ${value}`;
    return html`<a class="chip" href=${changed({ [name]: chosen(name).filter((other) => other !== value) })} aria-label="Remove the filter ${words}">${words} ×</a>`;
  };
  const chips = FILTERS.filter((name) => name !== "q" && !menus.some((one) => one[1] === name)).map((name) => chosen(name).map((value) => chip(name, value)));
  return html`
    <div id="filters">
      <div class="controls"><${Search} text=${chosen("q")[0] ?? ""} />${fields.length > 0 && conditionForm(run, fields)}</div>
      <div class="controls">
        ${menus.map(([label, name, options]) => menu(label, name, [["", "any"], ...options], chosen(name)[0] ?? "", choose(name)))}
        ${menu("Sort", "sort", sorts, address().get("sort") || "time", choose("sort"))}
        ${chips}
        ${FILTERS.some((name) => chosen(name).length) && link(samplesLink({ sort: chosen("sort") }), "Clear all filters")}
      </div>
    </div>`;
}
