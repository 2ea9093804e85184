"""A step's rows, cut into as many as a device runs at a time, each with its memory."""

from collections.abc import Iterator

from torch import Tensor

from xlnet_retrieval.train.loop.task import Portion
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.objective import Memory


def cut(
    examples: Examples, step: int, rows: range, store: Tensor, all_rows: int
) -> Iterator[Portion]:
    """`store` is the memory of `rows`, which are this process's among `all_rows`."""
    size, remembered = examples.settings.micro_batch, step * examples.settings.reuse_length
    for first in range(0, len(rows), size):
        batch = examples.batch(step, rows[first : first + size]).to(store.device)
        memory = Memory(store[:, first : first + size], remembered)
        yield Portion((batch, memory), batch.ids.numel(), len(batch.ids) / all_rows)
