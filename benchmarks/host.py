"""The most that the host can feed a GPU: `embed` and `Index.add` with a device that takes no time.

    python benchmarks/host.py CORPUS [--json]

Each speed is over that of `tokenizers`' `encode_batch`, on the same text and cores. The host still
packs each block, moves it into torch and makes all of torch's calls. So that those compute next to
nothing, they run on a narrow model and one token, and the results are replaced by random ones.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, count
from pathlib import Path
from statistics import median

import click
import numpy as np
import tokenizers
import torch
from timing import alternate, machine, ratio

from xlnet_retrieval import Encoder, Index, read_corpus
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.devices import Device
from xlnet_retrieval.encoder.backends import packed
from xlnet_retrieval.encoder.backends.loop import BlockLoop
from xlnet_retrieval.encoder.blocks import Block, Carried, Segment, pack
from xlnet_retrieval.encoder.head import Head
from xlnet_retrieval.model.distinct_words import KnownWords
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.records import CODE_BYTES


class FreeDevice:
    """An `EncodingBackend` that costs what the host spends on a GPU's."""

    padded, block_tokens = True, packed.GPU_BLOCK_TOKENS
    blocks_ahead = packed.PackedXLNet.blocks_ahead

    def __init__(self, encoder: Encoder) -> None:
        walk, config = encoder.engine.bundle.walk, encoder.engine.bundle.weights.config
        narrow = replace(config, d_model=2 * config.n_head, d_inner=2)
        self._model = packed.frozen_xlnet(XLNet(narrow), walk, torch.device("cpu"), "fp32")
        self._block = pack([Segment(0, 0, np.array([0]))], Carried(), walk, (0, 0), padded=True)
        rng = np.random.default_rng(0)
        self._head = Head.fit(rng.normal(size=(99, narrow.d_model)), standardise=True)
        self._sums = rng.standard_normal((self.block_tokens, config.d_model), np.float32)
        self._codes = rng.integers(256, size=(self.block_tokens, CODE_BYTES), dtype=np.uint8)

    def __call__(self, block: Block, memory: None) -> tuple[torch.Tensor, None]:
        self._model.moved(block)
        return self._model(self._block, None)[0], None

    def pool(self, states: torch.Tensor, passages: np.ndarray, head: Head) -> Callable:
        self._model.pool(states, passages[:1], self._head)()
        return lambda: (self._sums[: passages[-1] + 1].copy(), self._codes[: len(passages)].copy())


def with_free_device(encoder: Encoder) -> Encoder:
    engine, (walker,) = encoder.engine, encoder.engine.walkers
    ending = (engine.tokenizer.sep_id, engine.tokenizer.cls_id)
    walker.backend, walker.device = FreeDevice(encoder), Device("cuda", 0)
    engine.device = walker.device
    walker.loop = BlockLoop(walker.backend, engine.bundle.walk, ending, shrink=True)
    return encoder


@click.command(cls=Reporting, help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="Another model than the default. It must have a tokenizer.json.")
@click.option("--characters", default=12_000_000, show_default=True, help="At most, of CORPUS.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--json", "as_json", is_flag=True)
def main(corpus: Path, model: str | None, characters: int, rounds: int, as_json: bool) -> None:
    documents = list(read_corpus(corpus))
    starts = accumulate((len(document.text) for document in documents), initial=0)
    documents = [each for each, start in zip(documents, starts, strict=False) if start < characters]
    texts = [f"{document.title} {document.text}" for document in documents]
    encoder = with_free_device(Encoder.load(model, device="cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        encoder.engine.tokenizer.save(Path(scratch))
        peer = tokenizers.Tokenizer.from_file(str(Path(scratch, "tokenizer.json")))
        tokens = sum(map(len, peer.encode_batch(texts, add_special_tokens=False)))
        folders = (Path(scratch, str(number)) for number in count())

        def forget_words() -> None:  # or each run would find those of the run before
            tokenizer = encoder.engine.tokenizer
            tokenizer.known_words = tokenizer.known_words and KnownWords()

        def embed() -> None:
            forget_words()
            encoder.embed(texts)

        def add() -> None:
            forget_words()
            with Index.create(next(folders), encoder) as index:
                index.add(documents)
                assert index.shards.pending() == 0

        runs = {
            "tokenising": lambda: peer.encode_batch(texts, add_special_tokens=False),
            "embed": embed,
            "index": add,
        }
        times = alternate(runs, rounds)
    speeds = {name: round(tokens / median(seconds)) for name, seconds in times.items()}
    if as_json:
        over = {
            f"{name}_over_tokenising": median(np.divide(times["tokenising"], times[name]))
            for name in ("embed", "index")
        }
        print(json.dumps({**over, "tokens": tokens, "tokens_a_second": speeds}))
        return
    print(
        f"{machine()}; {tokens:,} tokens\n\n| | Tokens a second | Over tokenising |\n|---|--:|--:|"
    )
    for name, speed in speeds.items():
        print(f"| {name} | {speed:,} | {ratio(times, name, 'tokenising')} |")


if __name__ == "__main__":
    main()
