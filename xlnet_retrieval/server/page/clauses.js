// A filter as the clauses that `and` joins, so that a click can add or remove one.

const CURLY = /[‘’‚].*?[‘’'](?![\p{L}\p{N}_])|[“”„].*?[“”"](?![\p{L}\p{N}_])/u;
const PLAIN = /'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|[(),]|[=<>!]+|[^\s(),=<>!'"`]+|\S/;
const TOKEN = new RegExp(`${CURLY.source}|${PLAIN.source}`, "gu");
const KEYWORD = /^(and|or|not|in|like|is|null|true|false)$/i;

const quote = (text, mark) => mark + text.replaceAll(mark, mark + mark) + mark;
const tokensOf = (text) => text.match(TOKEN) ?? [];

export const fieldName = (key) =>
  /^[a-z_]\w*$/i.test(key) && !KEYWORD.test(key) ? key : quote(key, "`");
export const literal = (value) =>
  typeof value === "string" ? quote(value, "'") : JSON.stringify(value);

export function clausesOf(where) {
  const clauses = [];
  let [depth, start] = [0, 0];
  for (const { 0: token, index } of where.matchAll(TOKEN)) {
    depth += (token === "(") - (token === ")");
    if (!depth && /^or$/i.test(token)) return [`(${where.trim()})`];
    if (!depth && /^and$/i.test(token)) {
      clauses.push(where.slice(start, index));
      start = index + token.length;
    }
  }
  return [...clauses, where.slice(start)].map((clause) => clause.trim()).filter(Boolean);
}

export const joined = (clauses) => clauses.join(" and ");

// A value in any kind of quotes, as `literal` writes it.
function respelled(token) {
  if (token[0] === '"') return literal(token.slice(1, -1).replaceAll('""', '"'));
  return /^[‘’‚“”„]/.test(token) ? literal(token.slice(1, -1)) : token;
}

// The values that a clause such as `type in ('md', 'pdf')` lists for a field, or null.
function listedBy(clause, field) {
  if (clause.slice(0, field.length).toLowerCase() !== field.toLowerCase()) return null;
  const [operator = "", ...rest] = tokensOf(clause.slice(field.length)).map(respelled);
  if (/^==?$/.test(operator)) return rest.length === 1 ? rest : null;
  const isList = /^\s+in\b/i.test(clause.slice(field.length)) && rest[0] === "(";
  return isList ? rest.filter((token) => !"(),".includes(token)) : null;
}

export const chosenValues = (where, field) =>
  clausesOf(where).flatMap((clause) => listedBy(clause, field) ?? []);

const listing = (field, values) =>
  values.length > 1 ? `${field} in (${values.join(", ")})` : values[0] && `${field} = ${values[0]}`;

// A ticked value is one more choice. But where the filter demands several values of the field at
// once, as in `tag = 'a' and tag = 'b'`, it is one more demand.
export function withValue(where, field, value) {
  const clauses = clausesOf(where);
  const [only, ...more] = clauses.filter((clause) => listedBy(clause, field));
  if (!only || more.length) return joined([...clauses, listing(field, [value])]);
  const widened = listing(field, [...listedBy(only, field), value]);
  return joined(clauses.with(clauses.indexOf(only), widened));
}

export function withoutValue(where, field, value) {
  const narrowed = (clause) => {
    const values = listedBy(clause, field);
    const rest = values?.filter((other) => other !== value);
    return values?.includes(value) ? listing(field, rest) : clause;
  };
  return joined(clausesOf(where).map(narrowed).filter(Boolean));
}

export const withClause = (where, clause) => joined([...new Set([...clausesOf(where), clause])]);
