// What the reader is told above a document's text, which stays as it is meanwhile.

import { refresh } from "./address.js";
import { $, fault, fill, note } from "./dom.js";
import { forgetLists } from "./list.js";

export function tellStale() {
  forgetLists();
  const text = "This document has changed since that search, so its passage is not marked.";
  fill($("notice"), note(text));
}

export function tellFailure(error, retry) {
  const again = () => {
    clearNotice();
    retry();
  };
  let told = fault(error, again);
  if (error.status === 404) told = fault({ message: "This document is no longer in the index." });
  if (error.status === 409) {
    const message = "This document has changed since it was opened.";
    told = fault({ message, remedy: "Open it again" }, refresh);
  }
  if (error.status === 404 || error.status === 409) forgetLists();
  fill($("notice"), told);
}

export const clearNotice = () => fill($("notice"));
