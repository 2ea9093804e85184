"""Fitting a converted donor to behave like the donor.

B windows, W tokens in a window, Q tokens in its last segment with <sep> and <cls>, K = W + 2.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from xlnet_retrieval.errors import InputError, require_extra
from xlnet_retrieval.model.donor import convert, with_changes
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.xlnet import XLNetOutput, next_memory
from xlnet_retrieval.train.transplant.changes import TransplantChanges, input_offsets

SHORTEST_WINDOW, LONGEST_WINDOW = 6, 254
TEXT_SEGMENT, CLS_SEGMENT = 1, 2
_SENTENCE_START = re.compile(r"(?<=[.?!]\s)\w|(?<=\n)\w")


@dataclass(frozen=True, kw_only=True)
class TransplantConfig:
    """The length of the fit, and a learning rate for each kind of change."""

    steps: int = 1200
    batch_tokens: int = 1280
    rank: int = 16
    position_rate: float = 0.06
    relative_rate: float = 0.02
    other_rate: float = 0.001
    seed: int = 0


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # (B, W)
    cuts: list[int]  # where the student's second and later segments begin


class Windows:
    """Random windows of text. Each source is drawn equally often, whatever its size."""

    def __init__(self, sources: Sequence[Sequence[str]], tokenizer: Tokenizer) -> None:
        self._streams = []
        for number, texts in enumerate(sources, 1):
            text = "\n".join(texts)
            tokens = tokenizer.encode(text)
            if len(tokens) < 2 * LONGEST_WINDOW:
                raise InputError(
                    f"text source {number} has {len(tokens)} tokens; "
                    f"a transplant needs at least {2 * LONGEST_WINDOW} in each"
                )
            characters = [0, *(match.start() for match in _SENTENCE_START.finditer(text))]
            starts = np.searchsorted(tokens.offsets[:, 0], characters)
            self._streams.append((tokens.ids, starts[starts <= len(tokens) - LONGEST_WINDOW]))

    def batch(self, rng: np.random.Generator, tokens: int) -> Batch:
        # A third are as short as queries; the rest are documents of one to three segments.
        short = rng.random() < 1 / 3
        length = int(rng.integers(SHORTEST_WINDOW, 33 if short else LONGEST_WINDOW + 1))
        segments = 1 if short or length < 32 else rng.choice([1, 2, 3], p=[0.35, 0.45, 0.2])
        cuts = rng.choice(np.arange(4, length - 1), segments - 1, replace=False)
        rows = []
        for _ in range(max(1, tokens // (length + 2))):
            ids, starts = self._streams[rng.integers(len(self._streams))]
            start = rng.choice(starts) if rng.random() < 0.7 else rng.integers(len(ids) - length)
            rows.append(ids[start : start + length])
        return Batch(torch.from_numpy(np.stack(rows)), sorted(cuts.tolist()))


class Transplant(nn.Module):
    """The student, the frozen donor, and the loss between them."""

    def __init__(self, donor_folder: Path, rank: int) -> None:
        super().__init__()
        require_extra("transplant", "A transplant", "transformers")
        from transformers import BertModel

        converted = convert(donor_folder)
        self.tokenizer = converted.tokenizer
        self.student = converted.model.requires_grad_(False)
        self.donor = BertModel.from_pretrained(donor_folder, attn_implementation="eager")
        self.donor.requires_grad_(False)
        offsets = input_offsets(converted)
        self.changes = TransplantChanges(converted, offsets, rank)
        # Layer n's output carries layer n + 1's offset, and the last carries none.
        self.output_offsets = nn.Buffer(torch.stack([*offsets[1:], torch.zeros_like(offsets[0])]))

    def parameter_groups(self, config: TransplantConfig) -> list[dict[str, Any]]:
        return [
            {"params": parameters, "lr": getattr(config, f"{kind}_rate")}
            for kind, parameters in self.changes.by_kind().items()
        ]

    def weights(self) -> dict[str, Tensor]:
        with torch.autocast(self.output_offsets.device.type, enabled=False):
            return with_changes(self.student.state_dict(), self.changes.tensors())

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss terms. The student reads a window in segments, the donor whole."""
        self.student.eval()
        self.donor.eval()
        ids = batch.ids.to(self.output_offsets.device)
        sep, cls = (
            torch.full_like(ids[:, :1], n) for n in (self.tokenizer.sep_id, self.tokenizer.cls_id)
        )
        with torch.no_grad():
            donor = self.donor(
                torch.cat([cls, ids, sep], dim=1), output_attentions=True, output_hidden_states=True
            )

        weights, memory, text_states = self.weights(), None, []
        for start, end in zip([0, *batch.cuts], [*batch.cuts, ids.shape[1]], strict=True):
            row = torch.cat([ids[:, start:end], sep, cls], dim=1)
            segments = torch.full_like(row, TEXT_SEGMENT)
            segments[:, -1] = CLS_SEGMENT
            options = {"segments": segments, "memory": memory, "keep_scores": True}
            with torch.set_grad_enabled(torch.is_grad_enabled() and end == ids.shape[1]):
                output: XLNetOutput = functional_call(self.student, weights, (row,), options)
            memory = next_memory(output, memory, reuse=end - start, length=end)
            text_states.append(output.content[:, :-2])

        def ours(tensor: Tensor, dim: int) -> Tensor:
            """Move the donor's [CLS] to the end, and keep the last segment's rows."""
            return tensor.roll(-1, dim).narrow(dim, start, row.shape[1]).float()

        attention, states = [], []
        for depth, offset in enumerate(self.output_offsets):
            wanted = ours(donor.attentions[depth].roll(-1, 3), 2)  # (B, N, Q, K)
            log_weights = output.scores[depth].float().log_softmax(dim=-1)
            attention.append((wanted.xlogy(wanted) - wanted * log_weights).sum(dim=-1).mean())
            wanted = ours(donor.hidden_states[depth + 1], 1)
            states.append(_cosine_distance(output.states[depth + 1] - offset, wanted))
        # The encoder pools text tokens only, so their mean must stand for the donor's whole mean.
        pooled = torch.cat(text_states, dim=1).mean(dim=1)
        return {
            "attention": 0.5 * torch.stack(attention).mean(),
            "states": 2 * torch.stack(states).mean(),
            "tokens": 2 * states[-1],
            "pooled": 10 * _cosine_distance(pooled, donor.last_hidden_state.mean(dim=1)),
        }


def _cosine_distance(ours: Tensor, theirs: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(ours.float(), theirs.float(), dim=-1).mean()
