// A run's /stats, and how to read a model's figures from it.

import { html } from "./dom.js";
import { shortener } from "./names.js";

export const nameOf = (entry) => entry.agent_ref.name;

export class Run {
  // `runs` is the list from /runs.
  constructor(stats, runs = []) {
    this.otherRuns = runs.map(({ run }) => run).filter((name) => name !== stats.run).sort();
    this.stats = stats;
    this.name = stats.run;
    this.scoredModels = stats.agent_metrics.map(nameOf);
    // A model whose every request failed has no figures, but it has samples to list.
    this.models = [...new Set([...this.scoredModels, ...Object.keys(stats.requests_by_model)])];
    this.short = shortener(this.models);
    this.fields = stats.fields.map((field) => new Field(field, stats));
    this.subsets = [...new Set((stats.subset_level_metrics ?? []).map((entry) => entry.subset).filter(Boolean))];
  }

  field = (name) => this.fields.find((field) => field.name === name);
  agent = (model) => this.stats.agent_metrics.find((entry) => nameOf(entry) === model);
  label = (model) => html("span", { class: "name", title: model }, this.short(model));
  modelOptions = (models = this.models) => models.map((model) => [model, this.short(model)]);
}

// One kind of figure. It is a ratio over the whole corpus, or else a mean in which each task counts
// the same. That mean is the centre of the intervals and comparisons, so the page uses no other.
class Field {
  constructor({ name, description, lower_is_better }, stats) {
    Object.assign(this, { name, description, lowerIsBetter: Boolean(lower_is_better) });
    this.isCorpus = stats.agent_metrics.some((entry) => name in entry);
    this.perSample = this.isCorpus ? name.replace(/^corpus_/, "") : name;
    this.worstFirst = (this.lowerIsBetter ? "-" : "") + this.perSample;
    this.title = this.isCorpus ? name : `mean ${name}`;
  }

  estimate(entry) {
    const across = (statistic) => entry[`${statistic}_across_tasks/${this.name}`];
    const value = this.isCorpus ? entry[this.name] : across("mean");
    return { value, low: across("ci_low_95"), high: across("ci_high_95"), tasks: this.tasksOf(entry) };
  }

  acrossRepeats(entry) {
    const across = (statistic) => entry[`${statistic}_across_repeats/${this.isCorpus ? "" : "mean/"}${this.name}`];
    return { value: across("mean"), low: across("ci_low_95"), high: across("ci_high_95") };
  }

  ofRepeat(entry) {
    const { name } = this;
    return { value: entry[this.isCorpus ? name : `mean/${name}`], low: entry[`ci_low_95/${name}`], high: entry[`ci_high_95/${name}`] };
  }

  tasksOf = (entry) => entry[`count_across_tasks/${this.name}`] ?? 0;
}
