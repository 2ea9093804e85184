// Showing the view that the address names, and turning keys, links and the form into addresses.

import { address, current, go, request } from "./address.js";
import { get, post } from "./api.js";
import { counted } from "./dom.js";
import { hitItem } from "./hits.js";
import { failedReader, leave, reader } from "./reader.js";

const $ = (id) => document.getElementById(id);
const form = $("search");
const FILTERS = ["where", "phrase", "min"];
const PASSAGES = 2;
const INPUTS = { query: "q", where: "where", phrase: "phrase", min_similarity: "min" };

let listed = { key: null, hits: [] }; // the search whose hits are in the list
let bookmark = null; // the scroll and focus in the list, while a document is open
let turn = 0; // an answer to an earlier turn comes too late to be shown
let mostHits = Infinity; // the server's max_k, once a search has run into it

async function show() {
  const state = current();
  const mine = ++turn;
  const isLatest = () => mine === turn;
  fill(state);
  await list(state, isLatest);
  if (!isLatest()) return;
  if (state.doc) return read(state, isLatest);
  $("reader").replaceChildren();
  $("reader").hidden = true;
  $("finder").hidden = false;
  document.title = [state.q || state.phrase || state.like, "Search"].filter(Boolean).join(" · ");
  if (bookmark?.key === listed.key) {
    bookmark.focus?.focus({ preventScroll: true });
    scrollTo(0, bookmark.scroll);
  }
  bookmark = null;
}

function fill(state) {
  for (const name of ["q", "mode", ...FILTERS]) form[name].value = state[name];
  for (const radio of form.mode) radio.disabled = Boolean(state.like); // likeness has no modes
  const active = FILTERS.filter((name) => state[name]).length;
  $("toggle-filters").textContent = active ? `Filters (${active})` : "Filters";
  if (active) showFilters(true);
}

function showFilters(shown) {
  $("filters").hidden = !shown;
  $("toggle-filters").setAttribute("aria-expanded", shown);
}

async function list(state, isLatest) {
  const asked = request(state);
  const key = JSON.stringify(asked);
  $("hits").ariaBusy = key !== listed.key;
  if (key === listed.key) return void ($("status").textContent = listed.status);
  $("status").textContent = asked ? "Searching…" : "";
  let [hits, error, status] = [[], null, ""];
  try {
    if (asked) {
      ({ hits } = await find(...asked));
      status = hits.length ? counted(hits.length, "hit") : "Nothing found";
      if (state.like) status += ` like ${state.like}`;
    } else {
      const { documents, tokens, model } = await get("info");
      $("about").textContent = `${counted(documents, "document")} · ${counted(tokens, "token")} · ${model}`;
    }
  } catch (caught) {
    error = caught;
  }
  if (!isLatest()) return;
  const topic = JSON.stringify(request({ ...state, k: "" }));
  const seen = topic === listed.topic ? listed.hits.length : 0;
  listed = { key: error ? null : key, topic, hits, status };
  $("hits").replaceChildren(...hits.map((hit) => hitItem(hit, sent(asked[1]))));
  $("hits").ariaBusy = false;
  $("status").textContent = status;
  $("more").hidden = hits.length < Number(state.k) || Boolean(error);
  $("welcome").hidden = Boolean(asked || error);
  report(error);
  if (seen) titles()[seen]?.focus();
  else scrollTo(0, 0);
}

const sent = (body) => ({ ...body, k: Math.min(body.k, mostHits), passages: PASSAGES });

function find(route, body) {
  const search = () => post(route, { ...sent(body), marks: true });
  return search().catch(async (error) => {
    if (error.param !== "k") throw error;
    mostHits = (await get("info")).max_k;
    return search();
  });
}

function report(error) {
  $("fault").hidden = !error;
  $("fault").textContent = error?.message.replace(/^where: filter/, "Filter") ?? "";
  const culprit = INPUTS[error?.param?.split("[")[0]];
  for (const name of Object.values(INPUTS)) form[name].ariaInvalid = name === culprit;
}

async function read(state, isLatest) {
  const hit = listed.hits.find(({ id }) => id === state.doc);
  const { name, nodes } = await reader(state, hit).catch((error) => ({ nodes: failedReader(error) }));
  if (!isLatest()) return;
  bookmark ??= { key: listed.key, scroll: scrollY, focus: document.activeElement };
  $("finder").hidden = true;
  $("reader").hidden = false;
  $("reader").replaceChildren(...nodes);
  document.title = name ?? "Search";
  const passage = $("reader").querySelector(".found.chosen");
  (passage ?? $("back")).focus({ preventScroll: true });
  scrollTo(0, passage ? scrollY + passage.getBoundingClientRect().top - innerHeight / 3 : 0);
}

const titles = () => [...$("hits").querySelectorAll("h2 a")];

function step(by) {
  if (current().doc) return $(by > 0 ? "next" : "previous")?.click();
  const at = [...$("hits").children].indexOf(document.activeElement.closest(".hit"));
  const target = at + by < 0 ? form.q : titles()[at + by];
  target?.focus();
  target?.closest(".hit")?.scrollIntoView({ block: "nearest" });
}

form.onsubmit = (event) => {
  event.preventDefault();
  const fields = Object.fromEntries(["q", "mode", ...FILTERS].map((name) => [name, form[name].value]));
  const like = fields.q.trim() ? "" : current().like;
  listed.key = listed.topic = null; // search again, even for the same: the index may have changed
  go(address({ ...fields, like, k: "10", doc: "", at: "" }));
  if (matchMedia("(pointer: coarse)").matches) document.activeElement.blur(); // hides the keyboard
};
for (const radio of form.mode) radio.onchange = () => form.requestSubmit();
$("toggle-filters").onclick = () => showFilters($("filters").hidden);
$("more").onclick = () => {
  history.replaceState(history.state, "", address({ k: `${Number(current().k) + 10}` }));
  show();
};

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (!current().doc) return go(link.href);
  // Moving about in a document makes no history, so Back always leads to the hits.
  history.replaceState(history.state, "", link.href);
  show();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("unlock").open) return;
  const [isTyping, isReading] = [event.target.matches("input:not([type=radio])"), current().doc];
  if (isTyping ? event.key === "ArrowDown" && event.target === form.q : event.key === "j") step(1);
  else if (isTyping) return;
  else if (event.key === "k") step(-1);
  else if (event.key.match(/^Arrow(Up|Down)$/) && event.target.matches(".hit h2 a")) step(event.key === "ArrowUp" ? -1 : 1);
  else if (event.key === "Escape" && isReading) leave();
  else if (event.key === "/" && !isReading) form.q.select();
  else return;
  event.preventDefault();
});

history.scrollRestoration = "manual";
addEventListener("popstate", show);
addEventListener("moved", show);
if (!request(current())) form.q.focus();
show();
