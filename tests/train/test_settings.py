import tomllib
from dataclasses import asdict, fields

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tiny_models import ROOT

from xlnet_retrieval import ConfigError, pretrain
from xlnet_retrieval.cli import main
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.train.pretraining.settings import PRESETS, PretrainSettings, chosen_values

MANUAL = ROOT / "docs" / "pretraining.md"


def command(*arguments, status=0):
    arguments = ["pretrain", *map(str, arguments)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def printed(*arguments):
    return tomllib.loads(command("--print-config", *arguments).stdout)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_preset_reads_back_as_itself(preset, tmp_path):
    (tmp_path / "my.toml").write_text(command("--print-config", "--preset", preset).stdout)

    expected = PretrainSettings(**chosen_values(preset, False, None, {}))
    assert printed("--config", tmp_path / "my.toml") == asdict(expected)


@pytest.mark.parametrize(("preset", "millions"), [("base", 117), ("large", 360)])
def test_the_paper_s_presets_have_its_sizes(preset, millions):
    settings = PretrainSettings(**printed("--preset", preset))
    with torch.device("meta"):
        model = XLNet(settings.model_config())

    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions
    assert (settings.sequence_length, settings.memory_length, settings.steps) == (512, 384, 500_000)


def test_a_continued_model_s_shape_is_not_printed():
    assert "d_model" not in printed("--from", "any")


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "my.toml").write_text("steps = 1\nseed = 1\nclip = 1\nn_layer = 1")

    values = printed(
        *("--preset", "base", "--config", tmp_path / "my.toml", "--steps", 3, "--seed", 0),
        *("--set", "clip = .5", "--set", "spans=False", "--set", "objective=denoising"),
    )

    names = ("steps", "seed", "clip", "n_layer", "d_model", "spans", "objective")
    assert [values[name] for name in names] == [3, 0, 0.5, 1, 768, False, "denoising"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_as_windows_saves_it_reads_the_same(tmp_path, encoding):
    (tmp_path / "my.toml").write_bytes("steps = 7  # café\r\nseed = 2\r\n".encode(encoding))

    assert printed("--config", tmp_path / "my.toml") == printed("--steps", 7, "--seed", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "my.toml: there is no setting 'learning_rat'. Did you mean learning_"),
        ("[model]\nd_model = 8", "my.toml: there is no setting 'model'"),
        ("steps = 'many'", "my.toml: steps is 'many'; use an integer of 1 or more"),
        ("seed = 1\nsteps 5", "at line 2"),
        (None, "my.toml: no such file"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    if text:
        (tmp_path / "my.toml").write_text(text)

    assert message in command("--print-config", "--config", tmp_path / "my.toml", status=1).stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "no setting 'lerning_rate'. Did you mean learning_rate"),
        ({"steps": 0}, "steps is 0; use an integer of 1 or more"),
        ({"steps": 2.5}, "steps is 2.5; use an integer"),
        ({"steps": True}, "steps is True; use an integer"),
        ({"learning_rate": float("nan")}, "learning_rate is nan; use a number"),
        ({"spans": "no"}, "use true or false"),
        ({"warmup_share": 1}, "warmup_share is 1.0; use a number below 1"),
        ({"dropout": 1}, "dropout is 1.0"),
        ({"objective": "mlm"}, "use one of permutation, denoising"),
        ({"d_model": 30, "n_head": 4}, "even multiple of n_head"),
        ({"sequence_length": 64, "reuse_length": 60}, "reuse_length is 60; use at most 56"),
        ({"permutation_size": 7}, "a divisor of both"),
        ({"predict_one_in": 999}, "leaves nothing to predict"),
        ({"batch_size": 3}, "use an even one, or bidirectional = false"),
    ],
)
def test_a_bad_setting_is_named_before_anything_is_read_or_written(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        pretrain(tmp_path / "missing", tmp_path / "m", settings=settings)

    assert not list(tmp_path.iterdir())


def test_numpy_s_numbers_are_numbers():
    settings = PretrainSettings(steps=np.int64(3), learning_rate=np.float32(0.5))

    assert (type(settings.steps), type(settings.learning_rate)) == (int, float)


@pytest.mark.parametrize(
    "arguments",
    [("text",), ("--output", "m"), ("--set", "steps"), ("--preset", "tiny", "--from", "m")],
)
def test_wrong_usage_exits_with_2(arguments):
    assert "Error" in command(*arguments, status=2).stderr


def test_the_manual_names_every_flag_and_setting():
    flags = [flag for option in main.commands["pretrain"].params[1:] for flag in option.opts]
    manual = MANUAL.read_text(encoding="utf-8")

    reference = (MANUAL.parent / "reference.md").read_text(encoding="utf-8")
    reading = reference.partition("### Reading options")[2].partition("###")[0]

    assert "(reference.md#reading-options)" in manual
    assert [flag for flag in flags if f"`{flag}" not in manual + reading] == []
    assert [f.name for f in fields(PretrainSettings) if f"`{f.name}`" not in manual] == []
