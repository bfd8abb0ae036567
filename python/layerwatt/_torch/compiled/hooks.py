"""The wrappers around Inductor: they map its kernels as it compiles, and time them as they run."""

from __future__ import annotations

import contextlib
import importlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

from layerwatt._core import Activity, GraphCall, KernelPlan, mark_kernel
from layerwatt._torch import compat
from layerwatt._torch.compiled import kernel_map
from layerwatt._torch.compiled.graphs import CompiledGraphs, Graph, Unmapped
from layerwatt._torch.compiled.origins import Kernel, make_map, note_rewrite
from layerwatt._torch.compiled.wrapper import MarkedModule
from layerwatt._torch.patching import Function, Patch, Target, Wrap

_ORIGINS = (Target.KERNEL_ORIGINS, Target.CPP_ORIGINS, Target.TRITON_ORIGINS)


class InductorHooks:
    def __init__(self, profiles: Callable[[], list[CompiledGraphs]]) -> None:
        self._profiles = profiles
        self._patches: dict[Target, Patch] = {}
        self._lock = threading.RLock()
        self._kernels: weakref.WeakKeyDictionary[Any, list[Kernel] | Exception] = (
            weakref.WeakKeyDictionary()
        )
        self._failures: dict[str, Exception] = {}  # By the graph's key.
        self._graphs: dict[int, tuple[weakref.ref[Any], Graph | Unmapped | Exception]] = {}
        self._marked: dict[int, MarkedModule] = {}  # By the id of its namespace.

    def install(self) -> None:
        """Wraps what exists by now. Inductor is slow to import, so that is left to the job."""
        call = Target.INDUCTOR_CALL if Target.INDUCTOR_CALL.exists() else Target.OLD_INDUCTOR_CALL
        wraps: dict[Target, Wrap] = {
            Target.INDUCTOR_BACKEND: self._wrap_backend,
            call: self._wrap_call,
        }
        # A module that imported the name while it was wrapped would keep the wrapper.
        if all(target.exists() for target in _ORIGINS):
            wraps |= dict.fromkeys(_ORIGINS, self._wrap_origins)
            wraps[Target.INDUCTOR_RESULT] = self._wrap_result
            wraps[Target.INDUCTOR_REWRITE] = self._wrap_rewrite
        for target, wrap in wraps.items():
            if target not in self._patches and target.exists():
                self._patches[target] = compat.uncompiled_patch(target, wrap)
                self._patches[target].apply()

    def remove(self) -> None:
        for patch in self._patches.values():
            patch.remove()
        for module in list(self._marked.values()):
            module.restore()

    def _wrap_backend(self, original: Function) -> Function:
        def backend(*args: Any, **kwargs: Any) -> Any:
            if self._profiles():
                with contextlib.suppress(ImportError):  # The compilation is about to import them.
                    for module in (compat.INDUCTOR_MODULE, *(one.module for one in _ORIGINS)):
                        importlib.import_module(module)
                self.install()
            return original(*args, **kwargs)

        return backend

    def _wrap_rewrite(self, original: Function) -> Function:
        def erase(match: Any, *args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):  # The new nodes keep what Inductor gave them.
                note_rewrite(match.nodes)
            return original(match, *args, **kwargs)

        return erase

    def _wrap_origins(self, original: Function) -> Function:
        def note(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):  # The graph then has no map.
                self._note_kernel(*args, **kwargs)
            return original(*args, **kwargs)

        return note

    def _note_kernel(self, node_schedule: Any, kernel_name: str, is_extern: bool = False) -> None:
        graph = compat.graph_being_lowered()
        while getattr(graph, "parent", None) is not None:  # A branch is in its parent's module.
            graph = graph.parent
        kernels = self._kernels.setdefault(graph, [])
        try:
            if isinstance(kernels, list):
                kernels.append(
                    Kernel(kernel_name, is_extern, compat.origins_of_kernel(node_schedule))
                )
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._kernels[graph] = error.with_traceback(None)

    def _wrap_result(self, original: Function) -> Function:
        def init(result: Any, *args: Any, **kwargs: Any) -> None:
            original(result, *args, **kwargs)
            try:
                lowered = args[1] if len(args) > 1 else kwargs["graph"]
                kernels = self._kernels.pop(lowered, [])
                if isinstance(kernels, Exception):
                    raise kernels
                if not compat.uses_cpp_wrapper(result):
                    made = make_map(lowered.graph, lowered.is_backward, kernels, result.source_code)
                    kernel_map.store(result.cache_key, made)
            except Exception as error:  # noqa: BLE001 - the job goes on
                self._failures[getattr(result, "cache_key", "")] = error.with_traceback(None)

        return init

    def _wrap_call(self, original: Function) -> Function:
        prepare = compat.uncompiled(self._prepare)

        def call(compiled: Any, *args: Any) -> Any:
            with GraphCall(prepare(compiled, *args)):
                return original(compiled, *args)

        return call

    def _prepare(self, compiled: Any, inputs: list[object], *_: object) -> list[KernelPlan]:
        profiles = self._profiles()
        if not profiles:
            return []
        known = self._graphs.get(id(compiled))
        if known is None or known[0]() is not compiled:
            profiles[0].capture.enter(Activity.PROFILER, id(profiles))
            try:
                with self._lock:
                    known = weakref.ref(compiled), self._mark_graph(compiled)
            except Exception as error:  # noqa: BLE001 - the job goes on
                known = weakref.ref(compiled), error.with_traceback(None)
            finally:
                profiles[0].capture.leave(id(profiles))
            self._graphs[id(compiled)] = known
        return [plan for one in profiles if (plan := one.plan(known[1], inputs))]

    def _mark_graph(self, compiled: Any) -> Graph | Unmapped | Exception:
        if compat.uses_cpp_wrapper(compiled):
            return Unmapped.CPP_WRAPPER
        if compat.is_replayed(compiled):
            return Unmapped.REPLAYED
        if not Target.KERNEL_ORIGINS.exists():
            return Unmapped.OLD_TORCH
        found = kernel_map.load(compiled.cache_key)
        if found is None:
            return self._failures.get(compiled.cache_key, Unmapped.NO_MAP)
        namespace = compat.wrapper_globals(compiled)
        if namespace is None:
            return LookupError("the generated module")
        if id(namespace) not in self._marked:
            lines = [site.line for site in found.sites]
            self._marked[id(namespace)] = MarkedModule(
                namespace, compiled.source_code, lines, mark_kernel
            )
        return Graph(found)
