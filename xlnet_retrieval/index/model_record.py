"""Which model an index was built with, and loading exactly that model again."""

import logging
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.devices import PRECISIONS, check_device_name
from xlnet_retrieval.errors import ModelError, require_choice
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.files import LibraryError

if TYPE_CHECKING:
    import torch

    from xlnet_retrieval.encoder.encoder import Encoder

logger = logging.getLogger(__name__)

MODEL_FOLDER = "model"
WALK_OPTIONS = ("segment_length", "memory_length", "layer")


@dataclass(frozen=True)
class ModelRecord:
    """What an index stores about its model. The `require_` methods refuse any other."""

    name: str
    identity: str  # a hash of the model, without the walk's settings
    fingerprint: str
    dimension: int
    walk: dict[str, Any]
    copied: bool  # into the index, since its name could come to mean other weights

    @classmethod
    def of(cls, encoder: "Encoder") -> Self:
        bundle = encoder.engine.bundle
        return cls(
            name=bundle.name,
            identity=bundle.identity,
            fingerprint=bundle.fingerprint,
            dimension=encoder.dimension,
            walk=bundle.walk.to_json(),
            copied=bundle.name not in builtin.NAMES or not bundle.tuned,
        )

    def load(self, folder: Path, device: str, precision: str) -> "Encoder":
        """Load the model of the index in `folder`."""
        from xlnet_retrieval.encoder.encoder import Encoder

        source = folder / MODEL_FOLDER if self.copied else self.name
        options = {name: self.walk[name] for name in WALK_OPTIONS}
        with self._reporting_damaged_copy(folder) if self.copied else nullcontext():
            encoder = Encoder.load(source, device=device, precision=precision, **options)
            self.require_encoder(folder, encoder)
        return encoder

    @contextmanager
    def _reporting_damaged_copy(self, folder: Path) -> Iterator[None]:
        """Report a `ModelError` as damage to the index's copy, with the way to restore it."""
        try:
            yield
        except LibraryError:
            raise
        except ModelError as error:
            copy = str(folder / MODEL_FOLDER)
            cause = f"{error.path} cannot be read" if error.path else "it is missing or has changed"
            options = ", ".join(f"{name}={self.walk[name]}" for name in WALK_OPTIONS)
            raise ModelError(
                f"The index's copy of its model is damaged ({cause}). Delete {copy}, then run "
                f"Encoder.load({self.name!r}, {options}).save({copy!r}). "
                "Until then, --mode bm25 works.",
                path=error.path or copy,
            ) from error

    def copy_errors(self, folder: Path) -> list[str]:
        """What is wrong with the index's copy of its model, if it has one."""
        try:
            if self.copied:
                with self._reporting_damaged_copy(folder):
                    self.require_model(folder, str(folder / MODEL_FOLDER))
        except ModelError as error:
            return [str(error)]
        return []

    def encoder_for(self, folder: Path, given: "Encoder") -> "Encoder":
        """Check and return `given`. If it was loaded with no name, the index keeps its own."""
        from xlnet_retrieval.encoder.encoder import unnamed_walk

        if (asked := unnamed_walk(given)) is not None and self._has_another_built_in(given):
            self.require_walk(folder, **asked)
            outdated = self.copied or self.name in builtin.EARLIER_DEFAULTS
            command = shlex.join(["xlnet-retrieve", "reencode", "--index", str(folder)])
            advice = f" To move it to {given.name}, run: {command}" if outdated else ""
            logger.warning("%s was built with %s and keeps it.%s", folder, self.name, advice)
            return self.load(folder, given.device, given.precision)
        self.require_encoder(folder, given)
        return given

    def difference(self, other: "ModelRecord") -> str:
        """Say what tells this model from another, in the form "this, not that"."""
        if self.identity != other.identity:
            return f"the model {_spelled(self)}, not {_spelled(other)}"
        pooling = f"{self.name}, not a copy that pools its vectors differently"
        return self._walk_difference(other.settings()) or pooling

    def require_encoder(self, folder: Path, encoder: "Encoder") -> None:
        if encoder.fingerprint != self.fingerprint:
            raise _mismatch(folder, self.difference(self.of(encoder)))

    def require_model(self, folder: Path, name_or_dir: str) -> None:
        from xlnet_retrieval.encoder.bundle import load_bundle

        if self.copied or name_or_dir != self.name:
            bundle = load_bundle(name_or_dir)
            if bundle.identity != self.identity:
                other = replace(self, name=bundle.name, identity=bundle.identity)
                raise _mismatch(folder, self.difference(other))

    def require_walk(self, folder: Path, **settings: Any) -> None:
        """Refuse walk settings that differ from the index's. None stands for the index's own."""
        if difference := self._walk_difference(settings):
            raise _mismatch(folder, difference)

    def newer_version(self) -> str | None:
        """The name of the newest version of a built-in model, unless this is it."""
        family = self.name.rpartition("-v")[0]
        versions = [name for name in builtin.NAMES if name.rpartition("-v")[0] == family]
        if self.name not in versions:
            return None
        newest = max(versions, key=lambda name: int(name.rpartition("-v")[2]))
        return None if newest == self.name else newest

    def settings(self) -> dict[str, Any]:
        """Every walk setting. One that was added after the index was built has its default."""
        from xlnet_retrieval.model.folder import WalkSettings

        return asdict(WalkSettings(**self.walk))

    def _has_another_built_in(self, encoder: "Encoder") -> bool:
        """Whether the index's model is another built-in one, or a copy of a past default."""
        from xlnet_retrieval.encoder.bundle import load_bundle

        if self.identity == encoder.engine.bundle.identity:
            return False
        earlier = (load_bundle(name).identity for name in builtin.EARLIER_DEFAULTS)
        return not self.copied or self.identity in earlier

    def _walk_difference(self, settings: dict[str, Any]) -> str:
        own = self.settings()
        other = (name for name, value in settings.items() if value not in (None, own[name]))
        return next((f"{name} {own[name]}, not {settings[name]}" for name in other), "")


