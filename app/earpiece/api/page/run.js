// A run's /stats, and how to read a model's figures from it.

// They show on white and on dark grey. Further models get hues that lie far apart.
const COLOURS = ["#5b67f1", "#e8792b", "#12a594", "#d6409f", "#8e9a1f", "#2a9fd8", "#a066dd", "#d5484f", "#a8793e", "#7c8698"];
const GOLDEN_ANGLE = 137.5;

export const nameOf = (entry) => entry.agent_ref.name;

export class Run {
  // `runs` is the list from /runs.
  constructor(stats, runs = []) {
    this.stats = stats;
    this.name = stats.run;
    this.otherRuns = runs.map(({ run }) => run).filter((name) => name !== stats.run).sort();
    // A model whose every request failed has no figures, but it has samples to list.
    const ranked = stats.table.rows.map(({ model }) => model);
    this.models = [...new Set([...ranked, ...Object.keys(stats.samples_by_model), ...Object.keys(stats.requests_by_model)])];
    this.alphabetical = this.models.toSorted();
    this.isRepeated = stats.steps > 0 || stats.repeat_level_metrics.length > 0;
    this.fields = stats.fields.map((field) => new Field(field, stats));
    this.subsets = [...new Set(stats.subset_level_metrics.map((entry) => entry.subset))].sort();
  }

  field = (name) => this.fields.find((field) => field.name === name);
  // What one sample's score is called, and how it is written. One sample has no mean or corpus.
  score = (name) => this.field(`corpus_${name}`) ?? this.field(name) ?? { label: name };
  agent = (model) => this.stats.agent_metrics.find((entry) => nameOf(entry) === model);
  // A model keeps its colour when the ranking changes.
  colour(model) {
    const place = this.alphabetical.indexOf(model);
    return COLOURS[place] ?? `hsl(${Math.round(place * GOLDEN_ANGLE) % 360}, 55%, 52%)`;
  }
}

// One kind of figure. It is a ratio over the whole corpus, or else a mean in which each task counts
// the same. That mean is the centre of the intervals and comparisons, so the page uses no other.
class Field {
  constructor({ name, label, percent, description, lower_is_better }, stats) {
    Object.assign(this, { name, label, percent, description });
    this.isCorpus = stats.agent_metrics.some((entry) => name in entry);
    this.perSample = this.isCorpus ? name.replace(/^corpus_/, "") : name;
    this.worstFirst = (lower_is_better ? "-" : "") + this.perSample;
  }

  estimate(entry) {
    const across = (statistic) => entry[`${statistic}_across_tasks/${this.name}`];
    const value = this.isCorpus ? entry[this.name] : across("mean");
    return { value, low: across("ci_low_95"), high: across("ci_high_95"), tasks: across("count") ?? 0 };
  }

  acrossRepeats(entry) {
    const across = (statistic) => entry[`${statistic}_across_repeats/${this.isCorpus ? "" : "mean/"}${this.name}`];
    return { value: across("mean"), low: across("ci_low_95"), high: across("ci_high_95") };
  }

  ofRepeat(entry) {
    const { name } = this;
    const value = entry[this.isCorpus ? name : `mean/${name}`];
    return { value, low: entry[`ci_low_95/${name}`], high: entry[`ci_high_95/${name}`], tasks: entry.sample_count };
  }
}
