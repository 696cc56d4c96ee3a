// What surrounds the views: the header, the list of runs, a run's heading, and the screens before any run.

import { Figures, ago, count, counted } from "./format.js";
import { get, key, linkTo, request, runLink, samplesLink } from "./gateway.js";
import { Dialog, badge, command, icon, joined, note, notice } from "./parts.js";
import { html, useEffect, useRef, useState } from "./vendor/htm-preact.js";

const [MOST_RUNS, MOST_RESULTS] = [200, 30];
const TABS = { summary: "Summary", samples: "Samples", differences: "Differences" };
const FATES = { answered: "answered", refused: "refused", failed: "failed", unsent: "never sent" };

// A `screen` takes the place of the runs and the view.
export function Frame({ status, runs, run, content, screen }) {
  const [isOpen, setOpen] = useState(false); // on a phone, the list of runs is folded away
  return html`
    <header>
      <span class="brand"><svg viewBox="0 0 20 20" aria-hidden="true"><path d="M4 8.5v3M8 4.5v11M12 6.5v7M16 9v2" /></svg>Earpiece</span>
      <span id="status" role="status" class=${status.kind}>${status.words}</span>
      ${!screen && html`<button id="show-runs" aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>Runs${icon("down")}</button>`}
    </header>
    ${screen ?? html`
      <div id="layout">
        <nav aria-label="Runs" class=${isOpen ? "open" : ""}><${Runs} runs=${runs} chosen=${run} opened=${() => setOpen(false)} /></nav>
        <main id="view" tabindex="-1" class=${status.isOld ? "old" : ""}>${content}</main>
      </div>`}`;
}

// By run: its models and its best score. They cost the gateway more than the list does, so they are
// asked for afterwards, for the top of the list, and again only when a run has changed.
function useResults(runs) {
  const [[results, setResults], isAsking] = [useState(new Map()), useRef(false)];
  useEffect(() => {
    const stale = runs.filter(({ run, updated }) => results.get(run)?.updated !== updated);
    if (!stale.length || isAsking.current) return;
    isAsking.current = true;
    const keep = (found) => {
      const entries = stale.map((entry) => [entry.run, { ...found.runs.find(({ run }) => run === entry.run), ...entry }]);
      setResults(new Map([...results, ...entries]));
    };
    // After a failure, which the header reports, the next update asks again.
    get("runs/results", { run: stale.map(({ run }) => run) }).finally(() => (isAsking.current = false)).then(keep, () => {});
  });
  return results;
}

