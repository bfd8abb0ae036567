"""Notes which of TensorFlow's functions a job calls, on what shapes, to count their work later."""

from __future__ import annotations

import importlib
import math
from collections import Counter
from typing import Any

from layerwatt._core import GraphWork, Session
from layerwatt._keras.layers import Node
from layerwatt._keras.tf_graph import GraphCall
from layerwatt._torch.patching import Function, Patch, Target

_tf: Any = importlib.import_module("tensorflow")
_MOST_SHAPES = 8  # Of one function. Reading a large graph takes seconds for each.

_Shapes = tuple[tuple[int, ...], ...]


def _size(shapes: _Shapes) -> int:
    return max(1, sum(map(math.prod, shapes)))


class _Called:
    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        self.function = function
        self.places = [at for at, one in enumerate(args) if one.dtype != _tf.resource]
        self.calls: Counter[_Shapes] = Counter()

    def add_to(self, work: GraphWork, nodes: list[Node]) -> None:
        by_size = sorted(self.calls, key=_size)
        last, most = len(by_size) - 1, _MOST_SHAPES - 1
        scaled = dict.fromkeys((by_size[last * n // most] for n in range(_MOST_SHAPES)), 0.0)
        for shapes in self.calls.keys() - scaled.keys():
            nearest = min(scaled, key=lambda one: abs(_size(one) - _size(shapes)))
            scaled[nearest] += self.calls[shapes] * _size(shapes) / _size(nearest)
        for shapes, others in scaled.items():
            call = GraphCall(self.function.graph, dict(zip(self.places, shapes, strict=True)))
            call.add_to(work, self.calls[shapes] + others, estimated=others > 0)
            call.name_layers(work, nodes)


class FunctionCalls:
    """It watches from its making until `stop()`."""

    def __init__(self) -> None:
        self._called: dict[int, _Called] = {}
        self._error: Exception | None = None
        self._stopped = False
        self._patch = Patch(Target.TF_FUNCTION_CALL, self._wrap)
        self._patch.apply()

    def stop(self) -> None:
        self._stopped = True
        self._patch.remove()

    def work(self, nodes: list[Node], session: Session) -> GraphWork:
        """That of all the calls, or none if a graph cannot be read. It lets go of the functions."""
        work = GraphWork()
        called, self._called = list(self._called.values()), {}
        try:
            if self._error is not None:
                raise self._error
            for one in called:
                one.add_to(work, nodes)
        except Exception as error:  # noqa: BLE001 - the job goes on
            session.warn("macs_graph_unread", type(error).__name__, str(error).partition("\n")[0])
            return GraphWork()
        return work

    def _wrap(self, original: Function) -> Function:
        def call(function: Any, /, *args: Any) -> Any:
            outputs = original(function, *args)
            if not self._stopped and _tf.executing_eagerly():
                self._note(function, args)
            return outputs

        return call

    def _note(self, function: Any, args: tuple[Any, ...]) -> None:
        try:
            called = self._called.get(id(function))
            if called is None:
                called = self._called[id(function)] = _Called(function, args)
            called.calls[tuple(tuple(args[at].shape) for at in called.places)] += 1
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._error = error
