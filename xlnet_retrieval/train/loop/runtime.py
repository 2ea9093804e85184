"""Where training runs: one device, or the processes that a launcher started."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState

from xlnet_retrieval.devices import choose_device, has_fast_bf16, is_out_of_memory
from xlnet_retrieval.errors import ConfigError, RetrievalError, require_choice
from xlnet_retrieval.train.loop.settings import PRECISIONS

# The other processes wait while the first one tokenises the corpus.
_LONGEST_WAIT = timedelta(hours=24)
_SUPPORTED = ("NO", "MULTI_CPU", "MULTI_GPU")

Value = TypeVar("Value")


@dataclass(frozen=True)
class Runtime:
    """This process's device, precision and rank. The process of rank 0 is the main one."""

    accelerator: Accelerator
    device: torch.device
    precision: str
    rank: int
    processes: int

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def barrier(self) -> None:
        """Wait until every process has come this far."""
        self.accelerator.wait_for_everyone()

    def broadcast(self, value: Value) -> Value:
        """Return the main process's `value` in every process."""
        values = [value]
        if self.processes > 1:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    def on_main(self, work: Callable[[], Value]) -> Value | None:
        """Call `work` in the main process. The others wait, and raise its error if it has one."""
        result = failure = None
        try:
            result = work() if self.is_main else None
        except RetrievalError as error:
            failure = error
        if failure := self.broadcast(failure):
            raise failure
        return result

    def all_reduce(self, values: torch.Tensor) -> list[float]:
        """Sum `values` over all processes."""
        return list(self.accelerator.reduce(values.to(self.device), "sum").tolist())


def _fastest_precision(device: torch.device) -> str:
    if has_fast_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def _reset_accelerate() -> None:
    """Clear Accelerate's global state, which otherwise refuses a second run's other settings."""
    # Accelerate has no public way to do it.
    AcceleratorState._reset_state(reset_partial_state=True)  # noqa: SLF001


@atexit.register
def _leave_process_group() -> None:
    """Leave the group at exit. No sooner, since a program that trains again cannot rejoin it."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn a failed allocation into an error that says what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError(f"training ran out of memory. {advice}") from error


@contextmanager
def open_runtime(device: str = "auto", precision: str = "auto") -> Iterator[Runtime]:
    """Start Accelerate on the device, joining the launcher's other processes if there are any."""
    require_choice("precision", precision, PRECISIONS)
    place = choose_device(str(device))
    if precision == "auto":
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION")
        precision = launched if launched in ("bf16", "fp16") else _fastest_precision(place)
    if precision == "fp16" and place.type == "cpu":
        raise ConfigError("precision fp16 trains on a GPU only; on the CPU use bf16 or fp32")
    _reset_accelerate()
    try:
        accelerator = Accelerator(
            cpu=place.type == "cpu",
            mixed_precision="no" if precision == "fp32" else precision,
            device_placement=False,
            kwargs_handlers=[
                InitProcessGroupKwargs(backend=None, timeout=_LONGEST_WAIT),
                # Each process's buffers are its own.
                DistributedDataParallelKwargs(broadcast_buffers=False),
            ],
        )
    except ValueError as error:
        raise ConfigError(f"Accelerate cannot start on {place}: {error}") from error
    try:
        if (kind := accelerator.distributed_type.value) not in _SUPPORTED:
            raise ConfigError(f"Accelerate is set up for {kind}; use plain data parallelism")
        if accelerator.num_processes > 1 and place.type != "cpu":
            place = accelerator.device
        yield Runtime(
            accelerator, place, precision, accelerator.process_index, accelerator.num_processes
        )
    finally:
        _reset_accelerate()
