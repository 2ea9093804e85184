import pytest

from xlnet_retrieval import Document, Index
from xlnet_retrieval.index.filter_advice import filter_advice


@pytest.fixture(scope="module")
def index(tiny_encoder, tmp_path_factory):
    with Index.create(tmp_path_factory.mktemp("advice"), tiny_encoder) as index:
        minutes = {"type": "md", "path": "minutes/may.md", "by": "O’Neill", "year": 2020}
        index.add([Document("a", "x", metadata=minutes), Document("b", "x", "", {"type": "pdf"})])
        yield index


@pytest.mark.parametrize(
    ("where", "mended"),
    [
        ("type = 'MD'", "type = 'md'"),
        ("type in ('PDF', 'doc') and year is null", "type = 'pdf'"),
        ("type = 'pfd'", "type = 'pdf'"),
        ("path like 'minutes/*'", "path like 'minutes/%'"),
        ("path = '*.m?'", "path like '%.m_'"),
        ("path = 'minutes/%'", "path like 'minutes/%'"),
        ("path like 'minutes'", "path like '%minutes%'"),
    ],
)
def test_a_near_miss_gets_a_filter_that_some_document_passes(index, where, mended):
    (advice,) = filter_advice(index.shards, where)

    assert advice.startswith("No document passes") and advice.endswith(f"Did you mean {mended}?")
    assert index.search(k=None, where=mended)


@pytest.mark.parametrize("where", ["year > 2050", "type = 'pdf' and year = 2020", "kind = 'md'"])
def test_nothing_is_suggested_where_no_value_is_at_fault(index, where):
    assert filter_advice(index.shards, where) == ["No document passes the filter."]


@pytest.mark.parametrize(
    "where",
    ["type = ‘md’", "type in (“md”,„x“)", "by = ‘O’Neill’ and type = ’md'", "“year” = 2020"],
)
def test_curly_quotes_are_quotes(index, where):
    assert [hit.id for hit in index.search(k=None, where=where)] == ["a"]
    assert filter_advice(index.shards, where) == []
