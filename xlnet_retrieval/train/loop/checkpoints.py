"""Checkpoints, one folder a step. A folder counts only once its `state.json` is written."""

import logging
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from xlnet_retrieval.errors import ConfigError, StorageError
from xlnet_retrieval.files import remove_stale_drafts, writing
from xlnet_retrieval.train.loop.run_folder import CHECKPOINTS, STATE, read_record, write_record
from xlnet_retrieval.train.loop.runtime import Runtime

logger = logging.getLogger(__name__)

_SHARED = "shared.safetensors"
_OURS = re.compile(r"(shared|process-\d+)\.safetensors")
_KEPT = 2


@dataclass(frozen=True)
class TrainingState:
    """All that one process needs to resume after `step`."""

    step: int
    shared: dict[str, Tensor]  # weights and optimiser moments, the same in every process
    own: dict[str, Tensor]  # what this process carries between steps
    notes: dict[str, Any]


class Checkpoints:
    """Saves a run's checkpoints, keeps the last two, and finds the one to resume from.

    `identity` is everything that a run must share with a checkpoint to resume from it.
    """

    def __init__(self, work: Path, identity: dict[str, Any], runtime: Runtime) -> None:
        self.work = work
        self._root, self._runtime = work / CHECKPOINTS, runtime
        self.identity = {**identity, "processes": runtime.processes}
        self.last_step = self._newest_good_step()

    def load(self) -> TrainingState:
        """Read the checkpoint of `last_step`."""
        folder = self._folder(self.last_step)
        shared, own = (
            safetensors.torch.load_file(folder / name)
            for name in (_SHARED, _own_file(self._runtime.rank))
        )
        return TrainingState(
            self.last_step, shared, own, (read_record(folder / STATE) or {})["notes"]
        )

    def save(self, state: TrainingState) -> None:
        """Write a checkpoint. Every process must call it."""
        folder, runtime = self._folder(state.step), self._runtime
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / STATE).unlink(missing_ok=True)  # a damaged checkpoint may be here
            _write(folder / _own_file(runtime.rank), state.own)
            if runtime.is_main:
                _write(folder / _SHARED, state.shared)
            runtime.barrier()
            if runtime.is_main:
                write_record(folder / STATE, {"identity": self.identity, "notes": state.notes})
                self._prune(state.step)
        self.last_step = state.step

    def _folder(self, step: int) -> Path:
        return self._root / f"step-{step:08d}"

    def _steps(self) -> list[int]:
        """List the steps that have a folder, newest first."""
        matches = (re.fullmatch(r"step-(\d{8,})", path.name) for path in self._root.glob("step-*"))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def _newest_good_step(self) -> int:
        damaged: list[Path] = []
        for step in self._steps():
            folder = self._folder(step)
            if not (folder / STATE).exists():
                continue
            if state := read_record(folder / STATE):
                self._require_same(state.get("identity", {}), step)
                names = [_SHARED, *map(_own_file, range(self._runtime.processes))]
                if all(_is_whole(folder / name) for name in names):
                    for other in damaged if self._runtime.is_main else ():
                        logger.warning("%s is damaged; going back to step %d", other, step)
                    return step
            damaged.append(folder)
        if damaged:
            raise StorageError(
                f"every checkpoint in {self._root} is damaged. Train into a new folder."
            )
        return 0

    def _require_same(self, saved: dict[str, Any], step: int) -> None:
        # Settings newer than the checkpoint are not in it, and so are not compared.
        changes = [
            f"{name} was {value!r} and is now {self.identity.get(name)!r}"
            for name, value in saved.items()
            if value != self.identity.get(name)
        ]
        if changes:
            raise ConfigError(
                f"{self.work.parent} cannot resume from step {step} with changed settings: "
                f"{'; '.join(changes)}. Its checkpoints are untouched. "
                "Put the settings back, or train into a new folder."
            )

    def _prune(self, newest: int) -> None:
        steps = self._steps()
        kept = [s for s in steps if s <= newest and (self._folder(s) / STATE).exists()][:_KEPT]
        for folder in (self._folder(step) for step in steps if step < newest and step not in kept):
            (folder / STATE).unlink(missing_ok=True)
            remove_stale_drafts(folder)
            with suppress(OSError):  # a user's own file keeps the folder
                for file in folder.iterdir():
                    if _OURS.fullmatch(file.name):
                        file.unlink()
                folder.rmdir()


def _own_file(rank: int) -> str:
    return f"process-{rank}.safetensors"


def _write(path: Path, tensors: dict[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with path.open("wb") as file:
        file.write(safetensors.torch.save(plain))
        file.flush()
        os.fsync(file.fileno())


def _is_whole(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt"):
            return True
    except (FileNotFoundError, safetensors.SafetensorError):
        return False
