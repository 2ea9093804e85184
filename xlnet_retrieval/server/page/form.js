// The search box, its switches and the filters' inputs.

import { current, go, searchAddress } from "./address.js";
import { clausesOf } from "./clauses.js";
import { $, covered, fault, fill } from "./dom.js";
import { dropUnfinished, showFields, tickValues } from "./fields.js";
import { forgetLists } from "./list.js";
import { wordsOf } from "./request.js";

export const form = $("search");
const inputs = form.elements;
const NAMES = ["q", "unit", "mode", "where", "phrase", "min"];
const BY_PARAM = { query: "q", where: "where", phrase: "phrase", min_similarity: "min" };
const hasRoomBeside = matchMedia("(min-width: 64rem)");

export function fillForm(state) {
  for (const name of NAMES) inputs[name].value = state[name];
  for (const radio of [...inputs.mode, ...inputs.unit]) radio.disabled = Boolean(state.like);
  const active = clausesOf(state.where).length + wordsOf(state).phrase.length + Boolean(state.min);
  $("toggle-filters").textContent = active ? `Filters (${active})` : "Filters";
  tickValues();
}

// Marks the input that an error names, and puts the message beside it. Returns whether it is a
// filter's.
export function blame(error) {
  const culprit = inputs[BY_PARAM[error?.param?.split("[")[0]]];
  for (const name of Object.values(BY_PARAM)) inputs[name].ariaInvalid = inputs[name] === culprit;
  const isFilter = Boolean(culprit) && culprit !== inputs.q;
  const box = (isFilter ? culprit : inputs.where).closest("#filters > *");
  if (box.nextElementSibling !== $("filter-notes")) box.after($("filter-notes"));
  fill($("filter-notes"), isFilter && fault(error));
  if (isFilter) showFilters(true);
  culprit?.focus();
  if (isFilter) $("filter-notes").scrollIntoView({ block: "nearest" });
  return isFilter;
}

// Whether the filters lie above the hits and in view, so that a scroll would take them away.
export const isAtFilters = () =>
  !hasRoomBeside.matches && $("filters").getBoundingClientRect().bottom > covered();

function showFilters(shown) {
  $("filters").hidden = !shown;
  $("toggle-filters").ariaExpanded = shown;
  if (shown) showFields();
}

form.onsubmit = (event) => {
  event.preventDefault();
  dropUnfinished();
  const fields = Object.fromEntries(NAMES.map((name) => [name, inputs[name].value]));
  // While similar documents are listed, a filter narrows them and the search box leaves them.
  const isNewSearch =
    fields.q !== current().q || (fields.q && document.activeElement.closest(".box"));
  forgetLists(); // search again, even for the same: the index may have changed
  go(searchAddress({ ...fields, ...(isNewSearch && { like: "", "like-in": "" }) }));
  // This hides a phone's keyboard.
  if (matchMedia("(pointer: coarse)").matches && document.activeElement === inputs.q)
    inputs.q.blur();
};
for (const radio of [...inputs.mode, ...inputs.unit]) radio.onchange = () => form.requestSubmit();
// A browser can point at a bad value only if it is on show.
inputs.min.oninvalid = () => showFilters(true);
$("toggle-filters").onclick = () => {
  showFilters($("filters").hidden);
  if (!hasRoomBeside.matches && !$("filters").hidden) scrollTo(0, 0);
};
showFilters(hasRoomBeside.matches);
