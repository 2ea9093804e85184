// A document's text. Only the parts near the window are fetched and laid out, so length costs
// nothing. The others are empty boxes of about their height.

import { covered, el, fill } from "./dom.js";
import { render } from "./elements.js";
import { codePoints, firstWhere, lastUpTo } from "./spans.js";

const HEIGHT = 0.42; // pixels for a character
const TALLEST = 8e6; // pixels: browsers cannot scroll much further
const KEPT = 4; // parts on each side of the window. A document of no more is laid out whole
const MARGIN = 24; // pixels

const topOf = (element) => element.getBoundingClientRect().top;

export class DocumentText {
  node = el("article", { className: "text", tabIndex: -1 });
  #marking = { matches: [], passage: null };
  #current = -1;

  constructor({ length, part_starts: starts }, fetchPart) {
    const height = Math.min(HEIGHT, TALLEST / length);
    this.length = length;
    this.starts = starts;
    this.fetchPart = fetchPart;
    this.parts = starts.map((start, at) => {
      const end = starts[at + 1] ?? length;
      const node = el("div", {
        className: "part",
        style: { height: `${(end - start) * height}px` },
      });
      return { start, end, node, elements: null, pieces: [], loading: null };
    });
    fill(
      this.node,
      this.parts.map(({ node }) => node),
    );
  }

  load(offset) {
    const part = this.#partAt(offset);
    if (part.elements) return Promise.resolve();
    part.loading ??= this.fetchPart(part.start, part.end)
      .then(({ elements }) =>
        this.#keepingPlace(() => this.#draw(Object.assign(part, { elements }))),
      )
      .finally(() => Object.assign(part, { loading: null }));
    return part.loading;
  }

  // Fetches the parts that are near the window, and lets go of those that are far from it.
  loadNearby() {
    const isShort = this.parts.length <= KEPT;
    const [first, last] = [-innerHeight, 2 * innerHeight].map((y) => this.#partAtHeight(y));
    for (const [at, part] of this.parts.entries()) {
      if (!part.elements || (at >= first - KEPT && at <= last + KEPT)) continue;
      part.node.style.height = `${part.node.getBoundingClientRect().height}px`;
      Object.assign(part, { elements: null, pieces: [] }).node.replaceChildren();
    }
    const wanted = isShort ? this.parts : this.parts.slice(first, last + 1);
    return Promise.all(wanted.map(({ start }) => this.load(start)));
  }

  mark(changes) {
    Object.assign(this.#marking, changes);
    this.#keepingPlace(() => {
      for (const part of this.parts) if (part.elements) this.#draw(part);
    });
  }

  // Sets one match apart from the rest, or with -1 none.
  point(match) {
    this.#current = match;
    for (const mark of this.node.querySelectorAll(".current")) mark.className = "";
    for (const mark of this.node.querySelectorAll(`[data-match="${match}"]`))
      mark.className = "current";
  }

  // Where the line with an offset is in the window. In a part that is not laid out, a guess.
  heightOf(offset) {
    const { start, end, node, pieces } = this.#partAt(offset);
    if (!pieces.length) {
      const { top, height } = node.getBoundingClientRect();
      return top + (height * (offset - start)) / Math.max(end - start, 1);
    }
    const at = Math.max(firstWhere(pieces.length, (at) => pieces[at].start > offset) - 1, 0);
    const inside = offset - pieces[at].start < codePoints(pieces[at].node.data).length;
    const piece = inside ? pieces[at] : (pieces[at + 1] ?? pieces[at]); // markup is not shown
    const unit = codePoints(piece.node.data).slice(0, Math.max(offset - piece.start, 0)).length;
    const range = new Range();
    range.setStart(piece.node, Math.min(unit, piece.node.length - 1));
    range.setEnd(piece.node, piece.node.length);
    const { parentElement } = piece.node;
    const { top } = range.getClientRects()[0] ?? parentElement.getBoundingClientRect();
    const header = parentElement.closest("thead"); // which may have left its place to stay in view
    return header ? top - topOf(header) + topOf(header.parentElement) : top;
  }

  // Keeps the header of each table that scrolls sideways in view.
  pinHeaders() {
    for (const header of this.node.querySelectorAll("thead")) {
      const { top, height } = header.parentElement.getBoundingClientRect();
      const by = Math.min(covered() - top, height - header.offsetHeight);
      const isPinned = by > 0 && header.closest(".scroller").hasAttribute("tabindex");
      header.style.translate = isPinned ? `0 ${by}px` : "";
    }
  }

  // The first offset at or below a height in the window.
  offsetAt(y) {
    const { start, end } = this.parts[this.#partAtHeight(y)];
    return start + firstWhere(end - start, (at) => this.heightOf(start + at) >= y);
  }

  isInView(offset) {
    const y = this.heightOf(offset);
    return y >= covered() && y < innerHeight - MARGIN;
  }

  // Scrolls to an offset whose part is loaded, leaving that share of the window above it.
  scrollTo(offset, above = 0) {
    const top = covered();
    scrollBy(0, this.heightOf(offset) - top - Math.max(above * (innerHeight - top), MARGIN));
    const mark = this.node.querySelector(".scroller .current");
    mark?.closest(".scroller").scrollBy(mark.getBoundingClientRect().left - innerWidth / 2, 0);
  }

  focus() {
    const target = this.node.querySelector(".found") ?? this.node;
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
  }

  #partAt(offset) {
    return this.parts[Math.max(lastUpTo(this.starts, offset), 0)];
  }

  #partAtHeight(y) {
    const below = (at) => this.parts[at].node.getBoundingClientRect().bottom > y;
    return firstWhere(this.parts.length - 1, below);
  }

  #draw(part) {
    const hadFocus = part.node.contains(document.activeElement);
    part.pieces = [];
    fill(part.node, render(part.elements, { ...this.#marking, pieces: part.pieces }));
    part.node.style.height = "";
    this.point(this.#current);
    requestAnimationFrame(() => requestAnimationFrame(() => this.pinHeaders())); // once measured
    if (hadFocus) this.focus();
  }

  // A part's height changes when it is laid out. What the reader is looking at must not move.
  #keepingPlace(change) {
    const inView = this.parts.slice(
      this.#partAtHeight(covered()),
      this.#partAtHeight(innerHeight) + 1,
    );
    const anchor = (inView.find(({ pieces }) => pieces.length) ?? inView[0]).node;
    const { scrollHeight } = document.documentElement;
    const isAtEnd = scrollY > 0 && scrollY + innerHeight >= scrollHeight - 1;
    const edge = () => (isAtEnd ? this.node.getBoundingClientRect().bottom : topOf(anchor));
    const before = edge();
    change();
    if (this.node.isConnected && edge() !== before) scrollBy(0, edge() - before);
  }
}
