// The view with the search box and the hits.

import { amend, current, PAGE, refresh } from "./address.js";
import { get } from "./api.js";
import { copy, withSources } from "./copy.js";
import { $, covered, el, fault, fill } from "./dom.js";
import { showFields } from "./fields.js";
import { blame, fillForm, form, isAtFilters } from "./form.js";
import { forgetLists, listFor } from "./list.js";
import { keepPlace, savedPlace, savePlace } from "./place.js";
import { request } from "./request.js";
import { notesOn, showNarrowing, showPending, status, warningsOn } from "./summary.js";
import { counted, number, sentence } from "./wording.js";

let list = null; // the one on show
let turn = 0; // an answer to an earlier turn comes too late to be shown

export function hideFinder() {
  turn += 1;
  $("finder").hidden = true;
}

export async function showFinder(state) {
  const [mine, asked, place] = [++turn, request(state), savedPlace()];
  const focused = document.activeElement;
  const chip = [...$("narrowing").querySelectorAll("a")].indexOf(focused);
  $("finder").hidden = false;
  document.title = [state.like || state.q || state.phrase || state.where, "Search"]
    .filter(Boolean)
    .join(" · ");
  fillForm(state);
  showNarrowing(state);
  if (chip >= 0) focusNearChip(chip);
  const wanted = asked && listFor(asked);
  if (wanted && !wanted.asked) {
    $("list").ariaBusy = true;
    $("status").textContent = "Searching…";
  }
  try {
    const about = await (wanted ? wanted.extend(Number(state.k)) : get("info"));
    if (mine !== turn) return;
    present(wanted, wanted && notesOn(wanted, state));
    blame(null);
    // On a narrow screen the open filters push the notes out of view.
    fill($("filter-notes"), wanted && warningsOn(wanted));
    if (about) welcome(about);
    showPending((about ?? wanted.count).pending, searchAgain);
    if (!$("filters").hidden) showFields();
  } catch (error) {
    if (mine !== turn) return;
    const [told, canPass] = [explained(error), error.status !== 400 && error.status !== 404];
    const isFilters = blame(told);
    present(null, !isFilters && fault(told, canPass && refresh));
    if (isFilters) $("status").textContent = "Not searched, since a filter has a mistake";
    return keepFocus(focused);
  }
  if (list && place) list.returnTo(place);
  else if (!isAtFilters()) scrollTo(0, 0);
  keepFocus(focused);
  if (list) keepPlace(() => list.place());
}

function focusNearChip(at) {
  const chips = [...$("narrowing").querySelectorAll("a")];
  (chips[at] ?? chips.at(-1) ?? $("toggle-filters")).focus({ preventScroll: true });
}

// If the control that had the focus has gone, Tab goes on from above the hits.
function keepFocus(had) {
  if (had !== document.body && document.activeElement === document.body)
    $("status").focus({ preventScroll: true });
}

// Encoding has ended, so the order and what was said of it are out of date.
function searchAgain() {
  forgetLists();
  if (!list || $("finder").hidden) return;
  const boxes = [...form.elements].filter((input) => input.type !== "radio");
  const typed = boxes.map((input) => [input, input.value]); // and perhaps not yet submitted
  savePlace();
  refresh();
  for (const [input, value] of typed) input.value = value;
}

function explained(error) {
  if (error.status === 404) return { message: "That document is no longer in the index." };
  const isLeast = error.param === "min_similarity";
  const message = isLeast ? "The least similarity must be from −1 to 1." : sentence(error);
  return { ...error, message };
}

function present(shown, notes) {
  list = shown;
  if (list?.node.parentNode !== $("list")) fill($("list"), list?.node);
  $("list").ariaBusy = false;
  $("welcome").hidden = true;
  fill($("notes"), notes);
  showHits();
}

function showHits() {
  list?.show();
  $("status").textContent = list ? status(list) : "";
  $("copy").hidden = !list?.hits.some((hit) => hit.passages.length);
  $("skip").hidden = !list?.hits.length;
  $("more").hidden = !list || list.isWhole || list.isCut;
  const limit = `This server lists at most ${counted(list?.asked ?? 0, "hit")} (--max-k). A filter can bring up others.`;
  fill($("end"), list?.isCut && el("p", { className: "note calm" }, limit));
}

function welcome({ documents, indexes }) {
  const several = indexes ? ` in ${number(Object.keys(indexes).length)} indexes` : "";
  $("about").textContent = documents
    ? `${counted(documents, "document")}${several}, each read to its end.`
    : "This index has no documents yet. Add some with: xlnet-retrieve index FOLDER";
  $("welcome").hidden = false;
}

async function more() {
  const [mine, seen] = [turn, list.hits.length];
  const wanted = list.asked + PAGE;
  try {
    await list.extend(wanted);
  } catch (error) {
    if (mine !== turn) return;
    $("more").hidden = true;
    return fill($("end"), fault(error, more)).querySelector("button").focus();
  }
  if (mine !== turn) return;
  amend({ k: `${list.asked}` });
  showHits();
  focusHit(Math.min(seen, list.hits.length - 1));
}

function focusHit(at) {
  const item = list?.node.children[at];
  item?.querySelector("h2 a").focus({ preventScroll: true });
  // A hit that is taller than the window shows its top.
  item?.scrollIntoView({ block: "nearest" });
  item?.querySelector("h2").scrollIntoView({ block: "nearest" });
}

// From the hit that has the focus, or if the reader has scrolled away from it, from those in view.
export function stepThroughHits(by) {
  const items = [...(list?.node.children ?? [])];
  const inView = items.filter((item) => {
    const { top, bottom } = item.getBoundingClientRect();
    return bottom > covered() && top < innerHeight;
  });
  const focused = document.activeElement.closest(".hit");
  const nearest = Math.max(items.indexOf(inView.at(by > 0 ? 0 : -1)), 0);
  const at = inView.includes(focused) ? items.indexOf(focused) + by : nearest;
  if (at < 0) form.elements.q.focus();
  else if (at < items.length) focusHit(at);
  else $("more").focus();
}

$("more").onclick = more;
$("skip").onclick = () => focusHit(0);
$("copy").onclick = () => copy(withSources(list.hits), $("copy"));
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--finder-header", `${target.offsetHeight}px`);
}).observe($("finder").querySelector("header"));
if (!request(current()) && !current().doc) form.elements.q.focus();
