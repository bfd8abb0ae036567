"""Ties the kernels of compiled graphs to one profile's layers."""

from __future__ import annotations

import enum
import sys
from collections import Counter, OrderedDict, defaultdict
from types import FrameType

from torch import nn

from layerwatt._core import ACCUMULATOR, Activity, Capture, KernelPlan, Session
from layerwatt._torch import compat
from layerwatt._torch.capture.layers import Layers
from layerwatt._torch.compiled import paths
from layerwatt._torch.compiled.kernel_map import KernelMap
from layerwatt._torch.compiled.paths import Scopes

_PROFILER = Activity.PROFILER  # Looking up an enum's member is slow.
_IN_FUNCTION = -1
_NODES_KEPT = 16_384
_MOST_BINDINGS = 4096


class Unmapped(enum.IntEnum):
    """Why a graph is one row, in the order of the warning's choices."""

    NO_MAP = 0
    CPP_WRAPPER = 1
    REPLAYED = 2
    OLD_TORCH = 3
    NO_MODULES = 4


class Graph:
    """A compiled graph whose kernels are marked."""

    def __init__(self, kernel_map: KernelMap) -> None:
        self.map = kernel_map
        self.variables = paths.variables_in(kernel_map.types)
        self.local_names = [name for scope, name in self.variables if scope == "L"]


def _modules_in_reach(frame: FrameType) -> list[nn.Module]:
    code = frame.f_code
    values = [
        *compat.locals_of(frame, code.co_varnames + code.co_freevars).values(),
        *map(frame.f_globals.get, code.co_names),
    ]
    return list({id(one): one for one in values if isinstance(one, nn.Module)}.values())


class _Binding:
    """The layers that a graph's paths stand for. One graph may serve many equal blocks."""

    def __init__(self, layers: dict[str, int], owner: int, is_complete: bool) -> None:
        self.layers = layers
        self.owner = owner
        self.is_complete = is_complete
        self.plans: dict[Graph, KernelPlan] = {}

    def layer(self, path: str) -> int:
        """A module that is no layer, as a loss may be, is part of the one around it."""
        while path and path not in self.layers:
            path = path.rpartition(".")[0]
        return self.layers.get(path, self.owner)


