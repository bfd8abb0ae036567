"""Makes a graph's kernel map, from what Inductor knows of each kernel while it generates code."""

from __future__ import annotations

import math
import weakref
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from layerwatt._torch import compat
from layerwatt._torch.compiled.kernel_map import CallSite, KernelMap, Part
from layerwatt._torch.compiled.wrapper import calls_in

_PRODUCTS = {
    "mm",
    "addmm",
    "bmm",
    "baddbmm",
    "convolution",
    "convolution_backward",
    "_int_mm",
    "_scaled_mm",
    "flex_attention",
    "flex_attention_backward",
}
# A product in a generated kernel counts as this many element-wise operations for each element.
_PRODUCT_WEIGHT = 50
_NEIGHBOURS_ASKED = 32
_LIBRARIES = ("aten.", "torch.ops.", "extern_kernels.")

Stack = dict[str, tuple[str, Any]]  # The modules around a node by their calls, outermost first.


# For a product that a rewrite has made, what was known of the product that it replaced.
_inherited: weakref.WeakKeyDictionary[Node, dict[str, Any]] = weakref.WeakKeyDictionary()


class Kernel(NamedTuple):
    name: str  # As the generated code calls it.
    is_library_call: bool
    origins: list[Node]


def _operator(target: object) -> str:
    return str(getattr(target, "__name__", "")).partition(".")[0]


def _library_operator(callee: str) -> str:
    """Such as "scatter", for `torch.ops.aten.scatter_.src`."""
    return callee.removeprefix("torch.ops.").split(".")[:2][-1].rstrip("_")


def note_rewrite(replaced: list[Node]) -> None:
    """Call it before those nodes are erased. Inductor joins a product with a later addition, such
    as a residual or another gradient, and gives the result the modules of the addition."""
    for old in filter(_is_product, replaced):
        operands = old.all_input_nodes
        for new in operands[0].users if operands else ():
            is_new = new not in replaced and new.target != old.target and _is_product(new)
            if is_new and set(operands) <= set(new.all_input_nodes):
                _inherited[new] = _inherited.get(old, old.meta)


def _own_stack(node: Node, is_backward: bool) -> tuple[Stack, bool] | None:
    """Its modules, and whether it is recomputed. Nothing if a rewrite has lost them."""
    meta = _inherited.get(node, node.meta)
    if "fwd_nn_module_stack" in meta and meta.get("partitioner_tag") != "is_forward":
        return meta["fwd_nn_module_stack"] or {}, False
    if "nn_module_stack" in meta:
        return meta["nn_module_stack"] or {}, is_backward
    is_own_code = "stack_trace" in meta and not is_backward
    return ({}, False) if is_own_code else None


def _owner(node: Node, is_backward: bool) -> tuple[str, bool]:
    """A node without modules, as one that adds gradients up, goes with its nearest input."""
    pending, seen = deque([node]), {node}
    while pending and len(seen) < _NEIGHBOURS_ASKED:
        one = pending.popleft()
        if one.op == "call_function" and (found := _own_stack(one, is_backward)):
            paths = [path for path, _ in found[0].values()]
            return paths[-1] if paths else "", found[1] and one is node
        fresh = [other for other in one.all_input_nodes if other not in seen]
        seen.update(fresh)
        pending += fresh
    return "", False


def _elements(node: Node) -> int:
    value = node.meta.get("val")
    tensors = value if isinstance(value, (list, tuple)) else [value]
    sizes = (one.shape for one in tensors if isinstance(one, torch.Tensor))
    return max((math.prod(map(compat.size_hint, shape)) for shape in sizes), default=0)


def _work(node: Node) -> float:
    """The elements that it reads or writes. A view does almost nothing."""
    if node.op != "call_function":
        return 0
    if getattr(node.target, "is_view", False) or _operator(node.target) in ("getitem", "reshape"):
        return 1e-6 * _elements(node)
    reads_part = _operator(node.target) in ("embedding", "index", "gather")
    return max(map(_elements, [node] if reads_part else [node, *node.all_input_nodes]))


def _is_product(node: Node) -> bool:
    """Whether it is a product, or the sum into which a small one was decomposed."""
    name = _operator(node.target)
    return name in _PRODUCTS or (
        name == "sum" and _operator(node.meta.get("original_aten")) in ("mm", "bmm", "addmm")
    )


def _call_site(line: int, kernel: Kernel, in_library: set[Node], is_backward: bool) -> CallSite:
    weights: dict[tuple[str, bool], float] = defaultdict(float)
    hidden = [one for one in kernel.origins if _is_product(one) and one not in in_library]
    for node in kernel.origins:
        weights[_owner(node, is_backward)] += _work(node) * (
            _PRODUCT_WEIGHT if node in hidden else 1
        )
    most = max(weights.values(), default=0)
    least = most / 1000  # A trace of work would only mark a row as split.
    parts = [Part(*owner, weight or 1) for owner, weight in weights.items() if weight >= least]
    kind = _library_operator(kernel.name) if kernel.is_library_call else "fused"
    return CallSite(line, kind, parts, bool(hidden))


def make_map(graph: Graph, is_backward: bool, kernels: list[Kernel], source: str) -> KernelMap:
    """Equal kernels share a name, so the calls of each name are matched in order."""
    types: dict[str, str] = {}
    calls: set[tuple[str, bool, str]] = set()
    working = {
        node for kernel in kernels for node in kernel.origins if _work(node) >= _elements(node)
    }
    for node in graph.nodes:
        stack, recomputes = (node.op == "call_function" and _own_stack(node, is_backward)) or (
            {},
            False,
        )
        for call, (path, kind) in stack.items():
            types[path] = getattr(kind, "__name__", str(kind).rpartition(".")[2])
            if not recomputes or node in working:
                calls.add((path, recomputes, call))
    lines, by_name = defaultdict(list), defaultdict(list)
    for line, name in calls_in(source):
        lines[name].append(line)
    for kernel in kernels:
        by_name[kernel.name].append(kernel)
    # Inductor does not tell the origins of a few library calls, such as scatters.
    for name in [one for one in lines if one not in by_name and one.startswith(_LIBRARIES)]:
        operator = _library_operator(name)
        by_name[name] = [
            Kernel(name, True, [one])
            for one in graph.nodes
            if _operator(one.target).rstrip("_") == operator
        ]
    in_library = {node for kernel in kernels if kernel.is_library_call for node in kernel.origins}
    sites = [
        _call_site(line, kernel, in_library, is_backward)
        for name, named in by_name.items()
        if len(named) == len(lines[name])
        for line, kernel in zip(lines[name], named, strict=True)
    ]
    # A call that cannot be matched is the graph's own, and not part of the kernel before it.
    sites += [
        CallSite(line, "other", [], False)
        for name, named in by_name.items()
        if len(named) != len(lines[name])
        for line in lines[name]
    ]
    counts = Counter(call[:2] for call in sorted(calls))
    return KernelMap(
        is_backward, types, [Part(*call, count) for call, count in counts.items()], sorted(sites)
    )
