"""Binds a row's arguments to a built-in kind's names, and checks them."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from layerwatt.kindle._errors import nearest, positive, quote, whole


def _sides(value: Any, name: str, least: int = 1) -> None:
    for side in value if isinstance(value, tuple) and value else (value,):
        whole(side, name, least)


def _stride(value: Any, name: str) -> None:
    if value is not None:  # A pool's default.
        _sides(value, name)


def _padding(value: Any, name: str) -> None:
    if value not in (None, "same", "valid"):
        _sides(value, name, 0)


def _list(value: Any, name: str) -> None:
    if not isinstance(value, tuple) or not 0 < len(value) <= 64:
        raise ValueError(f"{name} cannot be {quote(value)}. Give a list of 1 to 64 sizes.")
    _sides(value, name)


def _flag(value: Any, name: str) -> None:
    if value not in (True, False, None):
        raise ValueError(f"{name} cannot be {quote(value)}. Give true or false, without quotes.")


def _index(value: Any, name: str) -> None:
    if type(value) is not int:
        raise ValueError(f"{name} cannot be {quote(value)}. Give a whole number.")


_CHECKS: dict[str, Callable[[Any, str], object]] = {
    name: check
    for check, names in (
        (whole, "groups conv_channels mlp_channels depth n_classes out_features num_layers"),
        (positive, "out_channels expansion expand_ratio"),
        (_sides, "kernel_size patch_size dilation"),
        (_stride, "stride"),
        (_padding, "padding"),
        (_list, "kernel_sizes"),
        (_flag, "shortcut bias affine inplace ceil_mode out_xyxy"),
        (_flag, "use_feature_maps features_only pretrained"),
        (_index, "dimension feature_idx start_dim end_dim"),
    )
    for name in names.split()
}


def _frozen(value: Any) -> Any:
    """Some of torch's constructors take a tuple, but not YAML's list."""
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def _takes(parameters: Sequence[Parameter]) -> str:
    return f"It takes {', '.join(one.name for one in parameters) or 'none'}."


def surplus(
    parameters: Sequence[Parameter], args: Sequence[Any], keywords: Mapping[str, Any]
) -> str | None:
    """A warning about the arguments that `bind` drops, if there are any."""
    dropped = [*args[len(parameters) :], *([] if parameters or not keywords else [keywords])]
    if not dropped:
        return None
    return f"As in Kindle, the arguments {quote(dropped)} are ignored. {_takes(parameters)}"


def bind(
    parameters: Sequence[Parameter], args: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that the row gives, by name. A keyword beats a positional one.

    Like Kindle, it drops positional ones past the last name, and all those of a kind with none.
    """
    if not parameters:
        return {}
    names = [one.name for one in parameters]
    takes = _takes(parameters)
    for key in keywords:
        if key not in names:
            raise ValueError(f"There is no keyword {quote(key)}. {takes} {nearest(key, names)}")
    given = dict(zip(names, args, strict=False)) | dict(keywords)
    for one in parameters:
        if one.default is one.empty and one.name not in given:
            raise ValueError(f"The argument {one.name} is missing. {takes}")
    given = {name: _frozen(value) for name, value in given.items()}
    for name, value in given.items():
        if name in _CHECKS:
            _CHECKS[name](value, name)
    return given
