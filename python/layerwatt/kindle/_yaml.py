"""Reads a YAML file as plain data, in bounded time and memory."""

import codecs
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from layerwatt.kindle import _limits
from layerwatt.kindle._errors import at_most, quote

_MARKED_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# No-break spaces, as a web page gives them. Those inside a word may be part of a file's name.
_PASTED_SPACES = re.compile(r"(?<![^\s:,\]}-])\xa0+")


class Document(NamedTuple):
    data: Any
    lines: dict[str, list[int]]  # For each top-level list, the line of each item.


class _Loader(yaml.SafeLoader):
    """Sizes each node as if its aliases were written out, before anything is constructed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[int, int] = {}
        self._total = 0
        self._depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        alias = self.check_event(yaml.AliasEvent)
        before = self._total
        self._depth += 1
        at_most(self._depth, _limits.NESTING, "levels of nesting")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if alias and id(node) not in self._sizes:
            raise ValueError("An alias is inside its own anchor, so it never ends. Remove it.")
        self._total += self._sizes[id(node)] if alias else 1
        self._sizes[id(node)] = self._total - before
        at_most(self._total, _limits.VALUES, "values, with aliases written out,")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, Hashable) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {quote(key.value)} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


# YAML 1.1 takes 1e-3 for text. YAML 1.2, JSON and people take it for a number.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def _decode(raw: bytes) -> str:
    marked = (name for name, marks in _MARKED_ENCODINGS.items() if raw.startswith(marks))
    # A comment in a legacy code page is no reason to refuse a file.
    text = raw.decode(next(marked, "utf-8-sig"), errors="replace")
    return _PASTED_SPACES.sub(lambda found: " " * len(found[0]), text.expandtabs())


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_limits.FILE_BYTES + 1)


def parse(raw: bytes) -> Document:
    at_most(len(raw), _limits.FILE_BYTES, "bytes in a file")
    try:
        loader = _Loader(_decode(raw))
        root = loader.get_single_node()
        data = None if root is None else loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if mark and str(mark.buffer).startswith("```", mark.pointer):
            cause = "this is a code fence from Markdown. Remove the lines that start with ```"
        raise ValueError(f"Bad YAML{place}: {cause}.") from None
    except yaml.YAMLError:
        raise ValueError("This is not YAML text. Save it as UTF-8.") from None
    lines = {
        str(key.value): [item.start_mark.line + 1 for item in value.value]
        for key, value in (root.value if isinstance(root, yaml.MappingNode) else ())
        if isinstance(value, yaml.SequenceNode)
    }
    return Document(data, lines)
