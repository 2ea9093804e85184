// From the page's state to what the server is asked.

const PASSAGES = 2; // of each document
const MOST_PHRASES = 20;
// A quote opens only before a word, so that 5" pipe is no phrase.
const QUOTED = /(?<![\p{sc=Latin}\p{N}])["“„«「]([^"“”„«»「」]+)["”“»」]/gu;

export const quotedIn = (text) =>
  [...text.matchAll(QUOTED)].map(([, phrase]) => phrase.trim()).filter(Boolean);

export const unquoted = (text, phrase) =>
  text.replace(QUOTED, (whole, inner) => (phrase && inner.trim() !== phrase ? whole : inner));

// The phrase box holds one phrase as it is, or several in quotes.
export function boxedPhrases(text) {
  const isAllQuoted = !text.replace(QUOTED, "").replace(/[\s,]/g, "");
  return isAllQuoted ? quotedIn(text) : [text.trim()];
}

// Each query that had slips, as it was searched for.
export const meantBy = new Map();

export const respelled = (query, corrections = {}) =>
  query.replace(/\p{L}+/gu, (word) =>
    Object.hasOwn(corrections, word) ? corrections[word] : word,
  );

export function wordsOf({ q, phrase, like }) {
  const typed = like ? "" : q;
  const phrases = new Set([...boxedPhrases(phrase), ...quotedIn(typed)]);
  return { query: unquoted(typed).trim(), phrase: [...phrases].slice(0, MOST_PHRASES) };
}

// The route and body that find this state's hits, or null if it asks for nothing.
export function request(state) {
  const { query, phrase } = wordsOf(state);
  const shared = {
    where: state.where.trim() || null,
    phrase,
    min_similarity: state.min && (state.like || query) ? Number(state.min) : null,
    passages: PASSAGES,
  };
  if (state.like) {
    return {
      route: "similar",
      body: { id: state.like, index: state["like-in"] || null, ...shared },
    };
  }
  if (!query && !phrase.length && !shared.where) return null;
  // "Why this hit" could not account for a reranker's scores.
  const ranking = { mode: state.mode, unit: state.unit, reranker: null };
  return { route: "search", body: { query, ...ranking, ...shared } };
}
