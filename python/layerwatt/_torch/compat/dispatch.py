"""Private names of torch's dispatcher: its modes, and the schemas of operators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from layerwatt._torch.compat.probes import probe

_MODES_SEE_US = "the job's modes and tracers may see layerwatt's own operators"
no_dispatch = (
    probe("torch._C:_DisableTorchDispatch", _MODES_SEE_US, count_needs=True)
    or contextlib.nullcontext
)
_no_function = probe("torch._C:DisableTorchFunction", _MODES_SEE_US) or contextlib.nullcontext
_no_transforms = probe("torch._C:_DisableFuncTorch", _MODES_SEE_US) or contextlib.nullcontext
_get_tracing = probe("torch._C:_get_tracing_state", _MODES_SEE_US)
_set_tracing = probe("torch._C:_set_tracing_state", _MODES_SEE_US)
_schemas_of = probe(
    "torch._C:_jit_get_schemas_for_operator",
    "a rule for an operator gets its keyword arguments as positional ones",
)

DispatchMode: Any = (
    probe("torch.utils._python_dispatch:TorchDispatchMode", count_needs=True) or object
)
script_optimizer: Any = probe("torch.jit:optimized_execution") or contextlib.nullcontext
_higher_order = probe("torch._ops:HigherOrderOperator", count_needs=True) or ()
_has_kernel = probe("torch._C:_dispatch_has_kernel_for_dispatch_key", count_needs=True)
_COMPOSITE = probe("torch._C:DispatchKey.CompositeImplicitAutograd", count_needs=True)


@contextlib.contextmanager
def no_modes() -> Iterator[None]:
    """Hides the profiler's own operators from the job's modes, transforms and tracer."""
    tracing = _get_tracing() if _get_tracing and _set_tracing else None
    if tracing is not None:
        _set_tracing(None)
    try:
        with _no_function(), no_dispatch(), _no_transforms():
            yield
    finally:
        if tracing is not None:
            _set_tracing(tracing)


def split_arguments(name: str, values: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """All the arguments of an operator's schema, as its positional and its keyword ones."""
    schemas = [one.arguments for one in _schemas_of(name)] if _schemas_of else []
    for arguments in schemas:
        if len(arguments) == len(values):
            pairs = list(zip(arguments, values, strict=True))
            keywords = {one.name: value for one, value in pairs if one.kwarg_only}
            return tuple(value for one, value in pairs if not one.kwarg_only), keywords
    return tuple(values), {}


@functools.cache
def operator_name(operator: Any) -> str:
    """As in "aten::mm", and empty for what is no operator."""
    if isinstance(operator, _higher_order):
        return f"higher_order::{operator.name()}"
    packet = getattr(operator, "overloadpacket", operator)
    return str(getattr(packet, "_qualified_op_name", getattr(packet, "_qualname", "")))


def is_composite(operator: Any) -> bool:
    try:
        return bool(_has_kernel(operator.name(), _COMPOSITE))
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
