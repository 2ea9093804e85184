"""The opening that `pretrain` and `finetune` share."""

from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model import builtin
from xlnet_retrieval.train.loop.checkpoints import saved_identity
from xlnet_retrieval.train.loop.run_folder import WORK, require_usable


def open_output(output: StrPath, kind: str, model: StrPath | None) -> tuple[Path, dict[str, Any]]:
    """Check that a run from `model` may write to `output`, and change nothing.

    Returns the folder, and the identity of the run that has begun there, if one has.
    """
    folder = Path(output).expanduser()
    require_usable(folder, kind)
    start = None if model is None or model in builtin.NAMES else Path(model).expanduser()
    if start and start.is_dir() and folder.is_dir() and start.samefile(folder):
        raise ConfigError(f"{folder} is the starting model. Choose a new folder for the result.")
    return folder, saved_identity(folder / WORK)
