from xml.etree import ElementTree

import pytest

from xlnet_retrieval.corpus import read_queries
from xlnet_retrieval.errors import InputError


def queries(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return read_queries(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl", '{"_id": 1, "text": "red kite"}\n{"_id": "2", "text": "5\\" nail"}'),
        ("q.txt", '{"QID": 1, "query": "red kite"}\n{"qid": 2, "query": "5\\" nail"}'),
        ("q.tsv", '1\tred kite\n2\t5" nail\n1\tred kite\n'),
        ("q.txt", '1\tred\tkite\t\n2\t"5"" nail"\n'),
        ("q.tsv", 'Query ID\tQuery\n1\tred kite\n\t\n2\t5" nail\n'),
        ("q.tsv", 'text\tlang\t_id\nred kite\ten\t1\n5" nail\ten\t2\n'),
        ("q.txt", '\nred kite\t\n\n  5" nail\n'),
        ("q.tsv", 'My report\t\n\t\nid\ttext\n1\tred kite\n2\t5" nail\n'),
        ("q.txt", 'id,text\n1,red kite\n2,"5"" nail"\n'),
        ("q.csv", 'sep=;\nQueries, 2024;\nqid;query\n1;red kite\n;\n2;"5"" nail"\n'),
        ("q.csv", 'id,"Query\ntext",lang\n1,red kite,en\n2,5" nail,en\n'),
        ("q.csv", '1;red kite\n2;5" nail\n'),
        ("q.csv", 'Question\nred kite\n"5"" nail"\n'),
        ("q.csv", 'red kite\n"5"" nail"\n'),
        ("q.json", '[\n {"id": 1, "text": "red kite"},\n {"id": 2, "text": "5\\" nail"}\n]'),
        ("q.json", '{"1": "red kite", "2": "5\\" nail"}'),
        ("q.jsonl", '{"query": "red kite"}\n{"query": "5\\" nail"}'),
        (
            "topics.1-2",
            "<top>\n<num> Number: 001\n<title> Topic: red\n kite\n<desc> Description:\nx\n</top>\n"
            '<TOP><NUM>2</NUM><DESC> Description: 5" nail</DESC></TOP>',
        ),
        (
            "q.xml",
            '<webtrack2012><!-- <topic number="9"> --><topic number="1"><query>red kite</query>'
            "<subtopic number='7'>x</subtopic></topic><topic type='t' number='2'>"
            "<query>5&quot; <![CDATA[nail]]></query></topic></webtrack2012>",
        ),
    ],
)
def test_every_form_gives_the_same_queries(tmp_path, name, text):
    assert queries(tmp_path, name, text) == {"1": "red kite", "2": '5" nail'}


def test_syntax_in_a_query_is_plain_text(tmp_path):
    texts = ["{wide} load", '"open quote', "# of pumps, by id", "R&D: cost (net", "a\u2028b"]
    tsv = "".join(f"00{n}\t{text}\n" for n, text in enumerate(texts))

    assert list(queries(tmp_path, "q.txt", "\n".join(texts)).values()) == texts
    assert queries(tmp_path, "q.tsv", tsv) == {f"00{n}": text for n, text in enumerate(texts)}


def test_an_empty_query_is_kept(tmp_path):
    assert queries(tmp_path, "q.tsv", "a\t\nb\tkite\n") == {"a": "", "b": "kite"}
    assert queries(tmp_path, "q.jsonl", '{"_id": "a", "text": ""}') == {"a": ""}


def test_a_beir_folder_means_its_queries(tmp_path):
    with pytest.raises(InputError, match=r"no queries\.jsonl"):
        read_queries(tmp_path)
    (tmp_path / "queries.jsonl").write_text('{"_id": "q", "text": "kite"}')
    assert read_queries(tmp_path) == {"q": "kite"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.tsv", "1\tkite\n1\tnail\n", ":2: the id '1' already"),
        ("q.tsv", "1\tkite\n2 nail\n", ":2: .*tab"),
        ("q.tsv", "id\ttext\n", "no queries"),
        ("q.txt", "\n \n", "no queries"),
        ("q.jsonl", '{"_id": "1"}', ":1: .*no text"),
        ("q.jsonl", '{"id": 1, "text": "a"}\n{"text": "b"}', ":2: .*no id"),
        ("q.csv", 'id,text\n1,"kite\n2,nail\n', ":2: a quote"),
        ("q.txt", "<top>\n<num> 1\n</top>\n", ":1: .*no text"),
        ("q.xml", "<?xml version='1.0'?>\n<list><q>kite</q></list>", "no queries"),
    ],
)
def test_bad_queries_are_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        queries(tmp_path, name, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"q\.tsv: no such file"):
        read_queries(tmp_path / "q.tsv")


