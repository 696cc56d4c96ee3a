// The form that asks for a key, and the choice between it and the page's other screens.

import { byId, show } from "../base/dom.js";
import { key } from "../base/gateway.js";

export function showScreen(id) {
  for (const screen of ["key-form", "empty", "layout"]) byId(screen).hidden = screen !== id;
}

// Resolves when a key has been entered. `refusal` is the gateway's answer to the last one.
export function askForKey(refusal) {
  const reason = refusal.status === 403 ? refusal.message : "That key was refused.";
  show(byId("key-error"), key.get() && reason);
  key.forget();
  showScreen("key-form");
  byId("key").focus();
  return new Promise((resolve) => {
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      const text = byId("key").value.trim();
      // A header cannot carry other characters, and fetch would fail as if the gateway were down.
      if (!/^[ -~]+$/.test(text)) return show(byId("key-error"), "A key has only ASCII characters.");
      key.set(text);
      byId("key").value = "";
      resolve();
    };
  });
}
