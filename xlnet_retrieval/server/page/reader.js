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
import { clearNotice, tellFailure, tellStale } from "./notice.js";
import { Outline } from "./outline.js";
import { keepPlace, savedPlace } from "./place.js";
import { firstFrom } from "./spans.js";
import { Stepper } from "./stepper.js";
import { placesOf, strip } from "./strip.js";
import { DocumentText } from "./text.js";
import { nameOf } from "./wording.js";

const TYPING = 250; // milliseconds to wait for the next key
const SCROLLING = 60; // and for a scroll to end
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
    closeFrame();
  }

  async step(by) {
    if (!(await this.opened)) return;
    let sought = this.#sought;
    const hasFailed = !(await sought) && !this.#closing.signal.aborted;
    if (hasFailed && sought === this.#sought) {
      this.#seek(current());
      sought = this.#sought;
    }
    if (!(await sought) || sought !== this.#sought) return;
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
    const isStale = state.v && state.v !== version;
    const [start, end] = state.at && !isStale ? state.at.split("-").map(Number) : [0, 0];
    if (isStale) tellStale();
    if (state.v && start < end) this.#choose([start, end]);
    const isReturn = place?.version === version;
    const offset = Math.min(isReturn ? place.offset : start, length);
    this.#listenToFind(state);
    this.#seek(state);
    await this.text.load(offset);
    if (!offset) scrollTo(0, 0);
    else if (isReturn) scrollBy(0, this.text.heightOf(offset) - place.top);
    else this.text.scrollTo(offset, ABOVE);
    if (document.activeElement === $("back")) this.text.focus();
    this.#follow();
    if (!isReturn) this.#sought.then((found) => found && this.#revealMatch());
  }

  #follow() {
    const { signal } = this.#closing;
    for (const type of ["scroll", "resize"])
      addEventListener(type, () => this.#moved(), { signal });
    keepPlace(() => {
      const offset = scrollY ? this.text.offsetAt(covered()) : 0;
      return { version: this.about.version, offset, top: this.text.heightOf(offset) };
    });
    this.#moved();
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
      amend({ find: input.value });
      this.#seek(current());
      if (input.value.trim()) this.step(1);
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
      await this.text.load(offset);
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
    clearNotice();
    this.text.scrollTo(offset, above);
    showTally(this.#matches, this.stepper);
    this.#moved();
  }

  // The header names the place that was last gone to, or once that is out of view the top line's.
  #moved() {
    const { text, outline } = this;
    const aims = [this.#jump.offset, this.#passage?.[0]];
    const offset = aims.find((at) => at >= 0 && text.isInView(at)) ?? text.offsetAt(covered());
    showPosition(this.about, offset, outline.headingsAt(offset));
    outline.point(offset);
    clearTimeout(this.#scrolling);
    this.#scrolling = setTimeout(() => this.#attempt(() => text.loadNearby()), SCROLLING);
  }
}
