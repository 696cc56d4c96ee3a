// How one entry of /samples is read and shown in a table.

import { badge } from "../base/parts.js";

export const valueOf = (sample, field) => (Object.hasOwn(sample.scores, field) ? sample.scores[field] : sample[field]);

// A sample that has only scores has no request, and so no id.
export const keyOf = (sample) => sample.request_id ?? JSON.stringify([sample.run, sample.model, sample.task, sample.repeat, sample.subset]);

export const repeatOf = ({ repeat, turn }) => `${repeat ?? "–"}${turn ? `, turn ${turn}` : ""}`;

export function outcomeOf(sample) {
  if (!sample.request_id) return badge("scores only");
  if (sample.outcome !== "ok") return badge(sample.cause, "bad");
  return [
    badge("ok", "good"),
    (sample.flags ?? []).map((flag) => badge(flag, "warn")),
    sample.empty && badge("empty", "warn"),
    sample.finish_reason === "length" && badge("length-cut", "warn"),
    sample.fallback_from && badge("fallback", "warn"),
    !sample.counted && badge("not counted"),
  ];
}
