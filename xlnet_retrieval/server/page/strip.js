// A document as a bar, from its start to its end, showing where the matches lie.

import { passageAddress } from "./address.js";
import { el } from "./dom.js";

export function strip(id, length, places, passages) {
  const percent = (offset) => `${(100 * offset) / Math.max(length, 1)}%`;
  const best = Math.max(...places.map((place) => place.score));
  // Not reached by Tab: the passages themselves are, and they lead to the same places.
  const band = (span, className, title, strength = 1) =>
    el("a", {
      href: passageAddress(id, span),
      className,
      title: `${title}, ${Math.round((100 * span.start) / Math.max(length, 1))}% of the way in`,
      tabIndex: -1,
      style: { "--start": percent(span.start), width: percent(span.end - span.start), "--strength": strength },
    });
  return el(
    "div",
    { className: "strip", "aria-hidden": true },
    places.map((place) => band(place, "place", "Words of the query", place.score / best)),
    passages.map((passage) => band(passage, "shown", "A best passage")),
  );
}
