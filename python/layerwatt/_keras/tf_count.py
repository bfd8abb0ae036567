"""Implements `count()` for a Keras model on TensorFlow: it traces one call, and runs nothing."""

from __future__ import annotations

import importlib
import math
from typing import Any

from layerwatt import _core
from layerwatt._keras.layers import layer_tree
from layerwatt._keras.tf_graph import GraphCall

_tf: Any = importlib.import_module("tensorflow")


def inputs_of_shapes(model: Any, shapes: list[Any]) -> tuple[Any, ...]:
    """A model with named inputs takes them together, in their own types."""
    known = getattr(model, "inputs", None) or ()
    if len(known) != len(shapes):
        return tuple(_tf.TensorSpec(shape, model.compute_dtype) for shape in shapes)
    specs = [_tf.TensorSpec(shape, one.dtype) for shape, one in zip(shapes, known, strict=True)]
    return (specs if len(specs) > 1 else specs[0],)


def _bytes(variables: list[Any]) -> int:
    return sum(math.prod(one.shape) * _tf.as_dtype(one.dtype).size for one in variables)


def count_call(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], backward: bool
) -> _core.Counts:
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not backward:
            return model(*args, **kwargs)
        with _tf.GradientTape() as tape:
            outputs = model(*args, **kwargs)
        tensors = filter(_tf.is_tensor, _tf.nest.flatten(outputs))
        roots = [one for one in tensors if one.dtype.is_floating]
        return outputs, tape.gradient(roots, [one.value for one in model.trainable_weights])

    nodes = layer_tree([model])
    graph_call = GraphCall(_tf.function(call).get_concrete_function(args, kwargs).graph, {})
    work = _core.GraphWork()
    graph_call.add_to(work, 1)
    graph_call.name_layers(work, nodes)
    layers = [
        (
            parent,
            names[-1],
            type(layer).__name__,
            sum(math.prod(one.shape) for one in layer.weights),
            _bytes(layer.weights),
            _bytes(layer.trainable_weights),
        )
        for layer, parent, names in nodes
    ]
    return work.count(layers, backward)
