"""Checks that the Python package has no import cycle.

Imports inside functions and under TYPE_CHECKING count too.

Usage: check_imports.py CHECKOUT
"""

import ast
import graphlib
import importlib.util
import sys
from collections.abc import Container, Iterator
from pathlib import Path

# This import only names a type in an annotation.
ALLOWED = {("layerwatt.kindle._tables", "layerwatt.kindle._profiler")}


def imports_of(file: Path, package: str, modules: Container[str]) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base


def import_graph(top: Path) -> dict[str, list[str]]:
    files = {
        ".".join(file.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): file
        for pattern in ("*.py", "*.pyi")
        for file in sorted((top / "layerwatt").rglob(pattern))
    }
    graph: dict[str, list[str]] = {}
    for name, file in files.items():
        if file.suffix == ".pyi":  # The stubs describe one extension, which imports nothing.
            continue
        found = imports_of(file, ".".join(file.parent.relative_to(top).parts), files)
        graph[name] = [one for one in found if one in files and (name, one) not in ALLOWED]
    return graph


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (graph := import_graph(Path(sys.argv[1]) / "python")):
        sys.exit(__doc__)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"These imports form a cycle: {' -> '.join(reversed(error.args[1]))}.")
