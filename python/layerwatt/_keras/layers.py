"""A Keras model as a tree of layers. The private names of Keras's layers are read only here."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from layerwatt._core import Session
from layerwatt._text import plain_text


class Node(NamedTuple):
    layer: Any
    parent: int | None  # An index into the list of nodes.
    names: tuple[str, ...]  # Those of its ancestors, and then its own.


def is_layer(value: object) -> bool:
    layers = getattr(sys.modules.get("keras"), "layers", None)
    return isinstance(value, getattr(layers, "Layer", ()))


def backend() -> str:
    return str(sys.modules["keras"].backend.backend())


def has_made_layers() -> bool:
    """Keras numbers the names that it gives, so it keeps a table of them."""
    state = getattr(
        sys.modules.get("keras.src.backend.common.global_state"), "GLOBAL_STATE_TRACKER", None
    )
    return bool(getattr(state, "object_name_uids", None))


def sublayers(layer: Any) -> list[Any]:
    flatten = getattr(layer, "_flatten_layers", None)  # Only a Model has `layers`.
    found = flatten(include_self=False, recursive=False) if flatten else layer.layers
    return [one for one in found if type(one).__name__ != "InputLayer"]


def named_submodules(layer: Any, known: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """torch knows only some of a layer's sublayers, and takes its weights for another one."""
    wrapped = [one for one in known if one[0] != "_torch_params" and not is_layer(one[1])]
    return [(one.name, one) for one in sublayers(layer)] + wrapped


def own_variables(layer: Any) -> list[Any]:
    """Its weights, trainable or not, without those of its sublayers."""
    state = vars(layer)
    return [*state.get("_trainable_variables", ()), *state.get("_non_trainable_variables", ())]


def stored_value(variable: Any) -> Any:
    """The backend's own tensor or variable, which `value` may cast. None before it is made."""
    return getattr(variable, "_value", None)


def layer_tree(models: Iterable[Any]) -> list[Node]:
    """Each parent comes before its children. A layer that several share is listed once."""
    nodes: list[Node] = []
    seen: set[int] = set()

    def visit(layer: Any, parent: int | None, outer: tuple[str, ...]) -> None:
        if id(layer) in seen:
            return
        seen.add(id(layer))
        number, names = len(nodes), (*outer, plain_text(layer.name))
        nodes.append(Node(layer, parent, names))
        for child in sublayers(layer):
            visit(child, number, names)

    for model in models:
        visit(model, None, ())
    return nodes


def describe(nodes: list[Node], session: Session) -> None:
    for number, (layer, parent, names) in enumerate(nodes):
        params = int(layer.count_params()) if layer.built else None
        session.define(number, parent, names[-1], type(layer).__name__, params, "")
