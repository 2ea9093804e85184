"""Man pages, as roff source or as `man` prints them. Sections and options are headings.

The roff is read here because no Python library does it, and Windows has neither groff nor mandoc.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from xlnet_retrieval.corpus.formats.man.macros import ManPage
from xlnet_retrieval.corpus.formats.man.mdoc import MdocPage
from xlnet_retrieval.corpus.formats.man.rendered import rendered_content
from xlnet_retrieval.corpus.formats.man.roff import Roff
from xlnet_retrieval.corpus.formats.text.lines import whole_text
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document


def read_man(source: Source, stream: BinaryIO) -> Iterator[Document]:
    text = whole_text(source, stream)
    if re.search(r"^[.'][ \t]*+(?:TH|SH|Dd|Sh|so)\b", text, re.MULTILINE):
        page = MdocPage() if re.search(r"^\.Dd\b", text, re.MULTILINE) else ManPage()
        for request in Roff(text, source.path, page.macros.keys()).requests():
            page.take(request)
        content = page.content()
    else:
        content = rendered_content(text)
    source.limits.check_document(len(content.text), source.path)
    yield replace(source, format="man").document_of(content)
