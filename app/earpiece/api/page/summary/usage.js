// Each model's latency, tokens and cost.

import { samplesLink } from "../base/address.js";
import { duration, formatFor } from "../base/numbers.js";
import { card, link, table } from "../base/parts.js";
import { nameOf } from "../base/run.js";

export function usage(run) {
  const agents = run.stats.agent_metrics;
  const column = ([title, key, format = formatFor(agents.map((agent) => agent[key]))]) =>
    agents.some((agent) => key in agent) && { title, cell: (agent) => (key in agent ? format(agent[key]) : "–") };
  const measures = [
    ["Median latency", "p50/latency_s", duration],
    ["p90", "p90/latency_s", duration],
    ["p99", "p99/latency_s", duration],
    ["Real-time factor", "real_time_factor"],
    ["Tokens", "total/total_tokens"],
    ["Cost", "total/cost"],
  ].map(column).filter(Boolean);
  const model = (agent) => link(samplesLink({ model: nameOf(agent), sort: "-latency_s" }), run.label(nameOf(agent)));
  return measures.length > 0 && card("usage", "Latency and usage", table([
    { title: "Model", text: true, cell: model },
    ...[["Tasks", "task_count"], ["Samples", "sample_count"]].map(column),
    ...measures,
  ], agents, nameOf));
}
