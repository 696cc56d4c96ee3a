// A run's summary. Every count, warning and figure in it is a link to its samples.

import { html } from "../base/dom.js";
import { ask } from "../base/gateway.js";
import { note } from "../base/parts.js";
import { differenceTable } from "../samples/differences.js";
import { byLength, byRepeat } from "./breakdowns.js";
import { Choice } from "./choice.js";
import { comparison } from "./comparison.js";
import { counts, fates, warnings } from "./counts.js";
import { changes, failures } from "./events.js";
import { bySubset, ranking } from "./ranking.js";
import { usage } from "./usage.js";

const DIFFERENCES_SHOWN = 5;

export async function summary(run, signal) {
  const choice = await Choice.of(run, signal);
  const { field, pair } = choice;
  const [menus, compared, differing, lengths] = await Promise.all([
    run.fields.length > 0 && choice.menus(signal),
    pair && ask("stats/compare", pair, signal),
    pair && ask("samples/differences", { ...pair, limit: DIFFERENCES_SHOWN }, signal),
    field && run.field("audio_seconds") && ask("samples/lengths", { run: run.name, field: field.name }, signal),
  ]);
  return [
    counts(run),
    fates(run),
    warnings(run),
    !run.stats.headline && note("This run has no scores yet. Post some to /scores, or send a reference with each request."),
    menus,
    choice.notices(),
    field && [
      ranking(choice),
      compared && html("div", { class: "pair", id: "paired" }, comparison(compared), differenceTable(choice, differing, true)),
      bySubset(choice),
      html("div", { class: "pair", id: "breakdowns" }, byLength(choice, lengths), byRepeat(choice)),
    ],
    html("div", { class: "pair", id: "events" }, failures(run), changes(run)),
    usage(run),
  ];
}
