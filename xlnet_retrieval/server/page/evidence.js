// A score's signals as a few groups that a person can name, and sentences about them.

import { allOf, anyOf, nameOf, quoted, shortened } from "./wording.js";

const MOST_WORDS = 5; // that get a group each
const MOST_NAMED = 4; // in a sentence
const MOST_TOLD = 12; // of a query's words, by the server
const LEVEL = 0.03; // of the scale: a lead below it is not worth naming

// A signal belongs to the first group that it fits. They are shown in this order.
const GROUPS = [
  {
    pattern: /^exact_match$/,
    name: "Exact name or code",
    reason: "having the exact name or code",
    edge: "it has the exact name or code",
  },
  {
    pattern: /_bm25$/,
    name: "The query’s words",
    reason: "how much it uses the query’s words",
    edge: "it uses the query’s words more",
  },
  {
    pattern: /^(best_match|best_bigram|(exact_)?kernel_)/,
    name: "Close wording",
    reason: "a passage worded much like the query",
    edge: "its wording is closer",
  },
  {
    pattern: /^(dense|passage_cosine|neighbours|feedback)$/,
    name: "Meaning",
    reason: "being close in meaning",
    edge: "it is closer in meaning",
  },
  {
    pattern: /^best_passages$/,
    name: "Meaning of its best passages",
    reason: "passages that are close in meaning",
    edge: "its best passages are closer in meaning",
  },
  {
    pattern: /^whole_document$/,
    name: "Meaning as a whole",
    reason: "being close in meaning as a whole",
    edge: "it is closer in meaning as a whole",
  },
  {
    pattern: /^not_encoded$/,
    name: "Meaning, as estimated",
    reason: "what its words suggest of its meaning",
    edge: "its words suggest a closer meaning",
  },
];
const OTHER = { name: "Other evidence", reason: "other evidence", edge: "of other evidence" };

// The signals that mark a hit which was scored in another way than the best ones.
const CAVEATS = new Map([
  ["not_reranked", "Only the best hits are read closely, so it is compared with the rest."],
  ["not_encoded", "Until it is encoded, its meaning is estimated from its words."],
]);

const wayOf = ({ signals }) => signals.find(({ name }) => CAVEATS.has(name))?.name;
export const caveat = (explanation) => CAVEATS.get(wayOf(explanation));
export const isPending = (explanation) => wayOf(explanation) === "not_encoded";
export const areScoredAlike = (one, other) => wayOf(one) === wayOf(other);

function groupOf(name, at) {
  if (!name.startsWith("word:")) return GROUPS.find(({ pattern }) => pattern.test(name)) ?? OTHER;
  const isNamed = at < MOST_WORDS;
  const word = isNamed ? quoted(name.slice("word:".length)) : "the query’s other words";
  return {
    name: isNamed ? `The word ${word}` : "Other words",
    reason: `how much it uses ${word}`,
    edge: `it uses ${word} more`,
  };
}

// Each group with its `lead` over the average hit. Hits that were scored in the same way all take
// that average from `first`, so that they can be compared.
export function groupsOf(explanation, first) {
  const same = areScoredAlike(explanation, first);
  const typical = new Map(
    (same ? first : explanation).signals.map((one) => [one.name, one.typical]),
  );
  const groups = new Map();
  explanation.signals.forEach(({ name, added }, at) => {
    if (name === "not_reranked") return;
    const group = groupOf(name, at);
    const lead = (groups.get(group.name)?.lead ?? 0) + added - (typical.get(name) ?? 0);
    groups.set(group.name, { ...group, lead });
  });
  const order = (group) =>
    GROUPS.findIndex(({ name }) => name === group.name) + 1 || GROUPS.length + 1;
  return [...groups.values()].sort((a, b) => order(a) - order(b));
}

const strongest = (groups) =>
  groups.reduce((best, group) => (group.lead > best.lead ? group : best));

function wordsHeld(words) {
  const those = (held) => Object.keys(words).filter((word) => words[word] === held);
  const [has, lacks] = [those(true), those(false)];
  if (!has.length && !lacks.length) return "The query’s words are too common to count";
  if (!has.length) return "It has none of the query’s words";
  const share = lacks.length || has.length >= MOST_TOLD ? "many" : "all";
  const some = has.length > MOST_NAMED ? `${share} of the query’s words` : allOf(has);
  if (lacks.length > MOST_NAMED) return `It has ${some}, and lacks others`;
  return lacks.length ? `It has ${some} but not ${anyOf(lacks)}` : `It has ${some}`;
}

export function reason(hit, explanation, groups, scale, isAlone) {
  const [words, best] = [wordsHeld(hit.marks.words), strongest(groups)];
  if (isPending(explanation)) return `${words}, and it is not encoded yet.`;
  if (isAlone) return `${words}, and it is the only hit.`;
  if (best.lead > LEVEL * scale) return `${words}, and it stands out for ${best.reason}.`;
  return `${words}, and none of its evidence is above the average hit’s.`;
}

const nextHit = (hit) => `the next hit, ${quoted(shortened(nameOf(hit), 60))}`;

// For two explanations that were not scored alike.
export const difference = (next, ours, theirs) =>
  [ours, theirs].some(isPending)
    ? `It is above ${nextHit(next)}, by an estimate: one of the two is not encoded yet.`
    : `It is above ${nextHit(next)}, because only the hits up to here were read closely.`;

export function comparison(next, ours, theirs, scale) {
  const name = nextHit(next);
  const leadOf = (group) => theirs.find((other) => other.name === group.name)?.lead ?? 0;
  const gaps = ours.map((group) => ({ ...group, lead: group.lead - leadOf(group) }));
  if (gaps.reduce((sum, { lead }) => sum + lead, 0) < LEVEL * scale)
    return `It is almost level with ${name}.`;
  return `It is above ${name}, mainly because ${strongest(gaps).edge}.`;
}
