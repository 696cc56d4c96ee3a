// Estimates over a row of categories, such as repeats or clip lengths, for one or two models.

import { html, svg } from "../base/dom.js";
import { formatForEstimates, hasInterval, interval } from "../base/numbers.js";
import { axis, extent, percent } from "./axis.js";

const [HEIGHT, TOP, BOTTOM] = [200, 8, 176];
const CHARACTER_PX = 7.5;
const LABEL_CHARACTERS = 36; // what fits under the plot on a phone

// `categories` are the labels. Each series is {name, side, level, points}; it has a point, or
// undefined, for each category. A point is an estimate with `words` and perhaps `href`.
export function columnPlot(description, categories, series) {
  const points = series.flatMap((one) => one.points).filter((point) => point?.value !== undefined);
  const y = axis([...extent(points), ...series.map((one) => one.level)], 6);
  const at = (value) => BOTTOM - (BOTTOM - TOP) * y.share(value);
  const across = (style, value) => svg("line", { class: style, x1: 0, x2: "100%", y1: at(value), y2: at(value) });
  const x = (place) => percent((place + 0.5) / categories.length);
  const labelEvery = Math.ceil(categories.reduce((sum, label) => sum + label.length + 1, 0) / LABEL_CHARACTERS);
  const crowded = categories.length > 24;

  function mark({ name, side }, point, place) {
    if (point?.value === undefined) return null;
    const format = formatForEstimates([point]);
    const words = `${name}, ${point.words}: ${format(point.value)}${hasInterval(point) ? ` (${interval(point, format)})` : ""}`;
    const left = x(place + (side - (series.length - 1) / 2) * 0.2);
    const attributes = { class: `mark side-${side}${crowded ? " crowded" : ""}`, href: point.href, tabindex: crowded && -1 };
    return svg("a", attributes,
      svg("title", {}, words),
      hasInterval(point) && svg("line", { class: y.styleOf(point), x1: left, x2: left, y1: at(point.low), y2: at(point.high) }),
      svg("circle", { cx: left, cy: at(point.value), r: crowded ? 2 : 5 }));
  }

  const gutter = 10 + CHARACTER_PX * Math.max(...y.ticks.map((tick) => y.label(tick).length));
  return html("div", { class: "columns" },
    svg("svg", { class: "chart ticks", width: gutter, height: HEIGHT, "aria-hidden": "true" },
      y.ticks.map((tick) => svg("text", { x: gutter - 8, y: at(tick) + 4, "text-anchor": "end" }, y.label(tick)))),
    svg("svg", { class: "chart", height: HEIGHT, role: "group", "aria-label": description },
      y.ticks.map((tick) => across("grid", tick)),
      categories.map((label, place) =>
        place % labelEvery === 0 && svg("text", { x: x(place), y: HEIGHT - 5, "text-anchor": "middle" }, label)),
      series.map((one) => [
        one.level !== undefined && across(`level side-${one.side}`, one.level),
        one.points.map((point, place) => mark(one, point, place)),
      ])));
}
