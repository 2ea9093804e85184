"""Small office files and messages, built in memory."""

import io
import zipfile
from email.message import EmailMessage

_PREFIXES = ("office", "text", "table", "style", "draw", "xlink", "dc")
_OPEN_DOCUMENT = " ".join(f'xmlns:{name}="urn:{name}"' for name in _PREFIXES)


def saved(document):
    data = io.BytesIO()
    document.save(data)
    return data.getvalue()


def rewritten(data, change):
    """Copy a zip archive, with `change(name, content)` as each part's content."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)), zipfile.ZIP_DEFLATED)
    return copy.getvalue()


def with_parts(data, parts):
    copy = io.BytesIO(data)
    with zipfile.ZipFile(copy, "a") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return copy.getvalue()


def odt(body, styles="", pages=""):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.text", zipfile.ZIP_STORED)
        archive.writestr(
            "content.xml",
            f"<office:document-content {_OPEN_DOCUMENT}><office:body><office:text>{body}"
            "</office:text></office:body></office:document-content>",
        )
        archive.writestr(
            "styles.xml",
            f"<office:document-styles {_OPEN_DOCUMENT}><office:styles>{styles}</office:styles>"
            f"<style:master-page>{pages}</style:master-page></office:document-styles>",
        )
    return data.getvalue()


def pptx(text):
    from pptx import Presentation

    deck = Presentation()
    deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_textbox(0, 0, 9, 9).text = text
    return saved(deck)


def xlsx(*rows):
    from openpyxl import Workbook

    book = Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book)


def message(text, subject="Tides", **headers):
    mail = EmailMessage()
    mail["Subject"] = subject
    for name, value in headers.items():
        mail[name.strip("_").replace("_", "-")] = value
    mail.set_content(text)
    return mail


def mbox(*messages):
    return b"".join(m.as_bytes(unixfrom=True) + b"\n" for m in messages)
