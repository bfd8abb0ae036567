"""A configuration as checked rows, with its fragments read in. Nothing is built or imported."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from layerwatt.kindle import _limits, _yaml
from layerwatt.kindle._errors import at_most, blame, plain, positive, quote, whole

Source = str | os.PathLike[str] | Mapping[str, Any]

_ARGUMENT = re.compile(r"arg(\d+)")


class Scope(NamedTuple):
    """What a row takes from the file around it."""

    depth: float
    width: float
    divisor: int
    custom_paths: tuple[str, ...]
    files: tuple[Path, ...]  # Those being read, outermost first.


@dataclass(frozen=True)
class Row:
    place: str
    source: int | list[int]
    repeat: int  # Scaled by the depth multiple.
    kind: str
    args: list[Any]
    keywords: dict[str, Any] | None
    scope: Scope
    fragment: Config | None


@dataclass(frozen=True)
class Config:
    name: str
    data: dict[str, Any]
    rows: list[Row]
    blocks: int


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _needed(data: Mapping[str, Any], key: str) -> Any:
    if data.get(key) is None:
        raise ValueError(f"The key {key} is missing or empty. Add it at the top level.")
    return data[key]


def _scope_of(data: Mapping[str, Any], outer: Scope) -> Scope:
    paths = data.get("custom_module_paths") or []
    paths = paths if _is_list(paths) else [paths]
    if not all(isinstance(one, str) for one in paths):
        raise ValueError(f"custom_module_paths cannot be {quote(paths)}. Give modules' names.")
    divisor = data.get("channel_divisor")
    return outer._replace(
        divisor=outer.divisor if divisor is None else whole(divisor, "channel_divisor"),
        custom_paths=(*paths, *outer.custom_paths),
    )


def _check_source(source: Any, index: int) -> None:
    if index == 0 and source != -1:
        raise ValueError(f"The first row cannot be from {quote(source)}. Give -1, the input.")
    for one in source if isinstance(source, list) and source else [source]:
        if type(one) is not int or not (-index <= one < index or one == -1):
            raise ValueError(
                f"from cannot be {quote(source)}. Give an earlier row, from {-max(index, 1)} to "
                f"{index - 1}, or a list of them."
            )


def _find_fragment(name: object, files: tuple[Path, ...]) -> Path:
    if not isinstance(name, (str, os.PathLike)):
        raise ValueError(f"The fragment's path cannot be {quote(name)}. Give it first in args.")
    folders = (Path(), *(one.parent for one in files[-1:]))
    spellings = (name, os.fspath(name).replace("\\", "/"))
    for path in (folder / spelling for spelling in spellings for folder in folders):
        if path.is_file():
            return path
    raise ValueError(
        f"There is no file {quote(name)}. Give a path from the working folder, or from this file's."
    )


class _Reader:
    """Reads one model. Its budgets cover all the files that the model names."""

    def __init__(self) -> None:
        self._values = 0
        self._rows = 0
        self._documents: dict[Path, _yaml.Document] = {}

    def copy(self, value: Any, args: list[Any] | None = None, depth: int = 0) -> Any:
        """Copies data, with each `arg<k>` outside a mapping replaced if there are `args`."""
        self._values += 1
        at_most(self._values, _limits.VALUES, "values, with aliases and fragments written out,")
        at_most(depth, _limits.NESTING, "levels of nesting")
        if isinstance(value, Mapping):
            return {key: self.copy(part, None, depth + 1) for key, part in value.items()}
        if _is_list(value):
            parts = [self.copy(part, args, depth + 1) for part in value]
            return tuple(parts) if isinstance(value, tuple) else parts
        if args is not None and isinstance(value, str) and (found := _ARGUMENT.fullmatch(value)):
            if int(found[1]) >= len(args):
                raise ValueError(f"{value} has no value. Give it in the row, or in args.")
            return self.copy(args[int(found[1])], None, depth)
        return value

    def mapping(self, data: object) -> dict[str, Any]:
        if not isinstance(data, Mapping):
            raise ValueError(f"This holds {quote(data)}. Give a mapping of keys to values.")
        return dict(self.copy(data))

    def rows(
        self, name: str, document: _yaml.Document, data: dict[str, Any], body: str, scope: Scope
    ) -> Config:
        rows: list[Row] = []
        blocks = 0
        for key, part in ((body, scope), ("head", scope._replace(depth=1, width=1, divisor=1))):
            with blame(name):
                listed = _needed(data, key) if key == body else data.get(key) or []
                if not _is_list(listed) or (key == body and not listed):
                    raise ValueError(f"{key} cannot be {quote(listed)}. Give a list of rows.")
            lines = document.lines.get(key)
            for at, given in enumerate(listed):
                place = name + (f", line {lines[at]}" if lines else "") + f", row {len(rows)}"
                if _is_list(given) and len(given) > 2 and isinstance(given[2], str):
                    place += f" ({plain(given[2][:80])})"
                with blame(place):
                    row = self._row(place, given, len(rows), part)
                    blocks += row.repeat * (row.fragment.blocks if row.fragment else 1)
                    at_most(max(blocks, self._rows), _limits.BLOCKS, "rows, with repeats,")
                rows.append(row)
        return Config(name, data, rows, blocks)

    def _row(self, place: str, given: Any, index: int, scope: Scope) -> Row:
        self._rows += 1
        if not _is_list(given) or len(given) not in (4, 5):
            raise ValueError(
                f"A row cannot be {quote(given)}. Give [from, repeat, kind, args], where args may "
                "be [], and then any keywords as a mapping."
            )
        source, repeat, kind, args = given[:4]
        keywords = given[4] if len(given) == 5 else None
        source = list(source) if _is_list(source) else source
        _check_source(source, index)
        if whole(repeat, "repeat") > 1:
            repeat = max(round(repeat * scope.depth), 1)
        if not isinstance(kind, str):
            raise ValueError(f"The kind cannot be {quote(kind)}. Give a name, such as Conv.")
        if not _is_list(args):
            raise ValueError(f"args cannot be {quote(args)}. Give a list, which may be [].")
        if keywords is not None and not isinstance(keywords, dict):
            raise ValueError(f"The keywords cannot be {quote(keywords)}. Give {{name: value}}.")
        fragment = self._fragment(args, keywords or {}, scope) if kind == "YamlModule" else None
        return Row(place, source, repeat, kind, list(args), keywords, scope, fragment)

    def _fragment(self, args: Sequence[Any], keywords: dict[str, Any], outer: Scope) -> Config:
        if unknown := [key for key in keywords if key != "verbose"]:
            raise ValueError(f"There is no keyword {quote(unknown[0])}. The only one is verbose.")
        path = _find_fragment(args[0] if args else None, outer.files)
        name, file = plain(path), path.resolve()
        if file in outer.files:
            raise ValueError(f"{name} includes itself. Break the cycle.")
        at_most(len(outer.files), _limits.FRAGMENT_NESTING, "files, one inside another,")
        with blame(name):
            if file not in self._documents:
                self._documents[file] = _yaml.parse(_yaml.read_bytes(file))
            data = self.mapping(self._documents[file].data)
            defaults = data.get("args") or []
            if not _is_list(defaults):
                raise ValueError(f"args cannot be {quote(defaults)}. Give a list of defaults.")
            data["args"] = [*args[1:], *defaults[len(args) - 1 :]]
            data["module"] = self.copy(_needed(data, "module"), data["args"])
            scope = _scope_of(data, outer._replace(depth=1, files=(*outer.files, file)))
        return self.rows(name, self._documents[file], data, "module", scope)


def _check_input(data: Mapping[str, Any]) -> None:
    elements = whole(_needed(data, "input_channel"), "input_channel")
    size = data.get("input_size")
    if size is not None and not (_is_list(size) and 1 <= len(size) <= 3):
        raise ValueError(f"input_size cannot be {quote(size)}. Give [height, width].")
    for side in size or ():
        elements *= whole(side, "A side of input_size")
    at_most(elements, _limits.ELEMENTS, "elements in the input")


def read(source: Source) -> Config:
    """Raises OSError if the file cannot be opened, and ValueError for all that is wrong in it."""
    files: tuple[Path, ...] = ()
    if isinstance(source, Mapping):
        name, document = "The configuration", _yaml.Document(source, {})
    elif isinstance(source, (str, os.PathLike)):
        name, raw = plain(os.fspath(source)), _yaml.read_bytes(Path(source))
        files = (Path(source).resolve(),)
        with blame(name):
            document = _yaml.parse(raw)
    else:
        raise TypeError(f"cfg cannot be {quote(source)}. Give a YAML file's path, or a dict.")
    reader = _Reader()
    with blame(name):
        data = reader.mapping(document.data)
        _check_input(data)
        depth = positive(_needed(data, "depth_multiple"), "depth_multiple")
        width = positive(_needed(data, "width_multiple"), "width_multiple")
        scope = _scope_of(data, Scope(depth, width, 8, (), files))
    return reader.rows(name, document, data, "backbone", scope)
