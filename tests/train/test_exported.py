"""What pretraining writes, opened by transformers and by our own commands."""

import json
import random
import re

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from tiny_models import DEMO, PROSE, ROOT, write_wordpiece, write_xlnet
from tiny_runs import CORPUS, SCHEDULE, run

from xlnet_retrieval import ConfigError, Encoder, pretrain
from xlnet_retrieval.cli import main
from xlnet_retrieval.encoder.bundle import load_bundle
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.tokenizer import load_tokenizer
from xlnet_retrieval.train.pretraining.models import require_fitting_precision

AWKWARD = [
    "İzmir… ﬁne 🙂 東京 lighthouse",
    "  two  spaces,\ta tab\r\nand a line ",
    "``quoted'' and \"quoted\" (£5 – €6) well-known",
    "1,000,000 or 10000000, 3.14,",
    "café cafe\u0301 no\u00a0break soft\u00adhyphen zero\u200bwidth",
    "",
]


@pytest.fixture(scope="module")
def from_scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scratch") / "my-model"
    run(folder)
    return folder


@pytest.fixture(scope="module")
def continued(tmp_path_factory):
    """With WordPiece, as the default model has."""
    source = write_xlnet(tmp_path_factory.mktemp("source"), write_wordpiece, initializer_range=0.02)
    folder = tmp_path_factory.mktemp("continued") / "my-model"
    pretrain(CORPUS, folder, from_model=source, settings=SCHEDULE, device="cpu")
    return folder


@pytest.fixture(params=["from_scratch", "continued"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_the_special_symbols_have_the_published_ids(from_scratch):
    theirs = transformers.AutoTokenizer.from_pretrained(from_scratch)
    symbols = "<unk> <s> </s> <cls> <sep> <pad> <mask> <eod> <eop>"

    assert " ".join(theirs.convert_ids_to_tokens(range(9))) == symbols
    assert len(theirs) == 400


def test_auto_tokenizer_gives_our_ids(folder):
    ours, theirs = load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    rng, characters = random.Random(0), PROSE[:200] + "".join(AWKWARD)
    noise = ["".join(rng.choices(characters, k=30)) for _ in range(300)]

    for text in [PROSE, *AWKWARD, *noise]:
        expected = [*ours.encode(text).ids, ours.sep_id, ours.cls_id]
        assert theirs(text)["input_ids"] == expected, text


def test_transformers_finds_every_weight_and_gives_our_logits(folder):
    theirs, report = transformers.XLNetLMHeadModel.from_pretrained(folder, output_loading_info=True)
    ours, ids = load_model(folder), torch.randint(400, (2, 9))

    assert not any(report.values())
    torch.testing.assert_close(
        ours.logits(ours(ids).content), theirs(ids).logits, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("head", "shape", "answers"),
    [
        ("AutoModelForSequenceClassification", (4, -1), {"labels": [0, 1, 1, 0]}),
        ("AutoModelForMultipleChoice", (2, 2, -1), {"labels": [0, 1]}),
        *(
            (name, (4, -1), {"start_positions": [-7, -6, -5, -4], "end_positions": [-4] * 4})
            for name in ("AutoModelForQuestionAnswering", "XLNetForQuestionAnswering")
        ),
    ],
)
def test_each_head_of_transformers_learns(folder, head, shape, answers):
    torch.manual_seed(0)
    model = getattr(transformers, head).from_pretrained(folder).train()
    questions = ["who baked?", "who sailed?", "what broke?", "what held?"]
    passages = ["the baker baked", "the pilot sailed the ferry", "the pump broke", "the wall held"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(questions, passages, padding=True, return_tensors="pt")
    inputs = {name: tensor.view(shape) for name, tensor in batch.items()}
    inputs |= {name: torch.tensor(n) % batch["input_ids"].shape[1] for name, n in answers.items()}
    optimiser, losses = torch.optim.AdamW(model.parameters(), lr=0.01), []

    for _ in range(20):
        loss = model(**inputs).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())

    assert losses[-1] < 0.8 * losses[0]


def test_the_manual_s_example_of_a_head_runs(from_scratch, monkeypatch):
    manual = (ROOT / "docs" / "pretraining.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(import torch.*?)```", manual, flags=re.DOTALL)
    monkeypatch.chdir(from_scratch.parent)
    names = {}

    exec(example, names)

    assert names["model"].eval()(**names["batch"]).logits.shape == (2, 2)


def test_the_result_indexes_searches_and_evaluates(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cli(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    cli("index", CORPUS, "--model", folder)
    hits = json.loads(cli("search", "restarting the pump after a power cut", "--json"))
    cli("run", DEMO / "queries.tsv", "--output", "demo.run")
    scores = json.loads(cli("evaluate", "demo.run", "--qrels", DEMO / "qrels.txt", "--json"))

    assert hits[0]["id"] == "pump-manual.md"
    assert scores["demo.run"]["ndcg@20"] > 0.7


@pytest.mark.parametrize("name", ["xlnet-mini-v1", "xlnet-mini-v3"])
def test_a_built_in_model_can_be_continued(encoder, tmp_path, name):
    once = {"steps": 1, "batch_size": 2, "held_out_tokens": 0, "learning_rate": 1e-5}
    (tmp_path / "a.txt").write_text(PROSE[:2000], encoding="utf-8")

    pretrain(tmp_path / "a.txt", tmp_path / "m", from_model=name, settings=SCHEDULE | once)

    vectors = Encoder.load(tmp_path / "m").embed(["a red kite", "the red kites", "tax law"])
    assert vectors.shape[1:] == encoder.embed("a").shape
    assert np.argmax(vectors[1:] @ vectors[0]) == 0
    ids = torch.from_numpy(encoder.embed_tokens(PROSE[:200]).ids)[None].long()
    before, after = (load_bundle(m).model.eval()(ids).states[-1] for m in (name, tmp_path / "m"))
    assert torch.cosine_similarity(before, after, dim=-1).mean() > 0.95


def test_a_fixed_bias_is_not_continued_in_half_precision(encoder):
    require_fitting_precision(load_bundle("xlnet-mini-v2"), "fp16")
    require_fitting_precision(load_bundle("xlnet-mini-v3"), "bf16")
    with pytest.raises(ConfigError, match="xlnet-mini-v3 overflows"):
        require_fitting_precision(load_bundle("xlnet-mini-v3"), "fp16")
