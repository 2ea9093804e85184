// Offsets in a text. The server counts code points, and JavaScript UTF-16 units: an emoji is one
// there and two here.

// The number of items before the first that passes, in a list where all after that one pass too.
export function firstWhere(length, passes) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export const firstFrom = (spans, offset) =>
  firstWhere(spans.length, (at) => spans[at][0] >= offset);

// The place of the last of some ascending offsets that is at or before `offset`, or -1.
export const lastUpTo = (starts, offset) =>
  firstWhere(starts.length, (at) => starts[at] > offset) - 1;

export function codePoints(text) {
  const points = /[\u{10000}-\u{10ffff}]/u.test(text) ? Array.from(text) : null;
  return {
    length: (points ?? text).length,
    slice: (start, end) => (points ? points.slice(start, end).join("") : text.slice(start, end)),
  };
}
