"""Lists the operators of a TensorFlow graph, with the shapes that they have in one call.

A graph often leaves sizes open, such as the batch's. So its operators are copied onto inputs of the
call's shapes, with the functions that it calls written out, and TensorFlow infers the rest. Nothing
is run.
"""

from __future__ import annotations

import importlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from layerwatt._core import GraphWork
from layerwatt._keras.layers import Node, own_variables, stored_value

_tf: Any = importlib.import_module("tensorflow")
_tensor_util: Any = importlib.import_module("tensorflow.python.framework.tensor_util")

Shape = Sequence[int]


class _Operator(NamedTuple):
    path: str
    type: str
    inputs: list[list[int] | None]
    outputs: list[list[int] | None]
    transposes_first: bool
    equation: str
    runs: float | None  # In one call, or None if that depends on the data.


class _TensorList(NamedTuple):
    length: int | None
    element: Any  # A tensor that stands for each of its elements, or None.


def _function(op: Any, name: str) -> Any:
    return op.graph._get_function(name).graph


def _known_shapes(tensors: Iterable[Any]) -> list[list[int] | None]:
    return [one.shape.as_list() if one.shape.is_fully_defined() else None for one in tensors]


def _stand_in(tensor: Any, shape: Any = None) -> Any:
    """A tensor of the same type whose value is unknown."""
    return _tf.compat.v1.placeholder(tensor.dtype, tensor.shape if shape is None else shape)


def _whole_number(tensor: Any) -> int | None:
    value = _tensor_util.try_evaluate_constant(tensor) if tensor.dtype.is_integer else None
    return None if value is None or value.size != 1 else int(value.item())


def _source(tensor: Any) -> Any:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def _needed(graph: Any, wanted: Iterable[int]) -> dict[Any, set[int]]:
    """The operators that run for those outputs, in order, each with its outputs that are read.

    TensorFlow drops the others, such as the gradient of the model's input.
    """
    results = [graph.outputs[index] for index in wanted]
    order: dict[Any, set[int]] = {}
    pending = [(op, False) for op in (*graph.control_outputs, *(one.op for one in results))]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            order.setdefault(op, set())
        elif op not in order:
            pending.append((op, True))
            pending += ((one, False) for one in (*op.control_inputs, *(t.op for t in op.inputs)))
    for tensor in (*results, *(one for op in order for one in op.inputs)):
        order[tensor.op].add(tensor.value_index)
    return order


def _iterations(condition: Any, body: Any, inputs: list[Any]) -> int | None:
    """Known if the loop only counts up by one to fixed limits, as a recurrent layer's does."""
    places = {one.ref(): index for index, one in enumerate(condition.inputs)}
    counts = []
    for op in _needed(condition, [0]):
        if op.type in ("Placeholder", "Const", "Identity", "LogicalAnd", "NoOp"):
            continue
        if op.type != "Less" or (counter := places.get(op.inputs[0].ref())) is None:
            return None
        step = _source(body.outputs[counter]).op
        if step.type != "AddV2" or _source(step.inputs[0]) is not body.inputs[counter]:
            return None
        limit = op.inputs[1]
        if (place := places.get(limit.ref())) is not None:
            if _source(body.outputs[place]) is not body.inputs[place]:
                return None
            limit = inputs[place]
        first, last = _whole_number(inputs[counter]), _whole_number(limit)
        if first is None or last is None or _whole_number(step.inputs[1]) != 1:
            return None
        counts.append(max(last - first, 0))
    return min(counts, default=None)


