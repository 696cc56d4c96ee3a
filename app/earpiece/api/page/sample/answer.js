// One sample's column: its scores, its reply with the word errors marked, and its record.

import { html } from "../base/dom.js";
import { clock, counted, number } from "../base/numbers.js";
import { badge, note } from "../base/parts.js";
import { keyOf, outcomeOf, repeatOf } from "../samples/rows.js";
import { playButton } from "./player.js";
import { passage } from "./prompt.js";

const NOT_IN_THE_RECORD = ["kind", "scores", "capture", "no_capture", "counted", "cause"];

export function answer(sample, name) {
  const { capture } = sample;
  return html("section", { class: "card answer", "data-key": keyOf(sample) },
    html("h2", {}, html("span", { title: sample.model }, name), sample.repeat !== undefined && `, repeat ${repeatOf(sample)}`, " ", outcomeOf(sample)),
    html("dl", { class: "scores" }, Object.entries(sample.scores).map(([field, value]) =>
      html("div", {}, html("dt", {}, field), html("dd", {}, number(value))))),
    sample.no_capture && note(sample.no_capture),
    capture && [
      capture.error && [html("h3", {}, "error"), passage(capture.error)],
      capture.diff && wordDiff(capture.diff),
      capture.reply !== undefined && [html("h3", {}, "reply"), passage(capture.reply || "(empty)")],
      capture.chunks.length > 1 && [html("h3", {}, "chunks"), html("ol", { class: "chunks" }, capture.chunks.map((chunk) => chunkItem(chunk, capture)))],
    ],
    sample.request_id && record(sample));
}

// Each piece is [the reference's words, the reply's words]. They are equal where the reply is right.
function wordDiff({ field, errors, words, pieces }) {
  const piece = ([expected, heard]) => [
    expected === heard ? heard : [
      expected && html("del", { title: "in the reference" }, expected),
      expected && heard && " ",
      heard && html("ins", { title: "in the reply" }, heard),
    ], " ",
  ];
  return [
    html("h3", {}, `${counted(errors, "error")} in ${counted(words, field === "cer" ? "character" : "word")}, as ${field} counts them`),
    html("p", { class: "passage diff", dir: "auto" }, pieces.map(piece)),
    errors > 0 && note(html("del", {}, "missed"), " from the reference, ", html("ins", {}, "added"), " by the model"),
  ];
}

function chunkItem({ start, end, text, flags = [], clip = 0, first_answer }, { clips }) {
  const span = `${clock(start)}–${clock(end)}`;
  return html("li", {},
    clips[clip] ? playButton(clips[clip].digest, start, end, `▶ ${span}`) : span, " ",
    flags.map((flag) => badge(flag, "warn")), html("span", { dir: "auto" }, text),
    first_answer && html("details", {}, html("summary", {}, "The looping answer that this replaced"), passage(first_answer)));
}

function record(sample) {
  const text = (name, value) => {
    if (name === "time") return new Date(value * 1000).toLocaleString();
    if (Array.isArray(value)) return value.join(", ");
    return typeof value === "object" ? JSON.stringify(value) : `${value}`;
  };
  const entries = Object.entries(sample).filter(([name]) => !NOT_IN_THE_RECORD.includes(name));
  return html("details", { open: !sample.capture }, html("summary", {}, "Record"),
    html("dl", { class: "record" }, entries.map(([name, value]) => [html("dt", {}, name), html("dd", {}, text(name, value))])));
}
