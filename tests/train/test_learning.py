"""Fine-tuning learns what a model cannot know before: which words belong together.

Each topic has asking words and telling words. Test queries hold only the first kind and test
documents only the second, so shared words are no help, and guessing is right one time in eight.
"""

import json
import random

import pytest
import transformers
from tiny_models import PROSE

from xlnet_retrieval import Encoder, finetune

TOPICS, WORDS = 8, 4
SETTINGS = {"steps": 60, "batch_size": 8, "window_passages": 1, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def topics(tiny_encoder):
    """Each topic's asking words and telling words, which are one token each."""
    words = sorted({word for word in PROSE.split() if word.isalpha() and len(word) <= 6})
    tokenizer = tiny_encoder.engine.tokenizer
    words = iter(word for word in words if len(tokenizer.encode(word)) == 1)
    return [[[next(words) for _ in range(WORDS)] for _ in range(2)] for _ in range(TOPICS)]


def text(rng, words, count):
    return " ".join(rng.choices(words, k=count))


def share_right(model, topics):
    """Of 200 new queries, those whose nearest new document is that of their topic."""
    rng, encoder = random.Random(1), Encoder.load(model, device="cpu", precision="fp32")
    documents = encoder.embed([text(rng, telling, 30) for _, telling in topics])
    queries = encoder.embed_queries([text(rng, asking, 5) for asking, _ in topics * 25])
    return ((queries @ documents.T).argmax(axis=1) == [*range(TOPICS)] * 25).mean()


def tuned(model, folder, texts, **options):
    lines = (json.dumps({"id": f"d{n}", "text": body}) for n, body in enumerate(texts))
    (folder / "corpus.jsonl").write_text("\n".join(lines))
    machine = {"device": "cpu", "precision": "fp32"}
    finetune(folder / "corpus.jsonl", folder / "tuned", model=model, **machine, **options)
    return folder / "tuned"


def test_the_starting_model_only_guesses(tiny_folder, topics):
    assert share_right(tiny_folder, topics) < 0.3


def test_without_labels_words_that_share_documents_come_together(tiny_folder, topics, tmp_path):
    rng = random.Random(0)
    # A passage of each kind by turns, so that only neighbouring passages link the two.
    texts = [" ".join(text(rng, words, 64) for words in topic * 2) for topic in topics]

    model = tuned(tiny_folder, tmp_path, texts, settings=SETTINGS | {"window_queries": 8})

    assert share_right(model, topics) > 0.6
    assert transformers.XLNetModel.from_pretrained(model).config.n_layer == 1


@pytest.mark.parametrize("weights", ["full", "lora"])
def test_judgments_teach_words_that_no_document_holds(tiny_folder, topics, tmp_path, weights):
    rng = random.Random(0)
    texts = [text(rng, telling, 40) for _, telling in topics]
    queries = {f"q{n}": text(rng, asking, 5) for n, (asking, _) in enumerate(topics * 6)}
    qrels = {name: {f"d{n % TOPICS}": 1} for n, name in enumerate(queries)}
    settings = SETTINGS | {"weights": weights}

    model = tuned(tiny_folder, tmp_path, texts, queries=queries, qrels=qrels, settings=settings)

    assert share_right(model, topics) > 0.6
    mined = json.loads((model / "training" / "mined.json").read_text())["queries"]
    for name, grades in qrels.items():
        answers, negatives = ({d for d, _, _ in mined[name][k]} for k in ("answers", "negatives"))
        assert answers == grades.keys()
        assert negatives == {f"d{n}" for n in range(TOPICS)} - answers