def test_a_query_that_is_a_columns_name_is_no_header(tmp_path):
    tsv = "q1\tquestion\nq2\ttext\n"
    assert queries(tmp_path, "q.tsv", tsv) == {"q1": "question", "q2": "text"}
    assert queries(tmp_path, "q.txt", "question\nwhy, and when\n") == {
        "1": "question",
        "2": "why, and when",
    }


def test_another_field_can_be_chosen(tmp_path):
    queries(tmp_path, "t.txt", "<top><num> 7 <title> kite <desc> Description: a bird </top>")
    queries(tmp_path, "q.csv", "id,text,Long form\n7,kite,a bird\n")

    assert read_queries(tmp_path / "t.txt", field="desc") == {"7": "a bird"}
    assert read_queries(tmp_path / "q.csv", field="long form") == {"7": "a bird"}
    with pytest.raises(InputError, match=r"no field 'narr'.*--query-field"):
        read_queries(tmp_path / "t.txt", field="narr")


@pytest.mark.parametrize("name", ["topics.web.1-50.txt", "topics.web.151-200.txt"])
def test_web_track_topics_read_as_an_xml_parser_reads_them(shared_data, name):
    file = shared_data / "formats" / "topics" / name
    for field in ("query", "description"):
        topics = ElementTree.parse(file).iter("topic")
        expected = {t.get("number"): " ".join(t.findtext(field).split()) for t in topics}
        assert read_queries(file, field=None if field == "query" else field) == expected


@pytest.mark.parametrize(
    ("first", "title"), [(51, "Airbus Subsidies"), (301, "International Organized Crime")]
)
def test_classic_topics_get_the_numbers_of_their_judgments(shared_data, first, title):
    name = f"topics.adhoc.{first}-{first + 49}.txt"
    found = read_queries(shared_data / "formats" / "topics" / name)
    assert list(found) == [str(number) for number in range(first, first + 50)]
    assert found[str(first)] == title


@pytest.mark.parametrize("title", ["", "My queries\n\n", "Queries 2024|\n|\n", "Questions\n"])
@pytest.mark.parametrize("header", ["Query ID|Search term", "Nr|Frage", "Clé|Requête", "ID|Ask"])
@pytest.mark.parametrize(("name", "separator"), [("q.csv", ","), ("q.csv", ";"), ("q.txt", "\t")])
def test_a_header_never_runs_as_a_query(tmp_path, title, header, name, separator):
    text = f"{title}{header}\n1|ferry\n".replace("|", separator)
    assert queries(tmp_path, name, text) == {"1": "ferry"}


def test_a_doubtful_header_is_named(tmp_path, caplog):
    assert queries(tmp_path, "q.tsv", "Clé\tRequête\nq1\tferry\n") == {"q1": "ferry"}
    assert "q.tsv:1: 'Clé" in caplog.text
    with pytest.raises(InputError, match=r"'Frage', 'Sprache'.*--query-field"):
        queries(tmp_path, "q.csv", "Nr,Frage,Sprache\n7,ferry,de\n")
    assert read_queries(tmp_path / "q.csv", field="frage") == {"7": "ferry"}


def test_a_first_query_is_not_taken_for_a_header(tmp_path):
    assert list(queries(tmp_path, "q.tsv", "kite\tred kite\ntide\tlow\n")) == ["kite", "tide"]
    assert list(queries(tmp_path, "q.tsv", "a1\tred kite\n2\tlow\n")) == ["a1", "2"]
    assert len(queries(tmp_path, "q.txt", "red kite\n1,000 ferries\n")) == 2
    assert len(queries(tmp_path, "q.txt", "no, it is late\nwell, is it\n")) == 2


@pytest.mark.parametrize(
    "rows",
    [
        "red kite|q1\nlow tide|q2\n",
        "q1|red kite|en\nq2|low tide|en\n",
        "q1|red kite|3\nq2|low tide|1\n",
        "en|q1|red kite\nen|q2|low tide\n",
    ],
)
@pytest.mark.parametrize(("name", "separator"), [("q.csv", ","), ("q.csv", ";"), ("q.txt", "\t")])
def test_columns_without_a_header_are_told_by_their_cells(tmp_path, rows, name, separator):
    found = queries(tmp_path, name, rows.replace("|", separator))
    assert found == {"q1": "red kite", "q2": "low tide"}


@pytest.mark.parametrize(
    "rows",
    [
        "q1\tred kite\ta bird\nq2\tlow tide\tthe sea\n",
        "0\tq1\tred kite\n1\tq2\tlow tide\n",
        "red kite\ta bird\nlow tide\tthe sea\n",
    ],
)
def test_columns_that_leave_a_doubt_are_refused(tmp_path, rows):
    with pytest.raises(InputError, match=r"q\.tsv:1: there is no header.*'red kite'"):
        queries(tmp_path, "q.tsv", rows)


def test_an_unquoted_comma_in_every_query_makes_no_column(tmp_path):
    assert queries(tmp_path, "q.csv", "1,why, when\n2,red, blue\n") == {
        "1": "why, when",
        "2": "red, blue",
    }
