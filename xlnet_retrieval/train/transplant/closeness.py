"""How closely a transplanted model matches its donor, on text that the fit did not see."""

from collections.abc import Sequence

import numpy as np
import torch

from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.encoder.head import unit
from xlnet_retrieval.train.transplant.embedder import Embedder
from xlnet_retrieval.train.transplant.fit import Donor

KINDS = ("query", "passage", "long_text")
_QUERY_TOKENS, _PASSAGE_TOKENS, _MOST_NEIGHBOURS = 12, 64, 10


def closeness(encoder: Encoder, embedder: Embedder, texts: Sequence[str]) -> dict[str, float]:
    """Compare the two models' vectors of a query, a passage and a long text from each of `texts`.

    A centred cosine is taken after removing the donor's mean vector from both sides, since any
    two vectors of some donors have a high cosine. `overlap` is the share of the `neighbours`
    passages nearest to a query that the two models agree on.
    """
    donor, tokenizer = Donor(embedder), embedder.tokenizer

    def cut(first: int, count: int, prefix: str) -> list[str]:
        """Take up to `count` tokens of each text, as many as the donor can read."""
        count = min(count, embedder.longest - 3 - len(tokenizer.encode(prefix)))
        spans = (tokenizer.encode(text).offsets[first:][:count] for text in texts)
        return [t[s[0, 0] : s[-1, 1]] if len(s) else t for t, s in zip(texts, spans, strict=True)]

    def donor_vector(prefix: str, text: str) -> np.ndarray:
        ids = torch.from_numpy(tokenizer.encode(prefix + text).ids[: embedder.longest - 2])
        _, pooled = donor(ids[None], len(tokenizer.encode(prefix.strip())))
        return unit(donor.dense(pooled)[0].numpy())

    query_prefix, document_prefix = embedder.query_prefix, embedder.document_prefix
    parts = [
        (encoder.embed_queries, query_prefix, cut(_PASSAGE_TOKENS, _QUERY_TOKENS, query_prefix)),
        (encoder.embed, document_prefix, cut(0, _PASSAGE_TOKENS, document_prefix)),
        (encoder.embed, document_prefix, cut(0, embedder.longest, document_prefix)),
    ]
    ours = [embed(some) for embed, _, some in parts]
    theirs = [np.stack([donor_vector(prefix, text) for text in some]) for _, prefix, some in parts]

    metrics: dict[str, float] = {"texts": len(texts)}
    for kind, own, wanted in zip(KINDS, ours, theirs, strict=True):
        centre = wanted.mean(axis=0)
        metrics[f"{kind}_cosine"] = float(np.vecdot(own, wanted).mean())
        centred = np.vecdot(unit(own - centre), unit(wanted - centre))
        metrics[f"{kind}_centred_cosine"] = float(centred.mean())
    count = int(np.clip(len(texts) // 10, 1, _MOST_NEIGHBOURS))
    nearest = [np.argsort(-q @ passages.T)[:, :count] for q, passages, _ in (ours, theirs)]
    shared = [len(np.intersect1d(*pair)) for pair in zip(*nearest, strict=True)]
    return metrics | {"neighbours": count, "overlap": float(np.mean(shared)) / count}
