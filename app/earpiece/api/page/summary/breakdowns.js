// The chosen field against clip length, and in each repeat.

import { samplesLink } from "../base/address.js";
import { html } from "../base/dom.js";
import { count, counted, formatForEstimates, hasInterval, interval } from "../base/numbers.js";
import { card, note } from "../base/parts.js";
import { nameOf } from "../base/run.js";
import { columnPlot } from "../charts/columns.js";

const MOST_REPEATS = 200;
const REPEATS_FROM = {
  label: "Repeats are labelled.",
  seed: "Repeats are told apart by their seeds.",
  order: "Repeats are counted in the order of the answers to each task.",
};

const drawn = ({ run, sides }) => sides.map((model, side) => ({ model, side, name: run.short(model) })).filter(({ model }) => run.agent(model));
const legend = (series, more) => html("ul", { class: "legend" },
  series.map((one) => html("li", { class: `swatch side-${one.side}` }, one.name, more(one))));

export function byLength(choice, found) {
  const { run, field } = choice;
  const bins = found?.bins?.filter((bin) => choice.sides.includes(bin.model)) ?? [];
  if (!bins.length) return null;
  const spans = [...new Map(bins.map((bin) => [bin.from, bin.to]))].sort(([a], [b]) => a - b);
  const spanOf = ([from, to]) => (to === undefined ? `${from}+` : `${from}–${to}`);
  const series = drawn(choice).map((one) => {
    const own = bins.filter((bin) => bin.model === one.model);
    const point = (span) => {
      const bin = own.find(({ from }) => from === span[0]);
      const where = [`audio_seconds>=${span[0]}`, ...(span[1] === undefined ? [] : [`audio_seconds<${span[1]}`])];
      return bin && {
        value: bin.value, low: bin.ci_low_95, high: bin.ci_high_95, tasks: bin.tasks,
        words: `${spanOf(span)} s, ${counted(bin.tasks, "task")}`,
        href: samplesLink({ model: one.model, where, outcome: "ok", sort: field.worstFirst }),
      };
    };
    const tasks = spans.map(([from]) => count(own.find((bin) => bin.from === from)?.tasks ?? 0));
    return { ...one, tasks, level: field.estimate(run.agent(one.model)).value, points: spans.map(point) };
  });
  const title = `By clip length in seconds: ${field.title}`;
  return card("lengths", title, columnPlot(title, spans.map(spanOf), series),
    legend(series, ({ tasks }) => `. Tasks in each range: ${tasks.join(", ")}`));
}

export function byRepeat(choice) {
  const { run, field } = choice;
  const entries = run.stats.repeat_level_metrics.filter((entry) => choice.sides.includes(nameOf(entry)));
  const all = [...new Set(entries.map((entry) => entry._ng_rollout_index))].sort((a, b) => a - b);
  const repeats = all.slice(0, MOST_REPEATS);
  if (!repeats.length) return null;
  const series = drawn(choice).map((one) => {
    const own = new Map(entries.filter((entry) => nameOf(entry) === one.model).map((entry) => [entry._ng_rollout_index, entry]));
    const point = (repeat) => own.has(repeat) && {
      ...field.ofRepeat(own.get(repeat)),
      tasks: own.get(repeat).sample_count,
      words: `repeat ${repeat}, ${counted(own.get(repeat).sample_count, "task")}`,
      href: samplesLink({ model: one.model, repeat, sort: field.worstFirst }),
    };
    return { ...one, level: field.estimate(run.agent(one.model)).value, points: repeats.map(point) };
  });
  const title = `By repeat: ${field.title}`;
  return card("repeats", title, columnPlot(title, repeats.map(String), series),
    legend(series, ({ model }) => onRerun(field, run.agent(model))),
    note(REPEATS_FROM[run.stats.repeats_from], all.length > repeats.length && ` These are the first ${MOST_REPEATS} of ${count(all.length)}.`));
}

// When the repeats hold different tasks, their interval is about another mean than the page's.
function onRerun(field, agent) {
  const rerun = field.acrossRepeats(agent);
  if (!hasInterval(rerun)) return null;
  if (agent.sample_count < agent.task_count * agent.repeat_count) return ": its repeats hold different tasks";
  return `: ${interval(rerun, formatForEstimates([rerun]))} if these same tasks are run again (95%)`;
}
