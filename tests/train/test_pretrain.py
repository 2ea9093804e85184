import math
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_models import PROSE
from tiny_runs import CORPUS, SCHEDULE, arguments, checkpoints, contents, logged, run

from xlnet_retrieval import ConfigError, Encoder, InputError, ModelError, StorageError, pretrain
from xlnet_retrieval.cli import main
from xlnet_retrieval.model import tokenizer
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.train.pretraining.objective import Objective


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    run(folder)
    return folder


@pytest.mark.parametrize("objective", ["permutation", "denoising"])
def test_it_learns_what_token_frequencies_cannot_tell(tmp_path, objective):
    # Each document repeats one word, so any other token gives the target away.
    words = ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"]
    text = "".join(f'{{"id": {n}, "text": "{f"{words[n % 7]} " * 70}"}}\n' for n in range(400))
    (tmp_path / "a.jsonl").write_text(text)
    longer = {"steps": 100, "batch_size": 8, "micro_batch": 8, "learning_rate": 0.01}
    rarely = {"checkpoint_every": 100, "evaluate_every": 100, "held_out_tokens": 1000}

    metrics = run(
        tmp_path / "m", tmp_path / "a.jsonl", objective=objective, vocab_size=39, **longer, **rarely
    )

    assert metrics["held_out_unigram_loss"] == pytest.approx(math.log(7), abs=0.2)
    assert metrics["held_out_loss"] < metrics["held_out_unigram_loss"] - 0.7


@pytest.mark.parametrize("change", [{"micro_batch": 3}, {"recompute": True}])
def test_accumulation_and_activation_checkpointing_change_no_loss(plain, tmp_path, change):
    run(tmp_path, **change)

    for name in ("loss", "held_out_loss", "gradient_norm"):
        assert logged(tmp_path, name) == pytest.approx(logged(plain, name), abs=1e-5)


def test_bf16_is_near_fp32_and_keeps_fp32_weights(plain, tmp_path):
    run(tmp_path, precision="bf16")

    assert logged(tmp_path) != logged(plain)
    assert logged(tmp_path) == pytest.approx(logged(plain), abs=0.05)
    assert (tmp_path / "model.safetensors").stat().st_size == (
        plain / "model.safetensors"
    ).stat().st_size


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_gpu_is_near_the_cpu(plain, tmp_path, precision):
    config = plain / "training" / "settings.toml"
    pretrain(CORPUS, tmp_path, config=config, device="cuda", precision=precision)

    assert logged(tmp_path) == pytest.approx(logged(plain), abs=0.2)


def test_the_rate_warms_up_and_decays_and_clipping_acts(plain, tmp_path):
    run(tmp_path / "a", steps=8, warmup_share=0.4, learning_rate=0.004, checkpoint_every=8)
    run(tmp_path / "b", clip=1e-9)

    rates = [1000 * rate for rate in logged(tmp_path / "a", "learning_rate")]
    assert rates == pytest.approx([1, 2, 3, 4, 4, 3, 2, 1])
    assert len({round(loss, 3) for loss in logged(tmp_path / "b", "held_out_loss")}) == 1
    assert len({round(loss, 3) for loss in logged(plain, "held_out_loss")}) == 2


def test_the_log_tensorboard_and_the_curve_hold_the_losses(plain):
    board = EventAccumulator(str(plain / "training" / "tensorboard")).Reload()
    curve = ElementTree.parse(plain / "training" / "loss.svg")

    assert [event.step for event in board.Scalars("held_out_loss")] == [3, 6]
    for name in ("loss", "held_out_loss"):
        markers = curve.findall(f".//*[@id='{name}']//{{*}}use")
        losses, heights = logged(plain, name), [-float(marker.get("y")) for marker in markers]
        assert [event.value for event in board.Scalars(name)] == pytest.approx(losses)
        assert np.argsort(heights).tolist() == np.argsort(losses).tolist()


def test_the_command_reports_on_stderr_and_skips_bad_files(plain, tmp_path):
    (tmp_path / "broken.jsonl").write_text("{")

    result = CliRunner().invoke(main, [*arguments(tmp_path / "m"), str(tmp_path / "broken.jsonl")])

    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.count("broken.jsonl") == 1
    assert re.search(r"Step 1/6: loss \d\.\d+, [\d,]+ tokens/s", result.stderr)
    assert f"held out {logged(plain, 'held_out_loss')[-1]:.3f}" in result.stderr


def test_an_output_inside_the_corpus_is_not_read_as_text(tmp_path):
    corpus = shutil.copytree(CORPUS, tmp_path / "corpus")

    assert run(corpus / "m", corpus, steps=1) == run(corpus / "m", corpus, steps=1)


