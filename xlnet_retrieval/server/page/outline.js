// A document's headings beside its text, with the number of matches under each.

import { button, el, fill } from "./dom.js";
import { firstFrom, lastUpTo } from "./spans.js";
import { counted, number } from "./wording.js";

const MOST_ENTRIES = 1500; // beyond it, the lowest levels are left out

// Each section's entry. A section that goes on after its subsections has the entry of its start.
function entriesOf(sections) {
  const open = [];
  return sections.map(({ start, level, heading }) => {
    const before = open.at(-1);
    while (open.at(-1)?.level > level) open.pop();
    const same = open.at(-1)?.level === level ? open.pop() : null;
    const goesOn = same && same !== before && same.heading === heading;
    open.push(goesOn ? same : { start, level, heading, depth: open.length, parent: open.at(-1) });
    return open.at(-1);
  });
}

export class Outline {
  #current = null;

  // Without headings, the pages stand in for them.
  constructor({ sections, page_starts: pages, length }, node, jump) {
    const paged = pages.length > 1 ? pages : [];
    const asPages = paged.map((start, at) => ({ start, level: 1, heading: `Page ${at + 1}` }));
    const parts = sections.length ? sections : asPages;
    this.hasHeadings = sections.length > 0;
    this.starts = [...parts.map(({ start }) => start), length + 1];
    this.entries = entriesOf(parts);
    let listed = [...new Set(this.entries)];
    for (let depth = 6; listed.length > MOST_ENTRIES && depth > 0; depth -= 1) {
      listed = listed.filter((entry) => entry.depth < depth);
    }
    for (const entry of listed) {
      entry.count = el("span", { className: "count" });
      entry.node = button([el("bdi", {}, entry.heading), " ", entry.count], () =>
        jump(entry.start),
      );
      entry.node.style.setProperty("--depth", Math.min(entry.depth, 4));
    }
    this.listed = listed;
    node.hidden = !listed.length;
    fill(
      node.querySelector("ol"),
      listed.map((entry) => el("li", {}, entry.node)),
    );
  }

  // The entries above an offset, the highest first.
  #lineage(offset) {
    const lineage = [];
    for (let entry = this.entries[lastUpTo(this.starts, offset)]; entry; entry = entry.parent)
      lineage.unshift(entry);
    return lineage;
  }

  headingsAt(offset) {
    return this.hasHeadings ? this.#lineage(offset).map(({ heading }) => heading) : [];
  }

  count(matches) {
    const counts = new Map();
    for (const [at, section] of this.entries.entries()) {
      let entry = section;
      while (!entry.node) entry = entry.parent;
      const within = firstFrom(matches, this.starts[at + 1]) - firstFrom(matches, this.starts[at]);
      counts.set(entry, (counts.get(entry) ?? 0) + within);
    }
    for (const entry of this.listed) {
      const count = counts.get(entry);
      entry.count.textContent = count ? number(count) : "";
      entry.node.ariaLabel = count
        ? `${entry.heading}, ${counted(count, "match", "matches")}`
        : null;
    }
  }

  point(offset) {
    const node = this.#lineage(offset).findLast((entry) => entry.node)?.node ?? null;
    if (node === this.#current) return;
    this.#current?.removeAttribute("aria-current");
    this.#current = node;
    node?.setAttribute("aria-current", "location");
    const box = node?.closest("ol");
    if (!box) return;
    const [inner, outer] = [node.getBoundingClientRect(), box.getBoundingClientRect()];
    if (inner.top < outer.top || inner.bottom > outer.bottom)
      box.scrollBy(0, inner.top - outer.top - outer.height / 3);
  }
}
