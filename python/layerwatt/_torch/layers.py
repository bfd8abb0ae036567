"""Which modules are layers, and under what names. Nothing is stored on a module."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from typing import NamedTuple

from torch import nn

from layerwatt._core import Capture, Role, Session
from layerwatt._text import plain_text
from layerwatt._torch import private


class _Place(NamedTuple):
    parent: int | None
    name: str
    type: str


def type_name(module: nn.Module) -> str:
    if private.is_scripted(module):
        return str(getattr(module, "original_name", type(module).__name__))
    return plain_text(private.bare_type(module).__name__)


def _count_parameters(module: nn.Module) -> int | None:
    parameters = list(nn.Module.parameters(module))
    if any(nn.parameter.is_lazy(one) for one in parameters):
        return None
    return sum(one.numel() for one in parameters)


class Layers:
    """Gives layer ids to the model's modules, or with no model to those that are called."""

    def __init__(self, session: Session, capture: Capture, model: nn.Module | None) -> None:
        self._session = session
        self._capture = capture
        self._discovering = model is None
        self._lock = threading.RLock()
        self._watched: dict[int, weakref.ref[nn.Module]] = {}
        self._ids: dict[int, int] = {}  # By id() of the module.
        self._places: dict[int, _Place] = {}
        self._families: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._by_place: dict[_Place, int] = {}
        self._roots: dict[int, weakref.ref[nn.Module]] = {}
        self._compiled: set[int] = set()
        self._losses: set[int] = set()
        self._misses: Counter[type] = Counter()
        self._flattened: dict[int, dict[str, int]] = {}  # Sizes by id() of the module, and name.

    def add_loss(self, loss: nn.Module) -> None:
        self._losses.add(id(loss))
        self._bind(loss, Role.CRITERION)

    def add_root(self, root: nn.Module) -> None:
        with self._lock:
            self._note_flattened(root)
            layer = self._visit(root, None, "", set())
            if layer is not None:
                self._roots[layer] = weakref.ref(self._unwrap(root)[0])

    def roots(self) -> list[nn.Module]:
        return [root for ref in list(self._roots.values()) if (root := ref()) is not None]

    def find(self, module: nn.Module) -> tuple[nn.Module, int | None]:
        """The module behind any wrapper or replica, and its layer."""
        if id(module) not in self._ids or private.is_replica(module):
            module, _ = self._unwrap(module)
            if private.is_replica(module):
                module = self._families.get(private.family(module), module)
        return module, self._ids.get(id(module))

    def parents(self) -> list[int | None]:
        with self._lock:
            return [self._places[layer].parent for layer in range(len(self._places))]

    def outline(self, model: nn.Module) -> list[tuple[str, int]]:
        bare, _ = self._unwrap(model)
        named = [*nn.Module.named_children(bare), (type_name(bare), bare)]
        ids = [(name, self._ids.get(id(self._unwrap(module)[0]))) for name, module in named]
        return [(plain_text(name), layer) for name, layer in ids if layer is not None]

    def refresh(self) -> None:
        """Takes in modules that were added, and lazy parameters that now have a size."""
        with self._lock:
            for root in self.roots():
                self._note_flattened(root)
                self._visit(root, None, "", set())

    def resolve(self, module: nn.Module, nested: bool) -> None:
        """Binds a module at its first call. `nested` means in a layer, the input or the loss."""
        with self._lock:
            bare, compiled = self._unwrap(module)
            if bare is not module:
                self._note_flattened(module)
            if private.is_replica(bare):
                bare = self._families.get(private.family(bare), bare)
            if id(bare) not in self._ids:
                self._look_for_newcomer(bare)
            layer = self._ids.get(id(bare))
            if layer is not None:
                self._bind_layer(module, layer)
                if compiled:
                    self.refresh()
            elif nested:
                self._bind(module, Role.GUEST)
            elif private.is_loss(bare) or id(bare) in self._losses:
                self._bind(module, Role.LOSS)
            elif self._discovering and not self._is_view(bare):
                self.add_root(module)
            else:
                self._bind(module, Role.FOREIGN)

    def ignore(self, module: nn.Module) -> None:
        self._bind(module, Role.FOREIGN)

    def close(self) -> None:
        self._watched.clear()

    def _note_flattened(self, root: nn.Module) -> None:
        for wrapper in nn.Module.modules(root):
            for module, name, shape, _ in private.flattened_by(wrapper):
                self._flattened.setdefault(id(module), {})[name] = shape.numel()

    def _count_whole(self, module: nn.Module) -> int:
        """The parameters as they were before FSDP flattened and sharded them."""
        total = 0
        for one in nn.Module.modules(module):
            own = nn.Module.named_parameters(one, recurse=False)
            sizes = {name: it.numel() for name, it in own if name != private.FLAT_PARAMETER}
            total += sum((sizes | self._flattened.get(id(one), {})).values())
        return total

    def _is_view(self, module: nn.Module) -> bool:
        """Whether it only regroups the layers of a known model, as `model[:2]` does."""
        layers = [self._ids.get(id(child)) for child in nn.Module.children(module)]
        inner = [layer is not None and self._places[layer].parent is not None for layer in layers]
        return private.is_replica(module) or (bool(inner) and all(inner))

    def _look_for_newcomer(self, module: nn.Module) -> None:
        # Some models make a throw-away module in every pass, so each miss halves the rate of looks.
        self._misses[type(module)] += 1
        if self._misses[type(module)].bit_count() == 1:
            self.refresh()
        if id(module) in self._ids:
            del self._misses[type(module)]

    @staticmethod
    def _unwrap(module: nn.Module) -> tuple[nn.Module, bool]:
        """The bare module, and whether a wrapper compiles it."""
        compiled = False
        while (inside := private.wrapped_inside(module)) is not None:
            compiled = compiled or private.compiled_inside(module) is not None
            module = inside
        return module, compiled

    def _visit(self, given: nn.Module, parent: int | None, name: str, seen: set[int]) -> int | None:
        module, _ = self._unwrap(given)
        if id(module) in seen or id(module) in self._losses:
            return None
        seen.add(id(module))
        place = _Place(parent, plain_text(name), type_name(module))
        children = list(nn.Module.named_children(module))
        params = self._count_whole(module) if self._flattened else _count_parameters(module)

        layer = self._ids.get(id(module))
        # A replacement carries on its forerunner's row, and so do throw-away top-level modules.
        shares_row = parent is not None or (params == 0 and not children)
        if layer is None and shares_row:
            layer = self._by_place.get(place)
        if layer is None:
            layer = len(self._places)
        elif self._places[layer].parent is not None:
            place = self._places[layer]  # A module that two models share stays with the first.
        if shares_row:
            self._by_place[place] = layer
        if parent is not None:
            self._roots.pop(layer, None)

        self._ids[id(module)] = layer
        self._places[layer] = place
        self._families[private.family(module)] = module
        self._bind_layer(given, layer)
        self._session.define(layer, *place, params, self._region(module, layer))
        for child_name, child in children:
            self._visit(child, layer, child_name, seen)
        return layer

    def _region(self, module: nn.Module, layer: int) -> str:
        if layer in self._compiled or private.is_compiled_in_place(module):
            return "compiled"
        if private.is_scripted(module):
            return "scripted"
        return "fused" if isinstance(module, nn.TransformerEncoderLayer) else ""

    def _bind_layer(self, module: nn.Module, layer: int) -> None:
        bare, compiled = self._unwrap(module)
        if compiled:
            self._compiled.add(layer)
        self._bind(bare, Role.LAYER, layer)
        if module is not bare:
            wraps = private.compiled_inside(module) is not None
            self._bind(module, Role.WRAPPER if wraps else Role.FOREIGN, layer)

    def _bind(self, module: nn.Module, role: Role, layer: int = 0) -> None:
        address = id(module)
        if address not in self._watched:

            @private.never_compile
            def forget(_: object) -> None:  # Its address may go to another module.
                self._capture.unbind(address)
                self._watched.pop(address, None)
                self._losses.discard(address)
                self._ids.pop(address, None)
                self._flattened.pop(address, None)

            self._watched[address] = weakref.ref(module, forget)
        self._capture.bind(address, role, layer)
