// Every signal of a score, in the ranker's own order.

import { el } from "./dom.js";
import { quoted } from "./wording.js";

// A signal that is not listed is shown under its own name.
const LABELS = {
  document_bm25: "Words in the whole document",
  window_bm25: "Words in the best stretch of it",
  passage_bm25: "Words in the best passage",
  three_passages_bm25: "Words in three passages",
  dense: "Meaning",
  passage_cosine: "Meaning of the best passage",
  feedback: "Likeness to the best candidates",
  neighbours: "Likeness to the other top hits",
  best_passages: "Meaning of the best passages",
  whole_document: "Meaning of the whole document",
  best_match: "Closest tokens",
  best_match_cubed: "Very close tokens",
  best_match_in_one_passage: "Close tokens in one passage",
  best_match_nearby: "Close tokens near each other",
  best_bigram: "Pairs of tokens in order",
  passage: "The passage, within its document",
  variety: "Moved up for variety",
  exact_match: "Exact code or file name",
  not_encoded: "Estimated from its words, until it is encoded",
  not_reranked: "Placed below the hits that were read closely",
};

function label(name) {
  if (name.startsWith("word:")) return `The word ${quoted(name.slice("word:".length))}`;
  if (/^(exact_)?kernel_/.test(name)) return "Counts of close and distant tokens";
  return LABELS[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}

export function signed(value, digits) {
  const size = Math.abs(value).toFixed(digits);
  return Number(size) ? `${value < 0 ? "−" : "+"}${size}` : size;
}

export function signalTable({ signals }, digits) {
  const row = (name, some) => {
    const sum = (field) =>
      signed(
        some.reduce((total, signal) => total + signal[field], 0),
        digits,
      );
    const title = some === signals ? "" : some.map((signal) => signal.name).join(", ");
    return el(
      "tr",
      {},
      el("th", { scope: "row", title }, name),
      el("td", {}, sum("added")),
      el("td", {}, sum("typical")),
    );
  };
  const heads = ["Signal", "Added to the score", "In the average hit"];
  return el(
    "table",
    { className: "signals" },
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        heads.map((head) => el("th", { scope: "col" }, head)),
      ),
    ),
    el(
      "tbody",
      {},
      [...Map.groupBy(signals, ({ name }) => label(name))].map((group) => row(...group)),
    ),
    el("tfoot", {}, row("Score", signals)),
  );
}
