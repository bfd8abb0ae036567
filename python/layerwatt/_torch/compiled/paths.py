"""Finds the modules that Dynamo means by paths such as `L['self'].blocks.0.mlp`."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable
from typing import Any

from torch import nn

Scopes = dict[str, Any]  # A frame's local ("L") and global ("G") variables.

_VARIABLE = re.compile(r"\b([LG])\['([^']+)'\]")
_NUMBERED = re.compile(r"\.(\d\w*)")
_CALLS: dict[str, Any] = {"getattr": getattr, "slice": slice, "list": list, "tuple": tuple}


def variables_in(paths: Iterable[str]) -> list[tuple[str, str]]:
    """The local ("L") and global ("G") variables that the paths start from."""
    return sorted({found for path in paths for found in _VARIABLE.findall(path)})


def _evaluate(node: ast.expr, scopes: dict[str, Any]) -> Any:
    """Only look-ups. A path comes from a file in the cache, so it is never run as code."""
    value = functools.partial(_evaluate, scopes=scopes)
    match node:
        case ast.Name(id=name):
            return scopes[name]
        case ast.Attribute(value=owner, attr=name):
            return getattr(value(owner), name)
        case ast.Subscript(value=owner, slice=index):
            return value(owner)[value(index)]
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _CALLS[name](*map(value, arguments))
    return ast.literal_eval(node)


def _module_at(path: str, scopes: Scopes) -> nn.Module | None:
    try:
        found = _evaluate(
            ast.parse(_NUMBERED.sub(r"._modules['\1']", path), mode="eval").body, scopes
        )
    except Exception:  # noqa: BLE001 - its work then goes to the module around it
        return None
    return found if isinstance(found, nn.Module) else None


def _is_inside(path: str, other: str) -> bool:
    return path.startswith((f"{other}.", f"{other}["))


def find_modules(
    types: dict[str, str], scopes: Scopes, in_reach: list[nn.Module], inputs: list[object]
) -> dict[str, nn.Module]:
    """The module that each path stands for in this call of a graph. `types` has parents first.

    Equal code has one map, which may have been made for other modules, or under other names. The
    weights among the graph's inputs then tell which are meant.
    """
    found = {path: _module_at(path, scopes) for path in types}
    named = {
        path: one
        for path, one in found.items()
        if one is not None and type(one).__name__ == types[path]
    }
    places = {id(one): place for place, one in enumerate(inputs)}

    def first_use(module: nn.Module) -> int | None:
        return min(
            (places[id(one)] for one in module.parameters() if id(one) in places), default=None
        )

    def fits(module: nn.Module | None, path: str) -> bool:
        if module is None or type(module).__name__ != types[path]:
            return False
        return next(module.parameters(), None) is None or first_use(module) is not None

    if all(fits(one, path) for path, one in found.items()):
        return named
    uses = {one: first_use(one) for root in in_reach for one in root.modules()}
    used = sorted((one for one in uses if uses[one] is not None), key=lambda one: uses[one] or 0)
    by_weights: dict[str, nn.Module] = {}
    for top in (path for path in types if not any(_is_inside(path, other) for other in types)):
        inside = [path for path in types if path == top or _is_inside(path, top)]
        for candidate in (one for one in used if type(one).__name__ == types[top]):
            tried = {
                path: _module_at("top" + path.removeprefix(top), {"top": candidate})
                for path in inside
            }
            if all(fits(one, path) for path, one in tried.items()):
                by_weights |= {path: one for path, one in tried.items() if one is not None}
                taken = set(candidate.modules())
                used = [one for one in used if one not in taken]
                break
    # Sharded or frozen weights are not among the inputs, and tell nothing.
    is_other_code = by_weights and any(
        named.get(path) is not one for path, one in by_weights.items()
    )
    return by_weights if is_other_code else named


def first_users(modules: dict[str, nn.Module]) -> list[tuple[nn.Parameter, str]]:
    """Each trained parameter, with the innermost of the first modules to be called that hold it."""
    users: dict[int, tuple[nn.Parameter, str]] = {}
    for path, module in modules.items():
        for one in nn.Module.parameters(module):
            if one.requires_grad and (id(one) not in users or _is_inside(path, users[id(one)][1])):
                users[id(one)] = one, path
    return list(users.values())
