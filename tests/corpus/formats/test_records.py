import csv
import datetime
import decimal
import io
import json
import random

import pyarrow
import pytest
from sample_files import parquet

from xlnet_retrieval.records import Document

A, B = {"id": "a", "text": "red kite"}, {"id": "b", "text": "low tide"}
BOTH = {"a": "red kite", "b": "low tide"}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps([A, B]),
        json.dumps([A, B], indent=2),
        f"{json.dumps(A)}\n{json.dumps(B)}",
        json.dumps(A, indent=2) + json.dumps(B, indent=2),
        f"```json\n// export\n{json.dumps(A)},\n{json.dumps(B)},\n```\n",
        f"[\n{json.dumps(A)},\n{json.dumps(B)},\n]",
        json.dumps({"count": 2, "tags": [{"n": 1}], "data": {"items": [A, B]}}, indent=1),
        json.dumps({"a": {"text": "red kite"}, "b": {"text": "low tide"}}, indent=1),
        json.dumps(BOTH, indent=1),
        json.dumps({"title": "May", "description": "Our export", "items": [A, B]}, indent=1),
    ],
)
def test_every_shape_of_json_gives_the_same_documents(read, name, content):
    found = read(name, content)
    assert (found.texts, found.skipped) == (BOTH, [])


@pytest.mark.parametrize("seed", range(5))
def test_a_streamed_array_reads_as_json_does(read, seed):
    rng = random.Random(seed)
    records = [
        {"id": str(n), "text": "".join(rng.choices('a ]},"\\\n🙂', k=length)), "n": [1.5, None]}
        for n, length in enumerate(rng.choices([0, 9, 999, 150_000], [9, 80, 30, 1], k=300))
    ]
    content = json.dumps(records, indent=rng.choice([None, 2]), ensure_ascii=bool(seed % 2))
    expected = [Document(r["id"], r["text"], "", {"n": r["n"]}) for r in records]
    assert read("a.json", content) == (expected, [])


def test_broken_json_keeps_what_came_before_and_names_the_line(read):
    found = read("a.json", f'[\n{json.dumps(A)},\n{{"id": "b",\n"text": "t",}}]')
    assert found.texts == {"a": "red kite"}
    assert found.fault.startswith("a.json:4: this is not JSON (a comma follows the last item)")
    assert "not JSON" in read("a.json", json.dumps([A, B])[:-1]).fault


def test_settings_are_not_documents(read):
    content = '{"name": "kite", "version": "1.0", "scripts": {"test": "run all tests"}}'
    assert "no text field among 'name', 'version'" in read("package.json", content).fault


def test_a_file_of_nothing_but_bad_records_is_given_up(read):
    skipped = read("a.jsonl", '{"x": 1}\n' * 5000).skipped
    assert (len(skipped), "the rest were not read" in skipped[-1]) == (1001, True)


def test_named_fields_may_be_nested_and_joined(read):
    record = {"id": 1, "Meta": {"Key": "k"}, "Name": "N", "intro": "one", "parts": ["two", "3"]}
    options = {"id_field": "meta.key", "text_field": ["intro", "PARTS"], "title_field": "name"}
    expected = Document("k", "one\n\ntwo\n\n3", "N", {"id": 1, "Meta": {"Key": "k"}})
    assert read("a.jsonl", json.dumps(record), **options).only == expected


@pytest.mark.parametrize("option", ["id_field", "text_field"])
def test_a_misspelt_field_is_an_error_that_lists_the_real_ones(read, option):
    files = {"a.csv": "id,text\na,b\n", "a.jsonl": json.dumps(A)}
    for name, content in (files | {"a.parquet": parquet({"id": ["a"], "text": ["b"]})}).items():
        assert "no field 'txet', only 'id', 'text'" in read(name, content, **{option: "txet"}).fault


def test_records_without_ids_are_numbered_with_a_warning(read, caplog):
    assert read("a.csv", "Body,year\nkite,1\ntide,2\n").texts == {
        "a.csv#1": "kite",
        "a.csv#2": "tide",
    }
    assert caplog.text.count("--id-field") == 1
    assert read("one.json", '{"text": "kite"}').texts == {"one.json": "kite"}