class CompiledGraphs:
    def __init__(self, session: Session, capture: Capture, layers: Layers) -> None:
        self.session = session
        self.capture = capture
        self._layers = layers
        self._bindings: dict[tuple[object, ...], _Binding] = {}
        self._by_node: OrderedDict[int, _Binding] = OrderedDict()  # For the backward graphs.
        self._kernels: dict[tuple[object, ...], int] = {}

    def plan(self, graph: Graph | Unmapped | Exception, inputs: list[object]) -> KernelPlan | None:
        """What to time in a graph that is about to run. Without a plan it is part of its caller."""
        owner = self.capture.graph_owner()
        found: KernelPlan | Graph | Unmapped | Exception | None = graph
        if isinstance(graph, Graph) and owner is not None:
            try:
                self.capture.enter(_PROFILER, id(inputs))
                found = self._plan(graph, owner, inputs)
            except Exception as error:  # noqa: BLE001 - the job goes on
                found = error
            finally:
                self.capture.leave(id(inputs))
        self.capture.note_generated_kernels(isinstance(found, KernelPlan))
        if owner is not None and isinstance(found, Exception):
            self.session.warn("compiled_map_failed", type(found).__name__)
        elif owner is not None and isinstance(found, Unmapped):
            self.session.warn("compiled_unmapped", int(found))
        return found if isinstance(found, KernelPlan) else None

    def _plan(self, graph: Graph, owner: int, inputs: list[object]) -> KernelPlan | Unmapped | None:
        binding = (
            self._bind_backward() if graph.map.is_backward else self._bind(graph, owner, inputs)
        )
        if binding is None:  # Its forward graph had no plan, and has said why.
            return None
        if not binding.is_complete:
            return Unmapped.NO_MODULES if owner != _IN_FUNCTION else None
        if graph not in binding.plans:
            binding.plans[graph] = self._define_kernels(graph.map, binding)
        return binding.plans[graph]

    def _bind_backward(self) -> _Binding | None:
        node = compat.running_node()
        return None if node is None else self._by_node.get(node)

    def _bind(self, graph: Graph, owner: int, inputs: list[object]) -> _Binding | None:
        scopes: Scopes = {"L": {}, "G": {}}
        others: list[nn.Module] = []
        if graph.variables and (frame := compat.compiled_frame(sys._getframe())):
            scopes = {"L": compat.locals_of(frame, graph.local_names), "G": frame.f_globals}
            if any(name not in scopes[scope] for scope, name in graph.variables):
                others = _modules_in_reach(frame)
        roots = [*(scopes[scope].get(name) for scope, name in graph.variables), *others]
        key = (graph, owner, *map(self._identity, roots))
        binding = self._bindings.get(key)
        if binding is None:
            if len(self._bindings) >= _MOST_BINDINGS:
                self._bindings.clear()
            binding = self._bindings[key] = self._find_layers(graph, owner, scopes, roots, inputs)
        if compat.next_sequence is not None and compat.in_custom_function():
            # The node that will run the backward graph was made just before this call.
            self._by_node[compat.next_sequence() - 1] = binding
            if len(self._by_node) > _NODES_KEPT:
                self._by_node.popitem(last=False)
        return binding

    def _identity(self, root: object) -> object:
        """Equal for variables that lead to the same modules. A list may be new in each call."""
        if isinstance(root, nn.Module):
            return id(root), self._layers.layer_of(root, False)
        if isinstance(root, (list, tuple, dict)):
            items = root.values() if isinstance(root, dict) else root
            return tuple(id(one) for one in items if isinstance(one, nn.Module))
        return id(getattr(root, "__self__", root))

    def _find_layers(
        self, graph: Graph, owner: int, scopes: Scopes, roots: list[object], inputs: list[object]
    ) -> _Binding:
        in_reach = [one for one in roots if isinstance(one, nn.Module)]
        modules = paths.find_modules(graph.map.types, scopes, in_reach, inputs)
        # A compiled method of a model calls its children, and not the model.
        for root in in_reach if owner == _IN_FUNCTION and modules else ():
            self._layers.layer_of(root, True)
        layers = {
            path: layer
            for path, module in modules.items()
            if (layer := self._layers.layer_of(module, owner == _IN_FUNCTION)) is not None
        }
        if compat.in_custom_function():  # The graph has a backward pass.
            with compat.no_modes():
                for weight, path in paths.first_users({path: modules[path] for path in layers}):
                    kernel = self._kernel(ACCUMULATOR, ACCUMULATOR, [(layers[path], 1.0, 0, False)])
                    self.capture.set_accumulator(compat.tensor_address(weight), kernel)
        return _Binding(layers, owner, bool(modules) or not graph.map.types)

    def _kernel(self, name: str, kind: str, shares: list[tuple[int, float, int, bool]]) -> int:
        """A graph that is compiled again, as for a new shape, keeps the ids of equal kernels."""
        key = (name, *((layer, round(share, 2), *rest) for layer, share, *rest in shares))
        if key not in self._kernels:
            self._kernels[key] = self._layers.add_kernel(name, kind, shares)
        return self._kernels[key]

    def _define_kernels(self, kernel_map: KernelMap, binding: _Binding) -> KernelPlan:
        # The open layer's call has its own span. The others are counted with the first kernel.
        calls = [
            (binding.layers[path], 0.0, int(count), recomputes)
            for path, recomputes, count in kernel_map.calls
            if binding.layers.get(path, binding.owner) != binding.owner
        ]
        seen: Counter[object] = Counter()
        plan: list[tuple[int, bool, bool] | None] = []
        for site in kernel_map.sites:
            weights: dict[tuple[int, bool], float] = defaultdict(float)
            for path, recomputes, weight in site.parts:
                weights[binding.layer(path), recomputes] += weight
            largest = max(weights, key=weights.__getitem__, default=(_IN_FUNCTION, False))
            if largest[0] == _IN_FUNCTION:
                plan.append(None)
                continue
            weights = {key: weight for key, weight in weights.items() if key[0] != _IN_FUNCTION}
            whole = sum(weights.values())
            shares = [
                (layer, weight / whole, 0, again) for (layer, again), weight in weights.items()
            ]
            shares, calls = shares + calls, []
            seen[largest[0], site.kind] += 1
            name = f"{site.kind}({seen[largest[0], site.kind]})"
            kernel = self._kernel(name, site.kind, shares)
            plan.append((kernel, kernel_map.is_backward, site.hides_products))
        return KernelPlan(self.capture, plan)
