// The charts. Each is one SVG, with its legend and notes inside and its colours as attributes, so
// that a saved or printed chart stands alone. The style sheet only adapts it to a dark page.

import { formatFor, hasInterval, withoutNoise } from "./format.js";
import { Card, icon } from "./parts.js";
import { html, render, useLayoutEffect, useRef, useState } from "./vendor/htm-preact.js";

const FONT = "Inter, Helvetica, Arial, sans-serif";
const [INK, MUTED, GRID] = ["#171a23", "#5c6475", "#e4e6ec"];
const [LINE, SAVED_WIDTH, SAVED_MARGIN] = [17, 720, 20];
const FEW_TASKS = 5;
const CROWDED = 60; // points
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 9 });

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `500 13px ${FONT}`; // a little over the text's own size, since a saved chart may get a wider font
const widthOf = (words) => ruler.measureText(words).width;
const widest = (texts) => Math.max(0, ...texts.map(widthOf));

// Breaks after a space or a separator if it can, and anywhere if it must.
function wrap(words, width) {
  const pieces = words.split(/(?<=[ /_-])/).flatMap((piece) => (widthOf(piece) > width ? [...piece] : piece));
  const lines = [""];
  for (const piece of pieces) {
    if (lines.at(-1) && widthOf(lines.at(-1) + piece) > width) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines;
}

const text = (x, y, words, more) => html`<text class="muted" fill=${MUTED} x=${x} y=${y} ...${more}>${words}</text>`;
const inked = { class: "ink", fill: INK };
const paragraph = (x, y, lines, more) => text(x, y, lines.map((words, n) => html`<tspan x=${x} dy=${n && LINE}>${words}</tspan>`), more);
const gridLine = (x1, y1, x2, y2) => html`<line class="grid" stroke=${GRID} ...${{ x1, y1, x2, y2 }} />`;

// About `count` round ticks, and never fewer than two. `at` maps a value to between `from` and `to`.
function axis(values, count, from, to, isPercent) {
  const drawable = values.filter((value) => Math.abs(value) < 1e300);
  let [low, high] = drawable.length ? [Math.min(...drawable), Math.max(...drawable)] : [0, 1];
  if (high - low <= Math.max(Math.abs(high) * 1e-8, 1e-300)) {
    [low, high] = Math.abs(high) > 1e-300 ? [Math.min(0, high), Math.max(0, high)] : [0, 1];
  }
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough * 0.999);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  const format = formatFor([ticks], isPercent);
  const plain = (tick) => format(tick).replace(/(\.\d*?)0+(?=e|$)/, "$1").replace(/\.(?=e|$)/, "");
  const isLarge = step >= 1000 && Math.max(-low, high) < 1e15;
  return {
    ticks,
    at: (value) => from + (to - from) * Math.min(1, Math.max(0, (value / step - first) / (last - first))),
    dashes: (estimate) => (estimate.low < ticks[0] - step / 1e6 || estimate.high > ticks.at(-1) + step / 1e6 ? "1 5" : undefined),
    label: (tick) => (isPercent ? `${plain(tick)}%` : isLarge ? COMPACT.format(withoutNoise(tick)).replace("-", "−") : plain(tick)),
  };
}

// What an axis must cover. An interval from a handful of tasks can be so wide that it would squeeze
// all the points together. It is then left to run off the axis, dotted.
function extent(estimates) {
  const values = estimates.map(({ value }) => value);
  const spread = new Set(values.filter(Number.isFinite)).size > 1;
  const firm = estimates.filter(({ tasks }) => !(spread && tasks < FEW_TASKS));
  return [...values, ...firm.flatMap(({ low, high }) => [low, high])];
}

const whisker = (scale, estimate, colour, ends) => html`
  <line class="interval" stroke=${colour} stroke-width="2.5" stroke-opacity="0.55" stroke-linecap="round" stroke-dasharray=${scale.dashes(estimate)} ...${ends} />`;

// A plot is a function from a width to {height, body}.

