// An estimate is {mean, low, high}. Any of the three may be undefined.

// Round tick values that cover `values`, and the position of a value between two pixels.
function axis(values, from, to, count) {
  const drawable = values.filter((value) => Math.abs(value) < 1e300);
  let [low, high] = drawable.length ? [Math.min(...drawable), Math.max(...drawable)] : [0, 1];
  if (high - low <= Math.max(Math.abs(high) * 1e-9, 1e-300)) {
    const room = Math.abs(high) > 1e-300 ? Math.abs(high) / 2 : 1;
    [low, high] = [low - room, high + room];
  }
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough * 0.999);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const share = (value) => Math.min(1, Math.max(0, (value / step - first) / (last - first)));
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step),
    at: (value) => from + (to - from) * share(value),
    label: (tick) => (decimals && decimals < 6 ? tick.toFixed(decimals).replace("-", "−") : number(tick)),
  };
}

const chart = (width, height, label, ...children) =>
  svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, ...children);
const line = (style, x1, y1, x2, y2) => svg("line", { class: style, x1, y1, x2, y2 });
const text = (words, x, y, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, words);
const hasInterval = ({ low, high }) => low !== undefined && high !== undefined;

function mark(estimate, side, x, y, radius, label) {
  if (estimate?.mean === undefined) return null;
  const interval = hasInterval(estimate);
  return svg(
    "g",
    { class: `mark side-${side}${radius < 3 ? " crowded" : ""}` },
    svg("title", {}, `${label}: ${number(estimate.mean)}${interval ? ` (${range(estimate)})` : ""}`),
    interval && line("interval", x, y.at(estimate.low), x, y.at(estimate.high)),
    svg("circle", { cx: x, cy: y.at(estimate.mean), r: radius }),
  );
}

// Each model is {name, overall: estimate, repeats: Map of repeat to estimate}.
function repeatChart(width, models, repeats) {
  const [height, left, top, bottom, pooledWidth] = [230, 52, 10, 204, 84];
  const estimates = models.flatMap((model) => [model.overall, ...repeats.map((n) => model.repeats.get(n))]);
  const y = axis(estimates.flatMap((e) => (e ? [e.mean, e.low, e.high] : [])), bottom, top, 5);
  const band = (width - pooledWidth - left) / Math.max(repeats.length, 1);
  const middle = repeats.length ? width - pooledWidth / 2 : (left + width) / 2;
  const shift = (side, room) => (side - (models.length - 1) / 2) * Math.min(18, room / 3);
  const x = (index) => left + band * (index + 0.5);
  const labelEvery = Math.ceil((12 + 8 * `${repeats.at(-1)}`.length) / band);
  const radius = Math.max(1.5, Math.min(4.5, band / 6));
  return chart(
    width, height, "The mean of each repeat",
    svg("rect", { class: "pooled", x: middle - pooledWidth / 2, y: 0, width: pooledWidth, height, rx: 6 }),
    y.ticks.map((tick) => line("grid", left, y.at(tick), width, y.at(tick))),
    y.ticks.map((tick) => text(y.label(tick), left - 8, y.at(tick) + 4, "end")),
    repeats.map((n, index) => index % labelEvery === 0 && text(band > 70 ? `repeat ${n}` : `${n}`, x(index), height - 7)),
    text("all repeats", middle, height - 7),
    models.flatMap(({ name, overall, repeats: own }, side) => [
      overall.mean !== undefined && line(`level side-${side}`, left, y.at(overall.mean), width, y.at(overall.mean)),
      ...repeats.map((n, index) => mark(own.get(n), side, x(index) + shift(side, band), y, radius, `${name}, repeat ${n}`)),
      mark(overall, side, middle + shift(side, pooledWidth), y, 5.5, `${name}, across tasks`),
    ]),
  );
}

function differenceChart(width, estimate) {
  const x = axis([0, estimate.low, estimate.high], 24, width - 24, Math.max(2, width / 100));
  return chart(
    width, 58, "The difference and its interval, beside zero",
    x.ticks.map((tick) => line(tick ? "grid" : "zero", x.at(tick), 4, x.at(tick), 38)),
    x.ticks.map((tick) => text(x.label(tick), x.at(tick), 54)),
    line("interval", x.at(estimate.low), 21, x.at(estimate.high), 21),
    svg("circle", { cx: x.at(estimate.mean), cy: 21, r: 5.5 }),
  );
}

// Each row is {label, values}, with one value in seconds for each model.
function latencyChart(width, rows) {
  const [left, bar] = [58, 14];
  const longest = Math.max(1e-9, ...rows.flatMap((row) => row.values.map((value) => value ?? 0)));
  const rowHeight = bar * rows[0].values.length + 12;
  const bars = ({ label, values }, index) => [
    text(label, 0, index * rowHeight + rowHeight / 2 + 2, "start"),
    ...values.flatMap((value, side) => {
      if (value === undefined) return [];
      const [y, length] = [index * rowHeight + 4 + side * bar, Math.max(1, (value / longest) * (width - left - 70))];
      return [
        svg("rect", { class: `bar side-${side}`, x: left, y, width: length, height: bar - 3, rx: 2 }),
        text(value < 1 ? `${number(value * 1000)} ms` : `${number(value)} s`, left + length + 6, y + 10, "start"),
      ];
    }),
  ];
  return chart(width, rows.length * rowHeight, "Latency percentiles", rows.flatMap(bars));
}