@pytest.mark.parametrize(
    "content",
    [
        "ID ; Text \na ; red kite\nb;low tide;\n;\n",
        "sep=;\nExport, May;\n\nid;text\na;red kite\n\nid;text\nb;low tide\n",
        "Description,Notes of the survey\nOwner,us\nid,text\na,red kite\nb,low tide\n",
        'Summary\n"text", "Doc ID"\n"red kite", "a"\n"low tide", "b"',
        "_id|contents\na|red kite\nb|low tide\n",
        "a\tred kite\nb\tlow\ttide\n",
        "a,red kite\nb,low tide\n",
        '"Doc\r\n\r\nID","Full \r\ntext"\r\na,red kite\r\n"Doc\nID","Full\ntext"\r\nb,low tide',
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_every_layout_of_a_table_gives_the_same_documents(read, name, content):
    assert read(name, content) == ([Document(*pair) for pair in BOTH.items()], [])


@pytest.mark.parametrize("seed", range(24))
def test_what_the_csv_module_writes_is_read_back(read, seed):
    rng = random.Random(seed)
    pieces = ["kite", " ", ",", ";", "\t", '"', '""', "\n", "\n\n", "|", "é", "\u2028", "text"]
    rows = [
        [f"d{n}", *("".join(rng.choices(pieces, k=6)).strip() for _ in "ab")] for n in range(40)
    ]
    rows.append(["long", "", "word " * 40_000 + "end"])  # past the csv module's own limit
    written = io.StringIO()
    quoting = (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)[seed % 2]
    writer = csv.writer(written, delimiter=",;\t"[seed % 3], quoting=quoting)
    writer.writerows([["id", "title", "text"], *rows])

    assert read("a.csv", written.getvalue()) == ([Document(n, b, a) for n, a, b in rows], [])


def test_a_tiny_dos_file_is_not_taken_for_binary_data(read):
    assert read("a.csv", "_id|contents\na|red kite\nb|low tide\n\x1a") == read(
        "a.json", json.dumps([A, B])
    )


def test_stray_quotes_in_tsv_swallow_no_rows(read):
    texts = {"1": '"open quote here', "2": "plain words", "3": 'a nail of 5"', "4": '"so" he said'}
    assert read("a.tsv", "".join(f"{n}\t{text}\n" for n, text in texts.items())).texts == texts


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('x,"never closed,2', "a quote is opened"),
        ("x,one, two,2", "expected 3 columns but found 4"),
        ("a loose line", "expected 3 columns but found 1"),
        (",no id,2", "the record has no id"),
    ],
)
def test_a_bad_row_is_named_and_its_neighbours_survive(read, row, cause):
    found = read("a.csv", f'id,text,n\na,red kite,1\n{row}\nb,"low tide",3\n')
    assert found.texts == BOTH
    assert found.fault.startswith(f"a.csv:3: {cause}")


def test_a_table_of_other_things_is_refused_once(read):
    for content in ("name,age\nAda,36\nBo,7\n", "key,remark\nk1,some words\n", "1,2\n3,4\n"):
        assert "--text-field" in read("a.csv", content).fault


def test_columns_without_a_header_are_named_by_number(read):
    found = read("a.tsv", "7\tu\tT\tkite\n", id_field="1", title_field="3", text_field="4")
    assert found.only == Document("7", "kite", "T", {"2": "u"})


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("2021|-3|2.5|TRUE|1E+03|１２", [2021, -3, 2.5, True, 1000.0, 12]),
        ("007|1.10|2E5|12345678901234567890", ["007", "1.10", "2E5", "12345678901234567890"]),
        ("3,5|1.234,25|1\xa0234|1,234|7", [3.5, 1234.25, 1234, 1.234, 7]),
        ("1,234.5|1,234", [1234.5, 1234]),
        ("31/01/2024|01/02/2024", ["2024-01-31", "2024-02-01"]),
        ("1/31/2024 1:05 PM|01/02/2024", ["2024-01-31T13:05:00", "2024-01-02"]),
        ("1.2.2024|2024/2/1|1 Feb 2024|February 1, 2024", ["2024-02-01"] * 4),
        ("2024-2-1|Thursday, February 1, 2024|Thu 1 Feb 2024", ["2024-02-01"] * 3),
        ("2024-02-01 9:05|2024-02-01 09:05", ["2024-02-01T09:05:00", "2024-02-01 09:05"]),
        ("$1,250.00|$3.50|-$2|($4.00)|7", [1250, 3.5, -2, -4, 7]),
        ("1.250,00 €|3,5 €", [1250, 3.5]),
        ("12%|2.50 %", [12, 2.5]),
        ("1/31/24|2/1/99|31-Jan-24", ["2024-01-31", "1999-02-01", "2024-01-31"]),
        ("31.01.24 9:05", ["2024-01-31T09:05:00"]),
        ("1.2.10|99/99/99", ["1.2.10", "99/99/99"]),
    ],
)
def test_cells_become_values_that_filters_can_compare(read, caplog, cells, values):
    rows = "".join(f"{n};kite;{cell}\n" for n, cell in enumerate(cells.split("|")))
    assert [d.metadata["v"] for d in read("a.csv", f"id;text;v\n{rows}").documents] == values
    assert not caplog.text


