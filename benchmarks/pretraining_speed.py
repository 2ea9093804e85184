"""A pretraining step in float32 on the CPU, beside transformers' XLNetLMHeadModel.

    python benchmarks/pretraining_speed.py --preset base --rows 2

Both start from the same weights, and do the forward and backward pass with a full memory, clip,
and update with fused AdamW. Ours also builds its batch; transformers is handed it ready.
"""

import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
import torch
from transformers import XLNetLMHeadModel

from xlnet_retrieval import read_corpus
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.train.loop.optimizer import Optimizer
from xlnet_retrieval.train.loop.runtime import open_runtime
from xlnet_retrieval.train.pretraining.examples import Examples, RowBatch
from xlnet_retrieval.train.pretraining.objective import Objective
from xlnet_retrieval.train.pretraining.settings import PRESETS, PretrainSettings, chosen_values
from xlnet_retrieval.train.pretraining.streams import Stream
from xlnet_retrieval.train.pretraining.task import PretrainTask
from xlnet_retrieval.train.pretraining.vocabulary import train_tokenizer

DEMO = Path(__file__).resolve().parents[1] / "demo" / "corpus"


def twin(model: XLNet, settings: PretrainSettings) -> XLNetLMHeadModel:
    with tempfile.TemporaryDirectory() as folder:
        Weights.of(model).save(Path(folder))
        return XLNetLMHeadModel.from_pretrained(
            folder, reuse_len=settings.reuse_length, bi_data=settings.bidirectional
        )


def twin_inputs(batch: RowBatch) -> dict[str, Any]:
    return {
        "input_ids": batch.ids,
        "token_type_ids": batch.segments,
        "perm_mask": batch.blocked().float(),
        "target_mapping": torch.nn.functional.one_hot(batch.targets, batch.ids.shape[1]).float(),
        "labels": batch.labels,
    }


def demo_examples(settings: PretrainSettings) -> Examples:
    """The model keeps the preset's vocabulary: which ids occur makes no difference to speed."""
    texts = [document.text for document in read_corpus(DEMO)]
    tokenizer = train_tokenizer(texts, 1000)
    ids = np.concatenate([tokenizer.encode(text).ids for text in texts])
    return Examples(Stream(ids, 1, 0, len(ids), settings.streams), tokenizer, settings)


def twin_steps(theirs: XLNetLMHeadModel, batches: list[RowBatch]) -> Callable[[], float]:
    """Each call does the next step, at a learning rate of 0."""
    adam = torch.optim.AdamW(theirs.train().parameters(), lr=0, fused=True)
    waiting, mems = iter([twin_inputs(batch) for batch in batches]), None

    def step() -> float:
        nonlocal mems
        output = theirs(**next(waiting), mems=mems, use_mems=True)
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        adam.step()
        adam.zero_grad()
        mems = output.mems
        return output.loss.item()

    return step


def seconds(step: Callable[[], float], clock: Callable[[], float]) -> float:
    began = clock()
    step()
    return clock() - began


@click.command(help=__doc__)
@click.option("--preset", type=click.Choice(PRESETS), default="tiny", show_default=True)
@click.option("--rows", default=16, show_default=True, help="Of the batch; an even number.")
@click.option("--rounds", default=7, show_default=True)
@click.option("--cpu-time", is_flag=True, help="Not the wall clock: for one thread of a busy CPU.")
def main(preset: str, rows: int, rounds: int, cpu_time: bool) -> None:
    # Without dropout or a learning rate the two must give the same loss at every step.
    same = {"batch_size": rows, "micro_batch": rows, "dropout": 0, "learning_rate": 0}
    settings = PretrainSettings(**chosen_values(preset, False, None, same))
    filling = -(-settings.memory_length // settings.reuse_length)
    examples, model = demo_examples(settings), XLNet(settings.model_config())
    batches = [examples.batch(step, range(rows)) for step in range(filling + 1 + rounds)]
    peer = twin_steps(twin(model, settings), batches)

    with open_runtime("cpu", "fp32") as runtime:
        task = PretrainTask(Objective(model, settings), examples, None, runtime, lambda: None)
        optimizer, steps = Optimizer(task, settings, runtime), count()

        def ours() -> float:
            return optimizer.update(next(steps))["loss"]

        for _ in range(filling + 1):
            np.testing.assert_allclose(ours(), peer(), atol=1e-4)
        clock = time.process_time if cpu_time else time.perf_counter
        # Alternate, so that a busy moment slows both sides.
        times = [(seconds(ours, clock), seconds(peer, clock)) for _ in range(rounds)]

    ratios = [theirs / ours for ours, theirs in times]
    print(
        f"{median(ratios):.1f}x transformers' speed ({min(ratios):.1f} to {max(ratios):.1f}): "
        f"{rows * settings.sequence_length / median(ours for ours, _ in times):,.0f} tokens a "
        f"second, on {rows} rows of {preset} with {torch.get_num_threads()} threads"
    )


if __name__ == "__main__":
    main()
