// One hit in the list.

import { address, current, passageAddress } from "./address.js";
import { counted, el, marked, slicer } from "./dom.js";
import { strip } from "./strip.js";
import { why } from "./why.js";

const MOST_CHIPS = 5;
const KEYWORD = /^(and|or|not|in|like|is|null|true|false)$/i;

export function hitItem(hit, search) {
  const { marks, id } = hit;
  const title = hit.title.trim() ? marked(slicer(hit.title), marks.title) : null;
  const like = address({ like: id, q: "", phrase: "", min: "", k: "10", doc: "", at: "" });
  const item = el(
    "li",
    { className: "hit" },
    el("h2", { dir: "auto" }, el("a", { href: passageAddress(id, hit.passages[0]) }, title ?? id)),
    el("p", { className: "labels" }, title && el("bdi", { className: "id" }, id), chips(hit)),
    el(
      "div",
      { className: "extent" },
      strip(id, marks.length, marks.places, hit.passages),
      el("span", {}, counted(marks.length, "character")),
    ),
    hit.passages.map((passage, at) =>
      el(
        "a",
        { className: "passage", href: passageAddress(id, passage) },
        el("span", { className: "at" }, place(passage, marks.length)),
        el("span", { className: "words", dir: "auto" }, marked(inOneLine(passage.text), marks.passages[at])),
      ),
    ),
  );
  const actions = el("p", { className: "actions" }, el("a", { href: like }, "Similar documents"));
  const { min_similarity, ...scoring } = search; // which changes no score
  if (search.query?.trim()) actions.prepend(whyButton(item, { ...scoring, id }));
  actions.append(el("span", { className: "score" }, `score ${hit.score.toFixed(2)}`));
  item.append(actions);
  return item;
}

// Or a heading would run into the sentence below it.
function inOneLine(text) {
  const slice = slicer(text);
  return (start, end) => slice(start, end).replace(/\n\s*\n/g, " ¶ ");
}

const place = (passage, length) =>
  passage.page ? `p. ${passage.page}` : `${Math.round((100 * passage.start) / length)}%`;

function whyButton(item, request) {
  let panel = null;
  const button = el("button", { "aria-expanded": false }, "Why this hit");
  button.onclick = () => {
    panel?.remove();
    panel = panel ? null : item.appendChild(why(request));
    button.setAttribute("aria-expanded", Boolean(panel));
  };
  return button;
}

// Each of a hit's short metadata values is a link that filters by it.
function chips({ id, metadata }) {
  const pairs = Object.entries(metadata).flatMap(([name, value]) =>
    [value].flat().map((one) => [name, name === "modified" ? day(one) : one]),
  );
  const isShort = (value) => typeof value !== "object" && value !== "" && `${value}`.length <= 60;
  return pairs
    .filter(([name, value]) => isShort(value) && value !== id && name.toLowerCase() !== "id")
    .slice(0, MOST_CHIPS)
    .map(([name, value]) =>
      el(
        "a",
        { className: "chip", href: narrowed(name, value), title: "Keep only documents with this" },
        el("bdi", { className: "name" }, name),
        " ",
        el("bdi", {}, `${value}`),
      ),
    );
}

const day = (value) => (/^\d{4}-\d\d-\d\dT/.test(value) ? `${value}`.slice(0, 10) : value);

function narrowed(name, value) {
  const quoted = (text, mark) => mark + text.replaceAll(mark, mark + mark) + mark;
  const field = /^[a-z_]\w*$/i.test(name) && !KEYWORD.test(name) ? name : quoted(name, "`");
  const test = `${field} = ${typeof value === "string" ? quoted(value, "'") : value}`;
  let where = current().where.trim();
  if (/\bor\b/i.test(where)) where = `(${where})`;
  if (!where.split(" and ").includes(test)) where = where ? `${where} and ${test}` : test;
  return address({ where, k: "10", doc: "", at: "" });
}
