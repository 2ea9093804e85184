import base64
import mailbox
import quopri
import sys

import pytest
from office_files import mbox, message, xlsx
from sample_files import docx, paragraph, pdf

from xlnet_retrieval.errors import ConfigError


def test_the_subject_is_the_title_and_the_sender_and_date_are_metadata(read):
    mail = message(
        "The dredger arrives\non Monday.\n\nCafé at noon.",
        "Dragage du chenal à marée basse, " * 3 + "fin",
        from_="Zoë Ng <zoe@example.org>",
        to="quay@example.org",
        date="Fri, 01 Mar 2024 00:30:00 +0100",
    )
    document = read("a.eml", bytes(mail)).only
    assert document.title == mail["subject"]
    assert document.text.split("\n\n") == [
        "From: Zoë Ng <zoe@example.org>\nTo: quay@example.org",
        *("The dredger arrives\non Monday.", "Café at noon."),
    ]
    assert document.metadata.items() >= {
        ("sender", "Zoë Ng <zoe@example.org>"),
        ("to", "quay@example.org"),
        ("date", "2024-02-29T23:30:00Z"),
    }


@pytest.mark.parametrize("transfer", ["8bit", "base64", "quoted-printable"])
@pytest.mark.parametrize(
    ("text", "charset"),
    [("Łódź żąda", "iso-8859-2"), ("灯台", "iso-2022-jp"), ("маяк", "koi8-r"), ("café", "utf-8")],
)
def test_a_body_is_read_in_its_declared_encoding(read, text, charset, transfer):
    mail = message("")
    mail.set_content(text, charset=charset, cte=transfer)
    assert read("a.eml", bytes(mail)).only.text == text


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
def test_malformed_headers_lose_nothing(read, charset):
    head = (
        f'From: "<@\nSubject: Café fermé\nDate: soon\nContent-Type: text/plain; charset={charset}'
    )
    document = read("a.eml", f"{head}\n\nKite".replace("\n", "\r\n").encode(charset)).only
    assert (document.title, document.text) == ("Café fermé", 'From: "<@\n\nKite')
    assert "date" not in document.metadata


def test_flowed_lines_are_joined(read):
    head = "Content-Type: text/plain; format=flowed; delsp=yes\n\n"
    text = read("a.eml", head + "The light \nhouse is  \nlit.\n-- \nAda\n").only.text
    assert text == "The lighthouse is lit.\n--\nAda"


def test_only_the_form_that_a_mail_program_shows_is_read(read):
    mail = message("Open this in a browser.")
    mail.add_alternative("<h2>Tides</h2><p>High <b>water</b>", subtype="html")
    document = read("a.eml", bytes(mail)).only
    assert (document.text, document.sections[0].heading) == ("Tides\n\nHigh water", "Tides")


def test_attachments_are_sections_and_unreadable_ones_are_named(read, caplog):
    mail = message("See these.")
    files = {
        "Café.docx": docx(paragraph("Lease")),
        "costs.xlsx": xlsx(["Silt", 4]),
        "permit.PDF": pdf("Kittiwake"),
        "staff.csv": b"name,post\nAda,pilot\n",
        "old.doc": b"\xd0\xcf\x11\xe0",
        "cut.docx": b"PK",
    }
    for name, data in files.items():
        mail.add_attachment(data, "application", "octet-stream", filename=name)
    mail.add_attachment(b"\x89PNG", "image", "png", filename="logo.png")
    mail.add_attachment(message("The first word.", "Earlier"))

    document = read("a.eml", bytes(mail)).only

    assert document.text.split("\n\n") == [
        *("See these.", "Café.docx", "Lease", "costs.xlsx", "Sheet", "Silt\t4", "permit.PDF"),
        *("Kittiwake", "staff.csv", "name,post\nAda,pilot", "Earlier", "The first word."),
    ]
    assert [section.level for section in document.sections] == [1, 1, 2, 1, 1, 1]
    assert all(document.text.startswith(s.heading, s.start) for s in document.sections)
    old, cut = caplog.messages
    assert "a.eml: the attachment 'old.doc' was left out: files of its type are not read" in old
    assert "a.eml (cut.docx): this is not a Word document" in cut


def test_what_is_no_message_or_is_nested_without_end_is_refused(read):
    assert "this is not an e-mail message" in read("a.eml", "Dear Ada, hello").fault
    for depth in (50, 2000):
        assert (
            "nested too deeply" in read("a.eml", "Content-Type: message/rfc822\n\n" * depth).fault
        )


