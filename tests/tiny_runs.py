"""Pretraining at a size that takes a fraction of a second."""

import json
from functools import cache

import numpy as np
from tiny_models import DEMO, PROSE

from xlnet_retrieval import pretrain
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.settings import PretrainSettings
from xlnet_retrieval.train.pretraining.streams import Stream
from xlnet_retrieval.train.pretraining.vocabulary import train_tokenizer

CORPUS = DEMO / "corpus"
SCHEDULE = {
    "steps": 6,
    "batch_size": 4,
    "micro_batch": 4,
    "learning_rate": 0.003,
    "dropout": 0.0,
    "sequence_length": 32,
    "reuse_length": 16,
    "memory_length": 24,
    "held_out_tokens": 200,
    "evaluate_every": 3,
    "checkpoint_every": 2,
}
SMALL = SCHEDULE | {"vocab_size": 400, "d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24}
SMALL["tokenizer_sample"] = 8000


def run(folder, corpus=CORPUS, progress=None, precision="fp32", **settings):
    options = {"device": "cpu", "precision": precision, "progress": progress}
    return pretrain(corpus, folder, settings=SMALL | settings, **options)


def arguments(folder, **settings):
    """The command that does what `run` does."""
    pairs = [f"--set={key}={value}" for key, value in (SMALL | settings).items()]
    machine = ["--device=cpu", "--precision=fp32"]
    return ["pretrain", str(CORPUS), f"--output={folder}", *machine, *pairs]


class Stopped(Exception):
    pass


def stop_after(step):
    def progress(metrics):
        if metrics["step"] == step:
            raise Stopped

    return progress


def logged(folder, name="loss"):
    lines = map(json.loads, (folder / "training" / "log.jsonl").read_text().splitlines())
    return [metrics[name] for metrics in lines if name in metrics]


def checkpoints(folder):
    return sorted((folder / "training" / "checkpoints").iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@cache
def tokenizer():
    return train_tokenizer(PROSE.splitlines(), SMALL["vocab_size"])


@cache
def prose_ids():
    return tokenizer().encode(PROSE).ids


def examples(ids=None, **changes):
    settings = PretrainSettings(**SMALL | changes)
    ids = prose_ids() if ids is None else np.asarray(ids)
    return Examples(Stream(ids, 1, 0, len(ids), settings.streams), tokenizer(), settings)
