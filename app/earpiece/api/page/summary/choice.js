// The field and the two models that a view is about, and the menus that choose them.

import { address, pin } from "../base/address.js";
import { html } from "../base/dom.js";
import { ask, get } from "../base/gateway.js";
import { menu, notice } from "../base/parts.js";
import { Run } from "../base/run.js";

export class Choice {
  // The gateway ranks the models. /stats holds its table for the headline.
  static async of(run, signal) {
    const { headline, table } = run.stats;
    pin({ field: headline ?? run.fields[0]?.name });
    const field = run.field(address().get("field"))?.name;
    const isAnother = field && field !== headline;
    return new Choice(run, isAnother ? await get("stats/table", { run: run.name, field }, signal) : table);
  }

  constructor(run, table) {
    this.run = run;
    this.table = table;
    this.fieldName = address().get("field");
    this.field = run.field(this.fieldName);
    const ranked = table.rows.map(({ model }) => model).filter(run.agent);
    pin({ model: ranked[0] });
    this.model = address().get("model");
    if (this.model) pin({ other: ranked.find((model) => model !== this.model) ?? "" });
    this.otherRun = address().get("other_run") || undefined;
    this.other = address().get("other") || undefined;
    this.differentAudio = address().get("different_audio") || undefined;
    // The models of this run that are drawn in colour.
    this.sides = [this.model, !this.otherRun && this.other].filter((model, side) => model && !(side && model === this.model));
  }

  // The query for /stats/compare and /samples/differences, if there are two sides.
  get pair() {
    const { run, field, model, other, otherRun } = this;
    if (!field || !run.agent(model) || !(otherRun || (run.agent(other) && other !== model))) return undefined;
    return { run: run.name, model, other_model: other, other_run: otherRun, field: field.name, different_audio: this.differentAudio };
  }

  get values() {
    return { field: this.fieldName, model: this.model, other: this.other ?? "", other_run: this.otherRun, different_audio: this.differentAudio };
  }

  // The page says what the address asks for and the run lacks. It never shows something else instead.
  notices() {
    const absent = this.sides.filter((model) => !this.run.agent(model));
    return [
      this.fieldName && !this.field && notice(`This run has no field “${this.fieldName}”. Choose another.`),
      absent.map((model) => notice(`This run has no samples of the model “${model}”. Choose another.`)),
    ];
  }

  async menus(signal) {
    const { run } = this;
    const stats = this.otherRun && (await ask("stats", { run: this.otherRun, by: "subset" }, signal));
    const otherRun = stats && !stats.refusal ? new Run(stats) : undefined;
    const others = (otherRun ?? run).modelOptions((otherRun ?? run).scoredModels.filter((model) => otherRun || model !== this.model));
    const elsewhere = run.otherRuns.map((name) => [name, name]);
    return html("div", { class: "controls", id: "choice" },
      menu("Field", "field", run.fields.map(({ name }) => [name, name]), this.fieldName),
      menu("Model", "model", run.modelOptions(run.scoredModels), this.model, { class: "swatch side-0" }),
      (others.length > 0 || this.other) &&
        menu("Beside", "other", [["", otherRun ? "the same model" : "no other model"], ...others], this.other ?? "", { class: "swatch side-1" }),
      elsewhere.length > 0 && menu("Compare with run", "other_run", [["", "this run"], ...elsewhere], this.otherRun ?? ""));
  }
}