def test_an_mbox_is_split_as_the_standard_library_wrote_it(read, tmp_path):
    texts = ["From here on\nFrom 10:00 to 12:00", "Second", "Third\n\nFrom Ada"]
    box = mailbox.mbox(tmp_path / "box")
    for number, text in enumerate(texts):
        box.add(message(text, message_id=f"<{number}@example.org>"))
    box.close()
    data = (tmp_path / "box").read_bytes()
    expected = {f"a.mbox#{number}@example.org": text for number, text in enumerate(texts)}

    endings = (data.replace(b"\n", ending) for ending in (b"\n", b"\r\n", b"\r"))
    for form in (*endings, data.replace(b">From", b"From")):
        assert read("a.mbox", form).texts == expected


def test_a_message_keeps_its_id_and_metadata_when_the_mbox_changes(read):
    named, bare = message("One", message_id="<1@example.org>"), message("Two")
    before = read("a.mbox", mbox(named, bare)).documents
    bare["Status"] = "RO"
    assert read("a.mbox", mbox(message("New"), bare, named)).documents[:0:-1] == before
    assert "modified" not in before[0].metadata


def test_a_copy_is_read_once_and_a_reused_message_id_loses_nothing(read):
    first, second = (message(text, message_id="<1@example.org>") for text in ("One", "Two"))
    found = read("a.mbox", mbox(first, second, first, second))
    assert [document.text for document in found.documents] == ["One", "Two"]
    assert len(found.texts) == 2


def test_a_message_past_the_limit_costs_only_itself(read):
    content = mbox(message("One"), message("kite\n" * 200), message("Two"))
    found = read("a.mbox", content, max_document_size=400)
    assert list(found.texts.values()) == ["One", "Two"]
    assert found.fault.startswith("a.mbox:9: this is larger")


def test_a_missing_library_is_not_blamed_on_an_attachment(read, monkeypatch):
    mail = message("The fares are attached.")
    mail.add_attachment(b"PK", "application", "octet-stream", filename="fares.xlsx")
    monkeypatch.delitem(sys.modules, "xlnet_retrieval.corpus.formats.office.xlsx", raising=False)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ConfigError, match=r"cannot load a library .*openpyxl"):
        read("a.eml", bytes(mail))


@pytest.mark.parametrize(
    ("header", "deleted", "kept"),
    [
        ("X-Mozilla-Status", "0009", "0001"),
        ("X-Mozilla-Status2", "00200000", "00010000"),
        ("X-Evolution", "0000002a-0012", "0000002a-0010"),
        ("X-Status", "AD", "AF"),
    ],
)
def test_a_deleted_message_is_left_out(read, header, deleted, kept):
    box = mbox(message("Gone", **{header: deleted}), message("Here", **{header: kept}))
    assert read("a.mbox", box).only.text == "Here"


@pytest.mark.parametrize(
    ("label", "text", "data"),
    [
        ("iso-2022-jp", "①灯台", b"\x1b$B-!EtBf\x1b(B"),
        ("windows-874", "ทะเล", "ทะเล".encode("cp874")),
        ("iso-8859-8-i", "שלום", "שלום".encode("iso8859-8")),
        ("windows-31j", "①灯台", "①灯台".encode("cp932")),
        ("gb2312", "朱镕基", "朱镕基".encode("gbk")),
        ("ks_c_5601-1987", "똠방각하", "똠방각하".encode("cp949")),
        ("cp850", "Größe", "Größe".encode("cp850")),
    ],
)
def test_a_label_means_what_it_does_to_a_browser(read, label, text, data):
    word = f"=?{label}?B?{base64.b64encode(data).decode()}?="
    head = f"Subject: Re: {word}\n {word} now\nContent-Type: text/plain; charset={label}\n\n"
    document = read("a.eml", head.encode() + data, encoding="cp1251").only
    assert (document.title, document.text) == (f"Re: {text}{text} now", text)


def test_the_charset_of_the_transport_wins_over_that_of_the_page(read):
    page = '<meta charset="windows-1252"><p>маяк'.encode("koi8-r")
    assert read("a.eml", b"Content-Type: text/html; charset=koi8-r\n\n" + page).only.text == "маяк"


@pytest.mark.parametrize(
    ("transfer", "encode"),
    [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)],
)
def test_an_attached_message_is_read_however_it_is_encoded(read, transfer, encode):
    head = f"Content-Type: message/rfc822\nContent-Transfer-Encoding: {transfer}\n\n"
    inner = bytes(message("Café = open", "Earlier", from_="ada@example.org"))
    text = read("a.eml", head.encode() + encode(inner)).only.text
    assert text == "Earlier\n\nFrom: ada@example.org\n\nCafé = open"
