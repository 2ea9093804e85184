"""PDFs with text at chosen places, built in memory."""

import zlib

import pypdfium2

_FONTS = {"plain": "Helvetica", "bold": "Helvetica-Bold", "code": "Courier"}


def at(x, y, text, size=11, font="plain"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET\n"


def lines(text, x=72, y=700, **style):
    """Lines 14 points apart. An empty one leaves a gap."""
    return "".join(at(x, y - 14 * n, row, **style) for n, row in enumerate(text.split("\n")) if row)


def picture_of(content):
    """What a scanner would make of a page: the commands that draw it as one image."""
    with pypdfium2.PdfDocument(typeset(content)) as pdf:
        bitmap = pdf[0].render(scale=2, force_bitmap_format=pypdfium2.raw.FPDFBitmap_Gray)
        pixels = zlib.compress(bytes(bitmap.buffer)).hex()
    image = f"/W {bitmap.stride} /H {bitmap.height} /BPC 8 /CS /G /F [/AHx /Fl]"
    return f"q 612 0 0 792 0 0 cm BI {image} ID {pixels}> EI Q\n"


def typeset(*pages, outline=(), annotations=(), rotate=0):
    """Each page is its drawing commands, and `annotations` are the entries of those on page 1.

    `outline` holds (title, page from 0, children).
    """
    objects = [None, None]

    def add(body):
        objects.append(body)
        return f"{len(objects)} 0 R"

    def bookmarks(entries):
        following = ""
        for title, page, children in reversed(entries):
            first = add(
                f"<< /Title ({title}) /Dest [{kids[page]} /Fit] {following} {bookmarks(children)}>>"
            )
            following = f"/Next {first}"
        return following.replace("Next", "First")

    fonts = "".join(
        f"/{name} << /Type /Font /Subtype /Type1 /BaseFont /{font} /Encoding /WinAnsiEncoding >>"
        for name, font in _FONTS.items()
    )
    notes = [add(f"<< /Type /Annot {entries} >>") for entries in annotations]
    fields = [note for note, entries in zip(notes, annotations, strict=True) if "/FT" in entries]
    kids = []
    for page in pages:
        stream = add(f"<< /Length {len(page)} >>\nstream\n{page}\nendstream")
        extras = f"/Rotate {rotate} /Annots [{'' if kids else ' '.join(notes)}]"
        own = f"/Contents {stream} /Resources << /Font << {fonts} >> >> {extras}"
        kids.append(add(f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {own} >>"))
    form = f"/AcroForm << /Fields [{' '.join(fields)}] >>" if fields else ""
    objects[0] = f"<< /Type /Catalog /Pages 2 0 R /Outlines << {bookmarks(outline)} >> {form} >>"
    objects[1] = f"<< /Type /Pages /Kids [{' '.join(kids)}] /Count {len(kids)} >>"
    data, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n"
    count = len(objects) + 1
    trailer = f"trailer\n<< /Size {count} /Root 1 0 R >>\nstartxref\n{len(data)}\n%%EOF\n"
    return f"{data}xref\n0 {count}\n{table}{trailer}".encode("cp1252")
