// The view of one document: opening it, and moving among its matches and sections.

import { amend, current, leaveDocument, refresh } from "./address.js";
import { get, Refused } from "./api.js";
import { $, covered, fill } from "./dom.js";
import { bestPassagesIn, matchesIn } from "./findings.js";
import {
  closeContents,
  closeFrame,
  openFrame,
  showBest,
  showName,
  showPosition,
  showTally,
  showText,
} from "./frame.js";
import { clearFailure, tellChange, tellFailure } from "./notice.js";
import { isPdf, originalButton } from "./original.js";
import { Outline } from "./outline.js";
import { keepPlace, savedPlace, savePlaceSoon } from "./place.js";
import { firstFrom, lastUpTo } from "./spans.js";
import { Stepper } from "./stepper.js";
import { placesOf, strip } from "./strip.js";
import { DocumentText } from "./text.js";
import { nameOf } from "./wording.js";

const TYPING = 250; // milliseconds to wait for the next key
const SCROLLING = 60; // and for a scroll to end
const POLL = 3000; // and to ask again whether the document has changed
const ABOVE = 0.25; // of the window, over a match or a passage

export class Reader {
  #closing = new AbortController();
  #passage = null; // the span that is tinted
  #best = [];
  #matches = null;
  #sought = null; // a promise of whether the matches have come
  #jump = {}; // the latest one
  #typing = null;
  #scrolling = null;
  #polling = null;
  #isStale = false; // whether the address was of another version of the text

  constructor(state) {
    openFrame();
    showName(state.doc);
    $("back").onclick = leaveDocument;
    $("back").focus();
    this.opened = this.#attempt(() => this.#open(state), refresh);
  }

