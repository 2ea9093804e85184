// The notes above a document's text. A change stays there, and a failure until the next success.

import { refresh } from "./address.js";
import { $, fault, fill, note } from "./dom.js";
import { forgetLists } from "./list.js";

const CHANGES = {
  stale: () => note("This document has changed since that search, so its passage is not marked."),
  changed: () => note("Its file has changed since it was indexed, so this text may be old."),
  gone: () => note("Its file has been moved or deleted since it was indexed."),
  deleted: () => fault({ message: "This document is no longer in the index." }),
  edited: () =>
    fault(
      { message: "This document has changed since it was opened.", remedy: "Open it again" },
      refresh,
    ),
};

// `kind` is a key of CHANGES, or anything else for none.
export function tellChange(kind) {
  if ($("change").dataset.kind === kind) return;
  $("change").dataset.kind = kind;
  if (CHANGES[kind]) forgetLists();
  fill($("change"), CHANGES[kind]?.());
}

export function tellFailure(error, retry) {
  if (!$("failure")) return; // the reader has been closed
  const change = { 404: "deleted", 409: "edited" }[error.status];
  if (change) return tellChange(change);
  const again = () => {
    $("reader").querySelector(".text")?.focus({ preventScroll: true });
    clearFailure();
    retry();
  };
  fill($("failure"), fault(error, retry && again));
}

export const clearFailure = () => $("failure")?.replaceChildren();
