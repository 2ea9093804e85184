// The server's elements as the page's, with matches marked. Only the tags named here are made.

import { el, scroller } from "./dom.js";
import { codePoints, firstWhere } from "./spans.js";

const TAGS = new Map(
  Object.entries({
    ...{ paragraph: "p", quote: "blockquote", rule: "hr", list: "ul", literal: "code" },
    ...{ strong: "strong", emphasis: "em", struck: "s" },
  }),
);
const HAS_DIRECTION = new Set(["paragraph", "quote", "list"]);
const FOLLOWED = /^(https?|mailto):/i;

// `matches` are spans in order, and `passage` is one to tint. `pieces` gains each text node that
// stands at an offset. With `isExcerpt`, headings and links are plain.
export function render(elements, { matches = [], passage = null, pieces = [], isExcerpt = false }) {
  const all = (children) => children.map((child) => (child.kind ? element(child) : run(child)));

  function element({ kind, children, value }) {
    switch (kind) {
      case "heading": {
        const tag = isExcerpt ? "p" : `h${Math.min(value + 1, 6)}`;
        return el(tag, { className: "heading", dir: "auto" }, all(children));
      }
      case "item": {
        const [marker, ...rest] = all(children);
        return el("li", {}, marker, el("div", {}, rest));
      }
      case "table":
        return scroller(table(children));
      case "code":
        return scroller(el("pre", {}, el("code", {}, all(children))));
      case "page":
        // Drawn by the style sheet, so that copied text holds no page numbers.
        return (
          !isExcerpt &&
          el("div", { className: "page", role: "separator", "aria-label": `Page ${value}` })
        );
      case "link":
        return FOLLOWED.test(value) && !isExcerpt
          ? el("a", { href: value, target: "_blank", rel: "noreferrer" }, all(children))
          : all(children);
      default: {
        if (!TAGS.has(kind)) return el("span", { className: kind }, all(children));
        const made = el(
          TAGS.get(kind),
          HAS_DIRECTION.has(kind) ? { dir: "auto" } : {},
          all(children),
        );
        return (kind !== "paragraph" || made.hasChildNodes()) && made;
      }
    }
  }

  function table(rows) {
    const cell = ({ children }, isHeader) =>
      isHeader && children.length
        ? el("th", { scope: "col" }, all(children))
        : el("td", {}, all(children));
    const [header, ...body] = rows.map(({ children }, at) =>
      el(
        "tr",
        {},
        children.map((one) => cell(one, at === 0 && rows.length > 1)),
      ),
    );
    const parts = body.length
      ? [el("thead", {}, header), el("tbody", {}, body)]
      : el("tbody", {}, header);
    return el("table", { dir: "auto" }, parts);
  }

  function run({ start, text, hidden }) {
    if (start === null) return text;
    const points = codePoints(text);
    const end = start + points.length;
    let match = firstWhere(matches.length, (at) => matches[at][1] > start);
    if (hidden && !(matches[match]?.[0] < end)) return null;
    const nodes = [];
    for (let from = start; from < end; ) {
      const edges = [end, ...(matches[match] ?? []), ...(passage ?? [])];
      const to = Math.min(...edges.filter((edge) => edge > from));
      let node = new Text(points.slice(from - start, to - start));
      pieces.push({ start: from, node });
      if (matches[match]?.[0] <= from) node = el("mark", { "data-match": match }, node);
      if (passage?.[0] <= from && from < passage[1])
        node = el("span", { className: "found" }, node);
      nodes.push(node);
      if (matches[match]?.[1] <= to) match += 1;
      from = to;
    }
    return hidden ? el("span", { className: "markup" }, nodes) : nodes;
  }

  return all(elements);
}

export const marked = (text, matches) => render([{ start: 0, text }], { matches });
