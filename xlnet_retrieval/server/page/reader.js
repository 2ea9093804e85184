// The whole document, opened at a passage. A very long one is fetched a part at a time.

import { address, go, passageAddress } from "./address.js";
import { get } from "./api.js";
import { counted, el, fault, marked, slicer } from "./dom.js";
import { strip } from "./strip.js";

const PART = 200_000; // characters: a browser lays out this many at once without a pause
const LONGEST_HIGHLIGHT = 1000; // it travels in an address

export function leave() {
  if (history.state?.cameFromHits) history.back();
  else go(address({ doc: "", at: "" }));
}

const backButton = () => el("button", { id: "back", onclick: leave }, "← Back");

export const failedReader = (error) => [el("main", { className: "column" }, fault(error), backButton())];

// `hit` is missing if the address names a document that its search does not find.
export async function reader(state, hit) {
  const [, start, end] = state.at.match(/^(\d+)-(\d+)$/) ?? [];
  const chosen = start && Number(start) < Number(end) ? { start: Number(start), end: Number(end) } : null;
  const highlight = `${state.phrase} ${state.q}`.trim().slice(0, LONGEST_HIGHLIGHT);
  const fetchPart = (start, end) => get("documents", { id: state.doc, start, end, highlight });
  const from = chosen?.start > PART ? chosen.start - PART / 2 : 0;
  const first = await fetchPart(from, Math.max(from + PART, chosen ? chosen.start + PART / 2 : 0));

  const others = (hit?.passages ?? []).filter((p) => !chosen || p.end <= chosen.start || p.start >= chosen.end);
  const passages = [...others, ...(chosen ? [chosen] : [])].sort((a, b) => a.start - b.start);
  const render = (part) => partNodes(part, passages, chosen);
  const text = el("div", { className: "text", dir: "auto" }, render(first));
  const name = first.title.trim() || first.id;
  const places = hit?.marks.places ?? [];
  const bar = strip(first.id, first.length, places, passages);
  bar.querySelectorAll(".shown")[passages.indexOf(chosen)]?.classList.add("chosen");
  const nodes = [
    el(
      "header",
      {},
      el(
        "div",
        { className: "column" },
        el("nav", {}, backButton(), el("h1", { dir: "auto" }, name), steps(first.id, [...passages, ...places], chosen)),
        bar,
      ),
    ),
    el("main", { className: "column" }, facts(first), ...extensible(text, first, fetchPart, render)),
  ];
  return { name, nodes };
}

// Links to the nearest match before the chosen one, and after it.
function steps(id, spans, chosen) {
  const ordered = spans.sort((a, b) => a.start - b.start);
  const before = chosen && ordered.findLast((span) => span.end <= chosen.start);
  const after = ordered.find((span) => !chosen || span.start >= chosen.end);
  const step = (span, name, sign, title) =>
    span
      ? el("a", { id: name, className: "step", href: passageAddress(id, span), title, "aria-label": title }, sign)
      : el("span", { className: "step", "aria-hidden": true }, sign);
  const links = [step(before, "previous", "↑", "Previous match (k)"), step(after, "next", "↓", "Next match (j)")];
  return el("div", { className: "steps" }, links);
}

function facts({ id, length, metadata }) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const pairs = [["id", id], ["length", counted(length, "character")], ...Object.entries(metadata)];
  const row = ([name, value]) => el("div", {}, el("dt", {}, name), el("dd", { dir: "auto" }, shown(value)));
  return el("dl", { className: "facts" }, pairs.filter(([, value], at) => !at || value !== id).map(row));
}

// The text, between buttons that fetch what lies before and after it.
function extensible(text, first, fetchPart, render) {
  let { start, end } = first;
  const [earlier, later] = [el("button", { className: "rest" }), el("button", { className: "rest" })];
  function update() {
    earlier.textContent = `Show earlier text (${counted(start, "character")})`;
    later.textContent = `Show later text (${counted(first.length - end, "character")})`;
    earlier.hidden = start === 0;
    later.hidden = end >= first.length;
  }
  const extending = (button, extend) => async () => {
    button.disabled = true;
    await extend().then(update, (error) => (button.textContent = `${error.message} Try again`));
    button.disabled = false;
  };
  earlier.onclick = extending(earlier, async () => {
    const part = await fetchPart(Math.max(start - PART, 0), start);
    const [below, top] = [text.offsetHeight, scrollY];
    text.prepend(render(part));
    scrollTo(0, top + text.offsetHeight - below); // the reader keeps their place
    start = part.start;
  });
  later.onclick = extending(later, async () => {
    const part = await fetchPart(end, end + PART);
    text.append(render(part));
    end = part.end;
  });
  update();
  return [earlier, text, later];
}

function partNodes(part, passages, chosen) {
  const slice = slicer(part.text, part.start);
  const edges = [...part.page_starts, ...passages.flatMap(({ start, end }) => [start, end])];
  const inside = edges.filter((at) => at > part.start && at < part.end);
  const cuts = [...new Set([part.start, ...inside, part.end])].sort((a, b) => a - b);
  const nodes = new DocumentFragment();
  cuts.slice(0, -1).forEach((start, at) => {
    const page = part.page_starts.lastIndexOf(start) + 1;
    // Drawn by the style sheet, so that copied text holds no page numbers.
    if (page) nodes.append(el("span", { className: "page", role: "separator", "aria-label": `Page ${page}` }));
    const words = marked(slice, part.highlights, start, cuts[at + 1]);
    const passage = passages.find((span) => span.start <= start && start < span.end);
    const className = passage === chosen ? "found chosen" : "found";
    nodes.append(passage ? el("span", { className, tabIndex: -1 }, words) : words);
  });
  return nodes;
}
