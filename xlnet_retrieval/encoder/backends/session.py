"""Building an ONNX graph, and running it with ONNX Runtime on the CPU."""

import ctypes
import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from xlnet_retrieval.model.cache import Arrays, as_array
from xlnet_retrieval.model.files import using

# What an operator takes: the name of another's result, or a constant.
Value = str | np.ndarray | np.generic | list[int]

_GRAPH = "graph"
_OPSET, _IR_VERSION = 20, 9
_RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = ("FusedMatMul", "MatMulIntegerToFloat", "QuickGelu")
_LARGEST_INLINE = 64  # numbers in a constant. Larger ones stay outside the graph.
_NO_MEMORY = re.compile("Failed to allocate memory|bad.alloc")


class Graph:
    """A graph that is being built. Calling it adds an operator, and returns its result's name."""

    def __init__(self) -> None:
        with using("onnx"):
            import onnx

        self._onnx = onnx
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: Arrays = {}

    def input(self, name: str, dtype: type[np.generic], rank: int) -> str:
        helper = self._onnx.helper
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, [None] * rank))
        return name

    def __call__(self, operator: str, *values: Value, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        domain = _RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else None
        inputs = list(map(self._named, values))
        self._nodes.append(
            self._onnx.helper.make_node(operator, inputs, [name], name, domain=domain, **attributes)
        )
        return name

    def finished(self, outputs: Sequence[str]) -> Arrays:
        """The graph and its large constants, as `Session` takes them and the cache holds them."""
        helper = self._onnx.helper
        outside = {n: a for n, a in self._constants.items() if a.size > _LARGEST_INLINE}
        constants = [
            self._reference(name)
            if name in outside
            else self._onnx.numpy_helper.from_array(a, name)
            for name, a in self._constants.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        model = helper.make_model(
            helper.make_graph(self._nodes, "xlnet", self._inputs, results, constants),
            ir_version=_IR_VERSION,
            opset_imports=[
                helper.make_opsetid("", _OPSET),
                helper.make_opsetid(_RUNTIME_DOMAIN, 1),
            ],
        )
        return outside | {_GRAPH: as_array(model.SerializeToString())}

    def _named(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name

    def _reference(self, name: str) -> Any:
        array, tensor = self._constants[name], self._onnx.TensorProto
        return tensor(
            name=name,
            data_type=self._onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
            dims=array.shape,
            data_location=tensor.EXTERNAL,
            external_data=[{"key": "location", "value": "memory"}],
        )


class Session:
    """A finished `Graph`, ready to run. Threads may share it, and a forked child may use it."""

    def __init__(self, graph: Arrays, threads: int = 1) -> None:
        self._graph, self._threads = graph, threads
        self._session: Any = self._open()
        _SESSIONS.add(self)

    def abandon(self) -> None:
        """In a forked child, leave the parent's session unfreed. The next call opens another."""
        # Freeing it, even at exit, would wait for threads that the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None

    def _open(self) -> Any:
        graph, threads = self._graph, self._threads
        # Or it would report its use to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with using("onnxruntime", known_input=True):
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            # The operators are chosen by measurement, and some of its fused ones are slower.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_mem_pattern = False  # it would keep a plan for each shape of input
            options.log_severity_level = 4  # errors are raised, so they need no printing
            options.add_session_config_entry("session.force_spinning_stop", "1")
            _share_one_arena()
            options.add_session_config_entry("session.use_env_allocators", "1")
            names = [name for name in graph if name != _GRAPH]
            self._constants = [onnxruntime.OrtValue.ortvalue_from_numpy(graph[n]) for n in names]
            options.add_external_initializers(names, self._constants)
            return onnxruntime.InferenceSession(
                graph[_GRAPH].tobytes(), options, ["CPUExecutionProvider"]
            )

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if self._session is None:
            with _reopening:
                self._session = self._session or self._open()
        try:
            return list(self._session.run(None, inputs))
        except Exception as error:  # it has no type for a failed allocation
            if _NO_MEMORY.search(str(error)):
                raise MemoryError(str(error)) from error
            raise


@cache
def _share_one_arena() -> None:
    """Let each layer's session reuse the memory of the last, which is still in the cache."""
    import onnxruntime as runtime

    kind = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    place = runtime.OrtMemoryInfo("Cpu", kind, 0, runtime.OrtMemType.DEFAULT)
    with suppress(RuntimeError):  # older releases refuse it if the program has one already
        runtime.create_and_register_allocator(place, runtime.OrtArenaCfg({}))


_SESSIONS = weakref.WeakSet[Session]()
_reopening = threading.Lock()


def _after_fork() -> None:
    global _reopening
    _reopening = threading.Lock()  # another thread of the parent may have held it
    for session in _SESSIONS:
        session.abandon()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_after_fork)
