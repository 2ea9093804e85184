"""Which model an index was built with, and getting exactly that model back."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.files import LibraryError

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

logger = logging.getLogger(__name__)

MODEL_FOLDER = "model"
_OPTIONS = ("segment_length", "memory_length", "layer")


@dataclass(frozen=True)
class ModelRecord:
    """What an index stores about its model. The `require_` methods refuse any other."""

    name: str
    identity: str  # of the model, however it is walked
    fingerprint: str
    dimension: int
    walk: dict[str, Any]
    copied: bool  # into the index, as any model is whose name could come to mean other weights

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
        from xlnet_retrieval.encoder.encoder import Encoder, without_comma_rule

        source = folder / MODEL_FOLDER if self.copied else self.name
        options = {name: self.walk[name] for name in _OPTIONS}
        with self.blaming_copy(folder) if self.copied else nullcontext():
            encoder = Encoder.load(source, device=device, precision=precision, **options)
            if self._predates_comma_rule(encoder):  # a lost copy, saved again since
                encoder = without_comma_rule(encoder)
            self.require_encoder(folder, encoder)
        return encoder

    @contextmanager
    def blaming_copy(self, folder: Path) -> Iterator[None]:
        """Report a `ModelError` as damage to the index's copy, with the way to restore it."""
        try:
            yield
        except LibraryError:
            raise
        except ModelError as error:
            copy = str(folder / MODEL_FOLDER)
            cause = f"{error.path} cannot be read" if error.path else "it is missing or has changed"
            options = ", ".join(f"{name}={self.walk[name]}" for name in _OPTIONS)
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
                with self.blaming_copy(folder):
                    self.require_model(folder, str(folder / MODEL_FOLDER))
        except ModelError as error:
            return [str(error)]
        return []

    def encoder_for(self, folder: Path, given: "Encoder") -> "Encoder":
        """The encoder to use: `given`, or the index's own if `given` is only a newer default."""
        from xlnet_retrieval.encoder.encoder import unnamed_walk

        if (asked := unnamed_walk(given)) is not None and self._has_another_built_in(given):
            self.require_walk(folder, **asked)
            outdated = self.copied or self.name in builtin.EARLIER_DEFAULTS
            advice = f" For {given.name}, index into a new folder." if outdated else ""
            logger.warning("%s was built with %s and keeps it.%s", folder, self.name, advice)
            return self.load(folder, given.device, given.precision)
        if self._predates_comma_rule(given):
            return self.load(folder, given.device, given.precision)
        self.require_encoder(folder, given)
        return given

    def require_encoder(self, folder: Path, encoder: "Encoder") -> None:
        given = self.of(encoder)
        self._require_identity(folder, given.name, given.identity)
        self._require_same_walk(folder, given)
        if given.fingerprint != self.fingerprint:
            raise self._mismatch(folder, self.name, "a copy that pools its vectors differently")

    def require_model(self, folder: Path, name_or_dir: str) -> None:
        from xlnet_retrieval.encoder.bundle import load_bundle

        if self.copied or name_or_dir != self.name:
            bundle = load_bundle(name_or_dir)
            self._require_identity(folder, bundle.name, bundle.identity)

    def require_walk(self, folder: Path, **settings: Any) -> None:
        """Refuse walk settings that differ from the index's. None stands for the index's own."""
        own = self.settings()
        for name, value in settings.items():
            if value is not None and value != own[name]:
                raise self._mismatch(folder, f"{name} {own[name]}", str(value))

    def settings(self) -> dict[str, Any]:
        """Every walk setting. One that was added after the index was built has its default."""
        from xlnet_retrieval.model.folder import WalkSettings

        return asdict(WalkSettings(**self.walk))

    def _has_another_built_in(self, encoder: "Encoder") -> bool:
        """Whether the index has a built-in model but `encoder`'s, or a copy of a past default."""
        from xlnet_retrieval.encoder.bundle import load_bundle

        if self.identity == self.of(encoder).identity:
            return False
        earlier = (load_bundle(name).identity for name in builtin.EARLIER_DEFAULTS)
        return not self.copied or self.identity in earlier

    def _require_same_walk(self, folder: Path, other: Self) -> None:
        self.require_walk(folder, **other.settings())

    def _predates_comma_rule(self, encoder: "Encoder") -> bool:
        """Whether the index has this very model, but from before its tokenizer had the rule."""

        older = encoder.engine.bundle.without_comma_rule().fingerprint
        return older == self.fingerprint != encoder.fingerprint

    def _require_identity(self, folder: Path, name: str, identity: str) -> None:
        if identity != self.identity:
            built = f"the model {self.name} ({self.identity[:12]})"
            raise self._mismatch(folder, built, f"{name} ({identity[:12]})")

    @staticmethod
    def _mismatch(folder: Path, built: str, given: str) -> ModelError:
        return ModelError(
            f"{folder} was built with {built}, not {given}, and their vectors cannot be mixed. "
            "Leave the setting out to use the index's own, or build a new index."
        )
