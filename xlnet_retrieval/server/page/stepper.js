// Stepping through a document's matches, on from wherever the reader is.

import { covered } from "./dom.js";
import { firstFrom } from "./spans.js";

export class Stepper {
  stops = []; // spans, in order
  at = -1; // the one that was last stepped to
  #aim = null; // the one that is on its way, so that quick presses all count

  constructor(text) {
    this.text = text;
  }

  reset(stops) {
    this.stops = stops;
    this.at = -1;
    this.#aim = null;
  }

  // Whether it has arrived: a later step takes over from one that is still waiting for its text.
  // `origin` is where to start if no stop is in view, provided that it is in view itself.
  async step(by, origin) {
    const { stops, text } = this;
    if (!stops.length) return false;
    const aim = { at: (this.#next(by, origin) + stops.length) % stops.length };
    this.#aim = aim;
    try {
      await text.load(stops[aim.at][0]);
      if (this.#aim !== aim) return false;
      this.at = aim.at;
      return true;
    } finally {
      if (this.#aim === aim) this.#aim = null;
    }
  }

  #next(by, origin) {
    const { stops, text, at } = this;
    if (this.#aim) return this.#aim.at + by;
    if (at >= 0 && text.isInView(stops[at][0])) return at + by;
    const isOriginInView = origin !== undefined && text.isInView(origin);
    const from = isOriginInView ? origin : text.offsetAt(by > 0 ? covered() : innerHeight);
    return firstFrom(stops, from) - Number(by < 0);
  }
}
