"""Every private name of torch that layerwatt uses.

Each is probed, and is None or falls back where this torch lacks it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import nn

_F = TypeVar("_F", bound=Callable[..., Any])


class Slot(NamedTuple):
    """An attribute that can be replaced."""

    owner: Any
    name: str


def _find(module: str, *names: str) -> Any:
    try:
        found: Any = importlib.import_module(module)
    except Exception:  # noqa: BLE001 - a broken part of torch must not stop the job
        return None
    for name in names:
        found = getattr(found, name, None)
    return found


def _slot(owner: Any, name: str) -> Slot | None:
    return Slot(owner, name) if hasattr(owner, name) else None


# Dynamo is imported before anything is replaced, because it remembers Module's methods on import.
_eval_frame = _find("torch._dynamo.eval_frame")
_callbacks = _find("torch._dynamo.callback", "callback_handler")
_compiled_wrapper = _find("torch._dynamo.eval_frame", "OptimizedModule") or ()
_scripted = _find("torch.jit", "ScriptModule") or ()
_loss_base = _find("torch.nn.modules.loss", "_Loss") or ()

OPTIMIZER_RANGE = "Optimizer."
STEP_RANGE = "Optimizer.step#"

next_sequence: Callable[[], int] | None = _find("torch.autograd", "_get_sequence_nr")
_current_node = _find("torch._C", "_current_autograd_node")
engine = _slot(torch.autograd, "_engine_run_backward")
next_batch = _slot(_find("torch.utils.data.dataloader", "_BaseDataLoaderIter"), "__next__")
compile_starts = _slot(_callbacks, "run_start_callbacks")
compile_ends = _slot(_callbacks, "run_end_callbacks")
# A compiled function calls this as it starts, and again as it returns.
compiled_switch = _slot(_eval_frame, "_maybe_set_eval_frame")


TENSOR_OBJECT_BYTES = torch._C.TensorBase.__basicsize__
_HOOKS = tuple(f"_{side}{when}_hooks" for side in ("forward", "backward") for when in ("", "_pre"))
GLOBAL_HOOKS = tuple(_find("torch.nn.modules.module", f"_global{name}") for name in _HOOKS)


def runs_only_known_hooks() -> bool:
    """Whether `Module._call_impl` is torch's own, and starts by looking at just those hooks."""
    method = getattr(nn.Module, "_call_impl", None)
    names = getattr(getattr(method, "__code__", None), "co_names", ())[:13]
    tracing = {"torch", "_C", "_is_tracing", "_slow_forward", "forward"}
    return set(names) == {*tracing, *_HOOKS, *(f"_global{name}" for name in _HOOKS)}


def tensor_address(tensor: torch.Tensor) -> int:
    return tensor._cdata


@contextlib.contextmanager
def no_modes() -> Iterator[None]:
    """Hides the profiler's own operators from the job's modes, transforms and tracer."""
    tracing = torch._C._get_tracing_state()
    if tracing is not None:
        torch._C._set_tracing_state(None)
    try:
        with torch._C.DisableTorchFunction(), no_dispatch(), torch._C._DisableFuncTorch():
            yield
    finally:
        if tracing is not None:
            torch._C._set_tracing_state(tracing)


def generated_graph_call() -> Slot | None:
    """Every call of code that Inductor has generated. It is None until the job imports Inductor."""
    for home in ("torch._inductor.output_code", "torch._inductor.codecache"):
        if kind := getattr(sys.modules.get(home), "CompiledFxGraph", None):
            return _slot(kind, "__call__")
    return None


def only_dispatches(call: Callable[..., Any]) -> bool:
    """Whether `call` is torch's own `Module.__call__`, which only picks one of two methods."""
    code = getattr(call, "__code__", None)
    is_own = call is vars(nn.Module).get("_wrapped_call_impl")
    return is_own and getattr(code, "co_names", ()) == ("_compiled_call_impl", "_call_impl")


def is_compiled_call(frame: FrameType) -> bool:
    """Whether `frame` is the wrapper that `torch.compile` puts around a function."""
    return frame.f_code.co_name == "compile_wrapper"


def never_compile(function: _F) -> _F:
    """Keeps Dynamo from compiling this function's own frame; what it calls is unaffected."""
    if hasattr(_eval_frame, "skip_code"):
        _eval_frame.skip_code(function.__code__)
    return function


