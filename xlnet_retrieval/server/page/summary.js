// What stands above the hits: the filters in use, how many hits there are, and warnings.

import { leaveSimilar, searchAddress } from "./address.js";
import { post } from "./api.js";
import { clausesOf, joined } from "./clauses.js";
import { $, el, fill, note } from "./dom.js";
import { boxedPhrases, quotedIn, unquoted, wordsOf } from "./request.js";
import { counted, number, quoted, shortened } from "./wording.js";

const POLL = 5000; // milliseconds
let poll;

export function showNarrowing(state) {
  const chip = (text, changes, onclick = null) =>
    el(
      "li",
      {},
      el(
        "a",
        {
          className: "chip",
          href: searchAddress(changes),
          "aria-label": `Remove: ${text}`,
          onclick,
        },
        shortened(text, 80),
      ),
    );
  const leave = (event) => {
    event.preventDefault();
    leaveSimilar();
  };
  const clauses = clausesOf(state.where);
  const others = (all, one) => all.filter((other) => other !== one);
  const withoutPhrase = (phrase) => ({
    q: quotedIn(state.q).includes(phrase) ? unquoted(state.q, phrase) : state.q,
    phrase: others(boxedPhrases(state.phrase), phrase).map(quoted).join(" "),
  });
  fill(
    $("narrowing"),
    state.like && chip(`Similar to ${state.like}`, { like: "", "like-in": "" }, leave),
    wordsOf(state).phrase.map((phrase) => chip(`Exactly ${quoted(phrase)}`, withoutPhrase(phrase))),
    clauses.map((clause) => chip(clause, { where: joined(others(clauses, clause)) })),
    state.min && chip(`Similarity of at least ${state.min}`, { min: "" }),
  );
}

export function status({ hits, isWhole, total, ofPassages }) {
  if (!hits.length) return "Nothing found";
  const noun = ofPassages ? "passage" : "document";
  if (isWhole) return counted(hits.length, noun);
  return total
    ? `${number(hits.length)} of ${counted(total, noun)}`
    : `First ${counted(hits.length, noun)}`;
}

export const warningsOn = ({ count }) =>
  count.warnings.map((text) => el("p", { className: "note warning" }, text));

export function notesOn({ body, count, hits, isUnanswered }, state) {
  const isNarrowed = body.where || body.phrase.length;
  const which = isNarrowed ? "No document that passes the filters" : "No document";
  const isByMeaning = hits.length && body.mode !== "bm25";
  const rest = isByMeaning ? " The hits below are only the nearest in meaning." : "";
  const lacksWords = body.query && count.documents && count.holding === 0;
  const notes = [
    ...Object.entries(hits[0]?.corrections ?? {}).map(
      ([slip, meant]) =>
        `Searched with ${quoted(meant)} for ${quoted(slip)}, which no document has.`,
    ),
    lacksWords && `${which} has these words.${rest}`,
    isUnanswered &&
      `Nothing seems to answer this.${lacksWords ? "" : " The hits below are only the nearest."}`,
    body.query &&
      count.holding === null &&
      !hits.length &&
      "To search for such common words, put them in quotes.",
    state.min && body.min_similarity === null && "The least similarity counts only with a query.",
  ];
  return [warningsOn({ count }), notes.map((text) => text && note(text))];
}

// Asks again for as long as documents await encoding, and calls `done` once none does.
export function showPending(pending, done) {
  clearTimeout(poll);
  const awaits = counted(pending, "document still awaits", "documents still await");
  const text = pending
    ? `${awaits} encoding, and so can be found by words but not by meaning.`
    : "";
  if ($("pending").textContent !== text)
    fill($("pending"), text && el("p", { className: "note calm" }, text));
  const again = async () => {
    const count = await post("count", {}).catch(() => null);
    showPending(count?.pending ?? 0, done);
    if (count?.pending === 0) done();
  };
  if (pending) poll = setTimeout(again, POLL);
}
