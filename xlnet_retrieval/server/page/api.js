// Calling the server. Paths are relative, so the page works below any prefix.

import { askForToken, timesDeclined, token } from "./token.js";

export class Refused extends Error {
  constructor(message, { status = 0, param = null, remedy = null } = {}) {
    super(message);
    Object.assign(this, { status, param, remedy });
  }
}

function withParams(path, params) {
  const given = Object.entries(params).filter(([, value]) => value !== null);
  return `${path}?${new URLSearchParams(given)}`;
}

export const get = (path, params = {}) => call(withParams(path, params), {});
export const getFile = (path, params) => call(withParams(path, params), {}, "blob");

export const post = (path, body) =>
  call(path, {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  });

// A function that asks once and keeps the answer. After a failure it asks again.
export function once(ask) {
  let answer = null;
  return () => {
    answer ??= ask().catch((error) => {
      answer = null;
      throw error;
    });
    return answer;
  };
}

export const info = once(() => get("info"));

async function call(url, request, kind = "text") {
  for (;;) {
    const [sent, declined] = [token(), timesDeclined()];
    const headers = { ...request.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    const [{ ok, status }, body] = await fetch(url, { ...request, headers })
      .then(async (response) => [response, await response[response.ok ? kind : "text"]()])
      .catch(() => {
        throw new Refused("The server does not answer. Is it still running?");
      });
    if (body instanceof Blob) return body;
    if (status !== 401) return parsed(ok, status, body);
    const wasDeclined = !token() && timesDeclined() > declined; // while this was on its way
    if (wasDeclined || (token() === sent && !(await askForToken()))) {
      throw new Refused("This server needs its token.", { status, remedy: "Enter the token" });
    }
  }
}

function parsed(ok, status, text) {
  let content = null;
  try {
    content = JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
  } catch {
    // A proxy answers with a page of its own.
  }
  if (ok && content) return content;
  const { message = `The server’s answer cannot be used (${status}).`, param } =
    content?.error ?? {};
  throw new Refused(message, { status, param });
}

// JavaScript would round a whole number of over 15 digits, such as a post's id in metadata.
function exactly(_, value, { source } = {}) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && source ? JSON.rawJSON(source) : value;
}