def compiled_autograd_is_on() -> bool:
    """Whether the backward pass will be traced, hooks and all."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(module, "compiled_autograd_enabled", False))


def is_loss(module: nn.Module) -> bool:
    return isinstance(module, _loss_base)


def is_scripted(module: nn.Module) -> bool:
    return isinstance(module, _scripted)


def compiled_inside(module: nn.Module) -> nn.Module | None:
    """The module that `torch.compile` wrapped to make this one."""
    return getattr(module, "_orig_mod", None) if isinstance(module, _compiled_wrapper) else None


def is_compiled_in_place(module: nn.Module) -> bool:
    forward = vars(module).get("forward") or vars(type(module)).get("forward")
    compiled_forward = hasattr(forward, "get_compiler_config")
    return compiled_forward or vars(module).get("_compiled_call_impl") is not None


def family(module: nn.Module) -> int:
    """Equal for a module and the shallow copies that `DataParallel` makes of it."""
    return id(vars(module).get("_forward_hooks", module))


def is_replica(module: nn.Module) -> bool:
    return bool(vars(module).get("_is_replica"))


def wrapped_inside(module: nn.Module) -> nn.Module | None:
    """The module in a wrapper that compiles it or runs it in parallel."""
    is_parallel = isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel))
    if is_parallel or _is_fsdp(module, "FullyShardedDataParallel"):
        return cast("nn.Module", module.module)
    return compiled_inside(module)


# Many ranks. FSDP is slow to import, so it is looked for only where the job has imported it.

_HAS_DISTRIBUTED = torch.distributed.is_available()
work_wait = _slot(_find("torch.distributed", "Work"), "wait")
buffer_broadcast = _slot(_find("torch.distributed"), "_broadcast_coalesced")
queue_callback = _find("torch.autograd", "Variable", "_execution_engine", "queue_callback")


_FSDP = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")


def is_distributed() -> bool:
    return _HAS_DISTRIBUTED and torch.distributed.is_initialized()


def _is_fsdp(module: nn.Module, kind: str) -> bool:
    return is_distributed() and any(
        isinstance(module, getattr(sys.modules.get(home), kind, ())) for home in _FSDP
    )


def bare_type(module: nn.Module) -> type:
    """`fully_shard` gives a module a new class, with its own as the last base."""
    kind = type(module)
    is_made = _is_fsdp(module, "FSDPModule") and kind.__name__.endswith(kind.__bases__[-1].__name__)
    return kind.__bases__[-1] if is_made else kind


class Flattened(NamedTuple):
    """A parameter that FSDP's first generation has moved into a flat one."""

    module_id: int
    name: str
    elements: int
    local_elements: int  # Those in this rank's shard.
    flat: torch.Tensor
    trained_as: torch.Tensor  # What an optimizer is given: the flat one, or this one's part of it.


FLAT_PARAMETER = "_flat_param"


def flattened_by(wrapper: nn.Module) -> list[Flattened]:
    if not _is_fsdp(wrapper, "FullyShardedDataParallel"):
        return []
    flat: Any = getattr(vars(wrapper).get("_handle"), "flat_param", None)
    parts = []
    for index, info in enumerate(getattr(flat, "_param_infos", ())):
        local = flat._shard_param_infos[index].numel_in_shard or 0
        trained_as = flat if flat._params is None else flat._params[index]
        elements = flat._shapes[index].numel()
        parts.append(Flattened(id(info.module), info.param_name, elements, local, flat, trained_as))
    return parts


def gathered_weights(module: nn.Module) -> list[Any]:
    """The tensors into which `fully_shard` gathers the module's whole weights."""
    if not _is_fsdp(module, "FSDPModule"):
        return []
    state = cast("Any", module)._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    weights = [one for group in groups if group for one in group.fsdp_params]
    return [getattr(one, "_unsharded_param", None) for one in weights]


def gathered_flat(part: Flattened) -> Any:
    return getattr(part.flat, "_full_param_padded", None)


# Weights that are not plain parameters.


def named_parameters(module: nn.Module) -> list[tuple[str, Any]]:
    return [(name, one) for name, one in module._parameters.items() if one is not None]


def named_buffers(module: nn.Module) -> dict[str, Any]:
    return dict(module._buffers.items())


def inner_tensors(tensor: Any) -> list[torch.Tensor] | None:
    """What a subclass or a sparse tensor keeps its data in."""
    if hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return [one for one in inner if isinstance(one, torch.Tensor)]
    if tensor.layout == torch.sparse_coo:
        return [tensor._values(), tensor._indices()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.detach().values(), tensor.crow_indices(), tensor.col_indices()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.detach().values(), tensor.ccol_indices(), tensor.row_indices()]
    return None


def packed_objects(module: nn.Module) -> list[Any]:
    state = vars(module)
    found = (state.get(name) for name in ("_packed_params", "_packed_weight", "param"))
    objects = [one for one in found if isinstance(one, torch.ScriptObject)]
    cells = (state.get(f"_packed_weight_{side}") for side in ("ih", "hh"))
    return objects + [one for one in cells if isinstance(one, torch.ScriptObject)]


