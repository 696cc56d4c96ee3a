// Loads the view that the address names, shows it, and keeps it current.

import { address, changed, linkTo, pin } from "./base/address.js";
import { byId, html, show } from "./base/dom.js";
import { ask, get, key } from "./base/gateway.js";
import { link, note, notice } from "./base/parts.js";
import { Run } from "./base/run.js";
import { sample } from "./sample/view.js";
import { differences } from "./samples/differences.js";
import { samples } from "./samples/view.js";
import { heading, title } from "./shell/heading.js";
import { askForKey, showScreen } from "./shell/key.js";
import { showRuns } from "./shell/runs.js";
import { status } from "./shell/status.js";
import { summary } from "./summary/view.js";

// A view takes the run and an abort signal, asks for what else it needs, and returns its elements.
const VIEWS = new Map(Object.entries({ summary, samples, differences, sample }));
const POLL_MS = 2000;
const main = byId("view");

let timer;
let inFlight = new AbortController();
let shown = { run: undefined, place: undefined, hash: undefined };

async function load(signal) {
  const { runs, partial } = await get("runs", {}, signal);
  showScreen(runs.length ? "layout" : "empty");
  if (!runs.length) return { partial };
  pin({ run: runs[0].run });
  const [name, view] = [address().get("run"), address().get("view") ?? "summary"];
  showRuns(runs, name);
  document.title = `${name} · Earpiece`;
  if (name !== shown.run) show(main, title(name), note("Loading…"));

  const stats = await ask("stats", { run: name, by: "subset" }, signal);
  const content = stats.refusal ? [title(name), notice(stats.refusal)] : await loadView(new Run(stats, runs), view, signal);
  signal.throwIfAborted();
  return { partial: partial || stats.partial, held: !display(content, name, view) };
}

async function loadView(run, view, signal) {
  const content = VIEWS.has(view)
    ? await VIEWS.get(view)(run, signal)
    : notice(`There is no view called “${view}”. `, link(linkTo({}), "Show the summary"));
  return [heading(run, view), html("div", { class: "stack", "data-key": view }, content)];
}

// Returns false if it held back, because the update would have moved rows under the pointer.
function display(content, run, view) {
  const pointedAt = location.hash === shown.hash && main.querySelector(".steady:hover");
  const fresh = html("div", {}, content);
  if (pointedAt && pointedAt.textContent !== fresh.querySelector(`#${pointedAt.id}`)?.textContent) return false;
  const hadFocus = main.contains(document.activeElement);
  show(main, [...fresh.childNodes]);
  const place = JSON.stringify([run, view, address().get("offset")]);
  if (shown.place && place !== shown.place) scrollTo(0, 0);
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  shown = { run, place, hash: location.hash };
  return true;
}

async function refresh() {
  clearTimeout(timer);
  inFlight.abort();
  const { signal } = (inFlight = new AbortController());
  const started = performance.now();
  status.waiting(location.hash !== shown.hash);
  try {
    status.answered(await load(signal));
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401 || (error.status === 403 && key.get())) {
      status.clear();
      return askForKey(error).then(refresh);
    }
    if (error.status === undefined) console.error(error);
    status.failed(error.status === undefined ? "The page cannot show this view." : error.message);
  }
  // A large run is asked for less often, so that an open page leaves the gateway mostly idle.
  const wait = Math.min(Math.max(POLL_MS, 3 * (performance.now() - started)), 10 * POLL_MS);
  if (!document.hidden) timer = setTimeout(refresh, wait);
}

// A menu sets its value in the address. A checkbox adds its own to a list there, or takes it out.
main.onchange = ({ target }) => {
  const { param } = target.dataset;
  if (!param) return;
  const others = address().getAll(param).filter((value) => value !== target.value);
  const list = target.checked ? [...others, target.value] : others;
  location.hash = changed({ [param]: target.type === "checkbox" ? list : target.value });
};
show(byId("base-url"), new URL("run/my-first-run/v1", location.href).href);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
