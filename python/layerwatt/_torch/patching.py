"""The registry of every attribute that layerwatt replaces, and the one way to replace it.

To wrap something new, add a `Target` and make a `Patch` for it. This file imports no framework,
because `layerwatt run` uses it in processes that may never run a model.
"""

from __future__ import annotations

import enum
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]  # Takes the original, and returns its wrapper.

# On import it saves Module's methods, so no patch of them may be applied at that time.
DYNAMO_MODULE = "torch._dynamo"


@enum.unique
class Target(enum.Enum):
    """An attribute, as "module:path". Any of them may be missing from the installed release."""

    # capture/hooks.py, while a profile is open.
    MODULE_CALL = "torch.nn:Module.__call__"  # Also count/tracer.py and _auto.py.
    RUN_BACKWARD = "torch.autograd:_engine_run_backward"
    LOADER_ITER = "torch.utils.data:DataLoader.__iter__"
    LOADER_NEXT = "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__"
    RANGE_ENTER = "torch.autograd.profiler:record_function.__enter__"
    RANGE_EXIT = "torch.autograd.profiler:record_function.__exit__"
    WORK_WAIT = "torch.distributed:Work.wait"
    BUFFER_BROADCAST = "torch.distributed:_broadcast_coalesced"
    COMPILE_START = "torch._dynamo.callback:callback_handler.run_start_callbacks"
    COMPILE_END = "torch._dynamo.callback:callback_handler.run_end_callbacks"
    GRAPH_REPLAY = "torch.cuda.graphs:CUDAGraph.replay"
    # A compiled function calls this on entry to hand its frames to Dynamo, and again on return.
    # Also count/tracer.py, which uses the second in releases that lack the first.
    SET_EVAL_FRAME = "torch._dynamo.eval_frame:_maybe_set_eval_frame"
    OLD_SET_EVAL_FRAME = "torch._dynamo.eval_frame:set_eval_frame"

    # Blocking collectives on a GPU return no `Work` to wait for.
    ALL_REDUCE = "torch.distributed:ProcessGroup.allreduce"
    ALL_GATHER = "torch.distributed:ProcessGroup.allgather"
    ALL_GATHER_FLAT = "torch.distributed:ProcessGroup._allgather_base"
    ALL_GATHER_SINGLE = "torch.distributed:ProcessGroup.all_gather_single"
    ALL_TO_ALL = "torch.distributed:ProcessGroup.alltoall"
    ALL_TO_ALL_FLAT = "torch.distributed:ProcessGroup.alltoall_base"
    ALL_TO_ALL_SINGLE = "torch.distributed:ProcessGroup.all_to_all_single"
    BROADCAST = "torch.distributed:ProcessGroup.broadcast"
    GATHER = "torch.distributed:ProcessGroup.gather"
    REDUCE = "torch.distributed:ProcessGroup.reduce"
    REDUCE_SCATTER = "torch.distributed:ProcessGroup.reduce_scatter"
    REDUCE_SCATTER_FLAT = "torch.distributed:ProcessGroup._reduce_scatter_base"
    REDUCE_SCATTER_SINGLE = "torch.distributed:ProcessGroup.reduce_scatter_single"
    SCATTER = "torch.distributed:ProcessGroup.scatter"

    # compiled/hooks.py, while a profile is open.
    INDUCTOR_BACKEND = "torch:_TorchCompileInductorWrapper.__call__"
    INDUCTOR_CALL = "torch._inductor.output_code:CompiledFxGraph.__call__"
    OLD_INDUCTOR_CALL = "torch._inductor.codecache:CompiledFxGraph.__call__"
    INDUCTOR_RESULT = "torch._inductor.output_code:CompiledFxGraph.__init__"
    # Inductor calls this for each kernel. Two of its modules import it by name.
    INDUCTOR_REWRITE = "torch._inductor.pattern_matcher:Match.erase_nodes"
    KERNEL_ORIGINS = "torch._inductor.debug:set_kernel_post_grad_provenance_tracing"
    CPP_ORIGINS = "torch._inductor.codegen.cpp:set_kernel_post_grad_provenance_tracing"
    TRITON_ORIGINS = "torch._inductor.codegen.triton:set_kernel_post_grad_provenance_tracing"

    # capture/operator_window.py. Every way to start one of torch's profilers calls these.
    PROFILER_PREPARE = "torch.autograd.profiler:profile._prepare_trace"
    PROFILER_START = "torch.autograd.profiler:profile._start_trace"

    # capture/graph_captures.py, until an operator window has been recorded.
    CAPTURE_BEGIN = "torch.cuda.graphs:CUDAGraph.capture_begin"
    CAPTURE_END = "torch.cuda.graphs:CUDAGraph.capture_end"

    # capture/generation.py, while a profile is open.
    GENERATE = "transformers.generation.utils:GenerationMixin.generate"  # Also _auto.py.
    # It does work of its own, and calls the one above for each stretch of audio.
    WHISPER_GENERATE = (
        "transformers.models.whisper.generation_whisper:WhisperGenerationMixin.generate"
    )
    GENERATE_MASK = (
        "transformers.generation.utils:GenerationMixin._prepare_attention_mask_for_generation"
    )
    GENERATE_SETTINGS = "transformers.generation.utils:GenerationMixin._get_logits_processor"
    GENERATE_WAIT = "transformers.generation.utils:GenerationMixin._has_unfinished_sequences"
    GENERATE_STEP = "transformers.generation.utils:StoppingCriteriaList.__call__"

    # layerwatt.transformers, from its first callback on.
    TRAINER_TRAIN = "transformers:Trainer.train"
    TRAINER_STEP = "transformers:Trainer.training_step"

    # _keras/torch_backend.py, while a profile is open and under `layerwatt run`.
    KERAS_LAYER_CALL = "keras.src.backend.torch.layer:TorchLayer.__call__"
    KERAS_APPLY = "keras.src.optimizers.base_optimizer:BaseOptimizer.apply"

    # _keras/, for TensorFlow. The last two only under `layerwatt run`.
    TF_FUNCTION_CALL = (
        "tensorflow.python.eager.polymorphic_function.atomic_function:AtomicFunction.call_flat"
    )
    TF_PROFILER = "tensorflow.python.profiler.internal._pywrap_profiler:ProfilerSession"
    KERAS_CALLBACKS = "keras.src.callbacks.callback_list:CallbackList.__init__"

    # _auto.py, under `layerwatt run`.
    OPTIMIZER_INIT = "torch.optim:Optimizer.__init__"
    REGION_ENTER = "layerwatt._regions:Region.__enter__"
    OS_EXIT = "os:_exit"

    @property
    def module(self) -> str:
        return self.value.partition(":")[0]

    def locate(self) -> tuple[Any, str] | None:
        """Its owner and its name, or None if it is missing or its module is not yet imported."""
        *path, name = self.value.partition(":")[2].split(".")
        owner = sys.modules.get(self.module)
        for step in path:
            owner = getattr(owner, step, None)
        return (owner, name) if owner is not None and hasattr(owner, name) else None

    def exists(self) -> bool:
        return self.locate() is not None

    def is_plain_method(self) -> bool:
        """Whether its class defines it as an ordinary function: not inherited, not static."""
        place = self.locate()
        return place is not None and inspect.isfunction(vars(place[0]).get(place[1]))