@pytest.mark.parametrize("cell", ["01/02/2024", "1,234", "1/2/24"])
def test_an_ambiguous_cell_stays_text_with_one_warning(read, caplog, cell):
    found = read("a.csv", f"id;text;v\n1;kite;{cell}\n2;kite;{cell}\n")
    assert [d.metadata["v"] for d in found.documents] == [cell, cell]
    assert caplog.text.count(f"a.csv:2: {cell!r} in the field 'v'") == len(caplog.records) == 1


@pytest.mark.parametrize(
    ("separator", "other", "warned"), [(";", "999", True), (";", "2.5", False), (",", "9", False)]
)
def test_a_point_that_may_part_thousands_is_named(read, caplog, separator, other, warned):
    read("a.csv", f"id;text;v\n1;kite;1.234\n2;kite;{other}\n".replace(";", separator))
    assert ("'1.234' in the field 'v' is read as a decimal" in caplog.text) == warned


@pytest.mark.parametrize(
    ("content", "metadata"),
    [
        ('ID,"Page\ncount",Text\r\n1,3,red kite\r\n', {"Page count": 3}),
        ('ID,Text,"Page\ncount"\r\n1,red kite,3\r\n', {"Page count": 3}),
        ("Year 2024,Text\n3,red kite\n", {"Year 2024": 3}),
        ("Q1,Text\n3,red kite\n", {"Q1": 3}),
    ],
)
def test_headings_may_hold_line_breaks_and_digits(read, content, metadata):
    document = read("a.csv", content).only
    assert (document.text, document.metadata) == ("red kite", metadata)


@pytest.mark.parametrize("own", [{"text": "a post"}, {"id": "p", "description": "a post"}])
def test_a_record_that_holds_others_is_still_one_record(read, own):
    assert read("a.json", json.dumps(own | {"replies": [A, B]})).only.text == "a post"


def test_a_bad_first_line_of_json_lines_loses_only_itself(read):
    found = read("a.jsonl", f"[INFO] exporting\n{json.dumps(A)}\n{json.dumps(B)}\n")
    assert (found.texts, found.fault[:10]) == (BOTH, "a.jsonl:1:")


def test_parquet_values_become_json(read):
    columns = {
        "ID": [7.0, 8.0],
        "Text": pyarrow.array(["café".encode(), None]),
        "day": [datetime.date(2024, 1, 31), None],
        "at": pyarrow.array([1_700_000_000_000_000_001, None], pyarrow.timestamp("ns", "UTC")),
        "price": [decimal.Decimal("2.50"), None],
        "share": pyarrow.array([0.1, float("nan")], pyarrow.float32()),
        "place": [{"town": "Ely", "tags": ["a"]}, None],
        "photo": [b"\xff\xd8", None],
    }
    metadata = {
        "day": "2024-01-31",
        "at": "2023-11-14T22:13:20+00:00",
        "price": 2.5,
        "share": 0.1,
        "place": {"town": "Ely", "tags": ["a"]},
    }
    assert read("a.parquet", parquet(columns, row_group_size=1)).documents == [
        Document("7", "café", "", metadata),
        Document("8", "", "", dict.fromkeys(metadata)),
    ]


def test_amounts_are_numbers_unless_their_currencies_differ(read, caplog):
    assert read("a.csv", 'id,text,price\np,rent,"$1,250"\n').only.metadata == {"price": 1250}
    found = read("a.csv", "id,text,price\np,rent,$5\nq,rent,€5\n")
    assert [d.metadata["price"] for d in found.documents] == ["$5", "€5"]
    assert "filters cannot compare it" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,Summary,Description,n\n1,Is the ferry late?,It is on time.,2\n"),
        ("a.csv", "Question,Answer\nIs the ferry late?,It is on time.\n"),
        ("a.csv", "Our FAQ;;\nFrage;Antwort;n\nIs the ferry late?;It is on time.;2\n"),
        ("a.csv", ",Asked,What was said?\n0,Is the ferry late?,It is on time.\n"),
        ("a.csv", "id,Body,Resolution,Port\n1,Is the ferry late?,It is on time.,New York\n"),
        ("a.jsonl", '{"summary": "Is the ferry late?", "description": "It is on time."}'),
        ("a.parquet", parquet({"question": ["Is the ferry late?"], "answer": ["It is on time."]})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_column_of_text_can_be_found(read, name, content):
    assert read(name, content).only.text == "Is the ferry late?\n\nIt is on time."


def test_a_field_that_is_called_text_or_is_named_is_the_whole_text(read):
    document = read("a.csv", "id,text,summary\n1,red kite,a bird of prey\n").only
    assert (document.text, document.metadata) == ("red kite", {"summary": "a bird of prey"})
    content = "id,question,answer\n1,red kite,a bird of prey\n"
    assert read("a.csv", content, text_field="question").only.text == "red kite"


def test_a_first_row_of_prose_is_not_lost_as_a_header(read):
    content = "Is it late?,It is on time.,x\nIs it full?,There is some room.,y\n"
    assert "--text-field" in read("a.csv", content).fault
