// Writes numbers and times for people.

const MOST_DIGITS = 9;
export const withoutNoise = (value) => +value.toPrecision(MOST_DIGITS);
const minus = (text) => text.replaceAll("-", "−");
const fixed = (value, decimals) =>
  minus(value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay: "negative" }));

export const count = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

// Returns a function that writes all the groups' values with the same decimals: one in a percentage,
// and otherwise three digits of the largest value. It takes more where two values of one group
// would read the same. A percentage is written without its sign.
export function formatFor(groups, isPercent) {
  const distinct = groups.map((values) => [...new Set(values.filter(Number.isFinite).map(withoutNoise))]);
  const largest = Math.floor(Math.log10(Math.max(0, ...distinct.flat().map(Math.abs)) || 1));
  const whole = distinct.flat().every(Number.isInteger);
  const withDigits = (digits) => (value) => {
    if (!Number.isFinite(value)) return "–";
    if (isPercent) return fixed(100 * value, digits - 2);
    if (largest >= 9 || largest < -3) return value ? minus(value.toExponential(digits - 1)) : "0";
    if (whole && Number.isInteger(withoutNoise(value))) return fixed(value, 0);
    return fixed(value, Math.max(0, digits - 1 - largest));
  };
  const blurs = (format) => distinct.some((values) => new Set(values.map(format)).size < values.length);
  let digits = 3;
  while (digits < MOST_DIGITS && blurs(withDigits(digits))) digits++;
  return withDigits(digits);
}

// An estimate is {value, low, high, tasks}. This reads one from a cell, a bin or a comparison.
export const estimateOf = (found, value = found.value) =>
  ({ value, low: found.ci_low_95 ?? undefined, high: found.ci_high_95 ?? undefined, tasks: found.tasks });
export const hasInterval = ({ low, high }) => low !== undefined && high !== undefined;

const short = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
export const duration = (seconds) => (seconds < 1 ? `${short(seconds * 1000)} ms` : `${short(seconds)} s`);

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export function ago(seconds) {
  const passed = Date.now() / 1000 - seconds;
  for (const [unit, length] of [["day", 86400], ["hour", 3600], ["minute", 60]]) {
    if (passed >= length) return new Intl.RelativeTimeFormat("en").format(-Math.floor(passed / length), unit);
  }
  return "just now";
}

// Writes the figures of one field, so that the values within each group can be told apart.
export class Figures {
  constructor({ percent }, ...groups) {
    this.unit = percent ? "%" : "";
    this.bare = formatFor(groups, percent);
  }

  // For a long column, where neighbours may be as close as they like.
  static loose = (field, values) => new Figures(field, ...values.map((value) => [value]));

  value = (value) => (Number.isFinite(value) ? this.bare(value) + this.unit : "–");
  signed = (value) => (value > 0 ? "+" : "") + this.bare(value);
  difference = (value) => this.signed(value) + (this.unit && " points");
  interval = (estimate) => (hasInterval(estimate) ? `${this.bare(estimate.low)} to ${this.bare(estimate.high)}` : "");
}
