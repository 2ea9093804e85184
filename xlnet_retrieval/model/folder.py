"""The facts about a model that need no torch: its settings, profile, identity and fingerprint.

A model folder is a Hugging Face XLNet folder, with or without two files of ours: the profile
(`retrieval.json`) and the head (`retrieval.safetensors`).
"""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from xlnet_retrieval.errors import ConfigError, ModelError, require_integer, require_known_version
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.model.files import digest, file_digest, read_json, reading
from xlnet_retrieval.model.tokenizer import COMMA_RULE, Tokenizer, load_tokenizer
from xlnet_retrieval.records import RankerWeights

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PICKLED_WEIGHTS = "pytorch_model.bin"
PROFILE = "retrieval.json"
HEAD = "retrieval.safetensors"
OUTPUT_BIAS = "lm_loss.bias"  # a folder saved without the language-model head has none
FORMAT_VERSION = 1
# Attention takes memory by the square of these lengths.
LONGEST = 2048
# The settings that every stored profile, index and fingerprint holds. This list never grows.
_FIRST_SETTINGS = ("layer", "segment_length", "memory_length", "passage_length", "text_segment")


def untuned_layer(layers: int) -> int:
    """The layer to pool in a model that was not tuned for retrieval: about 5 of 12.

    A pretrained model's last layers serve prediction, not similarity.
    """
    return max(1, round(layers * 5 / 12))


@dataclass(frozen=True, kw_only=True)
class WalkSettings:
    """How a model walks a text (a segment at a time, with memory) and how the result is pooled.

    Every setting changes the vectors. A new one needs a default that keeps the old behaviour: at
    its default it is left out of stored files and of the fingerprint.
    """

    layer: int  # whose output is pooled; 0 is the embeddings
    segment_length: int = 128  # text tokens, not counting <sep> and <cls>
    memory_length: int = 128  # 0 turns memory off
    passage_length: int = 64  # tokens; a passage ends sooner at a sentence end
    text_segment: int = 0  # the segment id of text. Memory has 0 and <cls> has 2.
    pinned_length: int = 0  # tokens of the title and headings that every segment's memory holds
    part_length: int = 0  # mean tokens after which the walk starts afresh; 0: never
    query_prefix: str = ""  # read before a query, and never pooled
    embed_as_indexed: bool = False  # whether `embed` gives an index's vector, or the tokens' mean

    def __post_init__(self) -> None:
        for name, least in (
            ("layer", 0),
            ("segment_length", 1),
            ("memory_length", 0),
            ("passage_length", 4),
            ("text_segment", 0),
            ("pinned_length", 0),
            ("part_length", 0),
        ):
            require_integer(name, getattr(self, name), least)
            object.__setattr__(self, name, int(getattr(self, name)))
        if not isinstance(self.query_prefix, str):
            raise ConfigError(f"query_prefix is {self.query_prefix!r}; give it as text")
        if self.pinned_length and not self.part_length:
            raise ConfigError("pinned_length needs a part_length, since pins change between parts")
        for name in ("segment_length", "memory_length", "pinned_length"):
            if getattr(self, name) > LONGEST:
                raise ConfigError(
                    f"{name} is {getattr(self, name)}; use at most {LONGEST}. "
                    "A text of any length is read whole, whatever this is."
                )

    @property
    def pinned(self) -> int:
        """The most tokens that are pinned. Turning memory off unpins them."""
        return self.pinned_length if self.memory_length else 0

    def to_json(self) -> dict[str, Any]:
        """The settings as they are stored. `WalkSettings(**stored)` reads them."""
        defaults = {field.name: field.default for field in fields(self)}
        return {
            name: value
            for name, value in asdict(self).items()
            if name in _FIRST_SETTINGS or value != defaults[name]
        }


