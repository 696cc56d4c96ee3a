// The controls above the list of samples. Each filter is a value in the address and in /samples.

import { address, changed, samplesLink } from "../base/address.js";
import { html } from "../base/dom.js";
import { link, menu } from "../base/parts.js";

const FILTERS = ["model", "outcome", "error", "flag", "change", "subset", "task", "repeat", "fallback_from", "where", "field"];
const OUTCOMES = [["ok", "succeeded"], ["failed", "failed"], ["hung_up", "client hung up"]];
const FLAGS = [
  ["with_audio", "with audio"],
  ["chunked", "cut into chunks"],
  ["length_cut", "cut by the length limit"],
  ["empty", "empty reply"],
  ["stopped", "stopped by the upstream"],
  ["captured", "content captured"],
  ["replaced", "replaced by a later answer"],
  ["refused", "refused, and so wrong"],
  ["unanswered", "failed or never sent"],
  ["incomplete", "task lacks a repeat"],
  ["no_request", "scores with no request"],
];
const OPERATORS = [">=", ">", "<=", "<", "="];

const chosen = (name) => address().getAll(name).filter(Boolean);
const same = (names) => names.map((name) => [name, name]);

export const chosenFilters = () => Object.fromEntries(FILTERS.map((name) => [name, chosen(name)]));

export function filterControls(run, fields) {
  const seen = (group) => same([...new Set(Object.values(run.stats.requests_by_model).flatMap((own) => Object.keys(own[group] ?? {})))].sort());
  const menus = [
    ["Model", "model", run.models.length > 1 ? run.modelOptions() : []],
    ["Outcome", "outcome", OUTCOMES],
    ["Cause", "error", seen("errors")],
    ["Flag", "flag", [...seen("flags"), ...FLAGS]],
    ["Change", "change", seen("changes")],
    ["Subset", "subset", same(run.subsets)],
  ].filter(([, name, options]) => options.length && chosen(name).length < 2);
  const sorts = ["time", ...fields].flatMap((name) => [[name, `${name}, rising`], [`-${name}`, `${name}, falling`]]);
  const inMenus = menus.map(([, name]) => name);
  return html("div", { id: "filters", class: "stack" },
    html("div", { class: "controls" },
      menus.map(([label, name, options]) => menu(label, name, [["", "any"], ...options], chosen(name)[0] ?? "")),
      menu("Sort", "sort", sorts, address().get("sort") || "time")),
    html("div", { class: "controls" },
      adder("task", html("input", { name: "value", "aria-label": "Task", placeholder: "A task's whole name", required: true }), "Find"),
      fields.length > 0 && adder("where", [
        plainMenu("Field to filter by", fields),
        plainMenu("Comparison", OPERATORS),
        html("input", { name: "value", type: "number", step: "any", "aria-label": "Value", placeholder: "Value", required: true }),
      ], "Filter")),
    chips(FILTERS.filter((name) => !inMenus.includes(name))));
}

const plainMenu = (label, options) =>
  html("select", { name: "value", "aria-label": label }, options.map((option) => html("option", { "data-key": option }, option)));

// A form whose values, put together, become one more value of a filter.
function adder(name, inputs, verb) {
  const form = html("form", { "data-key": name }, inputs, html("button", {}, verb));
  form.onsubmit = (event) => {
    event.preventDefault();
    const added = new FormData(form).getAll("value").join("").trim();
    location.hash = changed({ [name]: [...new Set([...chosen(name), added])] });
    form.querySelector("input").value = "";
  };
  return form;
}

function chips(names) {
  const chip = (name, value) => {
    const words = name === "where" ? value : `${name}: ${value}`;
    const rest = chosen(name).filter((other) => other !== value);
    return html("a", { class: "chip", href: changed({ [name]: rest }), "aria-label": `Remove the filter ${words}` }, words, " ×");
  };
  return FILTERS.some((name) => chosen(name).length) && html("div", { class: "chips" },
    names.map((name) => chosen(name).map((value) => chip(name, value))),
    link(samplesLink({ sort: chosen("sort") }), "Clear all filters"));
}
