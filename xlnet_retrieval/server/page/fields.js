// The index's metadata fields, each with its common values to tick.

import { get } from "./api.js";
import { chosenValues, clausesOf, joined, literal, withoutValue, withValue } from "./clauses.js";
import { $, button, el, fault, fill } from "./dom.js";
import { counted, number, shortened } from "./wording.js";

const MOST_OPEN = 3;

const where = $("search").elements.where;
let shown = null;
let begun = null; // the clause that awaits its value

// Asked at each search, since the index may change. The same answer leaves the panel as it is.
async function load() {
  const { fields, more } = await get("fields");
  const answer = JSON.stringify([fields, more]);
  if (answer === shown) return;
  shown = answer;
  const { name, value } = document.activeElement;
  // A field whose values are shared is the one to filter by.
  const isShared = ({ type, values }) => type !== "date" && values[1] && values[0].count > 1;
  const open = fields.filter(isShared).slice(0, MOST_OPEN);
  const ordered = [...open, ...fields.filter((field) => !open.includes(field))];
  const sections = [...$("fields").querySelectorAll("details")];
  const wasOpen = new Map(sections.map((one) => [one.dataset.name, one.open]));
  fill(
    $("fields"),
    el("h2", {}, "Fields"),
    ordered.map((field) => section(field, wasOpen.get(field.name) ?? open.includes(field))),
    !fields.length &&
      el("p", { className: "hint" }, "These documents have only an id and a title."),
    more > 0 &&
      el("p", { className: "hint" }, `Where can name ${counted(more, "rarer field")} too.`),
  );
  tickValues();
  const boxes = [...$("fields").querySelectorAll("[type=checkbox]")];
  boxes.find((box) => box.name === name && box.value === value)?.focus({ preventScroll: true });
}

export function showFields() {
  load().catch((error) => shown || fill($("fields"), fault(error, showFields)));
}

export function tickValues() {
  for (const box of $("fields").querySelectorAll("[type=checkbox]")) {
    box.checked = chosenValues(where.value, box.name).includes(box.value);
    if (box.checked) box.closest("details").open = true;
  }
}

function section({ name, spelling, type, count, values }, open) {
  const tick = ({ target }) => {
    dropUnfinished();
    where.value = (target.checked ? withValue : withoutValue)(where.value, spelling, target.value);
    where.form.requestSubmit();
  };
  const choice = ({ value, count, spelling: written }) => {
    const text = typeof value === "string" ? value : literal(value);
    return el(
      "label",
      { className: "check", title: text },
      el("input", { type: "checkbox", name: spelling, value: written, onchange: tick }),
      el("bdi", {}, shortened(text, 60) || "(empty)"),
      el("span", { className: "count" }, number(count)),
    );
  };
  return el(
    "details",
    { open, "data-name": name },
    el(
      "summary",
      { title: `${counted(count, "document has", "documents have")} this field` },
      el("bdi", {}, name),
      el("span", { className: "count" }, type),
    ),
    el("div", { role: "group", "aria-label": name }, values.map(choice)),
    button(
      /^(number|date)/.test(type) ? "A range…" : "Another value…",
      () => begin(spelling, type),
      "quiet",
    ),
  );
}

export function dropUnfinished() {
  const clauses = clausesOf(where.value);
  if (clauses.at(-1) === begun) where.value = joined(clauses.slice(0, -1));
  begun = null;
}

// Begins a clause in the Where box, with the caret where its value goes.
function begin(spelling, type) {
  const clause = `${spelling} ${type.startsWith("number") ? ">= " : type.startsWith("date") ? ">= ''" : "= ''"}`;
  dropUnfinished();
  where.value = joined([...clausesOf(where.value), clause]);
  begun = clause.trim();
  const caret = where.value.length - Number(clause.endsWith("'"));
  where.focus();
  where.setSelectionRange(caret, caret);
}
