"""A model's modules as the tree of layers that `profile`, `count` and `isolate` all report.

Wrappers that compile a module or run it in parallel are left out. A module that is reached by
several paths is a layer at the first, and at the others only adds its weights to the parent.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from torch import nn

from layerwatt._keras import layers as keras
from layerwatt._text import plain_text
from layerwatt._torch import compat


class Node(NamedTuple):
    module: nn.Module
    outer: nn.Module  # The module in its wrappers, if it has any.
    parent: int | None  # An index into the list of nodes.
    name: str  # Within its parent.
    path: str  # Dotted, from the root.
    shared: list[nn.Module]  # The modules below it whose rows are elsewhere, or that have none.


def type_name(module: nn.Module) -> str:
    if compat.is_scripted(module):
        return str(getattr(module, "original_name", type(module).__name__))
    return plain_text(compat.bare_type(module).__name__)


def unwrap(module: nn.Module) -> tuple[nn.Module, bool]:
    """The module without its wrappers, and whether one of them compiles it."""
    compiled = False
    while (inside := compat.wrapped_inside(module)) is not None:
        compiled = compiled or compat.compiled_inside(module) is not None
        module = inside
    return module, compiled


def _named_children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    children = list(nn.Module.named_children(module))
    return keras.named_submodules(module, children) if keras.is_layer(module) else children


def _add_subtree(module: nn.Module, into: list[nn.Module], visited: set[int]) -> None:
    if id(module) not in visited:
        visited.add(id(module))
        into.append(module)
        for _, child in _named_children(module):
            _add_subtree(unwrap(child)[0], into, visited)


def layer_tree(root: nn.Module, excluded: Container[int] = ()) -> list[Node]:
    """Each parent comes before its children. Modules whose ids are `excluded` are not layers."""
    nodes: list[Node] = []
    seen: set[int] = set()
    pending: list[tuple[nn.Module, int | None, str, tuple[int, ...]]] = [(root, None, "", ())]
    while pending:
        outer, parent, name, ancestors = pending.pop()
        module, _ = unwrap(outer)
        if id(module) in seen or id(module) in excluded:
            if parent is not None:  # A link back to an ancestor adds nothing.
                _add_subtree(module, nodes[parent].shared, set(ancestors))
            continue
        seen.add(id(module))
        for child_name, child in reversed(_named_children(module)):
            pending.append((child, len(nodes), plain_text(child_name), (*ancestors, id(module))))
        path = f"{nodes[parent].path}.{name}" if parent else name
        nodes.append(Node(module, outer, parent, name, path, []))
    return nodes
