"""Every private name of torch that layerwatt uses.

Each is probed, and is None or falls back where this torch lacks it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import itertools
import logging
import sys
import traceback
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


def quick_next_sequence() -> Callable[[], int] | int:
    """The address of the C++ function behind `next_sequence`, which is many times cheaper."""
    if next_sequence is None:
        return int
    with contextlib.suppress(AttributeError, OSError):
        peek = ctypes.PyDLL(torch._C.__file__)._ZN2at15sequence_number4peekEv
        peek.restype = ctypes.c_uint64
        if peek() == next_sequence():
            return ctypes.cast(peek, ctypes.c_void_p).value or next_sequence
    return next_sequence


def hook_carrier() -> tuple[torch.Tensor, dict[Any, Any], Callable[[], Any]] | None:
    """A tensor whose hooks autograd nodes can be given, those hooks, and the running node."""
    if _current_node is None or not hasattr(torch.autograd.graph.Node, "_register_hook_dict"):
        return None
    hooks: dict[Any, Any] = {}
    with contextlib.suppress(Exception), torch.inference_mode(False):
        carrier = torch.empty(0, device="cpu", dtype=torch.float32, requires_grad=True)
        carrier._backward_hooks = hooks
        if type(carrier) is torch.Tensor and carrier._backward_hooks is hooks:
            return carrier, hooks, _current_node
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

work_wait = _slot(_find("torch.distributed", "Work"), "wait")
buffer_broadcast = _slot(_find("torch.distributed"), "_broadcast_coalesced")
queue_callback = _find("torch.autograd", "Variable", "_execution_engine", "queue_callback")


def _is_fsdp(module: nn.Module, kind: str) -> bool:
    homes = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
    return any(isinstance(module, getattr(sys.modules.get(home), kind, ())) for home in homes)


def bare_type(module: nn.Module) -> type:
    """`fully_shard` gives a module a new class, with its own as the last base."""
    kind = type(module)
    is_made = _is_fsdp(module, "FSDPModule") and kind.__name__.endswith(kind.__bases__[-1].__name__)
    return kind.__bases__[-1] if is_made else kind


class Flattened(NamedTuple):
    """A parameter that FSDP's first generation has moved into a flat one."""

    module: nn.Module
    name: str
    shape: torch.Size
    flat: torch.Tensor


FLAT_PARAMETER = "_flat_param"


def flattened_by(wrapper: nn.Module) -> list[Flattened]:
    if not _is_fsdp(wrapper, "FullyShardedDataParallel"):
        return []
    flat: Any = getattr(vars(wrapper).get("_handle"), "flat_param", None)
    pairs = zip(getattr(flat, "_param_infos", ()), getattr(flat, "_shapes", ()), strict=False)
    return [Flattened(info.module, info.param_name, shape, flat) for info, shape in pairs]


def set_parameter(module: nn.Module, name: str, value: Any) -> None:
    vars(module).pop(name, None)
    module._parameters[name] = value


# What counting needs.

DispatchMode: Any = _find("torch.utils._python_dispatch", "TorchDispatchMode")
MKLDNN = getattr(torch, "_mkldnn", torch.strided)
_fakes = _find("torch._subclasses.fake_tensor")
_frame_callback = _find("torch._C", "_dynamo", "eval_frame", "get_eval_frame_callback")
any_autocast: Callable[[], bool] = _find("torch._C", "_is_any_autocast_enabled") or (lambda: True)
script_optimizer: Any = _find("torch.jit", "optimized_execution") or contextlib.nullcontext
_COMPOSITE = _find("torch._C", "DispatchKey", "CompositeImplicitAutograd")
no_dispatch = torch._C._DisableTorchDispatch
_DEVICE = torch.ops.prim.device.default
_ITEM = torch.ops.aten._local_scalar_dense.default
_USER_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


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


def call_bare(module: nn.Module, args: Any, kwargs: Any) -> Any:
    """Without the global hooks, for a module that went through `drop_user_hooks`."""
    for hook in list(vars(module).get("_forward_pre_hooks", {}).values()):
        hook(module, args)
    return module.forward(*args, **kwargs)


def _is_fsdps(hook: object) -> bool:
    return "fsdp" in str(type(getattr(hook, "__self__", None)).__module__).split(".")


def drop_user_hooks(state: dict[str, Any]) -> bool:
    """Leaves only the hooks that make weights, as pruning does. True if a forward one went."""
    dropped = False
    for name in _USER_HOOKS:
        if hooks := state.get(name):
            own = [one for one in hooks.values() if not _is_fsdps(one)]
            state[name] = type(hooks)(
                (key, hook)
                for key, hook in hooks.items()
                if str(type(hook).__module__).startswith("torch.nn.utils")
            )
            dropped = dropped or ("forward" in name and len(state[name]) < len(own))
    return dropped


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
    """Under a dispatch mode Dynamo would give up on a function for good."""
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return torch._dynamo.config.patch(disable=True)


def fake_mode() -> Any:
    mode = _fakes.FakeTensorMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)
    mode._allow_unsafe_data_ptr_access = False  # An extension gets an error, not a null pointer.
    return mode


def plain_fake_device(value: Any) -> torch.device | None:
    """The device of a fake tensor, if its shape, strides and type are all there is to it."""
    is_plain = (
        type(value) is _fakes.FakeTensor
        and value.constant is None
        and value.layout is torch.strided
        and not (value.is_complex() or value.is_neg() or value.is_quantized or value.is_nested)
    )
    return value.fake_device if is_plain else None


def make_fake(mode: Any, meta: torch.Tensor, device: torch.device) -> torch.Tensor:
    return cast("torch.Tensor", _fakes.FakeTensor(mode, meta, device))


def as_fake_parameter(tensor: Any) -> torch.Tensor:
    """As `nn.Parameter`, without a copy."""
    tensor._is_param = True
    return (
        tensor if isinstance(tensor, nn.Parameter) else nn.Parameter(tensor, tensor.requires_grad)
    )


def asked_device(operator: Any, args: Any) -> torch.device | None:
    """The answer, if the operator only asks a fake tensor for its device, as torch does often."""
    return getattr(args[0], "fake_device", None) if operator is _DEVICE else None


def is_pure(operator: Any) -> bool:
    """Whether it is one of torch's own operators, and changes no argument."""
    return operator_name(operator).startswith("aten::") and not operator._schema.is_mutable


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


def harmless_answer(operator: Any) -> Any:
    """A transformer reads its mask only to pick a kernel, so a fake one need not be causal."""
    if operator is _ITEM:
        for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe()), 16):
            if frame.f_code.co_name == "_detect_is_causal_mask":
                return False
    return NotImplemented


def plain_state(module: nn.Module) -> dict[str, Any]:
    """Its attributes and buffers."""
    return {**vars(module), **vars(module).get("_buffers", {})}


def state_holding(module: nn.Module, name: str) -> dict[str, Any]:
    buffers: dict[str, Any] = vars(module).get("_buffers", {})
    return buffers if name in buffers else vars(module)


def raw_stream(device: int) -> int:
    """The handle of this thread's current stream on a CUDA device."""
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(quick(device) if quick else torch.cuda.current_stream(device).cuda_stream)
