// How each token of the query matches each token of a passage.

import { button, el, fill, scroller } from "./dom.js";

const NOISE = 0.3; // a best match below this is not worth pointing at

// Unrelated tokens lie around 0.2, so the square keeps them pale.
const shade = (match) => ({ "--strength": Math.min(Math.max(match, 0) ** 2 * 1.4, 1) });

export function grids(all) {
  if (!all.length) return el("p", { className: "hint" }, "This hit has no passage to compare.");
  const frame = el("div");
  const buttons = all.map((_, at) => button(`Passage ${at + 1}`, () => choose(at)));
  function choose(chosen) {
    for (const [at, one] of buttons.entries()) one.ariaPressed = at === chosen;
    const box = fill(frame, scroller(grid(all[chosen]))).firstChild;
    // A narrow screen starts at the first best match.
    requestAnimationFrame(() => {
      box.scrollLeft = (box.querySelector("td.best")?.offsetLeft ?? 0) - box.clientWidth / 2;
    });
  }
  choose(0);
  const swatch = (match, text, className = "") =>
    el("span", {}, el("span", { className: `cell ${className}`, style: shade(match) }), text);
  return [
    el(
      "p",
      { className: "hint" },
      "A token is a word or a piece of one. Each row is one of the query’s, and each column one of the passage’s.",
    ),
    frame,
    el(
      "div",
      { className: "legend" },
      swatch(0.1, "unrelated"),
      swatch(0.55, "related"),
      swatch(1, "the same"),
      swatch(0.55, "a row’s best", "best"),
      all.length > 1 && el("div", {}, buttons),
    ),
  ];
}

function grid({ query_tokens: rows, passage_tokens: columns, matches }) {
  const bests = matches.map((row) => row.indexOf(Math.max(...row)));
  const isBest = (row, column) => bests[row] === column && matches[row][column] > NOISE;
  const heading = (token, scope, className = "") =>
    el("th", { scope, className }, el("span", {}, token || "·"));
  const head = (token, column) =>
    heading(token, "col", rows.some((_, row) => isBest(row, column)) ? "best" : "");
  const cell = (row) => (match, column) =>
    el("td", {
      className: isBest(row, column) ? "cell best" : "cell",
      title: `${rows[row]} × ${columns[column]}: ${match.toFixed(2)}`,
      style: shade(match),
    });
  const line = (token, row) => el("tr", {}, heading(token, "row"), matches[row].map(cell(row)));
  return el(
    "table",
    { className: "grid" },
    el("thead", {}, el("tr", {}, el("td"), columns.map(head))),
    el("tbody", {}, rows.map(line)),
  );
}
