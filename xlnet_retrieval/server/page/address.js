// The address holds all of the page's state, so any view can be reloaded, shared or gone back to.

const DEFAULTS = { q: "", like: "", mode: "knrm", where: "", phrase: "", min: "", k: "10", doc: "", at: "" };

export function current() {
  const given = new URLSearchParams(location.search);
  const values = Object.entries(DEFAULTS).map(([name, value]) => [name, given.get(name) ?? value]);
  return Object.fromEntries(values);
}

export function address(changes) {
  const state = Object.entries({ ...current(), ...changes });
  return `?${new URLSearchParams(state.filter(([name, value]) => value !== DEFAULTS[name]))}`;
}

export const passageAddress = (id, span) =>
  address({ doc: id, at: span ? `${span.start}-${span.end}` : "" });

export function go(url) {
  if (new URL(url, location).search !== location.search) {
    history.pushState({ cameFromHits: !current().doc }, "", url);
  }
  dispatchEvent(new Event("moved"));
}

// The route and body that find this state's hits, or null if it asks for nothing.
export function request({ q, like, mode, where, phrase, min, k }) {
  const shared = {
    k: Number(k),
    where: where.trim() || null,
    phrase: phrase.trim() || null,
    min_similarity: min && (like || q.trim()) ? Number(min) : null,
  };
  if (like) return ["similar", { id: like, ...shared }];
  return q.trim() || shared.phrase ? ["search", { query: q, mode, ...shared }] : null;
}
