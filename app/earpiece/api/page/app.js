// Loads the view that the address names, shows it, and keeps it current.

import { differences } from "./compare.js";
import { Frame, KeyForm, heading, welcome } from "./frame.js";
import { address, ask, directions, get, key, linkTo, pin, runLink } from "./gateway.js";
import { link, note, notice } from "./parts.js";
import { Run } from "./run.js";
import { sample } from "./sample.js";
import { samples } from "./samples.js";
import { summary } from "./summary.js";
import { html, render } from "./vendor/htm-preact.js";

// A view takes the run and an abort signal, asks for what else it needs, and returns its elements.
// It may first hand what it already has to its third argument.
const VIEWS = new Map(Object.entries({ summary, samples, differences, sample }));
const [POLL_MS, LONGEST_POLL_MS] = [2000, 20_000];
const [SLOW_MS, SLOW_AFTER_A_CHOICE_MS] = [2500, 400];

const state = { status: {}, runs: [], run: undefined, content: undefined, screen: undefined };
const left = new Map(); // by address: how far it was scrolled, and the link that led away from it
let shown = {};
let [pollTimer, slowTimer, answeredAt] = [];
let lastTook = 0;
let inFlight = new AbortController();

function update(changes) {
  render(html`<${Frame} ...${Object.assign(state, changes)} />`, document.getElementById("app"));
}

// Addresses that differ only in a menu's choice or a filter are one place, and keep their scroll.
const placeNow = () => JSON.stringify(["run", "view", "offset", "id"].map((name) => address().get(name)));
const isPointedAt = () => matchMedia("(hover: hover)").matches && document.querySelector(".steady:hover");

function show(content) {
  const [main, place] = [document.querySelector("main"), placeNow()];
  const hadFocus = main?.contains(document.activeElement);
  update({ content });
  if (shown.place && place !== shown.place) {
    const { scroll = 0, href } = left.get(location.hash) ?? {};
    [...document.querySelectorAll("main a")].find((one) => one.getAttribute("href") === href)?.focus({ preventScroll: true });
    requestAnimationFrame(() => scrollTo(0, scroll)); // once the charts have their size
  }
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  shown = { place, hash: location.hash };
}

async function load(signal) {
  const { runs, partial } = await get("runs", {}, signal);
  if (!runs.length) {
    update({ runs, run: undefined, screen: welcome() });
    return { partial };
  }
  pin({ run: runs[0].run });
  const [name, view] = [address().get("run"), address().get("view") ?? "summary"];
  if (name !== state.run) update({ content: [heading(name), note("Loading…")] });
  update({ runs, run: name, screen: undefined });
  document.title = `${name} · Earpiece`;

  const stats = await ask("stats", { run: name, by: "subset", ...directions() }, signal);
  if (stats.refusal) {
    const isListed = runs.some(({ run }) => run === name);
    show([heading(name), notice(stats.refusal, isListed && [" ", link(runLink(name), "Open the run afresh")])]);
    return { partial };
  }
  const run = new Run(stats, runs);
  const framed = (content) => [heading(name, run, view), html`<div class="view" key="${name} ${view}">${content}</div>`];
  const preview = (content) => placeNow() !== shown.place && !left.has(location.hash) && show(framed(content));
  const content = VIEWS.has(view)
    ? await VIEWS.get(view)(run, signal, preview)
    : notice(`There is no view called “${view}”. `, link(linkTo({}), "Show the summary"));
  signal.throwIfAborted();
  const isHeld = location.hash === shown.hash && isPointedAt();
  if (!isHeld) show(framed(content));
  return { partial: partial || stats.partial, isHeld };
}

// The light in the header. "Live" is said only while the figures are at most a few seconds old.
function say(kind, words, isOld) {
  clearTimeout(slowTimer);
  update({ status: { kind, words, isOld } });
}

const age = () => (answeredAt ? ` The figures are old, from ${answeredAt.toLocaleTimeString()}.` : "");

function sayAnswered({ partial, isHeld }, wait) {
  if (!isHeld) answeredAt = new Date();
  if (partial) say("bad", "Partial view: records may be missing");
  else if (isHeld) say("idle", "Paused while you point at the list");
  else if (document.hidden) say("idle", "Paused while this tab is hidden");
  else if (wait > POLL_MS) say("idle", `Updates every ${Math.ceil(wait / 1000)} s`);
  else say("live", "Live");
}

// A gateway that hangs gives no error, so a slow answer has to be noticed by the clock.
function watchForSlowness() {
  const isNewChoice = answeredAt && location.hash !== shown.hash;
  const words = `Waiting for the gateway.${isNewChoice ? " The figures belong to your last choice." : age()}`;
  clearTimeout(slowTimer);
  slowTimer = setTimeout(say, isNewChoice ? SLOW_AFTER_A_CHOICE_MS : SLOW_MS, "slow", words, true);
}

function askForKey(error) {
  const refusal = key.get() && (error.status === 403 ? error.message : "That key was refused.");
  key.forget();
  say();
  update({ screen: html`<${KeyForm} refusal=${refusal} entered=${() => (update({ screen: note("Loading…") }), refresh())} />` });
}

async function refresh() {
  clearTimeout(pollTimer);
  inFlight.abort();
  const { signal } = (inFlight = new AbortController());
  const started = performance.now();
  let wait = POLL_MS;
  watchForSlowness();
  try {
    const loaded = await load(signal);
    // A run that is slow twice in a row is asked for less often, to leave the gateway mostly idle.
    const took = performance.now() - started;
    wait = Math.min(Math.max(POLL_MS, 3 * Math.min(took, lastTook)), LONGEST_POLL_MS);
    lastTook = took;
    sayAnswered(loaded, wait);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401 || (error.status === 403 && key.get())) return askForKey(error);
    if (error.status === undefined) console.error(error);
    say("bad", (error.status === undefined ? "The page cannot show this view." : error.message) + age(), true);
  }
  if (!document.hidden) pollTimer = setTimeout(refresh, wait);
}

history.scrollRestoration = "manual";
document.addEventListener("click", ({ target }) => {
  const href = target.closest("main a[href]")?.getAttribute("href");
  if (href) left.set(location.hash, { scroll: scrollY, href });
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", refresh);
await document.fonts.load("13px Inter").catch(() => {}); // the charts measure their text
update();
refresh();