// Rows with a name at the left and a figure at the right. `groups` is [{heading, rows}], and a row has
// `name`, `figure`, `href` and `words`. `mark(row, x, y)` draws what lies between.
function rowPlot(groups, width, makeAxis, mark) {
  const rows = groups.flatMap((group) => group.rows);
  const names = widest(rows.map(({ name }) => name)) + 16;
  const isStacked = names > 0.36 * width; // a long name stands above its row
  const x = makeAxis(isStacked ? 14 : names + 6, width - widest(rows.map(({ figure }) => figure)) - 22);
  let top = 0;
  function drawRow(row) {
    const [start, lines] = [top, wrap(row.name, width)];
    top += isStacked ? lines.length * LINE + 28 : 26;
    const y = top - 13;
    return html`
      ${x.ticks.map((tick) => gridLine(x.at(tick), isStacked ? y - 9 : start, x.at(tick), top))}
      <a class="mark" href=${row.href} aria-label=${row.words}>
        <title>${row.words}</title>
        <rect y=${start} width=${width} height=${top - start} fill="none" pointer-events="all" />
        ${paragraph(0, isStacked ? start + 14 : y + 4, lines, { ...inked, class: "ink name" })}
        ${mark(row, x, y)}
        ${text(width, y + 4, row.figure, { ...inked, class: "ink figure", "text-anchor": "end", "font-weight": row.isBold ? 700 : 400 })}
      </a>`;
  }
  const body = groups.map(({ heading, rows: own }, place) => {
    const [start, lines] = [top + (place ? 10 : 0), heading ? wrap(heading, width) : []];
    top = start + lines.length * (LINE + 2);
    return [heading && paragraph(0, start + 13, lines, { class: "muted heading", "font-weight": 600 }), own.map(drawRow)];
  });
  const ticks = x.ticks.map((tick) => text(x.at(tick), top + 17, x.label(tick), { class: "muted tick", "text-anchor": "middle" }));
  return { height: top + 22, body: [body, ticks] };
}

const ticksIn = (pixels) => Math.max(2, Math.min(6, Math.floor(pixels / 90)));

// Each row also has an `estimate` and a `colour`. Differences are drawn against zero, in points.
export const intervalPlot = (groups, { percent }, isDifference) => (width) => {
  const values = extent(groups.flatMap((group) => group.rows.map((row) => row.estimate)));
  function makeAxis(from, to) {
    const x = axis(isDifference ? [0, ...values] : values, ticksIn(to - from), from, to, percent);
    return isDifference ? { ...x, label: (tick) => x.label(tick).replace("%", "") } : x;
  }
  return rowPlot(groups, width, makeAxis, ({ estimate, colour }, x, y) => [
    isDifference && html`<line class="zero" stroke=${MUTED} x1=${x.at(0)} x2=${x.at(0)} y1=${y - 13} y2=${y + 13} />`,
    hasInterval(estimate) && whisker(x, estimate, colour, { x1: x.at(estimate.low), x2: x.at(estimate.high), y1: y, y2: y }),
    estimate.value !== undefined && html`<circle cx=${x.at(estimate.value)} cy=${y} r="5" fill=${colour} />`,
  ]);
};

// Each row also has a `total`, and `parts`: [{from, to, colour, words}].
export const barPlot = (rows) => (width) => {
  const makeAxis = (from, to) => axis([0, ticksIn(to - from), ...rows.map(({ total }) => total)], ticksIn(to - from), from, to);
  return rowPlot([{ rows }], width, makeAxis, ({ parts }, x, y) => parts.map(({ from, to, colour, words }) => html`
    <rect class="part" x=${x.at(from)} y=${y - 8} width=${x.at(to) - x.at(from)} height="16" rx="2" fill=${colour}><title>${words}</title></rect>`));
};

// Each series is {colour, points}, and may have a `level`, which is drawn across. A point is an
// estimate with `x`, `words` and `href`. With `labels`, `x` is a place among them. Without, it is a
// number, and the points are joined in a curve, with their intervals as a band.
export const pointPlot = (series, { percent }, caption, labels) => (width) => {
  const [top, bottom] = [8, 196];
  const points = series.flatMap((one) => one.points);
  const y = axis([...extent(points), ...series.map((one) => one.level)], 5, bottom, top, percent);
  const left = widest(y.ticks.map(y.label)) + 10;
  const x = labels ? categories(labels, left, width) : axis(points.map((point) => point.x), ticksIn(width), left + 8, width - 16);
  const isCrowded = points.length > CROWDED;
  const path = (own, key) => own.map((point) => `${x.at(point.x).toFixed(1)},${y.at(point[key]).toFixed(1)}`).join(" ");

  function draw({ colour, level, isDashed, points: own }, place) {
    const shift = labels ? (place - (series.length - 1) / 2) * Math.min(14, (0.7 * x.room) / series.length) : 0;
    const banded = own.filter(hasInterval);
    const mark = (point, across = x.at(point.x) + shift) => html`
      <a class="mark" href=${point.href} aria-label=${point.words} tabindex=${isCrowded ? -1 : undefined}>
        <title>${point.words}</title>
        ${labels && hasInterval(point) && whisker(y, point, colour, { x1: across, x2: across, y1: y.at(point.low), y2: y.at(point.high) })}
        <circle cx=${across} cy=${y.at(point.value)} r=${isCrowded || isDashed ? 2 : 4.5} fill=${colour} />
      </a>`;
    return html`
      <g class="series">
        ${level !== undefined && html`<line stroke=${colour} stroke-dasharray="2 4" x1=${left} x2=${width} y1=${y.at(level)} y2=${y.at(level)} />`}
        ${!labels && html`
          <polygon class="band" fill=${colour} fill-opacity="0.14" points="${path(banded, "high")} ${path(banded.toReversed(), "low")}" />
          <polyline fill="none" stroke=${colour} stroke-width="2" stroke-dasharray=${isDashed && "4 4"} points=${path(own, "value")} />`}
        ${own.map((point) => mark(point))}
      </g>`;
  }
  const body = [
    y.ticks.map((tick) => [gridLine(left, y.at(tick), width, y.at(tick)), text(left - 8, y.at(tick) + 4, y.label(tick), { class: "muted tick", "text-anchor": "end" })]),
    x.ticks.filter(Number.isInteger).map((tick) => text(x.at(tick), bottom + 19, x.label(tick), { "text-anchor": "middle" })),
    text((left + width) / 2, bottom + 38, caption, { "text-anchor": "middle" }),
    series.map(draw),
  ];
  return { height: bottom + 44, body };
};

