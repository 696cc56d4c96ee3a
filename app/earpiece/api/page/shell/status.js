// The light in the header, which says whether the figures on the page are current.

import { byId, show } from "../base/dom.js";

const SLOW_MS = 4000;
const SLOW_AFTER_A_CHOICE_MS = 400;

let timer;
let answeredAt;

function say(style, words, old) {
  clearTimeout(timer);
  byId("status").className = style;
  show(byId("status"), words);
  byId("view").classList.toggle("old", old);
}

const age = () => (answeredAt ? ` The figures are old, from ${answeredAt.toLocaleTimeString()}.` : "");

export const status = {
  // A gateway that hangs gives no error, so a slow answer has to be noticed by the clock.
  waiting(newChoice) {
    clearTimeout(timer);
    const words = newChoice && answeredAt
      ? "Waiting for the gateway. The figures are old, and belong to your last choice."
      : `Waiting for the gateway.${age()}`;
    timer = setTimeout(say, newChoice ? SLOW_AFTER_A_CHOICE_MS : SLOW_MS, "slow", words, true);
  },
  answered({ partial, held }) {
    answeredAt = new Date();
    if (partial) say("bad", "Partial view: records may be missing", false);
    else say(held ? "" : "live", held ? "Paused while you point at the list" : "Live", false);
  },
  failed: (message) => say("bad", message + age(), true),
  clear: () => say("", "", false),
};
