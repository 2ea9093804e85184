// Opening the file that a document was read from. A link cannot carry the token, so it is fetched.

import { getFile } from "./api.js";
import { button, el } from "./dom.js";
import { sentence } from "./wording.js";

export const isPdf = (name) => /\.pdf$/i.test(name);

// `page` is a function that gives the page to open. `tell` is given a failure, or null.
export function originalButton({ id, index, file }, label, page, tell) {
  async function open() {
    // Opened before the wait, or the browser would block it as a pop-up.
    const tab = isPdf(file) ? window.open() : null;
    tell(null);
    try {
      const bytes = await getFile("documents/file", { id, index: index ?? null });
      // A blob has this page's origin, so it never gets a type that can run: HTML is only saved.
      const type = tab ? "application/pdf" : "application/octet-stream";
      const href = URL.createObjectURL(new Blob([bytes], { type }));
      if (tab) tab.location.replace(`${href}#page=${page() || 1}`);
      else el("a", { href, download: file }).click();
    } catch (error) {
      tab?.close();
      const isDeleted = error.status === 404;
      tell({ message: isDeleted ? "This file is no longer in the index." : sentence(error) });
    }
  }
  return button(label, open, "quiet original");
}
