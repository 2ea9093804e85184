// "Why this hit": a sentence, the groups of evidence, and the details behind a click.

import { once, post } from "./api.js";
import { el, fault, fill } from "./dom.js";
import {
  areScoredAlike,
  caveat,
  comparison,
  difference,
  groupsOf,
  isPending,
  reason,
} from "./evidence.js";
import { grids } from "./grid.js";
import { signalTable, signed } from "./signals.js";

const explanations = new WeakMap(); // of each hit
const scales = new WeakMap(); // of each list

function explain({ id, index, k }, { body }, passages) {
  const { query, mode, where, phrase } = body;
  return post("explain", { id, index, k, query, mode, where, phrase, passages });
}

function explanationOf(hit, list) {
  if (!explanations.has(hit))
    explanations.set(
      hit,
      once(() => explain(hit, list, 0)),
    );
  return explanations.get(hit)();
}

// Fills a box with what `make` gives, or with the failure and a way to try again.
async function loading(box, make) {
  fill(box, el("p", { className: "hint" }, "Working it out…"));
  try {
    fill(box, await make());
  } catch (error) {
    const changed = {
      message: "The index has changed since this search. Search again to see why.",
    };
    fill(box, error.status === 404 ? fault(changed) : fault(error, () => loading(box, make)));
  }
}

export function why(hit, list) {
  const panel = el("div", { className: "why", "aria-live": "polite" });
  loading(panel, () => content(hit, list));
  return panel;
}

async function content(hit, list) {
  const next = list.hits[list.hits.indexOf(hit) + 1];
  const [first, ours, theirs] = await Promise.all(
    [list.hits[0], hit, next].map((one) => one && explanationOf(one, list)),
  );
  const isLike = theirs && areScoredAlike(ours, theirs);
  const [groups, nextGroups] = [groupsOf(ours, first), isLike ? groupsOf(theirs, first) : null];
  // One scale for the whole list. If this hit needs a wider one, the others' bars shrink with it.
  const leads = [groupsOf(first, first), groups, nextGroups ?? []]
    .flat()
    .map(({ lead }) => Math.abs(lead));
  const scale = Math.max(scales.get(list) ?? 1e-9, ...leads);
  scales.set(list, scale);
  list.node.style.setProperty("--scale", scale);

  const tokens = el("div");
  const showTokens = async () => grids((await explain(hit, list, hit.passages.length)).grids);
  const ontoggle = () => tokens.hasChildNodes() || loading(tokens, showTokens);
  const versus = isLike
    ? comparison(next, groups, nextGroups, scale)
    : next && difference(next, ours, theirs);
  return [
    el("p", { className: "reason" }, reason(hit, ours, groups, scale, list.hits.length === 1)),
    list.hits.length > 1 && !isPending(ours) && chart(groups, nextGroups),
    next && el("p", { className: "comparison" }, versus),
    caveat(ours) && el("p", { className: "hint" }, caveat(ours)),
    el("details", {}, el("summary", {}, "Every signal"), signalTable(ours)),
    hit.passages.length > 0 &&
      el("details", { ontoggle }, el("summary", {}, "Token by token"), tokens),
  ];
}

function chart(groups, nextGroups) {
  const bar = ({ lead }, className) =>
    el("span", {
      className: `${className} ${lead < 0 ? "behind" : "ahead"}`,
      style: { "--lead": Math.abs(lead) },
    });
  const row = (group) => {
    const other = nextGroups?.find(({ name }) => name === group.name);
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, group.name),
      el("td", { className: "bars" }, bar(group, "ours"), other && bar(other, "theirs")),
      el("td", {}, signed(group.lead, 1)),
      nextGroups && el("td", { className: "theirs" }, other && signed(other.lead, 1)),
    );
  };
  const axis = el(
    "div",
    {},
    ["weaker", "average hit", "stronger"].map((word) => el("span", {}, word, " ")),
  );
  const heads = [
    el("th", { scope: "col" }, "Evidence"),
    el("th", { scope: "col", className: "axis" }, axis),
    el("th", { scope: "col", className: "key ours" }, "This"),
    nextGroups && el("th", { scope: "col", className: "key theirs" }, "Next"),
  ];
  return el(
    "table",
    { className: "evidence" },
    el("thead", {}, el("tr", {}, heads)),
    el("tbody", {}, groups.map(row)),
  );
}
