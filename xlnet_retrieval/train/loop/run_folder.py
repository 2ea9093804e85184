"""An output folder: the model at the top, and all that resuming needs under `training/`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import ConfigError, StorageError, require_known_version
from xlnet_retrieval.files import (
    is_vacant,
    remove_stale_staging,
    replace_text,
    staged_folder,
    take_lock,
)
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.folder import WEIGHTS
from xlnet_retrieval.train.loop.runtime import Runtime
from xlnet_retrieval.train.loop.settings import LoopSettings, to_toml

FORMAT_VERSION = 1
WORK, CHECKPOINTS, STATE = "training", "checkpoints", "state.json"
_MARK = "run.json"


def require_usable(output: Path, kind: str) -> None:
    """Refuse a folder that is neither empty nor that of a run of this `kind`."""
    mark = read_record(output / WORK / _MARK)
    if (mark or {}).get("kind") != kind and not is_vacant(output):
        what = f"is not empty and holds no {kind} run" if output.is_dir() else "is a file"
        raise StorageError(f"{output} {what}. Choose a new or empty folder.", path=output)


def open_output(output: StrPath, kind: str, model: StrPath | None) -> tuple[Path, dict[str, Any]]:
    """Check that a run from `model` may write to `output`, and change nothing.

    Returns the folder, and the identity of the run that has a checkpoint there, if one has.
    """
    folder = Path(output).expanduser()
    require_usable(folder, kind)
    start = None if model is None or model in builtin.NAMES else Path(model).expanduser()
    if start and start.is_dir() and folder.is_dir() and start.samefile(folder):
        raise ConfigError(f"{folder} is the starting model. Choose a new folder for the result.")
    states = map(read_record, folder.glob(f"{WORK}/{CHECKPOINTS}/step-*/{STATE}"))
    return folder, next((s["identity"] for s in states if s and "identity" in s), {})


def start_run(output: Path, last_step: int, settings: LoopSettings, remedy: str) -> None:
    """Write `settings.toml`, unless the run would overwrite a model whose checkpoints are gone."""
    if (output / WEIGHTS).exists() and not last_step:
        raise StorageError(
            f"{output} holds a model but no checkpoint to resume from. "
            f"Choose a new folder; {remedy}.",
            path=output,
        )
    replace_text(output / WORK / "settings.toml", to_toml(settings))


@contextmanager
def claim(output: Path, kind: str, runtime: Runtime) -> Iterator[Path]:
    """Lock the run, and yield its `training/` folder."""
    lock = runtime.on_main(lambda: _lock(output, kind))
    try:
        yield output / WORK
    finally:
        if lock is not None:
            lock.release()


def _lock(output: Path, kind: str) -> BaseFileLock:
    work = output / WORK
    require_usable(output, kind)
    if not work.exists():
        with staged_folder(work) as scratch:
            scratch.chmod(0o700)  # it will hold the corpus, as tokens
            write_record(scratch / _MARK, {"kind": kind})
    refusal = f"another program is training in {output}. Stop it, or choose another folder."
    lock = take_lock(output, f"{WORK}/run.lock", refusal)
    remove_stale_staging(output)  # half a model, left by a kill
    return lock


def write_record(path: Path, values: dict[str, Any]) -> None:
    """Write one of a run's JSON files, with the format's version."""
    replace_text(path, json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any] | None:
    """Read a file of `write_record`, or return None if it is missing or damaged."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        require_known_version(path, record["format_version"], FORMAT_VERSION)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    return record