def _spelled(model: ModelRecord) -> str:
    return f"{model.name} ({model.identity[:12]})"


def _mismatch(folder: Path, difference: str) -> ModelError:
    return ModelError(
        f"{folder} was built with {difference}, and their vectors cannot be mixed. "
        "Leave the setting out to use the index's own, or move it with: xlnet-retrieve reencode"
    )


class EncoderCache:
    """The one encoder that the shards of an open index share. It is loaded when first needed."""

    def __init__(self, device: str, precision: str) -> None:
        check_device_name(device)
        require_choice("precision", precision, PRECISIONS)
        self.device, self.precision = device, precision
        self.precisions = dict.fromkeys(("cpu", "cuda"), precision)  # of a cluster's workers
        self.loaded: Encoder | None = None
        self._on_cpu: Encoder | None = None
        self._loading = threading.Lock()

    def use(self, encoder: "Encoder") -> None:
        """Take the caller's encoder, whose device and precision then hold for any later model."""
        self.loaded = encoder
        self.precisions[encoder.device.partition(":")[0]] = encoder.precision

    def load(self, name: str | None, *, for_cluster: bool, **walk: Any) -> "Encoder":
        """Load a model, without keeping it. A cluster's device may not be on this machine."""
        from xlnet_retrieval.encoder.encoder import Encoder

        device, precision = ("cpu", "fp32") if for_cluster else (self.device, self.precision)
        return Encoder.load(name, device=device, precision=precision, **walk)

    def get(self, model: ModelRecord, folder: Path, *, for_cluster: bool = False) -> "Encoder":
        """Return the index's model, which changes when the index is built anew or reencoded."""
        with self._loading:
            for encoder in (self.loaded, self._on_cpu if for_cluster else None):
                if encoder and encoder.fingerprint == model.fingerprint:
                    return encoder
            if for_cluster:
                self._on_cpu = model.load(folder, "cpu", "fp32")
                return self._on_cpu
            like = self.loaded or self
            self.loaded = model.load(folder, like.device, like.precision)
            return self.loaded

    def gpu(self) -> "torch.device | None":
        device = self.loaded and self.loaded.engine.device
        return device.in_torch() if device and device.type != "cpu" else None
