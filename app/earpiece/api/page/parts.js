// The pieces that several views use. Preact makes text nodes of names and replies, so they stay text.

import { count } from "./format.js";
import { changed } from "./gateway.js";
import { html, useEffect, useState } from "./vendor/htm-preact.js";

const COPIED_MS = 2000;
const ICONS = {
  copy: "M6 6h7v7H6zM10 3.5V3H3v7h.5",
  done: "M3 8.5l3.2 3.2L13 5",
  save: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  bin: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  search: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9M10.5 10.5l3 3",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8 6 12.5",
  down: "M4 6.5l4 4 4-4",
  play: "M5 3.5v9L12.5 8z",
};

export const icon = (name) => html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;
export const link = (href, ...children) => html`<a href=${href}>${children}</a>`;
export const note = (...children) => html`<p class="note">${children}</p>`;
export const notice = (...children) => html`<p class="warning" role="note">${children}</p>`;
export const badge = (text, kind = "") => html`<span class="badge ${kind}">${text}</span>`;
export const joined = (items, between = ", ") => items.filter(Boolean).map((item, place) => [place > 0 && between, item]);

export const dot = (colour) => html`<svg class="dot" viewBox="0 0 10 10" aria-hidden="true"><circle cx="5" cy="5" r="5" fill=${colour} /></svg>`;
// A name is never cut, since two may differ anywhere.
export const modelName = (run, model) => html`<span class="model">${dot(run.colour(model))}<span>${model}</span></span>`;

export const Card = ({ id, title, about, tools, wide, children }) => html`
  <section id=${id} class=${wide ? "card wide" : "card"}>
    <div class="card-head">
      <div><h2>${title}</h2>${about && note(about)}</div>
      ${tools && html`<div class="tools">${tools}</div>`}
    </div>
    ${children}
  </section>`;

// Each option is [value, words]. The <select> lies unseen over the chosen words, which can wrap.
export function menu(label, id, options, chosen, choose) {
  const all = options.some(([value]) => value === chosen) ? options : [[chosen, chosen], ...options];
  return html`
    <div class="menu" key=${id}>
      <span aria-hidden="true"><small>${label}</small> ${all.find(([value]) => value === chosen)[1]}</span>${icon("down")}
      <select id=${id} aria-label=${label} value=${chosen} onChange=${({ target }) => choose(target.value)}>
        ${all.map(([value, words]) => html`<option key=${value} value=${value}>${words}</option>`)}
      </select>
    </div>`;
}
export const asOptions = (names) => names.map((name) => [name, name]);

// Each column is {title, cell(row)}, and may have `kind` (its class), `head` and `sorted`.
// On a narrow screen a row becomes a block, and `data-label` gives each cell its title.
export function table(allColumns, rows, keyOf) {
  const columns = allColumns.filter(Boolean);
  const head = ({ title, kind = "number", head = title, sorted }) => html`<th scope="col" class=${kind} aria-sort=${sorted}>${head}</th>`;
  const cell = ({ title, kind = "number" }, content) => html`<td class=${content === "–" ? `${kind} blank` : kind} data-label=${title}>${content}</td>`;
  return html`
    <div class="scroll"><table>
      <thead><tr>${columns.map(head)}</tr></thead>
      <tbody>${rows.map((row) => html`<tr key=${keyOf(row)}>${columns.map((column) => cell(column, column.cell(row)))}</tr>`)}</tbody>
    </table></div>`;
}

// Makes a column's title a link that sorts by `name`. `first` is the order that the first click gives.
export function sortable(column, name, sort, first = name) {
  const sorted = { [name]: "ascending", [`-${name}`]: "descending" }[sort];
  const next = { ascending: `-${name}`, descending: name }[sorted] ?? first;
  return { ...column, sorted, head: link(changed({ sort: next }), column.head ?? column.title) };
}

// A link that looks like a button, and is greyed if it has nowhere to lead.
export const stepLink = (href, words, rel) =>
  html`<a class="button" href=${href || undefined} rel=${rel} aria-disabled=${href ? undefined : "true"}>${words}</a>`;

export function pager(offset, size, total) {
  const step = (words, to, possible) => stepLink(possible && changed({ offset: to || undefined }), words);
  const last = Math.max(0, Math.floor((total - 1) / size) * size);
  return (total > size || offset > 0) && html`
    <nav class="pager" aria-label="Pages">
      ${step("First", 0, offset > 0)}${step("Previous", Math.max(0, Math.min(offset - size, last)), offset > 0)}
      <span>${offset < total ? `${count(offset + 1)} to ${count(Math.min(offset + size, total))} of ${count(total)}` : "Past the end"}</span>
      ${step("Next", offset + size, offset < last)}${step("Last", last, offset < last)}
    </nav>`;
}

// `text` is a function, which may ask the gateway. Browsers give no clipboard to a page on plain
// HTTP from another machine, so there the text is shown, selected.
export function CopyButton({ text, label, children }) {
  const [state, setState] = useState({});
  useEffect(() => {
    const timer = state.copied && setTimeout(setState, COPIED_MS, {});
    return () => clearTimeout(timer);
  }, [state]);
  async function copy() {
    let words;
    try {
      words = await text();
      await navigator.clipboard.writeText(words);
      setState({ copied: true });
    } catch (error) {
      setState({ words, error });
    }
  }
  return html`
    <button aria-label=${label} onClick=${copy}>${icon(state.copied ? "done" : "copy")}${children}</button>
    <span class="unseen" aria-live="polite">${state.copied && "Copied"}</span>
    ${state.error && html`
      <${Dialog} title=${state.words ? "Copy this text" : "Nothing was copied"} close=${() => setState({})}>
        ${state.words
          ? html`<textarea readonly rows="10" aria-label="The text" value=${state.words} onFocus=${({ target }) => target.select()} />`
          : notice(state.error.message)}
        <div class="tools"><button onClick=${() => setState({})}>Close</button></div>
      <//>`}`;
}

export const command = (text) => html`
  <div class="command"><code>${text}</code><${CopyButton} text=${() => text} label="Copy ${text}">Copy<//></div>`;

const openModal = (dialog) => dialog && queueMicrotask(() => dialog.showModal()); // once it is in the document
export const Dialog = ({ title, close, children }) => html`
  <dialog ref=${openModal} aria-label=${title} onClose=${close}><h2>${title}</h2>${children}</dialog>`;