class GraphCall:
    """One call of a graph. `shapes` has those of its inputs, by position."""

    def __init__(self, graph: Any, shapes: dict[int, Shape]) -> None:
        self._operators: list[_Operator] = []
        self._lists: dict[Any, _TensorList] = {}
        self._reads: list[tuple[str, int]] = []  # An operator's path, and the id of its handle.
        with _tf.Graph().as_default():
            inputs = [_stand_in(one, shapes.get(at)) for at, one in enumerate(graph.inputs)]
            handles = {inner.ref(): id(outer) for outer, inner in graph.captures}
            self._handles = {
                copy.ref(): handles.get(one.ref(), 0)
                for one, copy in zip(graph.inputs, inputs, strict=True)
            }
            self._copy(graph, inputs, range(len(graph.outputs)), "", 1)

    def add_to(self, work: GraphWork, calls: float, estimated: bool = False) -> None:
        for one in self._operators:
            work.add_operator(*one[:6], None if one.runs is None else one.runs * calls, estimated)

    def name_layers(self, work: GraphWork, nodes: list[Node]) -> None:
        """Tells which layer each numbered scope is, by the weights that are read in it."""
        owners = {
            id(getattr(stored_value(variable), "handle", variable)): node.names
            for node in nodes
            for variable in own_variables(node.layer)
        }
        found: dict[str, set[str]] = defaultdict(set)
        for path, handle in self._reads:
            scopes = path.split("/")[:-1]
            places = iter(range(len(scopes)))
            for depth, name in enumerate(owners.get(handle, ())):
                pattern = re.escape(name) + r"(_\d+)?"
                at = next((at for at in places if re.fullmatch(pattern, scopes[at])), None)
                if at is not None:
                    found[f"{scopes[at - 1]}/{scopes[at]}" if depth else scopes[at]].add(name)
        for scope, (name, *others) in found.items():
            if not others and scope.rpartition("/")[2] != name:
                work.name_layer(scope, name)

    def _copy(
        self, graph: Any, inputs: list[Any], wanted: Iterable[int], scope: str, runs: float | None
    ) -> list[Any]:
        """Gives the copies of the graph's outputs."""
        copies = {one.ref(): copy for one, copy in zip(graph.inputs, inputs, strict=False)}
        for op, read in _needed(graph, wanted).items():
            if op.type == "NoOp" or (op.outputs and op.outputs[0].ref() in copies):
                continue
            given = [copies[one.ref()] for one in op.inputs]
            path = scope + op.name
            if op.type.endswith("PartitionedCall"):
                called = _function(op, op.get_attr("f").name)
                outputs = self._copy(called, given, read, path + "/", runs)
            elif op.type in ("While", "StatelessWhile"):
                outputs = self._copy_loop(op, given, read, path + "/", runs)
            elif op.type in ("If", "StatelessIf", "Case", "StatelessCase"):
                outputs = self._copy_branches(op, given, read, path + "/")
            else:
                outputs = self._copy_operator(op, given, path, runs)
            copies.update(zip((one.ref() for one in op.outputs), outputs, strict=False))
        return [
            copies[one.ref()] if one.ref() in copies else _stand_in(one) for one in graph.outputs
        ]

    def _copy_operator(
        self, op: Any, inputs: list[Any], path: str, runs: float | None
    ) -> list[Any]:
        if op.type in ("Identity", "IdentityN"):
            return inputs
        node = op.node_def
        attributes = {key: node.attr[key] for key in node.attr if not key.startswith("_")}
        types = [one.dtype for one in op.outputs]
        graph = _tf.compat.v1.get_default_graph()
        outputs = list(graph.create_op(op.type, inputs, types, attrs=attributes).outputs)
        for one, copy in zip(op.outputs, outputs, strict=True):
            if not copy.shape.is_fully_defined():
                copy.set_shape(one.shape)
        if op.type.startswith("TensorList"):
            self._follow_list(op.type, inputs, outputs)
        if op.type in ("ReadVariableOp", "ResourceGather"):
            self._reads.append((path, self._handles.get(inputs[0].ref(), 0)))
        transposes = any(
            key in attributes and attributes[key].b for key in ("transpose_a", "adj_x")
        )
        equation = attributes["equation"].s.decode() if "equation" in attributes else ""
        shapes = _known_shapes(inputs), _known_shapes(outputs)
        self._operators.append(_Operator(path, op.type, *shapes, transposes, equation, runs))
        return outputs

    def _follow_list(self, kind: str, inputs: list[Any], outputs: list[Any]) -> None:
        """Loops keep their sequences in lists, through which TensorFlow does not infer shapes."""
        length, element = self._lists.get(inputs[0].ref(), (None, None))
        if kind == "TensorListFromTensor" and inputs[0].shape.rank:
            length, element = inputs[0].shape[0], _stand_in(inputs[0], inputs[0].shape[1:])
        elif kind == "TensorListReserve":
            length = _whole_number(inputs[1])
        elif kind in ("TensorListPushBack", "TensorListSetItem"):
            element = inputs[-1]
        elif element is not None and kind in ("TensorListPopBack", "TensorListGetItem"):
            outputs[-1] = element
        elif element is not None and kind == "TensorListStack":
            outputs[0].set_shape(_tf.TensorShape([length]).concatenate(element.shape))
        if outputs[0].dtype == _tf.variant:
            self._lists[outputs[0].ref()] = _TensorList(length, element)

    def _copy_loop(
        self, op: Any, inputs: list[Any], read: Collection[int], scope: str, runs: float | None
    ) -> list[Any]:
        body = _function(op, op.get_attr("body").name)
        count = _iterations(_function(op, op.get_attr("cond").name), body, inputs)
        runs = None if runs is None or count is None else runs * count
        wanted: set[int] = set()
        more = set(read)
        while True:  # What an iteration reads, the one before must give.
            wanted |= more
            needed = _needed(body, wanted)
            more = {at for at, one in enumerate(body.inputs) if one.op in needed} - wanted
            if not more:
                break
        changing = [
            at
            for at, one in enumerate(body.inputs)
            if one.dtype != _tf.variant and _source(body.outputs[at]) is not one
        ]
        start, known = list(inputs), len(self._operators)
        for at in changing:
            start[at] = _stand_in(inputs[at])
        outputs = self._copy(body, start, wanted, scope, runs)
        grows = [at for at in changing if not outputs[at].shape.is_compatible_with(start[at].shape)]
        if grows:  # The first iteration does not stand for the others.
            del self._operators[known:]
            for at in changing:
                start[at] = _stand_in(body.inputs[at])
            outputs = self._copy(body, start, wanted, scope, runs)
        for at in changing:
            outputs[at] = start[at]
        if count is not None:
            outputs[0] = _tf.constant(count, inputs[0].dtype)  # The gradient's loop reads it.
        return outputs

    def _copy_branches(
        self, op: Any, inputs: list[Any], read: Collection[int], scope: str
    ) -> list[Any]:
        if op.type.endswith("If"):
            branches = [op.get_attr("then_branch"), op.get_attr("else_branch")]
        else:
            branches = op.get_attr("branches")
        results = [
            self._copy(_function(op, one.name), inputs[1:], read, scope, None) for one in branches
        ]
        return [
            _stand_in(one, first.shape.most_specific_common_supertype([t.shape for t in rest]))
            for one, first, *rest in zip(op.outputs, *results, strict=False)
        ]
