// A filter as the clauses that `and` joins, so that a click can add or remove one.

const TOKEN = /'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|[(),]|[=<>!]+|[^\s(),=<>!'"`]+|\S/g;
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

// The values that a clause such as `type in ('md', 'pdf')` lists for a field, or null.
function listedBy(clause, field) {
  if (!clause.startsWith(field)) return null;
  const [operator = "", ...rest] = tokensOf(clause.slice(field.length));
  if (/^==?$/.test(operator)) return rest.length === 1 ? rest : null;
  const isList = /^\s+in\b/i.test(clause.slice(field.length)) && rest[0] === "(";
  return isList ? rest.filter((token) => !"(),".includes(token)) : null;
}

export const chosenValues = (where, field) =>
  clausesOf(where).flatMap((clause) => listedBy(clause, field) ?? []);

// The filter that keeps the documents with any of these literals in a field.
export function withValues(where, field, values) {
  const others = clausesOf(where).filter((clause) => !listedBy(clause, field));
  const test = values.length > 1 ? `${field} in (${values.join(", ")})` : `${field} = ${values[0]}`;
  return joined(values.length ? [...others, test] : others);
}

export const withClause = (where, clause) => joined([...new Set([...clausesOf(where), clause])]);
