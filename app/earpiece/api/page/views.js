const MOST_RUNS = 200;
const MOST_REPEATS = 200;
const REPEATS_FROM = {
  label: "Repeats are labelled.",
  seed: "Repeats are told apart by their seeds.",
  order: "Repeats are counted in the order of the answers to each task.",
};
const COUNTS = {
  total: "Requests", ok: "Succeeded", failed: "Failed", with_audio: "With audio",
  chunked: "In chunks", length_cut: "Length-cut", empty: "Empty",
};

const nameOf = (entry) => entry.agent_ref.name;
const widthOf = (id) => Math.max(240, byId(id).clientWidth);
const estimate = (entry, suffix) => ({
  mean: entry[`mean${suffix}`], low: entry[`ci_low_95${suffix}`], high: entry[`ci_high_95${suffix}`],
});

function showRuns(runs, chosen) {
  const wanted = byId("filter").value.toLowerCase();
  const matching = runs.filter(({ run }) => run.toLowerCase().includes(wanted));
  const link = ({ run, updated }) =>
    html("a", { href: `#${new URLSearchParams({ run })}`, "aria-current": run === chosen ? "page" : undefined },
      run, html("small", {}, ago(updated)));
  byId("filter").hidden = runs.length <= 10 && !wanted;
  show("runs",
    matching.slice(0, MOST_RUNS).map((run) => html("li", {}, link(run))),
    matching.length > MOST_RUNS && html("li", { class: "muted" }, `and ${matching.length - MOST_RUNS} more`));
}

function showHeading(run, note) {
  document.title = `${run} · Earpiece`;
  show("title", run);
  show("subtitle", note);
}

function showReport(stats, choice, comparison) {
  showHeading(stats.run, REPEATS_FROM[stats.repeats_from]);
  const count = ([key, label]) => html("div", {},
    html("dt", {}, label),
    html("dd", { class: key === "failed" && stats.requests.failed ? "bad" : undefined }, stats.requests[key].toLocaleString("en")));
  show("counts", stats.requests.total ? Object.entries(COUNTS).map(count) : []);
  show("warnings", stats.warnings.map((warning) => html("li", {}, warning)));
  byId("figures").hidden = !choice.field;
  if (!choice.field) return;

  const sides = [choice.model, choice.other]
    .filter(Boolean)
    .map((name) => stats.agent_metrics.find((agent) => nameOf(agent) === name));
  byId("comparison-card").hidden = !comparison;
  byId("latency-card").hidden = !sides.some((agent) => "p50/latency_s" in agent);
  showSelect("field", choice.fields, choice.field);
  showSelect("model", choice.models, choice.model);
  showSelect("other", ["", ...choice.models.filter((name) => name !== choice.model)], choice.other);
  byId("other").parentElement.hidden = choice.models.length < 2;
  showRepeats(stats, sides, choice.field);
  if (comparison) showComparison(comparison);
  showLatency(sides);
  showModels(stats.agent_metrics, sides, choice.field);
}

function showSelect(id, options, chosen) {
  show(id, options.map((value) => html("option", { value }, value || "no other model")));
  byId(id).value = chosen;
}

function showRepeats(stats, sides, field) {
  const models = sides.map((agent) => ({
    name: nameOf(agent),
    overall: estimate(agent, `_across_tasks/${field}`),
    repeats: new Map(stats.repeat_level_metrics
      .filter((entry) => nameOf(entry) === nameOf(agent))
      .map((entry) => [entry._ng_rollout_index, estimate(entry, `/${field}`)])),
  }));
  const repeats = [...new Set(models.flatMap((model) => [...model.repeats.keys()]))].sort((a, b) => a - b);
  const note = repeats.length > MOST_REPEATS ? `The first ${MOST_REPEATS} of ${repeats.length} repeats.`
    : !repeats.length && "There is only one repeat so far.";
  show("repeats",
    repeatChart(widthOf("repeats"), models, repeats.slice(0, MOST_REPEATS)),
    note && html("p", { class: "muted" }, note));
}

function showComparison(found) {
  if (found.error) return show("comparison", html("p", { class: "muted" }, found.error));
  const gap = { mean: found.difference, low: found.ci_low_95, high: found.ci_high_95 };
  const tested = found.p_value !== undefined && hasInterval(gap);
  const p = found.p_value < 0.001 ? "p < 0.001" : `p = ${number(found.p_value)}`;
  show("comparison",
    html("p", { class: "figure" }, (gap.mean > 0 ? "+" : "") + number(gap.mean), tested && html("small", {}, `${range(gap)}, ${p}`)),
    html("p", {}, found.verdict),
    tested && differenceChart(widthOf("comparison"), gap),
    found.warnings.map((warning) => html("p", { class: "muted" }, warning)));
}

function showLatency(sides) {
  const rows = [["median", "p50"], ["p90", "p90"], ["p99", "p99"]].map(([label, key]) => ({
    label, values: sides.map((agent) => agent[`${key}/latency_s`]),
  }));
  show("latency", latencyChart(widthOf("latency"), rows));
}

function showModels(agents, sides, field) {
  const given = (key) => (agent) => number(agent[key]);
  const interval = (suffix) => (agent) => range(estimate(agent, suffix));
  const columns = [
    ["Tasks", given("task_count")],
    ["Repeats", given("repeat_count")],
    [`Mean ${field}`, given(`mean/${field}`)],
    ["95%, on rerun", interval(`_across_repeats/mean/${field}`), "Across repeats: these same tasks, run again"],
    ["95%, on other tasks", interval(`_across_tasks/${field}`), "Across tasks: other tasks like these"],
    ["Corpus WER", given("corpus_wer")],
    ["Tokens", given("total/total_tokens")],
    ["Cost", given("total/cost")],
  ].filter(([, value]) => agents.some((agent) => value(agent) !== "–"));
  const row = (agent) => html("tr", {},
    html("td", { class: `swatch side-${sides.indexOf(agent)}`, title: nameOf(agent) }, nameOf(agent)),
    columns.map(([label, value]) => html("td", { "data-label": label }, value(agent))));
  show("models", html("table", {},
    html("thead", {}, html("tr", {}, html("th", {}, "Model"), columns.map(([label, , title]) => html("th", { title }, label)))),
    html("tbody", {}, agents.map(row))));
}
