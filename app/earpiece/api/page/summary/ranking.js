// All the models on one axis, best first: over the whole run, and in each subset.

import { samplesLink } from "../base/address.js";
import { html } from "../base/dom.js";
import { count } from "../base/numbers.js";
import { card, link, note, notice } from "../base/parts.js";
import { nameOf } from "../base/run.js";
import { intervalRows } from "../charts/intervals.js";

const MOST_SUBSETS = 100;
const PAPERS_RATE = "corpus_wer_whisper";

function row({ run, field, sides }, entry, label) {
  const filters = { model: nameOf(entry), subset: entry.subset };
  const lacking = field.tasksOf(entry) < entry.task_count;
  return {
    key: JSON.stringify(filters),
    side: sides.indexOf(nameOf(entry)),
    label: link(samplesLink({ ...filters, sort: field.worstFirst }), label ?? run.label(nameOf(entry))),
    estimate: field.estimate(entry),
    basis: lacking
      ? html("a", { class: "bad", href: samplesLink({ ...filters, flag: "unscored", field: field.name }) }, field.basis(entry))
      : field.basis(entry),
  };
}

export function ranking(choice) {
  const { run, field } = choice;
  const uneven = new Set(run.stats.agent_metrics.map(field.tasksOf).filter(Boolean)).size > 1;
  const signature = run.stats.signatures?.[field.name];
  return card("models", `Models by ${field.title}, ${field.lowerIsBetter ? "lowest" : "highest"} first`,
    field.description && note(`This is the ${field.description}`, field.name === PAPERS_RATE && ", as papers report it", "."),
    intervalRows(field.rank(run.stats.agent_metrics).map((entry) => row(choice, entry))),
    uneven && notice("These figures rest on different numbers of tasks. The paired difference uses only the tasks that both models have."),
    note(field.isCorpus ? "One figure over all samples. " : "Each task counts the same, however many repeats it has. ",
      "The 95% interval says where it would fall on other tasks like these.", signature && ` Signature: ${signature}`));
}

export function bySubset(choice) {
  const { run, field, sides } = choice;
  if (!run.subsets.length) return null;
  const entries = run.stats.subset_level_metrics.filter((entry) => sides.includes(nameOf(entry)));
  const subsets = [...Map.groupBy(entries, (entry) => entry.subset || "(no subset)")];
  const rows = subsets.slice(0, MOST_SUBSETS).flatMap(([subset, own]) => sides.length === 1
    ? row(choice, own[0], subset)
    : [{ key: subset, heading: subset }, ...sides.flatMap((model) => own.filter((entry) => nameOf(entry) === model)).map((entry) => row(choice, entry))]);
  return rows.length > 0 && card("subsets", `By subset: ${field.title}${sides.length === 1 ? ` of ${run.short(sides[0])}` : ""}`,
    intervalRows(rows),
    subsets.length > MOST_SUBSETS && note(`The first ${MOST_SUBSETS} of ${count(subsets.length)} subsets. /stats?by=subset has them all.`));
}
