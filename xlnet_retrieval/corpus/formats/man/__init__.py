"""Man pages, as roff source or as `man` prints them. Sections and options are headings.

The roff is read here because no Python library does it, and Windows has neither groff nor mandoc.
"""

import re

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.man.macros import ManPage
from xlnet_retrieval.corpus.formats.man.mdoc import MdocPage
from xlnet_retrieval.corpus.formats.man.rendered import rendered_content
from xlnet_retrieval.corpus.formats.man.roff import Roff
from xlnet_retrieval.corpus.source import Source


def read_man(source: Source, text: str) -> Content:
    if not re.search(r"^[.'][ \t]*+(?:TH|SH|Dd|Sh|so)\b", text, re.MULTILINE):
        return rendered_content(text)
    page = MdocPage() if re.search(r"^\.Dd\b", text, re.MULTILINE) else ManPage()
    for request in Roff(text, source.path, page.macros.keys()).requests():
        page.take(request)
    return page.content()