def test_a_continued_model_starts_where_it_ended_and_the_source_stays(plain, tmp_path):
    before, still = contents(plain), SCHEDULE | {"learning_rate": 0, "steps": 1}

    metrics = pretrain(CORPUS, tmp_path, from_model=plain, settings=still, precision="fp32")

    assert metrics["held_out_loss"] == pytest.approx(logged(plain, "held_out_loss")[-1], abs=1e-5)
    assert contents(plain) == before


def test_errors_in_continuing_are_named(plain, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match=r"d_model is 64, but .* has 16"):
        pretrain(CORPUS, tmp_path, from_model=plain, settings={"d_model": 64})
    with pytest.raises(ConfigError, match="is the starting model"):
        pretrain(CORPUS, plain, from_model=plain)
    with pytest.raises(ConfigError, match="not both"):
        pretrain(CORPUS, tmp_path, from_model=plain, preset="tiny")
    with pytest.raises(ModelError, match="no such model folder"):
        pretrain(CORPUS, tmp_path, from_model=tmp_path / "missing")
    monkeypatch.setattr(
        tokenizer.SentencePieceTokenizer,
        "mask_id",
        property(lambda _: None, lambda *_: None),
        raising=False,
    )
    with pytest.raises(ConfigError, match="has no <mask>"):
        pretrain(CORPUS, tmp_path, from_model=plain, settings=SCHEDULE | {"objective": "denoising"})


def test_a_corpus_too_small_for_the_vocabulary_is_told_a_size_that_works(tmp_path):
    with pytest.raises(InputError, match="too small for a vocabulary of 9,000") as error:
        run(tmp_path, vocab_size=9000)

    size = int(re.search(r"vocab_size=(\d+)", str(error.value))[1])
    run(tmp_path, vocab_size=size, steps=1)
    assert load_model(tmp_path).config.vocab_size == size


@pytest.mark.parametrize(
    ("text", "changes", "kind", "message"),
    [
        (PROSE, {"batch_size": 4000}, InputError, "too small for the batch: it has [0-9,]+ tokens"),
        (PROSE, {"vocab_size": 40}, ConfigError, "characters alone need"),
        (PROSE, {"precision": "fp16"}, ConfigError, "fp16 trains on a GPU only"),
        (PROSE, {"precision": "int8"}, ConfigError, "precision is 'int8'"),
        ("kite", {}, InputError, "too small for a vocabulary"),
        (" \n", {}, InputError, "no documents with text"),
        ("\u0301\u0301", {}, InputError, "no tokenizer can be trained|too small"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_run_that_cannot_start_says_why(tmp_path, text, changes, kind, message):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")

    with pytest.raises(kind, match=message):
        run(tmp_path / "m", tmp_path / "a.txt", **changes)


def test_a_loss_that_is_not_finite_stops_the_run_and_the_checkpoint_stays(
    plain, tmp_path, monkeypatch
):
    def spoil(metrics):
        if metrics["step"] == 3:
            monkeypatch.setattr(
                Objective, "forward", lambda self, _: {"x": self.model.lm_bias.sum() * math.nan}
            )

    usual = Objective.forward
    with pytest.raises(ConfigError, match=r"loss is not finite at step 4.*of step 2 stays"):
        run(tmp_path, progress=spoil)

    assert [path.name for path in checkpoints(tmp_path)] == ["step-00000002"]
    assert math.isfinite(Encoder.load(tmp_path).embed("kite").sum())
    monkeypatch.setattr(Objective, "forward", usual)
    run(tmp_path)
    assert logged(tmp_path) == logged(plain)


def test_a_rate_that_overflows_gives_one_message_and_exit_1(tmp_path):
    result = CliRunner().invoke(main, arguments(tmp_path, learning_rate=1e30))

    assert result.exit_code == 1
    assert re.search(r"not finite at step \d.*No checkpoint.*lower learning rate", result.stderr)
    assert not (tmp_path / "model.safetensors").exists()


def test_a_batch_whose_memory_does_not_fit_is_told_its_size(tmp_path):
    with pytest.raises(ConfigError, match=r"out of memory.* 512,000,000 GB .* lower batch_size"):
        run(tmp_path, memory_length=10**15)


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    with pytest.raises(StorageError, match="is not empty and holds no pretraining run"):
        run(tmp_path)
    with pytest.raises(StorageError, match="is a file"):
        run(tmp_path / "notes.txt")

    assert contents(tmp_path) == {tmp_path / "notes.txt": b"mine"}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with pytest.raises(StorageError, match="another program is training"):
        run(tmp_path, progress=lambda _: run(tmp_path))
