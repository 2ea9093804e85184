// Numbers, lists and places, in words.

const AND = new Intl.ListFormat("en-GB");
const OR = new Intl.ListFormat("en-GB", { type: "disjunction" });

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;

// The isolates keep a right-to-left word from reordering the sentence around it.
const isolated = (text) => (/[\u0590-\u08ff]/.test(text) ? `\u2068${text}\u2069` : text);
export const quoted = (text) => `“${isolated(text)}”`;
export const allOf = (words) => AND.format(words.map(quoted));
export const anyOf = (words) => OR.format(words.map(quoted));

export function shortened(text, most) {
  const points = Array.from(text.replace(/\s+/g, " ").trim());
  if (points.length <= most) return points.join("");
  return `${points
    .slice(0, most - 1)
    .join("")
    .replace(/[ ,]+\S{0,12}$/, "")}…`;
}

// A server's error, without the name of the field at fault.
export function sentence({ message, param }) {
  const cause = message.replace(`${param}: `, "");
  return cause[0].toUpperCase() + cause.slice(1);
}

export const nameOf = ({ title, id }) => title.trim() || id;

// A heading that only repeats the title says nothing of the place.
export const headingsBelow = (title, headings) =>
  headings[0] === title.trim() ? headings.slice(1) : headings;

const LIKELIHOODS = [
  [0.8, "Very likely answers"],
  [0.5, "Likely answers"],
  [0.1, "May answer"],
  [0, "Unlikely to answer"],
];

// A passage's confidence, or "" if it has none.
export const likelihood = ({ confidence }) =>
  confidence === null ? "" : LIKELIHOODS.find(([least]) => confidence >= least)[1];

export const pageOrLine = ({ page, line }) => (page ? `page ${page}` : line ? `line ${line}` : "");