def unpacked_tensors(packed: Any) -> list[torch.Tensor]:
    """The weights and biases in one of those."""
    try:
        if "CellParams" in str(packed._type()):
            return [one for part in packed.__getstate__()[0][4] for one in unpacked_tensors(part)]
        if "Embedding" in str(packed._type()):
            return [torch.ops.quantized.embedding_bag_unpack(packed)]
        return [one for one in packed.unpack() if one is not None]
    except (AttributeError, IndexError, RuntimeError):
        return []


def is_offloaded(model: nn.Module) -> bool:
    hooks = [vars(module).get("_hf_hook") for module in nn.Module.modules(model)]
    hooks += [inner for hook in hooks for inner in getattr(hook, "hooks", ())]
    return any(getattr(hook, "offload", False) is True for hook in hooks)


def offloaded_address(module: nn.Module, name: str) -> int | None:
    """Where accelerate keeps a weight, if in memory. That tells tied weights apart from others."""
    weights: Any = getattr(vars(module).get("_hf_hook"), "weights_map", None)
    prefix, weights = getattr(weights, "prefix", ""), getattr(weights, "dataset", weights)
    weights = getattr(weights, "state_dict", weights)
    kept = weights.get(prefix + name) if isinstance(weights, dict) else None
    return kept.data_ptr() if isinstance(kept, torch.Tensor) else None


