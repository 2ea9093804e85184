"""An adapter takes an open index, or the folder of one."""

import os

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.index.index import Index

IndexSource = Index | str | os.PathLike[str]


def as_index(index: object) -> Index:
    if isinstance(index, str | os.PathLike):
        return Index.open(index)
    if not isinstance(index, Index):
        raise ConfigError(f"index is {type(index).__name__}; give an Index, or its folder")
    return index
