"""Encoding speed in float32, beside transformers' XLNetModel with the same weights and walk.

python benchmarks/speed.py CORPUS
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from timeit import timeit

import click
import numpy as np
import torch
from reference import walk_in_transformers
from transformers import XLNetModel

from xlnet_retrieval import Encoder, read_corpus
from xlnet_retrieval.cli.faults import Reporting
from xlnet_retrieval.encoder.encoder import engine_of


def compare(ours: Callable[[], np.ndarray], peer: Callable[[], np.ndarray], rounds: int) -> list:
    np.testing.assert_allclose(ours(), peer(), atol=1e-4)  # also warms both up
    # Alternate, so that a busy moment slows both sides.
    return [(timeit(ours, number=1), timeit(peer, number=1)) for _ in range(rounds)]


@click.command(cls=Reporting, help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="Another model than the default.")
@click.option("--characters", default=40_000, show_default=True, help="Of the longest document.")
@click.option("--rounds", default=5, show_default=True)
def main(corpus: Path, model: str | None, characters: int, rounds: int) -> None:
    text = max((document.text for document in read_corpus(corpus)), key=len)[:characters]
    encoder = Encoder.load(model, device="cpu", precision="fp32")
    engine = engine_of(encoder)
    tokenizer = engine.tokenizer
    with tempfile.TemporaryDirectory() as folder:
        encoder.save(folder)
        theirs = XLNetModel.from_pretrained(folder, n_layer=engine.bundle.walk.layer)

        def peer() -> np.ndarray:
            ids, ending = tokenizer.encode(text).ids, (tokenizer.sep_id, tokenizer.cls_id)
            states = walk_in_transformers(theirs, ids, engine.bundle.walk, *ending)
            return torch.nn.functional.normalize(engine.head.standardise(states)).numpy()

        times = compare(lambda: encoder.embed_tokens(text).vectors, peer, rounds)
    ratios, tokens = [theirs / ours for ours, theirs in times], len(tokenizer.encode(text))
    print(
        f"{median(ratios):.1f}x transformers' speed ({min(ratios):.1f} to {max(ratios):.1f}): "
        f"{tokens / median(ours for ours, _ in times):,.0f} tokens a second, "
        f"on {tokens:,} tokens with {torch.get_num_threads()} threads"
    )


if __name__ == "__main__":
    main()
