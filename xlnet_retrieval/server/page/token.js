// The server's token. It arrives in the fragment of the address that `serve` prints, and is taken
// out at once, since addresses are shared. A cookie would be sent to every port of this host.

import { $ } from "./dom.js";

// Servers below different prefixes of one site share its storage, but not their tokens.
const KEY = `xlnet-retrieval-token${location.pathname.replace(/\/$/, "")}`;

let known = inStorage(() => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY));
let asking = null;
let declined = 0;

export const token = () => known;
export const timesDeclined = () => declined;

// Whether the user gave one. Requests that fail together share one question.
export function askForToken() {
  asking ??= ask().finally(() => {
    asking = null;
  });
  return asking;
}

function ask() {
  const dialog = $("unlock");
  const form = dialog.querySelector("form");
  $("unlock-fault").hidden = !known;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      keep(dialog.returnValue ? form.token.value.trim() : null, form.remember.checked);
      if (!known) declined += 1;
      form.token.value = "";
      ($("back") ?? $("search").elements.q).focus();
      resolve(Boolean(known));
    };
  });
}

function keep(given, forGood = false) {
  known = given;
  $("forget").hidden = !known;
  inStorage(() => {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
    if (known) (forGood ? localStorage : sessionStorage).setItem(KEY, known);
  });
}

// Where storage is blocked, the token lasts until a reload.
function inStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

// It is kept on the device, so that a hit opens in a new tab and a bookmark works.
function takeFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return false;
  history.replaceState(history.state, "", location.pathname + location.search);
  if (/^[!-~]+$/.test(given)) keep(given, true);
  return true;
}

takeFromAddress();
addEventListener("hashchange", () => takeFromAddress() && location.reload());
$("forget").hidden = !known;
$("forget").onclick = () => {
  keep(null);
  location.reload(); // which also drops what the token has fetched
};