// Newest first, but the order holds while the pointer or the focus is in the list. The list is one
// stop for the Tab key, and the arrow keys move within it.
function Runs({ runs, chosen, opened }) {
  const [list, order, [filter, setFilter]] = [useRef(), useRef([]), useState("")];
  const isSteady = list.current?.matches(":hover, :has(:focus-visible)");
  const latest = new Map(runs.map((entry) => [entry.run, entry]));
  order.current = isSteady ? order.current.map(({ run }) => latest.get(run)).filter(Boolean) : runs;
  useEffect(() => list.current.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" }), [chosen]);

  const wanted = filter.trim().toLowerCase();
  const matching = order.current.filter(({ run }) => run.toLowerCase().includes(wanted));
  const shown = matching.filter(({ run }, place) => place < MOST_RUNS || run === chosen);
  const results = useResults(shown.filter(({ run }, place) => place < MOST_RESULTS || run === chosen));
  const tabStop = shown.some(({ run }) => run === chosen) ? chosen : shown[0]?.run;
  function move(event) {
    const links = [...list.current.querySelectorAll("a")];
    const at = links.indexOf(event.target);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[event.key];
    if (to === undefined || event.altKey) return;
    event.preventDefault();
    links[to]?.focus();
  }
  const item = ({ run, updated, ablated }, { models = [], best } = {}) => html`
    <li key=${run}>
      <a href=${runLink(run)} aria-current=${run === chosen ? "page" : undefined} tabindex=${run === tabStop ? 0 : -1} onClick=${opened}>
        <b>${run}</b>
        <small>${best ? `${best.model}: ${best.label} ${new Figures(best, [best.value]).value(best.value)}` : models.slice(0, 2).join(", ")}</small>
        <small>${joined([models.length > 1 && counted(models.length, "model"), ago(updated), ablated && `ablated: ${ablated.join(", ")}`], " · ")}</small>
      </a>
    </li>`;
  return html`
    <h2>Runs</h2>
    <input id="filter" type="search" placeholder="Filter" aria-label="Filter the runs"
      hidden=${runs.length <= 10 && !filter} value=${filter} onInput=${({ target }) => setFilter(target.value)} />
    <ul id="runs" ref=${list} onKeyDown=${move}>
      ${shown.map((entry) => item(entry, results.get(entry.run)))}
      ${wanted && !matching.length && html`<li class="note">No run matches.</li>`}
      ${matching.length > shown.length && html`<li class="note">And ${count(matching.length - shown.length)} more. The filter finds them.</li>`}
    </ul>`;
}

const lastAddresses = new Map(); // so that a tab leads back to what was chosen in it

// Without `run`, which may be loading or gone, there is only its name.
export function heading(name, run, view) {
  if (!run) return html`<div id="heading"><h1 id="title">${name}</h1></div>`;
  const { ablated, samples } = run.stats;
  const tabKey = (tab) => JSON.stringify([name, tab]);
  lastAddresses.set(tabKey(view), location.hash);
  const tab = ([own, words]) => html`
    <a href=${lastAddresses.get(tabKey(own)) ?? linkTo({ view: own === "summary" ? undefined : own })}
      aria-current=${own === (view === "sample" ? "samples" : view) ? "page" : undefined}>${words}</a>`;
  const fates = Object.entries(FATES).map(([fate, words]) => samples[fate] > 0 && html`
    <a class=${fate === "answered" ? "" : "bad"} href=${samplesLink({ flag: fate })}>${count(samples[fate])} ${words}</a>`);
  const sizes = [counted(run.models.length, "model"), run.subsets.length > 1 && counted(run.subsets.length, "data set")];
  return html`
    <div id="heading">
      <div>
        <h1 id="title">${name}</h1>
        <p class="note">
          ${joined([...sizes, samples.planned > 0 && html`<span id="fates">${counted(samples.planned, "sample")}: ${joined(fates)}</span>`], " · ")}
          ${ablated.length > 0 && [" ", badge(`ablated: ${ablated.join(", ")}`, "warn")]}
        </p>
      </div>
      <${Delete} key=${name} name=${name} samples=${samples.planned} />
      <nav class="tabs" aria-label="Views">${Object.entries(TABS).map(tab)}</nav>
    </div>`;
}

function Delete({ name, samples }) {
  const [asked, setAsked] = useState();
  async function remove() {
    setAsked({ isBusy: true });
    try {
      await request(`runs/${encodeURIComponent(name)}`, {}, { method: "DELETE" });
      setAsked();
      location.hash = "";
    } catch (error) {
      setAsked({ error });
    }
  }
  return html`
    <button class="quiet" onClick=${() => setAsked({})}>${icon("bin")}Delete run</button>
    ${asked && html`
      <${Dialog} title="Delete “${name}”?" close=${() => setAsked()}>
        <p>The records, scores and kept content of its ${counted(samples, "sample")} are removed. This cannot be undone.</p>
        ${asked.error && notice(asked.error.message)}
        <div class="tools">
          <button onClick=${() => setAsked()}>Cancel</button>
          <button class="danger" disabled=${asked.isBusy} onClick=${remove}>Delete</button>
        </div>
      <//>`}`;
}

export function welcome() {
  const gateway = new URL(".", location.href).href.replace(/\/$/, "");
  return html`
    <section id="empty" class="card welcome">
      <h1>No runs yet</h1>
      <p>Score a model on a data set. Its run appears here with the first request.</p>
      ${command(`earpiece eval DATA --model MODEL --gateway ${gateway} --capture`)}
      <p>Or give any OpenAI client this base URL.</p>
      ${command(`${gateway}/run/my-first-run/v1`)}
    </section>`;
}

export function KeyForm({ refusal, entered }) {
  const [input, [fault, setFault]] = [useRef(), useState()];
  useEffect(() => input.current.focus(), []);
  function submit(event) {
    event.preventDefault();
    const text = input.current.value.trim();
    // A header cannot carry other characters, and fetch would fail as if the gateway were down.
    if (!/^[ -~]+$/.test(text)) return setFault("A key has only ASCII characters.");
    key.set(text);
    entered();
  }
  return html`
    <form class="card welcome" onSubmit=${submit}>
      <h1>This gateway needs a key</h1>
      ${note("Enter one of its ", html`<code>api_keys</code>`, ". It is kept in this tab only.")}
      <div class="controls">
        <input ref=${input} id="key" type="password" aria-label="API key" autocomplete="off" required />
        <button class="primary">Open</button>
      </div>
      <p id="key-error" class="bad" role="alert">${fault ?? refusal}</p>
    </form>`;
}
