// Calling the server, and asking for its token when it wants one.

const KEY = "xlnet-retrieval-token";
let token = stored();
let asking = null;

export class Refused extends Error {
  constructor(message, param = null) {
    super(message);
    this.param = param;
  }
}

export const get = (path, params = {}) => call(`${path}?${new URLSearchParams(params)}`, {});

export const post = (path, body) =>
  call(path, {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  });

async function call(url, request) {
  for (;;) {
    const sent = token;
    const headers = { ...request.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(url, { ...request, headers }).catch(() => {
      throw new Refused("The server does not answer. Is it still running?");
    });
    if (response.ok) return JSON.parse(await response.text(), exactly);
    if (response.status !== 401) {
      const { error } = await response.json().catch(() => ({}));
      throw new Refused(error?.message ?? `The server answered ${response.status}.`, error?.param);
    }
    // Requests that fail together share one question.
    if (token === sent) await (asking ??= ask(Boolean(sent)).finally(() => (asking = null)));
  }
}

// JavaScript would round a whole number of over 15 digits, such as a post's id in metadata.
function exactly(_, value, { source } = {}) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && source ? JSON.rawJSON(source) : value;
}

function ask(wasWrong) {
  const dialog = document.getElementById("unlock");
  const form = dialog.querySelector("form");
  document.getElementById("unlock-fault").hidden = !wasWrong;
  dialog.returnValue = form.token.value = "";
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      if (!dialog.returnValue) return reject(new Refused("This server needs its token."));
      token = form.token.value.trim();
      store(form.remember.checked);
      resolve();
    };
  });
}

// The token is never put in the address, which is logged and shared, nor in a cookie, which the
// browser would send for other sites too. Where storage is blocked, it lasts until a reload.
function stored() {
  try {
    return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  } catch {
    return null;
  }
}

function store(forGood) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
    (forGood ? localStorage : sessionStorage).setItem(KEY, token);
  } catch {}
}
