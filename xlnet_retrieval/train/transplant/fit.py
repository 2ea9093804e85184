"""Fitting a converted donor to behave like the donor.

B windows, W tokens in a window, Q tokens in its last segment with <sep> and <cls>, K = W + 2,
N heads, D model width, E output width.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from xlnet_retrieval.encoder.head import Output
from xlnet_retrieval.model.checkpoint import assemble
from xlnet_retrieval.model.donor import convert, with_changes
from xlnet_retrieval.model.files import reading
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.train.transplant.changes import TransplantChanges, input_offsets
from xlnet_retrieval.train.transplant.embedder import Embedder
from xlnet_retrieval.train.transplant.readout import Readout
from xlnet_retrieval.train.transplant.settings import TransplantConfig
from xlnet_retrieval.train.transplant.student import Student
from xlnet_retrieval.train.transplant.windows import Batch

_LEAST_SPREAD = 0.01


class Donor(nn.Module):
    """The frozen donor, with its own pooling and dense layers."""

    def __init__(self, embedder: Embedder, dtype: torch.dtype = torch.float32) -> None:
        from transformers import AutoModel

        super().__init__()
        self.embedder = embedder
        with reading(embedder.folder):
            self.model = AutoModel.from_pretrained(
                embedder.folder, attn_implementation="eager", dtype=torch.float32
            )
        for module in self.requires_grad_(False).modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)  # once, where autocast would do it at each step

    @torch.no_grad()
    def forward(self, ids: Tensor, prefix_length: int) -> tuple[Any, Tensor]:
        """Read (B, W) ids that begin with a prefix. Gives all states, and (B, D) pooled ones."""
        embedder = self.embedder
        cls, sep = (
            torch.full_like(ids[:, :1], n)
            for n in (embedder.tokenizer.cls_id, embedder.tokenizer.sep_id)
        )
        read = self.model.eval()(
            torch.cat([cls, ids, sep], dim=1), output_attentions=True, output_hidden_states=True
        )
        first = prefix_length + 1 if prefix_length and not embedder.pools_prefix else 0
        states = read.last_hidden_state[:, first:].float()
        return read, states[:, 0] if embedder.pooling == "cls" else states.mean(dim=1)

    def dense(self, pooled: Tensor) -> Tensor:
        """The (B, E) vectors of (B, D) pooled states."""
        if (dense := self.embedder.dense) is None:
            return pooled
        with torch.autocast(pooled.device.type, enabled=False):
            projected = pooled @ pooled.new_tensor(dense.weight) + pooled.new_tensor(dense.bias)
        return projected.tanh() if dense.tanh else projected


class Transplant(nn.Module):
    """The student, the frozen donor, and the loss between them.

    The student reads the query prefix, but not the document prefix: it learns to read every
    segment of a document as the donor does with that prefix before it.
    """

    def __init__(self, embedder: Embedder, rank: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        converted = convert(embedder.folder, embedder.tokenizer)
        self.tokenizer = embedder.tokenizer
        self.student = Student(
            converted.model, (self.tokenizer.sep_id, self.tokenizer.cls_id), dtype
        )
        self.donor = Donor(embedder, dtype)
        offsets = input_offsets(converted)
        self.changes = TransplantChanges(converted, offsets, rank)
        # Layer n's output carries layer n + 1's offset, and the last carries none.
        self.output_offsets = nn.Buffer(torch.stack([*offsets[1:], torch.zeros_like(offsets[0])]))
        self.query_prefix, self.document_prefix = (
            nn.Buffer(torch.from_numpy(self.tokenizer.encode(prefix.strip()).ids))
            for prefix in (embedder.query_prefix, embedder.document_prefix)
        )
        width = converted.model.config.d_model
        self.readout = Readout(width) if embedder.pooling == "cls" else None
        self.spread = 1.0

    def measure_spread(self, batches: Sequence[Batch]) -> None:
        """Weigh the pooled vectors' error by how far apart the donor puts unrelated texts.

        Some donors keep all their vectors in a narrow cone, where a small error is a large one.
        """
        pooled = torch.cat([self._donor_outputs(batch)[2] for batch in batches])
        vectors = functional.normalize(self.donor.dense(pooled), dim=1)
        self.spread = max(1 - float(vectors.mean(dim=0).square().sum()), _LEAST_SPREAD)

    def parameter_groups(self, config: TransplantConfig) -> list[dict[str, Any]]:
        kinds = self.changes.by_kind()
        return [{"params": own, "lr": getattr(config, f"{k}_rate")} for k, own in kinds.items()]

    @torch.no_grad()
    def merged(self) -> XLNet:
        """Return the student with its changes merged in."""
        model = self.student.model
        weights = with_changes(model.state_dict(), self.changes.tensors())
        return assemble(model.config, weights, self.donor.embedder.folder)

    def output(self) -> Output | None:
        """Return the projection from mean states to the donor's vector, if one is needed."""
        dense = self.donor.embedder.dense
        if self.readout is None:
            return dense
        weight, bias = (part.cpu().contiguous().numpy() for part in self.readout.solve())
        if dense is None:
            return Output(weight, bias, np.array(False))
        return Output(weight @ dense.weight, bias @ dense.weight + dense.bias, dense.tanh)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss terms. The student reads a window in segments, the donor whole."""
        ids, donor, pooled = self._donor_outputs(batch)
        student = self.student(
            ids, batch.cuts, self.changes.tensors(), ids.shape[1] - batch.ids.shape[1]
        )
        start = max(batch.cuts, default=0)
        # The donor has [CLS] first, and then the prefix that the student does not read.
        lead = donor.last_hidden_state.shape[1] - ids.shape[1] - 1

        def ours(tensor: Tensor, dim: int) -> Tensor:
            """Take the donor's rows for the last segment, and move [CLS] to the end."""
            rows = tensor.narrow(dim, lead + start, ids.shape[1] - start + 1)
            return torch.cat([rows, tensor.narrow(dim, 0, 1)], dim).float()

        attention, states = [], []
        for depth, offset in enumerate(self.output_offsets):
            wanted = ours(donor.attentions[depth], 2)
            on_lead = wanted[..., :lead].sum(dim=-1, keepdim=True)
            wanted = torch.cat([wanted[..., lead:], on_lead], dim=-1)  # (B, N, Q, K)
            log_weights = student.log_attention[depth]
            attention.append((wanted * ((wanted + 1e-30).log() - log_weights)).sum(dim=-1).mean())
            wanted = ours(donor.hidden_states[depth + 1], 1)
            states.append(_cosine_distance(student.states[depth] - offset, wanted))
        # The encoder pools text tokens only, so their mean must stand for the donor's vector.
        mean = student.mean
        if self.readout is not None:
            with torch.autocast(ids.device.type, enabled=False):
                weight, bias = self.readout.solve()
                self.readout.observe(mean, pooled)
                mean = mean @ weight + bias
        return {
            "attention": 0.5 * torch.stack(attention).mean(),
            "states": 2 * torch.stack(states).mean(),
            "last_states": 2 * states[-1],
            "pooled": 10 / self.spread * _cosine_distance(*map(self.donor.dense, (mean, pooled))),
        }

    def _donor_outputs(self, batch: Batch) -> tuple[Tensor, Any, Tensor]:
        """Return the student's ids, and the donor's token states and (B, D) pooled states."""
        ids = batch.ids.to(self.output_offsets.device)
        prefix = self.query_prefix if batch.are_queries else self.document_prefix
        prefixed = torch.cat([prefix.expand(len(ids), -1), ids], dim=1)
        states, pooled = self.donor(prefixed, len(prefix))
        return prefixed if batch.are_queries else ids, states, pooled


def _cosine_distance(ours: Tensor, theirs: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(ours.float(), theirs.float(), dim=-1).mean()
