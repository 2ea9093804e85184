import base64
import json
import random

import pytest
from tiny_models import PROSE

from xlnet_retrieval import Document, write_embeddings
from xlnet_retrieval.encoder.plan import LONGEST_RUN, overlong_run_error, plan_document
from xlnet_retrieval.model.tokenizer import load_tokenizer


def test_the_title_opens_the_first_passage_and_moves_no_offset(tiny_folder):
    tokenizer, text = load_tokenizer(tiny_folder), PROSE[:1500]
    title = tokenizer.encode("Tide tables").ids.tolist()

    plain, titled = (
        plan_document(tokenizer, Document("a", text, t), 32) for t in ("", "Tide tables")
    )

    assert titled.ids.tolist() == title + plain.ids.tolist()
    assert titled.title_tokens == len(title)
    assert titled.bounds.tolist() == [0, *(plain.bounds[1:] + len(title))]
    assert titled.offsets.tolist() == plain.offsets.tolist()
    assert titled.token_offsets.tolist() == [[0, 0]] * len(title) + plain.token_offsets.tolist()


@pytest.mark.parametrize("kind", ["x", "base64"])
def test_a_huge_line_of_data_is_skipped_and_its_neighbours_kept(tiny_encoder, tmp_path, kind):
    line = base64.b64encode(random.Random(0).randbytes(LONGEST_RUN)).decode()
    texts = {"a": "red kite", "b": line if kind == "base64" else "x" * len(line), "c": "low tide"}
    skipped = []

    documents = [Document(*pair) for pair in texts.items()]
    write_embeddings(tmp_path / "v.npy", documents, tiny_encoder, on_skip=skipped.append)

    rows = (tmp_path / "v.ids.jsonl").read_text().splitlines()
    assert [json.loads(row)["id"] for row in rows] == ["a", "c"]
    assert len(skipped) == 1
    assert "'b': it has over 1,000,000 characters" in str(skipped[0])


@pytest.mark.parametrize("unit", ["東京。", "tide ", "x" * LONGEST_RUN + "\n"], ids=len)
def test_long_text_below_the_limit_is_kept(unit):
    assert overlong_run_error(Document("a", unit * (3 * LONGEST_RUN // len(unit)))) is None
