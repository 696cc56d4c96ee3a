// Rows of estimates on one horizontal axis: a point, and a line for its interval.

import { html, svg } from "../base/dom.js";
import { formatFor, formatForEstimates, hasInterval, interval } from "../base/numbers.js";
import { axis, extent, percent } from "./axis.js";

function strip(x, estimate, zeroLine) {
  const at = (value) => percent(x.share(value));
  const grid = (tick) => svg("line", { class: zeroLine && !tick ? "zero" : "grid", x1: at(tick), x2: at(tick), y1: 0, y2: "100%" });
  return svg("svg", { class: "chart strip", "aria-hidden": "true" },
    x.ticks.map(grid),
    hasInterval(estimate) && svg("line", { class: x.styleOf(estimate), x1: at(estimate.low), x2: at(estimate.high), y1: "50%", y2: "50%" }),
    estimate.value !== undefined && svg("circle", { cx: at(estimate.value), cy: "50%", r: 5 }));
}

const scale = (x) => svg("svg", { class: "chart scale", "aria-hidden": "true" },
  x.ticks.map((tick) => svg("text", { x: percent(x.share(tick)), y: 14, "text-anchor": "middle" }, x.label(tick))));

// Each row is {key, label, estimate, basis, side, behind}, or {key, heading}.
export function intervalRows(rows) {
  const estimates = rows.filter((row) => row.estimate).map((row) => row.estimate);
  const [x, format] = [axis(extent(estimates), 5), formatForEstimates(estimates)];
  const exact = formatFor(estimates.map(({ value }) => value)); // an interval may be far wider than its figure
  const draw = ({ key, heading, label, estimate, basis, side, behind }) => heading
    ? html("h3", { "data-key": key }, heading)
    : html("div", { class: `row side-${side}`, "data-key": key },
      html("span", { class: "label" }, label),
      html("span", { class: behind ? "value behind" : "value" }, exact(estimate.value)),
      html("span", { class: "range muted" }, hasInterval(estimate) && interval(estimate, format)),
      html("span", { class: "basis" }, basis),
      html("span", { class: "plot" }, strip(x, estimate)));
  return html("div", { class: "intervals" }, rows.map(draw),
    html("div", { class: "row" }, html("span", { class: "plot" }, scale(x))));
}

export function differencePlot(estimate) {
  const x = axis([0, ...extent([estimate])], 3);
  return html("div", { class: "plot" }, strip(x, estimate, true), scale(x));
}
