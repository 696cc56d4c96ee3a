// Small pieces that several views use.

import { changed } from "./address.js";
import { html } from "./dom.js";
import { count } from "./numbers.js";

export const link = (href, ...children) => html("a", { href }, children);
export const note = (...children) => html("p", { class: "muted" }, children);
export const notice = (...children) => html("p", { class: "warning", role: "note" }, children);
export const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
export const card = (id, title, ...children) => html("section", { id, class: "card" }, html("h2", {}, title), children);

// A menu that sets one value of the address. Each option is [value, words].
export function menu(label, param, options, chosen, attributes = {}) {
  const known = options.some(([value]) => value === chosen);
  const all = known ? options : [[chosen, chosen], ...options];
  return html("label", { "data-key": param, ...attributes }, html("span", {}, label),
    html("select", { id: param, "data-param": param },
      all.map(([value, words]) => html("option", { value, selected: value === chosen, "data-key": value }, words))));
}

// Each column is {title, cell(row)}, and may have `text` (aligned left), `hint`, `head` and `sorted`.
// On a narrow screen a row becomes a block, and `data-label` gives each cell its title.
export function table(columns, rows, keyOf = () => undefined) {
  const style = ({ text }) => (text ? "text" : "number");
  const cell = (column, content) =>
    html("td", { class: `${style(column)}${content === "–" ? " blank" : ""}`, "data-label": column.title }, content);
  return html("div", { class: "scroll" }, html("table", {},
    html("thead", {}, html("tr", {}, columns.map((column) =>
      html("th", { scope: "col", class: style(column), title: column.hint, "aria-sort": column.sorted, "data-key": column.title },
        column.head ?? column.title)))),
    html("tbody", {}, rows.map((row) => html("tr", { "data-key": keyOf(row) }, columns.map((column) => cell(column, column.cell(row))))))));
}

export function pager(offset, size, total) {
  const step = (words, to, possible) => possible
    ? html("a", { href: changed({ offset: to || undefined }), "data-key": words }, words)
    : html("span", { class: "muted" }, words);
  const last = Math.floor((total - 1) / size) * size;
  return (total > size || offset > 0) && html("nav", { class: "pager", "aria-label": "Pages" },
    step("First", 0, offset > 0),
    step("Previous", Math.max(0, Math.min(offset - size, last)), offset > 0),
    html("span", { "data-key": "place" }, offset < total
      ? `${count(offset + 1)} to ${count(Math.min(offset + size, total))} of ${count(total)}` : "Past the end"),
    step("Next", offset + size, offset < last),
    step("Last", last, offset < last));
}