@dataclass(frozen=True, kw_only=True)
class Profile:
    """How a model is used for retrieval: the content of `retrieval.json`."""

    walk: WalkSettings
    head_digest: str = ""  # empty until the model has a head
    tuned: bool = False  # whether the model was trained for retrieval
    ranker: RankerWeights | None = None
    passage_ranker: dict[str, Any] | None = None  # as JSON. Without one, the package's is used.
    confidence: dict[str, Any] | None = None  # its passages' calibration, likewise

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "walk": self.walk.to_json(),
            "head_digest": self.head_digest,
            "tuned": self.tuned,
            "ranker": self.ranker and self.ranker.to_json(),
            **({"passage_ranker": self.passage_ranker} if self.passage_ranker else {}),
            **({"confidence": self.confidence} if self.confidence else {}),
        }


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """Everything that decides a model's vectors, with the weights as a digest."""

    config: XLNetConfig
    tokenizer: Tokenizer
    weights_digest: str  # of the files that the weights first came from
    profile: Profile

    @property
    def identity(self) -> str:
        """A digest of the weights and vocabulary: which model this is, whatever its settings."""
        config = self.config
        behaviour = (config.ff_activation, config.layer_norm_eps, max(config.clamp_len, 0))
        return digest(self.weights_digest, self.tokenizer.fingerprint, behaviour)

    @property
    def fingerprint(self) -> str:
        """A digest of the identity and the settings. Vectors compare only if theirs are equal."""
        later = self.profile.walk.to_json()
        layer, *lengths, text_segment = [later.pop(name) for name in _FIRST_SETTINGS]
        if self.tokenizer.splits_digit_comma:
            later[COMMA_RULE] = True
        first = (self.identity, layer, lengths, text_segment, self.profile.head_digest)
        return digest(*first, later) if later else digest(*first)


def read_facts(folder: Path) -> ModelFacts:
    """Read the facts of a Hugging Face XLNet folder, without loading its weights."""
    config, tokenizer = read_config(folder), load_tokenizer(folder)
    weights_digest = digest(*map(file_digest, weight_files(folder)))
    return facts_with_profile(folder, config, tokenizer, weights_digest)


def facts_with_profile(
    folder: Path, config: XLNetConfig, tokenizer: Tokenizer, weights_digest: str
) -> ModelFacts:
    """Complete a model's facts with the profile in `folder`, or else that of an untuned model."""
    if tokenizer.vocab_size > config.vocab_size:
        raise ModelError(
            f"{folder}: the tokenizer has {tokenizer.vocab_size} tokens but the model has "
            f"{config.vocab_size}. They do not belong together."
        )
    untuned = Profile(walk=WalkSettings(layer=untuned_layer(config.n_layer)))
    facts = ModelFacts(
        config=config, tokenizer=tokenizer, weights_digest=weights_digest, profile=untuned
    )
    if not (folder / PROFILE).exists() and not (folder / HEAD).exists():
        return facts

    stored = read_json(folder / PROFILE)
    with reading(folder / PROFILE):
        require_known_version(folder, stored["format_version"], FORMAT_VERSION, ModelError)
        profile = Profile(
            walk=WalkSettings(**stored["walk"]),
            head_digest=stored["head_digest"],
            tuned=stored["tuned"],
            ranker=stored["ranker"]
            and RankerWeights.from_json(stored["ranker"], f"the ranker in {folder}", ModelError),
            passage_ranker=stored.get("passage_ranker"),
            confidence=stored.get("confidence"),
        )
        # An unchanged copy of a model keeps that model's identity.
        original = stored.get("copy_of", {}).get(weights_digest, weights_digest)
    return replace(facts, weights_digest=original, profile=profile)


def read_config(folder: Path) -> XLNetConfig:
    with reading(folder / CONFIG):
        return XLNetConfig.from_json(read_json(folder / CONFIG))


def weight_files(folder: Path) -> list[Path]:
    """The weight file of a folder, or its shards in order. safetensors is preferred."""
    for name in (WEIGHTS, PICKLED_WEIGHTS):
        if (folder / name).is_file():
            return [folder / name]
        if (listing := folder / f"{name}.index.json").is_file():
            with reading(listing):
                shards = set(read_json(listing)["weight_map"].values())
                return [folder / Path(shard).name for shard in sorted(shards)]
    raise ModelError(f"{folder} has no weights: neither {WEIGHTS} nor {PICKLED_WEIGHTS} is there")
