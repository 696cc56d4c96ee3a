"use strict";

// Names come from clients, so they only ever become text nodes and attribute values.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

// What has not changed stays in place, and so keeps its focus, selection and tooltip.
function show(id, ...children) {
  const old = byId(id);
  const fresh = fill(old.cloneNode(), {}, children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

function number(value) {
  if (value === undefined) return "–";
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(2).replace("-", "−");
  const whole = size >= 100 || Number.isInteger(value);
  const digits = whole ? { maximumFractionDigits: 0 } : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits).replace("-", "−");
}

const range = ({ low, high }) =>
  low === undefined || high === undefined ? "–" : `${number(low)} to ${number(high)}`;

function ago(seconds) {
  const passed = Date.now() / 1000 - seconds;
  for (const [unit, length] of [["day", 86400], ["hour", 3600], ["minute", 60]]) {
    if (passed >= length) return new Intl.RelativeTimeFormat("en").format(-Math.floor(passed / length), unit);
  }
  return "just now";
}
