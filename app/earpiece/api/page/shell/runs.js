// The list of runs. It is one stop for the Tab key, and the arrow keys move within it.

import { linkTo } from "../base/address.js";
import { byId, html, show } from "../base/dom.js";
import { ago, count } from "../base/numbers.js";

const MOST_SHOWN = 200;
const [list, filter] = [byId("runs"), byId("filter")];

let runs = [];
let chosen;

// The order stays as it was first seen, though each new record makes its run the newest. New runs
// go on top, but not while the pointer is on the list.
export function showRuns(newestFirst, name) {
  const latest = new Map(newestFirst.map((entry) => [entry.run, entry]));
  const known = new Set(runs.map(({ run }) => run));
  const steady = runs.length && name === chosen && list.matches(":hover");
  const added = steady ? [] : newestFirst.filter(({ run }) => !known.has(run));
  runs = [...added, ...runs.map((entry) => latest.get(entry.run) ?? (steady && entry)).filter(Boolean)];
  const moved = name !== chosen;
  chosen = name;
  draw();
  if (moved) list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function draw() {
  const wanted = filter.value.trim().toLowerCase();
  const matching = runs.filter(({ run }) => run.toLowerCase().includes(wanted));
  const shown = matching.filter(({ run }, place) => place < MOST_SHOWN || run === chosen);
  const focused = document.activeElement.closest("#runs li")?.dataset.key;
  const tabStop = [focused, chosen].find((name) => shown.some(({ run }) => run === name)) ?? shown[0]?.run;
  const item = ({ run, updated, ablated }) => html("li", { "data-key": run },
    html("a", { href: linkTo({ run }), "aria-current": run === chosen && "page", tabindex: run === tabStop ? 0 : -1 },
      run, html("small", {}, ago(updated), ablated?.length > 0 && ` · ablated: ${ablated.join(", ")}`)));
  const rest = matching.length - shown.length;
  const remark = !matching.length ? "No run matches." : rest > 0 && `And ${count(rest)} more. The filter finds them.`;
  filter.hidden = runs.length <= 10 && !wanted;
  show(list, shown.map(item), remark && html("li", { class: "muted" }, remark));
}

filter.oninput = draw;
list.onkeydown = (event) => {
  const links = [...list.querySelectorAll("a")];
  const at = links.indexOf(event.target);
  const places = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, Home: 0, End: links.length - 1 };
  if (!(event.key in places) || event.altKey) return;
  event.preventDefault();
  links[places[event.key]]?.focus();
  draw();
};
