// The "why" view: what each signal added to a score, and which tokens matched which.

import { post } from "./api.js";
import { el, fault } from "./dom.js";

// A signal that is not listed is shown under its own name.
const LABELS = {
  document_bm25: "Words in the whole document",
  window_bm25: "Words in the best section",
  passage_bm25: "Words in the best passage",
  three_passages_bm25: "Words in three passages",
  dense: "Meaning",
  passage_cosine: "Meaning of the best passage",
  neighbours: "Likeness to the other top hits",
  best_passages: "Meaning of the best passages",
  whole_document: "Meaning of the whole document",
  best_match: "Closest tokens",
  best_match_cubed: "Very close tokens",
  best_match_in_one_passage: "Close tokens in one passage",
  best_match_nearby: "Close tokens near each other",
  best_bigram: "Pairs of tokens in order",
  exact_match: "Exact code or file name",
  not_reranked: "Placed below the reranked hits",
};

const NOISE = 0.3; // a best match below this is not worth pointing at

export function why(request) {
  const panel = el("section", { className: "why", "aria-label": "Why this hit" }, "Working it out…");
  post("explain", request).then(
    (found) => panel.replaceChildren(...grids(found.grids), ...signals(found)),
    (error) => panel.replaceChildren(fault(error)),
  );
  return panel;
}

function label(name) {
  if (name.startsWith("word:")) return `The word “${name.slice(5)}”`;
  if (/^(exact_)?kernel_/.test(name)) return "Soft match counts (kernels)";
  return LABELS[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}

const signed = (number) => `${number <= -0.005 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;

function signals({ signals, score }) {
  const groups = new Map();
  for (const { name, added, typical } of signals) {
    const group = groups.get(label(name)) ?? { names: [], added: 0, lead: 0 };
    groups.set(label(name), {
      names: [...group.names, name],
      added: group.added + added,
      lead: group.lead + added - typical,
    });
  }
  const rows = [...groups].sort(([, a], [, b]) => b.lead - a.lead);
  const widest = Math.max(...rows.map(([, { lead }]) => Math.abs(lead)), 1e-9);
  const row = (name, { names = [], added, lead }, bar) =>
    el(
      "tr",
      {},
      el("th", { scope: "row", title: names.join(", ") }, name),
      el("td", {}, signed(added)),
      el("td", {}, signed(lead)),
      el("td", { className: "bar" }, bar),
    );
  const bar = ({ lead }) =>
    el("span", { className: lead < 0 ? "behind" : "ahead", style: { "--share": Math.abs(lead) / widest } });
  const heads = [el("th", {}, "Signal"), el("th", {}, "Added"), el("th", { colSpan: 2 }, "Against the average hit")];
  const lead = rows.reduce((sum, [, group]) => sum + group.lead, 0);
  return [
    el("h3", {}, "What each signal added"),
    el(
      "table",
      { className: "signals" },
      el("thead", {}, el("tr", {}, heads)),
      el("tbody", {}, rows.map(([name, group]) => row(name, group, bar(group)))),
      el("tfoot", {}, row("Score", { added: score, lead })),
    ),
  ];
}

function grids(all) {
  if (!all.length) return [];
  const frame = el("div", { className: "frame", tabIndex: 0, role: "group", "aria-label": "Match grid" });
  const buttons = all.map((_, at) => el("button", { onclick: () => choose(at) }, `Passage ${at + 1}`));
  function choose(chosen) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    frame.replaceChildren(grid(all[chosen]));
    // A narrow screen starts at the first best match.
    requestAnimationFrame(() => (frame.scrollLeft = (frame.querySelector("td.best")?.offsetLeft ?? 0) - frame.clientWidth / 2));
  }
  choose(0);
  const heading = el("h3", {}, "How the query’s tokens match a passage’s");
  return [el("div", { className: "heading" }, heading, all.length > 1 && el("div", {}, buttons)), frame];
}

function grid({ query_tokens: rows, passage_tokens: columns, matches }) {
  const bests = matches.map((row) => row.indexOf(Math.max(...row)));
  const isBest = (row, column) => bests[row] === column && matches[row][column] > NOISE;
  const head = (token, column) =>
    el("th", { scope: "col", className: rows.some((_, row) => isBest(row, column)) ? "best" : "" }, el("span", {}, token));
  const cell = (row) => (match, column) =>
    el("td", {
      className: isBest(row, column) ? "best" : "",
      title: `${rows[row]} × ${columns[column]}: ${match.toFixed(2)}`,
      // Unrelated tokens lie around 0.2, so the square keeps them pale.
      style: { "--strength": Math.min(Math.max(match, 0) ** 2 * 1.4, 1) },
    });
  return el(
    "table",
    { className: "grid" },
    el("thead", {}, el("tr", {}, el("td"), columns.map(head))),
    el("tbody", {}, rows.map((token, row) => el("tr", {}, el("th", { scope: "row" }, token), matches[row].map(cell(row))))),
  );
}