function categories(labels, from, to) {
  const room = (to - from) / labels.length;
  const every = Math.ceil((widest(labels) + 8) / room);
  const ticks = labels.map((_, place) => place).filter((place) => place % every === 0);
  return { room, ticks, at: (place) => from + (place + 0.5) * room, label: (place) => labels[place] };
}

// The plot, then its legend of {name, colour}, then what it shows in a sentence, and its notes.
function layOut({ plot, legend = [], finding, notes = [] }, width) {
  const { height, body } = plot(width);
  let [x, y, bottom] = [0, height + 18, height];
  const keys = legend.map(({ name, colour }) => {
    const lines = wrap(name, width - 16);
    if (x && x + 16 + widest(lines) > width) [x, y] = [0, bottom + LINE];
    const key = html`<g class="key"><circle cx=${x + 5} cy=${y - 4} r="5" fill=${colour} />${paragraph(x + 16, y, lines, inked)}</g>`;
    [x, bottom] = [x + 28 + widest(lines), y + (lines.length - 1) * LINE + 4];
    return key;
  });
  const remarks = [finding, ...notes].filter(Boolean).map((words) => {
    const [start, lines] = [bottom + LINE + 5, wrap(words, width)];
    bottom = start + (lines.length - 1) * LINE;
    return paragraph(0, start, lines, words === finding ? { ...inked, "font-weight": 600 } : {});
  });
  return { height: bottom + 5, body: [body, keys, remarks] };
}

// The file is the same on any screen: on white, at one width, under its title, and with no links.
function save(chart) {
  const { height, body } = layOut(chart, SAVED_WIDTH);
  const title = wrap(chart.title, SAVED_WIDTH * 0.8);
  const top = SAVED_MARGIN + title.length * LINE + 14;
  const size = { width: SAVED_WIDTH + 2 * SAVED_MARGIN, height: top + height + SAVED_MARGIN };
  const holder = document.createElement("div");
  render(html`
    <svg ...${size} viewBox="0 0 ${size.width} ${size.height}" font-family=${FONT} font-size="12">
      <title>${chart.title}</title>
      <rect ...${size} fill="#fff" />
      ${paragraph(SAVED_MARGIN, SAVED_MARGIN + 12, title, { ...inked, "font-size": 15, "font-weight": 600 })}
      <g transform="translate(${SAVED_MARGIN} ${top})">${body}</g>
    </svg>`, holder);
  for (const mark of holder.querySelectorAll("a")) mark.removeAttribute("href");
  const file = new XMLSerializer().serializeToString(holder.firstChild).replace(/[\0-\b\v\f\x0e-\x1f]/g, "\ufffd"); // XML forbids these
  const href = URL.createObjectURL(new Blob([file], { type: "image/svg+xml" }));
  Object.assign(document.createElement("a"), { href, download: `${chart.title.replace(/[^\p{L}\p{N}]+/gu, "-")}.svg` }).click();
  URL.revokeObjectURL(href);
}

// A card with a chart: {id, title, plot, legend, finding, notes}. `above` and the children stand around it.
export function Chart({ above, children, wide, ...chart }) {
  const [holder, [width, setWidth]] = [useRef(), useState(0)];
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setWidth(Math.floor(contentRect.width)));
    observer.observe(holder.current);
    setWidth(holder.current.clientWidth);
    return () => observer.disconnect();
  }, []);
  const { height = 0, body } = width ? layOut(chart, width) : {};
  const button = html`<button class="quiet" aria-label="Save as SVG: ${chart.title}" onClick=${() => save(chart)}>${icon("save")}SVG</button>`;
  return html`
    <${Card} id=${chart.id} title=${chart.title} tools=${button} wide=${wide}>
      ${above}
      <div ref=${holder}>
        <svg class="chart" role="group" aria-label=${chart.title} viewBox="0 0 ${width} ${height}" font-size="12">${body}</svg>
      </div>
      ${children}
    <//>`;
}
