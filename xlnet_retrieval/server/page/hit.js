// One hit in the list: a document with its passages, or a passage alone.

import { current, go, hitAddress, searchAddress } from "./address.js";
import { fieldName, literal, withClause } from "./clauses.js";
import { copyButton } from "./copy.js";
import { button, el, fault } from "./dom.js";
import { marked, render } from "./elements.js";
import { isPdf, originalButton } from "./original.js";
import { strip } from "./strip.js";
import { why } from "./why.js";
import { headingsBelow, likelihood, pageOrLine } from "./wording.js";

const MOST_CHIPS = 4;
const MOST_COPIES = 3;
const LONGEST_CHIP = 60;

export function documentItem(hit, list) {
  const { length, places, pending } = hit.marks;
  const like = searchAddress({ like: hit.id, "like-in": hit.index ?? "" });
  const item = el(
    "li",
    { className: "hit" },
    title(hit),
    el("p", { className: "labels" }, origin(hit), chips(hit)),
    hit.passages.map((_, at) => passage(hit, at)),
  );
  const actions = el(
    "div",
    { className: "actions" },
    list.body.query && whyButton(item, hit, list),
    !pending && el("a", { href: like }, "Similar documents"),
    fileButton(item, hit),
    strip(length, places, hit.passages, (span) => go(hitAddress(hit, span))),
  );
  item.append(actions);
  return item;
}

export function passageItem(hit, list) {
  const item = el(
    "li",
    { className: "hit alone" },
    el("div", { className: "byline" }, title(hit), el("p", { className: "labels" }, origin(hit))),
    passage(hit, 0),
  );
  const actions = [list.body.query && whyButton(item, hit, list), copyButton(hit)];
  item.append(el("div", { className: "actions" }, actions, fileButton(item, hit)));
  return item;
}

function title(hit) {
  const name = hit.title.trim() ? marked(hit.title, hit.marks.title) : hit.id;
  return el("h2", { dir: "auto" }, el("a", { href: hitAddress(hit, hit.passages[0]) }, name));
}

const origin = ({ id, index, title }) => [
  index && el("bdi", { className: "index", title: "The index that holds it" }, index),
  title.trim() && el("bdi", { className: "id" }, id),
];

function passage(hit, at) {
  const { start, section } = hit.passages[at];
  const matches = hit.marks.passages[at].map((span) => span.map((offset) => start + offset));
  const words = el(
    "div",
    { className: "words" },
    render(hit.marks.elements[at], { matches, isExcerpt: true }),
  );
  // A heading that the passage begins with moves up to its label, with its marks.
  const written = new Map();
  while (words.children.length > 1 && words.firstChild.matches(".heading")) {
    const heading = words.firstChild.textContent.trim();
    if (!section.includes(heading)) break;
    written.set(heading, [...words.removeChild(words.firstChild).childNodes]);
  }
  const headings = headingsBelow(hit.title, section).map((text) =>
    el("bdi", {}, written.get(text) ?? text),
  );
  const where =
    pageOrLine(hit.passages[at]) || (!headings.length && share(start, hit.marks.length));
  const link = el(
    "a",
    { className: "place", href: hitAddress(hit, hit.passages[at]) },
    headings.flatMap((heading) => [" › ", heading]).slice(1),
    where && [headings.length > 0 && " · ", el("span", {}, where)],
  );
  // The text is no link, so that it can be selected.
  words.onclick = () => {
    if (!getSelection().isCollapsed) return;
    link.focus({ preventScroll: true });
    go(link.href);
  };
  return el("div", { className: "passage" }, link, verdict(hit.passages[at]), words);
}

// How likely a passage is to answer, and where else it stands.
function verdict(passage) {
  const { confidence, copies } = passage;
  const more = copies.length > MOST_COPIES ? ` and ${copies.length - MOST_COPIES} more` : "";
  const named = copies.slice(0, MOST_COPIES).flatMap((id) => [", ", el("bdi", {}, id)]);
  const title = `A chance of ${Math.round(100 * confidence)} in 100`;
  return [
    confidence !== null && el("span", { className: "verdict", title }, likelihood(passage)),
    copies.length > 0 && el("span", { className: "verdict" }, "Also in ", named.slice(1), more),
  ];
}

function share(start, length) {
  const percent = Math.round((100 * start) / length);
  return percent ? `${percent}% of the way in` : "the beginning";
}

function fileButton(item, hit) {
  const [{ file }, page] = [hit.marks, hit.passages[0]?.page];
  const label = isPdf(file) ? `Open the PDF${page ? ` at page ${page}` : ""}` : "Download";
  const tell = (error) => {
    item.querySelector(":scope > .fault")?.remove();
    if (error) item.querySelector(".actions").after(fault(error));
  };
  return file && originalButton({ ...hit, file }, label, () => page, tell);
}

function whyButton(item, hit, list) {
  let panel = null;
  const control = button("Why this hit", toggle, "quiet");
  function toggle() {
    panel?.remove();
    panel = panel ? null : item.appendChild(why(hit, list));
    control.ariaExpanded = Boolean(panel);
  }
  control.ariaExpanded = false;
  return control;
}

// Each of a hit's short metadata values is a link that filters by it.
function chips({ id, metadata }) {
  const day = (value) => (/^\d{4}-\d\d-\d\dT/.test(value) ? `${value}`.slice(0, 10) : value);
  const pairs = Object.entries(metadata).flatMap(([name, value]) =>
    [value]
      .flat()
      .map((one) => [name, name === "modified" && typeof one === "string" ? day(one) : one]),
  );
  const isShort = (value) =>
    typeof value !== "object" && value !== "" && `${value}`.length <= LONGEST_CHIP;
  return pairs
    .filter(([name, value]) => isShort(value) && value !== id && name.toLowerCase() !== "id")
    .slice(0, MOST_CHIPS)
    .map(([name, value]) => {
      const where = withClause(current().where, `${fieldName(name)} = ${literal(value)}`);
      return el(
        "a",
        {
          className: "chip",
          href: searchAddress({ where }),
          title: "Keep only documents with this",
        },
        el("bdi", { className: "name" }, name),
        " ",
        el("bdi", {}, `${value}`),
      );
    });
}
