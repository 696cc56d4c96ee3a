const POLL_MS = 2000;
const KEY_NAME = "earpiece-key";

let timer;
let inFlight = new AbortController();
let redraw = () => {};

const wishes = () => new URLSearchParams(location.hash.slice(1));

// Paths are relative, so the page also works behind a proxy that adds a prefix.
async function get(path, query, signal) {
  const key = sessionStorage.getItem(KEY_NAME);
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal, cache: "no-store" });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error?.message), { status: reply.status });
  return body;
}

// The models and field that the address asks for, as far as the run has them.
function choose(stats) {
  const pick = (name, options) => (options.includes(wishes().get(name)) ? wishes().get(name) : options[0]);
  const keys = stats.agent_metrics.flatMap(Object.keys).filter((key) => key.startsWith("mean/"));
  const fields = [...new Set(keys.map((key) => key.slice("mean/".length)))];
  const models = stats.agent_metrics.map(nameOf);
  const model = pick("model", models);
  const other = pick("other", [...models.filter((name) => name !== model), ""]);
  const field = pick("field", [...["reward", "wer"].filter((name) => fields.includes(name)), ...fields]);
  return { fields, field, models, model, other };
}

function showScreen(id) {
  for (const screen of ["key-form", "empty", "layout"]) byId(screen).hidden = screen !== id;
}

function showStatus(style, words) {
  byId("status").className = style;
  show("status", words);
}

async function load(signal) {
  const { runs, partial } = await get("runs", {}, signal);
  showStatus(partial ? "bad" : "live", partial ? "Partial view: Redis is down" : "Live");
  showScreen(runs.length ? "layout" : "empty");
  if (!runs.length) return;
  // The choice goes into the address, or the page would jump to whichever run was written last.
  if (!wishes().has("run")) history.replaceState(null, "", `#${new URLSearchParams({ run: runs[0].run })}`);
  const run = wishes().get("run");
  byId("filter").oninput = () => showRuns(runs, run);
  showRuns(runs, run);
  if (byId("title").textContent !== run) showNoReport(run, "Loading…");
  try {
    await loadReport(run, signal);
  } catch (error) {
    if (error.status !== 404) throw error;
    showNoReport(run, "There is no run of this name.");
  }
}

function showNoReport(run, note) {
  redraw = () => {};
  byId("report").hidden = true;
  showHeading(run, note);
}

async function loadReport(run, signal) {
  const stats = await get("stats", { run }, signal);
  const choice = choose(stats);
  const comparison = choice.other && choice.field && (await compare(run, choice, signal));
  byId("report").hidden = false;
  redraw = () => showReport(stats, choice, comparison);
  redraw();
}

async function compare(run, { model, other, field }, signal) {
  try {
    return await get("stats/compare", { run, model, other_model: other, field }, signal);
  } catch (error) {
    if (error.status !== 400) throw error;
    return { error: error.message };
  }
}

function askForKey() {
  show("key-error", sessionStorage.getItem(KEY_NAME) && "That key was refused.");
  sessionStorage.removeItem(KEY_NAME);
  showStatus("", "");
  showScreen("key-form");
  byId("key").focus();
}

async function refresh() {
  clearTimeout(timer);
  inFlight.abort();
  const { signal } = (inFlight = new AbortController());
  const started = performance.now();
  try {
    await load(signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return askForKey();
    showStatus("bad", error.status ? error.message : "No answer from the gateway. Trying again.");
  }
  // A large run is asked for less often, so that an open page leaves the gateway mostly idle.
  const wait = Math.min(Math.max(POLL_MS, 3 * (performance.now() - started)), 10 * POLL_MS);
  if (!document.hidden) timer = setTimeout(refresh, wait);
}

for (const name of ["field", "model", "other"]) {
  byId(name).onchange = ({ target }) => {
    const wanted = wishes();
    wanted.set(name, target.value);
    location.hash = wanted;
  };
}
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  // A header cannot carry other characters, and fetch would fail as if the gateway were down.
  if (!/^[ -~]+$/.test(key)) return show("key-error", "A key has only ASCII characters.");
  sessionStorage.setItem(KEY_NAME, key);
  byId("key").value = "";
  refresh();
};
show("base-url", new URL("run/my-first-run/v1", location.href).href);
addEventListener("hashchange", refresh);
addEventListener("resize", () => redraw());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
