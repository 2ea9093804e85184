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
        ("q.tsv", "My report\t\nid\ttext\n1\tkite\n", ":2: the header is not first"),
        ("q.txt", "\n \n", "no queries"),
        ("q.jsonl", '{"_id": "1"}', ":1: .*no text"),
        ("q.txt", "id,text\n1,kite\n", "CSV"),
        ("q.txt", "<top>\n<num> Number: 301\n<title>\tkite\n", "topic files"),
    ],
)
def test_bad_queries_are_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        queries(tmp_path, name, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"q\.tsv: no such file"):
        read_queries(tmp_path / "q.tsv")
