// The paired difference between the two chosen models.

import { html } from "../base/dom.js";
import { counted, formatForEstimates, hasInterval, interval, signed } from "../base/numbers.js";
import { card, note } from "../base/parts.js";
import { differencePlot } from "../charts/intervals.js";

export function comparison(found) {
  if (found.refusal) return card("comparison", "Difference, paired by task", note(found.refusal));
  const gap = { value: found.difference, low: found.ci_low_95, high: found.ci_high_95 };
  const format = formatForEstimates([gap]);
  const basis = `${hasInterval(gap) ? `${interval(gap, format)}, ` : ""}over ${counted(found.tasks, "task")}`;
  return card("comparison", `Difference in ${found.field}, paired by task`,
    html("p", { class: "figure" }, signed(gap.value, format), " ", html("small", {}, basis)),
    hasInterval(gap) && differencePlot(gap),
    html("p", {}, found.verdict),
    found.warnings.map((warning) => note(warning)));
}