class Patch:
    """Replaces a target with a wrapper. It does nothing if the target is missing.

    Other tools patch the same attributes. So it is applied only over the value that it was made
    for, and is removed only while nothing has been put on top of it.
    """

    def __init__(
        self, target: Target, wrap: Wrap | None, store_as: Callable[[Any], object] | None = None
    ) -> None:
        """`store_as` turns the wrapper into the object to store, such as a descriptor. Without
        `wrap`, it gets the object that is stored now instead."""
        self._place = target.locate()
        if self._place is None:
            return
        owner, name = self._place
        self._original = getattr(owner, name)
        # Restore the stored object: once looked up, a method of a C++ class no longer binds.
        self._stored = vars(owner).get(name)
        self._wrapper = wrap and functools.wraps(self._original)(wrap(self._original))
        self._replacement = store_as(self._wrapper or self._stored) if store_as else self._wrapper

    def current(self) -> Any:
        """What looking the attribute up gives now."""
        return self._place and getattr(*self._place)

    def is_outermost(self) -> bool:
        """Whether it is applied, with no other patch on top."""
        if self._place is None:
            return False
        owner, name = self._place
        return vars(owner).get(name) is self._replacement or self.current() is self._wrapper

    def apply(self) -> None:
        if self._place is not None and self.current() == self._original:
            setattr(*self._place, self._replacement)

    def remove(self) -> None:
        if self._place is None or not self.is_outermost():
            return
        if self._stored is None:
            delattr(*self._place)
        else:
            setattr(*self._place, self._stored)

    def __enter__(self) -> None:
        self.apply()

    def __exit__(self, *_: object) -> None:
        self.remove()
