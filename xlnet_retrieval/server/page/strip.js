// A document as a bar, from its start to its end, showing where the matches lie.

import { el } from "./dom.js";

const BINS = 400;
const REACH = 6; // pixels: a click this near a place means that place

// It is for a pointer alone. The keyboard reaches the same places by stepping through matches.
// `choose` is given the place that was clicked, or an empty one at the offset.
export function strip(length, places, passages, choose) {
  const percent = (offset) => `${(100 * offset) / Math.max(length, 1)}%`;
  const best = places.reduce((most, { score }) => Math.max(most, score), 0) || 1;
  const band = ({ start, end, score = best }, className) =>
    el("span", {
      className,
      style: { "--start": percent(start), width: percent(end - start), "--strength": score / best },
    });
  const bar = el(
    "div",
    { className: "strip", "aria-hidden": true, title: "Orange: matches. Blue: best passages" },
    places.map((place) => band(place, "place")),
    passages.map((passage) => band(passage, "shown")),
  );
  bar.onclick = ({ clientX }) => {
    const { left, width } = bar.getBoundingClientRect();
    const offset = Math.max(Math.round((length * (clientX - left)) / width), 0);
    const away = ({ start, end }) => Math.max(start - offset, offset - end, 0);
    const [nearest] = [...passages, ...places].sort((a, b) => away(a) - away(b));
    const isNear = nearest && away(nearest) <= (REACH * length) / width;
    choose(isNear ? nearest : { start: offset, end: offset });
  };
  return bar;
}

// Matches as places for the strip: those that would share a pixel or two become one.
export function placesOf(matches, length) {
  const bins = new Map();
  for (const [start, end] of matches) {
    const bin = Math.floor((BINS * start) / length);
    const place = bins.get(bin) ?? { start, score: 0 };
    bins.set(bin, Object.assign(place, { end, score: place.score + 1 }));
  }
  return [...bins.values()];
}
