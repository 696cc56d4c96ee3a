// The paired difference between the two chosen models.

import { changed } from "../base/address.js";
import { html } from "../base/dom.js";
import { counted, formatForEstimates, hasInterval, interval, signed } from "../base/numbers.js";
import { card, link, note } from "../base/parts.js";
import { differencePlot } from "../charts/intervals.js";

export const refusal = (found) => note(found.refusal,
  found.code === "different_audio" && [" ", link(changed({ different_audio: "true" }), "Compare them all the same")]);

export function comparison(found) {
  if (found.refusal) return card("comparison", "Difference, paired by task", refusal(found));
  const gap = { value: found.difference, low: found.ci_low_95, high: found.ci_high_95 };
  const format = formatForEstimates([gap]);
  const basis = `${hasInterval(gap) ? `${interval(gap, format)}, ` : ""}over ${counted(found.tasks, "task")}`;
  return card("comparison", `Difference in ${found.field}, paired by task`,
    html("p", { class: "figure" }, signed(gap.value, format), " ", html("small", {}, basis)),
    hasInterval(gap) && differencePlot(gap),
    html("p", {}, found.verdict),
    found.warnings.map((warning) => note(warning)));
}
