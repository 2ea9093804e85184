// What a search finds within one document.

import { info, post } from "./api.js";
import { meantBy, request, unquoted, wordsOf } from "./request.js";

const PASSAGES = 3;
const NAMESAKES = 20; // several indexes may each have a document with this id

// Every match of what is typed in the reader, or else of the search that led to it.
export async function matchesIn({ id, index, version }, state) {
  const sought = state.find.trim() ? { text: unquoted(state.find) } : wordsOf(state);
  if (!sought.text && !sought.query && !sought.phrase?.length) return null;
  if (sought.query) sought.query = meantBy.get(sought.query) ?? sought.query;
  return (await post("documents/matches", { id, index, version, ...sought })).matches;
}

// The passages that best answer the same, best first.
export async function bestPassagesIn({ id, index, version }, state) {
  const typed = state.find.trim() && { q: state.find, phrase: "", like: "" };
  const asked = request({ ...state, ...typed, where: "", min: "", unit: "document" });
  if (!asked) return [];
  const k = Math.min(NAMESAKES, (await info()).max_k);
  const { hits } = await post(asked.route, {
    ...asked.body,
    among: [id],
    k,
    passages: PASSAGES,
    marks: true,
  });
  const hit = hits.find((one) => one.index === index && one.marks.version === version);
  const preview = (elements) =>
    elements
      .filter(({ kind }) => kind !== "heading" || elements.length === 1)
      .map(wordsIn)
      .join(" ");
  return (
    hit?.passages.map((passage, at) => ({
      ...passage,
      preview: preview(hit.marks.elements[at]),
    })) ?? []
  );
}

// An element's own words, without markup or a table's repeated header.
function wordsIn({ kind, children, start, text, hidden }) {
  if (!kind) return hidden || (start === null && text.trim().length > 1) ? "" : text;
  const isApart = ["cell", "item", "marker"].includes(kind);
  return children.map(wordsIn).join("") + (isApart ? " " : "");
}
