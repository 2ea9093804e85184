"""The shape of an XLNet, in the names of Hugging Face's `config.json`."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from xlnet_retrieval.errors import ConfigError, require_choice, require_integer

ACTIVATIONS = ("gelu", "gelu_new", "relu", "silu", "swish")


@dataclass(frozen=True, kw_only=True)
class XLNetConfig:
    vocab_size: int = 32000
    d_model: int = 1024
    n_layer: int = 24
    n_head: int = 16
    d_inner: int = 4096
    ff_activation: str = "gelu"
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    dropout: float = 0.1
    clamp_len: int = -1  # distances beyond it look alike; 0 or less: no limit
    mem_len: int | None = 512  # read by transformers only: our callers pass memory themselves
    pad_token_id: int | None = 5
    bos_token_id: int | None = 1
    eos_token_id: int | None = 2

    def __post_init__(self) -> None:
        for name in ("vocab_size", "d_model", "n_layer", "n_head", "d_inner"):
            require_integer(name, getattr(self, name), 1)
        require_integer("clamp_len", self.clamp_len, -1)
        require_choice("ff_activation", self.ff_activation, ACTIVATIONS)
        if self.d_model % self.n_head or self.d_model % 2:
            raise ConfigError(
                f"d_model is {self.d_model}; use an even multiple of n_head ({self.n_head})"
            )
        for name in ("layer_norm_eps", "initializer_range", "dropout"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise ConfigError(f"{name} is {value!r}; use a number from 0 to below 1")

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_head

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        require_choice("model_type", values.get("model_type", "xlnet"), ("xlnet",))
        require_choice("attn_type", values.get("attn_type", "bi"), ("bi",))
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})

    def to_json(self) -> dict[str, Any]:
        return {
            "model_type": "xlnet",
            "architectures": ["XLNetLMHeadModel"],
            "attn_type": "bi",
            "bi_data": False,
            "d_head": self.d_head,
            **asdict(self),
        }
