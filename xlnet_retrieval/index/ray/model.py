"""Sending the model to a cluster's machines, so that none downloads it."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from xlnet_retrieval.errors import ModelError

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder


class SharedModel(NamedTuple):
    files: Any  # Ray's reference to their bytes by name, which a machine fetches only if need be
    fingerprint: str

    @classmethod
    def of(cls, encoder: "Encoder") -> Self:
        import ray

        with tempfile.TemporaryDirectory() as folder:
            encoder.save(folder)
            files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        return cls(ray.put(files), encoder.fingerprint)

    def load(self, device: str, precision: str) -> "Encoder":
        import ray

        from xlnet_retrieval.encoder.encoder import Encoder

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in ray.get(self.files).items():
                Path(folder, name).write_bytes(content)
            encoder = Encoder.load(folder, device=device, precision=precision)
        if encoder.fingerprint != self.fingerprint:
            raise ModelError(
                "a Ray worker would make other vectors from the index's model. "
                "Install this release of xlnet-retrieval on every machine of the cluster."
            )
        return encoder
