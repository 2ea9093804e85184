"""An output folder: the model at the top, and all that resuming needs under `training/`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import (
    is_vacant,
    remove_stale_staging,
    staged_folder,
    take_lock,
)
from xlnet_retrieval.model.folder import WEIGHTS
from xlnet_retrieval.train.loop.machine import Machine
from xlnet_retrieval.train.loop.records import read_record, write_record

WORK = "training"
_MARK = "run.json"


def require_usable(output: Path, kind: str) -> None:
    mark = read_record(output / WORK / _MARK)
    if (mark or {}).get("kind") != kind and not is_vacant(output):
        what = f"is not empty and holds no {kind} run" if output.is_dir() else "is a file"
        raise StorageError(f"{output} {what}. Choose a new or empty folder.")


def require_resumable(output: Path, last_step: int, remedy: str) -> None:
    """A model whose checkpoints are gone would be overwritten by a run that starts afresh."""
    if (output / WEIGHTS).exists() and not last_step:
        raise StorageError(
            f"{output} holds a model but no checkpoint to resume from. "
            f"Choose a new folder; {remedy}."
        )


@contextmanager
def claim(output: Path, kind: str, machine: Machine) -> Iterator[Path]:
    """Yield the run's working folder, and keep other runs out of it meanwhile."""
    lock = machine.on_first(lambda: _lock(output, kind))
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
            write_record(scratch / _MARK, {"kind": kind})
    refusal = f"another program is training in {output}. Stop it, or choose another folder."
    lock = take_lock(output, f"{WORK}/run.lock", refusal)
    remove_stale_staging(output)  # half a model, left by a kill
    return lock
