// An axis with round ticks. Charts place things in percent of their width, so they fit any screen.

import { formatFor } from "../base/numbers.js";

const FEW_TASKS = 5;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 9 });

// Up to `count` round ticks over `values`, and `share`: a value's place from 0 to 1.
export function axis(values, count) {
  const drawable = values.filter((value) => Math.abs(value) < 1e300);
  let [low, high] = drawable.length ? [Math.min(...drawable), Math.max(...drawable)] : [0, 1];
  if (high - low <= Math.max(Math.abs(high) * 1e-8, 1e-300)) {
    const room = Math.abs(high) > 1e-300 ? Math.abs(high) / 2 : 1;
    [low, high] = [low - room, high + room];
  }
  const margin = (high - low) / 25;
  [low, high] = [low - margin, high + margin];
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 2.5, 5, 10].find((multiple) => multiple * unit >= rough * 0.999);
  const [first, last] = [Math.ceil(low / step), Math.floor(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  const format = formatFor([...ticks, ticks[0] + step / 5]); // enough digits for a step of 2.5
  const compact = step >= 1000 && Math.max(-low, high) < 1e15;
  return {
    ticks,
    share: (value) => Math.min(1, Math.max(0, (value - low) / (high - low))),
    // An interval that runs off the axis is dashed.
    styleOf: (estimate) => (estimate.low < low || estimate.high > high ? "interval cut-off" : "interval"),
    label: (tick) => (compact ? COMPACT.format(tick).replace("-", "−") : withoutEndZeros(format(tick))),
  };
}

const withoutEndZeros = (text) => text.replace(/(\.\d*?)0+(?=e|$)/, "$1").replace(/\.(?=e|$)/, "");

export const percent = (share) => `${(100 * share).toFixed(2)}%`;

// What an axis must cover. An interval from a handful of tasks can be so wide that it would squeeze
// all the points together, so it is left out if the points span a range without it.
export function extent(estimates) {
  const values = estimates.map(({ value }) => value);
  const spread = new Set(values.filter(Number.isFinite)).size > 1;
  const firm = estimates.filter(({ tasks }) => !(spread && tasks < FEW_TASKS));
  return [...values, ...firm.flatMap(({ low, high }) => [low, high])];
}
