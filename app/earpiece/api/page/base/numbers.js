// Writes numbers and times for people.

const MOST_DIGITS = 9;
const minus = (text) => text.replaceAll("-", "−");
const withoutNoise = (value) => +value.toPrecision(MOST_DIGITS);
const exponentOf = (value) => Math.floor(Math.log10(Math.abs(value) || 1));

export const count = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

// Returns a function that writes all the groups' values with the same decimals: three significant
// digits of the largest, and more where it takes more to tell two values of one group apart.
export function formatFor(...groups) {
  const distinct = groups.map((values) => [...new Set(values.filter(Number.isFinite).map(withoutNoise))]);
  const largest = exponentOf(Math.max(0, ...distinct.flat().map(Math.abs)));
  const whole = distinct.flat().every(Number.isInteger);
  const withDigits = (digits) => (value) => {
    if (!Number.isFinite(value)) return "–";
    if (largest >= 9 || largest < -3) return value ? minus(value.toExponential(digits - 1)) : "0";
    const usual = largest === 0 ? digits : Math.max(0, digits - 1 - largest); // a rate of 1.000 beside one of 0.046
    const decimals = whole && Number.isInteger(withoutNoise(value)) ? 0 : usual;
    const options = { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay: "negative" };
    return minus(value.toLocaleString("en", options));
  };
  const blurs = (format) => distinct.some((values) => new Set(values.map(format)).size < values.length);
  let digits = 3;
  while (digits < MOST_DIGITS && blurs(withDigits(digits))) digits++;
  return withDigits(digits);
}

// For estimates, each {value, low, high}: the values can be told apart, and so can an interval's ends.
export const formatForEstimates = (estimates) =>
  formatFor(estimates.map(({ value }) => value), ...estimates.map(({ low, high }) => [low, high]));

// For a long column, where neighbours may be as close as they like.
export const formatForColumn = (values) => formatFor(...values.map((value) => [value]));

export const hasInterval = ({ low, high }) => low !== undefined && high !== undefined;
export const interval = (estimate, format) =>
  hasInterval(estimate) ? `${format(estimate.low)} to ${format(estimate.high)}` : "–";

export const number = (value) => formatFor([value])(value);
export const signed = (value, format = number) => (value > 0 ? "+" : "") + format(value);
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
