"""Any sequence of changes leaves an index that agrees with a plain dictionary."""

import tempfile

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from xlnet_retrieval import Document, Index

IDS = st.sampled_from(["a", "b", "c", "7", "007", "my é.txt"])
WORDS = st.sampled_from(["kite", "ferry", "bread", "granite"])
DOCUMENTS = st.builds(
    Document,
    id=IDS,
    text=st.lists(WORDS, max_size=3).map(" ".join),
    metadata=st.fixed_dictionaries({"year": st.integers(0, 2)}),
    page_starts=st.sampled_from([(), (0,)]),
)


class AgainstADictionary(RuleBasedStateMachine):
    def __init__(self, encoder):
        super().__init__()
        self.folder, self.encoder = tempfile.TemporaryDirectory(), encoder
        self.index = Index.create(self.folder.name, encoder)
        self.reader = Index.open(self.folder.name, encoder)  # stays open throughout
        self.expected = {}

    def teardown(self):
        self.index.close()
        self.reader.close()
        self.folder.cleanup()

    @rule(documents=st.lists(DOCUMENTS, min_size=1, max_size=5))
    def add_or_replace(self, documents):
        latest, before = {document.id: document for document in documents}, self.expected
        self.expected = {id: d for id, d in (before | latest).items() if d.text}

        summary = self.index.add(documents)

        assert summary.added == len(self.expected.keys() - before)
        assert set(summary.removed) == before.keys() - self.expected

    @rule(ids=st.lists(IDS, max_size=3))
    def delete(self, ids):
        assert self.index.delete(ids) == len(self.expected.keys() & ids)
        self.expected = {id: d for id, d in self.expected.items() if id not in ids}

    @rule(repair=st.booleans())
    def reopen(self, repair):
        self.index.close()
        self.index = Index.open(self.folder.name, self.encoder)
        assert self.index.check(repair=repair) == []

    @rule(year=st.integers(0, 2), phrase=st.lists(WORDS, min_size=1, max_size=2).map(" ".join))
    def search_with_filters(self, year, phrase):
        hits = self.index.search("x", mode="hybrid", where=f"year >= {year}", phrase=phrase)

        assert sorted(hit.id for hit in hits) == sorted(
            id for id, d in self.expected.items() if d.metadata["year"] >= year and phrase in d.text
        )

    @invariant()
    def holds_and_finds_the_same(self):
        for index in (self.index, self.reader):
            assert {hit.id: index.get(hit.id) for hit in index.search(k=None)} == self.expected
            kites = [id for id, document in self.expected.items() if "kite" in document.text]
            assert sorted(hit.id for hit in index.search("kite", mode="bm25")) == sorted(kites)
            for document in list(self.expected.values())[-1:]:
                hits = index.search(document.text, mode="dense")
                assert sorted(hit.id for hit in hits) == sorted(self.expected)
                assert hits[0].passages[0].text == document.text


def test_random_sequences_agree_with_a_dictionary(tiny_encoder):
    quick = settings(
        max_examples=8,
        stateful_step_count=15,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: AgainstADictionary(tiny_encoder), settings=quick)