  close() {
    this.#closing.abort();
    clearTimeout(this.#typing);
    clearTimeout(this.#scrolling);
    clearTimeout(this.#polling);
    closeFrame();
  }

  // Goes to the next match. Without any it goes to a best passage, unless `onlyMatches`.
  async step(by, onlyMatches = false) {
    if (!(await this.opened)) return;
    let sought = this.#sought;
    const hasFailed = !(await sought) && !this.#closing.signal.aborted;
    if (hasFailed && sought === this.#sought) {
      this.#seek(current());
      sought = this.#sought;
    }
    if (!(await sought) || sought !== this.#sought) return;
    if (onlyMatches && !this.#matches?.length) return;
    await this.#attempt(async () => {
      if (!(await this.#awaited(this.stepper.step(by, this.#passage?.[0])))) return;
      const span = this.stepper.stops[this.stepper.at];
      if (this.#matches?.length) this.text.point(this.stepper.at);
      else this.#choose(span);
      this.#arrive(span[0], ABOVE);
    });
  }

  // Goes on with an answer only while this document is still open.
  async #awaited(promise) {
    const value = await promise;
    this.#closing.signal.throwIfAborted();
    return value;
  }

  // Whether an action worked.
  async #attempt(action, retry = () => this.#attempt(action)) {
    try {
      await action();
      return true;
    } catch (error) {
      if (this.#closing.signal.aborted) return false;
      if (!(error instanceof Refused)) throw error;
      tellFailure(error, retry);
      return false;
    }
  }

  async #open(state) {
    const [index, place] = [state.in || null, savedPlace()];
    const about = await this.#awaited(get("documents/outline", { id: state.doc, index }));
    const { id, version, length } = about;
    const fetchPart = (start, end) => get("documents/part", { id, index, version, start, end });
    this.about = { ...about, index };
    this.text = new DocumentText(about, (...span) => this.#awaited(fetchPart(...span)));
    this.stepper = new Stepper(this.text);
    this.outline = new Outline(about, $("outline"), (offset) => this.#jumpTo(offset, 0));
    showName(nameOf(about));
    showText(this.about, this.text.node);
    this.#showFindings();

    // Offsets mean nothing in another version of the text.
    this.#isStale = Boolean(state.v) && state.v !== version;
    if (this.#isStale) {
      amend({ at: "", to: "", match: "" });
      tellChange("stale");
    }
    const { at, to, match } = current();
    const [start, end] = at ? at.split("-").map(Number) : [0, 0];
    if (state.v && start < end) this.#choose([start, end]);
    const isReturn = place?.version === version;
    const offset = Math.min(isReturn ? place.offset : Number(to || start), length);
    if (to) this.#jump = { offset: Math.min(Number(to), length) };
    this.#listenToFind(state);
    this.#seek(state);
    this.#poll();
    await this.text.load(offset);
    if (!offset) scrollTo(0, 0);
    else if (isReturn) scrollBy(0, this.text.heightOf(offset) - place.top);
    else this.text.scrollTo(offset, to && !match ? 0 : ABOVE);
    if (document.activeElement === $("back")) this.text.focus();
    this.#follow();
    this.#sought.then((found) => {
      if (found && match) this.#pointAt(match - 1);
      else if (found && !isReturn && !to) this.#revealMatch();
    });
  }

  #follow() {
    const { signal } = this.#closing;
    for (const type of ["scroll", "resize"])
      addEventListener(type, () => this.#moved(), { signal });
    keepPlace(() => {
      this.#amendAddress();
      const offset = scrollY ? this.text.offsetAt(covered()) : 0;
      return { version: this.about.version, offset, top: this.text.heightOf(offset) };
    });
    this.#moved();
  }

  #amendAddress() {
    const [offset, { stops, at }] = [this.#here(), this.stepper];
    const isAtMatch = this.#matches?.length > 0 && stops[at]?.[0] === offset;
    const to = isAtMatch || offset !== (this.#passage?.[0] ?? 0) ? `${offset}` : "";
    const v = to || this.#passage ? this.about.version : "";
    amend({ v, to, match: isAtMatch ? `${at + 1}` : "" });
  }

  #pointAt(match) {
    if (!this.#matches?.[match] || this.stepper.at >= 0) return;
    this.stepper.at = match;
    this.text.point(match);
    showTally(this.#matches, this.stepper);
    savePlaceSoon();
  }

  // Asks whether the document or its file has changed, for as long as it is open.
  async #poll() {
    const { id, index, version, page_starts: pages } = this.about;
    try {
      const now = await this.#awaited(get("documents/status", { id, index }));
      const unchanged = now.file_state === "current" || !now.file_state;
      const change = unchanged ? this.#isStale && "stale" : now.file_state;
      tellChange(now.version === version ? `${change}` : "edited");
      if (now.file && !$("original").hasChildNodes()) {
        const label = isPdf(now.file) ? "Open the PDF" : "Download";
        const page = () => lastUpTo(pages, this.#here()) + 1;
        const tell = (error) => (error ? tellFailure(error) : clearFailure());
        fill($("original"), originalButton({ id, index, file: now.file }, label, page, tell));
      }
    } catch (error) {
      if (this.#closing.signal.aborted || error.status === 401) return;
      if (error.status === 404) tellChange("deleted");
    }
    this.#polling = setTimeout(() => this.#poll(), POLL);
  }

  // A passage can be taller than the window, as the rows of a table often are.
  #revealMatch() {
    const [text, matches] = [this.text, this.#matches ?? []];
    const [start, end] = this.#passage ?? [];
    const [first] = matches[firstFrom(matches, start)] ?? [];
    const isUnseen = first < end && text.isInView(start) && !text.isInView(first);
    if (isUnseen && this.stepper.at < 0) this.#jumpTo(first, 1 - ABOVE);
  }

  #listenToFind(state) {
    const input = $("find");
    const find = () => {
      clearTimeout(this.#typing);
      amend({ find: input.value, match: "" });
      this.#seek(current());
      if (input.value.trim()) this.step(1, true);
    };
    input.value = state.find;
    input.oninput = () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(find, TYPING);
    };
    input.onkeydown = ({ key, shiftKey, isComposing }) => {
      if (key === "Escape" && !input.value) this.text.focus();
      if (key !== "Enter" || isComposing) return;
      if (input.value === current().find) this.step(shiftKey ? -1 : 1);
      else find();
    };
    $("previous").onclick = () => this.step(-1);
    $("next").onclick = () => this.step(1);
  }

  #seek(state) {
    const isLatest = () => current().find === state.find;
    const retry = () => this.#seek(current());
    const passages = this.#attempt(async () => {
      const best = await this.#awaited(bestPassagesIn(this.about, state));
      if (!isLatest()) return;
      this.#best = best;
      this.#showFindings();
    }, retry);
    this.#sought = this.#attempt(async () => {
      const found = await this.#awaited(matchesIn(this.about, state));
      if (!found?.length) await this.#awaited(passages);
      if (!isLatest()) return;
      this.#matches = found;
      const best = this.#best.map(({ start, end }) => [start, end]).sort(([a], [b]) => a - b);
      this.stepper.reset(found?.length ? found : best);
      this.text.point(-1);
      this.text.mark({ matches: found ?? [] });
      this.outline.count(found ?? []);
      this.#showFindings();
    }, retry);
  }

  #showFindings() {
    const { length } = this.about;
    const open = (place) =>
      this.#jumpTo(place.start, ABOVE, this.#best.includes(place) && [place.start, place.end]);
    showBest(this.#best, open);
    fill($("map"), strip(length, placesOf(this.#matches ?? [], length), this.#best, open));
    showTally(this.#matches, this.stepper);
  }

  #choose(span) {
    this.#passage = span;
    this.text.mark({ passage: span });
    amend({ v: this.about.version, at: span.join("-") });
  }

  #jumpTo(offset, above, passage = null) {
    this.#attempt(async () => {
      const jump = {};
      this.#jump = jump;
      await Promise.all([this.text.load(offset), this.opened]); // since opening scrolls too
      if (this.#jump !== jump) return;
      if (passage) this.#choose(passage);
      if (closeContents()) this.text.focus();
      this.stepper.reset(this.stepper.stops);
      this.text.point(-1);
      this.#arrive(offset, above);
    });
  }

  #arrive(offset, above) {
    this.#jump = { offset };
    clearFailure();
    savePlaceSoon();
    this.text.scrollTo(offset, above);
    showTally(this.#matches, this.stepper);
    this.#moved();
  }

  // The offset that was last gone to, or once that is out of view the top line's.
  #here() {
    const aims = [this.#jump.offset, this.#passage?.[0]];
    return aims.find((at) => at >= 0 && this.text.isInView(at)) ?? this.text.offsetAt(covered());
  }

  #moved() {
    const { text, outline } = this;
    const offset = this.#here();
    text.pinHeaders();
    showPosition(this.about, offset, outline.headingsAt(offset));
    outline.point(offset);
    clearTimeout(this.#scrolling);
    this.#scrolling = setTimeout(() => this.#attempt(() => text.loadNearby()), SCROLLING);
  }
}
