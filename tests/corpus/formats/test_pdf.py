import pytest
from sample_files import pdf

from xlnet_retrieval.corpus import read_corpus


def test_a_pdf_knows_where_its_pages_begin(read):
    document = read("a.pdf", pdf("Café one\nline two", "", "third", title="Tides")).only
    ends = [*document.page_starts[1:], None]
    pages = [document.text[a:b].strip() for a, b in zip(document.page_starts, ends, strict=True)]
    assert (document.title, pages) == ("Tides", ["Café one\nline two", "", "third"])


def test_words_broken_at_a_lines_end_are_whole_again(read):
    content = pdf("the light-\nhouse is well-\nknown, and well-known", title="draft.docx")
    document = read("a.pdf", content).only
    assert (document.title, document.text) == ("", "the lighthouse is well-known, and well-known")


def test_real_pdfs_have_their_pages_and_columns_in_order(shared_data):
    found = {d.id: d for d in read_corpus(shared_data / "formats" / "pdf")}
    long = found["pdflatex-4-pages.pdf"]
    # Each page ends with its printed number.
    assert [long.text[:end].split()[-1] for end in (*long.page_starts[1:], None)] == list("1234")
    assert "consectetuer adipiscing elit. Ut purus elit" in found["multicolumn.pdf"].text
    assert found["google-doc-document.pdf"].title == "PDF Example Document"
    assert found["libre-office-writer.pdf"].text.startswith("Lorem ipsum dolor sit amet")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pdf("", ""), "no text, run OCR"),
        (pdf("secret", password=True), "it needs a password"),
        (pdf("kite")[:60], "the PDF is damaged"),
        (b"<html>Please log in</html>", "this is not a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pdf_without_text_is_skipped_with_its_reason(read, content, cause):
    assert read("a.pdf", content).fault.startswith(f"a.pdf: {cause}")
