// The tasks on which two models differ most.

import { address, linkTo } from "../base/address.js";
import { html } from "../base/dom.js";
import { ask } from "../base/gateway.js";
import { count, formatForColumn, signed } from "../base/numbers.js";
import { card, link, note, pager, table } from "../base/parts.js";
import { Choice } from "../summary/choice.js";
import { refusal } from "../summary/comparison.js";

const PAGE = 50;

export async function differences(run, signal) {
  const choice = await Choice.of(run, signal);
  if (!run.fields.length) return note("This run has no samples to compare.");
  const offset = Number(address().get("offset") ?? 0);
  const [menus, found] = await Promise.all([
    choice.menus(signal),
    choice.pair && ask("samples/differences", { ...choice.pair, limit: PAGE, offset }, signal),
  ]);
  return [
    menus,
    choice.notices(),
    found ? [differenceTable(choice, found), pager(offset, PAGE, found.total)] : note("Choose a second model, or another run, to compare with."),
  ];
}

// `brief` is for the summary, which shows the first few and leads to the rest.
export function differenceTable(choice, found, brief) {
  const title = `Tasks that differ most in ${choice.field.perSample}`;
  if (found.refusal) return !brief && card("differences", title, refusal(found));
  if (!found.total) return card("differences", title, note(found.paired ? `None of the ${count(found.paired)} shared tasks differs.` : "No task has this field on both sides."));
  const { run, otherRun } = choice;
  const format = formatForColumn(found.tasks.flatMap((row) => [row.value, row.other_value]));
  const names = otherRun ? [run.name, otherRun] : [run.short(found.model), run.short(found.other_model)];
  const side = (place, key) => ({
    title: names[place], head: html("span", { class: `swatch side-${place}` }, names[place]), cell: (row) => format(row[key]),
  });
  const isAmbiguous = (task) => found.tasks.filter((row) => row.task === task).length > 1;
  const both = { view: "sample", ...choice.values, other: found.other_model };
  return card("differences", title,
    html("div", { id: "differing", class: "steady" }, table([
      { title: "Task", text: true, cell: ({ task, subset }) => [link(linkTo({ ...both, task, subset }), task), subset && isAmbiguous(task) && html("span", { class: "muted" }, ` in ${subset}`)] },
      side(0, "value"),
      side(1, "other_value"),
      { title: "Difference", cell: (row) => signed(row.difference, format) },
    ], found.tasks, ({ task, subset }) => JSON.stringify([task, subset]))),
    note(`${count(found.total)} of ${count(found.paired)} shared tasks differ. `,
      brief && found.total > found.tasks.length && link(linkTo({ view: "differences", ...choice.values }), "Show them all")));
}
