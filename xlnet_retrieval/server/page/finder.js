// The view with the search box and the hits.

import { amend, current, PAGE, refresh } from "./address.js";
import { get } from "./api.js";
import { copy, withSources } from "./copy.js";
import { $, covered, el, fault, fill } from "./dom.js";
import { showFields } from "./fields.js";
import { blame, fillForm, form } from "./form.js";
import { listFor } from "./list.js";
import { keepPlace, savedPlace } from "./place.js";
import { request } from "./request.js";
import { notesOn, showNarrowing, showPending, status } from "./summary.js";
import { counted, number } from "./wording.js";

let list = null; // the one on show
let turn = 0; // an answer to an earlier turn comes too late to be shown

export function hideFinder() {
  turn += 1;
  $("finder").hidden = true;
}

export async function showFinder(state) {
  const [mine, asked, place] = [++turn, request(state), savedPlace()];
  $("finder").hidden = false;
  document.title = [state.like || state.q || state.phrase || state.where, "Search"]
    .filter(Boolean)
    .join(" · ");
  fillForm(state);
  showNarrowing(state);
  const wanted = asked && listFor(asked);
  if (wanted && !wanted.asked) {
    $("list").ariaBusy = true;
    $("status").textContent = "Searching…";
  }
  try {
    const about = await (wanted ? wanted.extend(Number(state.k)) : get("info"));
    if (mine !== turn) return;
    present(wanted, wanted && notesOn(wanted, state));
    if (about) welcome(about);
    showPending((about ?? wanted.count).pending);
    if (!$("filters").hidden) showFields();
  } catch (error) {
    if (mine !== turn) return;
    present(
      null,
      fault(explained(error), error.status === 400 || error.status === 404 ? null : refresh),
    );
    return blame(error);
  }
  if (list && place) list.returnTo(place);
  else scrollTo(0, 0);
  if (list) keepPlace(() => list.place());
}

function explained(error) {
  if (error.status === 404) return { message: "That document is no longer in the index." };
  if (error.param === "min_similarity")
    return { message: "The least similarity must be from −1 to 1." };
  const cause = error.message.replace(`${error.param}: `, "");
  return { ...error, message: cause[0].toUpperCase() + cause.slice(1) };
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
