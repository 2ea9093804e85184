// The address holds all of the page's state, so any view can be reloaded, shared or gone back to.

import { savePlace } from "./place.js";

export const PAGE = 10; // hits

// `in` names an index where several are served. `at` is the tinted passage, `to` the offset that is
// being read, and `match` the number of the match there. All three hold for the text's version `v`.
const NO_DOCUMENT = { doc: "", in: "", v: "", at: "", to: "", match: "", find: "" };
const DEFAULTS = {
  ...{ q: "", like: "", "like-in": "", mode: "knrm", unit: "document" },
  ...{ where: "", phrase: "", min: "", k: `${PAGE}`, ...NO_DOCUMENT },
};
const VALID = {
  mode: /^(knrm|hybrid|dense|bm25)$/,
  unit: /^(document|passage)$/,
  k: /^[1-9]\d{0,8}$/,
  min: /^-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i,
  at: /^\d+-\d+$/,
  to: /^\d+$/,
  match: /^[1-9]\d*$/,
};

export function current() {
  const state = { ...DEFAULTS };
  for (const [name, value] of new URLSearchParams(location.search)) {
    if (Object.hasOwn(DEFAULTS, name) && (VALID[name]?.test(value) ?? true)) state[name] = value;
  }
  return state;
}

function address(changes) {
  const state = Object.entries({ ...current(), ...changes });
  return `?${new URLSearchParams(state.filter(([name, value]) => value !== DEFAULTS[name]))}`;
}

export const searchAddress = (changes) => address({ ...NO_DOCUMENT, k: DEFAULTS.k, ...changes });

export const hitAddress = (hit, span) =>
  address({
    ...NO_DOCUMENT,
    doc: hit.id,
    in: hit.index ?? "",
    ...(span && { v: hit.marks.version, at: `${span.start}-${span.end}` }),
  });

// Changes the address of the view that is shown.
export const amend = (changes) => history.replaceState(history.state, "", address(changes));

export function go(url) {
  savePlace();
  const [was, next] = [current(), new URL(url, location).searchParams];
  if (`${next}` === `${new URLSearchParams(location.search)}`) {
    history.replaceState({ ...history.state, place: null }, "");
  } else {
    // How many steps back the search lies, from a list of similar documents.
    const before = was.like ? history.state?.fromSearch : 0;
    const fromSearch = next.get("like") && Number.isInteger(before) ? before + 1 : null;
    history.pushState({ fromHits: !was.doc, fromSearch }, "", url);
  }
  refresh();
}

export const refresh = () => dispatchEvent(new Event("moved"));

export function leaveDocument() {
  savePlace();
  if (history.state?.fromHits) history.back();
  else go(address(NO_DOCUMENT));
}

export function leaveSimilar() {
  savePlace();
  if (history.state?.fromSearch) history.go(-history.state.fromSearch);
  else go(searchAddress({ like: "", "like-in": "" }));
}
