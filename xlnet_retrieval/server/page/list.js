// The hits of one search. A hit that is shown keeps its place, however many more are fetched.

import { PAGE } from "./address.js";
import { info, post } from "./api.js";
import { covered, el } from "./dom.js";
import { documentItem, passageItem } from "./hit.js";
import { meantBy, respelled } from "./request.js";

const MOST_KEPT = 8;
const FOCUSABLE = "a, button, summary";

const kept = new Map(); // so that Back shows a list as it was left

// 10, 30, 100, 300 and so on.
const deeperThan = (k) => (k ? (`${k}`[0] === "1" ? 3 * k : (10 * k) / 3) : PAGE);

export const forgetLists = () => kept.clear();

export function listFor(asked) {
  const key = JSON.stringify(asked);
  const list = kept.get(key) ?? new List(asked);
  kept.delete(key);
  kept.set(key, list);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  return list;
}

class List {
  hits = []; // each with the `k` of the search that found it
  asked = 0; // how many are wanted on show
  isWhole = false;
  isCut = false; // by the server's limit
  isUnanswered = false; // even the best passage seems no answer
  count = null; // as /count gives it
  node = el("ol", { className: "hits", "aria-label": "Hits" });
  #found = []; // the hits, and those that are fetched but not yet shown
  #depth = 0;
  #isExhausted = false;

  constructor({ route, body }) {
    this.route = route;
    this.body = body;
    this.ofPassages = body.unit === "passage";
  }

  // A deeper search may order its hits in another way, so it adds only those that are new. The
  // depths are fixed, so that a reload gives the list that "More hits" gave.
  async extend(wanted) {
    const most = (await info()).max_k;
    const size = Math.min(wanted, most);
    const { query = "", where, phrase } = this.body;
    while (this.#depth < size && !this.#isExhausted) {
      const k = Math.min(deeperThan(this.#depth), most);
      let [{ hits, unanswered = false }, count] = await Promise.all([
        post(this.route, { ...this.body, k, marks: true }),
        this.count ?? post("count", { query, where, phrase }),
      ]);
      if (!this.count) {
        const meant = respelled(query, hits[0]?.corrections);
        if (meant !== query) count = await post("count", { query: meant, where, phrase });
        meantBy.set(query, meant);
        this.isUnanswered = unanswered;
      }
      if (k <= this.#depth) continue; // another call got there first
      const fresh = hits.filter((hit) => !this.#found.some((old) => this.#isSame(old, hit)));
      this.#found.push(...fresh.map((hit) => ({ ...hit, k })));
      [this.#depth, this.#isExhausted, this.count] = [k, hits.length < k, count];
    }
    this.asked = Math.max(size, this.asked);
    this.hits = this.#found.slice(0, this.asked);
    const isAll = this.#isExhausted && this.hits.length === this.#found.length;
    this.isWhole = isAll || this.hits.length >= (this.total ?? Infinity);
    this.isCut = !this.isWhole && this.asked === most;
  }

  // Adds the hits that are not shown yet. Their links are made from the address, so it must be ours.
  show() {
    const item = this.ofPassages ? passageItem : documentItem;
    this.node.append(...this.hits.slice(this.node.children.length).map((hit) => item(hit, this)));
  }

  // How many hits there are in all, or null if that is not known.
  get total() {
    const { query, mode, min_similarity } = this.body;
    if (this.ofPassages || this.route === "similar" || min_similarity !== null) return null;
    const { documents, holding, holding_is_cut, pending } = this.count;
    if (query && mode !== "bm25" && pending) return null;
    return query && mode === "bm25" ? (holding_is_cut ? null : holding) : documents;
  }

  #isSame(one, other) {
    if (one.id !== other.id || one.index !== other.index) return false;
    const [[a], [b]] = [one.passages, other.passages];
    return !this.ofPassages || (a.start < b.end && b.start < a.end);
  }

  // The first hit in view, and the control that has the focus.
  place() {
    const [items, top] = [[...this.node.children], covered()];
    const at = items.findIndex((item) => item.getBoundingClientRect().bottom > top);
    const focused = items.findIndex((item) => item.contains(document.activeElement));
    const controls = [...(items[focused]?.querySelectorAll(FOCUSABLE) ?? [])];
    return {
      at: scrollY ? at : -1,
      top: items[at]?.getBoundingClientRect().top,
      focused,
      control: controls.indexOf(document.activeElement),
    };
  }

  returnTo({ at, top, focused, control }) {
    const items = this.node.children;
    items[focused]?.querySelectorAll(FOCUSABLE)[control]?.focus({ preventScroll: true });
    if (items[at]) scrollBy(0, items[at].getBoundingClientRect().top - top);
    else scrollTo(0, 0);
  }
}
