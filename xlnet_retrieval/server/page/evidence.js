// A score's signals as a few groups that a person can name, and sentences that follow from them.

import { allOf, anyOf, counted, nameOf, number, quoted, shortened } from "./wording.js";

const MOST_WORDS = 5; // that get a group each
const MOST_NAMED = 4; // in a sentence
const MOST_TOLD = 12; // of a query's words, by the server
const LEVEL = 1 / 40; // of a clear lead: a smaller gap counts as none

// A signal belongs to the first group that it fits. They are shown in this order.
const GROUPS = [
  [/^exact_match$/, "Exact name or code", "matching a file name or a code"],
  [/_bm25$/, "The query’s words", "the query’s words"],
  [/^(best_match|best_bigram|(exact_)?kernel_)/, "Close wording", "close wording"],
  [/^(dense|passage_cosine)$/, "Meaning", "meaning"],
  [/^best_passages$/, "Meaning of its best passages", "the meaning of its best passages"],
  [/^whole_document$/, "Meaning as a whole", "its meaning as a whole"],
  [/^(neighbours|feedback)$/, "Like other top hits", "being like other top hits"],
  [/^not_encoded$/, "Meaning, as estimated", "its estimated meaning"],
  [/^variety$/, "Moved up for variety", "being moved up for variety"],
  [/^passage$/, "The passage, within its document", null],
  [/./, "Other evidence", "other evidence"],
].map(([pattern, name, topic], order) => ({ pattern, name, topic, order }));

// The signals that mark a hit which was scored in another way than the best ones.
const CAVEATS = new Map([
  ["not_reranked", "Only the best hits are read closely, so it is compared with the rest."],
  ["not_encoded", "Until it is encoded, its meaning is estimated from its words."],
]);

const wayOf = ({ signals }) => signals.find(({ name }) => CAVEATS.has(name))?.name;
export const caveat = (explanation) => CAVEATS.get(wayOf(explanation));
export const isPending = (explanation) => wayOf(explanation) === "not_encoded";
export const areScoredAlike = (one, other) => wayOf(one) === wayOf(other);

// How a list's scores are read: what counts as a `clear` lead and as `level`, and how many
// `digits` tell two figures apart. Cosines lie close together, and BM25 has no scale of its own.
export function scaleOf({ body: { mode }, ofPassages, hits }) {
  const ofMode = { dense: 0.16, bm25: Math.max(hits[0].score, 1e-4) }[mode];
  const clear = (!ofPassages && ofMode) || 2;
  const level = LEVEL * clear;
  return { clear, level, digits: Math.max(Math.ceil(Math.log10(4 / level)), 1) };
}

function groupOf(name, at) {
  if (!name.startsWith("word:")) return GROUPS.find(({ pattern }) => pattern.test(name));
  if (at >= MOST_WORDS) return { name: "Other words", topic: "the query’s other words", order: 1 };
  const word = name.slice("word:".length);
  return { name: `The word ${quoted(word)}`, topic: `the word ${quoted(word)}`, order: 1, word };
}

// Each group with its `lead` over the average hit, which is that of `reference`.
export function groupsOf({ signals }, reference) {
  const typical = new Map(reference.signals.map((one) => [one.name, one.typical]));
  const groups = new Map();
  signals.forEach(({ name, added }, at) => {
    if (name === "not_reranked") return;
    const group = groupOf(name, at);
    const lead = (groups.get(group.name)?.lead ?? 0) + added - (typical.get(name) ?? 0);
    groups.set(group.name, { ...group, lead });
  });
  return [...groups.values()].sort((a, b) => a.order - b.order);
}

const strongest = (groups) =>
  groups.reduce((best, group) => (group.lead > best.lead ? group : best));

// Which of the query's words a document has.
function wordsHeld(words, subject) {
  const those = (held) => Object.keys(words).filter((word) => words[word] === held);
  const [has, lacks] = [those(true), those(false)];
  const told = has.length + lacks.length;
  const all = `the query’s ${told >= MOST_TOLD ? `first ${told} ` : ""}words`;
  if (!told) return "The query’s words are too common to count.";
  if (!has.length) return `${subject} has none of ${all}.`;
  if (has.length > MOST_NAMED)
    return `${subject} has ${lacks.length ? has.length : "all"} of ${all}.`;
  if (lacks.length > MOST_NAMED) return `${subject} has ${allOf(has)}, and lacks other words.`;
  return `${subject} has ${allOf(has)}${lacks.length ? ` but not ${anyOf(lacks)}` : ""}.`;
}

function standing(explanation, groups, list) {
  if (isPending(explanation)) return "It is not encoded yet.";
  if (list.isWhole && list.hits.length === 1) return "It is the only hit.";
  const { lead, topic } = strongest(groups);
  if (lead < scaleOf(list).level) return "None of its evidence is clearly above the average hit’s.";
  if (!topic) return "It stands out within its document.";
  return `${list.ofPassages ? "Its document" : "It"} stands out for ${topic}.`;
}

export function reason(hit, explanation, groups, list) {
  const subject = list.ofPassages ? "Its document" : "It";
  const usesWords = list.body.mode !== "dense" || isPending(explanation);
  const words = usesWords ? `${wordsHeld(hit.marks.words, subject)} ` : "";
  return words + standing(explanation, groups, list);
}

// Names the next hit, so that it cannot be taken for this one.
function nextHit(hit, next) {
  if (next.id === hit.id && next.index === hit.index) return "the next passage of this document";
  const name = nameOf(next) === nameOf(hit) ? next.id : nameOf(next);
  const place = next.index ? ` in ${quoted(next.index)}` : "";
  return `the next hit, ${quoted(shortened(name, 60))}${place}`;
}

// BM25 gives more for a word that is used more often, or in a shorter document.
function edge({ topic, word }, ours, theirs, subject) {
  if (!topic) return "it stands out more within its document";
  const [uses, others] = [ours, theirs].map((one) => (word ? one.uses[word] : 0));
  const times = `${counted(uses, "time")} against ${number(others)}`;
  if (uses > others) return `${subject} uses ${quoted(word)} more often (${times})`;
  if (!uses || ours.length >= theirs.length) return `${subject} scores higher for ${topic}`;
  const lengths = `${number(ours.length)} indexed words against ${number(theirs.length)}`;
  return `${subject} is shorter (${lengths}), so ${quoted(word)} counts for more (${times})`;
}

// Why `hit` is above `next`. `ours` and `theirs` explain the two.
export function comparison(hit, next, ours, theirs, list) {
  const [name, { level }] = [nextHit(hit, next), scaleOf(list)];
  const above = `It is above ${name}`;
  if ([ours, theirs].some(isPending))
    return `${above}, by an estimate, since not both are encoded yet.`;
  if (wayOf(theirs) && !wayOf(ours)) return `${above}, which was not among those read closely.`;
  if (ours.score - theirs.score < level) return `It is almost level with ${name}.`;
  if (!areScoredAlike(ours, theirs)) return `${above}, though only that one was read closely.`;
  const others = groupsOf(theirs, ours);
  const leadOf = (group) => others.find((other) => other.name === group.name)?.lead ?? 0;
  const gaps = groupsOf(ours, ours).map((one) => ({ ...one, lead: one.lead - leadOf(one) }));
  const subject = list.ofPassages ? "its document" : "it";
  return `${above}, mainly because ${edge(strongest(gaps), ours, theirs, subject)}.`;
}