def split_arguments(name: str, values: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """All the arguments of an operator's schema, as its positional and its keyword ones."""
    schemas = [one.arguments for one in torch._C._jit_get_schemas_for_operator(name)]
    for arguments in schemas:
        if len(arguments) == len(values):
            pairs = list(zip(arguments, values, strict=True))
            keywords = {one.name: value for one, value in pairs if one.kwarg_only}
            return tuple(value for one, value in pairs if not one.kwarg_only), keywords
    return tuple(values), {}


# What counting needs.

DispatchMode: Any = _find("torch.utils._python_dispatch", "TorchDispatchMode")
MKLDNN = getattr(torch, "_mkldnn", torch.strided)
_fakes = _find("torch._subclasses.fake_tensor")
_frame_callback = _find("torch._C", "_dynamo", "eval_frame", "get_eval_frame_callback")
script_optimizer: Any = _find("torch.jit", "optimized_execution") or contextlib.nullcontext
_COMPOSITE = _find("torch._C", "DispatchKey", "CompositeImplicitAutograd")
no_dispatch = torch._C._DisableTorchDispatch
_DEVICE = torch.ops.prim.device.default


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.disable`, but it costs nothing outside a compiled function."""
    disabled = torch.compiler.disable(function)

    @never_compile
    def call(*args: Any) -> Any:
        return (disabled if _frame_callback() else function)(*args)

    return disabled if _frame_callback is None else call


def running_node() -> int | None:
    """The sequence number of the autograd node that this thread is running."""
    node = _current_node() if _current_node else None
    return None if node is None else int(node._sequence_nr())


@functools.cache
def operator_name(operator: Any) -> str:
    """As in "aten::mm", and empty for what is no operator."""
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return f"higher_order::{operator.name()}"
    packet = getattr(operator, "overloadpacket", operator)
    return str(getattr(packet, "_qualified_op_name", getattr(packet, "_qualname", "")))


def is_composite(operator: Any) -> bool:
    try:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE))
    except RuntimeError:  # The dispatcher does not know it.
        return False


def decompose(operator: Any, args: Any, kwargs: Any) -> Any:
    return operator._op_dk(_COMPOSITE, *args, **kwargs)


def written_by(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that the operator says it changes."""
    schema = getattr(operator, "_schema", None)
    if schema is None or not schema.is_mutable:
        return []
    return [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def stored_elements(tensor: torch.Tensor) -> int:
    if tensor.layout == torch.sparse_coo:
        return tensor._values().numel()
    is_compressed = str(tensor.layout).startswith("torch.sparse")
    return tensor.values().numel() if is_compressed else tensor.numel()


def has_no_data(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or tensor.layout != torch.strided or isinstance(tensor, _fakes.FakeTensor)


def packed_weights(packed: Any) -> Any:
    """The weight of a quantised layer, or the weights of a recurrent one."""
    try:
        if packed._has_method("unpack"):
            return packed.unpack()[0]
        return packed.__getstate__()[0][4] if "CellParams" in str(packed._type()) else None
    except (AttributeError, IndexError, RuntimeError):
        return None


def subclass_tensor(kind: type, data: torch.Tensor, requires_grad: bool) -> Any:
    return torch.Tensor._make_subclass(kind, data, requires_grad)


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [one for _, one in module._parameters.items() if one is not None]


def call_module(module: nn.Module, args: Any, kwargs: Any) -> Any:
    """With its hooks, but not compiled."""
    return module._call_impl(*args, **kwargs)


def _is_fsdps(hook: object) -> bool:
    return "fsdp" in str(type(getattr(hook, "__self__", None)).__module__).split(".")


def drop_user_hooks(state: dict[str, Any]) -> bool:
    """Leaves only the hooks that make weights, as pruning does. True if a forward one went."""
    dropped = False
    for name in _HOOKS:
        if hooks := state.get(name):
            own = [one for one in hooks.values() if not _is_fsdps(one)]
            state[name] = type(hooks)(
                (key, hook)
                for key, hook in hooks.items()
                if str(type(hook).__module__).startswith("torch.nn.utils")
            )
            dropped = dropped or ("forward" in name and len(state[name]) < len(own))
    return dropped


def without_cache(kind: type, module: nn.Module) -> type:
    """For a copy of a parametrized module. torch caches its weights under the original's id."""
    if not nn.utils.parametrize.is_parametrized(module):
        return kind

    def computed(name: str) -> property:
        return property(lambda self: self.parametrizations[name](), getattr(kind, name).fset)

    names = cast("nn.ModuleDict", module.parametrizations)
    return type(kind.__name__, (kind,), {name: computed(name) for name in names})


def in_custom_function() -> bool:
    """torch turns forward gradients off around the `forward` of an `autograd.Function`."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def ragged_shapes(tensor: torch.Tensor) -> list[list[int]]:
    """Of the members of a nested tensor with the strided layout."""
    return cast("list[list[int]]", tensor._nested_tensor_size().tolist())


def unwraps_itself(kind: type) -> bool:
    """Whether tensors of the class hold others, and call operators on those."""
    return hasattr(kind, "__tensor_flatten__")


@functools.cache
def with_generator(operator: Any) -> Any:
    """The form of a random operator that takes `generator=`, if it has one."""
    names = [one.name for one in operator._schema.arguments]
    for overload in operator.overloadpacket.overloads():
        other = getattr(operator.overloadpacket, overload)
        arguments = other._schema.arguments
        takes = any(one.name == "generator" and one.kwarg_only for one in arguments)
        is_alike = "generator" not in names and names == [
            one.name for one in arguments if one.name != "generator"
        ]
        if takes and (other is operator or is_alike):
            return other
    return None


def unfuse(module: nn.Module) -> None:
    """Keeps a stand-in off the fast paths, which hide layers and skip padding."""
    state = vars(module)
    state.pop("_compiled_call_impl", None)
    if isinstance(module, nn.TransformerEncoder):
        state["use_nested_tensor"] = False
    elif isinstance(module, nn.TransformerEncoderLayer):
        state["activation_relu_or_gelu"] = 0
    elif type(module) is nn.MultiheadAttention and not module.training:
        state.update(training=True, dropout=0.0)


def copy_scripted(module: Any, copy: Callable[[Any], Any]) -> nn.Module:
    twin = module._replicate_for_data_parallel()
    for table in (module._parameters, module._buffers, module._modules):
        for name, value in table.items():
            inner = copy(value)
            twin._c.setattr(name, inner._c if isinstance(inner, nn.Module) else inner)
            if isinstance(inner, nn.Module):
                twin._modules._python_modules[name] = inner
    return cast("nn.Module", twin)


def bare_step(optimizer: Any) -> None:
    """A step that no hook, scheduler or profiler hears of."""
    step = type(optimizer).step
    (step.__wrapped__ if getattr(step, "hooked", False) else step)(optimizer)


def compiler_off() -> Any:
    """For all threads."""
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return torch._dynamo.config.patch(disable=True)


def excuse_full_graph() -> None:
    """A function with `fullgraph=True` raises if it ends with no frame compiled. That count is the
    thread's own, and is negative outside such a function."""
    swap = getattr(_eval_frame, "set_fullgraph_compiled_frame_count", None)
    if swap is not None and (before := swap(-1)) >= 0:
        swap(max(before, 1))


# A compiled function calls this to hand its frames to Dynamo, which leaves them alone given None.
frame_switch = compiled_switch or _slot(_eval_frame, "set_eval_frame")


def fake_mode() -> Any:
    mode = _fakes.FakeTensorMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)
    mode._allow_unsafe_data_ptr_access = False  # An extension gets an error, not a null pointer.
    return mode


def asked_device(operator: Any, args: Any) -> torch.device | None:
    """The answer, if the operator only asks a fake tensor for its device, as torch does often."""
    return getattr(args[0], "fake_device", None) if operator is _DEVICE else None


@contextlib.contextmanager
def fake_logs_off() -> Iterator[None]:
    """A fake operator that fails also logs its traceback."""
    logger = logging.getLogger(_fakes.__name__)
    was, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was


def needs_values(error: BaseException) -> bool:
    return type(error).__name__ in ("DataDependentOutputException", "DynamicOutputShapeException")


def raw_stream(device: int) -> int:
    """The handle of this thread's current stream on a CUDA device."""
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(quick(device) if quick else torch.cuda.current_stream(device).cuda_stream)
