// Building elements. Strings only ever become text nodes, so users' text stays text.

export function el(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(rest)) {
    if (name.startsWith("aria-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

// The server counts code points, and JavaScript UTF-16 units: an emoji is one there and two here.
// `text` begins at the server's offset `origin`.
export function slicer(text, origin = 0) {
  const points = Array.from(text);
  const at = (offset) => Math.max(offset - origin, 0);
  return (start, end = Infinity) => points.slice(at(start), at(end)).join("");
}

// The nodes of slice(start, end), with those of the ordered `spans` that lie in it marked.
export function marked(slice, spans, start = 0, end = Infinity) {
  const nodes = new DocumentFragment();
  for (const [first, last] of spans) {
    if (last <= start || first >= end) continue;
    const from = Math.max(first, start);
    nodes.append(slice(start, from));
    start = Math.min(last, end);
    nodes.append(el("mark", {}, slice(from, start)));
  }
  nodes.append(slice(start, end));
  return nodes;
}

export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const fault = (error) => el("p", { className: "fault", role: "alert" }, error.message);
