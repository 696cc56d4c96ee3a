// The run's counts of requests, and its warnings.

import { samplesLink } from "../base/address.js";
import { html } from "../base/dom.js";
import { count, counted } from "../base/numbers.js";
import { link } from "../base/parts.js";

const WARNINGS_SHOWN = 6;
const FATES = ["answered", "refused", "failed", "unsent"];
const COUNTS = [
  ["total", "Requests", { outcome: ["ok", "failed", "hung_up"] }],
  ["ok", "Succeeded", { outcome: "ok" }],
  ["failed", "Failed", { outcome: ["failed", "hung_up"] }],
  ["with_audio", "With audio", { flag: "with_audio" }],
  ["chunked", "In chunks", { flag: "chunked" }],
  ["length_cut", "Length-cut", { flag: "length_cut" }],
  ["empty", "Empty", { flag: "empty" }],
];

export function counts({ stats: { requests } }) {
  const tile = ([name, words, filters]) => html(requests[name] ? "a" : "div",
    { href: requests[name] > 0 && samplesLink(filters), class: name === "failed" && requests.failed > 0 && "bad", "data-key": name },
    html("small", {}, words), " ", html("b", {}, count(requests[name])));
  return requests.total > 0 && html("div", { id: "counts" }, COUNTS.map(tile));
}

// A sample may take several requests, or none. This says what became of each.
export function fates({ stats: { samples, requests } }) {
  const listed = FATES.filter((fate) => samples[fate] > 0)
    .map((fate, place) => [place > 0 && ", ", link(samplesLink({ flag: fate }), `${count(samples[fate])} ${fate}`)]);
  return (samples.answered < samples.planned || requests.failed > 0) && samples.planned > 0 &&
    html("p", { id: "fates" }, `Of ${counted(samples.planned, "sample")}: `, listed, ".");
}

export function warnings({ stats }) {
  const items = stats.warnings.map((words, place) => {
    const filters = stats.warning_filters[place];
    return html("li", {}, words, Object.keys(filters).length > 0 && [". ", link(samplesLink(filters), "Show them")]);
  });
  const rest = items.splice(WARNINGS_SHOWN);
  return items.length > 0 && html("section", { id: "warnings", class: "warning", "aria-label": "Warnings" },
    html("ul", {}, items),
    rest.length > 0 && html("details", {}, html("summary", {}, `${count(rest.length)} more`), html("ul", {}, rest)));
}
