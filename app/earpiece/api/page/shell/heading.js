// What stands above every view: the run's name, whether it is ablated, and the tabs.

import { linkTo } from "../base/address.js";
import { html } from "../base/dom.js";
import { badge, notice } from "../base/parts.js";

const TABS = { summary: "Summary", samples: "Samples", differences: "Differences" };
const lastAddresses = new Map(); // so that a tab leads back to what was chosen in it

export const title = (name, ...marks) => html("h1", {}, html("span", { id: "title" }, name), marks);

export function heading(run, view) {
  const { ablated } = run.stats;
  const tabKey = (name) => JSON.stringify([run.name, name]);
  lastAddresses.set(tabKey(view), location.hash);
  const tab = ([name, words]) => html("a", {
    href: lastAddresses.get(tabKey(name)) ?? linkTo({ view: name === "summary" ? undefined : name }),
    "aria-current": name === view && "page",
  }, words);
  return html("div", { id: "heading" },
    title(run.name, ablated.length > 0 && badge(`ablated: ${ablated.join(", ")}`, "warn")),
    ablated.length > 0 && notice(`Clips in this run were replaced by ${ablated.join(" or ")}. `,
      "Their scores show what a model achieves without hearing the audio."),
    html("nav", { class: "tabs", "aria-label": "Views" }, Object.entries(TABS).map(tab)));
}
