// "Why this hit": a sentence, the groups of evidence, and the details behind a click.

import { once, post, Refused } from "./api.js";
import { el, fault, fill } from "./dom.js";
import {
  areScoredAlike,
  caveat,
  comparison,
  groupsOf,
  isPending,
  reason,
  scaleOf,
} from "./evidence.js";
import { grids } from "./grid.js";
import { signalTable, signed } from "./signals.js";
import { counted } from "./wording.js";

const explanations = new WeakMap(); // of each hit
const widths = new WeakMap(); // of each list: the lead that fills a bar

async function explain(hit, { body, ofPassages }, passages) {
  const [{ id, index, k }, { query, mode, where, phrase, min_similarity }] = [hit, body];
  const start = ofPassages ? hit.passages[0].start : null;
  const asked = { id, index, k, query, mode, where, phrase, min_similarity, passages, start };
  const explanation = await post("explain", asked);
  // Another score means that the index has changed, so this would explain another list.
  if (Math.abs(explanation.score - hit.score) > 1e-3) throw new Refused("", { status: 404 });
  return explanation;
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
  // A hit of a deeper search is scored among other candidates, so it cannot be compared.
  const below = list.hits[list.hits.indexOf(hit) + 1];
  const next = below?.k === hit.k ? below : null;
  const [ours, theirs] = await Promise.all(
    [hit, next].map((one) => one && explanationOf(one, list)),
  );
  const groups = groupsOf(ours, ours);
  const nextGroups = theirs && areScoredAlike(ours, theirs) ? groupsOf(theirs, ours) : null;
  // One scale for the whole list. If this hit needs a wider one, the others' bars shrink with it.
  const { clear, digits } = scaleOf(list);
  const leads = [...groups, ...(nextGroups ?? [])].map(({ lead }) => Math.abs(lead));
  widths.set(list, Math.max(widths.get(list) ?? clear / 2, ...leads));
  list.node.style.setProperty("--scale", widths.get(list));

  const tokens = el("div");
  const showTokens = async () => grids((await explain(hit, list, hit.passages.length)).grids);
  const ontoggle = () => tokens.hasChildNodes() || loading(tokens, showTokens);
  return [
    el("p", { className: "reason" }, reason(hit, ours, groups, list)),
    chance(hit.passages[0], list),
    list.hits.length > 1 && !isPending(ours) && chart(groups, nextGroups, digits),
    next && el("p", { className: "comparison" }, comparison(hit, next, ours, theirs, list)),
    caveat(ours) && el("p", { className: "hint" }, caveat(ours)),
    el("details", {}, el("summary", {}, "Every signal"), signalTable(ours, Math.max(digits, 2))),
    hit.passages.length > 0 &&
      el("details", { ontoggle }, el("summary", {}, "Token by token"), tokens),
  ];
}

function chance(passage, { ofPassages }) {
  if (!passage || passage.confidence === null) return null;
  const [which, times] = [ofPassages ? "this" : "its first", Math.round(100 * passage.confidence)];
  const often = times ? `about ${counted(times, "time")}` : "less than once";
  return el("p", { className: "chance" }, `A passage like ${which} one answers ${often} in 100.`);
}

function chart(groups, nextGroups, digits) {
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
      el("td", {}, signed(group.lead, digits)),
      nextGroups && el("td", { className: "theirs" }, other && signed(other.lead, digits)),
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
