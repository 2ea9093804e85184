import pytest

from xlnet_retrieval.corpus import read_corpus

BODY = "The ferry leaves the north quay at nine, and returns before the tide turns."


def outline(document):
    return [(section.level, section.heading) for section in document.sections]


@pytest.mark.parametrize(
    ("headings", "expected"),
    [
        (["Guide\n=====", "Fares\n-----", "Dogs\n===="], [(1, "Guide"), (2, "Fares"), (1, "Dogs")]),
        (["FARES\n" + "-" * 60, "DOGS\n" + "-" * 60], [(1, "FARES"), (1, "DOGS")]),
        (["1. Scope", "1.1 Terms", "2. Rent"], [(1, "1. Scope"), (2, "1.1 Terms"), (1, "2. Rent")]),
        (["1. Use of Boats.", "2. Rent."], [(1, "1. Use of Boats."), (1, "2. Rent.")]),
        (["CHAPTER IV. Fog", "CHAPTER V."], [(1, "CHAPTER IV. Fog"), (1, "CHAPTER V.")]),
        (["Lease\n=====", "1. Term", "2. Rent"], [(1, "Lease"), (2, "1. Term"), (2, "2. Rent")]),
        (["1. Term\n\n2. Rent\n\n1. Term", "2. Rent"], [(1, "1. Term"), (1, "2. Rent")]),
    ],
)
def test_headings_that_are_plain_to_see_are_found(read, headings, expected):
    text = "".join(f"{heading}\n\n{BODY}\n\n" for heading in headings)
    document = read("a.txt", text).only
    assert (document.text, outline(document)) == (text, expected)
    assert all(text.startswith(s.heading, s.start) for s in document.sections)


@pytest.mark.parametrize(
    "text",
    [
        f"Buy:\n\n1. Milk\n\n2. Eggs\n\n3. Flour\n\n{BODY}",
        f"1. Milk\n2. Eggs\n\n{BODY}\n\n1. Rope\n2. Tar\n\n{BODY}",
        f"1. Open the valve slowly.\n\n{BODY}\n\n2. Close the hatch.\n\n{BODY}",
        f"1. Take the bus as far as the\nOld Quay and walk.\n\n{BODY}\n\n2. Wait by the\nGate.\n",
        f"12 Quay Street\n\n{BODY}\n\n13 Quay Street\n\n{BODY}",
        f"1 Ada: Shall we start\n\n{BODY}\n\n2 Ben: Yes\n\n{BODY}",
        f"Section 1 says that rent is due\n\n{BODY}\n\nSection 2 says when\n\n{BODY}",
        f"12:00:01 INFO Start\n{'-' * 19}\n\n12:00:02 INFO Stop\n{'-' * 19}\n",
        "".join(f"Run {n}\n{'=' * 40}\nloss 0.{n}\n\n" for n in range(4)),
        f"Name     Fare\n-------------\nAda      3\n\n{BODY}",
        f"{BODY}\n\nThanks\n{'-' * 30}\nAda",
        f"{BODY}\n---\n{BODY}\n\n* * *\n\nHe left.\n***\n",
    ],
)
def test_lists_logs_transcripts_and_prose_have_no_headings(read, text):
    document = read("a.txt", text).only
    assert (document.text, document.sections) == (text, ())


def test_lines_are_those_of_the_file(read):
    document = read("a.txt", "cafe\u0301\r\n\r\nb\x0cc\u2028d\r\ne\r\n").only
    assert document.line_starts == (0, 5, 6, 12)


def test_notices_and_included_files_are_read_if_they_are_text(tmp_path):
    (tmp_path / "src").mkdir()
    files = {"README": "# Ferry\n", "COPYING": "Free", "qrels": "1 0 a 1", "src/a.py": "x\n===\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name in ("DATA", "src/b.py"):
        (tmp_path / name).write_bytes(bytes(range(256)) * 9)

    def types(**options):
        return {d.id: d.metadata["type"] for d in read_corpus(tmp_path, **options)}

    assert types() == {"COPYING": "txt", "README": "md"}
    assert types(include="*.PY") == types(include="src/a.*") == {"src/a.py": "code"}
    assert types(include="src") == types(include="src/**") == {}
    (code,) = read_corpus(tmp_path, include="*.py")
    assert (code.text, code.sections, code.line_starts) == ("x\n===\n", (), (0, 2))
